"""Loads labeled whole-heart cases, for a pool of atlases, for training and for evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heartfit.errors import InputError
from heartfit.geometry.grid import compute_bounding_box
from heartfit.image.label_checks import is_cavity_lined_by_wall
from heartfit.image.modality import restore_hounsfield_units, validate_modality
from heartfit.image.volume import Volume
from heartfit.io.datasets.labeled_cases import LabeledCase, read_labeled_scan
from heartfit.io.images import read_labels
from heartfit.options import Modality
from heartfit.structures import LV, LV_WALL
from heartfit.whole_heart.normalization import normalize_intensities

MIN_LABELED_VOXEL_COUNT = 100


@dataclass(frozen=True, eq=False)
class LoadedCase:
    """A case in memory. One without an image contributes only its shape.

    Attributes:
        labels: uint8 label values.
        image: Normalized intensities on the grid of `labels`.
        modality: That of `image`.
    """

    labels: Volume
    image: Volume | None = None
    modality: Modality | None = None


def load_case(case: LabeledCase) -> LoadedCase:
    """Read a case's labels and, if it has one, its image, whose intensities are normalized.

    Raises:
        InputError: The labels are nearly empty, follow another convention, or do not belong to a single 3D image.
    """
    if case.image_path is None:
        labels = Volume(*read_labels(case.labels_path, case.mapping))
        _check_labels(labels.values, case)
        return LoadedCase(labels)
    scan, label_map = read_labeled_scan(case)
    _check_labels(label_map, case)
    voxels = restore_hounsfield_units(scan).voxels[0]
    modality = validate_modality(voxels)
    image = normalize_intensities(Volume(voxels, scan.grid), modality, voxels[label_map > 0])
    return LoadedCase(Volume(label_map, scan.grid), image, modality)


def get_common_modality(cases: Sequence[LoadedCase]) -> Modality:
    """Return the modality of the cases that have an image, or raise `InputError` if they mix CT and MRI."""
    modalities = {case.modality for case in cases if case.modality}
    if len(modalities) > 1:
        raise InputError("The cases mix CT and MRI. Select one modality with `only` or `skip`.")
    return modalities.pop()


def _check_labels(labels: np.ndarray, case: LabeledCase) -> None:
    """The anatomy of the label values is checked unless a mapping states them."""
    voxel_count = np.count_nonzero(labels)
    if voxel_count < MIN_LABELED_VOXEL_COUNT:
        raise InputError(
            f"The labels of {case.name} are nearly empty: {voxel_count} voxels, where at least "
            f"{MIN_LABELED_VOXEL_COUNT} are required. Check the file, and the values in `mapping`."
        )
    if case.mapping:
        return
    labels = labels[compute_bounding_box(labels, 1)]
    if LV.label in labels and LV_WALL.label in labels and not is_cavity_lined_by_wall(labels[None]):
        raise InputError(
            f"The labels of {case.name} do not look like HeartFit's: the LV myocardium ({LV_WALL.label}) does not line "
            f"the LV cavity ({LV.label}). State which value is which structure with `mapping`."
        )

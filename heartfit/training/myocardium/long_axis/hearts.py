"""The labeled 3D hearts from which long-axis planes are cut."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from heartfit.api.segmentation import segment_whole_heart
from heartfit.geometry.grid import compute_bounding_box, crop_grid
from heartfit.image.volume import Volume
from heartfit.io.images import read_labels
from heartfit.options import Modality, ProgressCallback
from heartfit.structures import AORTA, ARCH, LA, LV, LV_WALL, RV, TRUNK, VEINS, Structure
from heartfit.training.cache import compute_cache_key, hash_files, load_or_compute
from heartfit.training.whole_heart import datasets
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles

# Near-normal or mildly malformed, and none is a validation heart.
HVSMR_IMAGE_CASES = ("pat1", "pat2", "pat5", "pat6", "pat7")
HVSMR_SHAPE_NUMBERS = (10, 11, 12, 13, 14, 15, 17, 18, 19, 23, 26, 27, 29)
# The whole-heart pipeline mislabels the LV of la_019.
DECATHLON_CASES = tuple(name for name in datasets.DECATHLON_CASES if name != "la_019")
CT_CASES = (*datasets.CT_SCORED_CASES, "LungCT-Diagnosis-R_168", "QIN-LSC-0014")
# The later Rodero hearts are reserved for simulated test studies.
RODERO_TRAINING_COUNT = 12
# As fractions of the LV's length.
ATRIUM_OPENING_RADIUS = 0.11
AORTIC_ROOT_LENGTH = 0.4
MODEL_METADATA = {
    "licence": "CC-BY-SA-4.0",
    "data": "HVSMR-2.0 (Pace et al., Scientific Data, 2024; CC BY 4.0); Rodero et al., PLoS Comput Biol "
    "17(4):e1008851, 2021 (CC BY 4.0); model-labelled scans of the Medical Segmentation Decathlon, left atrium "
    "(Antonelli et al., Nature Communications, 2022; CC BY-SA 4.0); model-labelled CTs from The Cancer Imaging Archive "
    "(Clark et al., J Digit Imaging 26:1045, 2013; CC BY)",
}


@dataclass(frozen=True, eq=False)
class SourceHeart:
    """A 3D heart.

    Attributes:
        labels: HeartFit's label values. The LV wall may be absent.
        image: None for a label map without a scan.
        modality: That of `image`.
        is_model_labeled: Whether the whole-heart pipeline labeled the blood pools.
    """

    labels: Volume
    image: Volume | None = None
    modality: Modality | None = None
    is_model_labeled: bool = False

    @cached_property
    def mitral_center(self) -> np.ndarray:
        """(3,) LPS centroid of the LV's voxels next to the left atrium."""
        return self._find_valve_center(LV, LA)

    @cached_property
    def pulmonary_center(self) -> np.ndarray:
        """(3,) LPS centroid of the RV's voxels next to the pulmonary trunk."""
        return self._find_valve_center(RV, TRUNK)

    @cached_property
    def apex(self) -> np.ndarray:
        """(3,) LPS centroid of the LV's voxels that are farthest from the mitral valve."""
        points = self._find_points(self.labels.values == LV.label)
        distances = np.linalg.norm(points - self.mitral_center, axis=1)
        return points[distances > 0.97 * distances.max()].mean(axis=0)

    @property
    def lv_length_mm(self) -> float:
        return float(np.linalg.norm(self.apex - self.mitral_center))

    @cached_property
    def axes(self) -> np.ndarray:
        """(3, 3) LPS unit vectors toward the RV, the anterior wall and the apex."""
        z_axis = (self.apex - self.mitral_center) / self.lv_length_mm
        rv_offsets = self._find_points(self.labels.values == RV.label) - self.mitral_center
        x_axis = rv_offsets[rv_offsets @ z_axis > 0.25 * self.lv_length_mm].mean(axis=0)
        x_axis -= (x_axis @ z_axis) * z_axis
        x_axis /= np.linalg.norm(x_axis)
        y_axis = np.cross(z_axis, x_axis)
        return np.array([x_axis, y_axis * np.sign(y_axis[2]), z_axis])

    def _find_valve_center(self, ventricle: Structure, neighbor: Structure) -> np.ndarray:
        near_neighbor = ndimage.binary_dilation(self.labels.values == neighbor.label, iterations=2)
        return self._find_points(near_neighbor & (self.labels.values == ventricle.label)).mean(axis=0)

    def _find_points(self, mask: np.ndarray) -> np.ndarray:
        return self.labels.grid.to_world(np.argwhere(mask))


def read_source_hearts(
    data_directory: Path, cache_directory: Path, progress: ProgressCallback
) -> Iterator[SourceHeart]:
    """Yield the training hearts. The Decathlon scans, the CTs and HVSMR's LV walls are model-labeled."""

    def label_scan(path: Path, modality: Modality) -> SourceHeart:
        progress(f"Labeling {path.name}")
        cache_path = cache_directory / f"labels-{compute_cache_key(hash_files([path]))}.npz"
        arrays = load_or_compute(cache_path, lambda: {"labels": segment_whole_heart(path).frames[0].labels})
        image = datasets.read_volume(path)
        return SourceHeart(
            _crop_to_labels(Volume(arrays["labels"], image.grid)), image, modality, is_model_labeled=True
        )

    for name in DECATHLON_CASES:
        yield label_scan(data_directory / "decathlon" / f"{name}_image.nii.gz", Modality.MRI)
    for name in CT_CASES:
        yield label_scan(datasets.get_ct_path(data_directory, name), Modality.CT)
    for name in HVSMR_IMAGE_CASES:
        predicted = label_scan(data_directory / "hvsmr" / f"{name}_image.nii.gz", Modality.MRI)
        labels = _read_hvsmr_labels(data_directory, name)
        points = np.moveaxis(labels.grid.to_world(np.moveaxis(np.indices(labels.grid.shape), 0, -1)), -1, 0)
        is_left_ventricle = np.isin(predicted.labels.sample_nearest_3xn(points), (LV.label, LV_WALL.label))
        labels.values[is_left_ventricle & (labels.values == 0)] = LV_WALL.label
        yield SourceHeart(labels, predicted.image, Modality.MRI)
    for case_number in HVSMR_SHAPE_NUMBERS:
        yield SourceHeart(_read_hvsmr_labels(data_directory, f"pat{case_number}"))
    for path in sorted(data_directory.glob("shapes/rodero/heart_*.nii.gz"))[:RODERO_TRAINING_COUNT]:
        yield SourceHeart(_crop_to_labels(Volume(*read_labels(path, datasets.RODERO_MAPPING))))


def _crop_to_labels(labels: Volume) -> Volume:
    box = compute_bounding_box(labels.values, margin_voxels=10)
    assert box is not None
    return Volume(np.ascontiguousarray(labels.values[box]), crop_grid(labels.grid, box))


def _read_hvsmr_labels(data_directory: Path, name: str) -> Volume:
    """Read a label map, and split off the left atrium's veins and appendage, and the aorta beyond its root."""
    labels = _crop_to_labels(close_ventricles(datasets.read_hvsmr_blood_pools(data_directory, name)))
    length_mm = SourceHeart(labels).lv_length_mm
    values = labels.values

    def compute_distances(mask: np.ndarray) -> np.ndarray:
        """Return the distance to `mask` in LV lengths, computed at half resolution."""
        distances = ndimage.distance_transform_edt(~mask[::2, ::2, ::2], 2 * labels.grid.spacing / length_mm)
        return distances[np.ix_(*(np.arange(size) // 2 for size in mask.shape))]

    atrium = values == LA.label
    core = atrium & (compute_distances(~atrium & (values != LV.label)) > ATRIUM_OPENING_RADIUS)
    lv_distances = compute_distances(values == LV.label)
    values[atrium & (compute_distances(core) > 1.4 * ATRIUM_OPENING_RADIUS) & (lv_distances > 0.06)] = VEINS.label
    values[(values == AORTA.label) & (lv_distances > AORTIC_ROOT_LENGTH)] = ARCH.label
    return labels

"""The stages that turn the labels of tissues into anatomical structures, by their shape and by the image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.centerline import trace_centerline
from heartfit.geometry.grid import compute_bounding_box, compute_covering_box, crop_grid
from heartfit.geometry.reorientation import reorient_array
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.parallel import call_in_threads
from heartfit.structures import ARCH
from heartfit.whole_heart.labeling import ostia
from heartfit.whole_heart.labeling.aortic_lumen import fill_aortic_wall, follow_aorta
from heartfit.whole_heart.labeling.arch_branches import find_first_arch_branch
from heartfit.whole_heart.labeling.ascending_aorta import (
    AORTIC_LABELS,
    SUPERIOR_AXIS,
    cut_ascending_aorta,
    estimate_arch_start,
    trace_aorta,
)
from heartfit.whole_heart.labeling.left_atrium import ATRIAL_LABELS, split_left_atrium
from heartfit.whole_heart.labeling.patch import LabelPatch, select_labels
from heartfit.whole_heart.labeling.substructures import ADULT_VOXEL_MM
from heartfit.whole_heart.normalization import TISSUE_HU
from heartfit.whole_heart.quality.contrast import MIN_ENHANCED_HU

# Lengths in an adult.
ATRIAL_MARGIN_MM = 22.0
AORTIC_VOXEL_MM = 2.0
AORTIC_MARGIN_MM = 22.0
MAX_DESCENT_MM = 150.0
DESCENT_MARGIN_MM = 55.0
# The part of the descending aorta's label that gives its axis and radius, measured from the label's end.
TAIL_RANGE_MM = (12.0, 36.0)
# The blood's level is above the median, which a false lumen lowers.
BLOOD_PERCENTILE = 75
# The intensity of muscle in bright-blood MRI, relative to the blood's.
MRI_TISSUE_FRACTION = 0.4


def refine_anatomy(image: Volume, labels: Volume, coarse_labels: Volume, modality: Modality, extend: bool) -> None:
    """End the ascending aorta at the first arch branch and, in an enhanced CT, follow vessels and appendage.

    Args:
        image: The scan's stored intensities, as `standardize_orientation` returns them.
        labels: uint8 label values of the same voxels, in any storage order. Modified in place.
        coarse_labels: The same labels in the coordinates of `image`, on cubic voxels that scale with the heart and
            measure `ADULT_VOXEL_MM` in an adult. Modified in place.
        extend: Whether to cut the atrium's branches at their ostia, and to extend them and the aorta into the
            unlabeled blood of a CT.
    """
    reoriented = reorient_array(labels.values, labels.grid, image.grid.steps)
    assert reoriented  # The directions are the grid's own axes.
    labels = Volume(reoriented[0], image.grid)
    scale = float(coarse_labels.grid.spacing[0]) / ADULT_VOXEL_MM
    extend = extend and modality == Modality.CT

    # The stages run in parallel, so the atrium's works on a copy. The aorta's never relabels the atrium.
    stages: list[Callable[[], None]] = []
    atrium_box = None
    if extend and (bounds := _find_bounds(coarse_labels, ATRIAL_LABELS)) is not None:
        patch = LabelPatch.extract(image, labels, bounds, scale * ATRIAL_MARGIN_MM, scale * ostia.VOXEL_MM)
        atrium_box = compute_covering_box(labels.grid, patch.grid)
        atrium_labels = Volume(labels.values[atrium_box].copy(), crop_grid(labels.grid, atrium_box))
        stages.append(partial(split_left_atrium, replace(patch, scan_labels=atrium_labels)))
    if (bounds := _find_bounds(coarse_labels, AORTIC_LABELS)) is not None:
        patch = LabelPatch.extract(image, labels, bounds, scale * AORTIC_MARGIN_MM, scale * AORTIC_VOXEL_MM)
        stages.append(partial(_refine_aorta, image, patch, modality, extend))
    call_in_threads(*stages)
    if atrium_box:
        values = labels.values[atrium_box]
        np.copyto(values, atrium_labels.values, where=~select_labels(values, AORTIC_LABELS))

    changed_labels = (*AORTIC_LABELS, *ATRIAL_LABELS) if extend else AORTIC_LABELS
    sampled = labels.resample_nearest(coarse_labels.grid).values
    is_changed = select_labels(sampled, changed_labels) & select_labels(coarse_labels.values, (0, *changed_labels))
    np.copyto(coarse_labels.values, sampled, where=is_changed)


def _find_bounds(labels: Volume, label_values: tuple[int, ...]) -> np.ndarray | None:
    """Return the (2, 3) LPS positions of opposite corners of the labels' bounding box, or None if they are absent."""
    box = compute_bounding_box(select_labels(labels.values, label_values))
    return labels.grid.to_world(np.transpose([(extent.start, extent.stop - 1) for extent in box])) if box else None


def _refine_aorta(image: Volume, patch: LabelPatch, modality: Modality, extend: bool) -> None:
    patch_labels = Volume(patch.labels, patch.grid)
    centerline = trace_aorta(patch_labels)
    if centerline is None:
        return
    end_index = estimate_arch_start(centerline)
    blood_level = float(np.percentile(patch.image[select_labels(patch.labels, AORTIC_LABELS)], BLOOD_PERCENTILE))
    is_ct = modality == Modality.CT
    if not is_ct or blood_level >= MIN_ENHANCED_HU:
        if extend:
            fill_aortic_wall(patch, centerline, blood_level)
            _extend_descending_aorta(image, patch, centerline[0, SUPERIOR_AXIS])
        if end_index is not None:
            tissue_level = TISSUE_HU if is_ct else MRI_TISSUE_FRACTION * blood_level
            end_index = find_first_arch_branch(patch, centerline, blood_level, tissue_level) or end_index
    cut_ascending_aorta(patch.scan_labels, patch_labels, centerline, end_index)


def _extend_descending_aorta(image: Volume, patch: LabelPatch, valve_height_mm: float) -> None:
    """Follow the vessel on from the lowest end of the arch's label, unless that is far above the aortic valve."""
    voxel_mm = float(patch.grid.spacing[0])
    scale = voxel_mm / AORTIC_VOXEL_MM
    min_distance_mm, max_distance_mm = (scale * distance_mm for distance_mm in TAIL_RANGE_MM)
    mask = patch.labels == ARCH.label
    if not mask.any():
        return
    lowest_index = int(mask.any(axis=(1, 2)).argmax())
    mask[lowest_index + int((min_distance_mm + max_distance_mm) / voxel_mm) :] = False
    inlet_mask = mask.copy()
    inlet_mask[lowest_index + 1 :] = False
    centerline = trace_centerline(mask, inlet_mask, patch.grid)
    distances_mm = np.linalg.norm(centerline - centerline[0], axis=1)
    tail = centerline[(distances_mm >= min_distance_mm) & (distances_mm <= max_distance_mm)]
    if len(tail) < 2 or centerline[0, SUPERIOR_AXIS] > valve_height_mm + min_distance_mm:
        return
    direction = normalize_vectors(tail[0] - tail[-1])
    length_mm = np.linalg.norm(tail[0] - tail[-1])
    heights_mm = (patch.grid.to_world(np.argwhere(mask)) - tail[-1]) @ direction
    area_mm2 = np.count_nonzero((heights_mm > 0) & (heights_mm < length_mm)) * voxel_mm**3 / length_mm
    bounds = np.array([tail[0], tail[0]])
    bounds[:, SUPERIOR_AXIS] -= scale * np.array([DESCENT_MARGIN_MM / 2, MAX_DESCENT_MM - DESCENT_MARGIN_MM / 2])
    lower_patch = LabelPatch.extract(image, patch.scan_labels, bounds, scale * DESCENT_MARGIN_MM, voxel_mm)
    follow_aorta(lower_patch, tail[0], direction, np.sqrt(area_mm2 / np.pi), scale * MAX_DESCENT_MM)

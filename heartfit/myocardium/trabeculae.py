"""Papillary muscles and trabeculae: the voxels within a cavity that are nearly as dark as the wall.

The medial model always describes the compact wall, so wall thickness does not depend on the papillary convention.
"""

from collections.abc import Collection, Mapping

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import compute_bounding_box
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.result.valve_plane import ValvePlane
from heartfit.structures import LV, LV_WALL, RV, RV_WALL

WALL_LABEL_BY_CAVITY = {LV.label: LV_WALL.label, RV.label: RV_WALL.label}
# A pixel is muscle below this fraction of the contrast between the wall and the blood. At this value, the
# area of a papillary muscle is within 10 % of the experts' outline in the Sunnybrook training patients.
MUSCLE_THRESHOLD_FRACTION = 0.4
BLOOD_PERCENTILE = 75
# The coil's shading is fitted to the pixels above this fraction of the contrast, and limited to this range of gains.
SHADING_THRESHOLD_FRACTION = 0.7
SHADING_GAIN_RANGE = (0.6, 1.4)
# A slice with less than this fraction of the ventricle's median contrast is interpolated, as a missing slice is.
MIN_CONTRAST_FRACTION = 0.25
# In a slice whose center is closer to the base, dark pixels are valve leaflets, flow artifacts and partial volume.
MIN_BASE_DISTANCE_MM = 8.0


def segment_trabeculae(
    volume: np.ndarray, fit: MedialFit, planes: Mapping[int, ValvePlane], missing_slices: Collection[int]
) -> np.ndarray:
    """Return the mask of the papillary muscles and trabeculae in both cavities of `fit`.

    Args:
        volume: One bright-blood frame on the grid of `fit`.
        fit: The frame's model.
        planes: By cavity label. The base of a ventricle without one is the basal face of its first slice.
        missing_slices: The slices whose mask is interpolated, indexed from the base.
    """
    coordinate_system = fit.coordinate_system
    positions_mm = coordinate_system.slice_positions_mm
    labels = fit.compute_labels()
    mask = np.zeros(labels.shape, bool)
    label_slices = coordinate_system.get_slices(labels)
    if box := compute_bounding_box(label_slices):
        box = (slice(None), *box[1:])
        images = coordinate_system.get_slices(volume)[box].astype(float)
        for cavity_label in WALL_LABEL_BY_CAVITY:
            if plane := planes.get(cavity_label):
                base_mm = coordinate_system.to_local(plane.point)[2]
            else:
                base_mm = positions_mm[fit.extent.first_slices[cavity_label]] - coordinate_system.slice_spacing_mm / 2
            first_slice = int(np.searchsorted(positions_mm, base_mm + MIN_BASE_DISTANCE_MM))
            coordinate_system.get_slices(mask)[box] |= segment_cavity_muscle(
                images, label_slices[box], cavity_label, first_slice, missing_slices
            )
    return mask


def segment_cavity_muscle(
    images: np.ndarray,
    labels: np.ndarray,
    cavity_label: int,
    first_slice: int = 0,
    missing_slices: Collection[int] = (),
) -> np.ndarray:
    """Return the mask of the muscle within one cavity, from `first_slice` on.

    All arrays are (slices, rows, columns), from base to apex.
    """
    cavity_masks = labels == cavity_label
    wall_masks = labels == LV_WALL.label
    muscle_masks = np.zeros_like(cavity_masks)
    slice_indices = [index for index in range(first_slice, len(labels)) if cavity_masks[index].any()]
    wall_intensities = {
        index: np.median(images[index][wall_masks[index]])
        for index in slice_indices
        if index not in missing_slices and wall_masks[index].any()
    }
    contrasts = {
        index: np.percentile(images[index][cavity_masks[index]], BLOOD_PERCENTILE) - wall_intensity
        for index, wall_intensity in wall_intensities.items()
    }
    min_contrast = max(MIN_CONTRAST_FRACTION * np.median(list(contrasts.values()) or 0), 0)
    observed_indices = [index for index, contrast in contrasts.items() if contrast > min_contrast]
    if not observed_indices:
        return muscle_masks
    for index in observed_indices:
        blood_fractions = (images[index] - wall_intensities[index]) / contrasts[index]
        muscle_masks[index] = _threshold_slice(blood_fractions, cavity_masks[index])

    area_fractions = [muscle_masks[index][cavity_masks[index]].mean() for index in observed_indices]
    for index in np.setdiff1d(slice_indices, observed_indices):
        nearest_index = observed_indices[np.abs(index - np.array(observed_indices)).argmin()]
        area_fraction = float(np.interp(index, observed_indices, area_fractions))
        muscle_masks[index] = _select_nearest_pixels(cavity_masks[index], muscle_masks[nearest_index], area_fraction)
    return muscle_masks


def assign_trabeculae(labels: np.ndarray, trabecular_mask: np.ndarray | None) -> np.ndarray:
    """Return `labels` with each cavity's voxels in `trabecular_mask` labeled as its wall. None changes nothing."""
    return _replace_labels(labels, trabecular_mask, WALL_LABEL_BY_CAVITY)


def restore_cavities(labels: np.ndarray, trabecular_mask: np.ndarray | None) -> np.ndarray:
    """Invert `assign_trabeculae`, which gives the labels of the compact wall."""
    return _replace_labels(labels, trabecular_mask, {wall: cavity for cavity, wall in WALL_LABEL_BY_CAVITY.items()})


def _replace_labels(labels: np.ndarray, mask: np.ndarray | None, mapping: dict[int, int]) -> np.ndarray:
    if mask is None:
        return labels
    new_labels = labels.copy()
    for old_label, new_label in mapping.items():
        new_labels[mask & (labels == old_label)] = new_label
    return new_labels


def _threshold_slice(blood_fractions: np.ndarray, cavity_mask: np.ndarray) -> np.ndarray:
    """Threshold (rows, columns) intensities that are 0 in the wall and about 1 in the blood."""
    values = blood_fractions[cavity_mask]
    pixels = np.argwhere(cavity_mask)
    is_blood = values > SHADING_THRESHOLD_FRACTION
    offsets = pixels - pixels[is_blood].mean(axis=0)
    mean_value = values[is_blood].mean()
    gradient, *_ = np.linalg.lstsq(offsets[is_blood], values[is_blood] / mean_value - 1, rcond=None)
    values = values / np.clip(1 + offsets @ gradient, *SHADING_GAIN_RANGE)
    is_dark = np.zeros_like(cavity_mask)
    is_dark[cavity_mask] = values < MUSCLE_THRESHOLD_FRACTION * np.percentile(values, BLOOD_PERCENTILE)
    # The cavity's outermost pixels contain some compact wall. They count only next to muscle that lies deeper.
    square = np.ones((3, 3), bool)
    return is_dark & ndimage.binary_dilation(is_dark & ndimage.binary_erosion(cavity_mask, square), square)


def _select_nearest_pixels(cavity_mask: np.ndarray, source_mask: np.ndarray, area_fraction: float) -> np.ndarray:
    """Return the `area_fraction` of `cavity_mask` that is nearest to `source_mask` or, if that is empty, the wall."""
    distances = ndimage.distance_transform_edt(~source_mask if source_mask.any() else cavity_mask)
    # The blur orders the pixels at equal distances in a way that does not depend on the storage order.
    distances = ndimage.gaussian_filter(distances, 1.0)
    return cavity_mask & (distances < np.quantile(distances[cavity_mask], area_fraction))

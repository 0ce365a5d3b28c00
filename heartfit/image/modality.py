"""Distinguishes CT from MRI by the voxel values alone, and detects a CT that is not in Hounsfield units (HU)."""

import logging
import math
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.image.scan import Scan
from heartfit.options import Modality

logger = logging.getLogger(__name__)

SUBSAMPLE_SLICES = (slice(None, None, 3),) * 3
# The histogram of a larger scan is sampled more sparsely.
MAX_SAMPLE_COUNT = 500_000
LUNG_HU = -400
MIN_LUNG_FRACTION = 0.002
FAT_RANGE_HU = (-200, 100)
TISSUE_RANGE_HU = (-200, 800)

# Nearly every voxel of a CT is air, lung, or at least as dense as fat. Its histogram has a gap in this range, on
# a scale from 0 for air to 1 for fat.
HISTOGRAM_GAP_RANGE = (0.4, 0.75)
MAX_GAP_FRACTION = 0.125
AIR_PERCENTILE = 4
FAT_PERCENTILE = 20

# Signs of a display window. The fraction of air is relative to the image; those of lung and bone to the body.
MAX_WINDOW_FLOOR_HU = -50
MIN_CLIPPED_AIR_FRACTION = 0.2
MIN_CLIPPED_LUNG_FRACTION = 0.08
MIN_CLIPPED_BONE_FRACTION = 0.005

PADDING_HU = -2048
MIN_RIM_BODY_FRACTION = 0.1
STORED_OFFSET_HU = 1024
HOUNSFIELD_OFFSET_WARNING = QualityWarning(
    WarningCode.HOUNSFIELD_OFFSET,
    f"The CT's values were not Hounsfield units, but about {STORED_OFFSET_HU} higher. That was subtracted.",
)
DOUBLE_INTERCEPT_WARNING = QualityWarning(
    WarningCode.HOUNSFIELD_OFFSET,
    f"The CT's values were not Hounsfield units, but about {STORED_OFFSET_HU} lower. That was added.",
)


def detect_modality(voxels: np.ndarray) -> Modality:
    """Classify a 3D array as CT if it has lung below `LUNG_HU`, and the rest lies mostly in `TISSUE_RANGE_HU`.

    The second condition excludes an MRI that was shifted to negative values, for example to fill the int16 range.
    """
    sample = _subsample_voxels(voxels)
    is_lung_or_air = sample < LUNG_HU
    is_tissue = (sample > TISSUE_RANGE_HU[0]) & (sample < TISSUE_RANGE_HU[1])
    if is_lung_or_air.mean() > MIN_LUNG_FRACTION and 2 * is_tissue.sum() >= (~is_lung_or_air).sum():
        return Modality.CT
    return Modality.MRI


def validate_modality(voxels: np.ndarray) -> Modality:
    """Return `detect_modality(voxels)`, unless the array is a CT on another scale.

    Such a CT would be classified as MRI, and its contrast enhancement would not be checked.

    Raises:
        InputError: The array is a CT that was rescaled, or saved with a display window.
    """
    modality = detect_modality(voxels)
    sample = _subsample_voxels(voxels)
    fat_level = _estimate_fat_level(sample)
    if fat_level is not None and (modality is Modality.MRI or fat_level > TISSUE_RANGE_HU[1]):
        raise InputError(
            "The image looks like a CT that is no longer in Hounsfield units: "
            f"its fat is near {fat_level:.4g}, not -100. "
            "Give the DICOM directory, or export the scan without rescaling it."
        )
    if modality is Modality.MRI and _has_display_window(sample):
        raise InputError(
            f"The image's lungs all have the value {sample.min():.4g}, as in a CT saved with a display window. "
            "Give the DICOM directory, or export the CT in its full Hounsfield units."
        )
    return modality


def restore_hounsfield_units(scan: Scan) -> Scan:
    """Repair two faults of a CT. Any other scan is returned unchanged.

    If the rescale intercept was lost or applied twice, that is undone and a warning is added. If a constant
    fills the corners outside a reconstruction circle that cuts the body, it is replaced by `PADDING_HU`.
    """
    fat_level = _estimate_fat_level(_subsample_voxels(scan.voxels[0]))
    if fat_level is not None and FAT_RANGE_HU[0] < fat_level - STORED_OFFSET_HU < FAT_RANGE_HU[1]:
        logger.info("Subtracting %d from a CT whose fat level is %.0f", STORED_OFFSET_HU, fat_level)
        scan = replace(
            scan, voxels=scan.voxels - STORED_OFFSET_HU, warnings=(*scan.warnings, HOUNSFIELD_OFFSET_WARNING)
        )
    elif fat_level is not None and FAT_RANGE_HU[0] < fat_level + STORED_OFFSET_HU < FAT_RANGE_HU[1]:
        logger.info("Adding %d to a CT whose fat level is %.0f", STORED_OFFSET_HU, fat_level)
        scan = replace(scan, voxels=scan.voxels + STORED_OFFSET_HU, warnings=(*scan.warnings, DOUBLE_INTERCEPT_WARNING))
    if detect_modality(scan.voxels[0]) is Modality.CT:
        is_padding = _find_circle_padding(scan.voxels[0])
        if is_padding is not None:
            logger.info("Setting the voxels outside the reconstruction circle to %d HU", PADDING_HU)
            scan = replace(scan, voxels=np.where(is_padding, np.float32(PADDING_HU), scan.voxels))
    return scan


def _subsample_voxels(voxels: np.ndarray) -> np.ndarray:
    sample = voxels[SUBSAMPLE_SLICES]
    stride = math.ceil(math.sqrt(sample.size / MAX_SAMPLE_COUNT))
    return np.ascontiguousarray(sample[::stride, ::stride])


def _estimate_fat_level(sample: np.ndarray) -> float | None:
    """Return the value of fat if the histogram is that of a CT on any linear scale, and otherwise None."""
    values = sample[sample > sample.min()]  # The minimum is padding.
    if not values.size:
        return None
    body_values = values[values > values.mean()]
    if not body_values.size:
        return None
    air_level = np.percentile(values, AIR_PERCENTILE)
    fat_level = np.percentile(body_values, FAT_PERCENTILE)
    gap_start, gap_end = air_level + np.array(HISTOGRAM_GAP_RANGE) * (fat_level - air_level)
    gap_count = np.count_nonzero((values > gap_start) & (values < gap_end))
    has_gap = gap_count < MAX_GAP_FRACTION * np.count_nonzero(values > gap_start)
    return float(fat_level) if has_gap else None


def _has_display_window(sample: np.ndarray) -> bool:
    """Detect clipping of both lung and bone. An MRI's lungs contain noise, even if its background is constant."""
    is_body = sample > sample.min()
    if is_body.mean() > 1 - MIN_CLIPPED_AIR_FRACTION:
        return False
    if LUNG_HU < sample.min() < MAX_WINDOW_FLOOR_HU:
        return True
    body_count = np.count_nonzero(is_body)
    if np.count_nonzero(sample == sample.max()) <= MIN_CLIPPED_BONE_FRACTION * body_count:
        return False
    # A clipped voxel is lung if the body lies on both sides of it along at least two axes.
    enclosing_axis_counts = np.zeros(sample.shape, int)
    for axis in range(3):
        has_body_before = np.maximum.accumulate(is_body, axis)
        has_body_after = np.flip(np.maximum.accumulate(np.flip(is_body, axis), axis), axis)
        enclosing_axis_counts += has_body_before & has_body_after
    return bool(np.count_nonzero((enclosing_axis_counts >= 2) & ~is_body) > MIN_CLIPPED_LUNG_FRACTION * body_count)


def _find_circle_padding(voxels: np.ndarray) -> np.ndarray | None:
    """Return a broadcastable mask of the constant corners outside a reconstruction circle that cuts the body.

    Some scanners fill these corners with the value of air, which would be mistaken for lung.
    """
    for axis in range(3):
        slices = np.moveaxis(voxels, axis, 0)[::8]
        _, row_count, column_count = slices.shape
        corner_value = slices[0, 0, 0]
        if row_count != column_count or corner_value <= PADDING_HU:
            continue
        # The signed distance in pixels from the inscribed circle, positive outside.
        distances = np.hypot(*(np.indices((row_count, row_count)) - (row_count - 1) / 2)) - row_count / 2
        corners = slices[:, distances > 2]
        rim = slices[:, (distances < -2) & (distances > -4)]
        if corners.size and rim.size and np.ptp(corners) == 0 and np.mean(rim > LUNG_HU) > MIN_RIM_BODY_FRACTION:
            return np.expand_dims((slices == corner_value).all(axis=0) & (distances > -2), axis)
    return None

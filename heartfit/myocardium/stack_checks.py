"""Checks, after a fit, that a scan is what the model measures: a short-axis cine stack that includes the base.

The warnings are the scan's. `quality` withholds the values that each one affects.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.image.scan import Scan
from heartfit.myocardium.methods.normalization import normalize_stack_intensity
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL, RV

# A logistic regression on `compute_basal_features`, with the intercept last: the log odds that 20 mm of the base are
# missing. `benchmarks/short_axis_coverage.py --fit` computes it.
MISSING_BASE_COEFFICIENTS = np.array([-7.77, 9.68, 2.68, -2.21, -2.98, 6.99, 0.1, 20.69, -5.32, -13.31])
MAX_MISSING_BASE_LOG_ODDS = 0.0
# One frame is weaker evidence than the mean of the largest and the smallest. Below this, it gives only a warning.
MAX_SINGLE_FRAME_LOG_ODDS = 2.0
# A frame whose LV has more than this fraction of the largest volume is no independent evidence.
MAX_SECOND_PHASE_VOLUME_FRACTION = 0.97
WALL_SECTOR_COUNT = 12
# A pixel of the cavity is muscle beyond this fraction of the way from the blood's intensity to the wall's.
MIN_MUSCLE_FRACTION = 0.7
BLOOD_PERCENTILE = 80
# The wall's intensity relative to the blood's. In cine images it is at least 0.18, and typically 0.34.
MIN_WALL_INTENSITY_RATIO = 0.155
# A longer series is a cine, whatever its contrast.
MAX_LATE_ENHANCEMENT_FRAMES = 4
# A slice normal within this angle of a patient axis is unlikely to be the heart's long axis.
BODY_PLANE_COSINE = np.cos(np.radians(5))
# In short-axis slices the LV is round, and its centers lie on the slices' normal.
MAX_SHORT_AXIS_ASPECT_RATIO = 1.15
MAX_SHORT_AXIS_TILT_DEGREES = 15.0

MISSING_BASE_WARNING = QualityWarning(
    WarningCode.BASE_NOT_COVERED,
    "The stack's most basal slice looks like the middle of the ventricles, so the volumes and the mass are withheld. "
    "Give the stack with its basal slices or, if none is missing, choose each ventricle's base.",
)
UNCERTAIN_BASE_WARNING = QualityWarning(
    WarningCode.BASE_COVERAGE_UNCERTAIN,
    "Check that the stack includes the base of the ventricles. If it does not, all volumes are too small.",
)
LATE_ENHANCEMENT_WARNING = QualityWarning(
    WarningCode.NULLED_MYOCARDIUM,
    "The LV wall has no signal, as in late enhancement, where scar looks like blood. The values are withheld. "
    "Give the cine, or paint the labels and refit.",
)
NOT_SHORT_AXIS_WARNING = QualityWarning(
    WarningCode.NOT_SHORT_AXIS,
    "The slices are axial, coronal or sagittal, and cut the LV obliquely, so the values are withheld. "
    "Give the short-axis stack, or paint the labels and refit.",
)
BODY_PLANE_WARNING = QualityWarning(
    WarningCode.BODY_PLANE_SLICES,
    "By the image's patient orientation, the slices are axial, coronal or sagittal, although they look like "
    "short-axis slices. Check that they are: on any others, this model's values do not hold.",
)


def check_stack(
    frames: Sequence[Frame], scan: Scan, coordinate_system: HeartCoordinateSystem
) -> Iterator[QualityWarning]:
    """Yield the scan's warnings. `frames` have labels of whole slices."""
    frames = [frame for frame in frames if frame.voxel_counts[[LV.label, LV_WALL.label]].all()]
    if not frames:
        return
    frames.sort(key=lambda frame: frame.voxel_counts[LV.label], reverse=True)
    log_odds = []
    for frame in _select_distinct_phases(frames):
        features = compute_basal_features(frame.labels, scan.voxels[frame.index], coordinate_system)
        log_odds.append(-np.inf if features is None else np.append(features, 1) @ MISSING_BASE_COEFFICIENTS)
    if np.mean(log_odds) > MAX_MISSING_BASE_LOG_ODDS:
        is_certain = len(log_odds) > 1 or log_odds[0] > MAX_SINGLE_FRAME_LOG_ODDS
        yield MISSING_BASE_WARNING if is_certain else UNCERTAIN_BASE_WARNING

    labels, volume = frames[0].labels, scan.voxels[frames[0].index]
    is_short_series = len(scan.voxels) <= MAX_LATE_ENHANCEMENT_FRAMES
    if is_short_series and compute_wall_intensity_ratio(labels, volume, coordinate_system) < MIN_WALL_INTENSITY_RATIO:
        yield LATE_ENHANCEMENT_WARNING
    if scan.oriented and np.abs(coordinate_system.axes[2]).max() > BODY_PLANE_COSINE:
        yield BODY_PLANE_WARNING if _is_short_axis(labels, coordinate_system) else NOT_SHORT_AXIS_WARNING


def compute_basal_features(
    labels: np.ndarray, volume: np.ndarray, coordinate_system: HeartCoordinateSystem, first_slice: int = 0
) -> np.ndarray | None:
    """Describe how much the stack's first slice resembles the middle of the ventricles, independently of their size.

    Args:
        labels: One frame's label map, on the grid of `coordinate_system`.
        volume: Its image.
        coordinate_system: The heart coordinates of the stack.
        first_slice: The number of basal slices to ignore.

    Returns:
        (9,) features; None if that slice does not show the LV, so that the stack includes the base.
    """
    slices = coordinate_system.get_slices(labels)[first_slice:]
    image = coordinate_system.get_slices(volume)[first_slice]
    cavity_mask, rv_mask, wall_mask = (slices[0] == structure.label for structure in (LV, RV, LV_WALL))
    inner_mask = ndimage.binary_erosion(cavity_mask)
    if not (inner_mask.any() and wall_mask.any()):
        return None
    slice_spacing_mm = coordinate_system.slice_spacing_mm
    pixel_area_mm2 = coordinate_system.grid.spacing.prod() / slice_spacing_mm
    lv_areas = pixel_area_mm2 * np.count_nonzero((slices == LV.label) | (slices == LV_WALL.label), axis=(1, 2))
    rv_areas = pixel_area_mm2 * np.count_nonzero(slices == RV.label, axis=(1, 2))
    next_rv_area = np.interp(10, slice_spacing_mm * np.arange(len(slices)), rv_areas)

    center = coordinate_system.compute_mask_points(cavity_mask).mean(axis=0)
    x, y = (coordinate_system.compute_mask_points(wall_mask) - center).T
    sector_areas, _ = np.histogram(np.arctan2(y, x), WALL_SECTOR_COUNT, (-np.pi, np.pi))
    rv_offset = coordinate_system.compute_mask_points(rv_mask).mean(axis=0) - center if rv_mask.any() else (1, 0)
    blood_intensity = np.percentile(image[inner_mask], BLOOD_PERCENTILE)
    contrast = max(blood_intensity - np.median(image[wall_mask]), np.finfo(np.float32).eps)
    muscle_fractions = np.clip((blood_intensity - image[inner_mask]) / contrast, 0, 1)
    return np.array(
        [
            # The LV's elongation, and whether it is already at its widest.
            np.log(lv_areas.sum() * slice_spacing_mm / lv_areas.max() ** 1.5),
            lv_areas[0] / lv_areas.max(),
            # The RV is large at its base, where it turns anteriorly into the outflow tract, and then tapers.
            (rv_areas[0] - next_rv_area) / max(rv_areas.max(), 1),
            rv_areas[0] / lv_areas.max(),
            np.arctan2(rv_offset[1], rv_offset[0]),
            # At the base, the wall thins at the outflow tract, and the cavity has no papillary muscles.
            sector_areas.min() / sector_areas.mean(),
            muscle_fractions.mean(),
            np.mean(muscle_fractions > MIN_MUSCLE_FRACTION),
            # The cavity's part of the section indicates the phase, on which the other features depend.
            cavity_mask.sum() / (cavity_mask.sum() + wall_mask.sum()),
        ]
    )


def compute_wall_intensity_ratio(
    labels: np.ndarray, volume: np.ndarray, coordinate_system: HeartCoordinateSystem
) -> float:
    """Return the median intensity of the LV wall relative to the cavity's, both above the darkest tissue around."""
    intensities = normalize_stack_intensity(volume, coordinate_system)
    blood_intensity = max(np.median(intensities[labels == LV.label]), np.finfo(np.float32).eps)
    return float(np.median(intensities[labels == LV_WALL.label]) / blood_intensity)


def _select_distinct_phases(frames: Sequence[Frame]) -> list[Frame]:
    """Return the first of `frames`, sorted by descending LV volume, and the last unless it repeats that phase."""
    largest_count, smallest_count = (frame.voxel_counts[LV.label] for frame in (frames[0], frames[-1]))
    is_same_phase = smallest_count > MAX_SECOND_PHASE_VOLUME_FRACTION * largest_count
    return [frames[0]] if is_same_phase else [frames[0], frames[-1]]


def _is_short_axis(labels: np.ndarray, coordinate_system: HeartCoordinateSystem) -> bool:
    """Examine the slices in which the LV has at least a third of its largest area."""
    masks = np.isin(coordinate_system.get_slices(labels), (LV.label, LV_WALL.label))
    areas = masks.sum(axis=(1, 2))
    slice_indices = np.flatnonzero(3 * areas >= areas.max())
    if len(slice_indices) < 2:
        return False
    sections = [coordinate_system.compute_mask_points(masks[index]) for index in slice_indices]
    variances = np.array([np.linalg.eigvalsh(np.cov(points.T)) for points in sections])
    centers = np.array([points.mean(axis=0) for points in sections])
    slopes, _ = np.polyfit(coordinate_system.slice_positions_mm[slice_indices], centers, 1)
    is_round = np.median(np.sqrt(variances[:, 1] / variances[:, 0])) <= MAX_SHORT_AXIS_ASPECT_RATIO
    return bool(is_round and np.degrees(np.arctan(np.linalg.norm(slopes))) <= MAX_SHORT_AXIS_TILT_DEGREES)

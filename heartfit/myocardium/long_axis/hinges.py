"""Finds a valve's two hinges in each frame of a labeled view, and carries a user's hinges through the cycle.

Points are continuous (row, column) indices of the standard window.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from heartfit.geometry.grid import compute_bounding_box
from heartfit.result.long_axis import Valve
from heartfit.structures import LA, LV, RA, RV

# The ventricle and the atrium.
CHAMBERS_BY_VALVE = {Valve.MITRAL: (LV, LA), Valve.TRICUSPID: (RV, RA)}
MIN_VALVE_WIDTH_PIXELS = 7.0
MAX_VALVE_TILT_DEGREES = 55.0
MIN_DETECTED_FRACTION = 0.7
# A hinge that is farther than this from the median of the frames around it is an outlier.
MAX_DEVIATION_PIXELS = 5.0
# From the valve's center along its line, in valve widths.
MAX_DIVIDED_POSITION = 0.65
PATCH_RADIUS_PIXELS = 6
SEARCH_RADIUS_PIXELS = 4
# A patch's correlation is reduced by this for each squared pixel of deviation from the predicted position.
DEVIATION_PENALTY = 0.005
CORRELATION_SCALE = 0.025


def detect_hinges(labels: np.ndarray, ventricle_label: int, neighbor_label: int) -> np.ndarray | None:
    """Find the ends of the line that fits the border between a ventricle and an atrium or artery.

    Args:
        labels: (frames, rows, columns) label values over one cycle.
        ventricle_label: The chamber on the apical side.
        neighbor_label: The structure on the basal side.

    Returns:
        (frames, 2, 2) hinges in the order of their columns, interpolated in the frames without a plausible border.
        None if fewer than `MIN_DETECTED_FRACTION` of the frames have one.
    """
    box = compute_bounding_box(labels == neighbor_label, margin_voxels=3)
    if not box:
        return None
    _, rows, columns = box
    ventricle, neighbor = (
        ndimage.uniform_filter((labels[:, rows, columns] == label).astype(np.float32), 3, axes=(1, 2))
        for label in (ventricle_label, neighbor_label)
    )
    hinges = np.array([_fit_segment(weights) for weights in ventricle * neighbor])
    hinges += (rows.start, columns.start)
    is_detected = np.isfinite(hinges).all(axis=(1, 2))
    if is_detected.any():
        medians = ndimage.median_filter(_interpolate_periodically(hinges, is_detected), 3, mode="wrap", axes=0)
        is_detected &= np.abs(hinges - medians).max(axis=(1, 2)) < MAX_DEVIATION_PIXELS
    return _interpolate_periodically(hinges, is_detected) if is_detected.mean() >= MIN_DETECTED_FRACTION else None


def carry_hinges(images: np.ndarray, hinges_by_frame: Mapping[int, np.ndarray], guide: np.ndarray) -> np.ndarray:
    """Track given hinges through the cycle by patch correlation.

    Args:
        images: (frames, rows, columns) intensities over one cycle.
        hinges_by_frame: (2, 2) points by frame index, for at least one frame.
        guide: (frames, 2, 2) detected hinges, whose motion predicts each step. Correlation alone loses fast motion.

    Returns:
        (frames, 2, 2) hinges that pass through the given ones.
    """
    frame_count = len(images)
    hinges = np.zeros((frame_count, 2, 2))
    starts = sorted(hinges_by_frame)
    for start, stop in zip(starts, [*starts[1:], starts[0] + frame_count], strict=True):
        indices = np.arange(start, stop + 1) % frame_count
        for side in range(2):
            side_guide = guide[:, side]
            forward = _track_point(images, indices, hinges_by_frame[start][side], side_guide)
            backward = _track_point(images, indices[::-1], hinges_by_frame[stop % frame_count][side], side_guide)[::-1]
            # Each track is exact at its start, and drifts with distance from it.
            hinges[indices, side] = forward + np.linspace(0, 1, len(indices))[:, None] * (backward - forward)
    return hinges


def divide_chambers(labels: np.ndarray, valve: Valve, hinges: np.ndarray) -> np.ndarray:
    """Return (frames, rows, columns) labels in which the line through the hinges separates a valve's two chambers."""
    ventricle, atrium = CHAMBERS_BY_VALVE[valve]
    frame_indices, rows, columns = np.nonzero((labels == ventricle.label) | (labels == atrium.label))
    row_spans, column_spans = (hinges[:, 1] - hinges[:, 0])[frame_indices].T
    row_offsets, column_offsets = np.array([rows, columns]) - hinges.mean(axis=1)[frame_indices].T
    is_apical = row_offsets * column_spans > column_offsets * row_spans
    # Beside the valve, the outflow tract lies above its line.
    positions = (row_offsets * row_spans + column_offsets * column_spans) / (row_spans**2 + column_spans**2)
    is_divided = is_apical | (np.abs(positions) < MAX_DIVIDED_POSITION)
    divided = labels.copy()
    new_labels = np.where(is_apical, ventricle.label, atrium.label)
    divided[frame_indices[is_divided], rows[is_divided], columns[is_divided]] = new_labels[is_divided]
    return divided


def _fit_segment(weights: np.ndarray) -> np.ndarray:
    """Return the (2, 2) ends of the segment that has the moments of `weights`; NaN if it is no plausible valve."""
    points = np.argwhere(weights > 1e-3)
    if len(points) < MIN_VALVE_WIDTH_PIXELS:
        return np.full((2, 2), np.nan)
    point_weights = weights[tuple(points.T)]
    variances, directions = np.linalg.eigh(np.cov(points.T, aweights=point_weights, ddof=0))
    direction = directions[:, 1] if directions[1, 1] > 0 else -directions[:, 1]
    # A uniform distribution of width w has the variance w^2 / 12.
    width = np.sqrt(12 * variances[1])
    if width < MIN_VALVE_WIDTH_PIXELS or direction[1] < np.cos(np.radians(MAX_VALVE_TILT_DEGREES)):
        return np.full((2, 2), np.nan)
    return np.average(points, axis=0, weights=point_weights) + np.outer([-width / 2, width / 2], direction)


def _interpolate_periodically(hinges: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    indices = np.arange(len(hinges))
    return np.apply_along_axis(
        lambda values: np.interp(indices, indices[is_known], values[is_known], period=len(hinges)), 0, hinges
    )


def _track_point(images: np.ndarray, indices: np.ndarray, start: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Return the (len(indices), 2) positions of the point `start`, which is given in frame `indices[0]`."""
    offsets = np.indices((2 * SEARCH_RADIUS_PIXELS + 1,) * 2) - SEARCH_RADIUS_PIXELS
    penalties = DEVIATION_PENALTY * (offsets**2).sum(axis=0)
    first_patch = _standardize(_extract_patch(images[indices[0]], start, PATCH_RADIUS_PIXELS))
    track = [start]
    for previous_index, index in pairwise(indices):
        # The first frame's patch prevents drift, and the previous frame's follows a change of appearance.
        previous_patch = _standardize(_extract_patch(images[previous_index], track[-1], PATCH_RADIUS_PIXELS))
        prediction = track[-1] + guide[index] - guide[previous_index]
        region = _extract_patch(images[index], prediction, PATCH_RADIUS_PIXELS + SEARCH_RADIUS_PIXELS)
        candidates = _standardize(sliding_window_view(region, first_patch.shape))
        scores = np.tensordot(candidates, (first_patch + previous_patch) / 2) - penalties
        # A soft maximum gives a position between pixels.
        weights = np.exp((scores - scores.max()) / CORRELATION_SCALE)
        track.append(prediction + (offsets * weights).sum(axis=(1, 2)) / weights.sum())
    return np.array(track)


def _extract_patch(image: np.ndarray, center: np.ndarray, radius: int) -> np.ndarray:
    coordinates = np.indices((2 * radius + 1,) * 2) - radius + center[:, None, None]
    return ndimage.map_coordinates(image, coordinates, np.float32, order=1, mode="nearest")


def _standardize(patches: np.ndarray) -> np.ndarray:
    centered = patches - patches.mean(axis=(-2, -1), keepdims=True)
    return centered / (np.linalg.norm(centered, axis=(-2, -1), keepdims=True) + 1e-6)

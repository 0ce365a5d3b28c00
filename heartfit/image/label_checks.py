"""Checks of label maps that another program has made or edited."""

from collections.abc import Iterable, Sequence

import numpy as np

from heartfit.geometry.grid import Grid, compute_bounding_box
from heartfit.image.plausibility import get_slice_axis
from heartfit.structures import LV, LV_WALL, RV, Structure

# Fractions of a region's in-plane boundary that touch the LV or its wall. A transmural scar has about half.
MIN_ENCLOSED_FRACTION = 0.6
MIN_TRANSMURAL_FRACTION = 0.4
MIN_CAVITY_FRACTION = 0.1
# The fractions of the largest slice count below which a frame is incomplete. The cavity alone can shorten more.
MIN_WALL_SLICE_FRACTION = 0.5
MIN_CAVITY_SLICE_FRACTION = 0.3
MIN_SLICE_COUNT = 3
# Labels beyond an empty slice are stray voxels, and not a sign of a missing slice, below this fraction of all.
MAX_STRAY_FRACTION = 0.005
# Of the LV cavity's boundary. The rest can border valves, or the ends of a stack.
MIN_WALL_CONTACT_FRACTION = 0.4


def find_values_inside_lv(
    stored_values: np.ndarray, labels: np.ndarray, grid: Grid, candidates: Iterable[int]
) -> list[int]:
    """Return the stored values that lie within the LV or its wall, such as scar or papillary muscle.

    Args:
        stored_values: One frame as the file holds it.
        labels: The same frame with HeartFit's labels, in which the `candidates` are background.
    """
    box = compute_bounding_box(stored_values != 0, 1)
    if box is None:
        return []
    axis = get_slice_axis(grid)
    stored_values, labels = (np.moveaxis(array[box], axis, 0) for array in (stored_values, labels))
    inside_values = []
    for value in candidates:
        neighbor_labels = _list_neighbor_labels(stored_values == value, labels)
        if not neighbor_labels.size:
            continue
        fraction = np.isin(neighbor_labels, (LV.label, LV_WALL.label)).mean()
        is_transmural = LV_WALL.label in neighbor_labels and np.mean(neighbor_labels == LV.label) >= MIN_CAVITY_FRACTION
        if fraction >= (MIN_TRANSMURAL_FRACTION if is_transmural else MIN_ENCLOSED_FRACTION):
            inside_values.append(int(value))
    return inside_values


def find_incomplete_structures(
    label_maps: Sequence[np.ndarray], grid: Grid, structures: Sequence[Structure]
) -> list[list[Structure]]:
    """Return, for each frame, those of `structures` that are labeled in only some of their slices."""

    def count_voxels(structure: Structure) -> np.ndarray:
        return np.array([count_slice_voxels(labels == structure.label, grid) for labels in label_maps])

    wall_counts = count_voxels(LV_WALL)
    min_fraction = MIN_WALL_SLICE_FRACTION if wall_counts.any(axis=1).all() else MIN_CAVITY_SLICE_FRACTION
    # A hypertrophic LV has slices without a cavity, so its wall counts toward its extent.
    lv_counts = count_voxels(LV) + wall_counts
    is_lv_incomplete = _are_frames_incomplete(lv_counts, min_fraction)
    is_incomplete = {
        LV: is_lv_incomplete,
        RV: _are_frames_incomplete(count_voxels(RV), MIN_CAVITY_SLICE_FRACTION),
        LV_WALL: is_lv_incomplete | _are_frames_incomplete(wall_counts, MIN_WALL_SLICE_FRACTION, lv_counts),
    }
    frame_counts = np.array([count_slice_voxels(label_map, grid) for label_map in label_maps])
    is_frame_incomplete = _are_frames_incomplete(frame_counts, min_fraction)
    return [
        [
            structure
            for structure in structures
            if is_frame_incomplete[index] or (structure in is_incomplete and is_incomplete[structure][index])
        ]
        for index in range(len(label_maps))
    ]


def count_slice_voxels(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the (slices,) counts of nonzero voxels in an array of shape `grid.shape`."""
    return np.array([np.count_nonzero(pixels) for pixels in np.moveaxis(mask, get_slice_axis(grid), 0)])


def is_cavity_lined_by_wall(frames: np.ndarray) -> bool:
    """Return whether label 5 lines label 1 in (frames, *shape) label maps, which other conventions do not satisfy."""
    return _compute_wall_contact_fraction(frames) >= MIN_WALL_CONTACT_FRACTION


def _are_frames_incomplete(
    counts: np.ndarray, min_fraction: float, reference_counts: np.ndarray | None = None
) -> np.ndarray:
    """Return (frames,) booleans: whether a frame that has voxels has too few slices, or an empty inner slice.

    Args:
        counts: (frames, slices) voxel counts.
        min_fraction: Of the largest slice count among the frames of `reference_counts`, or else of `counts`.
    """
    max_slice_count = np.count_nonzero(counts if reference_counts is None else reference_counts, axis=1).max()
    is_short = np.count_nonzero(counts, axis=1) < max(MIN_SLICE_COUNT, min_fraction * max_slice_count)
    totals = counts.sum(axis=1, keepdims=True)
    smaller_sides = np.minimum(counts.cumsum(axis=1), totals - counts.cumsum(axis=1))
    has_gap = ((counts == 0) & (smaller_sides > MAX_STRAY_FRACTION * totals)).any(axis=1)
    return counts.any(axis=1) & (is_short | has_gap)


def _compute_wall_contact_fraction(frames: np.ndarray) -> float:
    """Return the fraction of the LV cavity's boundary faces that border LV myocardium: the median over the axes."""
    cavity_mask = frames == LV.label
    wall_mask = frames == LV_WALL.label
    fractions = []
    for axis in (1, 2, 3):
        cavity = np.moveaxis(cavity_mask, axis, 0)
        wall = np.moveaxis(wall_mask, axis, 0)
        contact_count = np.count_nonzero(cavity[1:] & wall[:-1]) + np.count_nonzero(cavity[:-1] & wall[1:])
        boundary_count = np.count_nonzero(cavity[1:] != cavity[:-1])
        fractions.append(contact_count / boundary_count if boundary_count else 0.0)
    return float(np.median(fractions))


def _list_neighbor_labels(mask: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the label across each in-plane boundary face of `mask`."""
    neighbors = []
    for axis in (1, 2):
        inside, other = np.moveaxis(mask, axis, 0), np.moveaxis(labels, axis, 0)
        neighbors += [other[1:][inside[:-1] & ~inside[1:]], other[:-1][inside[1:] & ~inside[:-1]]]
    return np.concatenate(neighbors)

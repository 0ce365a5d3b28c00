"""Finds where the basal LV wall is open, as across the outflow tract, so that no thickness is reported there.

The medial model always closes the ring. An opening is a run of sectors of a basal slice that contain no muscle.
"""

from dataclasses import replace

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.fit_state import MedialParameters
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL

SECTOR_COUNT = 36
# The slices within this distance of the LV's most basal one are examined.
BASAL_DEPTH_MM = 15.0
# A sector with a smaller mean thickness of muscle is open.
MIN_MUSCLE_THICKNESS_MM = 1.0
# A pixel is blood above this fraction of the way from the wall's median intensity to the cavity's.
BLOOD_INTENSITY_FRACTION = 0.5
# From the septum toward the anterior wall. Elsewhere, a bright wall is a thin one beside fat.
OUTFLOW_RANGE_DEGREES = (-40, 110)


def open_outflow_tract(frame: Frame, grid: Grid, volume: np.ndarray) -> Frame:
    """Record the sectors in which `volume`, the frame's image on `grid`, shows blood in place of the wall.

    Then apply `remove_open_wall_thickness`.
    """
    state = get_medial_state(frame)
    state = replace(state, outflow_sectors=_find_open_sectors(frame, grid, volume))
    return remove_open_wall_thickness(replace(frame, state=state), grid)


def remove_open_wall_thickness(frame: Frame, grid: Grid) -> Frame:
    """Set the thickness to NaN in the state's outflow sectors, and where the labels have no wall."""
    state = get_medial_state(frame)
    is_open = _find_open_sectors(frame, grid)
    if state.outflow_sectors is not None:
        is_open |= state.outflow_sectors
    if frame.medial is None or not is_open.any():
        return frame
    coordinate_system = state.parameters.build_coordinate_system(grid)
    points = coordinate_system.to_local(frame.medial.mesh.points)
    nearest_slices = np.abs(points[:, 2:] - coordinate_system.slice_positions_mm).argmin(axis=1)
    slice_indices = coordinate_system.slice_indices[nearest_slices]
    thickness = frame.medial.thickness.copy()
    for slice_index in np.flatnonzero(is_open.any(axis=1)):
        labels = frame.labels.take(slice_index, coordinate_system.slice_axis)
        cavity_points = coordinate_system.compute_mask_points(labels == LV.label)
        if len(cavity_points):
            offsets = points[:, :2] + state.parameters.slice_shifts_mm[slice_index] - cavity_points.mean(axis=0)
            thickness[(slice_indices == slice_index) & is_open[slice_index, _compute_sector_indices(offsets)]] = np.nan
    return replace(frame, medial=replace(frame.medial, thickness=thickness))


def _find_open_sectors(frame: Frame, grid: Grid, volume: np.ndarray | None = None) -> np.ndarray:
    """Return (slices, `SECTOR_COUNT`) booleans, with slices indexed as in the grid. Without `volume`, by the labels."""
    parameters = get_medial_state(frame).parameters
    coordinate_system = parameters.build_coordinate_system(grid)
    pixel_area_mm2 = grid.spacing.prod() / coordinate_system.slice_spacing_mm
    is_open = np.zeros((grid.shape[parameters.slice_axis], SECTOR_COUNT), bool)
    for slice_index in _list_basal_slices(parameters, coordinate_system):
        labels = frame.labels.take(slice_index, coordinate_system.slice_axis)
        cavity_points = coordinate_system.compute_mask_points(labels == LV.label)
        wall_points = coordinate_system.compute_mask_points(labels == LV_WALL.label)
        if not (len(cavity_points) and len(wall_points)):
            continue
        offsets = wall_points - cavity_points.mean(axis=0)
        if volume is not None:
            image = volume.take(slice_index, parameters.slice_axis)
            offsets = offsets[~_is_outflow_blood(offsets, image[labels == LV_WALL.label], image[labels == LV.label])]
        arc_length_mm = 2 * np.sqrt(np.pi * len(cavity_points) * pixel_area_mm2) / SECTOR_COUNT
        areas_mm2 = pixel_area_mm2 * np.bincount(_compute_sector_indices(offsets), minlength=SECTOR_COUNT)
        is_thin = areas_mm2 < MIN_MUSCLE_THICKNESS_MM * arc_length_mm
        # A single sector can be empty by rounding. The wall tapers in the sectors next to an opening.
        is_pair_start = is_thin & np.roll(is_thin, -1)
        is_open[slice_index] = np.any([np.roll(is_pair_start, shift) for shift in (-1, 0, 1, 2)], axis=0)
    return is_open


def _list_basal_slices(parameters: MedialParameters, coordinate_system: HeartCoordinateSystem) -> np.ndarray:
    base_slice = coordinate_system.slice_indices[parameters.base_slices[0]]
    slice_count = 1 + int(BASAL_DEPTH_MM / coordinate_system.slice_spacing_mm)
    return coordinate_system.slice_indices[base_slice : base_slice + slice_count]


def _is_outflow_blood(offsets: np.ndarray, wall_values: np.ndarray, cavity_values: np.ndarray) -> np.ndarray:
    wall_intensity = np.median(wall_values)
    threshold = wall_intensity + BLOOD_INTENSITY_FRACTION * (np.median(cavity_values) - wall_intensity)
    degrees = np.degrees(np.arctan2(offsets[:, 1], offsets[:, 0]))
    return (wall_values > threshold) & (degrees > OUTFLOW_RANGE_DEGREES[0]) & (degrees < OUTFLOW_RANGE_DEGREES[1])


def _compute_sector_indices(offsets: np.ndarray) -> np.ndarray:
    turns = np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi)
    return np.floor(SECTOR_COUNT * turns).astype(int) % SECTOR_COUNT

"""Checks that six landmarks can belong to a heart in a scan. Landmarks are (6, 3) arrays in LPS mm."""

import itertools

import numpy as np

from heartfit.errors import LandmarkError
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, find_slice_axis
from heartfit.geometry.landmarks import ANTERIOR, APEX, INFERIOR, LANDMARK_NAMES, LV_FREE_WALL, RV_FREE_WALL, SEPTUM

MIN_LANDMARK_DISTANCE_MM = 1.0
POSITION_TOLERANCE_MM = 5.0
MIN_LV_WIDTH_MM = 15.0
MAX_LV_WIDTH_MM = 130.0
MIN_LV_LENGTH_MM = 15.0
MAX_LV_LENGTH_MM = 160.0
SUPERIOR_AXIS = 2


def normalize_landmark_order(landmarks: np.ndarray, grid: Grid, oriented: bool) -> np.ndarray:
    """Check the landmarks and return them, with the insertions exchanged if an `oriented` grid shows them swapped."""
    check_landmarks(landmarks, grid)
    if oriented and are_insertions_swapped(landmarks, grid):
        return exchange_insertions(landmarks)
    return landmarks


def check_landmarks(landmarks: np.ndarray, grid: Grid) -> None:
    """Raise a `LandmarkError` that names the first implausible landmark, if there is one."""
    voxel_indices = grid.to_index(landmarks)
    for landmark, voxel_index in enumerate(voxel_indices):
        if not np.all((voxel_index >= -0.5) & (voxel_index <= np.array(grid.shape) - 0.5)):
            raise _create_error(landmark, "lies outside the image. Check that it was placed on this scan")
    for first, second in itertools.combinations(range(len(landmarks)), 2):
        if np.linalg.norm(landmarks[first] - landmarks[second]) < MIN_LANDMARK_DISTANCE_MM:
            raise LandmarkError(
                f"Landmarks '{LANDMARK_NAMES[first]}' and '{LANDMARK_NAMES[second]}' coincide. "
                "Place each at its own position."
            )

    slice_axis = find_slice_axis(grid, landmarks)
    slice_spacing_mm = grid.spacing[slice_axis]
    basal_index = np.median(voxel_indices[:APEX, slice_axis])
    basal_distances_mm = np.abs((voxel_indices[:, slice_axis] - basal_index) * slice_spacing_mm)
    outlier = int(basal_distances_mm[:APEX].argmax())
    if basal_distances_mm[outlier] > max(1.2 * slice_spacing_mm, POSITION_TOLERANCE_MM):
        raise _create_error(
            outlier, "is not in the slice of the other basal landmarks. Place all five in one short-axis slice"
        )
    lv_length_mm = basal_distances_mm[APEX]
    if not MIN_LV_LENGTH_MM <= lv_length_mm <= MAX_LV_LENGTH_MM:
        raise _create_error(
            APEX, f"lies {lv_length_mm:.0f} mm from the basal slice. Place it in the last slice that shows the LV wall"
        )
    _check_in_plane_positions(np.delete(voxel_indices * grid.spacing, slice_axis, axis=1), lv_length_mm)


def are_insertions_swapped(landmarks: np.ndarray, grid: Grid) -> bool:
    """Return whether the insertions are swapped. `grid` must have the true patient orientation.

    Heart coordinates are left-handed, and the anterior insertion is superior to the inferior one. Situs inversus
    changes only the first property and an unusual pose only the second, so both must fail.
    """
    is_anterior_lower = bool(landmarks[ANTERIOR, SUPERIOR_AXIS] < landmarks[INFERIOR, SUPERIOR_AXIS])
    return is_anterior_lower and not HeartCoordinateSystem.from_landmarks(grid, landmarks).is_left_handed


def exchange_insertions(landmarks: np.ndarray) -> np.ndarray:
    """Return a copy with the anterior and inferior insertions exchanged."""
    exchanged = landmarks.copy()
    exchanged[[ANTERIOR, INFERIOR]] = landmarks[[INFERIOR, ANTERIOR]]
    return exchanged


def _check_in_plane_positions(points_mm: np.ndarray, lv_length_mm: float) -> None:
    """Check the landmarks' (6, 2) projections onto the slice plane."""
    offsets_mm = points_mm - points_mm[LV_FREE_WALL]
    lv_width_mm = np.linalg.norm(offsets_mm[SEPTUM])
    if not MIN_LV_WIDTH_MM <= lv_width_mm <= MAX_LV_WIDTH_MM:
        raise _create_error(
            LV_FREE_WALL,
            f"lies {lv_width_mm:.0f} mm from 'Septum'. "
            "Place it across the LV from there, and check the image's spacing",
        )
    # x runs from the LV free wall through the septum.
    cosine, sine = normalize_vectors(offsets_mm[SEPTUM])
    x, y = (offsets_mm @ np.array([[cosine, -sine], [sine, cosine]])).T
    center_distances_mm = np.hypot(x - lv_width_mm / 2, y)
    if x[RV_FREE_WALL] <= lv_width_mm - POSITION_TOLERANCE_MM or abs(y[RV_FREE_WALL]) >= lv_width_mm:
        raise _create_error(
            RV_FREE_WALL, "must lie beyond 'Septum' as seen from 'LV free wall'. Check these three, and their names"
        )
    if y[ANTERIOR] * y[INFERIOR] >= 0:
        raise _create_error(
            ANTERIOR, "and 'Inferior insertion' lie on the same side of 'Septum'. Place one at each end of the septum"
        )
    for insertion in (ANTERIOR, INFERIOR):
        if x[insertion] <= 0 or center_distances_mm[insertion] >= lv_width_mm:
            raise _create_error(insertion, "is not in the LV wall beside the RV. Place it where the RV meets the LV")
    if center_distances_mm[APEX] >= lv_length_mm + lv_width_mm:
        raise _create_error(APEX, "lies far from the LV's axis. Place it in the center of the LV")


def _create_error(landmark: int, problem: str) -> LandmarkError:
    return LandmarkError(f"Landmark '{LANDMARK_NAMES[landmark]}' {problem}.")

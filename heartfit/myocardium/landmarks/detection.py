"""Detects the six landmarks with the locator network, for any rotation, slice order or mirroring of the stack."""

import logging
from dataclasses import replace

import numpy as np

from heartfit.errors import InputError, LandmarkError, NoHeartError
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D
from heartfit.geometry.landmarks import LV_FREE_WALL, SEPTUM
from heartfit.learning.unet import SIZE_MULTIPLE, Weights, predict_slices
from heartfit.myocardium.fitting.postprocessing import (
    WALL_CLASS,
    compute_shell_probabilities,
    create_no_heart_error,
    threshold_shell_probabilities,
)
from heartfit.myocardium.landmarks.from_labels import derive_landmarks, find_coarsest_axis
from heartfit.myocardium.landmarks.orientation import compute_anterior_moment
from heartfit.myocardium.landmarks.validation import check_landmarks
from heartfit.myocardium.methods.normalization import CHEST_WINDOW, normalize_stack_intensity
from heartfit.structures import LV_WALL

logger = logging.getLogger(__name__)

# The network was trained on adults at this pixel size.
PIXEL_MM = 2.5
# At this pixel size, an infant's heart covers as many pixels as an adult's.
MAGNIFIED_PIXEL_MM = 1.25
MAX_FIELD_OF_VIEW_MM = 520.0
# The slice spacing of a stack is at least this multiple of its median spacing.
MIN_SPACING_RATIO = 1.4
# Defines a canonical order and sign of a grid's axes. No scanner aligns its axes with it, so there are no ties.
SKEW_DIRECTION = np.sqrt([2, 3, 7])
# The region in which given landmarks are compared with the image. It is symmetric about y = 0.
ANTERIOR_CHECK_WINDOW = SamplingGrid2D(shape=(64, 64), pixel_mm=PIXEL_MM, center_mm=(10.0, 0.0))
ANTERIOR_CHECK_SLICE_COUNT = 4


def detect_landmarks(
    volume: np.ndarray, grid: Grid, locator: Weights, missing_slices: tuple[int, ...] = (), oriented: bool = False
) -> np.ndarray:
    """Detect the landmarks in one frame.

    Args:
        volume: The frame's voxels on `grid`.
        grid: The grid of a short-axis stack.
        locator: The weights of the locator network.
        missing_slices: The slices that were not acquired, indexed as in the grid.
        oriented: Whether `grid` has the true patient orientation.

    Returns:
        (6, 3) landmarks in LPS mm.

    Raises:
        InputError: The voxels are nearly isotropic.
        NoHeartError: No heart was found at either pixel size.
    """
    if grid.spacing.max() < MIN_SPACING_RATIO * np.median(grid.spacing):
        spacing = " x ".join(f"{spacing_mm:.2g}" for spacing_mm in grid.spacing)
        raise InputError(
            f"The image's voxels are nearly cubes ({spacing} mm), so it does not look like a short-axis stack. "
            "If it is one, place the landmarks; for a 3D scan, use the whole-heart segmentation."
        )
    try:
        return _detect_at_pixel_size(volume, grid, locator, missing_slices, oriented, PIXEL_MM)
    except NoHeartError:
        logger.info("No heart at pixel_mm=%g; retrying at pixel_mm=%g", PIXEL_MM, MAGNIFIED_PIXEL_MM)
        return _detect_at_pixel_size(volume, grid, locator, missing_slices, oriented, MAGNIFIED_PIXEL_MM)


def compute_anterior_agreement(volume: np.ndarray, grid: Grid, landmarks: np.ndarray, locator: Weights) -> float:
    """Return the locator's anterior moment toward the anterior insertion of (6, 3) LPS `landmarks`, in LV radii.

    Exchanging the insertions negates it.
    """
    coordinate_system = HeartCoordinateSystem.from_landmarks(grid, landmarks)
    window = ANTERIOR_CHECK_WINDOW
    images = coordinate_system.resample(normalize_stack_intensity(volume, coordinate_system, CHEST_WINDOW), window)
    base_slice = np.abs(coordinate_system.slice_positions_mm).argmin()
    images = images[base_slice : base_slice + ANTERIOR_CHECK_SLICE_COUNT]
    probabilities = (predict_slices(locator, images) + predict_slices(locator, images[:, ::-1])[:, ::-1]) / 2
    wall_mask = probabilities[..., WALL_CLASS:].sum(axis=-1) > 0.5
    lv_radius_mm = np.linalg.norm(landmarks[SEPTUM] - landmarks[LV_FREE_WALL]) / 2
    return float(compute_anterior_moment(probabilities, wall_mask, window.compute_points())[1] / lv_radius_mm)


def _detect_at_pixel_size(
    volume: np.ndarray, grid: Grid, locator: Weights, missing_slices: tuple[int, ...], oriented: bool, pixel_mm: float
) -> np.ndarray:
    coordinate_system, window = _build_canonical_view(grid, pixel_mm)
    chest_window = replace(CHEST_WINDOW, pixel_mm=CHEST_WINDOW.pixel_mm * pixel_mm / PIXEL_MM)
    images = coordinate_system.resample(normalize_stack_intensity(volume, coordinate_system, chest_window), window)
    probabilities = predict_slices(locator, images)
    local_missing_slices = tuple(coordinate_system.slice_indices[list(missing_slices)])
    labels = threshold_shell_probabilities(compute_shell_probabilities(probabilities, local_missing_slices))

    anterior_moment = compute_anterior_moment(probabilities, labels == LV_WALL.label, window.compute_points())
    anterior_direction = anterior_moment @ coordinate_system.axes[:2]
    landmarks = derive_landmarks(
        labels, coordinate_system.build_resampled_grid(window), 0, anterior_direction, oriented
    )
    try:
        check_landmarks(landmarks, grid)
    except LandmarkError as error:
        raise create_no_heart_error() from error
    return landmarks


def _build_canonical_view(grid: Grid, pixel_mm: float) -> tuple[HeartCoordinateSystem, SamplingGrid2D]:
    """Build a view of the whole field that depends on the voxels' positions, but not on their storage order."""
    slice_axis = find_coarsest_axis(grid)
    directions = grid.steps / grid.spacing[:, None]
    projections = directions @ SKEW_DIRECTION
    in_plane_axes = [axis for axis in np.argsort(np.abs(projections)) if axis != slice_axis]
    axes = (directions * np.sign(projections)[:, None])[[*in_plane_axes, slice_axis]]
    sizes_mm = np.minimum(grid.shape * grid.spacing, MAX_FIELD_OF_VIEW_MM)[in_plane_axes]
    column_count, row_count = np.ceil(sizes_mm / pixel_mm / SIZE_MULTIPLE).astype(int) * SIZE_MULTIPLE
    center = grid.to_world((np.array(grid.shape) - 1) / 2)
    return HeartCoordinateSystem(grid, slice_axis, center, axes), SamplingGrid2D((row_count, column_count), pixel_mm)

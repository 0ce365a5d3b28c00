"""Moves the five detected basal landmarks onto the labeler's contours, which are more accurate than the locator's."""

import numpy as np

from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.landmarks import ANTERIOR, APEX, INFERIOR
from heartfit.learning.unet import Weights, predict_slices
from heartfit.myocardium.fitting.postprocessing import compute_shell_probabilities, threshold_shell_probabilities
from heartfit.myocardium.landmarks.from_labels import find_basal_landmarks
from heartfit.myocardium.landmarks.validation import check_landmarks, exchange_insertions
from heartfit.myocardium.methods.network import compute_network_window
from heartfit.myocardium.methods.normalization import normalize_stack_intensity

# The landmarks' slice and the next two: the fewest in which a heart is recognized.
SLICE_COUNT = 3


def refine_basal_landmarks(volume: np.ndarray, grid: Grid, landmarks: np.ndarray, labeler: Weights) -> np.ndarray:
    """Return (6, 3) LPS landmarks in the same slices; `landmarks` itself if the labeler finds no valid ones there."""
    coordinate_system = HeartCoordinateSystem.from_landmarks(grid, landmarks)
    window = compute_network_window(landmarks)
    base_slice = np.abs(coordinate_system.slice_positions_mm).argmin()
    images = coordinate_system.resample(normalize_stack_intensity(volume, coordinate_system), window)
    probabilities = predict_slices(labeler, images[base_slice : base_slice + SLICE_COUNT])
    try:
        labels = threshold_shell_probabilities(compute_shell_probabilities(probabilities))
        pixels = find_basal_landmarks(labels[0], np.full(2, window.pixel_mm))
        if pixels is None:
            return landmarks
        points = np.column_stack([window.origin_mm + window.pixel_mm * pixels[:, ::-1], np.zeros(len(pixels))])
        refined = np.vstack([coordinate_system.to_world(points), landmarks[APEX]])
        check_landmarks(refined, grid)
    except InputError:
        return landmarks
    return refined if points[ANTERIOR, 1] > points[INFERIOR, 1] else exchange_insertions(refined)

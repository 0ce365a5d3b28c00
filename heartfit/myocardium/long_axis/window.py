"""The standard windows in which the networks see a long-axis view and a basal short-axis slice.

In a view, rows run from the atria to the apex. Columns run toward the RV or, in a 2-chamber view, toward the anterior
wall. In a basal slice, rows run toward the anterior wall, and columns toward the RV.
The pixel size is proportional to the LV's length, so hearts of all ages look alike.
"""

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import SamplingGrid2D

WINDOW_SHAPE = (128, 128)
# The (row, column) of the mitral valve's center at end diastole.
MITRAL_PIXEL = (50.0, 52.0)
LV_LENGTH_PIXELS = 62.0
# The network's classes are the label values 0 to 6: background, LV, RV, LA, RA, LV wall and aorta.
CLASS_COUNT = 7
HEART_REGION = np.s_[24:112:2, 24:104:2]

BASAL_WINDOW_SHAPE = (80, 80)
# (x, y) from the mitral valve's center to the window's, in pixels.
BASAL_CENTER_OFFSET_PIXELS = (11.0, 6.0)
BASAL_LV_LENGTH_PIXELS = 48.0
# The slices that the basal network sees: from the mitral valve toward the apex, as fractions of the LV's length.
BASAL_DEPTH_RANGE = (-0.22, 0.36)
# The basal network also has the label value 7, the pulmonary trunk.
BASAL_CLASS_COUNT = 8
BASAL_HEART_REGION = np.s_[16:64, 16:64]


def build_window_grid(mitral_center: np.ndarray, axes: np.ndarray, lv_length_mm: float, margin_pixels: int = 0) -> Grid:
    """Build the single-slice grid of a window.

    Args:
        mitral_center: (3,) LPS mm, in the view's plane.
        axes: (3, 3) LPS unit vectors: the view's normal, then the directions in which row and column increase.
        lv_length_mm: From the mitral valve to the apex of the cavity.
        margin_pixels: Enlarges the window on every side.
    """
    steps = axes * lv_length_mm / LV_LENGTH_PIXELS
    origin = mitral_center - (np.array(MITRAL_PIXEL) + margin_pixels) @ steps[1:]
    return Grid((1, *(size + 2 * margin_pixels for size in WINDOW_SHAPE)), origin, steps)


def build_basal_window(mitral_center: np.ndarray, lv_length_mm: float, margin_pixels: int = 0) -> SamplingGrid2D:
    """Build the window of the basal slices, for the mitral valve's (2,) x and y in heart coordinates."""
    pixel_mm = lv_length_mm / BASAL_LV_LENGTH_PIXELS
    x, y = mitral_center + pixel_mm * np.array(BASAL_CENTER_OFFSET_PIXELS)
    row_count, column_count = (size + 2 * margin_pixels for size in BASAL_WINDOW_SHAPE)
    return SamplingGrid2D((row_count, column_count), pixel_mm, (x, y))


def normalize_intensities(images: np.ndarray, heart_region: tuple[slice, slice] = HEART_REGION) -> np.ndarray:
    """Scale (..., rows, columns) intensities by one factor, so that air is -1 and the region's blood is near 1."""
    return 2 * np.clip(images / max(float(np.percentile(images[..., *heart_region], 92)), 1e-6), 0, 1.6) - 1

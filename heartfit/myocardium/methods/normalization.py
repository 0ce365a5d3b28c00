"""Intensity normalization. MRI has no absolute scale, so each scan is scaled by percentiles around its heart."""

import numpy as np

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D

HEART_WINDOW = SamplingGrid2D(shape=(32, 40), pixel_mm=3.0, center_mm=(15.0, 0.0))
CHEST_WINDOW = SamplingGrid2D(shape=(48, 48), pixel_mm=4.0)
DARK_PERCENTILE = 2
BRIGHT_PERCENTILE = 98
MAX_INTENSITY = 2.0


def normalize_stack_intensity(
    volume: np.ndarray, coordinate_system: HeartCoordinateSystem, window: SamplingGrid2D = HEART_WINDOW
) -> np.ndarray:
    """Scale a volume so that, within `window`, air is near 0 and blood is near 1.

    Returns:
        float32 values of the shape of `volume`, clipped to the range from 0 to `MAX_INTENSITY`.
    """
    slices = coordinate_system.get_slices(volume)
    rows, columns = np.round(coordinate_system.to_pixels(window.compute_points())).astype(int).reshape(-1, 2).T
    is_inside = (rows >= 0) & (rows < slices.shape[1]) & (columns >= 0) & (columns < slices.shape[2])
    dark, bright = np.percentile(slices[:, rows[is_inside], columns[is_inside]], [DARK_PERCENTILE, BRIGHT_PERCENTILE])
    intensity_range = bright - dark if bright != dark else 1.0
    return np.clip((volume - dark) / intensity_range, 0, MAX_INTENSITY).astype(np.float32)

"""Shape-based interpolation between thick slices (Raya and Udupa, IEEE Trans Med Imaging 9:32, 1990).

Each slice's outline becomes a signed distance map, and the maps are interpolated. The boundary then runs obliquely
from one outline to the next, where repeated slices would give a terrace.
"""

import numpy as np

from heartfit.geometry.morphology import compute_distances


def interpolate_occupancy(
    occupancy: np.ndarray, axis: int, positions: np.ndarray, step_pixels: float, limit_pixels: int
) -> np.ndarray:
    """Resample a shape along the axis of its slices.

    Args:
        occupancy: The fraction of each voxel of a 3D array that is inside. Beyond the end slices, none is.
        axis: The axis across the slices.
        positions: (N,) evenly spaced continuous slice indices.
        step_pixels: The distance between them, relative to the size of a pixel.
        limit_pixels: The largest distance in a map. Outlines that are farther apart are joined by a partial step.

    Returns:
        float32 fractions, with N slices along `axis`.
    """
    slices = np.pad(np.moveaxis(occupancy, axis, 0).astype(np.float32), 1)
    mask = slices >= 0.5
    depths = compute_distances(~mask, limit_pixels, (1, 2)) - compute_distances(mask, limit_pixels, (1, 2))
    depths += slices - 2 * mask + np.float32(0.5)
    positions = np.clip(positions + 1, 0, len(slices) - 1)
    lower_indices = np.minimum(positions.astype(int), len(slices) - 2)
    fractions = (positions - lower_indices).astype(np.float32)[:, None, None]
    depths = depths[lower_indices, 1:-1, 1:-1] + fractions * np.diff(depths, axis=0)[lower_indices, 1:-1, 1:-1]
    slopes = np.gradient(depths, axis=0) / np.float32(step_pixels)
    return np.moveaxis(np.clip(0.5 + depths / np.sqrt(1 + slopes**2), 0, 1), 0, axis)

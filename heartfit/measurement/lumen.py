"""Finds a lumen's boundary by casting rays through a label map.

The labels are not resampled or smoothed, so the cost does not depend on the size of the scan. The voxels' staircase is
removed afterwards, by averaging neighboring rays.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.interpolation import compute_indices_3xn, is_in_bounds_3xn, take_nearest_3xn
from heartfit.image.volume import Volume

RAY_STEP_MM = 0.4
MAX_RAY_LENGTH_MM = 64.0
# Rays advance by this many steps at a time, so that those that have ended are not sampled further.
STEPS_PER_BATCH = 16


@dataclass(frozen=True, eq=False)
class RayHits:
    """Where rays leave a lumen. Each array has the shape of the rays.

    Attributes:
        distances_mm: The distance from the ray's origin; 0 if the origin is outside the lumen.
        labels: The label value beyond the boundary.
        is_covered: False if the ray left the grid, or did not end within `MAX_RAY_LENGTH_MM`.
    """

    distances_mm: np.ndarray
    labels: np.ndarray
    is_covered: np.ndarray


def subsample_volume(volume: Volume, strides: np.ndarray) -> Volume:
    """Return a view of every nth voxel, for (3,) integer `strides`."""
    values = volume.values[tuple(slice(None, None, stride) for stride in strides)]
    return Volume(values, Grid(values.shape, volume.grid.origin, volume.grid.steps * strides[:, None]))


def cast_rays(labels: Volume, lumen_labels: Collection[int], origins: np.ndarray, directions: np.ndarray) -> RayHits:
    """Follow each ray to the first voxel whose label is not in `lumen_labels`.

    Args:
        labels: A contiguous uint8 label map.
        lumen_labels: Nonzero label values.
        origins: LPS positions in mm, which broadcast to the shape of `directions`.
        directions: (..., 3) LPS unit vectors.
    """
    shape = directions.shape[:-1]
    # The rays are followed in array indices.
    origins_3xn = compute_indices_3xn(labels.grid, np.broadcast_to(origins, directions.shape).reshape(-1, 3).T)
    directions_3xn = (labels.grid.inverse_steps.T @ directions.reshape(-1, 3).T).astype(np.float32)
    is_lumen_label = np.isin(np.arange(256), list(lumen_labels))
    offsets_mm = RAY_STEP_MM * (np.arange(STEPS_PER_BATCH, dtype=np.float32) + 0.5)

    distances_mm = np.zeros(directions_3xn.shape[1], np.float32)
    active = np.arange(len(distances_mm))
    for _ in range(round(MAX_RAY_LENGTH_MM / RAY_STEP_MM / STEPS_PER_BATCH)):
        # (3, steps, rays): the long axis is last, which numpy processes faster.
        indices = directions_3xn.take(active, axis=1)[:, None] * (distances_mm[active] + offsets_mm[:, None])
        indices += origins_3xn.take(active, axis=1)[:, None]
        is_inside = is_lumen_label.take(take_nearest_3xn(labels.values, indices))
        continues = is_inside.all(axis=0)
        distances_mm[active] += RAY_STEP_MM * np.where(continues, STEPS_PER_BATCH, is_inside.argmin(axis=0))
        active = active[continues]
        if not len(active):
            break
    ends = origins_3xn + directions_3xn * (distances_mm + offsets_mm[0])
    is_covered = is_in_bounds_3xn(labels.grid.shape, ends)
    is_covered[active] = False
    end_labels = take_nearest_3xn(labels.values, ends)
    return RayHits(distances_mm.astype(float).reshape(shape), end_labels.reshape(shape), is_covered.reshape(shape))

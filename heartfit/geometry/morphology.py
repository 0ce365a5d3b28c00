"""Distances and morphology with small radii, several times faster than with `ndimage.distance_transform_edt`."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

# The largest radius whose square can be added to itself in uint8.
_MAX_UINT8_RADIUS = 11


def compute_squared_distances(mask: np.ndarray, limit_voxels: int, axes: Sequence[int] = (0, 1, 2)) -> np.ndarray:
    """Return each voxel's squared Euclidean distance to `mask` in voxels, as integers of at most `limit_voxels`².

    Distances are measured along `axes` only, so two axes give the distances within each slice.
    """
    dtype = np.uint8 if limit_voxels <= _MAX_UINT8_RADIUS else np.uint16
    distances = (~mask).astype(dtype) * dtype(limit_voxels**2)
    for axis in axes:
        # The shifted axis comes first, so that each operation reads contiguous memory.
        source = np.ascontiguousarray(distances.swapaxes(0, axis))
        minimum = source.copy()
        for offset in range(1, min(limit_voxels, len(source))):
            shifted = source + dtype(offset**2)
            np.minimum(minimum[offset:], shifted[:-offset], out=minimum[offset:])
            np.minimum(minimum[:-offset], shifted[offset:], out=minimum[:-offset])
        distances = minimum.swapaxes(0, axis)
    return np.ascontiguousarray(distances)


def compute_distances(mask: np.ndarray, limit_voxels: int, axes: Sequence[int] = (0, 1, 2)) -> np.ndarray:
    """Return the float32 square root of `compute_squared_distances`."""
    return np.sqrt(compute_squared_distances(mask, limit_voxels, axes), dtype=np.float32)


def dilate_mask(mask: np.ndarray, radius_voxels: float) -> np.ndarray:
    """Return the voxels within `radius_voxels` of a 3D mask."""
    if int(radius_voxels**2) == 1:
        dilated = mask.copy()
        for axis in range(mask.ndim):
            source, target = mask.swapaxes(0, axis), dilated.swapaxes(0, axis)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        return dilated
    return compute_squared_distances(mask, int(radius_voxels) + 1) <= int(radius_voxels**2)


def erode_mask(mask: np.ndarray, radius_voxels: float) -> np.ndarray:
    """Return the voxels farther than `radius_voxels` from the background. The array's border does not erode."""
    return ~dilate_mask(~mask, radius_voxels)


def open_mask(mask: np.ndarray, radius_voxels: float) -> np.ndarray:
    """Return the union of the balls of `radius_voxels` that fit in a 3D mask."""
    return dilate_mask(erode_mask(mask, radius_voxels), radius_voxels)


def select_connected_voxels(mask: np.ndarray, seed_mask: np.ndarray) -> np.ndarray:
    """Return the face-connected components of `mask` that overlap `seed_mask`."""
    components, component_count = ndimage.label(mask)
    is_selected = np.zeros(component_count + 1, bool)
    is_selected[components[seed_mask & mask]] = True
    return is_selected.take(components)


def close_gray_values(values: np.ndarray, radius_voxels: int) -> np.ndarray:
    """Return the grayscale closing by a cube, which fills the valleys that are at most `2 * radius_voxels` wide."""
    return filter_cube(filter_cube(values, radius_voxels, np.maximum), radius_voxels, np.minimum)


def filter_cube(values: np.ndarray, radius_voxels: int, operation: np.ufunc = np.maximum) -> np.ndarray:
    """Return the maximum, or the minimum, of a 3D array over the cube around each voxel."""
    for axis in range(values.ndim):
        source = values.swapaxes(0, axis)
        values = values.copy()
        target = values.swapaxes(0, axis)
        for offset in range(1, radius_voxels + 1):
            operation(target[offset:], source[:-offset], out=target[offset:])
            operation(target[:-offset], source[offset:], out=target[:-offset])
    return values

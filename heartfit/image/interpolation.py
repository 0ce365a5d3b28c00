"""Trilinear interpolation and affine maps in float32, for points with the coordinate first: (3, ...)."""

import itertools
from collections.abc import Sequence

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.parallel import map_in_threads

# Keeps a clipped index inside the last cell, and is large enough to be representable in float32.
_EDGE_EPSILON_VOXELS = 1e-3
_POINTS_PER_CHUNK = 65_536


def transform_points_3xn(matrix: np.ndarray, translation: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return `matrix @ point + translation`, as float32, for each of the points (3, ...)."""
    # einsum, because BLAS takes longer to start its threads than this product takes.
    transformed = np.einsum("ij,j...->i...", matrix.astype(np.float32), points.astype(np.float32, copy=False))
    transformed += translation.astype(np.float32).reshape(3, *[1] * (points.ndim - 1))
    return transformed


def compute_voxel_positions_3xn(grid: Grid) -> np.ndarray:
    """Return the LPS position of every voxel, as (3, *grid.shape) float32 in mm."""
    steps = grid.steps.astype(np.float32).reshape(3, 3, 1, 1, 1)
    i, j, k = np.indices(grid.shape, np.float32, sparse=True)
    positions = steps[0] * i + steps[1] * j + steps[2] * k
    positions += grid.origin.astype(np.float32).reshape(3, 1, 1, 1)
    return positions


def compute_indices_3xn(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Convert LPS positions (3, ...) to continuous float32 array indices (3, ...)."""
    inverse = grid.inverse_steps.T
    return transform_points_3xn(inverse, -inverse @ grid.origin, points)


def is_in_bounds_3xn(shape: Sequence[int], indices: np.ndarray) -> np.ndarray:
    """Return a mask (...) of the continuous indices (3, ...) that lie within a voxel of an array of `shape`."""
    is_inside = np.ones(indices.shape[1:], bool)
    for index, size in zip(indices, shape, strict=True):
        is_inside &= (index > -0.5) & (index < size - 0.5)
    return is_inside


def take_nearest_3xn(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the nearest elements (...) of a 3D array at continuous indices (3, ...), and 0 outside."""
    i, j, k = np.rint(indices).astype(np.int32)
    _, row_count, column_count = values.shape
    nearest = values.take((i * row_count + j) * column_count + k, mode="clip")
    # Unlike `np.where` with 0, a product with the mask keeps boolean values boolean.
    return nearest * is_in_bounds_3xn(values.shape, indices)


def interpolate_linear_3xn(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Interpolate trilinearly. Outside the array, the edge values are repeated.

    Args:
        values: (*channels, I, J, K) array.
        indices: (3, *points) continuous indices.

    Returns:
        (*channels, *points) float32 values.
    """
    values = np.ascontiguousarray(values, np.float32)
    flat_indices = indices.reshape(3, -1)
    point_count = flat_indices.shape[1]
    interpolated = np.empty((*values.shape[:-3], point_count), np.float32)

    def interpolate_chunk(start: int) -> None:
        chunk = slice(start, start + _POINTS_PER_CHUNK)
        corners, fractions = _gather_cell_corners(values, flat_indices[:, chunk])
        for fraction in fractions[::-1]:
            corners, _ = _interpolate_pairs(corners, fraction)
        interpolated[..., chunk] = corners[0]

    map_in_threads(interpolate_chunk, range(0, point_count, _POINTS_PER_CHUNK))
    return interpolated.reshape(*values.shape[:-3], *indices.shape[1:])


def interpolate_with_gradient_3xn(values: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate float32 values as `interpolate_linear_3xn` does, and differentiate with respect to the indices.

    Returns:
        The (*channels, *points) values, and the (3, *channels, *points) gradient per voxel. A component is 0
        where its index lies outside the array.
    """
    corners, (fraction_i, fraction_j, fraction_k) = _gather_cell_corners(values, indices)
    edges, derivatives_k = _interpolate_pairs(corners, fraction_k)
    faces, derivatives_j = _interpolate_pairs(edges, fraction_j)
    centers, derivatives_i = _interpolate_pairs(faces, fraction_i)
    derivatives_j, _ = _interpolate_pairs(derivatives_j, fraction_i)
    derivatives_k, _ = _interpolate_pairs(derivatives_k, fraction_j)
    derivatives_k, _ = _interpolate_pairs(derivatives_k, fraction_i)
    gradient = np.stack([derivatives_i[0], derivatives_j[0], derivatives_k[0]])
    for component, index, size in zip(gradient, indices, values.shape[-3:], strict=True):
        component *= (index >= 0) & (index <= size - 1)  # In place: faster than assignment through a mask.
    return centers[0], gradient


def _gather_cell_corners(values: np.ndarray, indices: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the eight values around each index, last axis fastest, and the index's fractional part (3, ...)."""
    shape = values.shape[-3:]
    _, row_count, column_count = shape
    max_indices = (np.array(shape, np.float32) - 1 - _EDGE_EPSILON_VOXELS).reshape(3, *[1] * (indices.ndim - 1))
    fractions = np.clip(indices, 0, max_indices)
    floors = np.floor(fractions)
    fractions -= floors
    i, j, k = floors.astype(np.int32)
    flat_indices = ((i * row_count + j) * column_count + k).astype(np.intp)
    offsets = [(di * row_count + dj) * column_count + dk for di, dj, dk in itertools.product((0, 1), repeat=3)]
    channels = values.reshape(-1, np.prod(shape))
    corners = np.empty((8, len(channels), *flat_indices.shape), np.float32)
    for corner, offset in zip(corners, offsets, strict=True):
        for corner_channel, channel in zip(corner, channels, strict=True):
            channel[offset:].take(flat_indices, out=corner_channel, mode="clip")
    return list(corners.reshape(8, *values.shape[:-3], *flat_indices.shape)), fractions


def _interpolate_pairs(samples: list[np.ndarray], fraction: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Interpolate between each even sample and the next. Returns values and differences, overwriting `samples`."""
    interpolated = []
    differences = []
    for lower, upper in zip(samples[::2], samples[1::2], strict=True):
        upper -= lower
        lower += upper * fraction
        interpolated.append(lower)
        differences.append(upper)
    return interpolated, differences

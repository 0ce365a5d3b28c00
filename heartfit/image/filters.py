"""Separable 3D filters, computed as one matrix product for each axis."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from heartfit.parallel import map_in_threads

GAUSSIAN_TRUNCATE_SIGMAS = 3.5
_ROWS_PER_BLOCK = 16
# Above this many elements, skipping a matrix's zeros is faster than one dense product.
_MAX_DENSE_SIZE = 200_000
# A larger array is downsampled in parallel slabs, which also avoids large intermediate arrays.
_MAX_SERIAL_SIZE = 8_000_000


def build_triangle_kernel(centers: np.ndarray, voxel_count: int, radius_voxels: float) -> np.ndarray:
    """Build linear interpolation weights along one axis.

    Args:
        centers: (N,) continuous voxel indices.
        voxel_count: Length of the axis.
        radius_voxels: Distance at which a weight reaches 0.

    Returns:
        (N, voxel_count) float32 weights. Rows are not normalized.
    """
    return np.maximum(1 - np.abs(centers[:, None] - np.arange(voxel_count)) / radius_voxels, 0).astype(np.float32)


def apply_separable_filter(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each of the last three axes by a banded matrix.

    Args:
        values: (..., I, J, K) array.
        matrices: Three matrices of shape (output length, input length), one for each axis.

    Returns:
        A float32 array with the same leading axes.
    """
    if values.ndim > 3 and values[0].size > _MAX_DENSE_SIZE:
        # One channel at a time stays in the processor's cache.
        return np.stack([apply_separable_filter(channel, matrices) for channel in values])
    is_downsampling = all(len(matrix) <= matrix.shape[1] for matrix in matrices)
    if is_downsampling and values.size > _MAX_SERIAL_SIZE and len(matrices[0]) > _ROWS_PER_BLOCK:
        return _filter_slabs(values, matrices)
    # The last axis is the slowest to filter, so it is processed when the array is smallest.
    axis_order = (0, 1, 2) if is_downsampling else (2, 1, 0)
    for axis in axis_order:
        values = _filter_axis(values, matrices[axis], axis)
    return values


def apply_gaussian_filter(values: np.ndarray, sigma_voxels: float) -> np.ndarray:
    """Smooth the last three axes, and return float32. The kernel is renormalized at the array's edges."""
    matrices = [_build_gaussian_kernel(size, sigma_voxels) for size in values.shape[-3:]]
    return apply_separable_filter(values.astype(np.float32, copy=False), matrices)


def _filter_slabs(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    filtered = np.empty((*values.shape[:-3], *map(len, matrices)), np.float32)

    def filter_slab(block: tuple[slice, slice]) -> None:
        rows, columns = block
        slab_matrices = [matrices[0][rows, columns], *matrices[1:]]
        filtered[..., rows, :, :] = apply_separable_filter(values[..., columns, :, :], slab_matrices)

    map_in_threads(filter_slab, _iterate_nonzero_blocks(matrices[0]))
    return filtered


def _filter_axis(values: np.ndarray, matrix: np.ndarray, axis: int) -> np.ndarray:
    """Multiply by `matrix` along `axis`, which counts among the last three axes."""
    shape = list(values.shape)
    shape[axis - 3] = len(matrix)
    filtered = np.empty(shape, np.float32)
    if max(values.size, filtered.size) > _MAX_DENSE_SIZE:
        blocks = list(_iterate_nonzero_blocks(matrix))
    else:
        blocks = [(slice(None), slice(None))]
    for rows, columns in blocks:
        block = matrix[rows, columns]
        if axis == 2:
            np.matmul(values[..., columns], block.T.copy(), out=filtered[..., rows])
        elif axis == 1:
            np.matmul(block, values[..., columns, :], out=filtered[..., rows, :])
        else:
            np.matmul(block, values.swapaxes(-3, -2)[..., columns, :], out=filtered.swapaxes(-3, -2)[..., rows, :])
    return filtered


def _iterate_nonzero_blocks(matrix: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Yield blocks of rows, each with the range of columns in which it is nonzero."""
    row_starts = range(0, len(matrix), _ROWS_PER_BLOCK)
    is_nonzero = np.logical_or.reduceat(matrix != 0, row_starts)
    column_starts = is_nonzero.argmax(axis=1).tolist()
    column_stops = (matrix.shape[1] - is_nonzero[:, ::-1].argmax(axis=1)).tolist()
    for row_start, column_start, column_stop in zip(row_starts, column_starts, column_stops, strict=True):
        yield slice(row_start, row_start + _ROWS_PER_BLOCK), slice(column_start, column_stop)


@lru_cache(maxsize=64)
def _build_gaussian_kernel(voxel_count: int, sigma_voxels: float) -> np.ndarray:
    distances = np.abs(np.arange(voxel_count)[:, None] - np.arange(voxel_count)) / sigma_voxels
    weights = np.where(distances < GAUSSIAN_TRUNCATE_SIGMAS, np.exp(-(distances**2) / 2), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

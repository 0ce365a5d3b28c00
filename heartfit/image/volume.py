"""An array together with its grid."""

from dataclasses import dataclass

import numpy as np

from heartfit.geometry.grid import Grid, build_aligned_grid, find_lps_axis_order
from heartfit.geometry.reorientation import reorient_array
from heartfit.image.filters import apply_separable_filter, build_triangle_kernel
from heartfit.image.interpolation import compute_indices_3xn, interpolate_linear_3xn, is_in_bounds_3xn, take_nearest_3xn

_STEP_DECIMALS = 5


@dataclass(frozen=True, eq=False)
class Volume:
    """A scalar or multi-channel 3D image.

    Attributes:
        values: (*channels, *grid.shape) array.
        grid: The position of its voxels.
    """

    values: np.ndarray
    grid: Grid

    def resample(self, grid: Grid, blur_voxels: float = 1.0) -> "Volume":
        """Resample with a triangle filter, to float32. Outside the volume, the edge values are repeated.

        Args:
            grid: A grid whose axes are parallel to this volume's, in any order and direction.
            blur_voxels: The filter's radius in new voxels. It is at least one old voxel.
        """
        values, matrices, new_axes = self._prepare_resampling(grid, blur_voxels)
        return Volume(_move_axes(apply_separable_filter(values, matrices), new_axes), grid)

    def upsample(self, grid: Grid) -> "Volume":
        """Do as `resample`, but reorder the axes before filtering, which is faster if `grid` is much finer."""
        values, matrices, new_axes = self._prepare_resampling(grid, 1.0)
        reordered_matrices = [matrices[axis] for axis in new_axes.argsort()]
        return Volume(apply_separable_filter(_move_axes(values, new_axes), reordered_matrices), grid)

    def _prepare_resampling(self, grid: Grid, blur_voxels: float) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """Return the values that `grid` covers, the filter matrix of each axis, and each axis's position in `grid`."""
        index_steps = grid.steps @ self.grid.inverse_steps
        new_axes = np.abs(index_steps).argmax(axis=0)
        start = self.grid.to_index(grid.origin)
        matrices = []
        box = []
        for axis, (new_axis, size) in enumerate(zip(new_axes, self.grid.shape, strict=True)):
            step = index_steps[new_axis, axis]
            centers = np.clip(start[axis] + step * np.arange(grid.shape[new_axis]), 0, size - 1)
            weights = build_triangle_kernel(centers, size, max(1.0, blur_voxels * abs(step)))
            used_indices = np.flatnonzero(weights.any(axis=0))
            extent = slice(used_indices[0], used_indices[-1] + 1)
            box.append(extent)
            matrices.append((weights / weights.sum(axis=1, keepdims=True))[:, extent])
        return self.values[..., box[0], box[1], box[2]], matrices, new_axes

    def resample_nearest(self, grid: Grid) -> "Volume":
        """Resample a scalar volume by nearest neighbor onto a parallel grid. Edge values are repeated outside."""
        index_steps = grid.steps @ self.grid.inverse_steps
        new_axes = np.abs(index_steps).argmax(axis=0)
        starts = self.grid.to_index(grid.origin)
        i, j, k = (
            np.clip(np.rint(start + index_steps[new_axis, axis] * np.arange(grid.shape[new_axis])), 0, size - 1).astype(
                int
            )
            for axis, (start, new_axis, size) in enumerate(zip(starts, new_axes, self.grid.shape, strict=True))
        )
        values = self.values[i[:, None], j].take(k, axis=-1)
        return Volume(_move_axes(values, new_axes), grid)

    def downsample(self, spacing_mm: float, blur_voxels: float = 1.0) -> "Volume":
        """Resample the whole volume to cubic voxels, in the axis order and direction nearest to LPS."""
        return self.resample(build_aligned_grid(self.grid, spacing_mm), blur_voxels)

    def interpolate_3xn(self, points: np.ndarray) -> np.ndarray:
        """Return (*channels, ...) trilinear values at LPS positions (3, ...). Edge values are repeated outside."""
        return interpolate_linear_3xn(self.values, compute_indices_3xn(self.grid, points))

    def contains_points_3xn(self, points: np.ndarray) -> np.ndarray:
        """Return a mask (...) of the LPS positions (3, ...) that lie within a voxel."""
        return is_in_bounds_3xn(self.grid.shape, compute_indices_3xn(self.grid, points))

    def sample_nearest_3xn(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest voxel's value (...) at LPS positions (3, ...), and 0 outside. For scalar volumes."""
        return take_nearest_3xn(self.values, compute_indices_3xn(self.grid, points))


def standardize_orientation(volume: Volume) -> tuple[Volume, np.ndarray]:
    """Store a scalar volume in the usual order of an axial scan (S, P, L), with its first voxel at the origin.

    A fit amplifies rounding errors, so it is independent of storage order only if every sum is evaluated in the
    same order.

    Returns:
        The reordered volume, and the (3,) LPS position that its first voxel had.
    """
    directions = volume.grid.steps[find_lps_axis_order(volume.grid)]
    directions = directions * np.where(directions.diagonal() < 0, -1, 1)[:, None]
    reoriented = reorient_array(volume.values, volume.grid, directions[::-1])
    assert reoriented  # The directions are the grid's own axes.
    values, grid = reoriented
    standard_grid = Grid(grid.shape, np.zeros(3), np.round(grid.steps, _STEP_DECIMALS))
    return Volume(np.ascontiguousarray(values), standard_grid), grid.origin


def _move_axes(values: np.ndarray, new_axes: np.ndarray) -> np.ndarray:
    """Return a contiguous array in which the last three axes have the (3,) positions `new_axes` among themselves."""
    return np.ascontiguousarray(np.moveaxis(values, (-3, -2, -1), new_axes - 3))

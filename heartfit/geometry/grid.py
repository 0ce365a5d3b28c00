"""Voxel grids: the map between array indices and positions in the patient."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

GRID_TOLERANCE_MM = 0.01
# Makes an extent of exactly n + 0.5 voxels round up, regardless of floating-point error.
_ROUNDING_BIAS = 1e-3


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular grid with orthogonal axes, described in numpy's index order.

    Attributes:
        shape: The number of voxels along each array axis.
        origin: (3,) center of the first voxel, in LPS mm.
        steps: (3, 3); `steps[axis]` is the displacement in LPS mm from a voxel to the next along that array axis.
    """

    shape: tuple[int, ...]
    origin: np.ndarray
    steps: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        """(3,) voxel size in mm along each array axis."""
        return np.linalg.norm(self.steps, axis=1)

    @cached_property
    def inverse_steps(self) -> np.ndarray:
        """(3, 3); a displacement in LPS mm times this matrix is that displacement in indices."""
        return np.linalg.inv(self.steps)

    @cached_property
    def voxel_volume_ml(self) -> float:
        """The volume of one voxel."""
        return float(self.spacing.prod()) / 1000

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        """Convert continuous array indices (..., 3) to LPS positions (..., 3) in mm."""
        return indices @ self.steps + self.origin

    def to_index(self, points: np.ndarray) -> np.ndarray:
        """Convert LPS positions (..., 3) in mm to continuous array indices (..., 3)."""
        return (points - self.origin) @ self.inverse_steps

    def matches(self, other: "Grid") -> bool:
        """Return whether the shapes are equal, and origins and steps agree within a header's rounding error."""
        return self.shape == other.shape and np.allclose(
            [self.origin, *self.steps], [other.origin, *other.steps], rtol=0, atol=GRID_TOLERANCE_MM
        )

    def transpose(self, axes: tuple[int, ...]) -> "Grid":
        """Return the grid of `array.transpose(axes)`."""
        return Grid(tuple(self.shape[axis] for axis in axes), self.origin, self.steps[list(axes)])

    def transform(self, matrix: np.ndarray) -> "Grid":
        """Return the grid in which each voxel has moved from p to `p @ matrix`."""
        return Grid(self.shape, self.origin @ matrix, self.steps @ matrix)


def crop_grid(grid: Grid, box: Sequence[slice]) -> Grid:
    """Return the grid of `array[box]`. Each slice needs a start and a stop, which may lie outside the grid."""
    start = np.array([extent.start for extent in box])
    return Grid(tuple(extent.stop - extent.start for extent in box), grid.to_world(start), grid.steps)


def compute_bounding_box(mask: np.ndarray, margin_voxels: int = 0) -> tuple[slice, ...] | None:
    """Return the slices that enclose the nonzero voxels of a 3D array, or None if there are none.

    The margin is clipped to the array. This is many times faster than `ndimage.find_objects`.
    """
    projection = mask.max(axis=0)
    profiles = (mask.max(axis=(1, 2)), projection.max(axis=1), projection.max(axis=0))
    occupied = [np.flatnonzero(profile) for profile in profiles]
    if not occupied[0].size:
        return None
    return tuple(
        slice(max(indices[0] - margin_voxels, 0), min(indices[-1] + 1 + margin_voxels, size))
        for indices, size in zip(occupied, mask.shape, strict=True)
    )


def compute_grid_corners(grid: Grid) -> np.ndarray:
    """Return the (8, 3) LPS positions of the corner voxels' centers."""
    return grid.to_world(np.array(list(itertools.product(*((0, size - 1) for size in grid.shape)))))


def compute_covering_box(grid: Grid, covered_grid: Grid) -> tuple[slice, ...]:
    """Return the non-empty index ranges of `grid` that cover the voxels of `covered_grid`."""
    indices = grid.to_index(compute_grid_corners(covered_grid))
    margin = covered_grid.spacing[0] / grid.spacing / 2
    starts = np.clip(np.floor(indices.min(axis=0) - margin), 0, np.array(grid.shape) - 1).astype(int)
    stops = np.clip(np.ceil(indices.max(axis=0) + margin) + 1, starts + 1, grid.shape).astype(int)
    return tuple(map(slice, starts, stops))


def find_lps_axis_order(grid: Grid) -> list[int]:
    """Return the array axes that are most nearly parallel to L, P and S, in that order."""
    cosines = np.abs(grid.steps) / grid.spacing[:, None]
    return list(max(itertools.permutations(range(3)), key=lambda axes: cosines[axes, range(3)].sum()))


def build_box_grid(lower: np.ndarray, upper: np.ndarray, spacing_mm: float, axes: np.ndarray | None = None) -> Grid:
    """Build a grid of cubic voxels that is centered on a box.

    Args:
        lower: (3,) minimum of the box along each of `axes`, in mm.
        upper: (3,) maximum of the box.
        spacing_mm: Side of a voxel.
        axes: (3, 3) orthonormal rows in LPS. The default is the identity.
    """
    axes = np.eye(3) if axes is None else axes
    cell_counts = np.maximum(np.floor((upper - lower) / spacing_mm + 0.5 + _ROUNDING_BIAS), 1).astype(int)
    origin = ((lower + upper - cell_counts * spacing_mm) / 2) @ axes
    return Grid(tuple((cell_counts + 1).tolist()), origin, axes * spacing_mm)


def build_aligned_grid(grid: Grid, spacing_mm: float, enclosed_points: np.ndarray | None = None) -> Grid:
    """Build a grid of cubic voxels whose axes are parallel to those of `grid`.

    The axes take the order and direction nearest to LPS, so the result does not depend on storage order.

    Args:
        grid: The grid to cover.
        spacing_mm: Side of a voxel.
        enclosed_points: (N, 3) LPS positions. If given, only the part of `grid` that contains them is covered.
    """
    axes = (grid.steps / grid.spacing[:, None])[find_lps_axis_order(grid)]
    axes = axes * np.where(axes.diagonal() < 0, -1, 1)[:, None]
    corners = compute_grid_corners(grid) @ axes.T
    lower, upper = corners.min(axis=0), corners.max(axis=0)
    if enclosed_points is not None:
        projected = enclosed_points @ axes.T
        lower, upper = np.clip([projected.min(axis=0), projected.max(axis=0)], lower, upper)
    return build_box_grid(lower, upper, spacing_mm, axes)

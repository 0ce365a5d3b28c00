"""A smooth, invertible map from an atlas into a patient."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import (
    compute_indices_3xn,
    compute_voxel_positions_3xn,
    interpolate_linear_3xn,
    interpolate_with_gradient_3xn,
    transform_points_3xn,
)
from heartfit.image.volume import Volume

MIN_JACOBIAN = 0.05
MAX_NEWTON_ITERATIONS = 20
NEWTON_TOLERANCE_VOXELS = 0.05
MAX_NEWTON_STEP_VOXELS = 4.0
UNFOLDING_SIGMA_VOXELS = 1.5
UNFOLDING_SIGMA_GROWTH = 1.1


@dataclass(frozen=True, eq=False)
class Warp:
    """Maps an atlas position x to `matrix @ (x + field(x)) + translation`.

    Attributes:
        matrix: (3, 3) linear part.
        translation: (3,) in mm.
        field: (3, *shape) displacements in mm, on cubic voxels along the LPS axes.
    """

    matrix: np.ndarray
    translation: np.ndarray
    field: Volume

    @classmethod
    def from_affine(cls, matrix: np.ndarray, translation: np.ndarray, grid: Grid) -> Self:
        """Create a warp whose displacement field on `grid` is zero."""
        return cls(matrix, translation, Volume(np.zeros((3, *grid.shape), np.float32), grid))

    @property
    def scale(self) -> float:
        """The isotropic scale factor of the matrix."""
        return float(np.cbrt(np.linalg.det(self.matrix)))

    @property
    def spacing_mm(self) -> float:
        """The voxel size of the field."""
        return float(self.field.grid.spacing[0])

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Map atlas positions (..., 3) to float32 patient positions (..., 3)."""
        return self.transform_points_3xn(points.T).T

    def transform_points_3xn(self, points: np.ndarray) -> np.ndarray:
        """Map atlas positions (3, ...) to float32 patient positions (3, ...)."""
        return transform_points_3xn(self.matrix, self.translation, points + self.field.interpolate_3xn(points))

    def transform_voxels_3xn(self) -> np.ndarray:
        """Return the (3, *shape) patient positions of the voxels of the field's grid."""
        displaced = compute_voxel_positions_3xn(self.field.grid) + self.field.values
        return transform_points_3xn(self.matrix, self.translation, displaced)

    def resample(self, grid: Grid) -> "Warp":
        """Return the warp with its field on `grid`."""
        return self if grid is self.field.grid else replace(self, field=self.field.resample(grid))

    def compose(self, displacements: np.ndarray) -> "Warp":
        """Return the warp that first applies `displacements` (3, *shape), in voxels of the field, then this warp."""
        values, grid = self.field.values, self.field.grid
        if values.any():
            values = interpolate_linear_3xn(values, np.indices(grid.shape, np.float32) + displacements)
        return replace(self, field=Volume(values + displacements * np.float32(self.spacing_mm), grid))

    def compute_jacobian_determinants(self) -> np.ndarray:
        """Return the volume ratio at each voxel of the field, excluding the matrix."""
        return compute_jacobian_determinants(self.field.values / np.float32(self.spacing_mm))

    def remove_folding(self) -> "Warp":
        """Smooth the field locally until no Jacobian determinant is below `MIN_JACOBIAN`.

        Composition and resampling can fold a field whose inputs were not folded.
        """
        warp = self
        sigma_voxels = UNFOLDING_SIGMA_VOXELS
        while (is_folded := warp.compute_jacobian_determinants() < MIN_JACOBIAN).any():
            weights = apply_gaussian_filter(is_folded, sigma_voxels)
            weights = np.minimum(weights / weights[is_folded].min(), 1)
            values = warp.field.values
            blended = values + weights * (apply_gaussian_filter(values, sigma_voxels) - values)
            warp = replace(warp, field=Volume(blended, warp.field.grid))
            sigma_voxels *= UNFOLDING_SIGMA_GROWTH
        return warp

    def invert_on_grid_3xn(self, grid: Grid) -> np.ndarray:
        """Return the (3, *grid.shape) atlas positions of a grid in the patient.

        The inverse is solved at every second voxel and interpolated.
        """
        coarse_grid = Grid(tuple(size // 2 + 1 for size in grid.shape), grid.origin, grid.steps * 2)
        atlas_points = self.invert_points_3xn(compute_voxel_positions_3xn(coarse_grid))
        return Volume(atlas_points, coarse_grid).resample(grid).values

    def invert_points_3xn(self, points: np.ndarray) -> np.ndarray:
        """Map patient positions (3, ...) to atlas positions, by Newton's method with a decreasing step limit."""
        grid = self.field.grid
        inverse_matrix = np.linalg.inv(self.matrix)
        displacements = self.field.values / np.float32(self.spacing_mm)
        affine_inverse = transform_points_3xn(inverse_matrix, -inverse_matrix @ self.translation, points)
        targets = compute_indices_3xn(grid, affine_inverse).reshape(3, -1)
        solutions = targets - interpolate_linear_3xn(displacements, targets)
        active = np.arange(targets.shape[1])
        for iteration in range(MAX_NEWTON_ITERATIONS):
            estimates = solutions.take(active, axis=1)
            sampled, gradient = interpolate_with_gradient_3xn(displacements, estimates)
            residuals = targets.take(active, axis=1) - estimates - sampled
            unconverged = np.flatnonzero(np.abs(residuals).max(axis=0) > NEWTON_TOLERANCE_VOXELS)
            if not len(unconverged):
                break
            active = active[unconverged]
            steps = _solve_newton_steps(gradient.take(unconverged, axis=2), residuals.take(unconverged, axis=1))
            max_step = MAX_NEWTON_STEP_VOXELS / (1 + iteration)
            solutions[:, active] += steps * (max_step / np.maximum(np.abs(steps).max(axis=0), max_step))
        return transform_points_3xn(grid.steps.T, grid.origin, solutions).reshape(points.shape)


def compute_jacobian_determinants(displacements: np.ndarray) -> np.ndarray:
    """Return the Jacobian determinant of x + displacements(x) at each voxel, by forward differences.

    Args:
        displacements: (3, *shape) in voxels.
    """
    columns = []
    for axis in range(3):
        differences = np.diff(displacements, axis=axis + 1)
        differences[axis] += 1
        columns.append(np.concatenate([differences, differences.take([-1], axis=axis + 1)], axis=axis + 1))
    return (columns[0] * _cross_3xn(columns[1], columns[2])).sum(axis=0)


def _solve_newton_steps(gradient: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Solve `(identity + gradient) step = residual` for each point by Cramer's rule. Returns (3, N)."""
    a, b, c = gradient + np.eye(3, dtype=np.float32)[..., None]
    adjugate = np.stack([_cross_3xn(b, c), _cross_3xn(c, a), _cross_3xn(a, b)])
    determinants = np.maximum((adjugate[0] * a).sum(axis=0), MIN_JACOBIAN)
    return (adjugate * residuals).sum(axis=1) / determinants


def _cross_3xn(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # np.cross would move the components to the last axis, which is several times slower.
    return np.stack([first[i] * second[j] - first[j] * second[i] for i, j in ((1, 2), (2, 0), (0, 1))])

"""Free-form deformation (Rueckert et al., IEEE TMI 18:712, 1999) with adaptive control point status (ACPS)."""

from collections.abc import Sequence

import numpy as np

from heartfit.image.filters import apply_separable_filter
from heartfit.registration.lbfgs import minimize_lbfgs
from heartfit.registration.objective import RegistrationObjective, SimilarityTerm
from heartfit.registration.warp import Warp

# A cubic B-spline cannot fold if its control points move by less than this fraction of their spacing
# (Choi and Lee, 2000).
MAX_DISPLACEMENT_FRACTION = 0.4
MAX_PARAMETER_STEP = 0.6
MIN_ACTIVE_SUPPORT = 1e-3


def register_free_form(
    terms: Sequence[SimilarityTerm],
    warp: Warp,
    boundaries: np.ndarray,
    spacing_voxels: float,
    max_evaluations: int,
    bending_weight: float,
) -> Warp:
    """Compose a warp with the deformation of one B-spline lattice.

    A control point is active only if its support contains a boundary of the atlas that lies within the scan. So
    the edges of neighboring organs, which differ between patients, do not displace those of the heart.

    Args:
        terms: The similarity terms, on the grid of the warp's field.
        warp: The initial warp.
        boundaries: A mask of the atlas's label boundaries, on the same grid.
        spacing_voxels: The distance between control points.
        max_evaluations: The limit on evaluations of the objective.
        bending_weight: The weight of the bending energy per active control point.
    """
    objective = RegistrationObjective(terms, warp)
    to_voxels = [build_spline_basis(size, spacing_voxels) for size in objective.shape]
    to_controls = [np.ascontiguousarray(matrix.T) for matrix in to_voxels]
    visible_boundaries = (boundaries & (objective.weights > 0)).astype(np.float32)
    is_active = apply_separable_filter(visible_boundaries, to_controls) / spacing_voxels**3 > MIN_ACTIVE_SUPPORT
    limits = np.where(is_active, np.float32(MAX_DISPLACEMENT_FRACTION), np.float32(0))
    energy_weight = bending_weight / max(1, int(is_active.sum()))

    def evaluate_parameters(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        # tanh keeps each control point within its limit.
        fractions = np.tanh(parameters)
        controls = limits * fractions
        displacements = apply_separable_filter(controls * spacing_voxels, to_voxels)
        cost, voxel_gradient = objective.evaluate(displacements.reshape(3, -1).take(objective.active_voxels, axis=1))
        energy, energy_gradient = compute_bending_energy(controls)
        cost_gradient = apply_separable_filter(objective.scatter_to_grid(voxel_gradient), to_controls)
        gradient = cost_gradient * spacing_voxels + energy_weight * energy_gradient
        return cost + energy_weight * energy, gradient * limits * (1 - fractions**2)

    initial_parameters = np.zeros((3, *is_active.shape), np.float32)
    solution, _ = minimize_lbfgs(evaluate_parameters, initial_parameters, max_evaluations, MAX_PARAMETER_STEP)
    return warp.compose(apply_separable_filter(limits * np.tanh(solution) * spacing_voxels, to_voxels))


def build_spline_basis(voxel_count: int, spacing_voxels: float) -> np.ndarray:
    """Return (voxel_count, control points) float32 cubic B-splines, on a lattice that is centered on the axis."""
    control_count = int(np.ceil((voxel_count - 1) / spacing_voxels)) + 3
    positions = (np.arange(voxel_count)[:, None] - (voxel_count - 1) / 2) / spacing_voxels
    distances = np.abs(positions - np.arange(control_count) + (control_count - 1) / 2)
    return ((np.maximum(2 - distances, 0) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6).astype(np.float32)


def compute_bending_energy(controls: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the summed squared Laplacian of displacements (3, *lattice), and its gradient.

    The squared Laplacian has the same integral as the thin-plate energy.
    """
    laplacian = np.zeros_like(controls)
    for axis in (1, 2, 3):
        laplacian.swapaxes(0, axis)[1:-1] += np.diff(controls.swapaxes(0, axis), 2, axis=0)
    gradient = np.zeros_like(controls)
    for axis in (1, 2, 3):
        interior = laplacian.swapaxes(0, axis)[1:-1]
        gradient_view = gradient.swapaxes(0, axis)
        gradient_view[:-2] += interior
        gradient_view[1:-1] -= 2 * interior
        gradient_view[2:] += interior
    return float((laplacian**2).sum()), 2 * gradient

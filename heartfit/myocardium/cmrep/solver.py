"""Damped Gauss-Newton steps over a model's control points and the slice shifts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.cholesky import solve_bordered_system
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, assemble_jacobian

LINE_SEARCH_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1, 0.03)
# The normal equations are solved in single precision. Adding this fraction of their diagonal keeps them definite.
RELATIVE_DAMPING = 2e-5


@dataclass(frozen=True, eq=False)
class Residuals:
    """The value of an energy term.

    Attributes:
        values: (N,) residuals. The energy is the sum of their squares.
        compute_jacobian: Returns their derivatives. It is deferred because the line search needs only `values`.
    """

    values: np.ndarray
    compute_jacobian: Callable[[], list[JacobianBlock]]


# Maps a model and the (slices, 2) shifts to residuals.
type EnergyTerm = Callable[[Atoms, np.ndarray], Residuals]
type WeightedTerm = tuple[float, EnergyTerm]


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """The energy d' P d, where d is the deviation of the N flattened control point values from `mean`.

    Attributes:
        mean: (N,) values in mm.
        regularizer: Sparse (N, N) matrix Q.
        low_rank_factor: (rank, N) matrix F. The precision is P = Q - F' F.
    """

    mean: np.ndarray
    regularizer: sparse.csr_array
    low_rank_factor: np.ndarray

    def compute_energy_and_half_gradient(self, control_points: np.ndarray) -> tuple[float, np.ndarray]:
        """Return d' P d, and the (N,) vector P d."""
        deviation = control_points.ravel() - self.mean
        half_gradient = self.regularizer @ deviation - (self.low_rank_factor @ deviation) @ self.low_rank_factor
        return deviation @ half_gradient, half_gradient


def take_gauss_newton_step(
    atoms: Atoms,
    shifts: np.ndarray,
    terms: Sequence[WeightedTerm],
    prior: GaussianPrior,
    *,
    prior_weight: float,
    damping: float,
) -> tuple[Atoms, np.ndarray, float]:
    """Take one step that decreases the weighted sum of `terms` and `prior`.

    Args:
        atoms: The current model.
        shifts: (slices, 2) the current in-plane translation of each slice, in mm.
        terms: Each energy term with its weight.
        prior: The prior on the control points.
        prior_weight: Its weight.
        damping: Added to the diagonal of the normal equations.

    Returns:
        The new model and shifts, and the fraction of the full step that was taken. It is 0 if the line search finds
        no lower energy.
    """
    control_size = atoms.control_points.size
    unknown_count = control_size + shifts.size
    scales = np.sqrt([weight for weight, _ in terms])

    def evaluate_energy(atoms: Atoms, shifts: np.ndarray) -> tuple[float, list[Residuals], np.ndarray, np.ndarray]:
        term_residuals = [term(atoms, shifts) for _, term in terms]
        values = np.concatenate(
            [scale * residuals.values for scale, residuals in zip(scales, term_residuals, strict=True)]
        )
        prior_energy, prior_gradient = prior.compute_energy_and_half_gradient(atoms.control_points)
        return values @ values + prior_weight * prior_energy, term_residuals, values, prior_weight * prior_gradient

    energy, term_residuals, values, prior_gradient = evaluate_energy(atoms, shifts)
    term_blocks = [
        (scale, len(residuals.values), residuals.compute_jacobian())
        for scale, residuals in zip(scales, term_residuals, strict=True)
    ]
    jacobian = assemble_jacobian(term_blocks, atoms.skeleton, unknown_count)
    gradient = jacobian.T @ values
    gradient[:control_size] += prior_gradient
    direction = -_solve_normal_equations(jacobian, gradient, atoms.skeleton.banded_order, prior, prior_weight, damping)

    for length in LINE_SEARCH_STEP_LENGTHS:
        new_atoms = Atoms(atoms.skeleton, atoms.control_points + length * direction[:control_size].reshape(-1, 4))
        new_shifts = shifts + length * direction[control_size:].reshape(-1, 2)
        if evaluate_energy(new_atoms, new_shifts)[0] < energy:
            return new_atoms, new_shifts, length
    return atoms, shifts, 0.0


def _solve_normal_equations(
    jacobian: sparse.csr_array,
    gradient: np.ndarray,
    control_order: np.ndarray,
    prior: GaussianPrior,
    prior_weight: float,
    damping: float,
) -> np.ndarray:
    """Solve (J' J + `prior_weight` P + damping) x = `gradient`.

    The prior's low-rank part would make the matrix dense, so its coefficients become additional unknowns. They and the
    shifts form a border around the control points, which are banded in `control_order`.
    """
    control_size = 4 * len(control_order)
    unknown_count = len(gradient)
    order = np.append(4 * control_order[:, None] + np.arange(4), np.arange(control_size, unknown_count))
    positions = np.argsort(order).astype(np.int32)
    jacobian = sparse.csr_array((jacobian.data, positions[jacobian.indices], jacobian.indptr), jacobian.shape)
    product = jacobian.T.tocsr() @ jacobian
    hessian = product.toarray()
    regularizer = prior.regularizer.tocoo()
    rows, columns = positions.take(regularizer.row), positions.take(regularizer.col)
    hessian[rows, columns] += prior_weight * regularizer.data
    first_columns = np.arange(unknown_count, dtype=np.int32)
    np.minimum.at(first_columns, rows, columns)
    filled_rows = np.flatnonzero(np.diff(product.indptr))
    np.minimum.at(first_columns, filled_rows, np.minimum.reduceat(product.indices, product.indptr[filled_rows]))
    hessian[np.diag_indices(unknown_count)] += damping + RELATIVE_DAMPING * hessian.diagonal()

    rank = len(prior.low_rank_factor)
    shift_count = unknown_count - control_size
    border = np.zeros((shift_count + rank, unknown_count + rank), np.float32)
    border[:shift_count, :unknown_count] = hessian[control_size:]
    border[shift_count:, :control_size] = np.sqrt(prior_weight) * prior.low_rank_factor[:, order[:control_size]]
    border[shift_count:, unknown_count:] = np.eye(rank)
    rhs = np.pad(gradient[order], (0, rank))
    band = hessian[:control_size, :control_size]
    return solve_bordered_system(band, border, rhs, first_columns[:control_size])[positions]

"""Priors on wall thickness: the Markov field of Sun et al., MICCAI 2010, section 2.3, or PCA.

The PCA is probabilistic (Tipping and Bishop, J R Stat Soc B 1999): the variance outside its modes is independent noise.
"""

from dataclasses import dataclass

import numpy as np

from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, Variable
from heartfit.myocardium.cmrep.solver import EnergyTerm, Residuals

SMOOTH_ABSOLUTE_MM = 0.3


@dataclass(frozen=True, eq=False)
class ThicknessField:
    """Statistics of the radius R at the N control points and along the E control edges, in mm.

    Attributes:
        mean: (N,) mean of R.
        deviation: (N,) standard deviation of R.
        difference_mean: (E,) mean of |R_j - R_k|.
        difference_deviation: (E,) standard deviation of |R_j - R_k|.
        modes: (modes, N) principal modes of R, each scaled to one standard deviation.
        noise_mm: Scalar standard deviation that the modes do not explain.
    """

    mean: np.ndarray
    deviation: np.ndarray
    difference_mean: np.ndarray
    difference_deviation: np.ndarray
    modes: np.ndarray
    noise_mm: np.ndarray

    def build_unary_term(self, point_indices: np.ndarray) -> EnergyTerm:
        """Build the Markov field's term on the radii of single control points."""
        scales = 1 / self.deviation[point_indices, None]

        def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
            values = scales[:, 0] * (atoms.control_points[point_indices, 3] - self.mean[point_indices])
            return Residuals(
                values, lambda: [JacobianBlock(Variable.CONTROL_POINTS, 4 * point_indices[:, None] + 3, scales)]
            )

        return compute_residuals

    def build_pairwise_term(self, edges: np.ndarray) -> EnergyTerm:
        """Build the Markov field's term on the (E, 2) control edges."""

        def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
            differences, magnitudes = compute_radius_differences(atoms.control_points, edges)
            derivatives = np.outer(differences / magnitudes / self.difference_deviation, [-1, 1])
            values = (magnitudes - self.difference_mean) / self.difference_deviation
            return Residuals(values, lambda: [JacobianBlock(Variable.CONTROL_POINTS, 4 * edges + 3, derivatives)])

        return compute_residuals

    def build_pca_term(self, point_indices: np.ndarray) -> EnergyTerm:
        """Build the squared Mahalanobis distance of these control points' radii from the mean."""
        modes = self.modes[:, point_indices]
        covariance = modes.T @ modes + self.noise_mm**2 * np.eye(len(point_indices))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        rows, columns = np.tril_indices(len(point_indices))
        block = JacobianBlock(Variable.CONTROL_POINTS, 4 * point_indices[columns] + 3, whitening[rows, columns], rows)

        def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
            deviations = atoms.control_points[point_indices, 3] - self.mean[point_indices]
            return Residuals(whitening @ deviations, lambda: [block])

        return compute_residuals


@dataclass(frozen=True)
class ThicknessWeights:
    """The weight of each term of a `ThicknessField`."""

    unary: float = 0.04
    pairwise: float = 0.6
    pca: float = 0.3


def compute_radius_differences(control_points: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute R_k - R_j along each edge (j, k).

    Args:
        control_points: (..., N, 4) values of x, y, z and R.
        edges: (E, 2) indices of control points.

    Returns:
        The (..., E) differences in mm, and their absolute values, smoothed so that they are differentiable at 0.
    """
    differences = control_points[..., edges[:, 1], 3] - control_points[..., edges[:, 0], 3]
    return differences, np.hypot(differences, SMOOTH_ABSOLUTE_MM)

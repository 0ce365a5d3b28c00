"""Sparse shape composition (Zhang et al., MICCAI 2011): a combination of few training shapes, plus few gross errors.

It minimizes |T(y) - mean - Dx - e|^2 / 2 + SPARSITY_WEIGHT |x|_1 + OUTLIER_THRESHOLD_MM sum |e_i|, where D holds the
training shapes' deviations from their mean, and the sums over points are weighted means. Eliminating e leaves Huber's
loss, so each iteration reweights the points, aligns them, and solves the lasso for x.
"""

import numpy as np

from heartfit.geometry.procrustes import estimate_similarity_transform
from heartfit.whole_heart.mesh.model import MeshModel

OUTLIER_THRESHOLD_MM = 1.0
SPARSITY_WEIGHT = 0.15
ITERATION_COUNT = 20
LASSO_ITERATION_COUNT = 25
# There are few unknowns, so a subset of the points determines them.
POINT_STRIDE = 5


class SparseCompositionPrior:
    """Projects on sparse combinations of the model's training shapes."""

    def __init__(self, model: MeshModel) -> None:
        self.mean = model.shape.mean
        self.deviations = (model.training_shapes - model.shape.mean).astype(np.float32)

    def __call__(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the (N, 3) shape nearest to the weighted `points`, in the pose of the mean."""
        coefficients = self.solve_coefficients(points, weights).astype(np.float32)
        return self.mean + np.tensordot(coefficients, self.deviations, 1)

    def solve_coefficients(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return x, the coefficient of each training shape."""
        points = points[::POINT_STRIDE]
        weights = weights[::POINT_STRIDE]
        mean = self.mean[::POINT_STRIDE]
        dictionary = self.deviations[:, ::POINT_STRIDE].reshape(len(self.deviations), -1)
        robust_weights = weights
        coefficients = np.zeros(len(dictionary))
        for _ in range(ITERATION_COUNT):
            shape = mean + (coefficients.astype(np.float32) @ dictionary).reshape(-1, 3)
            matrix, translation = estimate_similarity_transform(points, shape, robust_weights)
            aligned = points @ matrix + translation
            distances_mm = np.linalg.norm(aligned - shape, axis=1)
            robust_weights = weights * OUTLIER_THRESHOLD_MM / np.maximum(distances_mm, OUTLIER_THRESHOLD_MM)
            weighted_dictionary = dictionary * (robust_weights / len(robust_weights)).astype(np.float32).repeat(3)
            rhs = weighted_dictionary @ (aligned - mean).astype(np.float32).ravel()
            coefficients = solve_lasso(weighted_dictionary @ dictionary.T, rhs, SPARSITY_WEIGHT, coefficients)
        return coefficients


def solve_lasso(gram: np.ndarray, rhs: np.ndarray, penalty: float, initial_solution: np.ndarray) -> np.ndarray:
    """Minimize x' gram x / 2 - rhs' x + penalty |x|_1, by the alternating direction method of multipliers."""
    coupling = 0.1 * np.trace(gram) / len(gram) + penalty
    inverse = np.linalg.inv(gram + coupling * np.eye(len(gram)))
    solution = initial_solution
    dual_variable = np.zeros_like(initial_solution)
    for _ in range(LASSO_ITERATION_COUNT):
        unthresholded = inverse @ (rhs + coupling * (solution - dual_variable)) + dual_variable
        dual_variable = unthresholded.clip(-penalty / coupling, penalty / coupling)
        solution = unthresholded - dual_variable
    return solution

"""The shape prior of principal component analysis."""

import numpy as np

from heartfit.geometry.procrustes import estimate_similarity_transform
from heartfit.whole_heart.mesh.model import MeshModel

MAX_STANDARD_DEVIATIONS = 3.0
# The errors of the points are strongly correlated: together they count as this many independent errors of 1 mm.
INDEPENDENT_POINT_COUNT = 30


class PcaPrior:
    """Projects on the mean and its modes, by a maximum a posteriori fit with clipped coefficients."""

    def __init__(self, model: MeshModel) -> None:
        self.mean = model.shape.mean
        self.modes = model.shape.modes.reshape(len(model.shape.modes), -1).astype(np.float32)

    def __call__(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the (N, 3) shape nearest to the weighted `points`, in the pose of the mean."""
        matrix, translation = estimate_similarity_transform(points, self.mean, weights)
        deviations = (points @ matrix + translation - self.mean).astype(np.float32).ravel()
        weighted_modes = self.modes * (weights * INDEPENDENT_POINT_COUNT / len(weights)).astype(np.float32).repeat(3)
        normal_matrix = weighted_modes @ self.modes.T + np.eye(len(self.modes))
        coefficients = np.linalg.solve(normal_matrix, weighted_modes @ deviations)
        coefficients = np.clip(coefficients, -MAX_STANDARD_DEVIATIONS, MAX_STANDARD_DEVIATIONS).astype(np.float32)
        return self.mean + (coefficients @ self.modes).reshape(-1, 3)

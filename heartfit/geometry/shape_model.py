"""Statistical shape models: generalized Procrustes alignment, then PCA (Cootes et al., CVIU 1995)."""

from dataclasses import dataclass

import numpy as np

from heartfit.geometry.procrustes import align_shape


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """A point distribution model.

    Attributes:
        mean: (V, 3) mean shape, in mm.
        modes: (M, V, 3) displacements in mm, each scaled to one standard deviation.
    """

    mean: np.ndarray
    modes: np.ndarray

    def compute_similarity_modes(self) -> np.ndarray:
        """Return (7, V, 3) infinitesimal motions of the mean: three translations, three rotations and scaling."""
        centered = self.mean - self.mean.mean(axis=0)
        translations = [np.broadcast_to(axis, centered.shape) for axis in np.eye(3)]
        rotations = [np.cross(axis, centered) for axis in np.eye(3)]
        return np.array([*translations, *rotations, centered])


def fit_shape_model(shapes: np.ndarray, variance_fraction: float, iteration_count: int = 5) -> ShapeModel:
    """Fit a model whose mean keeps the average pose and size of the training shapes.

    Args:
        shapes: (S, V, 3) corresponding points.
        variance_fraction: The fraction of the variance that the modes must explain.
        iteration_count: Iterations of generalized Procrustes alignment.
    """
    initial_mean = shapes.mean(axis=0)
    mean = initial_mean
    for _ in range(iteration_count):
        aligned = np.array([align_shape(shape, mean) for shape in shapes])
        mean = align_shape(aligned.mean(axis=0), initial_mean)
    modes = compute_principal_modes((aligned - mean).reshape(len(shapes), -1), variance_fraction)
    return ShapeModel(mean, modes.reshape(-1, *mean.shape))


def compute_principal_modes(deviations: np.ndarray, variance_fraction: float) -> np.ndarray:
    """Return the fewest modes (M, D) that explain `variance_fraction` of centered samples (S, D).

    Each mode is scaled to one standard deviation.
    """
    _, singular_values, directions = np.linalg.svd(deviations, full_matrices=False)
    variances = singular_values**2
    mode_count = np.searchsorted(np.cumsum(variances), variance_fraction * np.sum(variances)) + 1
    return directions[:mode_count] * singular_values[:mode_count, None] / np.sqrt(max(len(deviations) - 1, 1))

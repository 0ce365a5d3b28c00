"""Five ways to enlarge a shape model beyond its few training hearts (Koikkalainen et al., IEEE TMI 27:1643, 2008).

Each `enlarge_by_*` function takes the aligned hearts' deviations from their mean, (hearts, N, 3) in mm, with that mean
and the template. It returns rows R of shape (rows, N, 3), whose product R'R is the enlarged covariance.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist

from heartfit.geometry.shape_model import ShapeModel
from heartfit.options import ShapePriorType
from heartfit.whole_heart.mesh.model import MeshTemplate

MAX_MODE_COUNT = 100
SPHERE_COUNT = 31
SPHERE_RADIUS_MM = 50.0
# Displacements are normally distributed, and half of a sphere's radius is three standard deviations.
DISPLACEMENT_SIGMA_MM = SPHERE_RADIUS_MM / 6
EIGENVECTOR_COUNT = 30
# The variance that smoothing or vibration adds, relative to that of the training hearts.
ADDED_VARIANCE_FRACTION = 0.3


def enlarge_shape_model(
    mean: np.ndarray, training_shapes: np.ndarray, template: MeshTemplate, method: ShapePriorType
) -> ShapeModel:
    """Return the leading modes of the enlarged covariance.

    Args:
        mean: (N, 3) the mean shape, in mm.
        training_shapes: (hearts, N, 3) shapes that are aligned to `mean`.
        template: The shapes' topology.
        method: One of the keys of `ENLARGEMENTS`.
    """
    rows = ENLARGEMENTS[method]((training_shapes - mean).astype(np.float32), mean, template)
    rows = rows.reshape(len(rows), -1).astype(np.float32, copy=False)
    leading_range = (max(len(rows) - MAX_MODE_COUNT, 0), len(rows) - 1)
    _, eigenvectors = linalg.eigh(rows @ rows.T, subset_by_index=leading_range)
    return ShapeModel(mean, (eigenvectors.T[::-1] @ rows).reshape(-1, *mean.shape))


def enlarge_by_scaling(deviations: np.ndarray, mean: np.ndarray, template: MeshTemplate) -> np.ndarray:
    """Add copies of each heart whose deviation from the mean is up to doubled within a random sphere."""
    rng = np.random.default_rng(0)
    copies = [deviation + _sample_sphere_weights(mean + deviation, rng) * deviation for deviation in deviations]
    return _stack_covariance_rows(copies)


def enlarge_by_movement(deviations: np.ndarray, mean: np.ndarray, template: MeshTemplate) -> np.ndarray:
    """Add copies of each heart that are displaced in a random direction within a random sphere."""
    rng = np.random.default_rng(0)
    normal_samples = rng.standard_normal((len(deviations), SPHERE_COUNT + 1, 1, 3), np.float32)
    displacements = DISPLACEMENT_SIGMA_MM * normal_samples.clip(-3, 3)
    copies = [
        deviation + _sample_sphere_weights(mean + deviation, rng) * displacement
        for deviation, displacement in zip(deviations, displacements, strict=True)
    ]
    return _stack_covariance_rows(copies)


def enlarge_by_partitioning(deviations: np.ndarray, mean: np.ndarray, template: MeshTemplate) -> np.ndarray:
    """Add copies of each heart that keep one part and equal the mean elsewhere. Parts are blended where they meet."""
    weights = np.vstack([np.ones(len(mean)), template.blend_weights.T]).astype(np.float32)[..., None]
    # Each point deviates in two of a heart's copies, not in all of them, which sets the normalization.
    normalization = np.float32(np.sqrt(2 * len(deviations) - 2))
    return np.concatenate([weights * deviation for deviation in deviations]) / normalization


def enlarge_by_smoothing(deviations: np.ndarray, mean: np.ndarray, template: MeshTemplate) -> np.ndarray:
    """Add the leading, positive definite part of a covariance of 1 for each point and 0.5 between neighbors."""
    covariance = sparse.eye_array(len(mean)) + template.adjacency / 2
    variances, eigenvectors = eigsh(covariance, EIGENVECTOR_COUNT, which="LA", v0=mean[:, 0], tol=1e-3)
    return _append_scalar_modes(deviations, eigenvectors * np.sqrt(variances))


def enlarge_by_vibration(deviations: np.ndarray, mean: np.ndarray, template: MeshTemplate) -> np.ndarray:
    """Add the lowest vibration modes, each with a variance inverse to its stiffness (PCA with FEM).

    The finite elements are the mesh's edges and links, as springs that resist relative displacement isotropically.
    """
    stiffnesses, eigenvectors = eigsh(
        template.laplacian.tocsc(), EIGENVECTOR_COUNT + 1, sigma=-1e-3, v0=mean[:, 0], tol=1e-3
    )
    is_elastic = stiffnesses > 1e-6
    return _append_scalar_modes(deviations, eigenvectors[:, is_elastic] / np.sqrt(stiffnesses[is_elastic]))


def _sample_sphere_weights(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (1 + SPHERE_COUNT, N, 1) weights that fall from 1 at a random point to 0. The first row is all 0."""
    centers = points[rng.integers(len(points), size=SPHERE_COUNT)]
    squared_distances = cdist(centers, points, "sqeuclidean") / SPHERE_RADIUS_MM**2
    weights = np.maximum(np.exp(-2 * squared_distances.astype(np.float32)) - np.exp(-2), 0) / (1 - np.exp(-2))
    return np.pad(weights, ((1, 0), (0, 0))).astype(np.float32)[..., None]


def _stack_covariance_rows(samples: list[np.ndarray]) -> np.ndarray:
    """Concatenate deviations, scaled so that R'R is their sample covariance."""
    rows = np.concatenate(samples)
    rows /= np.sqrt(len(rows) - 1)
    return rows


def _append_scalar_modes(deviations: np.ndarray, scalar_modes: np.ndarray) -> np.ndarray:
    """Return the rows of the hearts' own covariance, and of (N, modes) `scalar_modes` along each axis."""
    sample_rows = _stack_covariance_rows([deviations])
    added_rows = (scalar_modes.T[:, None, :, None] * np.eye(3)[:, None]).reshape(-1, *deviations.shape[1:])
    scale = np.sqrt(ADDED_VARIANCE_FRACTION * np.sum(sample_rows**2) / np.sum(added_rows**2))
    return np.concatenate([sample_rows, added_rows * scale])


ENLARGEMENTS: dict[ShapePriorType, Callable[[np.ndarray, np.ndarray, MeshTemplate], np.ndarray]] = {
    ShapePriorType.SCALING: enlarge_by_scaling,
    ShapePriorType.MOVEMENT: enlarge_by_movement,
    ShapePriorType.SMOOTHING: enlarge_by_smoothing,
    ShapePriorType.PARTITIONING: enlarge_by_partitioning,
    ShapePriorType.VIBRATION: enlarge_by_vibration,
}

"""Piecewise affine transforms: one for the whole heart and one more for each part, blended where parts meet."""

import numpy as np

from heartfit.geometry.arrays import dot
from heartfit.geometry.procrustes import estimate_similarity_transform
from heartfit.whole_heart.mesh.boundary_search import BoundaryTargets
from heartfit.whole_heart.mesh.model import MeshTemplate

# The penalty of a translation, relative to a strain that moves the points equally far.
TRANSLATION_PENALTY = 0.1
MATCHING_PRIOR_WEIGHT = 1e-3


def fit_affine_to_boundaries(
    points: np.ndarray, template: MeshTemplate, boundaries: BoundaryTargets, per_part: bool, prior_weight: float
) -> np.ndarray:
    """Transform (N, 3) `points` so that the probed triangles are nearest to their planes, by one linear solve.

    Args:
        per_part: Whether each part has a transform of its own, in addition to the global one.
        prior_weight: The weight of the penalty on the transforms' deviation from the identity.
    """
    blend_weights = template.blend_weights if per_part else np.empty((len(points), 0))
    basis, penalties = _build_basis(points, blend_weights)
    triangles = template.triangles[boundaries.probes.triangle_indices]
    normals = boundaries.probes.normals
    design = (basis[triangles].mean(axis=1)[:, :, None] * normals[:, None]).reshape(len(triangles), -1)
    residuals = dot(boundaries.targets - points[triangles].mean(axis=1), normals)
    coefficients = _solve_ridge(design, residuals, boundaries.weights, prior_weight * penalties.repeat(3))
    return points + basis @ coefficients.reshape(-1, 3)


def fit_affine_to_points(
    shape: np.ndarray, template: MeshTemplate, target_points: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Transform an (N, 3) `shape` in any pose so that it is nearest to `target_points`, with (N,) `weights`."""
    matrix, translation = estimate_similarity_transform(shape, target_points, weights)
    aligned = shape @ matrix + translation
    basis, penalties = _build_basis(aligned, template.blend_weights)
    return aligned + basis @ _solve_ridge(basis, target_points - aligned, weights, MATCHING_PRIOR_WEIGHT * penalties)


def _build_basis(points: np.ndarray, blend_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 4 * transforms) basis, with each transform about its part's centroid, and the column penalties."""
    weights = np.vstack([np.ones(len(points)), blend_weights.T])
    coordinates = points.T.copy()
    coordinates /= coordinates.std(axis=1).mean()
    centroids = weights @ coordinates.T / weights.sum(axis=1, keepdims=True)
    offsets = coordinates - centroids[..., None]
    basis = np.concatenate([offsets * weights[:, None], weights[:, None]], axis=1)
    return basis.reshape(-1, len(points)).T, np.tile([1, 1, 1, TRANSLATION_PENALTY], len(weights))


def _solve_ridge(design: np.ndarray, values: np.ndarray, weights: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    weighted_design = design.T * (weights / len(weights))
    return np.linalg.solve(weighted_design @ design + np.diag(penalties), weighted_design @ values)

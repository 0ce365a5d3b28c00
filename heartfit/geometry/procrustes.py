"""Alignment of corresponding points (Kabsch, 1976). Points are rows, so a matrix acts as `points @ matrix`."""

import numpy as np


def estimate_rotation(covariance: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation, never a reflection, that minimizes `|source @ rotation - target|`.

    Args:
        covariance: (3, 3) `source.T @ target` of the centered points. Adding a multiple of the identity biases
            the result toward no rotation.
    """
    left, _, right = np.linalg.svd(covariance)
    left[:, -1] *= np.linalg.det(left @ right)
    return left @ right


def estimate_similarity_transform(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the rotation that best aligns `source` with `target`, and match their centroids and sizes.

    Args:
        source: (N, 3) points.
        target: (N, 3) corresponding points.
        weights: (N,) weight of each point. The default is uniform.

    Returns:
        The (3, 3) scaled rotation and the (3,) translation, to be applied as `source @ matrix + translation`.
    """
    source_centroid = np.average(source, axis=0, weights=weights)
    target_centroid = np.average(target, axis=0, weights=weights)
    centered_source = source - source_centroid
    centered_target = target - target_centroid
    if weights is not None:
        root_weights = np.sqrt(weights)[:, None]
        centered_source = centered_source * root_weights
        centered_target = centered_target * root_weights
    scale = np.linalg.norm(centered_target) / np.linalg.norm(centered_source)
    matrix = estimate_rotation(centered_source.T @ centered_target) * scale
    return matrix, target_centroid - source_centroid @ matrix


def align_shape(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the points `source` (N, 3) after the similarity transform that aligns them with `target` (N, 3)."""
    matrix, translation = estimate_similarity_transform(source, target)
    return source @ matrix + translation

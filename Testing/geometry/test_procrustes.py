import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from heartfit.geometry.procrustes import align_shape, estimate_rotation, estimate_similarity_transform

POINTS = np.random.default_rng(0).normal(size=(40, 3))
ROTATION = Rotation.from_rotvec([0.3, -0.8, 0.5]).as_matrix()


def test_estimate_rotation_matches_scipy():
    target = POINTS @ ROTATION + np.random.default_rng(1).normal(0, 0.3, POINTS.shape)
    expected, _ = Rotation.align_vectors(target, POINTS)
    np.testing.assert_allclose(estimate_rotation(POINTS.T @ target), expected.as_matrix().T, atol=1e-9)


def test_align_shape_undoes_similarity_transform():
    np.testing.assert_allclose(align_shape(2 * POINTS @ ROTATION + 5, POINTS), POINTS, atol=1e-9)


def test_align_shape_never_reflects():
    assert not np.allclose(align_shape(-POINTS, POINTS), POINTS, atol=0.1)


def test_estimate_similarity_transform_ignores_points_without_weight():
    target = 2 * POINTS @ ROTATION + 5
    weights = np.ones(len(POINTS))
    target[0], weights[0] = 100, 0
    matrix, translation = estimate_similarity_transform(POINTS, target, weights)
    assert matrix == pytest.approx(2 * ROTATION)
    assert translation == pytest.approx(5)

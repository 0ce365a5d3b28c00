import numpy as np
from scipy.spatial.transform import Rotation

from heartfit.geometry.grid import build_box_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.learning.steerable import FEATURES_PER_POINT, SteerableFeatures

PATTERN = np.random.default_rng(0).uniform(-12, 12, (40, 3))
ALL_FEATURES = np.arange(FEATURES_PER_POINT * len(PATTERN))


def build_sinusoid_features(rotation, center):
    grid = build_box_grid(np.full(3, -25.0), np.full(3, 25.0), 0.8).transpose((2, 0, 1))
    x, y, z = np.einsum("ij,j...->i...", rotation, compute_voxel_positions_3xn(grid) - center[:, None, None, None])
    return SteerableFeatures(0.6 + 0.3 * np.sin(x / 4) + 0.2 * np.sin(y / 3 + z / 5), grid)


def test_compute_features_follows_rigid_transform():
    rotation = Rotation.from_rotvec([0.5, -0.7, 0.9]).as_matrix()
    center = np.array([2.0, -1.0, 3.0])
    original = build_sinusoid_features(np.eye(3), np.zeros(3))
    expected = original.compute_features(np.zeros((1, 3)), np.eye(3)[None], PATTERN, ALL_FEATURES).astype(int)
    steered, unsteered = build_sinusoid_features(rotation, center).compute_features(
        np.array([center, center]), np.array([rotation, np.eye(3)]), PATTERN, ALL_FEATURES
    )
    assert np.abs(steered - expected).mean() < 2
    assert np.abs(unsteered - expected).mean() > 8


def test_compute_features_accepts_separate_indices_per_pose():
    rng = np.random.default_rng(1)
    features = build_sinusoid_features(np.eye(3), np.zeros(3))
    origins = rng.uniform(-40, 40, (900, 3))
    frames = Rotation.random(900, 1).as_matrix()
    feature_indices = rng.integers(len(ALL_FEATURES), size=(900, 60))
    expected = np.take_along_axis(features.compute_features(origins, frames, PATTERN, ALL_FEATURES), feature_indices, 1)
    assert np.mean(features.compute_features(origins, frames, PATTERN, feature_indices) == expected) > 0.999

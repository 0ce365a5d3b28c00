import numpy as np
from scipy import ndimage

from heartfit.geometry.heart_coordinates import SamplingGrid2D
from heartfit.learning.texture import FEATURE_COUNT, TextureFeatures


def compute_central_features(images, axis):
    texture = TextureFeatures(images, SamplingGrid2D((65, 65), 1.0), slice_spacing_mm=8)
    points = np.full((1, 1, 2), 0.01) * axis
    return texture.compute_features(np.array([1]), points, np.array([axis]), np.arange(FEATURE_COUNT)[None])


def test_texture_features_are_rotation_invariant():
    images = ndimage.gaussian_filter(np.random.default_rng(0).random((3, 65, 65), np.float32), (0, 2, 2)) * 4 - 1.5
    expected = compute_central_features(images, [0.6, 0.8])
    actual = compute_central_features(np.rot90(images, -1, axes=(1, 2)), [-0.8, 0.6])
    assert expected.std() > 5
    assert np.mean(np.abs(expected.astype(int) - actual) <= 1) > 0.9

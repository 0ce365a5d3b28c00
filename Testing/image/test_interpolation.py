import numpy as np
import pytest
from scipy import ndimage

from heartfit.image.interpolation import interpolate_linear_3xn, interpolate_with_gradient_3xn


def test_interpolate_linear_matches_scipy_inside_and_outside():
    rng = np.random.default_rng(0)
    values = rng.random((6, 7, 8), np.float32)
    indices = rng.uniform(-2, 9, (3, 500)).astype(np.float32)
    expected = ndimage.map_coordinates(values, indices, order=1, mode="nearest")
    assert interpolate_linear_3xn(values, indices) == pytest.approx(expected, abs=5e-3)


def test_interpolate_with_gradient_differentiates_ramp_and_is_zero_outside():
    ramp = np.tensordot([1, 2, -3], np.indices((6, 7, 8)), 1).astype(np.float32)
    indices = np.array([[2.3, 3.6, 1.2], [-1, 3.6, 1.2]], np.float32).T
    values, gradient = interpolate_with_gradient_3xn(ramp, indices)
    assert values == pytest.approx([5.9, 3.6], abs=1e-5)
    np.testing.assert_allclose(gradient.T, [[1, 2, -3], [0, 2, -3]], atol=1e-5)

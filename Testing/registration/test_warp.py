import numpy as np

from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.registration.warp import Warp
from Testing.registration.ellipsoids import GRID


def generate_random_warp(deviation_mm):
    field = apply_gaussian_filter(np.random.default_rng(0).normal(size=(3, *GRID.shape)), 4.0)
    matrix = np.array([[1.1, 0.2, 0], [-0.1, 0.9, 0.1], [0, 0, 1.3]])
    return Warp(matrix, np.array([5.0, -90, 200]), Volume(field * np.float32(deviation_mm / field.std()), GRID))


def test_invert_points_is_inverse_of_transform_points():
    warp = generate_random_warp(3.0).remove_folding()
    expected = warp.transform_points_3xn(np.random.default_rng(1).uniform(-50, 50, (3, 3000)).astype(np.float32))
    actual = warp.transform_points_3xn(warp.invert_points_3xn(expected))
    assert np.percentile(np.linalg.norm(actual - expected, axis=0), 99.5) < 0.3


def test_transform_points_agrees_between_layouts():
    warp = generate_random_warp(3.0)
    points = np.random.default_rng(1).uniform(-50, 50, (4, 5, 3))
    expected = np.moveaxis(warp.transform_points_3xn(np.moveaxis(points, -1, 0)), 0, -1)
    np.testing.assert_allclose(warp.transform_points(points), expected, atol=1e-4)


def test_remove_folding_makes_jacobian_positive():
    warp = generate_random_warp(6.0)
    assert warp.compute_jacobian_determinants().min() < 0
    assert warp.remove_folding().compute_jacobian_determinants().min() > 0

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D


def test_resample_matches_scipy_inside_and_outside_scan():
    grid = Grid((9, 3, 12), np.zeros(3), np.diag([1.5, 10, 1.2]))
    axes = np.array([[0.6, 0, 0.8], [-0.8, 0, 0.6], [0, -1, 0]])
    coordinate_system = HeartCoordinateSystem(grid, 1, np.array([6.0, 0, 7]), axes)
    volume = np.random.default_rng(0).random(grid.shape)
    window = SamplingGrid2D((24, 28), 1.0)
    pixels = np.moveaxis(coordinate_system.to_pixels(window.compute_points()), -1, 0)
    expected = [ndimage.map_coordinates(volume[:, index], pixels, order=1, mode="grid-constant") for index in (2, 1, 0)]
    np.testing.assert_allclose(coordinate_system.resample(volume, window), expected, atol=1e-6)

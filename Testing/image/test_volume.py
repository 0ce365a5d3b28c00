import itertools

import numpy as np
import pytest

from heartfit.geometry.grid import Grid, build_aligned_grid, build_box_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume, standardize_orientation

GRID = Grid((20, 30, 25), np.array([3.0, 4, 5]), np.diag([2.0, 1.0, 1.3]))
VOLUME = Volume(np.random.default_rng(0).random(GRID.shape, np.float32), GRID)
AXIS_ORDERS = list(itertools.permutations(range(3)))


def transpose_and_flip(volume, axis_order):
    grid = volume.grid.transpose(axis_order)
    origin = grid.to_world(np.array([grid.shape[0] - 1, 0, 0]))
    return Volume(volume.values.transpose(axis_order)[::-1], Grid(grid.shape, origin, grid.steps * [[-1], [1], [1]]))


def evaluate_ramp(grid):
    return np.tensordot([1, 2, -1], compute_voxel_positions_3xn(grid), 1)


@pytest.mark.parametrize("axis_order", AXIS_ORDERS)
def test_downsample_is_independent_of_storage_order(axis_order):
    expected = VOLUME.downsample(2.5)
    actual = transpose_and_flip(VOLUME, axis_order).downsample(2.5)
    assert actual.grid.origin == pytest.approx(expected.grid.origin)
    assert actual.values == pytest.approx(expected.values, abs=1e-5)


def test_resample_preserves_linear_ramp():
    grid = build_box_grid(np.full(3, -40.0), np.full(3, 40.0), 2.0)
    inner_grid = build_aligned_grid(grid, 4.0, enclosed_points=np.array([[-20.0] * 3, [20.0] * 3]))
    resampled = Volume(evaluate_ramp(grid).astype(np.float32), grid).resample(inner_grid)
    assert resampled.values == pytest.approx(evaluate_ramp(inner_grid), abs=1e-3)


@pytest.mark.parametrize("axis_order", AXIS_ORDERS)
def test_standardize_orientation_gives_axial_order_for_any_storage(axis_order):
    standardized, origin = standardize_orientation(transpose_and_flip(VOLUME, axis_order))
    np.testing.assert_array_equal(standardized.values, VOLUME.values.T)
    np.testing.assert_array_equal(standardized.grid.steps, GRID.steps[::-1])
    assert origin == pytest.approx(GRID.origin)


@pytest.mark.parametrize("axis_order", AXIS_ORDERS)
def test_upsample_interpolates_in_any_axis_order(axis_order):
    grid = Grid((30, 50, 40), GRID.origin + 0.3, GRID.steps / 2).transpose(axis_order)
    expected = VOLUME.interpolate_3xn(compute_voxel_positions_3xn(grid))
    np.testing.assert_allclose(VOLUME.upsample(grid).values, expected, atol=1e-4)

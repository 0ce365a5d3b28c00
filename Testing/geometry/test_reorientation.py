import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from heartfit.geometry.grid import Grid
from heartfit.geometry.reorientation import reorient_array, reorient_to_grid

AXES = Rotation.from_rotvec([0.2, 0.4, -0.3]).as_matrix()
GRID = Grid((4, 5, 6), np.array([3.0, -4, 5]), np.diag([8.0, 1.0, 1.3]) @ AXES)
VALUES = np.arange(120).reshape(GRID.shape)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, 1), (1, -1, -1)])
def test_reorient_array_keeps_each_voxel_at_its_position(order, signs):
    directions = AXES[list(order)] * np.array(signs)[:, None]
    view, grid = reorient_array(VALUES, GRID, directions)
    assert grid.steps / grid.spacing[:, None] == pytest.approx(directions)
    positions = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    original_indices = np.rint(GRID.to_index(positions)).astype(int)
    np.testing.assert_array_equal(view, VALUES[*np.moveaxis(original_indices, -1, 0)])
    np.testing.assert_array_equal(reorient_to_grid(view, grid, GRID), VALUES)


def test_reorient_array_rejects_repeated_axis():
    assert reorient_array(VALUES, GRID, AXES[[0, 0, 1]]) is None


@pytest.mark.parametrize(
    "target",
    [replace(GRID, origin=GRID.origin + 0.1), replace(GRID, steps=2 * GRID.steps), replace(GRID, shape=(4, 5, 7))],
)
def test_reorient_to_grid_rejects_different_voxels(target):
    assert reorient_to_grid(VALUES, GRID, target) is None

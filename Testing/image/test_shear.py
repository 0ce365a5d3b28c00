import numpy as np
import pytest

from heartfit.geometry.grid import Grid
from heartfit.image.shear import remove_shear


@pytest.mark.parametrize("axes", [(1, 0, 2), (2, 1, 0), (1, 2, 0)])
def test_remove_shear_is_independent_of_axis_order(axes):
    voxels = np.random.default_rng(0).random((6, 12, 14), np.float32)
    steps = np.array([[0, 3, 10], [0, 1.5, 0], [1.5, 0, 0]])
    expected, expected_grid = remove_shear(voxels[None], Grid(voxels.shape, np.zeros(3), steps), 1, "The image")
    voxels = voxels.transpose(axes)
    actual, grid = remove_shear(voxels[None], Grid(voxels.shape, np.zeros(3), steps[list(axes)]), 1, "The image")
    assert actual[0] == pytest.approx(expected[0].transpose(axes))
    assert grid.steps == pytest.approx(expected_grid.steps[list(axes)])

import numpy as np
import pytest
from scipy import ndimage

from heartfit.geometry.morphology import close_gray_values, compute_distances, dilate_mask

MASK = np.random.default_rng(0).random((30, 9, 41)) > 0.999


@pytest.mark.parametrize("limit_voxels", [3, 11, 20])
def test_compute_distances_matches_scipy_up_to_limit(limit_voxels):
    expected = np.minimum(ndimage.distance_transform_edt(~MASK), limit_voxels)
    np.testing.assert_allclose(compute_distances(MASK, limit_voxels), expected, atol=1e-5)


@pytest.mark.parametrize("radius_voxels", [1, 1.5, 2, 5.3])
def test_dilate_mask_matches_distance_transform(radius_voxels):
    assert np.array_equal(dilate_mask(MASK, radius_voxels), ndimage.distance_transform_edt(~MASK) <= radius_voxels)


def test_close_gray_values_matches_scipy():
    values = np.random.default_rng(1).random((8, 9, 10))
    assert np.array_equal(close_gray_values(values, 2), ndimage.grey_closing(values, 5, mode="nearest"))

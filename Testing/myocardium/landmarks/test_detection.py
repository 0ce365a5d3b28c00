from dataclasses import replace

import numpy as np
import pytest

from heartfit.api.segmentation import propose_landmarks
from Testing.myocardium.helpers import create_frame_scan, load_acdc_cases

REORIENTATIONS = {
    "identity": lambda array: array,
    "rotated": lambda array: np.rot90(array, axes=(1, 2)),
    "reversed": lambda array: array[::-1, ::-1],
    "mirrored": lambda array: array[:, ::-1],
}
MAX_ERROR_MM = 7


@pytest.mark.slow
@pytest.mark.parametrize("reorientation", ["identity", "rotated", "reversed", "mirrored"])
def test_propose_landmarks_finds_real_heart_in_any_orientation(data, reorientation):
    reorient = REORIENTATIONS[reorientation]
    (case,) = load_acdc_cases(data, only="patient005_frame01")
    marker_values = np.arange(1, 7)
    markers = np.zeros(case.grid.shape, int)
    markers[tuple(np.round(case.grid.to_index(case.landmarks)).astype(int).T)] = marker_values
    markers = reorient(markers)
    grid = replace(case.grid, shape=markers.shape)
    expected = grid.to_world(np.array([np.argwhere(markers == value)[0] for value in marker_values]))

    actual = propose_landmarks(create_frame_scan(reorient(case.voxels), grid, oriented=False))
    # All six are in the reference's slices.
    np.testing.assert_allclose(grid.to_index(actual)[:, 0], grid.to_index(expected)[:, 0], atol=0.01)
    assert np.linalg.norm(actual - expected, axis=1).max() < MAX_ERROR_MM

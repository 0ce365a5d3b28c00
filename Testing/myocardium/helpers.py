"""Helpers of the short-axis tests."""

import numpy as np

import heartfit
from heartfit.image.scan import Scan
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES
from heartfit.training.myocardium.cases import find_cases, load_case
from Testing.helpers import compute_dice

# One patient each with dilated cardiomyopathy, hypertrophic cardiomyopathy and an abnormal RV.
ACDC_TEST_PATIENTS = "patient0(05|25|85)"


def compute_structure_dice(actual, expected):
    """Return the Dice coefficients of the LV, the RV and the LV wall."""
    return np.array([compute_dice(actual, expected, structure.label) for structure in SHORT_AXIS_MEASURED_STRUCTURES])


def compute_voxel_positions(grid):
    """Return the (*grid.shape, 3) voxel centers in LPS mm."""
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def create_frame_scan(voxels, grid, oriented=True, missing_slices=()):
    return Scan(voxels[None], grid, oriented, missing_slices)


def load_acdc_cases(data_directory, only=ACDC_TEST_PATIENTS):
    """Load the frames whose names match `only`: each patient's ED, then its ES."""
    return [load_case(case) for case in find_cases(data_directory / "acdc", only=only)]


def find_warnings(result, code):
    return [summary.warning for summary in result.warning_summaries if summary.warning.code is code]


def assert_same_result(actual, expected):
    """Assert that labels, surfaces, thickness, warnings, values and status are identical."""
    for actual_frame, expected_frame in zip(actual.frames, expected.frames, strict=True):
        np.testing.assert_array_equal(actual_frame.labels, expected_frame.labels)
        np.testing.assert_array_equal(actual_frame.medial.thickness, expected_frame.medial.thickness)
        for key, surface in expected_frame.surfaces.items():
            np.testing.assert_array_equal(actual_frame.surfaces[key].points, surface.points)
    assert (actual.warnings, actual.status) == (expected.warnings, expected.status)
    assert heartfit.measure(actual) == heartfit.measure(expected)

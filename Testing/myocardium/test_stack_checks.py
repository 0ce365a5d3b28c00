from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import heartfit
from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.myocardium import stack_checks
from heartfit.structures import LV, LV_WALL
from Testing.myocardium.helpers import create_frame_scan, load_acdc_cases


@pytest.mark.parametrize(("removed_count", "expected"), [(0, None), (2, UnmeasuredReason.BASE_NOT_COVERED)])
def test_check_stack_finds_missing_base_of_real_heart(data, removed_count, expected):
    cases = load_acdc_cases(data, only="patient005")
    voxels = np.array([case.voxels[removed_count:] for case in cases])
    result = heartfit.segment_myocardium(Scan(voxels, replace(cases[0].grid, shape=voxels.shape[1:]), oriented=False))
    assert [frame.unmeasured.get(LV.label) for frame in result.frames] == [expected, expected]


def test_check_stack_counts_repeated_frame_once(phantom, monkeypatch):
    coefficients = np.zeros_like(stack_checks.MISSING_BASE_COEFFICIENTS)
    coefficients[-1] = stack_checks.MAX_SINGLE_FRAME_LOG_ODDS / 2
    monkeypatch.setattr(stack_checks, "MISSING_BASE_COEFFICIENTS", coefficients)
    result = heartfit.segment_myocardium(Scan(np.array([phantom.voxels] * 2), phantom.grid, oriented=True))
    assert stack_checks.UNCERTAIN_BASE_WARNING in result.scan_warnings
    assert LV.label not in result.frames[0].unmeasured


def test_check_stack_withholds_nulled_wall_until_it_is_painted(phantom):
    voxels = np.where(phantom.labels == LV_WALL.label, 0.15, 1) * phantom.voxels
    result = heartfit.segment_myocardium(create_frame_scan(voxels.astype(np.float32), phantom.grid), phantom.landmarks)
    assert result.frames[0].unmeasured[LV_WALL.label] is UnmeasuredReason.LATE_ENHANCEMENT
    assert "lv_mass" not in {measurement.key for measurement in heartfit.measure(result)}
    unchanged_result = heartfit.refit_to_labels(result, 0, result.frames[0].labels)
    assert unchanged_result.frames[0].unmeasured[LV_WALL.label] is UnmeasuredReason.LATE_ENHANCEMENT
    painted_result = heartfit.refit_to_labels(result, 0, phantom.labels)
    assert "lv_mass" in {measurement.key for measurement in heartfit.measure(painted_result)}


def test_check_stack_withholds_axial_slices_that_cut_lv_obliquely(phantom):
    voxels = np.array(
        [ndimage.shift(image, (0, 4 * index - 16), order=0) for index, image in enumerate(phantom.voxels)]
    )
    grid = Grid(voxels.shape, np.zeros(3), np.eye(3)[::-1] * phantom.grid.spacing[:, None])
    result = heartfit.segment_myocardium(create_frame_scan(voxels, grid))
    assert result.frames[0].unmeasured[LV.label] is UnmeasuredReason.NOT_SHORT_AXIS

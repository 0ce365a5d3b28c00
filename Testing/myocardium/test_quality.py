from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.measurement.volumes import is_measurable
from heartfit.myocardium.base import apply_valve_planes
from heartfit.myocardium.quality import attach_fit_warnings, check_label_map
from heartfit.result.corrections import Corrections
from heartfit.result.frame import Frame
from heartfit.result.valve_plane import PlaneSource, ValvePlane
from heartfit.structures import LA, LV, LV_WALL, RV
from Testing.helpers import get_warning_codes
from Testing.myocardium.helpers import create_frame_scan, find_warnings


def get_measurement_keys(result):
    return {measurement.key for measurement in heartfit.measure(result)}


def create_truncated_scan(phantom, removed_count, frame_count=1):
    voxels = phantom.voxels[removed_count:]
    grid = Grid(voxels.shape, phantom.grid.origin + removed_count * phantom.grid.steps[0], phantom.grid.steps)
    return Scan(np.array([voxels] * frame_count), grid, oriented=True)


def test_attach_fit_warnings_withholds_truncated_apex(phantom):
    grid = replace(phantom.grid, shape=(5, *phantom.grid.shape[1:]))
    landmarks = phantom.landmarks.copy()
    landmarks[-1] -= (grid.to_index(landmarks[-1])[0] - 4) * grid.steps[0]
    result = heartfit.segment_myocardium(create_frame_scan(phantom.voxels[:5], grid), landmarks)
    warnings = find_warnings(result, WarningCode.APEX_NOT_COVERED)
    assert (LV.label, 4) in [(warning.label, warning.slice_index) for warning in warnings]
    assert result.frames[0].unmeasured[LV.label] is UnmeasuredReason.APEX_NOT_COVERED
    assert not {"lv_volume", "lv_mass"} & get_measurement_keys(result)


@pytest.mark.parametrize(("removed_count", "frame_count"), [(2, 2), (3, 1), (4, 1)])
def test_attach_fit_warnings_withholds_truncated_base(phantom, removed_count, frame_count):
    result = heartfit.segment_myocardium(create_truncated_scan(phantom, removed_count, frame_count))
    assert WarningCode.BASE_NOT_COVERED in get_warning_codes(result)
    assert not {"lv_volume", "rv_volume", "lv_mass"} & get_measurement_keys(result)


def test_segment_myocardium_reports_two_missing_basal_slices_in_single_frame(phantom):
    codes = get_warning_codes(heartfit.segment_myocardium(create_truncated_scan(phantom, 2)))
    assert codes & {WarningCode.BASE_NOT_COVERED, WarningCode.BASE_COVERAGE_UNCERTAIN}


def test_chosen_base_confirms_coverage_in_all_frames(phantom):
    scan = create_truncated_scan(phantom, 3, frame_count=2)
    result = heartfit.correct(heartfit.segment_myocardium(scan), scan, 0, Corrections(bases={LV.label: 0}))
    for frame in result.frames:
        assert [is_measurable(result, frame, structure) for structure in (LV, LV_WALL, RV)] == [True, True, False]


@pytest.mark.parametrize(("distance_mm", "is_measured"), [(5, True), (20, False)])
def test_long_axis_plane_decides_base_coverage(phantom, distance_mm, is_measured):
    result = heartfit.segment_myocardium(create_truncated_scan(phantom, 3))
    normal = result.grid.steps[0] / result.grid.spacing[0]
    point = result.grid.origin - result.grid.steps[0] / 2 - distance_mm * normal
    result = apply_valve_planes(result, {0: {LV.label: ValvePlane(point, normal, PlaneSource.LONG_AXIS)}})
    assert ("lv_volume" in get_measurement_keys(result)) == is_measured


def test_attach_fit_warnings_withholds_ventricle_that_ends_at_missing_slice(phantom):
    scan = create_frame_scan(phantom.voxels, phantom.grid, missing_slices=(0,))
    result = heartfit.segment_myocardium(scan, phantom.landmarks)
    warnings = find_warnings(result, WarningCode.ENDS_AT_MISSING_SLICE)
    assert (LV.label, 0) in [(warning.label, warning.slice_index) for warning in warnings]
    assert not {"lv_volume", "rv_volume", "lv_mass"} & get_measurement_keys(result)
    corrected = heartfit.correct(result, scan, 0, Corrections(bases={LV.label: 0}))
    assert {"lv_volume", "lv_mass"} <= get_measurement_keys(corrected)


@pytest.mark.parametrize(("removed_count", "is_measured"), [(1, True), (10, False)])
def test_attach_fit_warnings_withholds_structure_far_beyond_image_edge(phantom_result, removed_count, is_measured):
    (frame,) = phantom_result.frames
    stop = np.flatnonzero((frame.labels == RV.label).any(axis=(0, 1)))[-1] + 1 - removed_count
    labels = frame.labels[..., :stop]
    result = replace(phantom_result, grid=replace(phantom_result.grid, shape=labels.shape))
    frame = attach_fit_warnings(replace(frame, labels=labels), result)
    assert [warning.code for warning in frame.warnings] == [WarningCode.CUT_BY_IMAGE_EDGE]
    assert is_measurable(result, frame, RV) == is_measured
    assert is_measurable(result, frame, LV)


def test_attach_fit_warnings_withholds_poor_match_until_it_is_corrected(phantom_result):
    (frame,) = phantom_result.frames
    uncertain_volumes_ml = frame.state.uncertain_volumes_ml.copy()
    uncertain_volumes_ml[1] = 0.6 * (frame.labels == RV.label).sum(axis=(1, 2)) * phantom_result.grid.voxel_volume_ml
    poor_state = replace(frame.state, uncertain_volumes_ml=uncertain_volumes_ml)
    poor_frame = attach_fit_warnings(replace(frame, state=poor_state), phantom_result)
    assert poor_frame.unmeasured == {**frame.unmeasured, RV.label: UnmeasuredReason.POOR_MATCH}
    assert attach_fit_warnings(replace(poor_frame, state=frame.state), phantom_result).unmeasured == frame.unmeasured


def test_adaboost_measures_rv_in_first_frame_only(phantom):
    result = heartfit.segment_myocardium(
        create_truncated_scan(phantom, 0, frame_count=2), phantom.landmarks, method="adaboost", base="plane"
    )
    assert [is_measurable(result, frame, RV) for frame in result.frames] == [True, False]
    assert all(is_measurable(result, frame, LV) for frame in result.frames)


def test_check_label_map_reports_gap_image_edge_and_empty_structure():
    labels = np.zeros((8, 20, 20), np.uint8)
    labels[[2, 3, 5], 5:10, 5:10] = LV.label
    labels[2:6, 5:10, 10:] = RV.label
    grid = Grid(labels.shape, np.zeros(3), np.diag([10.0, 1, 1]))
    warnings = check_label_map(Frame(0, labels), (LV, RV, LA), grid)
    assert [(warning.code, warning.label, warning.slice_index) for warning in warnings] == [
        (WarningCode.LABEL_GAP, LV.label, 4),
        (WarningCode.CUT_BY_IMAGE_EDGE, RV.label, None),
        (WarningCode.EMPTY_STRUCTURE, LA.label, None),
    ]

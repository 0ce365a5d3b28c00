from dataclasses import replace

import numpy as np
import pytest

from heartfit.api.editing import corrections_of
from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.slicer_ui.scene import points, segments
from heartfit.slicer_ui.scene.case import PINS_ROLE
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.self_tests import wait_until
from heartfit.structures import LV, LV_WALL, RV
from Testing.slicer_ui.masks import MIDDLE_SLICE, compute_rim_mask, find_point_inside_lv


def count_voxels_per_slice(user, structure):
    return np.count_nonzero(user.read_labels() == structure.label, axis=(1, 2))


@pytest.mark.usefixtures("phantom_case")
def test_pin_constrains_boundary_until_deleted(user):
    before = count_voxels_per_slice(user, LV)
    point = find_point_inside_lv(user)
    user.click("pinLvButton")
    user.click_at(point)
    (pin,) = corrections_of(user.case.frame).pins
    assert pin.label == LV.label
    assert np.linalg.norm(pin.point - point) < 1
    boundary_points = user.case.grid.to_world(np.argwhere(compute_rim_mask(user.read_labels(), LV)))
    assert np.linalg.norm(boundary_points - point, axis=1).min() < 2.2
    pinned_voxel_count = count_voxels_per_slice(user, LV)[MIDDLE_SLICE]
    user.case.get_node(PINS_ROLE).RemoveNthControlPoint(0)
    user.wait_until_idle()
    assert not corrections_of(user.case.frame).pins
    assert pinned_voxel_count < min(before[MIDDLE_SLICE], count_voxels_per_slice(user, LV)[MIDDLE_SLICE])


@pytest.mark.usefixtures("phantom_case")
def test_pin_placed_during_refit_is_kept(user):
    first_point = find_point_inside_lv(user)
    second_point = find_point_inside_lv(user, 1)
    second_point += user.case.grid.steps[0]
    user.click("pinLvButton")
    user.click_at(first_point, wait=False)
    user.click("pinWallButton", wait=False)
    assert not user.controller.jobs.is_idle
    user.click_at(second_point)
    assert [pin.label for pin in corrections_of(user.case.frame).pins] == [LV.label, LV_WALL.label]
    user.click("resetButton")
    assert user.case.get_node(PINS_ROLE).GetNumberOfControlPoints() == 0


@pytest.mark.usefixtures("phantom_case")
def test_base_box_excludes_and_includes_basal_slice(user):
    base_index = np.flatnonzero(count_voxels_per_slice(user, LV))[0]
    user.scroll_to(user.case.grid.to_world(np.array([base_index, 70, 70])))
    assert user.get_widget("inLvBox").isChecked()
    user.click("inLvBox")
    assert np.flatnonzero(count_voxels_per_slice(user, LV))[0] == base_index + 1
    assert not user.get_widget("inLvBox").isChecked()
    user.click("inLvBox")
    assert np.flatnonzero(count_voxels_per_slice(user, LV))[0] == base_index


@pytest.mark.usefixtures("phantom_case")
def test_excluded_slice_is_interpolated_and_reported(user):
    user.scroll_to(user.case.grid.to_world(np.array([MIDDLE_SLICE, 70, 70])))
    user.click("leftOutBox")
    assert corrections_of(user.case.frame).left_out == (MIDDLE_SLICE,)
    assert any("was left out" in text for text in user.get_row_texts("warningsList"))
    assert count_voxels_per_slice(user, LV)[MIDDLE_SLICE] > 0


def test_pins_and_edits_belong_to_their_frame(user, cine_scan, cine_result):
    user.load_scan(cine_scan, cine_result)
    user.get_widget("frameSlider").setValue(1)
    erased = compute_rim_mask(user.read_labels(), RV)
    user.paint(RV, erased, erase=True, wait=False)
    user.get_widget("frameSlider").setValue(2)
    user.wait_until_idle()
    np.testing.assert_array_equal(user.read_labels(), cine_result.frames[2].labels)
    user.get_widget("frameSlider").setValue(1)
    user.click("pinLvButton")
    user.click_at(find_point_inside_lv(user))
    for frame_index, pin_count in ((0, 0), (1, 1)):
        user.get_widget("frameSlider").setValue(frame_index)
        user.wait_until_idle()
        assert (
            len(points.read_pins(user.case.get_node(PINS_ROLE)))
            == len(corrections_of(user.case.frame).pins)
            == pin_count
        )
    assert not user.read_labels()[erased].any()
    np.testing.assert_array_equal(user.read_labels(), user.case.frame.labels)
    np.testing.assert_array_equal(user.case.result.frames[0].labels, cine_result.frames[0].labels)


@pytest.mark.usefixtures("phantom_case")
def test_dragged_pin_refits_on_release(user):
    start = find_point_inside_lv(user, 2)
    end = find_point_inside_lv(user, 6)
    user.click("pinLvButton")
    user.click_at(start)
    user.click("pinLvButton")
    user.drag(start, end)
    (pin,) = corrections_of(user.case.frame).pins
    assert np.linalg.norm(pin.point - end) < 1.5


@pytest.mark.usefixtures("phantom_case")
def test_user_segment_survives_refit_and_is_not_discarded_unasked(user):
    segmentation = user.case.get_node(LABELS_ROLE).GetSegmentation()
    segmentation.AddEmptySegment("scar")
    user.click("runButton", False)
    corner = np.zeros(user.case.grid.shape, bool)
    corner[MIDDLE_SLICE, :4, :4] = True
    user.paint(replace(LV, key="scar"), corner)
    user.click("leftOutBox")
    scar = segments.read_labels(user.case.get_node(LABELS_ROLE), user.case.grid, [replace(LV, key="scar")])
    np.testing.assert_array_equal(scar > 0, corner)
    np.testing.assert_array_equal(user.read_labels(), user.case.frame.labels)
    assert not user.read_labels()[corner].any()


def test_checking_basal_slice_confirms_base_that_is_in_doubt(user, phantom_scan, phantom_result):
    frame = replace(phantom_result.frames[0], unmeasured={LV.label: UnmeasuredReason.BASE_NOT_COVERED})
    warning = QualityWarning(WarningCode.BASE_NOT_COVERED, "")
    user.load_scan(phantom_scan, replace(phantom_result, frames=(frame,), scan_warnings=(warning,)))
    basal_index = np.argwhere(frame.labels == LV.label)[0]
    user.scroll_to(phantom_result.grid.to_world(basal_index))
    assert "LV cavity volume at the scanned phase" not in user.read_measurements()
    user.click("inLvBox")
    assert user.case.frame.state.corrections.bases == {LV.label: basal_index[0]}
    assert "LV cavity volume at the scanned phase" in user.read_measurements()


@pytest.mark.usefixtures("phantom_case")
def test_pin_tool_stays_on_until_switched_off_and_reset_is_exact(user, phantom_result):
    expected_values = user.read_measurements()
    user.click("pinLvButton")
    point = find_point_inside_lv(user)
    for step in range(3):
        user.click_at(point - step * user.case.grid.steps[0])
        user.case.ensure_node(f"annotation{step}", points.POINT_LIST_CLASS, "annotation")
        user.wait_until_idle()
        assert user.get_widget("pinLvButton").isChecked()
    user.click("undoButton")
    user.click_at(point + user.case.grid.steps[0])
    user.click("pinLvButton")
    user.click_at(point)
    assert [round(user.case.grid.to_index(pin.point)[0]) for pin in corrections_of(user.case.frame).pins] == [4, 3, 5]
    user.click("resetButton")
    np.testing.assert_array_equal(user.read_labels(), phantom_result.frames[0].labels)
    assert (user.read_measurements(), user.get_widget("statusLabel").text()) == (expected_values, "Automatic")


@pytest.mark.usefixtures("phantom_case")
def test_box_removes_and_restores_apical_slice(user):
    before = count_voxels_per_slice(user, RV)
    apex_index = np.flatnonzero(before)[-1]
    user.scroll_to(user.case.grid.to_world(np.array([apex_index, 70, 70])))
    user.click("inRvBox")
    assert np.flatnonzero(count_voxels_per_slice(user, RV))[-1] == apex_index - 1
    user.click("inRvBox")
    np.testing.assert_array_equal(count_voxels_per_slice(user, RV), before)


@pytest.mark.parametrize("is_canceled", [False, True])
def test_other_frames_follow_base_after_its_own_frame_in_one_undo_step(user, phantom_scan, phantom_result, is_canceled):
    def list_frames_with_basal_rv():
        return [frame.index for frame in user.case.result.frames if RV.label in frame.labels[0]]

    frames = tuple(replace(phantom_result.frames[0], index=index) for index in range(10))
    scan = replace(phantom_scan, voxels=phantom_scan.voxels.repeat(len(frames), axis=0))
    user.load_scan(scan, replace(phantom_result, frames=frames))
    user.controller.run_action(lambda: user.controller.base_chosen.emit(0, RV.label, 1))
    wait_until(lambda: "other frames" in user.message)
    assert list_frames_with_basal_rv() == list(range(1, 10))
    assert user.get_widget("pinLvButton").isEnabled()
    if is_canceled:
        user.click("cancelButton")
    user.wait_until_idle()
    assert not list_frames_with_basal_rv()
    user.click("undoButton")
    assert user.case.result.frames == frames
    assert not user.get_widget("undoButton").isEnabled()

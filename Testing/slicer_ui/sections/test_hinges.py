from dataclasses import replace

import numpy as np
import pytest
import slicer

import heartfit
from heartfit.image.volume import Volume
from heartfit.result.long_axis import Valve, ViewType
from heartfit.slicer_ui.scene import long_axis, points, space, views
from heartfit.slicer_ui.self_tests import wait_until
from heartfit.structures import LV, RV
from heartfit.training.myocardium.long_axis.hearts import SourceHeart
from heartfit.training.myocardium.long_axis.simulation import BeatingHeart, ViewPlan
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.slicer_ui.user import PRESS_EVENT, RELEASE_EVENT

pytestmark = pytest.mark.slow

VIEW_NAMES = {ViewType.TWO_CHAMBER: "HeartFit0", ViewType.FOUR_CHAMBER: "HeartFit1"}


@pytest.fixture(scope="module")
def study_result():
    """Its views have other frame counts and breath-holds than the stack."""
    phantom = generate_heart_phantom("mri")
    heart = BeatingHeart(SourceHeart(Volume(phantom.labels, phantom.grid), Volume(phantom.voxels, phantom.grid)))
    plans = [ViewPlan(95, 15, shift_mm=(-4, 0)), ViewPlan(-20, 10, shift_mm=(4, -4))]
    result = heartfit.segment_myocardium(heart.simulate_study(plans, 5))
    assert [view.view_type for view in result.long_axis_views] == list(VIEW_NAMES)
    return result


def click_in_view(user, view_type, position):
    position_ras = space.to_world(user.case.volume, position)
    user.host.layout.send_mouse_events(VIEW_NAMES[view_type], position_ras, PRESS_EVENT, RELEASE_EVENT)
    user.wait_until_idle()


def test_reopened_case_shows_views_with_contours_and_hinges(user, study_result, tmp_path):
    heartfit.save(study_result, tmp_path / "case")
    user.click("openResultButton", tmp_path / "case")
    user.select_item("layoutBox", 3)
    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    user.select_volume(slicer.mrmlScene.GetFirstNodeByName("case"))
    user.get_widget("frameSlider").setValue(2)
    user.wait_until_idle()
    for view in study_result.long_axis_views:
        view_frame_index = view.find_view_frame(2)
        composite = views.get_composite_node(VIEW_NAMES[view.view_type])
        for node_id, frames in (
            (composite.GetBackgroundVolumeID(), view.images),
            (composite.GetLabelVolumeID(), view.labels),
        ):
            np.testing.assert_array_equal(slicer.util.array(node_id)[0], frames[view_frame_index])
        hinges = points.read_points(user.case.get_node(long_axis.HINGES_ROLE_PREFIX + view.view_type))
        np.testing.assert_allclose(hinges[:2], view.hinges[Valve.MITRAL][view_frame_index] + view.translation_mm)
    user.click("outlinesBox")
    assert composite.GetLabelOpacity() == 0
    user.click("outlinesBox")
    user.select_item("layoutBox", 0)


def test_two_clicks_overrule_hinges_and_reset_restores_them(user, study_result):
    user.load_scan(study_result.scan, study_result)
    expected_values = user.read_measurements()
    user.get_widget("frameSlider").setValue(1)
    two_chamber, four_chamber = study_result.long_axis_views
    targets = {
        view.view_type: view.hinges[Valve.MITRAL][view.find_view_frame(1)] + 6 * view.grid.steps[1] / view.pixel_mm
        for view in study_result.long_axis_views
    }
    user.click("mitralButton")
    for view in (two_chamber, four_chamber):
        click_in_view(user, view.view_type, targets[view.view_type][0] + view.translation_mm)
    assert "same view" in user.message
    assert not user.case.result.corrected

    user.click("mitralButton")
    for position in targets[ViewType.FOUR_CHAMBER]:
        click_in_view(user, ViewType.FOUR_CHAMBER, position + four_chamber.translation_mm)
    (correction,) = user.case.result.long_axis_views[1].user_hinges
    assert correction.frame_index == four_chamber.find_view_frame(1)
    np.testing.assert_allclose(correction.points, targets[ViewType.FOUR_CHAMBER], atol=1)
    old_plane, new_plane = (result.frame(1).valve_planes[LV.label] for result in (study_result, user.case.result))
    assert (new_plane.point - old_plane.point) @ old_plane.normal == pytest.approx(3, abs=1.5)
    assert user.read_measurements() != expected_values
    np.testing.assert_array_equal(user.read_labels(), user.case.frame.labels)

    user.click("resetHingesButton")
    assert user.read_measurements() == pytest.approx(expected_values, rel=0.02, abs=0.5)
    assert not user.case.result.corrected
    user.select_item("layoutBox", 0)


def test_hinges_of_undetected_tricuspid_valve_give_rv_its_plane(user, study_result):
    two_chamber, four_chamber = study_result.long_axis_views
    mitral_hinges = {Valve.MITRAL: four_chamber.hinges[Valve.MITRAL]}
    result = replace(
        study_result,
        long_axis_views=(two_chamber, replace(four_chamber, hinges=mitral_hinges, detected_hinges=mitral_hinges)),
        frames=tuple(
            replace(frame, valve_planes={LV.label: frame.valve_planes[LV.label]}) for frame in study_result.frames
        ),
    )
    user.load_scan(result.scan, result)
    user.click("tricuspidButton")
    for position in four_chamber.hinges[Valve.TRICUSPID][four_chamber.find_view_frame(user.case.frame_index)]:
        click_in_view(user, ViewType.FOUR_CHAMBER, position + four_chamber.translation_mm)
    assert all(RV.label in frame.valve_planes for frame in user.case.result.frames)
    user.select_item("layoutBox", 0)


@pytest.mark.parametrize("is_canceled", [False, True])
def test_dragged_hinge_moves_displayed_frame_first_in_one_undo_step(user, study_result, is_canceled):
    def read_hinges():
        return points.read_points(user.case.get_node(long_axis.HINGES_ROLE_PREFIX + view.view_type))

    user.load_scan(study_result.scan, study_result)
    user.select_item("layoutBox", 3)
    view = study_result.long_axis_views[1]
    view_name, frame_index = VIEW_NAMES[view.view_type], user.case.frame_index
    old_hinges = read_hinges()
    new_hinges = old_hinges[:2] + np.outer([8, 0], view.grid.steps[1] / view.pixel_mm)
    start, end = space.to_world(user.case.volume, np.array([old_hinges[0], new_hinges[0]]))
    user.host.layout.render_view(view_name)
    for position, events in ((start, [PRESS_EVENT]), ((start + end) / 2, []), (end, [RELEASE_EVENT])):
        user.host.layout.send_mouse_events(view_name, position, *events)
    wait_until(lambda: "Tracking" in user.message)
    assert [frame.index for frame in user.case.result.frames if frame not in study_result.frames] == [frame_index]
    if is_canceled:
        user.click("cancelButton")
    else:
        user.wait_until_idle()
        (correction,) = user.case.result.long_axis_views[1].user_hinges
        np.testing.assert_allclose(correction.points + view.translation_mm, new_hinges, atol=1)
        assert not set(user.case.result.frames) & set(study_result.frames)
        user.click("undoButton")
    assert (user.case.result.frames, user.case.result.corrected) == (study_result.frames, False)
    np.testing.assert_allclose(read_hinges(), old_hinges)
    user.select_item("layoutBox", 0)

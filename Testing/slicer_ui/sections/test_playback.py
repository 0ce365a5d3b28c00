from dataclasses import replace

import numpy as np
import pytest
import slicer

from heartfit.geometry.polydata import convert_from_polydata
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.structures import LV


def test_cine_result_follows_sequence(user, cine_scan, cine_result):
    user.load_scan(cine_scan, cine_result)
    for frame in (*cine_result.frames, cine_result.frames[0]):
        user.get_widget("frameSlider").setValue(frame.index)
        user.wait_until_idle()
        np.testing.assert_array_equal(slicer.util.arrayFromVolume(user.case.volume), cine_scan.voxels[frame.index])
        np.testing.assert_array_equal(user.read_labels(), frame.labels)
        volume = convert_from_polydata(user.case.get_node(LV.key).GetPolyData()).compute_volume()
        assert volume == pytest.approx(frame.surfaces[LV.key].compute_volume(), rel=1e-4)
    user.click("playButton")
    assert user.case.cine.browser.GetPlaybackActive()
    user.click("esButton")
    assert user.case.frame_index == 2
    assert not user.case.cine.browser.GetPlaybackActive()
    assert user.case.result.status is Status.AUTOMATIC


def test_end_systole_can_be_overridden(user, cine_scan, cine_result):
    user.load_scan(cine_scan, cine_result)
    detected_ejection_fraction = user.read_measurements()["LV ejection fraction"]
    user.get_widget("frameSlider").setValue(1)
    user.click("setEsButton")
    assert user.get_widget("esButton").text() == "ES: 1"
    assert 0 < user.read_measurements()["LV ejection fraction"] < detected_ejection_fraction
    user.click("setEdButton")
    assert "both frame 1" in user.message
    user.click("findPhasesButton")
    assert user.read_measurements()["LV ejection fraction"] == detected_ejection_fraction


def test_single_frame_result_leaves_other_frames_empty(user, cine_scan, cine_result):
    user.load_scan(cine_scan, replace(cine_result, frames=cine_result.frames[1:2]))
    assert user.case.frame_index == 1
    user.get_widget("frameSlider").setValue(0)
    user.wait_until_idle()
    assert user.case.get_node(LABELS_ROLE).GetSegmentation().GetNumberOfSegments() == 0
    assert not user.get_widget("pinLvButton").isEnabled()
    user.get_widget("frameSlider").setValue(1)
    user.wait_until_idle()
    np.testing.assert_array_equal(user.read_labels(), cine_result.frames[1].labels)
    assert user.case.result.status is Status.AUTOMATIC


def test_keys_select_frames_and_toggle_outlines_except_in_text_fields(user, cine_scan, cine_result):
    user.load_scan(cine_scan, cine_result)
    for key, expected_index in (("Right", 1), ("S", 2), ("Right", 0), ("Left", 2), ("D", 0)):
        user.press_key(key)
        assert user.case.frame_index == expected_index, key
    for is_visible in (False, True):
        user.press_key("C")
        assert user.case.get_node(LABELS_ROLE).GetDisplayNode().GetVisibility2DOutline() == is_visible
    user.press_key("S", focus_name="labelEdit")
    assert (user.case.frame_index, user.get_widget("labelEdit").text()) == (0, "s")


def test_slider_shows_trigger_time_if_known(user, cine_scan):
    for frame_times_ms, expected_text in ((cine_scan.frame_times_ms, "Frame 1, 150 ms"), (None, "Frame 1")):
        user.load_scan(replace(cine_scan, frame_times_ms=frame_times_ms))
        user.get_widget("frameSlider").setValue(1)
        assert user.get_widget("frameLabel").text() == expected_text

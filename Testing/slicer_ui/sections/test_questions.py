from dataclasses import replace

import numpy as np
import pytest

from heartfit.measurement.questions import find_questions
from heartfit.measurement.wall import get_heart_coordinates
from heartfit.slicer_ui.scene import views
from heartfit.structures import LV


@pytest.fixture
def question(user, cine_scan, cine_result):
    """The only question of the open case: whether the LV's basal slice at end systole is ventricle."""
    frame = cine_result.frames[2]
    slice_volumes_ml = (frame.labels == LV.label).sum(axis=(1, 2)) * cine_result.grid.voxel_volume_ml
    base_index = np.flatnonzero(slice_volumes_ml)[0]
    uncertain_volumes_ml = np.full_like(frame.state.uncertain_volumes_ml, 0.01)
    uncertain_volumes_ml[0, base_index] = slice_volumes_ml[base_index] / 2
    frame = replace(frame, state=replace(frame.state, uncertain_volumes_ml=uncertain_volumes_ml))
    user.load_scan(cine_scan, replace(cine_result, frames=(*cine_result.frames[:2], frame)))
    (question,) = find_questions(user.case.result)
    assert user.get_widget("questionLabel0").text() == question.text
    assert not user.get_widget("questionBox1").isVisible()
    return question


def test_show_selects_frame_and_slice_and_keep_removes_question(user, question):
    user.select_item("layoutBox", 2)
    user.click("showQuestionButton0")
    coordinates = get_heart_coordinates(user.case.frame, user.case.grid)
    assert user.case.frame_index == 2
    assert views.get_displayed_slice_index(user.case.volume, coordinates) == question.slice_index
    assert views.get_slice_node().IsMappedInLayout()
    expected_values = user.read_measurements()
    user.click("keepValueButton0")
    assert user.case.result.answered_questions == (question.id,)
    assert not user.get_widget("questionBox0").isVisible()
    assert user.read_measurements() == expected_values


def test_change_gives_alternative_value_and_undo_restores_question(user, question):
    user.click("changeValueButton0")
    assert user.read_measurements()["LV ejection fraction"] == pytest.approx(question.alternative_value, abs=1)
    assert question.id not in [item.id for item in find_questions(user.case.result)]
    user.click("undoButton")
    assert find_questions(user.case.result) == [question]
    assert user.reveal_widget("questionBox0").isVisible()

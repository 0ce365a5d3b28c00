from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.structures import LV


@pytest.fixture(scope="module")
def doubtful_result(phantom_result):
    """The network gives the LV's basal slice a probability of about one half."""
    (frame,) = phantom_result.frames
    slice_index = frame.state.parameters.base_slices[0]
    uncertain_volumes_ml = frame.state.uncertain_volumes_ml.copy()
    slice_volume_ml = np.count_nonzero(frame.labels[slice_index] == LV.label) * phantom_result.grid.voxel_volume_ml
    uncertain_volumes_ml[0, slice_index] = slice_volume_ml / 2
    state = replace(frame.state, uncertain_volumes_ml=uncertain_volumes_ml)
    return replace(phantom_result, frames=(replace(frame, state=state),))


def get_lv_volume_ml(result):
    return next(measurement.value for measurement in heartfit.measure(result) if measurement.key == "lv_volume")


def find_lv_questions(result):
    return [question for question in heartfit.find_questions(result) if question.label == LV.label]


@pytest.mark.parametrize("use_alternative", [False, True])
def test_answer_question_gives_the_announced_value(doubtful_result, use_alternative):
    (question,) = find_lv_questions(doubtful_result)
    assert question.alternative_value < 0.95 * question.value
    answered = heartfit.answer_question(heartfit.accept(doubtful_result, "AB"), question, use_alternative)
    expected_ml = question.alternative_value if use_alternative else question.value
    assert get_lv_volume_ml(answered) == pytest.approx(expected_ml, rel=0.01)
    assert answered.status == ("corrected" if use_alternative else "automatic")
    assert answered.automatic_values["lv_volume"] == question.value
    assert find_lv_questions(answered) == []
    with pytest.raises(heartfit.InputError, match="not an open question"):
        heartfit.answer_question(answered, question, use_alternative)

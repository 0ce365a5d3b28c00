import json
from dataclasses import replace

import pytest

from heartfit.api.results import save
from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement.questions import find_questions, list_display_warnings
from heartfit.options import Pipeline
from heartfit.result.question import QuestionKind
from heartfit.structures import LV, RV
from Testing.measurement.uncertain_phantoms import build_calibrated_result, build_uncertain_frame

ED_RADIUS_MM = 25
ES_RADIUS_MM = 23


def add_slice_warning(frame, structure, slice_index):
    text = f"The {structure.name} is doubtful in slice {slice_index}."
    warning = QualityWarning(WarningCode.UNCERTAIN_SLICE, text, structure.label, slice_index)
    return replace(frame, warnings=(*frame.warnings, warning))


def build_pair(ed_doubts=(), es_doubts=()):
    """The RV has one slice fewer at ES, which balances the stroke volumes."""
    return build_calibrated_result(
        build_uncertain_frame(0, ED_RADIUS_MM, ed_doubts), build_uncertain_frame(1, ES_RADIUS_MM, es_doubts, rv_base=2)
    )


def test_certain_result_has_no_question():
    assert find_questions(build_pair()) == []


def test_basal_slice_question_gives_the_alternative_value(tmp_path):
    result = build_pair(es_doubts=[(LV, 1, 6.0)])
    (question,) = find_questions(result)
    ratio = (ES_RADIUS_MM / ED_RADIUS_MM) ** 2
    assert question.text == "LV EF 15 %, or 25 % if slice 2 is not ventricle at end systole."
    assert question.alternative_value == pytest.approx(100 * (1 - 8 / 9 * ratio), abs=0.3)
    assert (question.frame_index, question.slice_index, question.base_slice) == (1, 1, 2)
    assert deserialize(serialize(question)) == question
    assert find_questions(result.with_answered_question(question.id)) == []
    assert find_questions(replace(result, pipeline=Pipeline.LABELS)) == []
    save(result, tmp_path)
    (record,) = json.loads((tmp_path / "measurements.json").read_text())["questions"]
    assert (record["kind"], record["effect"]) == ("basal_slice", pytest.approx(100 * ratio / 9, abs=0.3))


def test_at_most_three_questions_are_ordered_by_effect():
    doubts = [(LV, 0, 6.0), (LV, 1, 6.0), (RV, 0, 6.0)]
    result = build_pair(ed_doubts=doubts, es_doubts=doubts[:2])
    questions = find_questions(result)
    effects = [question.effect for question in questions]
    assert effects == sorted(effects, reverse=True)
    assert len(questions) == 3
    assert questions[0].id == "lv:ed:1"
    assert find_questions(result.with_answered_question(questions[0].id))[:2] == questions[1:]


def test_unequal_stroke_volumes_name_the_slice_that_explains_them():
    result = build_calibrated_result(build_uncertain_frame(0, 25), build_uncertain_frame(1, 22, [(RV, 1, 2.0)]))
    (question,) = find_questions(result)
    assert (question.kind, question.id, question.base_slice) == (QuestionKind.STROKE_VOLUMES, "rv:es:1", 2)
    assert "The stroke volumes differ: LV 40 mL, RV 12 mL." in question.text
    assert find_questions(result.with_answered_question(question.id)) == []


def test_unexplained_stroke_volumes_can_only_be_confirmed():
    result = build_calibrated_result(build_uncertain_frame(0, 25), build_uncertain_frame(1, 17))
    (question,) = find_questions(result)
    assert (question.kind, question.key, question.base_slice) == ("stroke_volumes", "rv_ejection_fraction", None)
    assert "shunt" in question.text
    assert find_questions(result.with_answered_question(question.id)) == []


def test_contour_question_replaces_its_warning_and_the_answer_removes_both():
    result = build_pair(es_doubts=[(LV, 4, 15.0)])
    result = replace(result, frames=(result.frames[0], add_slice_warning(result.frames[1], LV, 4)))
    (question,) = find_questions(result)
    assert question.text == "LV EF 15 %, or 24 % if the contour in slice 5 is wrong at end systole."
    assert list_display_warnings(result, [question]) == []
    assert [summary.text for summary in list_display_warnings(result, [])] == [
        "Frame 1: The LV cavity is doubtful in slice 5."
    ]
    assert result.with_answered_question(question.id).warnings == []


def test_doubt_of_little_effect_is_not_displayed():
    result = build_pair()
    result = replace(result, frames=(result.frames[0], add_slice_warning(result.frames[1], LV, 4)))
    assert result.warnings
    assert find_questions(result) == list_display_warnings(result, []) == []


def test_warnings_omit_frames_that_enter_no_value():
    frames = [
        add_slice_warning(build_uncertain_frame(index, radius), LV, 4) for index, radius in enumerate((20, 17, 22))
    ]
    result = build_calibrated_result(*frames, build_uncertain_frame(3, 25))
    assert result.warnings == ["Frame 1: The LV cavity is doubtful in slice 4."]
    withheld_frame = replace(frames[0], unmeasured={LV.label: UnmeasuredReason.POOR_MATCH})
    assert result.with_frame(withheld_frame).warning_summaries[0].frame_indices == (0, 1)

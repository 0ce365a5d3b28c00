"""Turns the doubts about a short-axis result into a few questions, ordered by their effect on a reported value."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from heartfit.diagnostics import WarningCode
from heartfit.measurement.definitions import DECIMAL_COUNT, VENTRICLES
from heartfit.measurement.display import format_number, get_slice_number, renumber_slices
from heartfit.measurement.measurements import measure_volumetry
from heartfit.measurement.uncertainty import BaseAlternative, estimate_volume_uncertainty
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.options import MyocardiumMethod, Pipeline
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.result.question import Question, QuestionKind
from heartfit.result.result import Result, WarningSummary
from heartfit.structures import LV, LV_WALL, RV, SHORT_AXIS_MEASURED_STRUCTURES, Structure

MAX_QUESTION_COUNT = 3
# In points of an ejection fraction, or in % of another value. Less is within the error of the contours.
MIN_EFFECT = 3.0
MIN_ALTERNATIVE_PROBABILITY = 0.1
# The stroke volumes are unequal if they differ by more than both limits. The fraction is of the larger one.
MAX_STROKE_VOLUME_DIFFERENCE_ML = 20.0
MAX_STROKE_VOLUME_DIFFERENCE_FRACTION = 0.25
# A basal slice explains unequal stroke volumes if it leaves at most this fraction of their difference.
MAX_UNEXPLAINED_FRACTION = 0.5
# How often the base is wrong although the network is certain, and the usual difference between the stroke volumes.
BASE_ERROR_PRIORS = {LV: 0.02, RV: 0.08}
STROKE_VOLUME_SIGMA_ML = 15.0
STROKE_VOLUME_QUESTION_ID = "stroke_volumes"


@dataclass(frozen=True)
class _ValueSource:
    """A structure's volume in one frame, and the reported value that depends on it most.

    Attributes:
        measurement: That value: an ejection fraction, or else one that is proportional to the volume.
        name: Its name in a question.
        is_systole: Whether the volume is the end-systolic one.
        other_volume_ml: The volume of the opposite phase, if `measurement` is an ejection fraction.
    """

    structure: Structure
    frame: Frame
    volume_ml: float
    measurement: Measurement
    name: str
    is_systole: bool = False
    other_volume_ml: float | None = None

    def compute_value(self, volume_ml: float) -> float:
        """Return the value for another volume in this frame."""
        if self.other_volume_ml is None:
            return self.measurement.value * volume_ml / self.volume_ml
        return 100 * (1 - (volume_ml / self.other_volume_ml if self.is_systole else self.other_volume_ml / volume_ml))

    def format_value(self, value: float) -> str:
        """Return a value with its unit."""
        return f"{format_number(value, self.measurement.unit)} {self.measurement.unit}"


def find_questions(result: Result) -> list[Question]:
    """Return at most three unanswered questions, the one with the largest effect first.

    Only the short-axis pipeline has questions. They concern the frames from which the reported values are taken.
    """
    measurement_by_key = _measure_by_key(result)
    sources = list(_list_value_sources(result, measurement_by_key))
    candidates = [
        *_check_stroke_volumes(result, sources, measurement_by_key),
        *(question for source in sources for question in _check_base(result, source)),
        *(question for source in sources for question in _check_contours(result, source)),
    ]
    question_by_id: dict[str, Question] = {}
    for question in candidates:
        if question.effect >= MIN_EFFECT and question.id not in result.answered_questions:
            question_by_id.setdefault(question.id, question)
    return sorted(question_by_id.values(), key=lambda question: -question.effect)[:MAX_QUESTION_COUNT]


def list_display_warnings(result: Result, questions: list[Question]) -> list[WarningSummary]:
    """Return the warnings to show beside `questions`, with slices counted from 1 at the base.

    A doubtful slice is omitted if a question names it, or if it was too small to become one.
    """
    question_ids = {question.id for question in questions}
    sources = _list_value_sources(result, _measure_by_key(result))
    minor_doubts = {
        (question.label, question.frame_index, question.slice_index)
        for source in sources
        for question in _check_contours(result, source)
        if question.effect < MIN_EFFECT
    }

    def is_omitted(summary: WarningSummary) -> bool:
        label, slice_index = summary.warning.label, summary.warning.slice_index
        if summary.warning.code is not WarningCode.UNCERTAIN_SLICE or label is None or slice_index is None:
            return False
        return all(
            (label, index, slice_index) in minor_doubts
            or result.get_slice_question_id(label, result.frame(index), slice_index) in question_ids
            for index in summary.frame_indices
        )

    return [
        replace(summary, text=renumber_slices(summary.text, result))
        for summary in result.warning_summaries
        if not is_omitted(summary)
    ]


def _measure_by_key(result: Result) -> dict[str, Measurement]:
    """Return the values that a question can be about."""
    measurements = measure_volumetry(result) if result.pipeline is Pipeline.MYOCARDIUM else []
    return {measurement.key: measurement for measurement in measurements}


def _list_value_sources(result: Result, measurement_by_key: Mapping[str, Measurement]) -> Iterator[_ValueSource]:
    def build_source(structure: Structure, key: str, name: str) -> _ValueSource | None:
        measurement = measurement_by_key.get(key)
        if measurement is None:
            return None
        frame = result.frame(measurement.frame)
        if frame.outdated or not isinstance(frame.state, MedialFitState):
            return None
        return _ValueSource(structure, frame, get_volume_ml(result, frame, structure), measurement, name)

    for ventricle in VENTRICLES:
        key, name = ventricle.key, ventricle.key.upper()
        ejection_fraction = measurement_by_key.get(f"{key}_ejection_fraction")
        for suffix, title, other_suffix in (("volume", "volume", ""), ("edv", "EDV", "esv"), ("esv", "ESV", "edv")):
            if not (source := build_source(ventricle, f"{key}_{suffix}", f"{name} {title}")):
                continue
            source = replace(source, is_systole=suffix == "esv")
            if ejection_fraction:
                other_volume_ml = measurement_by_key[f"{key}_{other_suffix}"].value
                source = replace(
                    source, measurement=ejection_fraction, name=f"{name} EF", other_volume_ml=other_volume_ml
                )
            yield source
    if source := build_source(LV_WALL, "lv_mass", "LV mass"):
        yield source


def _list_alternatives(result: Result, source: _ValueSource) -> list[BaseAlternative]:
    """AdaBoost takes the base from the landmarks, so its uncertain volumes say nothing about another base."""
    if source.structure == LV_WALL or result.method is not MyocardiumMethod.NETWORK:
        return []
    alternatives = estimate_volume_uncertainty(result, source.frame, source.structure).alternatives
    return [alternative for alternative in alternatives if source.compute_value(alternative.volume_ml) > 0]


def _check_base(result: Result, source: _ValueSource) -> Iterator[Question]:
    for alternative in _list_alternatives(result, source):
        if alternative.probability >= MIN_ALTERNATIVE_PROBABILITY:
            yield _build_base_question(result, source, alternative)


def _build_base_question(result: Result, source: _ValueSource, alternative: BaseAlternative) -> Question:
    condition = f"slice {get_slice_number(result, alternative.slice_index)} is"
    condition += " ventricle" if alternative.adds_slice else " not ventricle"
    value = source.compute_value(alternative.volume_ml)
    question = _build_question(result, source, QuestionKind.BASAL_SLICE, alternative.slice_index, value, condition)
    return replace(question, base_slice=alternative.base_slice)


def _check_contours(result: Result, source: _ValueSource) -> Iterator[Question]:
    """Ask about each slice with a warning. The alternative is a contour that is too large by its uncertain volume."""
    label = source.structure.label
    state = get_medial_state(source.frame)
    row = state.uncertain_volumes_ml[SHORT_AXIS_MEASURED_STRUCTURES.index(source.structure)]
    for warning in source.frame.warnings:
        if warning.code is WarningCode.UNCERTAIN_SLICE and warning.label == label and warning.slice_index is not None:
            is_labeled = label in source.frame.labels.take(warning.slice_index, state.parameters.slice_axis)
            change_ml = -min(row[warning.slice_index], source.volume_ml / 2) if is_labeled else row[warning.slice_index]
            value = max(source.compute_value(source.volume_ml + change_ml), 0)
            condition = f"the contour in slice {get_slice_number(result, warning.slice_index)} is "
            condition += "wrong" if is_labeled else "missing"
            yield _build_question(result, source, QuestionKind.CONTOUR, warning.slice_index, value, condition)


def _check_stroke_volumes(
    result: Result, sources: list[_ValueSource], measurement_by_key: Mapping[str, Measurement]
) -> Iterator[Question]:
    """Without a shunt or a leak, both ventricles eject the same volume. A wrong basal slice is the usual cause."""
    measurements = [measurement_by_key.get(f"{ventricle.key}_stroke_volume") for ventricle in VENTRICLES]
    stroke_volumes_ml = [measurement.value for measurement in measurements if measurement]
    if len(stroke_volumes_ml) < len(VENTRICLES):
        return
    lv_ml, rv_ml = stroke_volumes_ml
    limit_ml = max(MAX_STROKE_VOLUME_DIFFERENCE_ML, MAX_STROKE_VOLUME_DIFFERENCE_FRACTION * max(lv_ml, rv_ml))
    if abs(lv_ml - rv_ml) <= limit_ml:
        return
    observation = f"The stroke volumes differ: LV {format_number(lv_ml, 'mL')} mL, RV {format_number(rv_ml, 'mL')} mL."
    if explanation := _find_explaining_slice(result, sources, lv_ml - rv_ml):
        question = _build_base_question(result, *explanation)
        yield replace(question, kind=QuestionKind.STROKE_VOLUMES, text=f"{question.text} {observation}")
    elif source := next((source for source in sources if source.structure == RV and source.is_systole), None):
        # The RV's base at end systole is the least reliable part of either stroke volume.
        value = min(source.compute_value(source.volume_ml + rv_ml - lv_ml), 100)
        base_slice = int(get_medial_state(source.frame).parameters.base_slices[SHELLS.index(RV.label)])
        question = _build_question(result, source, QuestionKind.STROKE_VOLUMES, base_slice, value, "")
        text = (
            f"{source.name} {source.format_value(question.value)}, or {source.format_value(value)} at the LV's stroke "
            f"volume. {observation} Check the basal slices, or confirm a shunt or a leaking valve."
        )
        yield replace(question, id=STROKE_VOLUME_QUESTION_ID, text=text)


def _find_explaining_slice(
    result: Result, sources: list[_ValueSource], difference_ml: float
) -> tuple[_ValueSource, BaseAlternative] | None:
    """Return the most probable change of a base that removes most of `difference_ml`, which is LV minus RV."""
    scored_alternatives = []
    for source in sources:
        sign = 1 if (source.structure == LV) != source.is_systole else -1
        for alternative in _list_alternatives(result, source):
            remainder_ml = difference_ml + sign * (alternative.volume_ml - source.volume_ml)
            if abs(remainder_ml) <= MAX_UNEXPLAINED_FRACTION * abs(difference_ml):
                likelihood = math.exp(-((remainder_ml / STROKE_VOLUME_SIGMA_ML) ** 2) / 2)
                prior = alternative.probability + BASE_ERROR_PRIORS[source.structure]
                scored_alternatives.append((prior * likelihood, (source, alternative)))
    return max(scored_alternatives, key=lambda item: item[0])[1] if scored_alternatives else None


def _build_question(
    result: Result, source: _ValueSource, kind: QuestionKind, slice_index: int, alternative_value: float, condition: str
) -> Question:
    value = source.measurement.value
    change = abs(alternative_value - value)
    phase = f" at end {'systole' if source.is_systole else 'diastole'}" if result.phases else ""
    values_text = f"{source.format_value(value)}, or {source.format_value(alternative_value)}"
    return Question(
        id=result.get_slice_question_id(source.structure.label, source.frame, slice_index),
        kind=kind,
        text=f"{source.name} {values_text} if {condition}{phase}.",
        label=source.structure.label,
        frame_index=source.frame.index,
        slice_index=slice_index,
        key=source.measurement.key,
        value=value,
        alternative_value=round(float(alternative_value), DECIMAL_COUNT),
        effect=round(float(100 * change / value if source.other_volume_ml is None else change), DECIMAL_COUNT),
    )

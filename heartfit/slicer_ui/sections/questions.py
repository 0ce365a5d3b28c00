"""The questions whose answers can change a reported value."""

from functools import partial
from typing import override

from heartfit.measurement.questions import MAX_QUESTION_COUNT, find_questions
from heartfit.result.question import Question
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry


class QuestionSection(Section):
    """Has one row per question, with a button that shows its slice and a button for each answer."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._displayed_result: Result | None = None
        self._questions: list[Question] = []
        rows = range(MAX_QUESTION_COUNT)
        self._boxes = [widgets.claim(f"questionBox{row}") for row in rows]
        self._labels = [widgets.claim(f"questionLabel{row}") for row in rows]
        self._change_buttons = [widgets.claim(f"changeValueButton{row}") for row in rows]
        for row in rows:
            self.connect_click(widgets.claim(f"showQuestionButton{row}"), partial(self._show_slice, row))
            self.connect_click(widgets.claim(f"keepValueButton{row}"), partial(self._keep_value, row))
            self.connect_click(self._change_buttons[row], partial(self._apply_alternative, row))

    @override
    def refresh(self) -> None:
        if (result := self.result) is not self._displayed_result:
            self._displayed_result = result
            self._questions = find_questions(result) if result else []
        for row, box in enumerate(self._boxes):
            box.visible = row < len(self._questions)
            box.enabled = self.jobs.is_idle
        for row, question in enumerate(self._questions):
            self._labels[row].text = question.text
            self._change_buttons[row].visible = question.base_slice is not None

    def _show_slice(self, row: int) -> None:
        question = self._questions[row]
        self.controller.show_location(question.frame_index, question.label, question.slice_index)

    def _keep_value(self, row: int) -> None:
        question = self._questions[row]
        if (result := self.controller.commit_edits()) is not None:
            self.case.update_result(result.with_answered_question(question.id))

    def _apply_alternative(self, row: int) -> None:
        """A chosen base has no question, so the answer is not recorded, and an undo restores the question."""
        question = self._questions[row]
        if question.base_slice is not None:
            self._show_slice(row)
            self.controller.base_chosen.emit(question.frame_index, question.label, question.base_slice)

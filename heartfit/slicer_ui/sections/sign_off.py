"""The case's label, the patient's demographics, the conclusion, and acceptance."""

from datetime import datetime
from typing import override

from slicer.i18n import tr as _

from heartfit.options import Sex
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.sections.base import Section, parse_typed_number
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer

SEX_CHOICES = (None, Sex.FEMALE, Sex.MALE)
TYPING_DEBOUNCE_MS = 400


class SignOffSection(Section):
    """Edits the result's metadata, and accepts the result."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._displayed_result: Result | None = None
        self._is_conclusion_pending = False
        self._group = widgets.claim("signOffBox")
        self._label_edit = widgets.claim("labelEdit")
        self._reviewer_edit = widgets.claim("reviewerEdit")
        self._status_label = widgets.claim("statusLabel")
        self._accept_button = widgets.claim("acceptButton")
        # By field of `CaseMetadata`.
        self._number_edits = {
            "height_cm": widgets.claim("heightBox"),
            "weight_kg": widgets.claim("weightBox"),
            "heart_rate_bpm": widgets.claim("heartRateBox"),
            "age_years": widgets.claim("ageBox"),
        }
        self._sex_box = widgets.claim("sexBox")
        self._sex_box.addItems([_("Sex unknown"), _("Female"), _("Male")])
        self._conclusion_edit = widgets.claim("conclusionEdit")
        self._conclusion_timer = create_single_shot_timer(lambda: controller.run_action(self._apply_conclusion))
        self.connect_signal(self._sex_box, "activated(int)", self._apply_sex)
        self.connect_signal(self._conclusion_edit, "textChanged()", self._schedule_conclusion)
        for edit in (self._label_edit, *self._number_edits.values()):
            self.connect_signal(edit, "editingFinished()", self._apply_typed_metadata)
        self.connect_click(self._accept_button, lambda: controller.accept_result(self._reviewer_edit.text))
        # On macOS, a click on a button does not finish the editing of a field.
        controller.commit_requested.connect(self._apply_typed_metadata)
        controller.commit_requested.connect(self._apply_conclusion)

    @override
    def refresh(self) -> None:
        result = self.result
        self._group.visible = result is not None
        self._accept_button.text = _("Accept, save and next") if self.controller.is_cohort_case else _("Accept")
        self._accept_button.enabled = self.jobs.is_idle and result is not None and result.acceptance is None
        if result is None or result is self._displayed_result:
            return
        self._displayed_result = result
        self._label_edit.text = result.metadata.label
        for field_name, edit in self._number_edits.items():
            edit.text = _format_number(getattr(result.metadata, field_name))
        self._sex_box.currentIndex = SEX_CHOICES.index(result.metadata.sex)
        # Setting the text would move the cursor, and drop what has been typed since it was applied.
        if not self._is_conclusion_pending and self._conclusion_edit.plainText.strip() != result.metadata.conclusion:
            self._conclusion_edit.plainText = result.metadata.conclusion
        self._status_label.text = _format_status(result)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._apply_conclusion()
        self._displayed_result = None

    def _apply_sex(self) -> None:
        self.controller.update_metadata(sex=SEX_CHOICES[self._sex_box.currentIndex])

    def _schedule_conclusion(self) -> None:
        """A text area has no `editingFinished`, so its text is applied after a pause in typing."""
        self._is_conclusion_pending = True
        self._conclusion_timer.start(TYPING_DEBOUNCE_MS)

    def _apply_conclusion(self) -> None:
        if self._is_conclusion_pending:
            self._is_conclusion_pending = False
            self.controller.update_metadata(conclusion=self._conclusion_edit.plainText)

    def _apply_typed_metadata(self) -> None:
        if self._displayed_result is None:
            return
        metadata = self._displayed_result.metadata
        # If a value is rejected, the next refresh then restores the fields.
        self._displayed_result = None
        changes: dict[str, object] = {}
        if self._label_edit.text != metadata.label:
            changes["label"] = self._label_edit.text
        for field_name, edit in self._number_edits.items():
            # Texts are compared, so that a header's value that is displayed rounded does not count as changed.
            if edit.text != _format_number(getattr(metadata, field_name)):
                changes[field_name] = parse_typed_number(edit.text)
        if changes:
            self.controller.update_metadata(**changes)
        else:
            self._displayed_result = self.result


def _format_number(value: float | None) -> str:
    return f"{round(value, 1):g}" if value else ""


def _format_status(result: Result) -> str:
    if result.acceptance:
        timestamp = datetime.fromisoformat(result.acceptance.at).strftime("%Y-%m-%d %H:%M")
        return _("Accepted by {name}, {timestamp}").format(name=result.acceptance.by, timestamp=timestamp)
    return _("Corrected") if result.corrected else _("Automatic")

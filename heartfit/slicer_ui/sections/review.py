"""The warnings, the table of measurements, and the notice with the model's license."""

from typing import override

import qt
import slicer
from slicer.i18n import tr as _

from heartfit.measurement.display import renumber_slices
from heartfit.measurement.measurements import measure_summary
from heartfit.measurement.notes import build_notes, describe_withheld_values
from heartfit.measurement.questions import find_questions, list_display_warnings
from heartfit.measurement.reference_ranges import describe_reference_ranges
from heartfit.result.result import Result, WarningSummary
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.messages import format_for_panel
from heartfit.slicer_ui.scene import tables
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.summary_table import render_summary_table
from heartfit.slicer_ui.widgets import WITHHELD_STYLE, WidgetRegistry

# Saved scenes hold this role.
TABLE_ROLE = "table"
TABLE_ROW_HEIGHT_PIXELS = 22
TABLE_PADDING_PIXELS = 8


class ReviewSection(Section):
    """Lists the result's warnings and measurements. A click on a warning shows its frame and slice."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._displayed_result: Result | None = None
        self._warning_summaries: list[WarningSummary] = []
        self._notes: list[str] = []
        self._warning_list = widgets.claim("warningsList")
        self._no_warnings_label = widgets.claim("noWarningsLabel")
        self._summary_label = widgets.claim("summaryLabel")
        self._table_view = widgets.claim("measurementsTable")
        self._withheld_label = widgets.claim("withheldLabel")
        self._withheld_label.styleSheet = WITHHELD_STYLE
        self._notes_label = widgets.claim("notesLabel")
        self._notice_label = widgets.claim("noticeLabel")
        self._table_view.setMRMLScene(slicer.mrmlScene)
        self._table_view.verticalHeader().visible = False
        self._table_view.verticalHeader().defaultSectionSize = TABLE_ROW_HEIGHT_PIXELS
        self.connect_signal(self._warning_list, "itemClicked(QListWidgetItem*)", self._jump_to_warning)
        self._show_notice(None)

    @override
    def refresh(self) -> None:
        result = self.result
        self._summary_label.visible = result is not None
        if result is not self._displayed_result:
            self._displayed_result = result
            self._show_notice(result)
            if result is None:
                self._table_view.setMRMLTableNode(None)
            else:
                self._show_warnings(result)
                self._show_measurements(result)
        if result is not None:
            self._show_notes(result)

    def _show_notice(self, result: Result | None) -> None:
        sentences = [_("For research only: HeartFit is not a medical device.")]
        if result is not None and result.license_text:
            sentences.append(_("Licence of the model: {license}.").format(license=result.license_text))
        self._notice_label.text = " ".join(sentences)

    def _show_warnings(self, result: Result) -> None:
        self._warning_summaries = list_display_warnings(result, find_questions(result))
        self._warning_list.clear()
        self._warning_list.addItems([f"⚠ {format_for_panel(summary.text)}" for summary in self._warning_summaries])
        self._warning_list.visible = bool(self._warning_summaries)
        self._no_warnings_label.visible = not self._warning_summaries

    def _show_measurements(self, result: Result) -> None:
        measurements = measure_summary(result)
        causes = describe_withheld_values(result)
        self._withheld_label.text = _format_text("\n".join(causes), result)
        self._withheld_label.visible = bool(causes)
        self._notes = [_format_text(note, result) for note in build_notes(result) if note not in causes]
        self._summary_label.text = render_summary_table(result, measurements)
        self._summary_label.toolTip = describe_reference_ranges(result)
        self._notes.append(describe_reference_ranges(result))
        table_node = self.case.ensure_node(TABLE_ROLE, "vtkMRMLTableNode", _("measurements"))
        tables.write_measurements(table_node, measurements, result)
        self._table_view.setMRMLTableNode(table_node)
        self._table_view.resizeColumnsToContents()
        self._table_view.horizontalHeader().setSectionResizeMode(0, qt.QHeaderView.Stretch)
        row_count = 1 + len(measurements)  # With the header.
        self._table_view.setFixedHeight(TABLE_ROW_HEIGHT_PIXELS * row_count + TABLE_PADDING_PIXELS)

    def _show_notes(self, result: Result) -> None:
        notes = self._notes
        if self.case.frame is None:
            message = _("These values are of frame {index}, which is not on display.")
            notes = [message.format(index=result.frames[0].index), *notes]
        self._notes_label.text = " ".join(notes)

    def _jump_to_warning(self) -> None:
        """Stay on the displayed frame if it has the warning, and otherwise select the first frame that has."""
        case = self.case
        summary = self._warning_summaries[self._warning_list.currentRow]
        if case.result is None or not summary.frame_indices:
            return
        frame_index = case.frame_index if case.frame_index in summary.frame_indices else summary.frame_indices[0]
        self.controller.show_location(frame_index, summary.warning.label, summary.warning.slice_index)


def _format_text(text: str, result: Result) -> str:
    return format_for_panel(renumber_slices(text, result))

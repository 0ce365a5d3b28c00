"""The report, the result directory with its other formats, and training cases."""

from typing import override

import slicer
from slicer.i18n import tr as _

from heartfit.errors import InputError
from heartfit.io.filenames import RESULT_MANIFEST_FILENAME
from heartfit.options import ExportFormat
from heartfit.slicer_ui import dialogs
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.report_viewer import ReportViewer
from heartfit.slicer_ui.sections.base import Section, find_unused_directory
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.worker.protocol import Task

FORMAT_BOX_NAMES = {
    ExportFormat.NIFTI: "niftiBox",
    ExportFormat.STL: "stlBox",
    ExportFormat.DICOM_SEG: "dicomSegBox",
    ExportFormat.DICOM_SR: "dicomSrBox",
}


class ExportSection(Section):
    """The buttons that write the displayed result."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._dialog_parent = widgets.root
        self._report_viewer = ReportViewer()
        self._format_boxes = {export_format: widgets.claim(name) for export_format, name in FORMAT_BOX_NAMES.items()}
        self._identity_box = widgets.claim("identityBox")
        self._report_button = widgets.claim("reportButton")
        self._export_button = widgets.claim("exportButton")
        self._add_case_button = widgets.claim("addCaseButton")
        self.connect_click(self._format_boxes[ExportFormat.DICOM_SEG], self._check_dicom_seg_support)
        self.connect_click(self._report_button, self._render_report)
        self.connect_click(self._export_button, self._export_result)
        self.connect_click(self._add_case_button, self._add_training_case)
        controller.case_closed.connect(self._report_viewer.close)

    @override
    def refresh(self) -> None:
        self._report_button.enabled = self._export_button.enabled = self.jobs.is_idle
        self._add_case_button.enabled = self.jobs.is_idle and self.result is not None and self.case.frame is not None

    def _check_dicom_seg_support(self) -> None:
        """The package's own message would advise a command that does not install into Slicer."""
        # Deferred, because pydicom is slow to import.
        from heartfit.io.dicom.segmentation import MIN_HIGHDICOM_VERSION, check_highdicom

        try:
            check_highdicom()
        except InputError as error:
            self._format_boxes[ExportFormat.DICOM_SEG].checked = False
            message = _(
                'DICOM SEG needs highdicom {version}. In the Python console, run pip_install("highdicom>={version}").'
            )
            raise InputError(message.format(version=".".join(map(str, MIN_HIGHDICOM_VERSION)))) from error

    def _find_dicom_arguments(self, is_required: bool) -> dict[str, object] | None:
        """Return a task's keywords for the scan's DICOM images, if they are required; None if the user cancels.

        The user is asked for them unless they were read in this session.
        """
        if not is_required:
            return {}
        if source := self.controller.dicom_sources.find(self.case.volume):
            return {"dicom": source.location, "series": source.series}
        directory = dialogs.ask_directory(self._dialog_parent, _("Choose the DICOM folder of this scan"))
        return {"dicom": directory, "series": self.controller.typed_series} if directory else None

    def _render_report(self) -> None:
        if (arguments := self._find_dicom_arguments(self._identity_box.checked)) is not None:
            description = _("Writing the report")
            self.controller.submit_result_job(description, Task.RENDER_REPORT, arguments, self._report_viewer.show)

    def _export_result(self) -> None:
        """Export into an empty directory, over an earlier result if confirmed, or else into a new subdirectory."""
        formats = [export_format for export_format, box in self._format_boxes.items() if box.checked]
        has_identity = self._identity_box.checked
        arguments = self._find_dicom_arguments(has_identity or any(item.needs_dicom for item in formats))
        if arguments is None:
            return
        arguments |= {"formats": formats, "identity": has_identity}
        directory = dialogs.ask_directory(self._dialog_parent, _("Export the result to a folder"))
        if directory is None:
            return
        if not (directory / RESULT_MANIFEST_FILENAME).exists():
            self.controller.save_result(find_unused_directory(directory, "heartfit"), overwrite=False, **arguments)
        elif slicer.util.confirmYesNoDisplay(_("This folder holds a result. Replace it?")):
            self.controller.save_result(directory, overwrite=True, **arguments)

    def _add_training_case(self) -> None:
        def on_success(name: str) -> None:
            self.jobs.show_message(_("Added as {name} to {directory}").format(name=name, directory=directory))

        if directory := dialogs.ask_directory(self._dialog_parent, _("Add this case to an atlas or training folder")):
            arguments = {"frame_index": self.case.frame_index, "directory": directory}
            self.controller.submit_result_job(_("Adding"), Task.ADD_TRAINING_CASE, arguments, on_success)

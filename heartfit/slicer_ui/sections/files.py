"""Loading scans and results."""

from collections.abc import Sequence
from pathlib import Path
from typing import override

from slicer.i18n import tr as _

from heartfit.errors import AmbiguousSeriesError
from heartfit.image.scan import Scan
from heartfit.io.image_files.suffixes import is_image_file, strip_image_suffix
from heartfit.slicer_ui import dialogs
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.dicom_sources import DicomSource, list_database_studies, list_study_files
from heartfit.slicer_ui.messages import format_for_panel
from heartfit.slicer_ui.scene import volumes
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.worker.dicom_files import DicomLocation
from heartfit.worker.protocol import Task


class FileSection(Section):
    """The buttons that read files."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._dialog_parent = widgets.root
        self._series_edit = widgets.claim("seriesEdit")
        self._series_edit.connect("textChanged(QString)", self._store_series)
        actions = {
            "dicomButton": self._load_dicom_directory,
            "databaseButton": self._load_database_study,
            "fileButton": self._load_image_file,
            "openResultButton": self._open_result,
        }
        self._buttons = [widgets.claim(name) for name in actions]
        for button, action in zip(self._buttons, actions.values(), strict=True):
            self.connect_click(button, action)

    @override
    def refresh(self) -> None:
        for button in self._buttons:
            button.enabled = self.jobs.is_idle

    def _store_series(self) -> None:
        self.controller.typed_series = self._series_edit.text.strip() or None

    def _load_dicom_directory(self) -> None:
        if directory := dialogs.ask_directory(self._dialog_parent, _("Load a DICOM folder")):
            self._load_scan(directory, _get_volume_name(directory), self.controller.typed_series)

    def _load_database_study(self) -> None:
        titles_by_uid = list_database_studies()
        items = [f"{number}. {title}" for number, title in enumerate(titles_by_uid.values(), start=1)]
        index = dialogs.ask_item_index(self._dialog_parent, _("Load a study from Slicer's DICOM database"), items)
        if index is not None:
            # The name is saved with the scene, so it holds nothing from the header.
            self._load_scan(
                list_study_files(list(titles_by_uid)[index]), _("DICOM study"), self.controller.typed_series
            )

    def _load_image_file(self) -> None:
        if path := dialogs.ask_input_file(self._dialog_parent, _("Load a scan")):
            self._load_scan(path, _get_volume_name(path), None)

    def _load_scan(self, path: DicomLocation, name: str, series: str | None) -> None:
        def on_success(scans: Sequence[Scan]) -> None:
            scan, *long_axis_scans = scans
            volume = volumes.add_scan(scan, name)
            if isinstance(path, tuple) or not is_image_file(path):
                self.controller.dicom_sources.register(volume, DicomSource(path, series))
            for long_axis_scan in long_axis_scans:
                volumes.add_long_axis(volume, long_axis_scan)
            # The next study may number its series differently.
            self._series_edit.text = ""
            self.controller.select_volume(volume)
            self.controller.scan_loaded.emit()

        def on_failure(error: Exception) -> None:
            if not isinstance(error, AmbiguousSeriesError) or not error.candidates:
                self.jobs.show_error(error)
                return
            items = [f"{candidate.selector}: {candidate.description}" for candidate in error.candidates]
            index = dialogs.ask_item_index(self._dialog_parent, format_for_panel(error.cause), items)
            if index is not None:
                self._load_scan(path, name, error.candidates[index].selector)

        arguments = {"path": path, "series": series, "scan_type": self.controller.scan_type}
        task = Task.READ_STUDY_FILES if isinstance(path, tuple) else Task.READ_SCANS
        self.jobs.submit(_("Reading"), task, arguments, on_success, on_failure=on_failure)

    def _open_result(self) -> None:
        if directory := dialogs.ask_directory(self._dialog_parent, _("Open a HeartFit result")):
            self.controller.open_result(directory)


def _get_volume_name(path: Path) -> str:
    """Return the file's name without its suffixes, those of a Slicer sequence and a DICOM file included."""
    if path.suffix.lower() == ".dcm":
        return path.stem
    return strip_image_suffix(path.name).removesuffix(".seq")

"""Stepping through the results of `heartfit batch`: open, correct, accept, next."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import override

import slicer
from slicer.i18n import tr as _

from heartfit.errors import InputError
from heartfit.result.result import Result
from heartfit.slicer_ui import dialogs
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.job_controller import Action
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.worker.protocol import Task

# A case's directory, ID and status.
type CohortEntry = tuple[str, str, str]


class CohortSection(Section):
    """Opens a cohort's cases in the order that they had when the cohort was opened.

    A case is removed from the scene when the user moves on, unless it has unsaved changes.
    """

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._cohort_directory: Path | None = None
        self._case_directories: list[Path] = []
        self._case_index = -1
        self._saved_result: Result | None = None
        self._dialog_parent = widgets.root
        self._open_button = widgets.claim("openCohortButton")
        self._navigation_box = widgets.claim("cohortBox")
        self._previous_button = widgets.claim("previousButton")
        self._next_button = widgets.claim("nextButton")
        self._case_list = widgets.claim("cohortList")
        self.connect_click(self._open_button, self._open_cohort)
        self.connect_click(self._previous_button, lambda: self._open_case(self._case_index - 1))
        self.connect_click(self._next_button, lambda: self._open_case(self._case_index + 1))
        self.connect_signal(self._case_list, "activated(int)", lambda: self._open_case(self._case_list.currentIndex))
        self.connect_key(self._previous_button, "P", self._previous_button.click)
        self.connect_key(self._next_button, "N", self._next_button.click)
        controller.result_accepted.connect(self._on_result_accepted)

    @override
    def refresh(self) -> None:
        self._open_button.enabled = self.jobs.is_idle
        self._navigation_box.enabled = self.jobs.is_idle
        self._navigation_box.visible = bool(self._case_directories)
        self._case_list.currentIndex = self._case_index
        self._previous_button.enabled = self._case_index > 0
        self._next_button.enabled = self._has_next_case

    @property
    def _has_next_case(self) -> bool:
        return self._case_index < len(self._case_directories) - 1

    def _on_result_accepted(self) -> None:
        def on_saved() -> None:
            if self._has_next_case:
                self._open_case(self._case_index + 1)
            else:
                self.jobs.show_message(_("Saved. That was the last case, and the cohort's table is up to date."))

        if self.controller.is_cohort_case:
            self._save_case(on_saved)

    def _open_cohort(self) -> None:
        def on_success(entries: Sequence[CohortEntry]) -> None:
            if not entries:
                raise InputError(_("No case of this cohort has a result. Its index.html gives the reasons."))
            self._cohort_directory = directory
            self._case_directories = [Path(case_directory) for case_directory, _id, _status in entries]
            self.controller.cohort_volume = None
            self._list_cases(entries)
            self._open_case(0)

        if directory := dialogs.ask_directory(self._dialog_parent, _("Open the folder of a batch")):
            self.jobs.submit(_("Opening"), Task.LIST_COHORT_CASES, {"cohort_directory": directory}, on_success)

    def _open_case(self, index: int) -> None:
        def on_opened() -> None:
            self.controller.cohort_volume = self.case.volume
            self._saved_result = self.result

        if self.controller.is_cohort_case:
            if self.controller.commit_edits() is self._saved_result:
                self.controller.remove_case()
            elif slicer.util.confirmYesNoDisplay(_("Save the changes to this case? If not, it stays in the scene.")):
                self._save_case(partial(self._open_case, index))
                return
        self._case_index = index
        self.controller.cohort_volume = None
        self.controller.open_result(self._case_directories[index], on_opened)

    def _save_case(self, on_saved: Action) -> None:
        def on_success(entries: Sequence[CohortEntry]) -> None:
            self._saved_result = submitted_result
            self._list_cases(entries)
            on_saved()

        arguments = {"directory": self._case_directories[self._case_index], "cohort_directory": self._cohort_directory}
        submitted_result = self.controller.submit_result_job(_("Saving"), Task.SAVE_COHORT_CASE, arguments, on_success)

    def _list_cases(self, entries: Sequence[CohortEntry]) -> None:
        titles = {Path(directory): f"{case_id} ({status})" for directory, case_id, status in entries}
        self._case_list.clear()
        self._case_list.addItems([titles.get(directory, directory.name) for directory in self._case_directories])

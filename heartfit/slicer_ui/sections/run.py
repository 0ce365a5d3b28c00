"""The Segment button and its options."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from typing import Any, override

import ctk
from slicer.i18n import tr as _

from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry


class RunSection(Section):
    """Edits the controller's options, and starts a segmentation.

    Args:
        method_titles: The text of each of the pipeline's methods, in the order of display.
        model_tooltip: Describes the model directories that the pipeline accepts.
    """

    def __init__(
        self,
        controller: CaseController,
        widgets: WidgetRegistry,
        method_titles: Mapping[StrEnum, str],
        model_tooltip: str,
    ) -> None:
        super().__init__(controller)
        self._run_button = widgets.claim("runButton")
        self._method_box = widgets.claim("methodBox")
        self._model_path = widgets.claim("modelPath")
        self._all_frames_box = widgets.claim("wholeCineBox")
        self._methods: list[StrEnum | None] = [None, *method_titles]
        self._method_box.addItems([_("Best that the model has"), *method_titles.values()])
        self._model_path.filters = ctk.ctkPathLineEdit.Dirs
        self._model_path.toolTip = model_tooltip
        self.connect_click(self._run_button, self._start_segmentation)
        self.connect_signal(self._model_path, "currentPathChanged(QString)", self._apply_options)
        self.connect_signal(self._method_box, "activated(int)", self._apply_options)
        controller.options_restored.connect(self._show_options)

    @override
    def refresh(self) -> None:
        case = self.controller.case
        self._all_frames_box.visible = case is not None and case.cine is not None
        self._run_button.text = _("Segment again") if self.result else _("Segment")
        self._run_button.enabled = self.jobs.is_idle and case is not None and self.controller.has_valid_markups

    def _start_segmentation(self) -> None:
        self._apply_options()
        self.controller.start_segmentation(all_frames=self._all_frames_box.checked)

    def _apply_options(self) -> None:
        changes: dict[str, Any] = {
            "method": self._methods[self._method_box.currentIndex],
            "model": self._model_path.currentPath,
        }
        self.controller.set_options(replace(self.controller.options, **changes))

    def _show_options(self) -> None:
        options = self.controller.options
        # The method comes first, since setting the path calls `_apply_options`.
        self._method_box.currentIndex = self._methods.index(options.method)
        self._model_path.currentPath = str(options.model or "")

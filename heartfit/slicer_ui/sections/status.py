"""The progress bar, the Cancel button and the message line."""

from typing import override

from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import ERROR_STYLE, WidgetRegistry


class StatusSection(Section):
    """Displays the state of the controller's job."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._progress_box = widgets.claim("progressBox")
        self._cancel_button = widgets.claim("cancelButton")
        self._message_label = widgets.claim("messageLabel")
        self.connect_click(self._cancel_button, controller.cancel_job)
        self.jobs.message_changed.connect(self._show_message)
        self._show_message("", is_error=False)

    @override
    def refresh(self) -> None:
        self._progress_box.visible = not self.jobs.is_idle
        self._cancel_button.enabled = self.jobs.is_cancelable

    def _show_message(self, text: str, is_error: bool) -> None:
        self._message_label.text = text
        self._message_label.styleSheet = ERROR_STYLE if is_error else ""
        self._message_label.visible = bool(text)

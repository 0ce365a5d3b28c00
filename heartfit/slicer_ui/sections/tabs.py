"""The tabs, of which only the first applies to a scan without a result."""

from typing import override

from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry

SEGMENT_TAB_INDEX = 0
REVIEW_TAB_INDEX = 1


class TabSection(Section):
    """Selects the Review tab for a new result, and the Segment tab while there is no result."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._tab_widget = widgets.claim("tabWidget")
        controller.presentation_requested.connect(self._select_review_tab)

    @override
    def refresh(self) -> None:
        if self.result is None:
            self._tab_widget.currentIndex = SEGMENT_TAB_INDEX
        self._enable_result_tabs()

    def _enable_result_tabs(self) -> None:
        for index in range(REVIEW_TAB_INDEX, self._tab_widget.count):
            self._tab_widget.setTabEnabled(index, self.result is not None)

    def _select_review_tab(self) -> None:
        if self.result is not None:
            self._enable_result_tabs()
            self._tab_widget.currentIndex = REVIEW_TAB_INDEX

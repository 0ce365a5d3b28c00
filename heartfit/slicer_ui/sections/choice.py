"""A list that selects the value of one option of a pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from typing import Any

from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry


class ChoiceSection(Section):
    """Binds the option `parameter` to the combo box that is named like it, such as `baseBox`.

    Args:
        titles: The text of each value. The first is the default, and is displayed for any value that is not listed.
    """

    def __init__(
        self, controller: CaseController, widgets: WidgetRegistry, parameter: str, titles: Mapping[StrEnum | None, str]
    ) -> None:
        super().__init__(controller)
        self._parameter = parameter
        self._values = list(titles)
        self._box = widgets.claim(f"{parameter}Box")
        self._box.addItems(list(titles.values()))
        self.connect_signal(self._box, "activated(int)", self._apply_choice)
        controller.options_restored.connect(self._show_choice)

    def _apply_choice(self) -> None:
        changes: dict[str, Any] = {self._parameter: self._values[self._box.currentIndex]}
        self.controller.set_options(replace(self.controller.options, **changes))

    def _show_choice(self) -> None:
        value = getattr(self.controller.options, self._parameter)
        self._box.currentIndex = self._values.index(value) if value in self._values else 0

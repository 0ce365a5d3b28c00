"""Hands out the widgets of a panel's .ui files, each to one owner."""

from enum import StrEnum
from pathlib import Path
from typing import Any

import slicer

type Widget = Any

ERROR_STYLE = "QLabel { color: #5c1410; background: #fde3e0; border-radius: 3px; padding: 5px; }"
WITHHELD_STYLE = "QLabel { color: #4d3800; background: #fff3cd; border-radius: 3px; padding: 5px; }"
SECTION_UI_DIRECTORY = Path(__file__).with_name("sections")


class Slot(StrEnum):
    """The containers in panel.ui that receive the sections' own .ui files."""

    SETUP = "setupSlot"
    ADVANCED = "advancedSlot"
    QUESTIONS = "questionsSlot"
    REVIEW = "reviewSlot"
    CORRECT = "correctSlot"
    VALUES = "valuesSlot"
    FINISH = "finishSlot"


class WidgetRegistry:
    """The descendants of `root`, by object name.

    Attributes:
        root: The panel's top widget, which is the parent of its dialogs.
    """

    def __init__(self, root: Widget) -> None:
        self.root = root
        self._unclaimed_widgets: dict[str, Widget] = vars(slicer.util.childWidgetVariables(root))
        self._slots = {slot: self.claim(slot) for slot in Slot}

    def load(self, name: str, slot: Slot) -> None:
        """Append the form in sections/`name`.ui to `slot`, and register its widgets."""
        form = slicer.util.loadUI(str(SECTION_UI_DIRECTORY / f"{name}.ui"))
        self._slots[slot].layout().addWidget(form)
        self._unclaimed_widgets |= vars(slicer.util.childWidgetVariables(form))

    def claim(self, name: str) -> Widget:
        """Return a widget. Each can be claimed once, so that no two sections control the same one."""
        if name not in self._unclaimed_widgets:
            raise LookupError(f"The widget '{name}' does not exist, or has already been claimed.")
        return self._unclaimed_widgets.pop(name)

"""Modal dialogs. Each function returns None if the user cancels."""

from collections.abc import Sequence
from pathlib import Path

import qt

from heartfit.slicer_ui.widgets import Widget


def ask_directory(parent: Widget, title: str) -> Path | None:
    return _convert_to_path(qt.QFileDialog.getExistingDirectory(parent, title))


def ask_input_file(parent: Widget, title: str, name_filter: str = "") -> Path | None:
    return _convert_to_path(qt.QFileDialog.getOpenFileName(parent, title, "", name_filter))


def ask_output_file(parent: Widget, title: str, default_name: str, name_filter: str) -> Path | None:
    """The dialog asks before it returns an existing file."""
    return _convert_to_path(qt.QFileDialog.getSaveFileName(parent, title, default_name, name_filter))


def ask_item_index(parent: Widget, prompt: str, items: Sequence[str]) -> int | None:
    """Let the user select one of `items`, which must be distinct."""
    dialog = qt.QInputDialog(parent)
    dialog.setLabelText(prompt)
    dialog.setComboBoxItems(list(items))
    return items.index(dialog.textValue()) if dialog.exec_() else None


def _convert_to_path(text: str) -> Path | None:
    return Path(text) if text else None

"""The base class of the sections, and the input helpers that several of them use."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

import qt
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from heartfit.errors import InputError
from heartfit.io.decimals import parse_decimal
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.job_controller import Action
from heartfit.slicer_ui.scene.case import Case
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.widgets import Widget


def parse_typed_number(text: str) -> float | None:
    """Parse an unsigned number with a decimal point or comma; None for an empty field.

    Numbers are typed into line edits, since a spin box drops the separator that its locale lacks and reads 3,5 as 35.
    """
    number_text = text.strip()
    if not number_text:
        return None
    if not re.fullmatch(r"\d+[.,]?\d*|[.,]\d+", number_text):
        raise InputError(_("'{text}' is not a number. Type one without its unit, such as 2.5.").format(text=text))
    return parse_decimal(number_text)


def find_unused_directory(directory: Path, stem: str) -> Path:
    """Return `directory` if it is empty, and otherwise the first of `stem`-1, `stem`-2, ... that it lacks."""
    if not any(directory.glob("*")):
        return directory
    candidates = (directory / f"{stem}-{number}" for number in itertools.count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


class Section(VTKObservationMixin):
    """Owns a group of a panel's widgets. Sections are refreshed in the order of their construction."""

    def __init__(self, controller: CaseController) -> None:
        super().__init__()
        self.controller = controller
        self.jobs = controller.jobs
        self._observed_nodes: dict[Callable[..., None], Node | None] = {}
        controller.refresh_requested.connect(self.refresh)
        controller.release_requested.connect(self.release_nodes)

    @property
    def case(self) -> Case:
        """The open case. Raises `InputError` if there is none."""
        return self.controller.require_case()

    @property
    def result(self) -> Result | None:
        return self.controller.result

    def refresh(self) -> None:
        """Update the widgets from the state. It runs for every frame of a playing cine, so it must be fast."""

    def release_nodes(self) -> None:
        """Stop observing and editing nodes: the case is closed, its result is replaced, or the module is exited."""
        self.removeObservers()
        self._observed_nodes.clear()

    def connect_signal(self, widget: Widget, signature: str, action: Action) -> None:
        """Run `action` when the user causes a Qt signal, but not when `refresh` does."""

        def slot() -> None:
            if not self.controller.is_refreshing:
                self.controller.run_action(action)

        widget.connect(signature, slot)

    def connect_click(self, button: Widget, action: Action) -> None:
        self.connect_signal(button, "clicked()", action)

    def connect_key(self, widget: Widget, key: str, action: Action) -> None:
        """Run `action` for a key pressed outside of text fields, while `widget` is visible and enabled."""
        self.connect_signal(qt.QShortcut(qt.QKeySequence(key), widget), "activated()", action)

    def observe_node(self, node: Node | None, events: tuple[int, ...], method: Callable[..., None]) -> bool:
        """Make `method` observe `events` of `node` alone, or nothing if `node` is None.

        Returns:
            Whether `method` observed another node before.
        """
        if self._observed_nodes.get(method) is node:
            return False
        self.removeObservers(method)
        self._observed_nodes[method] = node
        if node is not None:
            for event in events:
                self.addObserver(node, event, method)
        return True

    def on_node_modified(self, *_event: object) -> None:
        """An observer that schedules a refresh."""
        self.controller.schedule_refresh()

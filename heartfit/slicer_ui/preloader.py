"""Spreads slow imports over the event loop. A thread would race with the imports of a user's script."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from heartfit.slicer_ui.worker_client.background import create_single_shot_timer

# Leaves time to paint the window between two imports.
INTERVAL_MS = 10


class ModulePreloader:
    """Imports one of `module_names` per timer event, in order, and then calls `on_finished`."""

    def __init__(self, module_names: Sequence[str], on_finished: Callable[[], object] = lambda: None) -> None:
        self._module_names = module_names
        self._on_finished = on_finished
        self._timer = create_single_shot_timer(self._import_next_module)

    def start(self) -> None:
        self._timer.start(INTERVAL_MS)

    def stop(self) -> None:
        self._timer.stop()

    def _import_next_module(self) -> None:
        if name := next((name for name in self._module_names if name not in sys.modules), None):
            import_module(name)
            self.start()
        else:
            self._on_finished()

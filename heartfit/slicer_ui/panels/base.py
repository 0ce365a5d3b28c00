"""The panel that both modules extend: it loads the .ui files, and creates the controller and the sections."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import slicer

from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.logic import SegmentationLogic
from heartfit.slicer_ui.preloader import ModulePreloader
from heartfit.slicer_ui.scene import views
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.sections.cohort import CohortSection
from heartfit.slicer_ui.sections.editing import EditingSection
from heartfit.slicer_ui.sections.exports import ExportSection
from heartfit.slicer_ui.sections.files import FileSection
from heartfit.slicer_ui.sections.playback import PlaybackSection
from heartfit.slicer_ui.sections.review import ReviewSection
from heartfit.slicer_ui.sections.sign_off import SignOffSection
from heartfit.slicer_ui.sections.status import StatusSection
from heartfit.slicer_ui.sections.tabs import TabSection
from heartfit.slicer_ui.widgets import Slot, WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer
from heartfit.slicer_ui.worker_client.jobs import get_worker_client


class Panel:
    """A module's user interface.

    Args:
        logic: The module's logic.
        layout: The layout of the module's widget.
        get_resource_path: Resolves a path within the module's Resources directory.

    Attributes:
        section_forms: The slot of each of the sections' .ui files, by file stem, in the order of display.
        preloaded_modules: Slow imports that are deferred until first use. They are loaded, one at a time, once the
            panel is displayed.
        widget: The top widget.
    """

    section_forms: ClassVar[Mapping[str, Slot]]
    preloaded_modules: ClassVar[tuple[str, ...]] = ("heartfit.io.seg_nrrd", "heartfit.api.results")

    def __init__(self, logic: SegmentationLogic, layout: Any, get_resource_path: Callable[[str], str]) -> None:
        self.get_resource_path = get_resource_path
        self.widget = slicer.util.loadUI(str(Path(__file__).with_name("panel.ui")))
        layout.addWidget(self.widget)
        widgets = WidgetRegistry(self.widget)
        for name, slot in self.section_forms.items():
            widgets.load(name, slot)
        self._preloader = ModulePreloader(self.preloaded_modules)
        self._zoom_timer = create_single_shot_timer(views.repeat_zooms)
        views.view_zoomed.connect(self._schedule_zooms)

        self.controller = CaseController(logic, widgets.claim("volumeSelector"))
        self.sections: list[Section] = [
            StatusSection(self.controller, widgets),
            TabSection(self.controller, widgets),
            ReviewSection(self.controller, widgets),
            EditingSection(self.controller, widgets),
            FileSection(self.controller, widgets),
            ExportSection(self.controller, widgets),
            SignOffSection(self.controller, widgets),
            CohortSection(self.controller, widgets),
            PlaybackSection(self.controller, widgets),
            *self.create_sections(widgets),
        ]

    def create_sections(self, widgets: WidgetRegistry) -> list[Section]:
        """Create the module's own sections."""
        raise NotImplementedError

    def enter(self) -> None:
        get_worker_client().prestart_process()
        self._preloader.start()
        self.controller.enter()

    def exit(self) -> None:
        self.controller.exit()

    def cleanup(self) -> None:
        self.controller.cleanup()
        views.view_zoomed.disconnect(self._schedule_zooms)
        get_worker_client().stop_if_idle()

    def _schedule_zooms(self) -> None:
        self._zoom_timer.start(0)

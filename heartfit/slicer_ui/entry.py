"""What the two module files share. Slicer imports it at every start, so it imports nothing slow."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget

from heartfit.options import ScanType
from heartfit.slicer_ui.preloader import ModulePreloader
from heartfit.slicer_ui.scene import layouts

if TYPE_CHECKING:
    from heartfit.slicer_ui.logic import SegmentationLogic
    from heartfit.slicer_ui.panels.base import Panel
    from heartfit.slicer_ui.scene.nodes import Node

# What a panel imports, divided into steps that each block the window for a fraction of a second.
PANEL_DEPENDENCIES = (
    # scipy imports the first two.
    "numpy.testing",
    "numpy.f2py",
    "scipy.linalg",
    "scipy.ndimage",
    "scipy.spatial",
    "SimpleITK",
    "heartfit.result.result",
    "heartfit.measurement.measurements",
    "heartfit.myocardium.model",
    "heartfit.myocardium.pins",
    "heartfit.slicer_ui.controller",
    "heartfit.slicer_ui.panels.base",
)


def register_module(module: Any, sample_name: str, scan_type: ScanType) -> None:
    """Set the metadata that both modules share, and register a synthetic scan of `scan_type` with Sample Data."""
    import SampleData

    module.parent.categories = [translate("qSlicerAbstractCoreModule", "Cardiac")]
    module.parent.dependencies = ["SampleData", "Segmentations", "Sequences", "Markups", "Terminologies"]
    module.parent.contributors = ["HeartFit contributors"]
    module.parent.acknowledgementText = _("The data behind the models are credited in heartfit/models/LICENSE.md.")
    slicer.app.connect("startupCompleted()", layouts.register_layouts)
    slicer.app.connect("startupCompleted()", load_terminology)
    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="HeartFit",
        sampleName=sample_name,
        # Sample Data requires a URI and a file name. Nothing is downloaded.
        uris=f"heartfit:{sample_name}",
        fileNames=sample_name,
        nodeNames=sample_name,
        thumbnailFileName=module.resourcePath(f"Icons/{module.moduleName}.svg"),
        customDownloader=lambda _source: load_sample(sample_name, scan_type),
    )


def load_terminology() -> None:
    """Load the two codes for myocardium, which Slicer's own lists lack and its terminology dialog needs."""
    slicer.app.moduleLogic("Terminologies").LoadTerminologyFromFile(str(Path(__file__).with_name("terminology.json")))


def load_sample(
    name: str, scan_type: ScanType, on_loaded: Callable[["Node", Mapping[str, Any]], object] | None = None
) -> None:
    """Generate a synthetic scan in the worker process, and show it. Returns at once.

    Args:
        name: The name of the new volume.
        scan_type: Selects the short-axis or the whole-heart phantom.
        on_loaded: Receives the volume, and the phantom's "scan", "labels" and, for a stack, "landmarks".
    """
    from heartfit.slicer_ui.scene import views, volumes
    from heartfit.slicer_ui.worker_client.jobs import WorkerJob, get_worker_client
    from heartfit.worker.protocol import Task, format_error_message

    is_stack = scan_type is ScanType.STACK

    def on_success(sample: Mapping[str, Any]) -> None:
        volume = volumes.add_scan(sample["scan"], name)
        views.show_scan(volume, sample["scan"].grid, as_stack=is_stack)
        if on_loaded is not None:
            on_loaded(volume, sample)

    def on_failure(error: Exception) -> None:
        slicer.util.errorDisplay(format_error_message(error))

    task = Task.GENERATE_SHORT_AXIS_SAMPLE if is_stack else Task.GENERATE_WHOLE_HEART_SAMPLE
    get_worker_client().submit(WorkerJob(task, {}, on_success, on_failure))


class PanelWidget(ScriptedLoadableModuleWidget):
    """Creates a module's panel once `PANEL_DEPENDENCIES` are imported, and forwards Slicer's life-cycle calls to it."""

    _panel: "Panel | None" = None

    @property
    def panel(self) -> "Panel":
        """The panel. If a script asks before the imports have finished, it is created at once."""
        return self._ensure_panel()

    @property
    def logic(self) -> "SegmentationLogic":
        """`slicer.util.getModuleLogic` reads this attribute."""
        return self.panel.controller.logic

    def create_panel(self) -> "Panel":
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        # A module that is added by drag and drop never receives `startupCompleted`.
        layouts.register_layouts()
        load_terminology()
        self._placeholder = qt.QLabel(_("Loading…"))
        self.layout.addWidget(self._placeholder)
        self._preloader = ModulePreloader(PANEL_DEPENDENCIES, self._ensure_panel)
        self._preloader.start()

    def enter(self) -> None:
        if self._panel is not None:
            self._panel.enter()

    def exit(self) -> None:
        if self._panel is not None:
            self._panel.exit()

    def cleanup(self) -> None:
        self._preloader.stop()
        if self._panel is not None:
            self._panel.cleanup()

    def _ensure_panel(self) -> "Panel":
        if self._panel is None:
            self._preloader.stop()
            self._panel = self.create_panel()
            self._placeholder.visible = False
            if self.parent.isEntered:
                self._panel.enter()
        return self._panel

"""Starts the host, and loads, enters and reloads modules as Slicer does."""

import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from xml.etree import ElementTree

import slicer
from PIL import Image, ImageQt
from PySide6 import QtUiTools, QtWidgets

from Testing.slicer_ui.host import ctk, qt, scripted, strict, widgets

HAS_VIEWS = importlib.util.find_spec("trame_slicer") is not None
if HAS_VIEWS:
    from trame_slicer.core import SlicerApp

    from Testing.slicer_ui.host.views import Layout
else:
    from Testing.slicer_ui.host.viewless import Layout, SlicerApp

ROOT = Path(__file__).parents[3]
PANEL_PIXELS = 470
PANEL_HEIGHT_PIXELS = 800
# Qt propagates a change of size through one nested layout per pass of its event loop.
LAYOUT_PASS_COUNT = 8


def install_substitute_modules():
    """Register the Slicer modules that the wheels lack, so that `heartfit.slicer_ui` can be imported."""

    def install_module(name, source, members):
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update({member: getattr(source, member) for member in members})

    install_module("qt", qt, [name for name in vars(qt) if re.fullmatch(r"Qt|Q[A-Z]\w+", name)])
    install_module("ctk", ctk, [name for name in vars(ctk) if name.startswith("ctk")])
    install_module("SampleData", scripted, ["SampleDataLogic"])
    install_module("slicer.i18n", scripted, ["tr", "translate"])
    install_module("slicer.ScriptedLoadableModule", scripted, [name for name in vars(scripted) if "Loadable" in name])


class Host:
    """The application. Only one can exist in a process.

    Attributes:
        core: trame-slicer's application, with the scene and the module logics.
        layout: The views.
        modules: The scripted modules, by name.
        widgets: The module widgets that have been set up, by module name.
        questions: The texts of the confirmation dialogs that were opened.
    """

    def __init__(self):
        self._application = QtWidgets.QApplication(["host", "-platform", "offscreen"])
        self.core = SlicerApp()
        missing_logics = (
            slicer.vtkSlicerSequencesLogic,
            slicer.vtkSlicerCamerasModuleLogic,
            slicer.vtkSlicerPlotsLogic,
        )
        self._logics = [self.core.register_module_logic(logic()) for logic in missing_logics]
        self.core.scene.RegisterNodeClass(slicer.vtkMRMLColorLegendDisplayNode())
        self.layout = Layout(self.core)
        self.modules = {}
        self.widgets = {}
        self.questions = []
        self._current_module = None
        self._patch_slicer_namespace()
        for path in ROOT.glob("*/*.py"):
            if path.stem == path.parent.name:
                module_class = getattr(_import_file(path), path.stem)
                self.modules[path.stem] = module_class(widgets.qSlicerScriptedLoadableModule())
        slicer.app.native.startupCompleted.emit()

    def get_module_widget(self, name):
        """Return a module's widget, which is set up on first use."""
        if name not in self.widgets:
            parent = widgets.qSlicerScriptedLoadableModuleWidget()
            parent.native.setLayout(QtWidgets.QVBoxLayout())
            parent.native.setFixedSize(PANEL_PIXELS, PANEL_HEIGHT_PIXELS)
            parent.native.show()
            self._set_up_widget(name, parent)
        return self.widgets[name]

    def select_module(self, name):
        """Exit the current module and enter `name`. None selects a module that is not HeartFit's."""
        if name == self._current_module:
            return
        if self._current_module is not None:
            self.widgets[self._current_module].parent.isEntered = False
            self.widgets[self._current_module].exit()
        self._current_module = name
        if name is not None:
            self.get_module_widget(name).parent.isEntered = True
            self.get_module_widget(name).enter()

    def reload_module(self, name):
        """Reload like `slicer.util.reloadScriptedModule`, which does not enter the module again."""
        old_widget = self.widgets[name]
        _import_file(Path(sys.modules[name].__file__))
        for child in old_widget.parent.native.children():
            if child.isWidgetType():
                child.hide()
        old_widget.cleanup()
        self._set_up_widget(name, old_widget.parent)

    def take_screenshot(self):
        """Return an image of the current module's panel beside the views."""
        for _ in range(LAYOUT_PASS_COUNT):
            self._application.processEvents()
        frame = self.widgets[self._current_module].parent.native
        panel = ImageQt.fromqpixmap(frame.grab())
        views = self.layout.take_screenshot()
        image = Image.new("RGB", (panel.width + views.width, max(panel.height, views.height)), "#efefef")
        image.paste(panel)
        image.paste(views, (panel.width, 0))
        return image

    def clean_up_widgets(self):
        for widget in self.widgets.values():
            widget.cleanup()

    def _set_up_widget(self, name, parent):
        self.widgets[name] = getattr(sys.modules[name], f"{name}Widget")(parent)
        self.widgets[name].setup()

    def _answer_confirmation(self, text):
        self.questions.append(text)
        return qt.answers.popleft()

    def _patch_slicer_namespace(self):
        slicer.mrmlScene = self.core.scene
        slicer.app = widgets.qSlicerApplication(self.core.app_logic)
        slicer.qMRMLSegmentEditorWidget = widgets.qMRMLSegmentEditorWidget
        slicer.qSlicerWebWidget = widgets.qSlicerWebWidget
        # The rest of Base/Python/slicer/util.py is real.
        slicer.util.loadUI = _load_ui
        slicer.util.childWidgetVariables = _get_child_widgets
        slicer.util.selectModule = self.select_module
        slicer.util.getModuleWidget = self.get_module_widget
        slicer.util.confirmYesNoDisplay = self._answer_confirmation
        slicer.util.errorDisplay = lambda text: strict.errors.append(AssertionError(text))


class _UiLoader(QtUiTools.QUiLoader):
    def createWidget(self, class_name, parent=None, name=""):
        if class_name.startswith("Q"):
            return super().createWidget(class_name, parent, name)
        widget = getattr(ctk if class_name.startswith("ctk") else widgets, class_name).native_class(parent)
        widget.setObjectName(name)
        return widget


def _import_file(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    sys.modules[path.stem] = module
    spec.loader.exec_module(module)
    return module


def _load_ui(path):
    root = _UiLoader().load(path)
    # Qt would silently create a dynamic property for a misspelled name.
    for element in ElementTree.parse(path).find("widget").iterfind(".//widget"):
        widget = root.findChild(QtWidgets.QWidget, element.get("name"))
        for entry in element.iterfind("property"):
            assert widget.metaObject().indexOfProperty(entry.get("name")) >= 0, entry.get("name")
    return strict.wrap(root)


def _get_child_widgets(widget):
    children = widget.native.findChildren(QtWidgets.QWidget)
    return SimpleNamespace(**{child.objectName(): strict.wrap(child) for child in children if child.objectName()})

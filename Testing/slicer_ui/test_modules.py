import ast
import subprocess
import sys

import pytest
import slicer

from heartfit.slicer_ui.self_tests import wait_until
from heartfit.slicer_ui.widgets import WidgetRegistry
from Testing.slicer_ui.host.application import ROOT
from Testing.slicer_ui.host.scripted import SampleDataLogic

MODULE_NAMES = ["MedialMyocardium", "WholeHeartSeg"]
UI_DIRECTORY = ROOT / "heartfit" / "slicer_ui"


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_self_test_passes(host, name):
    assert host.modules[name].parent.categories == ["Cardiac"]
    getattr(sys.modules[name], f"{name}Test")().runTest()


def test_sample_data_is_generated_without_download(host):
    assert len(SampleDataLogic.downloaders) == len(MODULE_NAMES)
    for name, load in SampleDataLogic.downloaders.items():
        load(None)
        wait_until(lambda name=name: host.core.scene.GetFirstNodeByName(name))
        assert host.core.scene.GetFirstNodeByName(name).GetImageData().GetScalarRange()[1] > 0


def iterate_ast_nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def list_imported_modules(path):
    """Return every dotted name that a file imports, also under TYPE_CHECKING and inside functions."""
    names = []
    for node in iterate_ast_nodes(path):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_scene_package_does_not_import_qt():
    paths = list(UI_DIRECTORY.glob("scene/*.py"))
    assert paths
    for path in paths:
        assert not {name.partition(".")[0] for name in list_imported_modules(path)} & {"qt", "ctk"}, path


def test_sections_import_no_panel_and_no_other_section():
    paths = list(UI_DIRECTORY.glob("sections/*.py"))
    assert paths
    for path in paths:
        for name in list_imported_modules(path):
            if name.startswith(("heartfit.slicer_ui.panels", "heartfit.slicer_ui.sections")):
                assert name.startswith("heartfit.slicer_ui.sections.base."), path


def test_translated_texts_are_literals():
    for path in [*UI_DIRECTORY.rglob("*.py"), *(ROOT / name / f"{name}.py" for name in MODULE_NAMES)]:
        for node in iterate_ast_nodes(path):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_":
                assert isinstance(node.args[0], ast.Constant), f"{path}:{node.lineno}"


def test_module_files_defer_slow_imports():
    """Slicer imports them at every start."""
    script = f"""
import runpy, sys
from Testing.slicer_ui.host.application import install_substitute_modules
install_substitute_modules()
preloaded = set(sys.modules)
for name in {MODULE_NAMES}:
    runpy.run_path(f"{{name}}/{{name}}.py")
imported = set(sys.modules) - preloaded
slow = [name for name in imported if name.startswith(("scipy", "SimpleITK", "heartfit.result", "heartfit.io"))]
assert not slow, slow
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_module_opens_before_its_imports_and_then_enters_panel(user, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    monkeypatch.setattr("heartfit.slicer_ui.entry.PANEL_DEPENDENCIES", ("colorsys",))
    user.host.reload_module(user.module_name)
    module_widget = user.host.get_module_widget(user.module_name)
    assert "colorsys" not in sys.modules
    wait_until(lambda: module_widget._panel)
    assert "colorsys" in sys.modules
    assert user.controller.is_entered


def test_widget_registry_hands_out_each_widget_once(user):
    widgets = WidgetRegistry(user.panel.widget)
    assert widgets.claim("runButton").native is user.get_widget("runButton")
    with pytest.raises(LookupError, match="runButton"):
        widgets.claim("runButton")


def test_host_is_as_strict_as_pythonqt(user):
    button = user.widgets.runButton
    with pytest.raises(TypeError):
        button.text()
    for misuse in (
        lambda: button.isChecked,
        lambda: setattr(button, "undeclared", 1),
        lambda: button.connect("click()", id),
    ):
        with pytest.raises(AttributeError):
            misuse()


def test_setup_loads_terminology_after_drag_and_drop(user, monkeypatch):
    """Slicer has then already emitted `startupCompleted`."""
    logic = slicer.vtkSlicerTerminologiesModuleLogic()
    get_module_logic = slicer.app.native.moduleLogic
    monkeypatch.setattr(
        slicer.app.native, "moduleLogic", lambda name: logic if name == "Terminologies" else get_module_logic(name)
    )
    user.host.reload_module(user.module_name)
    assert logic.GetNumberOfCategoriesInTerminology("Segmentation category and type - HeartFit") == 1

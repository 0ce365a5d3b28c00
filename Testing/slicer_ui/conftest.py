"""These tests run in the headless host. Where it cannot run, they are skipped with the reason."""

import ctypes.util
import importlib.util
import re
import sys
import traceback
from dataclasses import replace

import numpy as np
import pytest

from heartfit.api.segmentation import segment_myocardium, segment_whole_heart
from heartfit.image.scan import Scan
from heartfit.myocardium.phantom import generate_phantom
from heartfit.whole_heart.phantom import generate_heart_phantom

PYTHON_PACKAGES = {"slicer": "trame-slicer[standalone]", "PySide6": "PySide6-Essentials"}
DEBIAN_PACKAGES = {
    "EGL": "libegl1 libgl1-mesa-dri",
    "GL": "libgl1",
    "xkbcommon": "libxkbcommon0",
    "dbus-1": "libdbus-1-3",
    "fontconfig": "libfontconfig1",
}
MISSING_PACKAGES = [package for module, package in PYTHON_PACKAGES.items() if not importlib.util.find_spec(module)]
if sys.platform == "linux":
    MISSING_PACKAGES += [
        package for library, package in DEBIAN_PACKAGES.items() if not ctypes.util.find_library(library)
    ]
if not MISSING_PACKAGES:
    from Testing.slicer_ui.host import qt, strict
    from Testing.slicer_ui.host.application import Host, install_substitute_modules

    install_substitute_modules()


def _skip_test():
    pytest.skip(f"the Slicer tests need these packages: {' '.join(MISSING_PACKAGES)}")


class _SkippedModule(pytest.File):
    """Holds one test that skips. With no test at all, pytest would report a failure."""

    def collect(self):
        yield pytest.Function.from_parent(self, name="all", callobj=_skip_test)


def pytest_pycollect_makemodule(module_path, parent):
    return _SkippedModule.from_parent(parent, path=module_path) if MISSING_PACKAGES else None


@pytest.fixture(scope="package")
def application():
    application = Host()
    yield application
    application.clean_up_widgets()


@pytest.fixture
def host(application, monkeypatch, capfd):
    """An empty scene. The test fails if a slot or an observer raises, or if VTK or MRML reports an error."""
    monkeypatch.setattr(sys, "excepthook", lambda _kind, error, _trace: strict.errors.append(error))
    yield application
    application.core.scene.Clear()
    # The hierarchy survives Clear, and the host has no plugin logic to remove the items of a loaded scene.
    for hierarchy in list(application.core.scene.GetNodesByClass("vtkMRMLSubjectHierarchyNode")):
        application.core.scene.RemoveNode(hierarchy)
    application.select_module(None)
    application.questions.clear()
    sys.modules["slicer"].app.native.dicomDatabase().headers.clear()
    errors = list(strict.errors)
    unused_answers = list(qt.answers)
    output = "".join(capfd.readouterr())
    strict.errors.clear()
    qt.answers.clear()
    assert not errors, "".join(traceback.format_exception(errors[0]))
    assert not unused_answers, "an expected dialog did not open"
    # Slicer itself logs the error about "Reformat" whenever it loads a scene with an oblique view.
    assert not [error for error in re.findall(r"ERROR: In .*\n.*", output) if not error.endswith("name: Reformat")]


@pytest.fixture
def user(host):
    """A user in the MedialMyocardium module."""
    from Testing.slicer_ui.user import User

    return User(host, "MedialMyocardium")


@pytest.fixture
def phantom_case(user, phantom_scan, phantom_result):
    """The short-axis phantom and its result, open in the panel."""
    user.load_scan(phantom_scan, phantom_result)


@pytest.fixture(scope="session")
def phantom_scan(phantom):
    return Scan(phantom.voxels[None], phantom.grid, oriented=True)


@pytest.fixture(scope="session")
def cine_scan(priors, phantom):
    """Its heart is largest in frame 0 and smallest in frame 2."""
    frames = [
        generate_phantom(replace(priors, template=priors.template * [scale, scale, 1, 1])).voxels
        for scale in (1, 0.92, 0.84)
    ]
    return Scan(np.array(frames), phantom.grid, oriented=True, frame_times_ms=(0.0, 150.0, 300.0))


@pytest.fixture(scope="session")
def cine_result(cine_scan, phantom):
    return segment_myocardium(cine_scan, phantom.landmarks)


@pytest.fixture(scope="session")
def heart_phantom():
    return generate_heart_phantom(step_mm=2.5)


@pytest.fixture(scope="session")
def heart_scan(heart_phantom):
    return Scan(heart_phantom.voxels[None], heart_phantom.grid, oriented=True)


@pytest.fixture(scope="session")
def heart_result(heart_scan):
    return segment_whole_heart(heart_scan)

"""Substitutes for trame-slicer, which does not support every `slicer-core` release. A test that needs a view skips."""

from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import pytest
import slicer
from vtkmodules.vtkCommonCore import vtkCollection, vtkOutputWindow


class SlicerApp:
    """The scene and the module logics."""

    def __init__(self):
        # The tests look for errors in this window's format.
        output_window = vtkOutputWindow()
        output_window.SetDisplayModeToAlwaysStdErr()
        vtkOutputWindow.SetInstance(output_window)
        self.scene = slicer.vtkMRMLScene()
        # A saved sequence is unpacked in the cache directory.
        self._cache_directory = TemporaryDirectory()
        self._remote_io_logic = slicer.vtkMRMLRemoteIOLogic()
        self._remote_io_logic.GetCacheManager().SetRemoteCacheDirectory(self._cache_directory.name)
        self._remote_io_logic.SetMRMLScene(self.scene)
        self._remote_io_logic.AddDataIOToScene()
        self.app_logic = slicer.vtkSlicerApplicationLogic()
        self.app_logic.SetMRMLScene(self.scene)
        self.app_logic.SetSliceLogics(vtkCollection())
        self.app_logic.SetViewLogics(vtkCollection())
        self.app_logic.GetColorLogic().SetMRMLScene(self.scene)
        self.app_logic.GetColorLogic().AddDefaultColorNodes()
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene, True)
        self._logics = []
        self.terminologies_logic = self.register_module_logic(slicer.vtkSlicerTerminologiesModuleLogic())
        for logic_class in (
            slicer.vtkSlicerMarkupsLogic,
            slicer.vtkSlicerVolumesLogic,
            slicer.vtkSlicerSegmentationsModuleLogic,
            slicer.vtkSlicerSubjectHierarchyModuleLogic,
        ):
            self.register_module_logic(logic_class())
        self.io_manager = self

    def register_module_logic(self, logic):
        name = type(logic).__name__.removeprefix("vtkSlicer").removesuffix("Logic").removesuffix("Module")
        logic.SetMRMLApplicationLogic(self.app_logic)
        logic.SetMRMLScene(self.scene)
        self.app_logic.SetModuleLogic(name, logic)
        self._logics.append(logic)
        return logic

    def load_scene(self, path):
        if path.suffix == ".mrml":
            self.scene.SetURL(str(path))
            return self.scene.Import(None)
        with TemporaryDirectory() as directory, ZipFile(path) as archive:
            archive.extractall(directory)
            return self.load_scene(next(Path(directory).rglob("*.mrml")))


class Layout:
    """Creates the view nodes of the current layout, but no views."""

    def __init__(self, app):
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(app.scene)
        self._logic.GetLayoutNode().SetViewArrangement(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)

    def render_view(self, *_arguments):
        pytest.skip("needs views, which trame-slicer provides")

    send_mouse_events = take_screenshot = render_view

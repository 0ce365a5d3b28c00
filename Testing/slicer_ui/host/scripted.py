"""The Python that Slicer ships and the wheels do not: the modules' base classes, translation and Sample Data."""

import sys
import unittest
from pathlib import Path


def _get_resource_path(module_name, filename):
    return str(Path(sys.modules[module_name].__file__).parent / "Resources" / filename)


class ScriptedLoadableModule:
    """Base/Python/slicer/ScriptedLoadableModule.py, as are the next three classes."""

    def __init__(self, parent):
        self.parent, self.moduleName = parent, type(self).__name__

    def resourcePath(self, filename):
        return _get_resource_path(self.moduleName, filename)


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()
        self.moduleName = type(self).__name__.removesuffix("Widget")

    def setup(self):
        """Slicer adds its developer tools here."""

    def resourcePath(self, filename):
        return _get_resource_path(self.moduleName, filename)


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        self.moduleName = type(self).__name__.removesuffix("Logic")


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        sys.modules["slicer"].app.processEvents()


def tr(text):
    """Base/Python/slicer/i18n.py, as is `translate`."""
    return text


def translate(context, text):
    return text


class SampleDataLogic:
    """Modules/Scripted/SampleData/SampleData.py, which requires `uris`."""

    downloaders = {}  # noqa: RUF012

    @classmethod
    def registerCustomSampleDataSource(
        cls, *, category, sampleName, uris, fileNames, nodeNames, thumbnailFileName, customDownloader
    ):
        assert Path(thumbnailFileName).is_file()
        cls.downloaders[sampleName] = customDownloader

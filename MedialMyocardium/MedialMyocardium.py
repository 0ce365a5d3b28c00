"""The Slicer module for short-axis segmentation.

Slicer imports this file at every start, so slow imports are deferred. Keep it ASCII: drag and drop reads it in the
default encoding.
"""

import sys
from pathlib import Path

from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

# Installed, the package is beside this file. In a clone it is in the parent directory, which Slicer does not search.
_REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
if (_REPOSITORY_ROOT / "heartfit").is_dir() and str(_REPOSITORY_ROOT) not in sys.path:
    sys.path.append(str(_REPOSITORY_ROOT))

from heartfit.errors import LandmarkError  # noqa: E402
from heartfit.options import BaseConvention, MyocardiumOptions  # noqa: E402
from heartfit.slicer_ui import entry  # noqa: E402
from heartfit.slicer_ui.logic import SegmentationLogic  # noqa: E402


class MedialMyocardium(ScriptedLoadableModule):
    def __init__(self, parent):
        super().__init__(parent)
        parent.title = _("Medial Myocardium")
        parent.helpText = _(
            "Segments both ventricles in short-axis MRI, and measures volumes, mass and wall thickness. "
            "Choose a scan and press Segment. Then review the result, correct it where needed, and export it."
        )
        entry.register_module(self, sample_name="SyntheticShortAxis", scan_type=MyocardiumOptions.scan_type)


class MedialMyocardiumLogic(SegmentationLogic):
    """Segments both ventricles in a short-axis volume node, or in the sequence whose proxy it is.

    Example:
        options = MyocardiumOptions(frame=0)
        output = MedialMyocardiumLogic().segment(volume_node, options)
    """

    case_kind = "MedialMyocardium"
    options_class = MyocardiumOptions
    choice_parameters = ("method", "base", "papillary")

    def get_conventions(self, result):
        """Return `base` and `papillary`; nothing unless this module's pipeline made `result`."""
        if result.pipeline is not MyocardiumOptions.pipeline:
            return {}
        has_planes = any(frame.valve_planes for frame in result.frames)
        return {"base": BaseConvention.PLANE if has_planes else BaseConvention.SLICES, "papillary": result.papillary}

    def read_markups(self, case):
        """Return the six `landmarks`, or nothing if none is placed, in which case the pipeline detects them."""
        import numpy as np

        from heartfit.geometry.landmarks import LANDMARK_NAMES
        from heartfit.slicer_ui.scene import points
        from heartfit.slicer_ui.scene.case import LANDMARKS_ROLE

        positions = points.read_landmarks(case.get_node(LANDMARKS_ROLE))
        is_placed = np.isfinite(positions[:, 0])
        if not is_placed.any():
            return {}
        if not is_placed.all():
            message = _("'{name}' is not placed. Place it, or clear all landmarks.")
            raise LandmarkError(message.format(name=LANDMARK_NAMES[is_placed.argmin()]))
        return {"landmarks": positions}


class MedialMyocardiumWidget(entry.PanelWidget):
    def create_panel(self):
        from heartfit.slicer_ui.panels.myocardium import MyocardiumPanel

        return MyocardiumPanel(MedialMyocardiumLogic(), self.layout, self.resourcePath)


class MedialMyocardiumTest(ScriptedLoadableModuleTest):
    def runTest(self):
        from heartfit.slicer_ui.self_tests import run_myocardium_self_test

        run_myocardium_self_test(self)

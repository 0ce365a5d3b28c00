"""The Slicer module for whole-heart segmentation.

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

from heartfit.options import WholeHeartOptions  # noqa: E402
from heartfit.slicer_ui import entry  # noqa: E402
from heartfit.slicer_ui.logic import SegmentationLogic  # noqa: E402


class WholeHeartSeg(ScriptedLoadableModule):
    def __init__(self, parent):
        super().__init__(parent)
        parent.title = _("Whole Heart Segmentation")
        parent.helpText = _(
            "Segments the four chambers, the LV myocardium and the great vessels in a 3D CT or MRI. "
            "Choose a scan and press Segment. Then review the result, correct it where needed, and export it."
        )
        entry.register_module(self, sample_name="SyntheticWholeHeart", scan_type=WholeHeartOptions.scan_type)


class WholeHeartSegLogic(SegmentationLogic):
    """Segments the whole heart in a 3D or 4D CT or MRI volume node.

    Example:
        options = WholeHeartOptions(method="mesh")
        output = WholeHeartSegLogic().segment(volume_node, options)
    """

    case_kind = "WholeHeartSeg"
    options_class = WholeHeartOptions

    def read_markups(self, case):
        """Return `point` or `box` from the case's marker, or nothing if it has none."""
        from heartfit.slicer_ui.scene import points

        return points.read_marker(case.marker, case.volume)


class WholeHeartSegWidget(entry.PanelWidget):
    def create_panel(self):
        from heartfit.slicer_ui.panels.whole_heart import WholeHeartPanel

        return WholeHeartPanel(WholeHeartSegLogic(), self.layout, self.resourcePath)


class WholeHeartSegTest(ScriptedLoadableModuleTest):
    def runTest(self):
        from heartfit.slicer_ui.self_tests import run_whole_heart_self_test

        run_whole_heart_self_test(self)

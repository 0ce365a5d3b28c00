"""Displays a model for printing."""

from slicer.i18n import tr as _

from heartfit.geometry.mesh import Mesh
from heartfit.report.print_preview import MATERIAL
from heartfit.slicer_ui.scene import surfaces
from heartfit.slicer_ui.scene.drawing import MODEL_CLASS
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.scene.outputs import OutputNodes

PREVIEW_ROLE = "printPreview"


def show_print_preview(outputs: OutputNodes, mesh: Mesh) -> None:
    """Display an LPS mesh in 3D views, and its outline in slice views."""
    model = outputs.ensure_node(PREVIEW_ROLE, MODEL_CLASS, _("model for printing"), _style_preview)
    model.SetAndObservePolyData(surfaces.build_ras_polydata(mesh))


def _style_preview(model: Node) -> None:
    """A preview is temporary, so it is not saved with the scene."""
    model.SetSaveWithScene(False)
    surfaces.style_structure(model, MATERIAL)
    model.GetDisplayNode().SetSaveWithScene(False)

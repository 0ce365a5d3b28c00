"""Draws the main view's plane as a line in the views that cross it.

Slicer's own intersection lines need a common view group, in which a jump would move a long-axis view off its cine.
"""

from collections.abc import Sequence

import numpy as np
from slicer.i18n import tr as _

from heartfit.geometry.mesh import Mesh
from heartfit.slicer_ui.scene import surfaces, views
from heartfit.slicer_ui.scene.drawing import MODEL_CLASS
from heartfit.slicer_ui.scene.outputs import OutputNodes

SLICE_LINE_ROLE = "sliceLine"
SQUARE_CORNERS_MM = 400 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
SQUARE_TRIANGLES = np.array([[0, 1, 2], [0, 2, 3]])


def show_slice_line(outputs: OutputNodes, view_names: Sequence[str]) -> None:
    """Show the line in the slice views `view_names`, or hide it if there are none."""
    corners = views.locate_main_view_points(outputs.volume, SQUARE_CORNERS_MM)
    view_ids = views.get_view_ids(view_names)
    if corners is None or not view_ids:
        outputs.set_visible(SLICE_LINE_ROLE, False)
        return
    model = outputs.ensure_node(SLICE_LINE_ROLE, MODEL_CLASS, _("current slice"), surfaces.style_slice_line)
    model.SetAndObservePolyData(surfaces.build_ras_polydata(Mesh(corners, SQUARE_TRIANGLES)))
    views.restrict_to_views(model.GetDisplayNode(), view_ids)
    outputs.set_visible(SLICE_LINE_ROLE, True)

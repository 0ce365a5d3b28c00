"""Displays the counted fraction of each slice that a valve plane cuts."""

import numpy as np
from slicer.i18n import tr as _

from heartfit.geometry.grid import Grid
from heartfit.result.basal_fractions import compute_slice_fractions
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.slicer_ui.scene import points, views
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.scene.outputs import OutputNodes
from heartfit.structures import LV, get_structure

VALVE_PLANES_ROLE = "valvePlanes"
FRACTIONS_ROLE = "basalFractions"

FRACTION_TEXT_PERCENT = 3.0
# A text extends up and to the right of its point.
TEXT_HEIGHT_MM = 24


def show_fractions(outputs: OutputNodes, frame: Frame | None, grid: Grid) -> None:
    """Write the counted percentage beside each cavity, on the slices that a plane cuts. If `frame` is None, hide it."""
    annotations = _locate_fractions(frame, grid) if frame else []
    if annotations:
        node = outputs.ensure_node(FRACTIONS_ROLE, points.POINT_LIST_CLASS, _("basal fractions"), _style_fractions)
        points.write_points(node, annotations)
    outputs.set_visible(FRACTIONS_ROLE, bool(annotations))


def _locate_fractions(frame: Frame, grid: Grid) -> list[tuple[str, np.ndarray]]:
    """Return each text with its (3,) position in its slice: below the labels for the LV, and above for the RV."""
    if not isinstance(frame.state, MedialFitState):
        return []
    corner = [span.start for span in frame.bounding_box]
    slice_axis = frame.state.parameters.slice_axis
    screen_axes = views.compute_screen_axes(grid, slice_axis)
    annotations = []
    for label, fractions in compute_slice_fractions(frame, grid).items():
        indices = np.argwhere(frame.labels[frame.bounding_box]) + corner
        for slice_index, fraction in fractions.items():
            if (percent := round(100 * fraction)) == 100:
                continue
            slice_points = grid.to_world(indices[indices[:, slice_axis] == slice_index])
            center = slice_points.mean(axis=0)
            right_mm, up_mm = screen_axes @ (slice_points - center).T
            offset_mm = (0, up_mm.min() - TEXT_HEIGHT_MM) if label == LV.label else (right_mm.min(), up_mm.max())
            text = _("{name} counts\n{percent} %").format(name=get_structure(label).key.upper(), percent=percent)
            annotations.append((text, center + np.array(offset_mm) @ screen_axes))
    return annotations


def _style_fractions(node: Node) -> None:
    points.style_annotations(node, points.PIN_COLOR)
    node.GetDisplayNode().SetGlyphScale(0)
    node.GetDisplayNode().SetTextScale(FRACTION_TEXT_PERCENT)

"""Displays one cross section of a whole heart as an editable line or closed curve, and turns the views to it."""

import numpy as np
import slicer
from slicer.i18n import tr as _

from heartfit.geometry.arrays import normalize_vectors
from heartfit.measurement.cross_sections import CrossSection
from heartfit.measurement.sites import SITE_DEFINITIONS, get_site_title
from heartfit.report.cross_sections import ADJUSTED_COLOR, compute_screen_axes
from heartfit.result.adjustments import Site
from heartfit.slicer_ui.scene import points, space, views
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.scene.outputs import OutputNodes

LINE_ROLE = "crossSectionLine"
CURVE_ROLE = "crossSectionCurve"

AUTOMATIC_COLOR = (255, 255, 255)
FIELD_OF_VIEW_DIAMETERS = 2.5
GLYPH_PERCENT = 1.8


def ensure_markup(outputs: OutputNodes, site: Site) -> Node:
    """Return the case's line or curve node, whichever measures `site`, creating it if needed."""
    if SITE_DEFINITIONS[site].is_line:
        return outputs.ensure_node(LINE_ROLE, "vtkMRMLMarkupsLineNode", _("diameter"), _style_markup)
    return outputs.ensure_node(CURVE_ROLE, "vtkMRMLMarkupsClosedCurveNode", _("outline"), _style_markup)


def write_markup(node: Node, site: Site, section: CrossSection | None) -> None:
    """Give the node the site's name and the section's points; no points if `section` is None."""
    node.SetName(get_site_title(site))
    color = ADJUSTED_COLOR if section and section.is_adjusted else AUTOMATIC_COLOR
    node.GetDisplayNode().SetSelectedColor(*(channel / 255 for channel in color))
    if section is None:
        node.RemoveAllControlPoints()
    else:
        slicer.util.updateMarkupsControlPointsFromArray(node, section.points * space.LPS_TO_RAS)


def show_only_markup(outputs: OutputNodes, node: Node | None) -> None:
    """Show `node`, and hide the case's other line or curve."""
    for role in (LINE_ROLE, CURVE_ROLE):
        outputs.set_visible(role, outputs.get_node(role) is node)


def show_cross_section(volume: Node, section: CrossSection) -> None:
    """Show the section's plane in the main view, and two planes along the flow in the side views.

    The first side view contains a diameter's line, so that the line can be moved along the vessel there.
    """
    right, down = compute_screen_axes(section.normal)
    across = normalize_vectors(section.points[0] - section.points.mean(axis=0))
    across = normalize_vectors(across - section.normal * (across @ section.normal))
    planes = [(right, -down), (across, section.normal), (np.cross(section.normal, across), section.normal)]
    size_mm = FIELD_OF_VIEW_DIAMETERS * section.longest_diameter_mm
    for view_name, screen_axes in zip(views.ALL_VIEWS, planes, strict=True):
        views.set_slice_view(view_name, volume, section.points.mean(axis=0), np.array(screen_axes), size_mm)


def _style_markup(node: Node) -> None:
    """The result stores the points, so the node is not saved with the scene."""
    points.style_annotations(node, points.PIN_COLOR)
    node.SetLocked(False)
    display = node.GetDisplayNode()
    display.SetGlyphScale(GLYPH_PERCENT)
    display.SetVisibility3D(True)
    display.SetOccludedVisibility(True)
    display.SetFillVisibility(False)

"""Displays a result's long-axis views with their contours and valve hinges.

Each view is translated by its breath-hold correction, so that it agrees with the stack and the model's outlines.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from slicer.i18n import tr as _

from heartfit.errors import InputError
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.result.long_axis import LongAxisView
from heartfit.slicer_ui.scene import layouts, points, views, volumes
from heartfit.slicer_ui.scene.case import Case
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.structures import STRUCTURES

# Each view's nodes have these roles, followed by the view's type.
IMAGE_ROLE_PREFIX = "longAxisImage"
LABELS_ROLE_PREFIX = "longAxisLabels"
HINGES_ROLE_PREFIX = "longAxisHinges"
COLOR_TABLE_ROLE = "longAxisColors"

HINGE_COLOR = (1.0, 1.0, 0.0)
CONTOUR_PIXELS = 1
# The field of view relative to the extent of the labels over the cycle.
MARGIN_FACTOR = 1.15
# A click lies exactly in its view's plane.
PLANE_TOLERANCE_MM = 2.0


def write_views(case: Case, long_axis_views: Sequence[LongAxisView]) -> None:
    """Fill each view's image and label nodes with its nearest frame to each frame of the stack."""
    color_table = case.ensure_node(COLOR_TABLE_ROLE, "vtkMRMLColorTableNode", _("structure colors"), _style_color_table)
    style_labels = partial(_style_labels, color_table=color_table)
    for view in long_axis_views:
        frame_indices = range(min(len(view.frame_positions), case.cine.frame_count if case.cine else 1))
        image_role, labels_role = IMAGE_ROLE_PREFIX + view.view_type, LABELS_ROLE_PREFIX + view.view_type
        case.ensure_node(image_role, volumes.VOLUME_CLASS, view.view_type, _style_image)
        case.ensure_node(labels_role, "vtkMRMLLabelMapVolumeNode", f"{view.view_type} {_('labels')}", style_labels)
        for role, frames in ((image_role, view.images), (labels_role, view.labels)):
            for node, frame_index in zip(case.iter_frame_nodes(role, frame_indices), frame_indices, strict=True):
                volumes.set_voxels(node, frames[view.find_view_frame(frame_index), None], _get_aligned_grid(view))
    if case.cine:
        case.cine.update_proxies()


def position_views(case: Case, long_axis_views: Sequence[LongAxisView]) -> None:
    """Show what `write_views` wrote in the first views of `layouts.LONG_AXIS_LAYOUT`: zoomed, with the apex down."""
    for view_name, view in zip(layouts.get_grid_view_names(len(long_axis_views)), long_axis_views, strict=True):
        grid = _get_aligned_grid(view)
        down, right = normalize_vectors(grid.steps[1:])
        is_labeled = view.labels.any(axis=0)
        pixels = np.argwhere(is_labeled if is_labeled.any() else ~is_labeled)
        center = grid.to_world(np.array([0, *(pixels.min(axis=0) + pixels.max(axis=0)) / 2]))
        size_mm = MARGIN_FACTOR * view.pixel_mm * np.ptp(pixels, axis=0)[::-1]
        image = case.get_node(IMAGE_ROLE_PREFIX + view.view_type)
        views.set_slice_view(view_name, image, center, np.array([right, -down]), size_mm)
        views.set_view_label(view_name, view.view_type.display_name)
        views.show_label_outlines(view_name, case.get_node(LABELS_ROLE_PREFIX + view.view_type))


def show_contours(long_axis_views: Sequence[LongAxisView], visible: bool) -> None:
    """Show or hide the contours of the views that `position_views` positioned."""
    for view_name in layouts.get_grid_view_names(len(long_axis_views)):
        if composite := views.get_composite_node(view_name):
            composite.SetLabelOpacity(float(visible))


def show_hinges(case: Case, long_axis_views: Sequence[LongAxisView], visible: bool) -> None:
    """Show or hide the hinges of the displayed frame, each in its own view."""
    for view_name, view in zip(layouts.get_grid_view_names(len(long_axis_views)), long_axis_views, strict=True):
        role = HINGES_ROLE_PREFIX + view.view_type
        slice_node = views.get_slice_node(view_name)
        is_shown = visible and slice_node is not None and case.frame_index < len(view.frame_positions)
        if is_shown:
            style = partial(_style_hinges, slice_node=slice_node)
            node = case.ensure_node(role, points.POINT_LIST_CLASS, f"{view.view_type} {_('hinges')}", style)
            view_frame_index = view.find_view_frame(case.frame_index)
            named_points = [
                (valve, position + view.translation_mm)
                for valve, positions in view.hinges.items()
                for position in positions[view_frame_index]
            ]
            points.write_points(node, named_points)
        case.set_visible(role, is_shown)


def find_clicked_view(long_axis_views: Sequence[LongAxisView], positions: np.ndarray) -> LongAxisView:
    """Return the view whose displayed plane contains all (N, 3) `positions`, or raise `InputError`."""

    def compute_distance_mm(view: LongAxisView) -> float:
        grid = _get_aligned_grid(view)
        return np.abs(grid.to_index(positions)[:, 0]).max() * grid.spacing[0]

    view = min(long_axis_views, key=compute_distance_mm)
    if compute_distance_mm(view) > PLANE_TOLERANCE_MM:
        raise InputError(_("The two hinges are not in one long-axis view. Click both in the same view."))
    return view


def style_clicked_hinges(node: Node) -> None:
    """Initialize a new point list for the user's clicks."""
    points.style_annotations(node, points.PIN_COLOR)
    node.SetLocked(False)
    node.GetDisplayNode().SetPointLabelsVisibility(False)


def _get_aligned_grid(view: LongAxisView) -> Grid:
    return replace(view.grid, origin=view.grid.origin + view.translation_mm)


def _style_image(volume: Node) -> None:
    volume.CreateDefaultDisplayNodes()
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevelMinMax(0, 255)


def _style_labels(volume: Node, color_table: Node) -> None:
    volume.CreateDefaultDisplayNodes()
    volume.GetDisplayNode().SetAndObserveColorNodeID(color_table.GetID())
    volume.GetDisplayNode().SetSliceIntersectionThickness(CONTOUR_PIXELS)


def _style_color_table(color_table: Node) -> None:
    color_table.SetTypeToUser()
    color_table.SetNumberOfColors(1 + max(structure.label for structure in STRUCTURES))
    color_table.SetColor(0, "Background", 0, 0, 0, 0)
    for structure in STRUCTURES:
        color_table.SetColor(structure.label, structure.name, *(channel / 255 for channel in structure.color), 1)


def _style_hinges(node: Node, slice_node: Node) -> None:
    points.style_annotations(node, HINGE_COLOR)
    node.GetDisplayNode().SetPointLabelsVisibility(False)
    node.GetDisplayNode().AddViewNodeID(slice_node.GetID())

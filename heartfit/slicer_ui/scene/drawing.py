"""The segmentation and model nodes that display a result. The role of a structure's model is the structure's key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from slicer.i18n import tr as _
from vtkmodules.vtkCommonDataModel import vtkPolyData

from heartfit.geometry.mesh import Mesh
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.slicer_ui.scene import nodes, segments, staging, surfaces, views
from heartfit.slicer_ui.scene.outputs import OutputNodes
from heartfit.slicer_ui.scene.surfaces import ASSUMED_THICKNESS_ROLE, MEDIAL_ROLES, THICKNESS_ROLE
from heartfit.slicer_ui.scene.valve_planes import VALVE_PLANES_ROLE
from heartfit.structures import Structure

SEGMENTATION_CLASS = "vtkMRMLSegmentationNode"
MODEL_CLASS = "vtkMRMLModelNode"

LABELS_ROLE = "labels"
INITIAL_MODEL_ROLE = "start"
COLOR_TABLE_ROLE = "colours"


@dataclass(frozen=True)
class DisplayOptions:
    """What the views show.

    Attributes:
        labels: The filled labels, in slice views.
        outlines: The structures' outlines and the valve planes, in slice views.
        thickness: The thickness map instead of the surfaces, in 3D views.
        cross_view_names: The slice views that cut across a stack. The labels are steps there, so the surfaces draw the
            outlines. In all other views the labels do.
    """

    labels: bool = False
    outlines: bool = True
    thickness: bool = False
    cross_view_names: tuple[str, ...] = ()


def show_frames(outputs: OutputNodes, result: Result, frames: Sequence[Frame]) -> None:
    """Write the labels and surfaces of `frames` to the output nodes, creating those that are missing."""
    frame_indices = [frame.index for frame in frames]
    polydata_by_frame = [staging.build_frame_polydata(frame) for frame in frames]

    style = partial(segments.style_segmentation, volume=outputs.volume)
    outputs.ensure_node(LABELS_ROLE, SEGMENTATION_CLASS, _("segmentation"), style)
    for node, frame in zip(outputs.iter_frame_nodes(LABELS_ROLE, frame_indices, editable=True), frames, strict=True):
        is_new_node = not node.GetSegmentation().GetNumberOfSegments()
        segments.write_labels(node, frame, result.grid, result.structures)
        if is_new_node:
            segments.write_user_segments(node, result.get_user_segments(frame.index), result.grid)

    for structure in result.structures:
        if any(structure.key in frame.surfaces for frame in frames):
            style = partial(surfaces.style_structure, structure=structure)
            outputs.ensure_node(structure.key, MODEL_CLASS, structure.name, style)
    if any(frame.medial for frame in frames):
        _ensure_thickness_models(outputs)
    if any(frame.valve_planes for frame in frames):
        outputs.ensure_node(VALVE_PLANES_ROLE, MODEL_CLASS, _("valve planes"), surfaces.style_valve_planes)
        for frame, polydata in zip(frames, polydata_by_frame, strict=True):
            polydata[VALVE_PLANES_ROLE] = staging.build_valve_polydata(frame, result.grid)
    model_roles = [*(structure.key for structure in result.structures), *MEDIAL_ROLES, VALVE_PLANES_ROLE]
    for role in filter(outputs.get_node, model_roles):
        for node, polydata in zip(outputs.iter_frame_nodes(role, frame_indices), polydata_by_frame, strict=True):
            node.SetAndObservePolyData(polydata.get(role, vtkPolyData()))


def show_initial_model(outputs: OutputNodes, meshes: Mapping[str, Mesh]) -> None:
    """Outline the model that the landmarks initialize. If `meshes` is empty, hide it."""
    if meshes or outputs.get_node(INITIAL_MODEL_ROLE):
        model = outputs.ensure_node(INITIAL_MODEL_ROLE, MODEL_CLASS, _("starting model"), surfaces.style_initial_model)
        model.SetAndObservePolyData(surfaces.build_merged_polydata(meshes))
        model.SetDisplayVisibility(bool(meshes))


def apply_display_options(
    outputs: OutputNodes, structures: Sequence[Structure], options: DisplayOptions, is_outdated: bool
) -> None:
    """Set the visibility of the output nodes.

    A surface is hidden if its segment is. If the surfaces are outdated by an edit, the labels draw all outlines.
    """
    segmentation_node = outputs.get_node(LABELS_ROLE)
    hidden_keys = segments.get_hidden_segment_ids(segmentation_node)
    cross_view_ids = [] if is_outdated else views.get_view_ids(options.cross_view_names)
    view_ids = [node.GetID() for node in nodes.get_nodes_by_class("vtkMRMLAbstractViewNode")]
    three_d_view_ids = [node.GetID() for node in nodes.get_nodes_by_class("vtkMRMLViewNode")]
    label_view_ids = [view_id for view_id in view_ids if view_id not in cross_view_ids]
    segmentation_node.SetDisplayVisibility(True)
    display = segmentation_node.GetDisplayNode()
    display.SetVisibility2DFill(options.labels)
    display.SetVisibility2DOutline(options.outlines)
    display.SetSliceIntersectionThickness(surfaces.OUTLINE_PIXELS)
    views.restrict_to_views(display, label_view_ids if cross_view_ids and not options.labels else [])
    for structure in structures:
        if model := outputs.get_node(structure.key):
            model.SetDisplayVisibility(structure.key not in hidden_keys)
            model.GetDisplayNode().SetVisibility2D(options.outlines and bool(cross_view_ids))
            views.restrict_to_views(model.GetDisplayNode(), three_d_view_ids + cross_view_ids if cross_view_ids else [])
            model.GetDisplayNode().SetVisibility3D(not options.thickness)
    for role in MEDIAL_ROLES:
        outputs.set_visible(role, options.thickness)
    outputs.set_visible(VALVE_PLANES_ROLE, options.outlines)


def _ensure_thickness_models(outputs: OutputNodes) -> None:
    color_table = outputs.ensure_node(
        COLOR_TABLE_ROLE, "vtkMRMLColorTableNode", _("thickness colours"), surfaces.style_color_table
    )
    style = partial(surfaces.style_thickness, color_table=color_table, title=_("Wall (mm)"))
    outputs.ensure_node(THICKNESS_ROLE, MODEL_CLASS, _("wall thickness"), style)
    outputs.ensure_node(
        ASSUMED_THICKNESS_ROLE, MODEL_CLASS, _("wall of assumed thickness"), surfaces.style_assumed_thickness
    )

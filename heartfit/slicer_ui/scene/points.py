"""Landmarks, pins and the heart marker as markups nodes. Positions are LPS mm in the volume's local coordinates.

A landmark index refers to `LANDMARK_NAMES`. A control point index refers to a markups node, whose order may differ.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import slicer

from heartfit.geometry.landmarks import LANDMARK_NAMES
from heartfit.result.corrections import Pin
from heartfit.slicer_ui.scene import space
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.structures import LV, LV_WALL, RV

POINT_LIST_CLASS = "vtkMRMLMarkupsFiducialNode"
ROI_CLASS = "vtkMRMLMarkupsROINode"

LANDMARK_COLOR = (1.0, 0.85, 0.3)
PIN_COLOR = (1.0, 1.0, 1.0)
GLYPH_PERCENT = 2.2
TEXT_PERCENT = 2.6
# A point that was moved by less was only clicked.
MIN_DRAG_MM = 0.5
# The control point label of a pin, by the label value of its boundary.
PIN_NAMES: Mapping[int, str] = {LV.label: "LV", LV_WALL.label: "Epi", RV.label: "RV"}

_MARKUPS = slicer.vtkMRMLMarkupsNode
# Fired when a change is complete.
CHANGE_EVENTS = (_MARKUPS.PointPositionDefinedEvent, _MARKUPS.PointEndInteractionEvent, _MARKUPS.PointRemovedEvent)
# Also fired throughout a drag.
POINT_EVENTS = (*CHANGE_EVENTS, _MARKUPS.PointPositionUndefinedEvent, _MARKUPS.PointModifiedEvent)


def style_landmarks(node: Node) -> None:
    """Initialize a new point list with the six landmarks, unplaced."""
    for name in LANDMARK_NAMES:
        node.UnsetNthControlPointPosition(node.AddControlPoint([0, 0, 0], name))
    node.SetFixedNumberOfControlPoints(True)
    _style_point_list(node, LANDMARK_COLOR)


def style_pins(node: Node) -> None:
    """Initialize a new point list for pins."""
    node.SetControlPointLabelFormat(PIN_NAMES[LV.label])
    _style_point_list(node, PIN_COLOR)


def style_annotations(node: Node, color: tuple[float, ...]) -> None:
    """Initialize a new point list that is derived from the result, so is neither edited nor saved."""
    node.SetLocked(True)
    node.SetSaveWithScene(False)
    _style_point_list(node, color)
    node.GetDisplayNode().SetSaveWithScene(False)


def get_control_point_index(node: Node, landmark_index: int) -> int:
    """Find a landmark by name, because users can reorder the points. A renamed point keeps its default index."""
    point_index = node.GetControlPointIndexByLabel(LANDMARK_NAMES[landmark_index])
    return point_index if point_index >= 0 else landmark_index


def read_landmarks(node: Node | None) -> np.ndarray:
    """Return the (6, 3) landmarks, with NaN for those that are not placed."""
    landmarks = np.full((len(LANDMARK_NAMES), 3), np.nan)
    if node is not None:
        for landmark_index in range(len(landmarks)):
            point_index = get_control_point_index(node, landmark_index)
            if _is_placed(node, point_index):
                landmarks[landmark_index] = _get_position(node, point_index)
    return landmarks


def write_landmarks(node: Node, landmarks: np.ndarray) -> None:
    """Set the (6, 3) landmarks. A row with NaN becomes unplaced."""
    with slicer.util.NodeModify(node):
        for landmark_index, position in enumerate(landmarks):
            point_index = get_control_point_index(node, landmark_index)
            if np.isfinite(position).all():
                node.SetNthControlPointPosition(point_index, *(position * space.LPS_TO_RAS))
            else:
                node.UnsetNthControlPointPosition(point_index)


def place_landmark(node: Node, landmark_index: int) -> None:
    """Make the next click place this landmark, even if it was placed, and further clicks the missing ones."""
    stop_placing(node)
    point_index = get_control_point_index(node, landmark_index)
    node.UnsetNthControlPointPosition(point_index)
    node.SetControlPointPlacementStartIndex(point_index)
    start_placing(node, persistent=True)


def get_next_landmark_index(node: Node) -> int:
    """Return the landmark that the next click places, or 0 if all are placed."""
    point_indices = [get_control_point_index(node, index) for index in range(len(LANDMARK_NAMES))]
    unplaced_indices = [index for index in point_indices if not _is_placed(node, index)]
    if not unplaced_indices:
        return 0
    # Slicer searches from the start index, and wraps around.
    start_index = node.GetControlPointPlacementStartIndex()
    later_indices = [index for index in unplaced_indices if index >= start_index]
    return point_indices.index(min(later_indices or unplaced_indices))


def place_pin(node: Node, label: int) -> None:
    """Make each click place a pin on the boundary of `label`, a key of `PIN_NAMES`."""
    stop_placing(node)
    node.SetControlPointLabelFormat(PIN_NAMES[label])
    start_placing(node, persistent=True)


def read_pins(node: Node) -> tuple[Pin, ...]:
    """Return the placed points whose names are in `PIN_NAMES`."""
    labels_by_name = {name: label for label, name in PIN_NAMES.items()}
    return tuple(
        Pin(labels_by_name[name], tuple(_get_position(node, index).tolist()))
        for index in range(node.GetNumberOfControlPoints())
        if _is_placed(node, index) and (name := node.GetNthControlPointLabel(index)) in labels_by_name
    )


def write_pins(node: Node, pins: Sequence[Pin]) -> None:
    """Replace the node's control points by `pins`."""
    write_points(node, [(PIN_NAMES[pin.label], np.array(pin.point)) for pin in pins])


def write_points(node: Node, named_points: Sequence[tuple[str, np.ndarray]]) -> None:
    """Replace the node's control points by pairs of a name and a (3,) position."""
    with slicer.util.NodeModify(node):
        node.RemoveAllControlPoints()
        for name, position in named_points:
            node.AddControlPoint(list(position * space.LPS_TO_RAS), name)


def read_points(node: Node) -> np.ndarray:
    """Return the (N, 3) positions of the placed points."""
    indices = [index for index in range(node.GetNumberOfControlPoints()) if _is_placed(node, index)]
    return np.reshape([_get_position(node, index) for index in indices], (-1, 3))


def read_marker(marker: Node | None, volume: Node) -> dict[str, np.ndarray]:
    """Convert the heart marker to a keyword of `WholeHeartOptions`.

    Returns:
        "point": (3,) for a point list's first placed point, or "box": (2, 3) for opposite corners of an ROI's
        bounding box. Empty if nothing is placed.
    """
    if marker is None or not marker.GetNumberOfDefinedControlPoints():
        return {}
    if not marker.IsA(ROI_CLASS):
        index = marker.GetNthControlPointIndexByPositionStatus(0, marker.PositionDefined)
        return {"point": space.from_world(volume, np.array(marker.GetNthControlPointPositionWorld(index)))}
    bounds = [0.0] * 6
    marker.GetRASBounds(bounds)
    corners_ras = np.stack(np.meshgrid(*np.reshape(bounds, (3, 2))), axis=-1).reshape(-1, 3)
    corners = space.from_world(volume, corners_ras)
    return {"box": np.array([corners.min(axis=0), corners.max(axis=0)])}


def start_placing(node: Node, persistent: bool = False) -> None:
    """Enter place mode for `node`. Unless `persistent`, it ends after one point."""
    selection = _get_selection_node()
    selection.SetReferenceActivePlaceNodeClassName(node.GetClassName())
    selection.SetActivePlaceNodeID(node.GetID())
    interaction = get_interaction_node()
    interaction.SetPlaceModePersistence(persistent)
    interaction.SetCurrentInteractionMode(interaction.Place)


def stop_placing(node: Node | None) -> None:
    """Leave place mode, if it is active for `node`."""
    if is_placing(node):
        get_interaction_node().SwitchToViewTransformMode()


def is_placing(node: Node | None) -> bool:
    """Return whether the next click places a point of `node`."""
    return node is not None and is_any_placing() and _get_selection_node().GetActivePlaceNodeID() == node.GetID()


def is_any_placing() -> bool:
    """Return whether the next click places a point."""
    interaction = get_interaction_node()
    return interaction.GetCurrentInteractionMode() == interaction.Place


def get_interaction_node() -> Node:
    """Return the node that holds the mouse mode."""
    return slicer.app.applicationLogic().GetInteractionNode()


def _get_selection_node() -> Node:
    return slicer.app.applicationLogic().GetSelectionNode()


def _style_point_list(node: Node, color: tuple[float, ...]) -> None:
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetSelectedColor(*color)
    display.SetGlyphScale(GLYPH_PERCENT)
    display.SetTextScale(TEXT_PERCENT)
    display.SetVisibility3D(False)


def _is_placed(node: Node, point_index: int) -> bool:
    exists = point_index < node.GetNumberOfControlPoints()
    return exists and node.GetNthControlPointPositionStatus(point_index) == node.PositionDefined


def _get_position(node: Node, point_index: int) -> np.ndarray:
    return np.array(node.GetNthControlPointPosition(point_index)) * space.LPS_TO_RAS

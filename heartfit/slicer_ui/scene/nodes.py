"""Operations on MRML nodes of any class."""

import base64
from typing import Any

import slicer

from heartfit.errors import StoredDataError
from heartfit.io.serialization import deserialize, serialize

# Slicer's classes have no type stubs.
type Node = Any


def add_node(class_name: str, name: str) -> Node:
    """Add a node to the scene. `name` gets a suffix if it is in use. A placement of points keeps its node."""
    logic = slicer.app.applicationLogic()
    selection, interaction = logic.GetSelectionNode(), logic.GetInteractionNode()
    is_placing = interaction.GetCurrentInteractionMode() == interaction.Place
    place_class_name, place_node_id = selection.GetActivePlaceNodeClassName(), selection.GetActivePlaceNodeID()
    node = slicer.mrmlScene.AddNewNodeByClass(class_name, slicer.mrmlScene.GetUniqueNameByString(name))
    if is_placing and selection.GetActivePlaceNodeID() != place_node_id:
        # Slicer makes each new markups node the active one.
        selection.SetReferenceActivePlaceNodeClassName(place_class_name)
        selection.SetActivePlaceNodeID(place_node_id)
    return node


def remove_node(node: Node | None) -> None:
    """Remove a node from the scene, with its display and storage nodes."""
    if node is None:
        return
    dependents = [
        node.GetNthNodeReference(role, index)
        for role in ("display", "storage")
        for index in range(node.GetNumberOfNodeReferences(role))
    ]
    for candidate in (node, *dependents):
        if candidate is not None and slicer.mrmlScene.IsNodePresent(candidate):
            slicer.mrmlScene.RemoveNode(candidate)


def get_nodes_by_class(class_name: str) -> list[Node]:
    """Return the scene's nodes of a class or its subclasses."""
    scene = slicer.mrmlScene
    return [scene.GetNthNodeByClass(index, class_name) for index in range(scene.GetNumberOfNodesByClass(class_name))]


def serialize_to_text(value: object) -> str:
    """Serialize a value as one line of Base64, which a node attribute or a text node can store."""
    return base64.b64encode(serialize(value, compress=True)).decode("ascii")


def deserialize_from_text(text: str) -> Any:
    """Invert `serialize_to_text`. Raises `StoredDataError` if `text` is damaged or has a newer format."""
    try:
        content = base64.b64decode(text)
    except ValueError as error:
        raise StoredDataError("The saved fit is damaged. Run the segmentation again.") from error
    return deserialize(content)

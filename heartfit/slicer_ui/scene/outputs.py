"""The nodes that belong to one scan. A hidden case node references the scan and each output by a role.

Saved scenes store the role and attribute strings of this package, so they must not change.
"""

from collections.abc import Callable, Iterable, Iterator

import slicer

from heartfit.slicer_ui.scene import nodes, volumes
from heartfit.slicer_ui.scene.cines import SEQUENCE_CLASS, Cine
from heartfit.slicer_ui.scene.nodes import Node

CASE_CLASS = "vtkMRMLScriptedModuleNode"
KIND_ATTRIBUTE = "HeartFit.Case"

# The roles of the inputs. Every other role is an output.
VOLUME_ROLE = "volume"
MARKER_ROLE = "marker"
# In a cine, a role references a proxy node, and the role with this suffix references its sequence.
SEQUENCE_ROLE_SUFFIX = "Frames"


class OutputNodes:
    """The output nodes of one module for one volume.

    Attributes:
        volume: The scan's node; for a cine, its proxy.
        node: The case node.
        cine: None if the volume is not a proxy.
    """

    def __init__(self, kind: str, volume: Node) -> None:
        """Find the case node that the module `kind` has for `volume`, or add one."""
        self.volume = volume
        self.node = _ensure_case_node(kind, volume)
        self.cine = Cine.from_volume(volume)

    @property
    def name(self) -> str:
        """The scan's name. A proxy's own name may change with the frame."""
        return self.volume.GetAttribute("Sequences.BaseName") or self.volume.GetName()

    @property
    def is_current(self) -> bool:
        """False once the volume has joined or left a sequence."""
        return self.cine == Cine.from_volume(self.volume)

    def get_node(self, role: str) -> Node:
        """Return the node of `role`, or None."""
        return self.node.GetNodeReference(role)

    def ensure_node(self, role: str, class_name: str, name: str, style: Callable[[Node], None] | None = None) -> Node:
        """Return the node of `role`, creating it if needed.

        Args:
            role: The reference role.
            class_name: The MRML class of a new node.
            name: Appended to the scan's name, for a new node.
            style: Called once with a new node.
        """
        if self.get_node(role) is None:
            node = nodes.add_node(class_name, f"{self.name} {name}")
            self.node.SetNodeReferenceID(role, node.GetID())
            self._copy_parent_transform(node)
            if style is not None:
                style(node)
            self._copy_hierarchy_parent(node)
        return self.get_node(role)

    def get_frame_node(self, role: str, frame_index: int) -> Node | None:
        """Return the node that stores one frame's data: a sequence item, or the node itself if there is no cine."""
        if self.cine is None:
            return self.get_node(role)
        sequence = self.get_node(role + SEQUENCE_ROLE_SUFFIX)
        return None if sequence is None else self.cine.get_item(sequence, frame_index)

    def iter_frame_nodes(self, role: str, frame_indices: Iterable[int], editable: bool = False) -> Iterator[Node]:
        """Yield each frame's node for the caller to fill, creating those that are missing.

        The caller must exhaust the iterator: a new sequence is attached to the browser after the last frame.
        `editable` is passed to `Cine.synchronize_sequence`.
        """
        proxy = self.get_node(role)
        if self.cine is None:
            yield from (proxy for _ in frame_indices)
            return
        sequence = self.get_node(role + SEQUENCE_ROLE_SUFFIX)
        is_new_sequence = sequence is None
        if is_new_sequence:
            sequence = self.cine.add_sequence(f"{proxy.GetName()} frames")
            self.node.SetNodeReferenceID(role + SEQUENCE_ROLE_SUFFIX, sequence.GetID())
        for frame_index in frame_indices:
            if self.cine.get_item(sequence, frame_index) is None:
                self.cine.add_item(sequence, frame_index, proxy.GetClassName())
            yield self.cine.get_item(sequence, frame_index)
        # Otherwise the Save dialog would skip the sequence as unmodified.
        sequence.StorableModified()
        if is_new_sequence:
            self.cine.synchronize_sequence(sequence, proxy, editable)

    def set_visible(self, role: str, visible: bool) -> None:
        """Show or hide the node of `role` and its legend, if the node exists."""
        if (node := self.get_node(role)) is not None:
            _set_display_visibility(node, visible)

    def hide_other_cases(self) -> None:
        """Hide the outputs of every other case, of both modules."""
        for case_node in _get_case_nodes():
            if case_node is not self.node:
                for node in _get_output_nodes(case_node).values():
                    if node.IsA("vtkMRMLDisplayableNode"):
                        _set_display_visibility(node, False)

    def set_parent_transform(self) -> None:
        """Put every output under the volume's parent transform."""
        for node in _get_output_nodes(self.node).values():
            self._copy_parent_transform(node)

    def remove_outputs(self, *kept_roles: str) -> None:
        """Remove the output nodes from the scene, except those of `kept_roles`."""
        outputs = {role: node for role, node in _get_output_nodes(self.node).items() if role not in kept_roles}
        # Sequences are removed first, because their browser would replace a removed proxy.
        for node in outputs.values():
            if node.IsA(SEQUENCE_CLASS):
                if self.cine:
                    self.cine.detach_sequence(node)
                nodes.remove_node(node)
        for role in outputs:
            nodes.remove_node(self.get_node(role))

    def remove_from_scene(self) -> None:
        """Remove the outputs, the scan and the case node."""
        self.remove_outputs()
        volumes.remove_long_axis(self.volume)
        if self.cine:
            nodes.remove_node(self.cine.browser)
            nodes.remove_node(self.cine.sequence)
        nodes.remove_node(self.volume)
        nodes.remove_node(self.node)

    def _copy_parent_transform(self, node: Node) -> None:
        if node.IsA("vtkMRMLTransformableNode"):
            node.SetAndObserveTransformNodeID(self.volume.GetTransformNodeID())

    def _copy_hierarchy_parent(self, node: Node) -> None:
        """List `node` under the scan's study in the Data module."""
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        item = hierarchy.GetItemByDataNode(node)
        volume_item = hierarchy.GetItemByDataNode(self.volume)
        if item and volume_item:
            hierarchy.SetItemParent(item, hierarchy.GetItemParent(volume_item))


def _get_case_nodes() -> list[Node]:
    return [node for node in nodes.get_nodes_by_class(CASE_CLASS) if node.GetAttribute(KIND_ATTRIBUTE)]


def _ensure_case_node(kind: str, volume: Node) -> Node:
    for node in _get_case_nodes():
        if node.GetAttribute(KIND_ATTRIBUTE) == kind and node.GetNodeReference(VOLUME_ROLE) is volume:
            return node
    node = nodes.add_node(CASE_CLASS, "HeartFit case")
    node.SetAttribute(KIND_ATTRIBUTE, kind)
    node.SetNodeReferenceID(VOLUME_ROLE, volume.GetID())
    return node


def _get_output_nodes(case_node: Node) -> dict[str, Node]:
    """Return the existing outputs by role."""
    roles = [case_node.GetNthNodeReferenceRole(index) for index in range(case_node.GetNumberOfNodeReferenceRoles())]
    return {
        role: node
        for role in roles
        if role not in (VOLUME_ROLE, MARKER_ROLE) and (node := case_node.GetNodeReference(role)) is not None
    }


def _set_display_visibility(node: Node, visible: bool) -> None:
    for index in range(node.GetNumberOfDisplayNodes()):
        node.GetNthDisplayNode(index).SetVisibility(visible)

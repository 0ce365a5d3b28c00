"""Converts label maps to and from segmentation nodes. A segment's ID is its structure's key."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import slicer
from scipy import ndimage
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from heartfit.geometry.grid import Grid, compute_bounding_box
from heartfit.result.frame import Frame
from heartfit.result.user_segments import UserSegment
from heartfit.slicer_ui.scene import nodes, space
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.structures import LV, LV_WALL, Structure

LABELMAP = "Binary labelmap"
TERMINOLOGY_TAG = "TerminologyEntry"
EDITOR_CLASS = "vtkMRMLSegmentEditorNode"
FILL_OPACITY = 0.25
GRID_TOLERANCE_VOXELS = 0.005
# A brush stroke fires the first event, and an undo only the second.
EDIT_EVENTS = (
    slicer.vtkSegmentation.SourceRepresentationModified,
    slicer.vtkSegmentation.SegmentModified,
    slicer.vtkSegmentation.SegmentRemoved,
)


def write_labels(node: Node, frame: Frame, grid: Grid, structures: Sequence[Structure]) -> None:
    """Write a frame's labels as one layer, cropped to their bounding box. Segments that the user added are kept."""
    layer = _create_oriented_image(grid)
    segmentation = node.GetSegmentation()
    segmentation.SetConversionParameter(
        "Reference image geometry", slicer.vtkSegmentationConverter.SerializeImageGeometry(layer)
    )
    _set_layer_voxels(layer, frame.labels[frame.bounding_box], frame.bounding_box)
    with slicer.util.NodeModify(node):
        for structure in structures:
            existing_segment = segmentation.GetSegment(structure.key)
            segment = existing_segment or _create_segment(structure)
            segment.SetLabelValue(structure.label)
            segment.AddRepresentation(LABELMAP, layer)
            if existing_segment is None:
                segmentation.AddSegment(segment, structure.key)
        layer.Modified()


def read_labels(node: Node, grid: Grid, structures: Sequence[Structure]) -> np.ndarray:
    """Return the segments of `structures` as a uint8 label map on `grid`.

    Where segments overlap, the later layer takes precedence. A deleted segment is empty.
    """
    segmentation = node.GetSegmentation()
    segmentation.CreateRepresentation(LABELMAP)
    labels = np.zeros(grid.shape, np.uint8)
    for layer_index in range(segmentation.GetNumberOfLayers(LABELMAP)):
        segment_ids = segmentation.GetSegmentIDsForLayer(layer_index, LABELMAP)
        labels_by_layer_value = {
            segmentation.GetSegment(structure.key).GetLabelValue(): structure.label
            for structure in structures
            if structure.key in segment_ids
        }
        layer = segmentation.GetLayerDataObject(layer_index, LABELMAP)
        if labels_by_layer_value and not layer.IsEmpty():
            layer_values, region = _read_layer(layer, grid)
            for layer_value, label in labels_by_layer_value.items():
                labels[region][layer_values == layer_value] = label
    return labels


def write_user_segments(node: Node, user_segments: Sequence[UserSegment], grid: Grid) -> None:
    """Add segments that the node lacks, each in its own layer."""
    for user_segment in user_segments:
        layer = _create_oriented_image(grid)
        _set_layer_voxels(layer, user_segment.mask.astype(np.uint8), user_segment.bounding_box)
        segment = slicer.vtkSegment()
        segment.SetName(user_segment.name)
        segment.SetColor(*(channel / 255 for channel in user_segment.color))
        segment.SetTag(TERMINOLOGY_TAG, user_segment.terminology)
        segment.SetLabelValue(1)
        segment.AddRepresentation(LABELMAP, layer)
        node.GetSegmentation().AddSegment(segment, user_segment.key)


def replace_user_segments(
    node: Node, old_segments: Sequence[UserSegment], new_segments: Sequence[UserSegment], grid: Grid
) -> None:
    """Replace the node's `old_segments`. One that is not among `new_segments` remains, without voxels."""
    for segment in (*old_segments, *new_segments):
        if node.GetSegmentation().GetSegment(segment.key):
            node.GetSegmentation().RemoveSegment(segment.key)
    new_keys = {segment.key for segment in new_segments}
    emptied = [
        replace(segment, mask=np.zeros_like(segment.mask)) for segment in old_segments if segment.key not in new_keys
    ]
    write_user_segments(node, [*new_segments, *emptied], grid)


def read_user_segments(node: Node, grid: Grid, structures: Sequence[Structure], frame_index: int) -> list[UserSegment]:
    """Return the segments that are none of `structures`, and have voxels on `grid`."""
    segmentation = node.GetSegmentation()
    structure_keys = {structure.key for structure in structures}
    user_segments = []
    for segment_id in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(segment_id)
        layer = segment.GetRepresentation(LABELMAP)
        if segment_id in structure_keys or layer is None or layer.IsEmpty():
            continue
        layer_values, region = _read_layer(layer, grid)
        user_segment = UserSegment(
            key=segment_id,
            name=segment.GetName(),
            frame_index=frame_index,
            color=tuple(round(255 * channel) for channel in segment.GetColor()),
            terminology=segment.GetTerminology(),
            corner=tuple(span.start or 0 for span in region),
            mask=layer_values == segment.GetLabelValue(),
        )
        if cropped_segment := user_segment.crop():
            user_segments.append(cropped_segment)
    return user_segments


def restore_overwritten_labels(
    labels: np.ndarray, previous_frame: Frame, painted_segments: Sequence[UserSegment]
) -> bool:
    """Give the voxels under the user's segments their previous labels back, in place. Returns whether any changed.

    By default the Segment Editor erases other segments under the brush, but a scar is still myocardium.
    """
    is_changed = False
    for segment in painted_segments:
        cropped = labels[segment.bounding_box]
        previous_labels = previous_frame.labels[segment.bounding_box]
        is_overwritten = segment.mask & (cropped == 0) & (previous_labels != 0)
        cropped[is_overwritten] = previous_labels[is_overwritten]
        is_changed |= bool(is_overwritten.any())
    return is_changed


def get_selected_segment_ids(node: Node) -> set[str]:
    """Return the IDs of the segments of `node` that are selected in any Segment Editor."""
    editors = nodes.get_nodes_by_class(EDITOR_CLASS)
    return {editor.GetSelectedSegmentID() for editor in editors if editor.GetSegmentationNode() is node}


def get_segmentation_version(node: Node) -> tuple[object, ...]:
    """Return a value that changes with every edit."""
    segmentation = node.GetSegmentation()
    version = []
    for segment_id in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(segment_id)
        layer = segment.GetRepresentation(LABELMAP)
        properties = (segment.GetName(), segment.GetColor(), segment.GetTerminology())
        version.append((segment_id, properties, layer.GetMTime() if layer else None))
    return tuple(version)


def get_hidden_segment_ids(node: Node) -> set[str]:
    """Return the IDs of the segments whose visibility is off."""
    segment_ids = node.GetSegmentation().GetSegmentIDs()
    return {segment_id for segment_id in segment_ids if not node.GetDisplayNode().GetSegmentVisibility(segment_id)}


def relabel_erased_cavity_as_wall(labels: np.ndarray, previous_frame: Frame) -> bool:
    """Label the voxels that were erased from the LV cavity as LV wall, in place.

    Nothing is relabeled if the whole cavity was deleted, or in a component that is not connected to the wall.

    Args:
        labels: The edited label map.
        previous_frame: The frame before the edit.

    Returns:
        Whether any voxel was relabeled.
    """
    cropped = labels[previous_frame.bounding_box]
    is_erased = (previous_frame.labels[previous_frame.bounding_box] == LV.label) & (cropped == 0)
    if not is_erased.any() or LV.label not in cropped:
        return False
    is_ventricle = (cropped == LV.label) | (cropped == LV_WALL.label) | is_erased
    # In a CT, the ventricle is a small part of the labels' box.
    box = compute_bounding_box(is_ventricle)
    cropped, is_erased = cropped[box], is_erased[box]
    components, _ = ndimage.label(is_ventricle[box])
    is_erased &= np.isin(components, np.unique(components[cropped == LV_WALL.label]))
    cropped[is_erased] = LV_WALL.label
    return bool(is_erased.any())


def is_moved(node: Node, grid: Grid) -> bool:
    """Return whether a transform was hardened into a layer. Cropping, flipping and oversampling do not count."""
    segmentation = node.GetSegmentation()
    for layer_index in range(segmentation.GetNumberOfLayers(LABELMAP)):
        layer = segmentation.GetLayerDataObject(layer_index, LABELMAP)
        if not layer.IsEmpty() and _is_layer_moved(layer, grid):
            return True
    return False


def compute_label_checksum(frame: Frame) -> int:
    """Return the CRC-32 of a frame's bounding box and the labels inside it."""
    return zlib.crc32(repr(frame.bounding_box).encode() + frame.labels[frame.bounding_box].tobytes())


def style_segmentation(node: Node, volume: Node) -> None:
    """Initialize a new segmentation node, with `volume` as its reference geometry."""
    node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), volume.GetID())
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetOpacity2DFill(FILL_OPACITY)


def ensure_editor_node(name: str) -> Node:
    """Return the Segment Editor settings of the module `name`, creating them if needed."""
    node = slicer.mrmlScene.GetSingletonNode(name, EDITOR_CLASS)
    if node is None:
        node = slicer.vtkMRMLSegmentEditorNode()
        node.SetSingletonTag(name)
        # Otherwise a reopened scene would have an active brush while the editor is hidden.
        node.SetSaveWithScene(False)
        slicer.mrmlScene.AddNode(node)
    return node


def _is_layer_moved(layer: Node, grid: Grid) -> bool:
    ijk_to_ras = vtkMatrix4x4()
    layer.GetImageToWorldMatrix(ijk_to_ras)
    layer_grid = space.build_grid(ijk_to_ras, layer.GetDimensions())
    # The layer's steps and origin, in voxels of `grid`.
    steps = np.abs(layer_grid.steps @ np.linalg.inv(grid.steps))
    origin = grid.to_index(layer_grid.origin)
    is_rotated = np.count_nonzero(steps > GRID_TOLERANCE_VOXELS) > len(steps)
    has_same_spacing = np.allclose(steps.max(axis=1), 1)
    is_translated = has_same_spacing and not np.allclose(origin, origin.round(), atol=GRID_TOLERANCE_VOXELS)
    return bool(is_rotated or is_translated)


def _create_segment(structure: Structure) -> Node:
    # Deferred, because it imports SimpleITK.
    from heartfit.io.seg_nrrd import format_terminology_entry

    segment = slicer.vtkSegment()
    segment.SetName(structure.name)
    segment.SetColor(*(channel / 255 for channel in structure.color))
    segment.SetNameAutoGenerated(False)
    segment.SetColorAutoGenerated(False)
    segment.SetTag(TERMINOLOGY_TAG, format_terminology_entry(structure))
    return segment


def _create_oriented_image(grid: Grid) -> Node:
    image = slicer.vtkOrientedImageData()
    image.SetDimensions(*grid.shape[::-1])
    image.SetImageToWorldMatrix(space.build_ijk_to_ras(grid))
    return image


def _set_layer_voxels(layer: Node, voxels: np.ndarray, box: tuple[slice, ...]) -> None:
    layer.SetExtent([int(bound) for span in box[::-1] for bound in (span.start, span.stop - 1)])
    layer.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel(), deep=True))


def _read_layer(layer: Node, grid: Grid) -> tuple[np.ndarray, tuple[slice, ...]]:
    """Return a layer's voxels and their region of `grid`. The editor crops layers, and users may resample them."""
    reference = _create_oriented_image(grid)
    resampler = slicer.vtkOrientedImageDataResample
    starts, stops = _get_index_range(layer)
    if not resampler.DoGeometriesMatch(layer, reference) or (starts < 0).any() or (stops > grid.shape).any():
        resampled = slicer.vtkOrientedImageData()
        resampler.ResampleOrientedImageToReferenceOrientedImage(layer, reference, resampled)
        if resampled.IsEmpty():
            return np.zeros((0, 0, 0)), (slice(0),) * 3
        layer = resampled
        starts, stops = _get_index_range(layer)
    voxels = vtk_to_numpy(layer.GetPointData().GetScalars()).reshape(stops - starts)
    return voxels, tuple(map(slice, starts, stops))


def _get_index_range(image: Node) -> tuple[np.ndarray, np.ndarray]:
    """Return a VTK extent as (3,) starts and exclusive stops, in array axis order."""
    first_indices, last_indices = np.reshape(image.GetExtent(), (3, 2))[::-1].T
    return first_indices, last_indices + 1

"""Converts scans to and from volume nodes. A cine is represented by the proxy node of its sequence."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import slicer
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from heartfit.errors import InputError
from heartfit.geometry.grid import GRID_TOLERANCE_MM, Grid
from heartfit.geometry.reorientation import reorient_to_grid
from heartfit.image.scan import Scan
from heartfit.io.image_files.voxels import check_voxel_count
from heartfit.slicer_ui.scene import nodes, space, staging
from heartfit.slicer_ui.scene.cines import Cine
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.worker.protocol import ImagePayload

VOLUME_CLASS = "vtkMRMLScalarVolumeNode"
# A serialized `Scan` without voxels: the header data for which MRML has no fields.
SCAN_METADATA_ATTRIBUTE = "HeartFit.Scan"
FRAME_LABELS_ATTRIBUTE = "MultiVolume.FrameLabels"
LONG_AXIS_ROLE = "HeartFitLongAxis"
# A text node with `Scan.long_axis_cines`, which are too large for an attribute.
LONG_AXIS_DATA_ROLE = "HeartFitLongAxisData"


def add_scan(scan: Scan, name: str) -> Node:
    """Add a scan to the scene, and return its volume node. A cine plays at one cycle per second."""
    frame_count = len(scan.voxels)
    cine = Cine.create(name, frames_per_second=frame_count) if frame_count > 1 else None
    volume = _add_volume(scan, name, cine)
    attribute_node = _get_attribute_node(volume)
    metadata = replace(scan, voxels=np.zeros((frame_count, 0)), long_axis_cines=())
    attribute_node.SetAttribute(SCAN_METADATA_ATTRIBUTE, nodes.serialize_to_text(metadata))
    if scan.long_axis_cines:
        text_node = nodes.add_node("vtkMRMLTextNode", f"{name} long-axis data")
        text_node.SetText(staging.serialize_long_axis_cines(scan))
        attribute_node.SetNodeReferenceID(LONG_AXIS_DATA_ROLE, text_node.GetID())
    return volume


def remove_long_axis(stack_volume: Node) -> None:
    """Remove a stack's long-axis cines from the scene."""
    stack_cine = Cine.from_volume(stack_volume)
    for volume in get_long_axis_volumes(stack_volume):
        if stack_cine and (sequence := stack_cine.browser.GetSequenceNode(volume)):
            stack_cine.detach_sequence(sequence)
            nodes.remove_node(sequence)
        nodes.remove_node(volume)
    nodes.remove_node(_get_attribute_node(stack_volume).GetNodeReference(LONG_AXIS_DATA_ROLE))


def add_long_axis(stack_volume: Node, scan: Scan) -> None:
    """Add a long-axis cine to the browser of a stack with the same frame count. Does nothing for a single frame."""
    if stack_cine := Cine.from_volume(stack_volume):
        name = f"{stack_volume.GetName()} long axis"
        cine = Cine(stack_cine.browser, stack_cine.add_sequence(f"{name} frames"))
        volume = _add_volume(scan, name, cine, reference_cine=stack_cine)
        stack_cine.sequence.AddNodeReferenceID(LONG_AXIS_ROLE, volume.GetID())


def get_long_axis_volumes(stack_volume: Node) -> list[Node]:
    """Return the proxies of the cines that `add_long_axis` added."""
    node = _get_attribute_node(stack_volume)
    volume_count = node.GetNumberOfNodeReferences(LONG_AXIS_ROLE)
    return [node.GetNthNodeReference(LONG_AXIS_ROLE, index) for index in range(volume_count)]


def set_voxels(volume: Node, voxels: np.ndarray, grid: Grid) -> Node:
    """Give a volume a copy of `voxels`, whose first three axes are those of `grid`. Returns `volume`."""
    _set_image(volume, staging.create_image_data(voxels), grid)
    return volume


def get_voxels(volume: Node) -> np.ndarray:
    """Return a view of shape (slices, rows, columns); for a multi-volume, (frames, slices, rows, columns)."""
    shape = get_volume_grid(volume).shape
    voxels = vtk_to_numpy(volume.GetImageData().GetPointData().GetScalars()).reshape(*shape, -1)
    if voxels.shape[-1] == 1:
        return voxels[..., 0]
    if not is_multi_volume(volume):
        raise InputError(f"'{volume.GetName()}' is a colour image. Give the scan's original grey values.")
    return np.moveaxis(voxels, -1, 0)


def get_volume_grid(volume: Node) -> Grid:
    """Return a volume's grid in its local coordinates. Raises `InputError` if it has no voxels."""
    image = volume.GetImageData()
    if image is None or not image.GetNumberOfPoints():
        raise InputError(f"'{volume.GetName()}' holds no image. Choose another scan.")
    ijk_to_ras = vtkMatrix4x4()
    volume.GetIJKToRASMatrix(ijk_to_ras)
    return space.build_grid(ijk_to_ras, image.GetDimensions())


def get_frame_volumes(volume: Node) -> list[Node]:
    """Return the items of a cine's sequence, or `[volume]` if it is not a proxy."""
    cine = Cine.from_volume(volume)
    return [volume] if cine is None else [cine.sequence.GetNthDataNode(index) for index in range(cine.frame_count)]


def get_volume_version(volume: Node) -> tuple[object, ...]:
    """Return a value that changes whenever the voxels or the geometry do."""
    grid = get_volume_grid(volume)
    modification_times = [frame_volume.GetImageData().GetMTime() for frame_volume in get_frame_volumes(volume)]
    return (*modification_times, *grid.origin, *grid.steps.ravel())


def get_scan_metadata(volume: Node) -> Scan | None:
    """Return the scan that `add_scan` stored, without voxels; None if it did not add this volume.

    If the volume has been cropped, resampled or moved since, only the defect of its cardiac cycle still applies.
    """
    attribute_node = _get_attribute_node(volume)
    text = attribute_node.GetAttribute(SCAN_METADATA_ATTRIBUTE)
    if not text:
        return None
    metadata = nodes.deserialize_from_text(text)
    grid = get_volume_grid(volume)
    if not space.have_same_voxels(metadata.grid, grid):
        return _discard_spatial_metadata(metadata, grid)
    text_node = attribute_node.GetNodeReference(LONG_AXIS_DATA_ROLE)
    # The cines are matched to the stack by phase, which is unknown once frames have been added or removed.
    if text_node is not None and len(metadata.voxels) == len(get_frame_volumes(volume)):
        return replace(metadata, long_axis_cines=_deserialize_cines(text_node.GetText()))
    return metadata


def get_frame_times_ms(volume: Node) -> tuple[float, ...] | None:
    """Return the trigger times that Slicer's importers recorded, or None unless they are increasing numbers.

    A sequence index in seconds is ignored, because "s" is the default unit of every sequence.
    """
    node = _get_attribute_node(volume)
    cine = Cine.from_volume(volume)
    if node.GetAttribute("MultiVolume.FrameIdentifyingDICOMTagName") == "TriggerTime":
        texts = (node.GetAttribute(FRAME_LABELS_ATTRIBUTE) or "").split(",")
    elif cine and cine.sequence.GetIndexUnit() == "ms" and cine.sequence.GetIndexName() in ("time", "TriggerTime"):
        texts = [cine.sequence.GetNthIndexValue(index) for index in range(cine.frame_count)]
    else:
        return None
    try:
        times_ms = tuple(map(float, texts))
    except ValueError:
        return None
    return times_ms if (np.diff(times_ms) > 0).all() else None


def find_trigger_times_ms(volume: Node) -> tuple[float, ...] | None:
    """Return each frame's trigger time from HeartFit's reader or else from Slicer's; None if neither has them."""
    text = _get_attribute_node(volume).GetAttribute(SCAN_METADATA_ATTRIBUTE)
    times_ms = (nodes.deserialize_from_text(text).frame_times_ms if text else None) or get_frame_times_ms(volume)
    return times_ms if times_ms and len(times_ms) == len(get_frame_volumes(volume)) else None


def is_multi_volume(volume: Node) -> bool:
    """Return whether a volume stores frames as scalar components, instead of in a sequence."""
    has_frames = volume.IsA("vtkMRMLMultiVolumeNode") or bool(volume.GetAttribute(FRAME_LABELS_ATTRIBUTE))
    return has_frames and volume.GetImageData().GetNumberOfScalarComponents() > 1


def export_image(volume: Node, grid: Grid | None = None) -> ImagePayload:
    """Return views of a volume's frames, for the worker.

    Args:
        volume: A volume, or the proxy of a cine.
        grid: A result's grid, which sets the storage order. If None, the order is that of the scan's file if
            HeartFit read it, and otherwise the volume's.

    Raises:
        InputError: The image is too large, or a frame has other voxel positions than the grid.
    """
    name = volume.GetName()
    metadata = get_scan_metadata(volume)
    target = grid or (metadata.grid if metadata else get_volume_grid(volume))
    frame_volumes = get_frame_volumes(volume)
    check_voxel_count((*target.shape[::-1], len(frame_volumes)), f"'{name}'")
    frames = []
    for frame_volume in frame_volumes:
        voxels = reorient_to_grid(get_voxels(frame_volume), get_volume_grid(frame_volume), target)
        if voxels is not None:
            frames.append(voxels)
        elif grid is not None:
            raise InputError(
                f"'{name}' has been moved or resampled since it was segmented. Run the segmentation again."
            )
        else:
            raise InputError(f"The frames of '{name}' have different geometries. Load it with this module's buttons.")
    # The metadata has slice indices, which are valid only in its own storage order.
    if metadata and not np.allclose(metadata.grid.steps, target.steps, atol=GRID_TOLERANCE_MM):
        metadata = _discard_spatial_metadata(metadata, target)
    return ImagePayload(frames, target, metadata, get_frame_times_ms(volume))


@lru_cache(1)  # Every job on a result reads the metadata.
def _deserialize_cines(text: str) -> tuple[Scan, ...]:
    return nodes.deserialize_from_text(text)


def _discard_spatial_metadata(metadata: Scan, grid: Grid) -> Scan:
    # Deferred, because it imports SimpleITK.
    from heartfit.io.images import is_oriented

    return Scan(metadata.voxels, grid, is_oriented(grid), cycle_defect=metadata.cycle_defect)


def _add_volume(scan: Scan, name: str, cine: Cine | None, reference_cine: Cine | None = None) -> Node:
    """Add a volume, and fill the sequence of `cine` with the index values of `reference_cine`, or 0, 1 and so on."""
    images = staging.build_scan_images(scan)
    volume = nodes.add_node(VOLUME_CLASS, name)
    volume.CreateDefaultDisplayNodes()
    # An automatic window would flicker from frame to frame.
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevelMinMax(*images.window)
    if cine is None:
        _set_image(volume, images.frames[0], scan.grid)
        return volume
    for frame_index, image in enumerate(images.frames):
        index_value = reference_cine.sequence.GetNthIndexValue(frame_index) if reference_cine else str(frame_index)
        item = slicer.vtkMRMLScalarVolumeNode()
        item.SetName(volume.GetName())
        # A sequence deep-copies the node that it is given, so the image is set on the copy.
        _set_image(cine.sequence.SetDataNodeAtValue(item, index_value), image, scan.grid)
    cine.synchronize_sequence(cine.sequence, volume)
    cine.select_frame(reference_cine.frame_index if reference_cine else 0)
    cine.update_proxies()
    return volume


def _set_image(volume: Node, image: vtkImageData, grid: Grid) -> None:
    volume.SetIJKToRASMatrix(space.build_ijk_to_ras(grid))
    volume.SetAndObserveImageData(image)


def _get_attribute_node(volume: Node) -> Node:
    """Return the node that holds a scan's attributes and references: a cine's sequence, or the volume."""
    cine = Cine.from_volume(volume)
    return volume if cine is None else cine.sequence

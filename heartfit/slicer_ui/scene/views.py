"""Positions the slice and 3D views on a scan, a heart or one structure.

Points and directions are LPS mm in the volume's local coordinates. Screen axes are a (2, 3) array of the directions
that point right and up in a view. A view that does not exist is skipped.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import slicer
from slicer.i18n import tr as _

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, find_slice_axis
from heartfit.geometry.landmarks import APEX
from heartfit.geometry.reorientation import reorient_to_grid
from heartfit.measurement.planes import CardiacPlane
from heartfit.measurement.wall import get_heart_coordinates
from heartfit.result.frame import Frame
from heartfit.slicer_ui.scene import layouts, nodes, space, volumes
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.signals import Signal
from heartfit.structures import CHAMBERS, LV_WALL, RV_WALL, TRUNK

MAIN_VIEW = "Red"
SIDE_VIEWS = ("Green", "Yellow")
ALL_VIEWS = (MAIN_VIEW, *SIDE_VIEWS)
LONG_AXIS_VIEW_COUNT = 3

# The field of view relative to the heart's size, and the camera's distance relative to the field of view.
MARGIN_FACTOR = 1.45
CAMERA_DISTANCE_FACTOR = 1.8
MIN_FIELD_OF_VIEW_MM = 80.0
# The views are zoomed on these structures. The other vessels may run through the whole scan.
HEART_LABELS = [structure.label for structure in (*CHAMBERS, LV_WALL, RV_WALL, TRUNK)]
EXTENT_SAMPLES_PER_AXIS = 64
# A view shows a slice if two points this far from its center, along the screen axes, lie in the same slice.
PLANE_TEST_DISTANCE_MM = 50

# The screen axes of the axial, coronal and sagittal views.
BODY_PLANES = np.array([[[1, 0, 0], [0, -1, 0]], [[1, 0, 0], [0, 0, 1]], [[0, 1, 0], [0, 0, 1]]], float)
# By convention, left and posterior point right on the screen, and superior and anterior point up.
CONVENTIONAL_SCREEN_AXES = np.array([[1, 0.7, 0], [0, -0.5, 1]])

# Qt resizes the views of a new layout only when control returns to its event loop. A listener must call
# `repeat_zooms` after that.
view_zoomed: Signal[[]] = Signal()
# By view name: the size in mm that must fit, and the view's size in pixels when it was zoomed.
_recent_zooms: dict[str, tuple[np.ndarray | float, tuple[int, ...]]] = {}


def get_slice_node(view_name: str = MAIN_VIEW) -> Node | None:
    """Return the node that holds a slice view's plane."""
    return slicer.mrmlScene.GetSingletonNode(view_name, "vtkMRMLSliceNode")


def get_composite_node(view_name: str) -> Node | None:
    """Return the node that selects a slice view's volumes."""
    return slicer.mrmlScene.GetSingletonNode(view_name, "vtkMRMLSliceCompositeNode")


def show_scan(volume: Node, grid: Grid, as_stack: bool) -> None:
    """Fit the whole scan in three views: along its own axes if `as_stack`, and otherwise in the body planes."""
    center = grid.to_world((np.array(grid.shape) - 1) // 2)
    planes = BODY_PLANES
    if as_stack:
        slice_axis = int(grid.spacing.argmax())
        normal = grid.steps[slice_axis] / grid.spacing[slice_axis]
        right, up = compute_screen_axes(grid, slice_axis)
        planes = np.array([(right, up), (right, normal), (up, normal)])
    for view_name, screen_axes in zip(ALL_VIEWS, planes, strict=True):
        size_mm = np.abs(screen_axes @ grid.steps.T) @ grid.shape
        set_slice_view(view_name, volume, center, screen_axes, size_mm)


def show_heart(volume: Node, grid: Grid, frame: Frame) -> None:
    """Zoom all views to the labels. For a short-axis result, the side views show long-axis planes, apex down."""
    center, size_mm = _compute_label_extent(grid, frame)
    if heart := get_heart_coordinates(frame, grid):
        toward_rv, anterior, apical = heart.axes
        planes = np.array([compute_screen_axes(grid, heart.slice_axis), (-toward_rv, -apical), (anterior, -apical)])
        point_on_axis = heart.to_world(np.array([0, 0, heart.to_local(center)[2]]))
        centers = [center, center - anterior * ((center - point_on_axis) @ anterior), point_on_axis]
        toward_camera = normalize_vectors(anterior - 0.45 * apical - 0.3 * toward_rv)
        view_up = -apical
    else:
        planes = BODY_PLANES
        centers = [center] * len(planes)
        toward_camera = np.array([0.0, -1.0, 0.0])
        view_up = np.array([0.0, 0.0, 1.0])
    for view_name, screen_axes, view_center in zip(ALL_VIEWS, planes, centers, strict=True):
        set_slice_view(view_name, volume, view_center, screen_axes, MARGIN_FACTOR * size_mm)
    _set_camera(volume, center, center + CAMERA_DISTANCE_FACTOR * MARGIN_FACTOR * size_mm * toward_camera, view_up)


def show_all_slices(volume: Node, grid: Grid, frame: Frame) -> None:
    """Show one slice per view, numbered from 1 at the base. Omits blank slices, and subsamples a long stack."""
    heart = get_heart_coordinates(frame, grid)
    slice_axis = heart.slice_axis if heart else int(grid.spacing.argmax())
    slice_indices = heart.slice_indices if heart else np.arange(grid.shape[slice_axis])
    ranks = np.flatnonzero(_compute_nonblank_mask(volume, grid, slice_axis)[slice_indices])
    view_count = min(len(ranks), layouts.MAX_GRID_VIEW_COUNT)
    ranks = ranks[np.linspace(0, len(ranks) - 1, view_count).round().astype(int)]
    view_names = layouts.set_grid_layout(view_count)
    row_lengths = layouts.compute_row_lengths(view_count)

    center, size_mm = _compute_label_extent(grid, frame)
    center_index = grid.to_index(center)
    screen_axes = compute_screen_axes(grid, slice_axis)
    for view_name, rank, row_length in zip(view_names, ranks, np.repeat(row_lengths, row_lengths), strict=True):
        center_index[slice_axis] = slice_indices[rank]
        # The views of a shorter row are wider, and must have the same scale.
        field_of_view_mm = MARGIN_FACTOR * size_mm * np.array([row_lengths[0] / row_length, 1])
        set_slice_view(view_name, volume, grid.to_world(center_index), screen_axes, field_of_view_mm)
        set_view_label(view_name, str(rank + 1))


def show_long_axis(volume: Node, grid: Grid, frame: Frame, long_axis_volumes: Sequence[Node]) -> None:
    """Show each long-axis cine in its own plane. The remaining views show the stack across its slices."""
    center, size_mm = _compute_label_extent(grid, frame)
    field_of_view_mm = MARGIN_FACTOR**2 * size_mm
    for view_index, view_name in enumerate(layouts.get_grid_view_names(LONG_AXIS_VIEW_COUNT)):
        if view_index < len(long_axis_volumes):
            cine_volume = long_axis_volumes[view_index]
            cine_grid = volumes.get_volume_grid(cine_volume)
            cine_volume.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
            projected_center = cine_grid.to_world(cine_grid.to_index(center) * [0, 1, 1])
            screen_axes = compute_screen_axes(cine_grid, 0)
            set_slice_view(view_name, cine_volume, projected_center, screen_axes, field_of_view_mm)
            set_view_label(view_name, _("Long axis {number}").format(number=view_index + 1))
        else:
            in_plane_axis = 1 + view_index % 2
            screen_axes = normalize_vectors(grid.steps[[in_plane_axis, 0]])
            set_slice_view(view_name, volume, center, screen_axes, field_of_view_mm)
            set_view_label(view_name, _("Stack"))


def show_plane(view_name: str, volume: Node, plane: CardiacPlane) -> None:
    """Show one cardiac plane in a view."""
    set_slice_view(view_name, volume, plane.centre, np.array([plane.right, plane.up]), plane.width_mm)


def show_planes(volume: Node, planes: Mapping[str, CardiacPlane], titles: Sequence[str]) -> None:
    """Show each plane in one view of `layouts.PLANES_LAYOUT`, labeled with its title."""
    for view_name, plane, title in zip(layouts.get_grid_view_names(len(planes)), planes.values(), titles, strict=True):
        show_plane(view_name, volume, plane)
        set_view_label(view_name, title)


def show_landmarks(volume: Node, grid: Grid, landmarks: np.ndarray) -> None:
    """Zoom the main view to the basal slice of (6, 3) landmarks."""
    basal_points = landmarks[:APEX]
    diameter_mm = np.linalg.norm(basal_points[:, None] - basal_points, axis=-1).max()
    field_of_view_mm = max(MARGIN_FACTOR**2 * diameter_mm, MIN_FIELD_OF_VIEW_MM)
    screen_axes = compute_screen_axes(grid, find_slice_axis(grid, landmarks))
    set_slice_view(MAIN_VIEW, volume, basal_points.mean(axis=0), screen_axes, field_of_view_mm)


def jump_to_point(volume: Node, point: np.ndarray, view_names: Sequence[str] = (MAIN_VIEW,)) -> None:
    """Offset each view along its normal, so that it contains `point` (3,)."""
    for view_name in view_names:
        if slice_node := get_slice_node(view_name):
            slice_node.JumpSliceByOffsetting(*space.to_world(volume, point))


def jump_to_structure(volume: Node, grid: Grid, frame: Frame, label: int | None, slice_index: int | None) -> None:
    """Jump to the centroid of `label`, or else the center of all labels; in `slice_index` if that is given."""
    if label and frame.voxel_counts[label]:
        centroid = np.mean(np.nonzero(frame.labels[frame.bounding_box] == label), axis=1)
        index = np.rint(centroid) + [span.start for span in frame.bounding_box]
    else:
        center = _compute_label_extent(grid, frame)[0]
        index = grid.to_index(center)
    heart = get_heart_coordinates(frame, grid)
    if slice_index is not None:
        index[heart.slice_axis if heart else 0] = slice_index
    jump_to_point(volume, grid.to_world(index), (MAIN_VIEW,) if heart else ALL_VIEWS)


def locate_main_view_points(volume: Node, offsets_mm: np.ndarray) -> np.ndarray | None:
    """Return the (N, 3) points at (N, 2) offsets right and up from the main view's center; None without that view."""
    slice_node = get_slice_node()
    if slice_node is None:
        return None
    slice_to_ras = slicer.util.arrayFromVTKMatrix(slice_node.GetSliceToRAS())
    return space.from_world(volume, slice_to_ras[:3, 3] + offsets_mm @ slice_to_ras[:3, :2].T)


def get_displayed_slice_index(volume: Node, heart: HeartCoordinateSystem) -> int | None:
    """Return the grid index of the slice in the main view, or None if that view is oblique or outside the stack."""
    points = locate_main_view_points(volume, PLANE_TEST_DISTANCE_MM * np.array([[0, 0], [1, 0], [0, 1]]))
    if points is None:
        return None
    slice_indices = np.rint(heart.grid.to_index(points)[:, heart.slice_axis])
    slice_index = int(slice_indices[0])
    is_parallel = (slice_indices == slice_index).all()
    return slice_index if is_parallel and 0 <= slice_index < len(heart.slice_indices) else None


def compute_screen_axes(grid: Grid, slice_axis: int) -> np.ndarray:
    """Return the (2, 3) screen axes along a slice's rows and columns that are nearest to the conventional ones."""
    in_plane_axes = normalize_vectors(np.delete(grid.steps, slice_axis, axis=0))
    candidates = np.array([in_plane_axes, in_plane_axes[::-1]])
    alignments = np.einsum("pdi,di->pd", candidates, CONVENTIONAL_SCREEN_AXES)
    best_index = np.abs(alignments).sum(axis=1).argmax()
    signs = np.where(alignments[best_index] < 0, -1, 1)
    return candidates[best_index] * signs[:, None]


def set_slice_view(
    view_name: str, volume: Node, center: np.ndarray, screen_axes: np.ndarray, size_mm: np.ndarray | float
) -> None:
    """Show a volume in one slice view.

    Args:
        view_name: The view's layout name.
        volume: The background volume. The foreground and label layers are cleared.
        center: (3,) point at the view's center.
        screen_axes: (2, 3) unit vectors that point right and up.
        size_mm: The (2,) width and height of a rectangle that must fit in the view, or the side of a square.
    """
    slice_node = get_slice_node(view_name)
    if slice_node is None:
        return
    if composite := get_composite_node(view_name):
        composite.SetBackgroundVolumeID(volume.GetID())
        composite.SetForegroundVolumeID(None)
        composite.SetLabelVolumeID(None)
    origin = space.to_world(volume, center)
    right, up = space.to_world(volume, center + screen_axes) - origin
    with slicer.util.NodeModify(slice_node):
        slice_node.GetSliceToRAS().DeepCopy(space.build_vtk_matrix(np.array([right, up, np.cross(right, up)]), origin))
        slice_node.SetXYZOrigin(0, 0, 0)
        _set_field_of_view(slice_node, size_mm)
        slice_node.UpdateMatrices()
        # Needed even without a change: outlines are not updated for a plane that was set while a scene loaded.
        slice_node.Modified()
    _recent_zooms[view_name] = (size_mm, slice_node.GetDimensions())
    view_zoomed.emit()


def set_view_label(view_name: str, label: str) -> None:
    """Set the text in a view's title bar."""
    if slice_node := get_slice_node(view_name):
        slice_node.SetLayoutLabel(label)


def get_view_ids(view_names: Iterable[str]) -> list[str]:
    """Return the node IDs of the slice views that exist."""
    return [node.GetID() for node in map(get_slice_node, view_names) if node is not None]


def restrict_to_views(display_node: Node, view_ids: Sequence[str]) -> None:
    """Limit a display node to the views `view_ids`, or to all views if it is empty."""
    if tuple(display_node.GetViewNodeIDs()) != tuple(view_ids):
        with slicer.util.NodeModify(display_node):
            display_node.RemoveAllViewNodeIDs()
            for view_id in view_ids:
                display_node.AddViewNodeID(view_id)


def show_label_outlines(view_name: str, label_volume: Node) -> None:
    """Outline a label map in one view, until the next `set_slice_view`."""
    slice_node = get_slice_node(view_name)
    composite = get_composite_node(view_name)
    if slice_node is not None and composite is not None:
        slice_node.SetUseLabelOutline(True)
        composite.SetLabelVolumeID(label_volume.GetID())


def repeat_zooms() -> None:
    """Zoom each view again that was resized after `set_slice_view`. Later resizes keep the user's zoom."""
    while _recent_zooms:
        view_name, (size_mm, size_pixels) = _recent_zooms.popitem()
        slice_node = get_slice_node(view_name)
        if slice_node is not None and slice_node.GetDimensions() != size_pixels:
            _set_field_of_view(slice_node, size_mm)


def _set_field_of_view(slice_node: Node, size_mm: np.ndarray | float) -> None:
    size_pixels = np.maximum(slice_node.GetDimensions()[:2], 1)
    mm_per_pixel = (size_mm / size_pixels).max()
    slice_node.SetFieldOfView(*(size_pixels * mm_per_pixel), slice_node.GetFieldOfView()[2])


def _compute_nonblank_mask(volume: Node, grid: Grid, slice_axis: int) -> np.ndarray:
    """Return (slices,) whether each slice has more than one intensity; all True if none has, or `grid` does not fit."""
    voxels = reorient_to_grid(volumes.get_voxels(volume), volumes.get_volume_grid(volume), grid)
    if voxels is not None and (mask := np.ptp(np.moveaxis(voxels, slice_axis, 0), axis=(1, 2)) != 0).any():
        return mask
    return np.ones(grid.shape[slice_axis], bool)


def _compute_label_extent(grid: Grid, frame: Frame) -> tuple[np.ndarray, float]:
    """Return the central voxel's position and the longest side in mm, of the heart's box or else of the grid."""
    box = frame.bounding_box
    if not frame.labels[box].size:
        box = tuple(slice(0, size) for size in grid.shape)
    starts = np.array([span.start for span in box])
    stops = np.array([span.stop for span in box])
    strides = np.maximum((stops - starts) // EXTENT_SAMPLES_PER_AXIS, 1)
    sampled_labels = frame.labels[tuple(map(slice, starts, stops, strides))]
    heart_indices = starts + strides * np.argwhere(np.isin(sampled_labels, HEART_LABELS))
    if len(heart_indices):
        starts, stops = heart_indices.min(axis=0), heart_indices.max(axis=0) + 1
    return grid.to_world((starts + stops - 1) // 2), float(((stops - starts) * grid.spacing).max())


def _set_camera(volume: Node, focal_point: np.ndarray, position: np.ndarray, view_up: np.ndarray) -> None:
    view_node = slicer.mrmlScene.GetSingletonNode("1", "vtkMRMLViewNode")
    if view_node is None:
        return
    view_node.SetBoxVisible(False)
    view_node.SetAxisLabelsVisible(False)
    focal_point_ras = space.to_world(volume, focal_point)
    for camera in nodes.get_nodes_by_class("vtkMRMLCameraNode"):
        if camera.GetLayoutName() == view_node.GetLayoutName():
            camera.SetFocalPoint(focal_point_ras)
            camera.SetPosition(space.to_world(volume, position))
            camera.SetViewUp(space.to_world(volume, focal_point + view_up) - focal_point_ras)
            camera.GetCamera().OrthogonalizeViewUp()
            camera.ResetClippingRange()

"""Applies a user's pins to a label map.

A pin edits one contour of one slice, so every voxel away from it keeps its label. The structures on both sides of the
contour follow: the LV keeps a closed wall, and the RV stays against the septum and inside its own wall.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from heartfit.errors import InputError
from heartfit.geometry.contours import (
    compute_distances_mm,
    drag_contour,
    fill_contour,
    interpolate_curve,
    redraw_contour,
    resample_contour,
    trace_contours,
)
from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.myocardium.trabeculae import restore_cavities
from heartfit.result.corrections import Pin
from heartfit.result.fit_state import CarriedPin
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL, RV, RV_WALL

# The labels that each pinned boundary encloses.
ENCLOSED_LABELS = {LV.label: (LV.label,), LV_WALL.label: (LV.label, LV_WALL.label), RV.label: (RV.label,)}
# Where one boundary of the LV wall is moved across the other, the wall keeps this thickness.
MIN_LV_WALL_MM = 2.5
RV_WALL_MM = 3.0
WALL_CLEARING_RADIUS_MM = 8.0
# A pin beyond the apex shrinks the last contour to these fractions of its size.
LV_APICAL_SCALE_RANGE = (0.15, 1.0)
RV_APICAL_SCALE = 0.6
# A carried pin of a lower weight extends no structure into its slice.
MIN_EXTENDING_WEIGHT = 0.5
ROUNDING_TOLERANCE_MM = 1e-6
HANDLE_SPACING_MM = 9.0
# Where two contours are as near to the ends of a redrawn stretch, its other points decide.
INNER_POINT_WEIGHT = 0.3


def find_pin_slice(coordinate_system: HeartCoordinateSystem, pin: Pin) -> int:
    """Return the index from the base of the pin's slice, or raise `InputError` if the pin is invalid."""
    if pin.label not in ENCLOSED_LABELS:
        raise InputError(
            f"A pin has the label {pin.label}. Pin the LV cavity (1), the RV cavity (2) or the LV myocardium (5)."
        )
    grid = coordinate_system.grid
    slice_indices = set()
    for point in (pin.point, pin.origin or pin.point, *pin.path):
        position = ", ".join(f"{coordinate:.1f}" for coordinate in point)
        if len(point) != len(grid.shape):
            raise InputError(f"A pin has the point ({position}). Give three coordinates in LPS mm.")
        voxel_index = grid.to_index(np.array(point))
        if not np.all((voxel_index >= -0.5) & (voxel_index < np.array(grid.shape) - 0.5)):
            raise InputError(
                f"A pin lies outside the image, at ({position}) LPS mm. Move it onto a slice, or remove it."
            )
        slice_indices.add(round(voxel_index[coordinate_system.slice_axis]))
    if len(slice_indices) > 1:
        raise InputError("The points of a dragged or redrawn contour lie in several slices. Give them in one slice.")
    return int(coordinate_system.slice_indices[slice_indices.pop()])


def apply_pins(
    labels: np.ndarray, coordinate_system: HeartCoordinateSystem, pins: Sequence[Pin], locked_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `pins` in order. A pin leaves the contour on the earlier ones, unless it replaces their part of it.

    Args:
        labels: The label map of the compact wall, on the grid of `coordinate_system`.
        coordinate_system: The heart coordinates of the stack.
        pins: A pin in a slice that its structure does not reach extends the structure.
        locked_mask: The voxels that keep their labels.

    Returns:
        The new label map, and the (pins,) distances in mm by which the boundary missed each pin.
    """
    new_labels = labels.copy()
    slices = coordinate_system.get_slices(new_labels)
    pixel_mm = np.delete(coordinate_system.grid.spacing, coordinate_system.slice_axis)
    anchors_by_contour: dict[tuple[int, int], np.ndarray] = {}
    locked_indices = np.nonzero(locked_mask)
    distances_mm = np.zeros(len(pins))
    for pin_index, pin in enumerate(pins):
        slice_index = find_pin_slice(coordinate_system, pin)
        points = _project_pin(coordinate_system, pin, pixel_mm)
        origin, curve = points[0], interpolate_curve(points[1:]) if pin.path else points[1:]
        anchors = anchors_by_contour.get((slice_index, pin.label), np.zeros((0, 2)))

        _extend_structure(slices, pin.label, slice_index, curve[0], pixel_mm)
        _move_boundary(slices[slice_index], pin.label, origin, curve, anchors, pixel_mm)
        new_labels[locked_indices] = labels[locked_indices]
        anchors_by_contour[slice_index, pin.label] = np.vstack([anchors, curve])
        contours = trace_boundary(slices[slice_index], pin.label, pixel_mm)
        if contours:
            distances_mm[pin_index] = compute_distances_mm(np.vstack(contours), points[1:]).min(axis=1).max()
    return new_labels, distances_mm


def apply_carried_pins(
    labels: np.ndarray, coordinate_system: HeartCoordinateSystem, carried_pins: Sequence[CarriedPin]
) -> np.ndarray:
    """Return a new label map whose contours have moved toward the pins of other frames, each by its weight.

    A contour that already passes through a pin stays, so a neighbor without the error is not made wrong.
    """
    new_labels = labels.copy()
    slices = coordinate_system.get_slices(new_labels)
    pixel_mm = np.delete(coordinate_system.grid.spacing, coordinate_system.slice_axis)
    anchors_by_contour: dict[tuple[int, int], np.ndarray] = {}
    for carried in carried_pins:
        label, slice_index = carried.pin.label, find_pin_slice(coordinate_system, carried.pin)
        points = _project_pin(coordinate_system, carried.pin, pixel_mm)
        if carried.weight >= MIN_EXTENDING_WEIGHT and _select_enclosed(slices, label).any():
            _extend_structure(slices, label, slice_index, points[1], pixel_mm)
        if not (contours := trace_boundary(slices[slice_index], label, pixel_mm)):
            continue
        contour = np.vstack(contours)
        distances_mm = compute_distances_mm(contour, points)
        starts = contour[distances_mm.argmin(axis=1)]
        # The dragged point corresponds to the other frame's only while the contour is nearer to it than to the pin.
        is_origin_used = not carried.pin.path and distances_mm[0].min() < distances_mm[1].min()
        starts = starts[:1] if is_origin_used else starts[1:]
        curve = starts + carried.weight * (points[1:] - starts)
        curve = interpolate_curve(curve) if carried.pin.path else curve
        anchors = anchors_by_contour.get((slice_index, label), np.zeros((0, 2)))
        _move_boundary(slices[slice_index], label, starts[0], curve, anchors, pixel_mm)
        anchors_by_contour[slice_index, label] = np.vstack([anchors, curve])
    return new_labels


def trace_boundary(labels: np.ndarray, label: int, pixel_mm: np.ndarray) -> list[np.ndarray]:
    """Return the contours that pins with `label` move in a (rows, columns) slice, as `trace_contours` does."""
    return trace_contours(_select_enclosed(labels, label), pixel_mm)


def sample_contour_handles(frame: Frame, grid: Grid) -> list[Pin]:
    """Return points at intervals of `HANDLE_SPACING_MM` on all contours of a frame with a `MedialFitState`."""
    slices, slice_axis, pixel_mm = _crop_compact_slices(frame, grid)
    cropped_grid = crop_grid(grid, frame.bounding_box)
    handles = []
    for slice_index, labels in enumerate(slices):
        contours = {label: trace_boundary(labels, label, pixel_mm) for label in ENCLOSED_LABELS}
        for label, contour in [(key, loop) for key, loops in contours.items() for loop in loops]:
            points = resample_contour(contour, HANDLE_SPACING_MM)
            if label == RV.label and contours[LV_WALL.label]:
                # The septum has the epicardium's handles.
                gaps_mm = compute_distances_mm(np.vstack(contours[LV_WALL.label]), points).min(axis=1)
                points = points[gaps_mm > pixel_mm.mean()]
            positions = cropped_grid.to_world(np.insert(points / pixel_mm, slice_axis, slice_index, axis=1))
            handles += [Pin(label, position) for position in positions]
    return handles


def build_redrawn_pin(frame: Frame, grid: Grid, positions: np.ndarray) -> Pin:
    """Return the pin that redraws a contour through (N, 3) LPS `positions`: the contour nearest to their two ends."""
    slices, slice_axis, pixel_mm = _crop_compact_slices(frame, grid)
    voxel_indices = crop_grid(grid, frame.bounding_box).to_index(positions)
    slice_index = round(voxel_indices[0, slice_axis])
    points = np.delete(voxel_indices, slice_axis, axis=1) * pixel_mm
    costs_mm = {}
    for label in ENCLOSED_LABELS if 0 <= slice_index < len(slices) else ():
        if contours := trace_boundary(slices[slice_index], label, pixel_mm):
            distances_mm = compute_distances_mm(np.vstack(contours), points).min(axis=1)
            costs_mm[label] = distances_mm[[0, -1]].sum() + INNER_POINT_WEIGHT * distances_mm.mean()
    if not costs_mm:
        raise InputError("This slice has no contour to redraw. Place a pin in it first.")
    return Pin(min(costs_mm, key=costs_mm.__getitem__), positions[0], path=tuple(positions[1:]))


def _project_pin(coordinate_system: HeartCoordinateSystem, pin: Pin, pixel_mm: np.ndarray) -> np.ndarray:
    """Return the (2 + N, 2) coordinates in the slice of the pin's origin, its point and the N points of its path."""
    voxel_indices = coordinate_system.grid.to_index(np.array([pin.origin or pin.point, pin.point, *pin.path]))
    return np.delete(voxel_indices, coordinate_system.slice_axis, axis=1) * pixel_mm


def _crop_compact_slices(frame: Frame, grid: Grid) -> tuple[np.ndarray, int, np.ndarray]:
    """Return the compact wall's labels in the frame's bounding box, slices first; that axis; and the pixel size."""
    state = get_medial_state(frame)
    labels = restore_cavities(frame.labels, state.trabecular_mask)[frame.bounding_box]
    slice_axis = state.parameters.slice_axis
    return np.moveaxis(labels, slice_axis, 0), slice_axis, np.delete(grid.spacing, slice_axis)


def _extend_structure(
    slices: np.ndarray, label: int, slice_index: int, point: np.ndarray, pixel_mm: np.ndarray
) -> None:
    """Copy the nearest slice that has the boundary up to `slice_index`. Toward the apex, shrink it toward `point`."""
    if _select_enclosed(slices[slice_index], label).any():
        return
    covered_indices = np.flatnonzero(_select_enclosed(slices, label).any(axis=(1, 2)))
    if not len(covered_indices):
        raise InputError(f"No slice has the boundary of a pin with the label {label}. Paint the structure first.")
    source_index = covered_indices[np.abs(covered_indices - slice_index).argmin()]
    contour = max(trace_boundary(slices[source_index], label, pixel_mm), key=len)
    center = contour.mean(axis=0)
    is_apical = slice_index > covered_indices[-1]
    scale = 1.0
    if is_apical and label == RV.label:
        # The RV shrinks toward the septum.
        lv_points = np.argwhere(slices[source_index] == LV_WALL.label) * pixel_mm
        center = contour[compute_distances_mm(contour, lv_points.mean(axis=0) if len(lv_points) else center).argmin()]
        scale = RV_APICAL_SCALE
    elif is_apical:
        ratio = np.linalg.norm(point - center) / compute_distances_mm(contour, center).mean()
        scale = float(np.clip(ratio, *LV_APICAL_SCALE_RANGE))
    step = 1 if slice_index > source_index else -1
    indices = range(source_index + step, slice_index + step, step)
    # The wall may extend beyond the cavity at the apex, but the two share their base.
    copied_labels = [label] if label == RV.label or is_apical else [LV_WALL.label, LV.label]
    for copied_label in copied_labels:
        for source_contour in trace_boundary(slices[source_index], copied_label, pixel_mm):
            for index, index_scale in zip(indices, np.linspace(1, scale, len(indices) + 1)[1:], strict=True):
                mask = fill_contour(center + index_scale * (source_contour - center), slices.shape[1:], pixel_mm)
                _relabel(slices[index], copied_label, mask | _select_enclosed(slices[index], copied_label), pixel_mm)


def _move_boundary(
    labels: np.ndarray, label: int, origin: np.ndarray, curve: np.ndarray, anchors: np.ndarray, pixel_mm: np.ndarray
) -> None:
    """Drag a boundary of one slice from `origin` to a single point, or redraw it along a `curve`, in place."""
    contours = trace_boundary(labels, label, pixel_mm)
    if not contours:
        return
    contour = min(contours, key=lambda candidate: compute_distances_mm(candidate, origin).min())
    if label == RV.label and _is_septal(labels, contour, origin, curve, pixel_mm):
        _move_boundary(labels, LV_WALL.label, origin, curve, anchors, pixel_mm)
        return
    old_mask = fill_contour(contour, labels.shape, pixel_mm)
    if len(curve) > 1:
        candidates = redraw_contour(contour, curve, anchors)
    else:
        candidates = [drag_contour(contour, origin, curve[0], anchors)]
    masks = [fill_contour(candidate, labels.shape, pixel_mm) for candidate in candidates]
    new_mask = min(masks, key=lambda mask: np.count_nonzero(mask != old_mask))
    # The smooth contour differs from the labels by single pixels, which must remain where it has not moved.
    is_moved = _dilate(new_mask != old_mask, float(np.linalg.norm(pixel_mm)), pixel_mm)
    if label == RV.label:
        _clear_wall_near_curve(labels, is_moved & new_mask, curve, pixel_mm)
    _relabel(labels, label, np.where(is_moved, new_mask, _select_enclosed(labels, label)), pixel_mm)


def _clear_wall_near_curve(labels: np.ndarray, rv_mask: np.ndarray, curve: np.ndarray, pixel_mm: np.ndarray) -> None:
    """Erase the LV wall that the RV's new mask covers, but only near where the user has drawn within that wall."""
    is_drawn = np.zeros(labels.shape, bool)
    is_drawn[tuple(np.rint(curve / pixel_mm).astype(int).clip(0, np.subtract(labels.shape, 1)).T)] = True
    is_near = _dilate(is_drawn & (labels == LV_WALL.label), WALL_CLEARING_RADIUS_MM, pixel_mm)
    labels[rv_mask & is_near & ~_dilate(labels == LV.label, MIN_LV_WALL_MM, pixel_mm)] = 0


def _is_septal(
    labels: np.ndarray, rv_contour: np.ndarray, origin: np.ndarray, curve: np.ndarray, pixel_mm: np.ndarray
) -> bool:
    """Return whether an edit of the RV moves the part of its contour that is also the epicardium."""
    epicardium = trace_boundary(labels, LV_WALL.label, pixel_mm)
    if not epicardium:
        return False
    nearest_points = rv_contour[compute_distances_mm(rv_contour, np.vstack([origin, curve[1:]])).argmin(axis=1)]
    return bool(compute_distances_mm(np.vstack(epicardium), nearest_points).min(axis=1).max() < pixel_mm.mean() / 2)


def _relabel(labels: np.ndarray, label: int, mask: np.ndarray, pixel_mm: np.ndarray) -> None:
    """Make `mask` the region that the boundary of `label` encloses in one slice, in place."""
    old_mask = _select_enclosed(labels, label)
    is_added, is_removed = mask & ~old_mask, old_mask & ~mask
    is_lv = _select_enclosed(labels, LV_WALL.label)
    if label == LV.label:
        labels[is_removed | (_dilate(is_added, MIN_LV_WALL_MM, pixel_mm) & ~is_lv)] = LV_WALL.label
        labels[is_added] = LV.label
    elif label == LV_WALL.label:
        if box := compute_bounding_box(is_lv[None], 1):
            # A removed pixel gets the nearest label outside the LV, so the RV stays against the septum.
            cropped, is_cropped_removed = labels[box[1:]], is_removed[box[1:]]
            indices = ndimage.distance_transform_edt(
                is_lv[box[1:]], pixel_mm, return_distances=False, return_indices=True
            )
            cropped[is_cropped_removed] = cropped[tuple(indices[:, is_cropped_removed])]
        labels[is_added | (_dilate(is_removed, MIN_LV_WALL_MM, pixel_mm) & (labels == LV.label))] = LV_WALL.label
    else:
        labels[is_removed] = 0
        labels[is_added & ~is_lv] = RV.label
        # The old wall may be thicker than the assumed value.
        is_outside = _dilate(is_added | is_removed, 2 * RV_WALL_MM, pixel_mm) & np.isin(labels, (0, RV_WALL.label))
        labels[is_outside] = np.where(_dilate(labels == RV.label, RV_WALL_MM, pixel_mm), RV_WALL.label, 0)[is_outside]


def _dilate(mask: np.ndarray, radius_mm: float, pixel_mm: np.ndarray) -> np.ndarray:
    """Dilate a (rows, columns) mask by a disk, and by at least one pixel."""
    radius_mm = max(radius_mm, pixel_mm.max()) + ROUNDING_TOLERANCE_MM
    dilated = np.zeros_like(mask)
    if box := compute_bounding_box(mask[None], int(radius_mm / pixel_mm.min()) + 1):
        dilated[box[1:]] = ndimage.distance_transform_edt(~mask[box[1:]], pixel_mm) <= radius_mm
    return dilated


def _select_enclosed(labels: np.ndarray, label: int) -> np.ndarray:
    """Return the mask that the boundary of `label` encloses. On a slice, this is faster than `np.isin`."""
    return np.logical_or.reduce([labels == enclosed_label for enclosed_label in ENCLOSED_LABELS[label]])

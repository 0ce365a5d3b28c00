"""How much each labeled voxel counts in a frame with valve planes.

The weights follow from the planes and the current labels, so they stay correct after painting:

- a voxel that the plane intersects counts by the fraction of its slab on the ventricle's side;
- a voxel of the stack's most basal slice extends to a plane beyond the stack, so its weight can exceed 1;
- a labeled voxel wholly beyond the plane was drawn there. It counts whole, as does the voxel on its apical side.
"""

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.valve_plane import CUT_LABELS_BY_VENTRICLE, ValvePlane, is_tricuspid_plane
from heartfit.structures import RV

_weighted_counts_by_frame: WeakKeyDictionary[Frame, np.ndarray] = WeakKeyDictionary()


def select_active_planes(frame: Frame, grid: Grid) -> Mapping[int, ValvePlane]:
    """Return the planes that cut the frame: its own, as the bases of other frames move them.

    A chosen base overrides its ventricle's plane, except a tricuspid plane, which keeps excluding the atrium.
    """
    state = frame.state
    if not isinstance(state, MedialFitState):
        return {}
    apical_axis = state.parameters.axes[2]
    active_planes = {}
    for ventricle, plane in frame.valve_planes.items():
        if is_tricuspid_plane(ventricle, plane):
            active_planes[ventricle] = _raise_pulmonary_valve(plane, state, grid)
        elif carried := state.carried_bases.get(ventricle):
            point = plane.point + carried.offset_mm * apical_axis
            normal = normalize_vectors(plane.normal + carried.weight * (apical_axis - plane.normal))
            active_planes[ventricle] = replace(plane, point=point, normal=normal)
        elif ventricle not in state.corrections.bases:
            active_planes[ventricle] = plane
    return active_planes


def compute_voxel_weights(frame: Frame, grid: Grid) -> np.ndarray:
    """Return the weight of each voxel of `frame.labels[frame.bounding_box]`. Without planes, all are 1."""
    labels = frame.labels[frame.bounding_box]
    weights = np.ones(labels.shape)
    if not isinstance(frame.state, MedialFitState) or not labels.size:
        return weights
    slice_axis = frame.state.parameters.slice_axis
    slice_range = frame.bounding_box[slice_axis]
    cropped_grid = crop_grid(grid, frame.bounding_box)
    for ventricle, plane in select_active_planes(frame, grid).items():
        is_base_first = grid.steps[slice_axis] @ plane.normal > 0
        mask, fractions, slice_weights = (
            np.moveaxis(array, slice_axis, 0)[:: 1 if is_base_first else -1]
            for array in (
                np.isin(labels, CUT_LABELS_BY_VENTRICLE[ventricle]),
                plane.compute_slab_fractions(cropped_grid, slice_axis),
                weights,
            )
        )
        is_cut = mask & (fractions > 0)
        is_cut[1:] &= ~mask[:-1]
        includes_first_slice = slice_range.start == 0 if is_base_first else slice_range.stop == grid.shape[slice_axis]
        inner_fractions = fractions[1:] if includes_first_slice else fractions
        np.minimum(inner_fractions, 1, out=inner_fractions)
        slice_weights[is_cut] = fractions[is_cut]
    return weights


def count_weighted_voxels(frame: Frame, grid: Grid) -> np.ndarray:
    """Return the (256,) sum of the voxel weights of each label value. `grid` is that of the frame's labels."""
    if not frame.valve_planes:
        return frame.voxel_counts
    if frame not in _weighted_counts_by_frame:
        labels = frame.labels[frame.bounding_box]
        weights = compute_voxel_weights(frame, grid)[labels > 0]
        _weighted_counts_by_frame[frame] = np.bincount(labels[labels > 0], weights, len(frame.voxel_counts))
    return _weighted_counts_by_frame[frame]


def compute_slice_fractions(frame: Frame, grid: Grid) -> dict[int, dict[int, float]]:
    """Return the mean weight of a cavity's voxels where it is not 1, by cavity label and then by slice index."""
    if not (isinstance(frame.state, MedialFitState) and frame.valve_planes):
        return {}
    slice_axis = frame.state.parameters.slice_axis
    labels = np.moveaxis(frame.labels[frame.bounding_box], slice_axis, 0)
    weights = np.moveaxis(compute_voxel_weights(frame, grid), slice_axis, 0)
    first_index = int(frame.bounding_box[slice_axis].start)
    return {
        ventricle: {
            first_index + offset: float(weights[offset][labels[offset] == ventricle].mean())
            for offset in np.flatnonzero(((labels == ventricle) & (weights != 1)).any(axis=(1, 2))).tolist()
        }
        for ventricle in frame.valve_planes
    }


def _raise_pulmonary_valve(plane: ValvePlane, state: MedialFitState, grid: Grid) -> ValvePlane:
    """Let the outflow tract fill the whole slab of each slice that a chosen or carried base includes in the RV."""
    if plane.outflow_tract is None or not (RV.label in state.corrections.bases or RV.label in state.carried_bases):
        return plane
    coordinate_system = state.parameters.build_coordinate_system(grid)
    if RV.label in state.corrections.bases:
        rank = coordinate_system.slice_indices[state.corrections.bases[RV.label]]
    elif (rank := state.carried_bases[RV.label].max_rank) is None:
        return plane
    face_mm = coordinate_system.slice_positions_mm[rank] - coordinate_system.slice_spacing_mm / 2
    valve_point = plane.outflow_tract.valve_point
    rise_mm = max(coordinate_system.to_local(valve_point)[2] - face_mm, 0)
    tract = replace(plane.outflow_tract, valve_point=valve_point - rise_mm * coordinate_system.axes[2])
    return replace(plane, outflow_tract=tract)

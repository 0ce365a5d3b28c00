"""Carries a base that a user chose in one frame to the other frames of a cine.

Frames are compared by the depth of the automatic valve plane, which orders them from diastole to systole. A chosen base
shifts the planes of the frames at the same depth fully, and that of the farthest frame not at all. The order is kept:
a slice that is atrium in diastole is atrium in systole, and one that is ventricle in systole is ventricle in diastole.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.stored_fit import get_automatic_state, get_medial_state
from heartfit.result.fit_state import CarriedBase
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.valve_plane import is_tricuspid_plane
from heartfit.structures import LV, RV

# With fewer frames and without planes, adjacent frames are not alike.
MIN_CINE_FRAME_COUNT = 10
# Whole slices are carried to the frames within this fraction of the range of depths.
SLICE_CARRY_FRACTION = 0.25
# Planes whose depths differ by less than this fraction of the range belong to the same phase.
SAME_PHASE_FRACTION = 0.05
# Rounding makes a stored value equal to one that is computed on another machine.
STORED_DECIMALS = 3


def compute_carried_bases(
    result: Result, new_bases: Mapping[int, Mapping[int, int]] | None = None
) -> dict[int, dict[int, CarriedBase]]:
    """Return what the chosen bases imply for each frame, by frame index and then by cavity label.

    Args:
        result: A result of the short-axis pipeline.
        new_bases: They replace the `Corrections.bases` of some frames, by frame index.
    """
    frames = result.frames
    states = {frame.index: get_medial_state(frame) for frame in frames}
    # Format 1 has no `source`, and its corrections stay in their frame.
    bases_by_frame = {index: state.corrections.bases if state.source else {} for index, state in states.items()}
    bases_by_frame |= new_bases or {}
    coordinate_system = get_medial_state(frames[0]).parameters.build_coordinate_system(result.grid)
    carried_by_frame: dict[int, dict[int, CarriedBase]] = {frame.index: {} for frame in frames}
    for ventricle in (LV.label, RV.label):
        chosen_slices = {
            position: bases_by_frame[frame.index][ventricle]
            for position, frame in enumerate(frames)
            if ventricle in bases_by_frame[frame.index]
        }
        if not chosen_slices:
            continue
        for position, carried in enumerate(_carry_ventricle(frames, ventricle, chosen_slices, coordinate_system)):
            if position not in chosen_slices and carried != CarriedBase():
                carried_by_frame[frames[position].index][ventricle] = carried
    return carried_by_frame


def shift_depths_mm(depths_mm: np.ndarray, targets_mm: Mapping[int, float]) -> tuple[np.ndarray, np.ndarray]:
    """Move some of the (frames,) depths of a valve to `targets_mm`, by their indices, and the others with them.

    Returns:
        The (frames,) new depths, and the (frames,) weight from 0 to 1 with which the targets determine each.
    """
    indices = sorted(targets_mm, key=depths_mm.__getitem__)
    knots_mm = depths_mm[indices]
    knot_targets_mm = np.array([targets_mm[index] for index in indices])
    nearest_knots_mm = depths_mm.clip(knots_mm[0], knots_mm[-1])
    ranges_mm = np.maximum(nearest_knots_mm - depths_mm.min(), depths_mm.max() - nearest_knots_mm)
    weights = 1 - np.abs(depths_mm - nearest_knots_mm) / np.maximum(ranges_mm, np.finfo(float).tiny)
    new_depths_mm = depths_mm + weights * np.interp(depths_mm, knots_mm, knot_targets_mm - knots_mm)
    ordered_depths_mm = new_depths_mm.clip(
        np.where(depths_mm > knots_mm[-1], knot_targets_mm[-1], -np.inf),
        np.where(depths_mm < knots_mm[0], knot_targets_mm[0], np.inf),
    )
    return ordered_depths_mm, np.where(ordered_depths_mm == new_depths_mm, weights, 1)


def _carry_ventricle(
    frames: Sequence[Frame], ventricle: int, chosen_slices: Mapping[int, int], coordinate_system: HeartCoordinateSystem
) -> list[CarriedBase]:
    """`chosen_slices` are grid indices, by position in `frames`."""
    slice_indices = coordinate_system.slice_indices
    ranks = {position: int(slice_indices[slice_index]) for position, slice_index in chosen_slices.items()}
    planes = [frame.valve_planes[ventricle] for frame in frames if ventricle in frame.valve_planes]
    if len(planes) < len(frames):
        if len(frames) < MIN_CINE_FRAME_COUNT:
            return [CarriedBase()] * len(frames)
        # The valves descend as the ventricles narrow.
        return _carry_slices(-np.array(list(map(compute_model_radius_mm, frames))), ranks, SLICE_CARRY_FRACTION)

    depths_mm = coordinate_system.to_local(np.array([plane.point for plane in planes]))[:, 2]
    if is_tricuspid_plane(ventricle, planes[0]):
        return _carry_slices(depths_mm, ranks, SLICE_CARRY_FRACTION)
    faces_mm = coordinate_system.slice_positions_mm - coordinate_system.slice_spacing_mm / 2
    new_depths_mm, weights = shift_depths_mm(depths_mm, {position: faces_mm[rank] for position, rank in ranks.items()})
    offsets_mm, weights = np.round([new_depths_mm - depths_mm, weights], STORED_DECIMALS)
    # `min_rank` removes the corner of a tilted plane from a slice that the user has rejected.
    slice_limits = _carry_slices(depths_mm, ranks, SAME_PHASE_FRACTION)
    return [
        CarriedBase(float(offset_mm), float(weight), limits.min_rank)
        for offset_mm, weight, limits in zip(offsets_mm, weights, slice_limits, strict=True)
    ]


def _carry_slices(depths_mm: np.ndarray, ranks: Mapping[int, int], tolerance_fraction: float) -> list[CarriedBase]:
    """Limit each frame's first slice by the chosen `ranks`, which are keyed by index into the (frames,) depths."""
    tolerance_mm = tolerance_fraction * np.ptp(depths_mm)
    limits = []
    for depth_mm in depths_mm:
        # Of contradictory choices, that of the most similar frame applies.
        indices = sorted(ranks, key=lambda index: abs(depths_mm[index] - depth_mm))
        min_rank = next((ranks[index] for index in indices if depths_mm[index] <= depth_mm + tolerance_mm), None)
        max_rank = next((ranks[index] for index in indices if depths_mm[index] >= depth_mm - tolerance_mm), None)
        if min_rank is not None and max_rank is not None and min_rank > max_rank:
            min_rank = max_rank = ranks[indices[0]]
        limits.append(CarriedBase(min_rank=min_rank, max_rank=max_rank))
    return limits


def compute_model_radius_mm(frame: Frame) -> float:
    """Return the root mean square radius of the frame's automatic model, which is smallest at end systole."""
    return float(np.sqrt(get_automatic_state(frame).parameters.control_points[:, :2].var(axis=0).sum()))

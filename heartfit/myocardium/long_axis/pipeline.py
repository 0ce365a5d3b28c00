"""Gives each frame of a short-axis result the valve planes of its long-axis views, as detected or corrected."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from heartfit.errors import InvalidOptionError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.base import apply_valve_planes
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.long_axis.apex import measure_lv_length_mm
from heartfit.myocardium.long_axis.basal_slices import label_basal_slices
from heartfit.myocardium.long_axis.correction import correct_hinges
from heartfit.myocardium.long_axis.labeling import load_long_axis_model
from heartfit.myocardium.long_axis.outflow_tract import find_outflow_tracts
from heartfit.myocardium.long_axis.planes import fit_valve_planes
from heartfit.myocardium.stack_planes import estimate_stack_planes
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.long_axis import Valve, ViewType
from heartfit.result.result import Result
from heartfit.result.valve_plane import OutflowTract, ValvePlane
from heartfit.structures import LV, RV


def apply_planes_with_views(
    result: Result, default_planes: Mapping[int, Mapping[int, ValvePlane]], model_directory: Path | None = None
) -> Result:
    """Give every frame the valve planes that the result's views show.

    Args:
        result: A short-axis result, with or without views.
        default_planes: For the valves that no view shows, by frame index and then by cavity label.
        model_directory: The model that made `result`. If None, the shipped model.
    """
    axes = _get_coordinate_system(result).axes
    view_planes = [fit_valve_planes(result.long_axis_views, frame.index, axes) for frame in result.frames]
    if RV.label in view_planes[0]:
        for planes, tract in zip(view_planes, _find_outflow_tracts(result, view_planes), strict=True):
            tricuspid_plane = planes.pop(RV.label)
            if tract:
                planes[RV.label] = replace(tricuspid_plane, outflow_tract=tract)
    planes_by_frame = {
        frame.index: {**default_planes.get(frame.index, {}), **planes}
        for frame, planes in zip(result.frames, view_planes, strict=True)
    }
    return apply_valve_planes(result, planes_by_frame, model_directory)


def apply_user_hinges(
    result: Result,
    view_type: ViewType,
    valve: Valve,
    frame_index: int,
    points: np.ndarray | None,
    model_directory: Path | None = None,
) -> Result:
    """Correct one view as `correct_hinges` does, and move the valve planes, unless whole slices count."""
    if view_type not in (view.view_type for view in result.long_axis_views):
        available = ", ".join(view.view_type for view in result.long_axis_views) or "none"
        raise InvalidOptionError(
            f"`view='{view_type}'` is not among the result's long-axis views: {available}.", "view"
        )
    views = tuple(
        correct_hinges(view, valve, frame_index, points) if view.view_type is view_type else view
        for view in result.long_axis_views
    )
    result = replace(result, long_axis_views=views, corrected=True, acceptance=None)
    if not any(frame.valve_planes for frame in result.frames):
        return result
    # Without the user's tricuspid hinges, the views may have none.
    is_reverted = valve is Valve.TRICUSPID and points is None
    default_planes = estimate_stack_planes(result.frames, result.grid) if is_reverted else {}
    return apply_planes_with_views(result, default_planes, model_directory)


def _find_outflow_tracts(
    result: Result, view_planes: Sequence[Mapping[int, ValvePlane]]
) -> Sequence[OutflowTract | None]:
    """Return each frame's stored tract if there is one, and otherwise find it. That requires the result's image."""
    stored_planes = [frame.valve_planes.get(RV.label) for frame in result.frames]
    tracts = [plane.outflow_tract if plane else None for plane in stored_planes]
    if all(tracts) or result.scan is None:
        return tracts
    coordinate_system = _get_coordinate_system(result)
    mitral_centers, tricuspid_centers = (
        np.array([planes[ventricle.label].point for planes in view_planes]) for ventricle in (LV, RV)
    )
    slices = label_basal_slices(
        result.scan,
        [frame.index for frame in result.frames],
        coordinate_system,
        coordinate_system.to_local(mitral_centers),
        measure_lv_length_mm(result.long_axis_views),
        load_long_axis_model().basal_weights,
    )
    base_slices = [get_medial_state(frame).parameters.base_slices[SHELLS.index(RV.label)] for frame in result.frames]
    return find_outflow_tracts(slices, tricuspid_centers, coordinate_system.slice_indices[base_slices].tolist())


def _get_coordinate_system(result: Result) -> HeartCoordinateSystem:
    return get_medial_state(result.frames[0]).parameters.build_coordinate_system(result.grid)

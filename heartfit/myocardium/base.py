"""Ends each ventricle at its valve plane: the labels and surfaces of a fit that a plane cuts."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from heartfit.diagnostics import WarningCode
from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.geometry.label_surface import extract_label_surfaces
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.polydata import clip_at_plane
from heartfit.myocardium.fitting.constraints import SHELLS_BY_BASE_LABEL
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.long_axis.outflow_tract import replace_outflow_labels
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.quality import attach_fit_warnings
from heartfit.myocardium.stored_fit import get_medial_state, restore_fit
from heartfit.myocardium.trabeculae import assign_trabeculae
from heartfit.parallel import map_in_threads
from heartfit.result.basal_fractions import count_weighted_voxels, select_active_planes
from heartfit.result.fit_state import PaintedEdits
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.valve_plane import CUT_LABELS_BY_VENTRICLE, PlaneSource, ValvePlane
from heartfit.structures import LV, RV, SHORT_AXIS_STRUCTURES, Structure, get_structure

# A voxel with a smaller fraction of its slab in the ventricle is not labeled.
MIN_LABELED_FRACTION = 0.02
# A surface's cap is moved off the plane if its volume differs from that of the labels by a larger fraction.
MAX_CAP_VOLUME_ERROR = 0.03
MAX_CAP_OFFSET_MM = 30.0
CAP_PROBE_MM = 4.0


def apply_valve_planes(
    result: Result, planes_by_frame: Mapping[int, Mapping[int, ValvePlane]], model_directory: Path | None = None
) -> Result:
    """Cut the ventricles of a short-axis result by new planes. The result does not become `corrected`.

    Painted slices keep their labels, and a chosen base overrides that ventricle's plane.

    Args:
        result: Frames with a `MedialFitState`.
        planes_by_frame: By frame index, and then by the label of the LV or RV cavity. A frame or a ventricle that is
            omitted keeps its plane.
        model_directory: The model that made `result`. If None, the shipped model.
    """
    model = MedialModel.load(model_directory)
    if any(_is_from_long_axis(planes.get(LV.label)) for planes in planes_by_frame.values()):
        # Such planes show whether the stack includes the base, so they replace the estimate from its appearance.
        codes = (WarningCode.BASE_NOT_COVERED, WarningCode.BASE_COVERAGE_UNCERTAIN)
        warnings = tuple(warning for warning in result.scan_warnings if warning.code not in codes)
        result = replace(result, scan_warnings=warnings)

    def apply_planes(frame: Frame) -> Frame:
        if planes := planes_by_frame.get(frame.index):
            return attach_fit_warnings(_replace_planes(frame, restore_fit(result, frame, model), planes), result)
        return frame

    return replace(result, frames=tuple(map_in_threads(apply_planes, result.frames)))


def compute_cut_labels(fit: MedialFit, planes: Mapping[int, ValvePlane]) -> np.ndarray:
    """Return the fit's uint8 label map, in which each ventricle of `planes` covers the slabs that reach its plane.

    Beyond its rim, the model is extruded along the stack's axis.
    """
    coordinate_system = fit.coordinate_system
    first_slices = dict(fit.extent.first_slices)
    for ventricle in planes:
        first_slices |= dict.fromkeys(SHELLS_BY_BASE_LABEL[ventricle], 0)
    labels = replace(fit, extent=replace(fit.extent, first_slices=first_slices)).compute_labels()
    if RV.label in planes:
        replace_outflow_labels(labels, fit, planes[RV.label])
    box = compute_bounding_box(labels)
    if not (planes and box):
        return labels
    cropped_grid = crop_grid(coordinate_system.grid, box)
    for ventricle, plane in planes.items():
        is_inside = plane.compute_slab_fractions(cropped_grid, coordinate_system.slice_axis) >= MIN_LABELED_FRACTION
        labels[box][np.isin(labels[box], CUT_LABELS_BY_VENTRICLE[ventricle]) & ~is_inside] = 0
    return labels


def compute_painted_mask(frame: Frame, fit: MedialFit) -> np.ndarray:
    """Return a new mask of the voxels that the user has ever changed. `fit` is the frame's own."""
    if edits := get_medial_state(frame).painted:
        return edits.mask | (frame.labels != edits.labels)
    return frame.labels != _compute_model_labels(frame, fit)


def cut_frame(frame: Frame, fit: MedialFit, labels: np.ndarray | None = None) -> Frame:
    """End a frame's labels and surfaces at its `valve_planes`.

    Args:
        frame: A frame with the state of `fit`.
        fit: The frame's model.
        labels: The label map to keep. If None, that of the model.
    """
    grid = fit.coordinate_system.grid
    planes = select_active_planes(frame, grid)
    frame = replace(frame, labels=_compute_model_labels(frame, fit) if labels is None else labels)
    if get_medial_state(frame).trabecular_mask is not None:  # The model's surfaces are those of the compact wall.
        frame = replace(
            frame, surfaces={**frame.surfaces, **extract_label_surfaces(frame.labels, grid, SHORT_AXIS_STRUCTURES)}
        )
    if not planes:
        return frame
    surfaces = dict(frame.surfaces)
    for ventricle in (LV, RV):
        if ventricle.label in planes:
            surfaces |= _build_cut_surfaces(frame, fit, ventricle, planes[ventricle.label], grid)
    return replace(frame, surfaces=surfaces)


def _is_from_long_axis(plane: ValvePlane | None) -> bool:
    return plane is not None and plane.source == PlaneSource.LONG_AXIS


def _compute_model_labels(frame: Frame, fit: MedialFit) -> np.ndarray:
    """Return the labels that the frame has without painting."""
    labels = compute_cut_labels(fit, select_active_planes(frame, fit.coordinate_system.grid))
    return assign_trabeculae(labels, get_medial_state(frame).trabecular_mask)


def _replace_planes(frame: Frame, fit: MedialFit, planes: Mapping[int, ValvePlane]) -> Frame:
    coordinate_system = fit.coordinate_system
    planes = {**frame.valve_planes, **planes}
    new_frame = replace(frame, valve_planes=planes)
    state = get_medial_state(frame)
    if not (frame.outdated or state.painted):
        return cut_frame(new_frame, fit)

    painted_mask = compute_painted_mask(frame, fit)
    old_labels = _compute_model_labels(frame, fit)
    new_labels = _compute_model_labels(new_frame, fit)
    in_plane_axes = tuple(axis for axis in range(3) if axis != coordinate_system.slice_axis)
    is_replaced = (old_labels != new_labels).any(in_plane_axes, keepdims=True)
    is_replaced &= ~painted_mask.any(in_plane_axes, keepdims=True)
    labels = np.where(is_replaced, new_labels, frame.labels)
    return cut_frame(replace(new_frame, state=replace(state, painted=PaintedEdits(painted_mask, labels))), fit, labels)


def _build_cut_surfaces(
    frame: Frame, fit: MedialFit, ventricle: Structure, plane: ValvePlane, grid: Grid
) -> dict[str, Mesh]:
    """Cap a ventricle's surfaces at its plane, or parallel to it where the labels do not end at the plane."""
    cut_labels = CUT_LABELS_BY_VENTRICLE[ventricle.label]

    def build_surfaces(offset_mm: float, labels: tuple[int, ...] = cut_labels) -> dict[str, Mesh]:
        point = plane.point - offset_mm * plane.normal
        if get_medial_state(frame).trabecular_mask is None:
            return fit.build_cut_surfaces(labels, point, plane.normal)
        keys = [get_structure(label).key for label in labels]
        return {key: clip_at_plane(frame.surfaces[key], point, plane.normal) for key in keys}

    if plane.outflow_tract is None and not get_medial_state(frame).painted:
        return build_surfaces(0.0)
    cavity = build_surfaces(0.0, (ventricle.label,))
    volume_mm3 = cavity[ventricle.key].compute_volume()
    deficit_mm3 = 1000 * count_weighted_voxels(frame, grid)[ventricle.label] * grid.voxel_volume_ml - volume_mm3
    if abs(deficit_mm3) <= MAX_CAP_VOLUME_ERROR * volume_mm3:
        return cavity | build_surfaces(0.0, tuple(label for label in cut_labels if label != ventricle.label))
    probe_mm = np.copysign(CAP_PROBE_MM, deficit_mm3)
    probe_volume_mm3 = build_surfaces(probe_mm, (ventricle.label,))[ventricle.key].compute_volume()
    cap_area_mm2 = max((probe_volume_mm3 - volume_mm3) / probe_mm, 1.0)
    return build_surfaces(float(np.clip(deficit_mm3 / cap_area_mm2, -MAX_CAP_OFFSET_MM, MAX_CAP_OFFSET_MM)))

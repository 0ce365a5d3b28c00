"""The warnings about a frame's corrections, and the reasons for withholding that only a correction can lift."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.geometry.grid import Grid
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.constraints import SHELLS_BY_BASE_LABEL
from heartfit.myocardium.fitting.postprocessing import IN_PLANE_STRUCTURE
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.blank_slices import find_blank_slice_reasons
from heartfit.result.fit_state import CarriedBase
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import LV, RV, SHORT_AXIS_MEASURED_STRUCTURES, get_structure

PIN_TOLERANCE_MM = 1.5
# The scan's warnings that withhold a structure's volume until the user has drawn in each of its slices.
REASON_BY_IMAGE_CODE = {
    WarningCode.NULLED_MYOCARDIUM: UnmeasuredReason.LATE_ENHANCEMENT,
    WarningCode.NOT_SHORT_AXIS: UnmeasuredReason.NOT_SHORT_AXIS,
}


def check_corrections(frame: Frame, grid: Grid) -> Iterator[QualityWarning]:
    """Name the slices that are left out, the pins that are missed, and the slices that a chosen base has added."""
    state = get_medial_state(frame)
    slices = np.moveaxis(frame.labels, state.parameters.slice_axis, 0)
    for slice_index in state.corrections.left_out:
        if slices[slice_index].any():
            text = f"Slice {slice_index} was left out. Its labels are interpolated, and count in the volumes."
            yield QualityWarning(WarningCode.SLICE_EXCLUDED, text, slice_index=slice_index)
    for pin_index, (pin, distance_mm) in enumerate(zip(state.corrections.pins, state.pin_distances_mm, strict=True)):
        if distance_mm > max(PIN_TOLERANCE_MM, grid.spacing.min()):
            text = f"The boundary stays {distance_mm:.0f} mm from pin {pin_index + 1}. Move the pin, or paint the edit."
            yield QualityWarning(WarningCode.PIN_NOT_REACHED, text, pin.label)
    if state.source is None:
        return
    slice_indices = state.parameters.build_coordinate_system(grid).slice_indices
    for ventricle, base_slice in state.corrections.bases.items():
        fitted_rank = slice_indices[state.source.parameters.base_slices[SHELLS.index(ventricle)]]
        is_drawn = _find_drawn_slices(frame, grid, ventricle)
        for slice_index in slice_indices[slice_indices[base_slice] : fitted_rank].tolist():
            if not is_drawn[slice_index]:
                text = (
                    f"The {get_structure(ventricle).name} was not found in slice {slice_index}, so its contour there "
                    "is copied from a nearby frame or slice. Check it there."
                )
                yield QualityWarning(WarningCode.CONTOUR_COPIED, text, ventricle, slice_index)


def find_scan_reasons(frame: Frame, result: Result) -> dict[int, UnmeasuredReason]:
    """Return, by label, the reasons that the scan gives and that no correction of the frame has lifted."""
    state = get_medial_state(frame)
    codes = {warning.code for warning in result.scan_warnings}
    reasons = {}
    is_painted = state.painted is not None and state.painted.mask.any()
    is_rv_reviewed = is_painted or RV.label in state.corrections.bases
    if WarningCode.EXTENT_FROM_LANDMARKS in codes and frame.index != result.frames[0].index and not is_rv_reviewed:
        reasons[RV.label] = UnmeasuredReason.BASE_FROM_LANDMARKS
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        cavity = RV if structure == RV else LV
        if WarningCode.BASE_NOT_COVERED in codes and cavity.label not in state.corrections.bases:
            reasons[structure.label] = UnmeasuredReason.BASE_NOT_COVERED
        for code, reason in REASON_BY_IMAGE_CODE.items():
            if code in codes and not _is_drawn_throughout(frame, result.grid, cavity.label):
                reasons[structure.label] = reason
    return reasons | find_blank_slice_reasons(frame, result, state.blank_slices)


def is_rv_base_reviewed(frame: Frame, grid: Grid) -> bool:
    """Return whether the user has chosen the RV's base, here or at a similar phase, or drawn in its first slice."""
    state = get_medial_state(frame)
    if RV.label in state.corrections.bases or state.carried_bases.get(RV.label, CarriedBase()).max_rank is not None:
        return True
    coordinate_system = state.parameters.build_coordinate_system(grid)
    first_rank = (coordinate_system.get_slices(frame.labels) == RV.label).any(axis=(1, 2)).argmax()
    return bool(_find_drawn_slices(frame, grid, RV.label)[coordinate_system.slice_indices[: first_rank + 1]].any())


def find_painted_slices(painted_slices: np.ndarray, structure_slices: np.ndarray) -> np.ndarray:
    """Return (slices,) booleans from two (slices, rows, columns) masks: where a structure was painted or erased."""
    return (ndimage.binary_dilation(painted_slices, IN_PLANE_STRUCTURE) & structure_slices).any(axis=(1, 2))


def _is_drawn_throughout(frame: Frame, grid: Grid, ventricle: int) -> bool:
    slices = np.moveaxis(frame.labels, get_medial_state(frame).parameters.slice_axis, 0)
    return bool(_find_drawn_slices(frame, grid, ventricle)[(slices == ventricle).any(axis=(1, 2))].all())


def _find_drawn_slices(frame: Frame, grid: Grid, ventricle: int) -> np.ndarray:
    """Return (slices,) booleans, indexed as in the grid: where a ventricle has a pin, or painting in or beside it."""
    state = get_medial_state(frame)
    slice_axis = state.parameters.slice_axis
    shells = SHELLS_BY_BASE_LABEL[ventricle]
    is_drawn = np.zeros(grid.shape[slice_axis], bool)
    if state.painted is not None and state.painted.mask.any():
        painted_slices = np.moveaxis(state.painted.mask, slice_axis, 0)
        masks = np.isin(np.moveaxis(frame.labels, slice_axis, 0), shells)
        is_drawn |= find_painted_slices(painted_slices, masks)
    for pin in state.corrections.pins:
        if pin.label in shells:
            is_drawn[round(grid.to_index(np.array(pin.point))[slice_axis])] = True
    return is_drawn

"""Warnings that name the structure or slice in which a short-axis fit may be wrong, and the volumes to withhold.

Slices are indexed as in the grid.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.correction_checks import (
    REASON_BY_IMAGE_CODE,
    check_corrections,
    find_scan_reasons,
    is_rv_base_reviewed,
)
from heartfit.myocardium.landmarks.from_labels import find_coarsest_axis
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.options import MyocardiumMethod
from heartfit.result.basal_fractions import count_weighted_voxels
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.valve_plane import PlaneSource, ValvePlane
from heartfit.structures import LV, LV_WALL, RV, SHORT_AXIS_MEASURED_STRUCTURES, Structure


@dataclass(frozen=True)
class UncertaintyLimits:
    """The uncertain fractions of a structure's volume above which there is a warning.

    Attributes:
        max_total_fractions: For the sum over all slices, by label.
        max_slice_fraction: For a single slice.
    """

    max_total_fractions: Mapping[int, float]
    max_slice_fraction: float


UNCERTAINTY_LIMITS = {
    MyocardiumMethod.NETWORK: UncertaintyLimits({LV.label: 0.24, RV.label: 0.33, LV_WALL.label: 0.38}, 0.085),
    MyocardiumMethod.ADABOOST: UncertaintyLimits({LV.label: 0.11, RV.label: 0.13, LV_WALL.label: 0.2}, 0.04),
}
# A volume is withheld if its inner slices exceed this multiple of the limit, and by a relevant volume.
WITHHOLDING_FACTOR = 1.5
MIN_WITHHELD_ERROR_ML = 12.0
# A cavity is truncated if its volume in the stack's last slice exceeds this fraction of that in its largest slice.
MAX_APICAL_VOLUME_FRACTION = 0.4
# Above this fraction, more than about 5 % of the cavity is missing.
MAX_MEASURED_APICAL_FRACTION = 0.6
# The typical radius of curvature of a contour, and the fraction of a volume that may lie beyond the image's edge.
BOUNDARY_RADIUS_MM = 25.0
MAX_LOST_VOLUME_FRACTION = 0.02
# The stack's first slab is extended to a long-axis plane over at most this distance.
MAX_EXTRAPOLATED_BASE_MM = 12.0
# The fraction of the RV's volume that may be undetermined in its outflow tract.
MAX_UNCERTAIN_OUTFLOW_FRACTION = 0.1
# An LV that starts in the stack's first slice and is shorter than this many diameters is truncated at the base.
MIN_LV_ELONGATION = 1.05
# The maximum relative difference between the volumes of a surface and of its labels.
SURFACE_TOLERANCE = 0.05
# The reasons that this module decides anew for each fit.
FIT_REASONS = frozenset(
    {
        *REASON_BY_IMAGE_CODE.values(),
        UnmeasuredReason.APEX_NOT_COVERED,
        UnmeasuredReason.BASE_AT_MISSING_SLICE,
        UnmeasuredReason.BASE_FROM_LANDMARKS,
        UnmeasuredReason.BASE_NOT_COVERED,
        UnmeasuredReason.BLANK_SLICE,
        UnmeasuredReason.CUT_BY_FIELD_OF_VIEW,
        UnmeasuredReason.OUTFLOW_TRACT_NOT_FOUND,
        UnmeasuredReason.POOR_MATCH,
    }
)


class Finding(NamedTuple):
    """A warning about one structure, and the reason to withhold its volume if that is probably wrong."""

    warning: QualityWarning
    reason: UnmeasuredReason | None = None


def attach_fit_warnings(frame: Frame, result: Result) -> Frame:
    """Replace the warnings of a frame with a `MedialFitState`, and withhold the volumes that are probably wrong.

    `result` gives the grid, the method and the scan's warnings. Labels that were made elsewhere get warnings only.
    """
    warnings = list(check_corrections(frame, result.grid))
    reasons = find_scan_reasons(frame, result)
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        for warning, reason in _check_structure(structure, frame, result):
            warnings.append(warning)
            if reason:
                reasons.setdefault(structure.label, reason)
                if structure == LV and reason is not UnmeasuredReason.POOR_MATCH:
                    reasons.setdefault(LV_WALL.label, reason)
    if result.method is None:
        return replace(frame, warnings=tuple(warnings))
    other_reasons = {label: reason for label, reason in frame.unmeasured.items() if reason not in FIT_REASONS}
    return replace(frame, warnings=tuple(warnings), unmeasured=reasons | other_reasons)


def check_label_map(frame: Frame, structures: Iterable[Structure], grid: Grid) -> tuple[QualityWarning, ...]:
    """Return the warnings for a frame whose labels no medial model was fitted to."""
    slice_axis = find_coarsest_axis(grid)
    image_faces = [frame.labels.take([0, -1], axis) for axis in range(frame.labels.ndim)]
    cropped_slices = np.moveaxis(frame.labels[frame.bounding_box], slice_axis, 0)
    first_slice = frame.bounding_box[slice_axis].start
    warnings = []
    for structure in structures:
        if not frame.voxel_counts[structure.label]:
            text = "has no labels, and is not measured"
            warnings.append(_create_warning(WarningCode.EMPTY_STRUCTURE, structure, text))
        elif structure in SHORT_AXIS_MEASURED_STRUCTURES:
            labeled_slices = first_slice + np.flatnonzero((cropped_slices == structure.label).any(axis=(1, 2)))
            warnings += _check_label_gaps(structure, labeled_slices)[:1]
            if any(structure.label in face for face in image_faces):
                warnings.append(_create_image_edge_warning(structure))
    return tuple(warnings)


def _check_structure(structure: Structure, frame: Frame, result: Result) -> Iterator[Finding]:
    state = get_medial_state(frame)
    coordinate_system = state.parameters.build_coordinate_system(result.grid)
    mask = np.moveaxis(frame.labels, coordinate_system.slice_axis, 0) == structure.label
    volumes_ml = np.count_nonzero(mask, axis=(1, 2)) * result.grid.voxel_volume_ml
    if not volumes_ml.any():
        text = "came out empty. Check the landmarks and the image"
        yield Finding(_create_warning(WarningCode.EMPTY_STRUCTURE, structure, text))
        return
    yield from _check_image_edge(structure, mask, np.delete(result.grid.spacing, coordinate_system.slice_axis))
    if structure != LV_WALL:
        yield from _check_apex_coverage(structure, volumes_ml, state, -1 if coordinate_system.slice_indices[0] else 1)
        yield from _check_base_coverage(structure, frame, coordinate_system)
        yield from _check_outflow_tract(structure, frame, result.grid, volumes_ml.sum())
    # Labels that were made elsewhere have no method, and no uncertainty.
    if isinstance(result.method, MyocardiumMethod):
        uncertain_volumes_ml = state.uncertain_volumes_ml[SHORT_AXIS_MEASURED_STRUCTURES.index(structure)]
        yield from _check_image_match(structure, volumes_ml, uncertain_volumes_ml, UNCERTAINTY_LIMITS[result.method])
    elif structure == LV:
        yield from _check_lv_elongation(volumes_ml, coordinate_system)
    if result.method is None or state.painted:
        yield from map(Finding, _check_drawn_labels(structure, volumes_ml, frame, result.grid))


def _create_warning(
    code: WarningCode, structure: Structure, text: str, slice_index: int | None = None
) -> QualityWarning:
    """Create a warning whose message is the structure's name followed by `text`."""
    return QualityWarning(code, f"The {structure.name} {text}.", structure.label, slice_index)


def _create_image_edge_warning(structure: Structure) -> QualityWarning:
    text = "runs off the image, so its volume may be too small"
    return _create_warning(WarningCode.CUT_BY_IMAGE_EDGE, structure, text)


def _check_image_match(
    structure: Structure, volumes_ml: np.ndarray, uncertain_volumes_ml: np.ndarray, limits: UncertaintyLimits
) -> Iterator[Finding]:
    """Check the volume that is expected to be mislabeled. Both arrays are indexed as the grid's slices."""
    uncertain_fractions = uncertain_volumes_ml / volumes_ml.sum()
    max_fraction = limits.max_total_fractions[structure.label]
    # The slices at either end are always uncertain, since the valves move through them and the apex is oblique.
    inner_slices = np.flatnonzero(volumes_ml)[1:-1]
    max_inner_volume_ml = max(WITHHOLDING_FACTOR * max_fraction * volumes_ml[inner_slices].sum(), MIN_WITHHELD_ERROR_ML)
    if uncertain_volumes_ml[inner_slices].sum() > max_inner_volume_ml:
        text = "matches the image too poorly to be measured. Correct it in each slice, and refit"
        yield Finding(_create_warning(WarningCode.POOR_IMAGE_MATCH, structure, text), UnmeasuredReason.POOR_MATCH)
    elif uncertain_fractions.sum() > max_fraction:
        text = "matches the image poorly. Check it in every slice"
        yield Finding(_create_warning(WarningCode.POOR_IMAGE_MATCH, structure, text))
    for slice_index in np.flatnonzero(uncertain_fractions > limits.max_slice_fraction).tolist():
        text = f"is doubtful in slice {slice_index}. Check it there"
        yield Finding(_create_warning(WarningCode.UNCERTAIN_SLICE, structure, text, slice_index))


def _check_image_edge(structure: Structure, mask: np.ndarray, pixel_sizes_mm: np.ndarray) -> Iterator[Finding]:
    """Estimate the part of a (slices, rows, columns) `mask` beyond the image, as circular segments on its chords."""
    chords_mm = np.hstack(
        [pixel_sizes_mm[1] * mask[:, [0, -1]].sum(axis=2), pixel_sizes_mm[0] * mask[:, :, [0, -1]].sum(axis=1)]
    )
    if chords_mm.any():
        lost_area_mm2 = np.sum(chords_mm**3) / (12 * BOUNDARY_RADIUS_MM)
        is_substantial = lost_area_mm2 > MAX_LOST_VOLUME_FRACTION * mask.sum() * pixel_sizes_mm.prod()
        reason = UnmeasuredReason.CUT_BY_FIELD_OF_VIEW if is_substantial else None
        yield Finding(_create_image_edge_warning(structure), reason)


def _check_apex_coverage(
    cavity: Structure, volumes_ml: np.ndarray, state: MedialFitState, apical_step: int
) -> Iterator[Finding]:
    """Check that a cavity tapers before the images end. `apical_step` is 1 or -1, in the grid's slice indices."""
    last_slice = int(np.flatnonzero(volumes_ml)[::apical_step][-1])
    next_slice = last_slice + apical_step
    last_fraction = volumes_ml[last_slice] / volumes_ml.max()
    is_unacquired = next_slice not in state.corrections.left_out
    reason = UnmeasuredReason.APEX_NOT_COVERED if last_fraction > MAX_MEASURED_APICAL_FRACTION else None
    if next_slice in state.missing_slices:
        yield Finding(_create_missing_slice_warning(cavity, next_slice), reason if is_unacquired else None)
    elif next_slice in (-1, len(volumes_ml)) and last_fraction > MAX_APICAL_VOLUME_FRACTION:
        text = "goes on beyond the stack's apical end, so its volume may be too small"
        yield Finding(_create_warning(WarningCode.APEX_NOT_COVERED, cavity, text, last_slice), reason)


def _check_base_coverage(
    cavity: Structure, frame: Frame, coordinate_system: HeartCoordinateSystem
) -> Iterator[Finding]:
    """Check that the images reach a cavity's base, by its long-axis plane or else by the slice beyond its first."""
    state = get_medial_state(frame)
    if cavity.label in state.corrections.bases:
        return
    # Without a plane of its own, the RV's base is near the mitral valve.
    if plane := _get_long_axis_plane(frame, cavity) or _get_long_axis_plane(frame, LV):
        stack_top_mm = coordinate_system.slice_positions_mm[0] - coordinate_system.slice_spacing_mm / 2
        if stack_top_mm - coordinate_system.to_local(plane.point)[2] > MAX_EXTRAPOLATED_BASE_MM:
            text = "extends far beyond the stack's basal end, by the long-axis views. Give its basal slices"
            yield Finding(
                _create_warning(WarningCode.BASE_NOT_COVERED, cavity, text), UnmeasuredReason.BASE_NOT_COVERED
            )
    slice_indices = coordinate_system.slice_indices
    base_slice = slice_indices[state.parameters.base_slices[SHELLS.index(cavity.label)]]
    if base_slice > 0 and (previous_slice := int(slice_indices[base_slice - 1])) in state.missing_slices:
        is_determined = previous_slice in state.corrections.left_out or _get_long_axis_plane(frame, cavity)
        reason = None if is_determined else UnmeasuredReason.BASE_AT_MISSING_SLICE
        yield Finding(_create_missing_slice_warning(cavity, previous_slice), reason)


def _check_outflow_tract(cavity: Structure, frame: Frame, grid: Grid, volume_ml: float) -> Iterator[Finding]:
    """Check that the slices determine the tract beside a tricuspid plane, unless the user has settled the RV's base."""
    plane = frame.valve_planes.get(cavity.label)
    tract = plane and plane.outflow_tract
    if not tract or tract.uncertain_volume_ml <= MAX_UNCERTAIN_OUTFLOW_FRACTION * volume_ml:
        return
    if not is_rv_base_reviewed(frame, grid):
        text = "has an outflow tract that the basal slices do not show. Paint it, or choose the RV's base"
        warning = _create_warning(WarningCode.OUTFLOW_TRACT_NOT_FOUND, cavity, text)
        yield Finding(warning, UnmeasuredReason.OUTFLOW_TRACT_NOT_FOUND)


def _check_lv_elongation(volumes_ml: np.ndarray, coordinate_system: HeartCoordinateSystem) -> Iterator[Finding]:
    """Check a label map that has no image for a missing base."""
    basal_end = int(coordinate_system.slice_indices[0])
    diameter_mm = 2 * np.sqrt(1000 * volumes_ml.max() / coordinate_system.slice_spacing_mm / np.pi)
    length_mm = np.count_nonzero(volumes_ml) * coordinate_system.slice_spacing_mm
    if volumes_ml[basal_end] and length_mm < MIN_LV_ELONGATION * diameter_mm:
        text = "is short for its width. If the stack misses the base, all volumes are too small"
        yield Finding(_create_warning(WarningCode.BASE_NOT_COVERED, LV, text, basal_end))


def _get_long_axis_plane(frame: Frame, cavity: Structure) -> ValvePlane | None:
    plane = frame.valve_planes.get(cavity.label)
    return plane if plane and plane.source == PlaneSource.LONG_AXIS else None


def _create_missing_slice_warning(cavity: Structure, slice_index: int) -> QualityWarning:
    text = f"ends beside slice {slice_index}, which is missing or left out, so its volume may be too small"
    return _create_warning(WarningCode.ENDS_AT_MISSING_SLICE, cavity, text, slice_index)


def _check_label_gaps(structure: Structure, labeled_slices: np.ndarray) -> list[QualityWarning]:
    warnings = []
    for slice_index in np.setdiff1d(np.arange(labeled_slices[0], labeled_slices[-1]), labeled_slices).tolist():
        text = f"is empty in slice {slice_index}, but not on either side. Paint it there, or its volume is too small"
        warnings.append(_create_warning(WarningCode.LABEL_GAP, structure, text, slice_index))
    return warnings


def _check_drawn_labels(structure: Structure, volumes_ml: np.ndarray, frame: Frame, grid: Grid) -> list[QualityWarning]:
    """Check labels that were painted or made elsewhere, which can differ from the model's."""
    if gap_warnings := _check_label_gaps(structure, np.flatnonzero(volumes_ml)):
        return gap_warnings
    surface_volume_ml = frame.surfaces[structure.key].compute_volume() / 1000
    label_volume_ml = count_weighted_voxels(frame, grid)[structure.label] * grid.voxel_volume_ml
    if abs(surface_volume_ml / label_volume_ml - 1) > SURFACE_TOLERANCE:
        text = (
            f"has a surface that differs from its labels by more than {100 * SURFACE_TOLERANCE:g} % in volume. "
            "The values are the labels'"
        )
        return [_create_warning(WarningCode.SURFACE_MISMATCH, structure, text)]
    return []

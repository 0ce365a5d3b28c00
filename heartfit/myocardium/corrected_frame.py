"""Builds a short-axis frame from its fit to the image, its corrections and its painting.

The frame depends on these alone, and not on the corrections that it had before, so removing a correction restores the
earlier labels exactly. Bases, pins and painting edit the labels, and the model then follows the labels.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.errors import InputError
from heartfit.myocardium.base import compute_cut_labels, cut_frame
from heartfit.myocardium.carried_bases import MIN_CINE_FRAME_COUNT
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.constraints import SHELLS_BY_BASE_LABEL, convert_slice_index
from heartfit.myocardium.fitting.deformation import DeformationSchedule, DeformationStep
from heartfit.myocardium.fitting.label_fit import refit_labels
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.view_evidence import ViewEvidence
from heartfit.myocardium.long_axis.evidence import restore_view_evidence
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.outflow import open_outflow_tract, remove_open_wall_thickness
from heartfit.myocardium.painting import select_kept_painting
from heartfit.myocardium.pins import apply_carried_pins, apply_pins, find_pin_slice
from heartfit.myocardium.quality import attach_fit_warnings
from heartfit.myocardium.stored_fit import get_automatic_state, get_medial_state, restore_fit
from heartfit.myocardium.trabeculae import assign_trabeculae, restore_cavities
from heartfit.result.basal_fractions import select_active_planes
from heartfit.result.corrections import Corrections
from heartfit.result.fit_state import CarriedBase, CarriedPin, MedialFitState, PaintedEdits
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.valve_plane import CUT_LABELS_BY_VENTRICLE, ValvePlane
from heartfit.structures import LV, LV_WALL, RV, RV_WALL, SHORT_AXIS_MEASURED_STRUCTURES

# The model starts at a fit that is right everywhere but near the edits.
FOLLOW_SCHEDULE = DeformationSchedule(
    (
        DeformationStep(search_radius_mm=10, prior_weight=0.3, penalty_weight=0.7),
        DeformationStep(search_radius_mm=4, prior_weight=0.2, penalty_weight=2),
    ),
    stretch_damping_weight=0.2,
    tolerance_mm=0.45,
)
# A slice that a chosen base adds is copied from a frame within this fraction of the cycle.
MAX_DONOR_INTERVAL_CYCLES = 0.25


def build_corrected_frame(
    result: Result,
    frame: Frame,
    model: MedialModel,
    *,
    source: MedialFitState,
    corrections: Corrections,
    carried_bases: Mapping[int, CarriedBase],
    carried_pins: tuple[CarriedPin, ...],
    volume: np.ndarray | None = None,
) -> Frame:
    """Build the frame that replaces `frame` in `result`. Its painting is kept, unless a new correction overrides it.

    Args:
        result: Its other frames need only their states.
        frame: The frame as it is now.
        model: The model that made `result`.
        source: The fit to the image, without the slices that `corrections` leave out.
        corrections: They replace the frame's own.
        carried_bases: What other frames' bases imply, by cavity label.
        carried_pins: The pins of neighboring frames.
        volume: The frame's image. Without it, a slice that a base adds is not searched for an open wall.
    """
    old_state = get_medial_state(frame)
    source_fit = MedialFit.from_parameters(result.grid, model.priors.skeleton, source.parameters)
    state = replace(
        source,
        corrections=corrections,
        carried_bases=carried_bases,
        carried_pins=carried_pins,
        blank_slices=old_state.blank_slices,
        painted=None,
    )
    unmeasured = {RV_WALL.label: UnmeasuredReason.ASSUMED_THICKNESS}
    new_frame = replace(frame, state=state, outdated=False, unmeasured=unmeasured)
    planes = select_active_planes(new_frame, result.grid)
    limits = _find_base_limits(source_fit, state, planes)
    fit = _move_bases(source_fit, limits)
    model_labels = compute_cut_labels(fit, planes)
    labels = _apply_base_limits(model_labels, result, frame, source_fit, fit, planes, limits)
    _cut_apexes(labels, fit, corrections.apexes)
    labels = apply_carried_pins(labels, fit.coordinate_system, carried_pins)

    old_labels = restore_cavities(frame.labels, old_state.trabecular_mask)
    painted_mask, preserved_mask = select_kept_painting(frame, restore_fit(result, frame, model), state, labels)
    labels = np.where(painted_mask, old_labels, labels)
    labels, pin_distances_mm = apply_pins(labels, fit.coordinate_system, corrections.pins, painted_mask)
    labels = np.where(preserved_mask, old_labels, labels)

    is_edited = labels != model_labels
    # At a plane, the cap of a surface makes up for a difference from the labels.
    cut_labels = [label for ventricle in planes for label in CUT_LABELS_BY_VENTRICLE[ventricle]]
    is_only_base_edited = np.isin(np.append(labels[is_edited], model_labels[is_edited]), [0, *cut_labels]).all()
    if painted_mask.any():
        fit = observed_fit = refit_labels(labels, source_fit, model.priors, views=restore_view_evidence(result, frame))
    elif is_edited.any() and (corrections.pins or carried_pins or corrections.apexes or not is_only_base_edited):
        fit = observed_fit = _follow_edits(
            source_fit, fit, labels, is_edited, model.priors, restore_view_evidence(result, frame)
        )
    else:
        # The model has no thickness in a slice that it was not fitted to.
        observed_fit = _move_bases(source_fit, {key: replace(limit, max_rank=None) for key, limit in limits.items()})

    is_changed = bool(limits or is_edited.any() or painted_mask.any())
    new_frame = replace(
        new_frame,
        labels=labels if is_edited.any() else fit.compute_labels(),
        surfaces=fit.build_surfaces(),
        medial=observed_fit.build_medial_surface(),
        state=replace(state, parameters=fit.to_parameters()),
    )
    if volume is not None and is_changed:
        new_frame = open_outflow_tract(new_frame, result.grid, volume)
    else:
        new_frame = remove_open_wall_thickness(new_frame, result.grid)

    if (trabecular_mask := source.trabecular_mask) is not None:
        is_compact_wall = is_edited & ~np.isin(labels, (LV.label, RV.label))
        trabecular_mask = np.where(preserved_mask, old_labels != frame.labels, trabecular_mask & ~is_compact_wall)
    labels = assign_trabeculae(labels, trabecular_mask)
    state = replace(
        get_medial_state(new_frame),
        uncertain_volumes_ml=_clear_corrected_uncertainty(state, fit, labels, painted_mask, limits),
        pin_distances_mm=pin_distances_mm,
        painted=PaintedEdits(painted_mask, labels.copy()) if is_edited.any() or painted_mask.any() else None,
        trabecular_mask=trabecular_mask,
        source=source if is_changed or carried_pins or corrections != Corrections() else None,
    )
    return attach_fit_warnings(cut_frame(replace(new_frame, state=state), fit, labels), result)


def _find_base_limits(
    source_fit: MedialFit, state: MedialFitState, planes: Mapping[int, ValvePlane]
) -> dict[int, CarriedBase]:
    """Return the carried and the chosen bases by cavity label. A chosen base is both limits."""
    limits = dict(state.carried_bases)
    for ventricle, slice_index in state.corrections.bases.items():
        rank = convert_slice_index(source_fit.coordinate_system, slice_index)
        if rank >= source_fit.extent.last_slices[ventricle]:
            raise InputError("That base leaves a ventricle fewer than two slices. Choose one further from the apex.")
        limits[ventricle] = CarriedBase(min_rank=rank, max_rank=rank)
    if RV.label in limits and RV.label in planes and (tract := planes[RV.label].outflow_tract):
        # Where the image has shown the outflow tract, it needs no copied contour.
        coordinate_system = source_fit.coordinate_system
        voxel_indices = np.unravel_index(tract.list_voxel_indices(), coordinate_system.grid.shape)
        if limits[RV.label].max_rank in coordinate_system.slice_indices[voxel_indices[coordinate_system.slice_axis]]:
            limits[RV.label] = replace(limits[RV.label], max_rank=None)
    return limits


def _move_bases(fit: MedialFit, limits: Mapping[int, CarriedBase]) -> MedialFit:
    """Move each ventricle's first slice into its limits. The model is unchanged, and extruded beyond its rim."""
    first_slices = dict(fit.extent.first_slices)
    for ventricle, limit in limits.items():
        rank = max(first_slices[ventricle], limit.min_rank or 0)
        rank = min(rank, fit.extent.last_slices[ventricle] if limit.max_rank is None else limit.max_rank)
        first_slices |= dict.fromkeys(SHELLS_BY_BASE_LABEL[ventricle], rank)
    return _replace_first_slices(fit, first_slices)


def _replace_first_slices(fit: MedialFit, first_slices: Mapping[int, int]) -> MedialFit:
    return replace(fit, extent=replace(fit.extent, first_slices=first_slices))


def _apply_base_limits(
    model_labels: np.ndarray,
    result: Result,
    frame: Frame,
    source_fit: MedialFit,
    fit: MedialFit,
    planes: Mapping[int, ValvePlane],
    limits: Mapping[int, CarriedBase],
) -> np.ndarray:
    """Erase each ventricle above its limit. In the slices that `fit` adds, prefer a near frame's contours."""
    labels = model_labels.copy()
    get_slices = fit.coordinate_system.get_slices
    for ventricle, limit in limits.items():
        ventricle_labels = CUT_LABELS_BY_VENTRICLE[ventricle]
        basal_slices = get_slices(labels)[: limit.min_rank or 0]
        basal_slices[np.isin(basal_slices, ventricle_labels)] = 0
        for rank in range(fit.extent.first_slices[ventricle], source_fit.extent.first_slices[ventricle]):
            if donor_fit := _find_donor_fit(result, frame, source_fit, ventricle, rank):
                donor_slice = get_slices(compute_cut_labels(donor_fit, planes))[rank]
                own_slice = get_slices(labels)[rank]
                own_slice[np.isin(own_slice, ventricle_labels)] = 0
                is_copied = np.isin(donor_slice, ventricle_labels) & np.isin(own_slice, (0, RV_WALL.label))
                own_slice[is_copied] = donor_slice[is_copied]
    return labels


def _cut_apexes(labels: np.ndarray, fit: MedialFit, apexes: Mapping[int, int]) -> None:
    """Remove each ventricle beyond its chosen apex, in place."""
    for ventricle, slice_index in apexes.items():
        rank = convert_slice_index(fit.coordinate_system, slice_index)
        if rank <= fit.extent.first_slices[ventricle]:
            raise InputError("That apex leaves a ventricle fewer than two slices. Choose one further from the base.")
        slices = fit.coordinate_system.get_slices(labels)[rank + 1 :]
        if ventricle == LV.label:
            slices[slices == LV.label] = LV_WALL.label
            slices = slices[1:]
        slices[np.isin(slices, CUT_LABELS_BY_VENTRICLE[ventricle])] = 0


def _find_donor_fit(result: Result, frame: Frame, own_fit: MedialFit, ventricle: int, rank: int) -> MedialFit | None:
    """Return the automatic fit of the nearest frame in which the image showed the ventricle in the slice `rank`."""
    frame_count = len(result.frames)
    if frame_count < MIN_CINE_FRAME_COUNT:
        return None
    position = result.frames.index(frame)
    for interval in range(1, 1 + int(MAX_DONOR_INTERVAL_CYCLES * frame_count)):
        for offset in (-interval, interval):
            parameters = get_automatic_state(result.frames[(position + offset) % frame_count]).parameters
            if own_fit.coordinate_system.slice_indices[parameters.base_slices[SHELLS.index(ventricle)]] <= rank:
                return MedialFit.from_parameters(result.grid, own_fit.atoms.skeleton, parameters)
    return None


def _follow_edits(
    source_fit: MedialFit,
    fit: MedialFit,
    labels: np.ndarray,
    is_edited: np.ndarray,
    priors: MedialPriors,
    views: ViewEvidence | None,
) -> MedialFit:
    """Fit the model to its own labels with the edits. No plane cuts these, since its edge is no boundary."""
    get_slices = fit.coordinate_system.get_slices
    first_slices = dict(fit.extent.first_slices)
    for ventricle, shells in SHELLS_BY_BASE_LABEL.items():
        edited_ranks = np.flatnonzero(get_slices(is_edited & np.isin(labels, shells)).any(axis=(1, 2)))
        first_slices |= dict.fromkeys(shells, int(edited_ranks.min(initial=first_slices[ventricle])))
    fitted_slices = {shell: min(rank, source_fit.extent.first_slices[shell]) for shell, rank in first_slices.items()}
    target_labels = np.where(is_edited, labels, _replace_first_slices(source_fit, fitted_slices).compute_labels())
    return _replace_first_slices(refit_labels(target_labels, source_fit, priors, FOLLOW_SCHEDULE, views), first_slices)


def _clear_corrected_uncertainty(
    state: MedialFitState, fit: MedialFit, labels: np.ndarray, painted_mask: np.ndarray, ventricles: Collection[int]
) -> np.ndarray:
    """Return the state's uncertain volumes without the slices that are painted, pinned, or removed.

    A slice that a base adds keeps its uncertainty, since the user has not confirmed its contours.
    """
    coordinate_system = fit.coordinate_system
    volumes_ml = state.uncertain_volumes_ml[:, coordinate_system.slice_indices]
    volumes_ml[:, coordinate_system.get_slices(painted_mask).any(axis=(1, 2))] = 0
    for ventricle, shells in SHELLS_BY_BASE_LABEL.items():
        ranks = [find_pin_slice(coordinate_system, pin) for pin in state.corrections.pins if pin.label in shells]
        if ventricle in state.corrections.apexes:
            ranks += range(
                convert_slice_index(coordinate_system, state.corrections.apexes[ventricle]) + 1, volumes_ml.shape[1]
            )
        if ventricle in ventricles:
            ranks += range(int((coordinate_system.get_slices(labels) == ventricle).any(axis=(1, 2)).argmax()))
        rows = [index for index, structure in enumerate(SHORT_AXIS_MEASURED_STRUCTURES) if structure.label in shells]
        volumes_ml[np.ix_(rows, ranks)] = 0
    return volumes_ml[:, coordinate_system.slice_indices]

"""Applies a user's corrections and painting to a short-axis result."""

from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from heartfit.errors import InputError, ModelError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.image.scan import Scan
from heartfit.myocardium.base import compute_painted_mask, cut_frame
from heartfit.myocardium.carried_bases import compute_carried_bases
from heartfit.myocardium.carried_corrections import compute_carried_pins, list_stale_frames
from heartfit.myocardium.corrected_frame import build_corrected_frame
from heartfit.myocardium.fitting.constraints import SHELLS_BY_BASE_LABEL, FitConstraints, convert_slice_index
from heartfit.myocardium.fitting.label_fit import refit_labels
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.long_axis.evidence import restore_view_evidence
from heartfit.myocardium.methods.protocol import FitInput
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.outflow import open_outflow_tract, remove_open_wall_thickness
from heartfit.myocardium.papillary import label_frame_trabeculae
from heartfit.myocardium.pins import find_pin_slice
from heartfit.myocardium.pipeline import FITTER_BY_METHOD, build_fit_state, build_frame, resolve_method
from heartfit.myocardium.quality import attach_fit_warnings
from heartfit.myocardium.stored_fit import get_automatic_state, get_medial_state, restore_fit
from heartfit.myocardium.trabeculae import restore_cavities
from heartfit.options import MyocardiumMethod
from heartfit.parallel import map_in_threads
from heartfit.result.blank_slices import withhold_blank_frames
from heartfit.result.corrections import Corrections
from heartfit.result.fit_state import MedialFitState, PaintedEdits
from heartfit.result.frame import Frame
from heartfit.result.history import update_correction_status
from heartfit.result.result import Result
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES


def refit_with_corrections(
    result: Result, scan: Scan | None, frame_index: int, corrections: Corrections, model_directory: Path | None = None
) -> Result:
    """Correct one frame. Painted edits are kept, except where a new correction overrides them.

    Args:
        result: A result of the short-axis pipeline.
        scan: The image that was segmented. It may be None unless `corrections.left_out` changes.
        frame_index: The frame's index in `scan`.
        corrections: They replace the frame's previous corrections.
        model_directory: The model that made `result`. If None, the shipped model.

    Returns:
        `result` with that frame replaced. `update_other_frames` then carries its bases and pins to the others.
    """
    frame = result.frame(frame_index)
    if not isinstance(result.method, MyocardiumMethod):
        raise InputError("This result was not fitted to a short-axis image, so it takes no pins. Paint the edit.")
    if scan is not None:
        if not _is_source_scan(scan, result, frame):
            raise InputError("This result was not made from this image. Give the image that was segmented.")
        # Format 1 did not store the blank slices.
        result = withhold_blank_frames(result, scan)
        frame = result.frame(frame_index)
    model = _load_model(frame, model_directory)
    coordinate_system = restore_fit(result, frame, model).coordinate_system
    _check_model_identity(model, result)

    corrections = _validate_corrections(corrections, coordinate_system)
    new_frame = build_corrected_frame(
        result,
        frame,
        model,
        source=_find_source(result, scan, frame, corrections.left_out, model),
        corrections=corrections,
        carried_bases=compute_carried_bases(result, {frame_index: corrections.bases})[frame_index],
        carried_pins=compute_carried_pins(result)[frame_index],
        volume=None if scan is None else scan.voxels[frame_index],
    )
    return update_correction_status(result.with_frame(new_frame))


def update_other_frames(result: Result, model_directory: Path | None = None, planes_changed: bool = False) -> Result:
    """Rebuild the frames of a short-axis result whose carried bases or pins are outdated.

    Args:
        result: It is returned as it is if no frame is outdated.
        model_directory: The model that made `result`. If None, the shipped model.
        planes_changed: Whether the valve planes have changed, which outdates every corrected frame.
    """
    bases_by_frame, pins_by_frame = compute_carried_bases(result), compute_carried_pins(result)
    stale_frames = list_stale_frames(result)

    def is_outdated(frame: Frame) -> bool:
        state = get_medial_state(frame)
        is_corrected = state.carried_bases or state.carried_pins or state.corrections != Corrections()
        return frame in stale_frames or bool(planes_changed and state.source and is_corrected)

    def rebuild_frame(frame: Frame) -> Frame:
        state = get_medial_state(frame)
        return build_corrected_frame(
            result,
            frame,
            _load_model(frame, model_directory),
            source=state.source or state,
            corrections=state.corrections,
            carried_bases=bases_by_frame[frame.index],
            carried_pins=pins_by_frame[frame.index],
        )

    frames = map_in_threads(rebuild_frame, list(filter(is_outdated, result.frames)))
    return update_correction_status(reduce(Result.with_frame, frames, result)) if frames else result


def refit_medial_model(
    result: Result, frame_index: int, labels: np.ndarray, model_directory: Path | None = None
) -> Result:
    """Fit one frame's model to edited labels, which updates its surfaces and thickness.

    Args:
        result: A result whose frame has a `MedialFitState`.
        frame_index: The frame's index in the input.
        labels: The new label map on the result's grid. It is kept unchanged.
        model_directory: The model that made `result`. If None, the shipped model.

    Returns:
        `result` with that frame replaced.
    """
    frame = result.with_labels(frame_index, labels).frame(frame_index)
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        if structure.label not in frame.labels:
            raise InputError(f"The labels have no {structure.name}. Paint it before the model is fitted to them.")
    previous_state = get_medial_state(frame)
    model = _load_model(frame, model_directory)
    previous_fit = restore_fit(result, frame, model)
    source = previous_state.source or previous_state
    source_fit = MedialFit.from_parameters(result.grid, model.priors.skeleton, source.parameters)
    compact_labels = restore_cavities(frame.labels, previous_state.trabecular_mask)
    fit = refit_labels(compact_labels, source_fit, model.priors, views=restore_view_evidence(result, frame))

    # The image's uncertainty does not apply to the slices that the user has painted.
    painted_mask = compute_painted_mask(frame, previous_fit)
    is_slice_painted = np.moveaxis(painted_mask, previous_state.parameters.slice_axis, 0).any(axis=(1, 2))
    state = replace(
        previous_state,
        parameters=fit.to_parameters(),
        uncertain_volumes_ml=np.where(is_slice_painted, 0, previous_state.uncertain_volumes_ml),
        painted=PaintedEdits(painted_mask, frame.labels.copy()),
        source=source,
    )
    new_frame = replace(build_frame(frame.index, fit, state), valve_planes=frame.valve_planes)
    new_frame = remove_open_wall_thickness(cut_frame(new_frame, fit, frame.labels), result.grid)
    return result.with_frame(attach_fit_warnings(new_frame, result))


def _load_model(frame: Frame, model_directory: Path | None) -> MedialModel:
    return MedialModel.load(model_directory).with_thickness_prior(get_medial_state(frame).thickness_prior)


def _has_user_input(state: MedialFitState) -> bool:
    return state.painted is not None or state.corrections != Corrections()


def _find_source(
    result: Result, scan: Scan | None, frame: Frame, left_out: tuple[int, ...], model: MedialModel
) -> MedialFitState:
    """Return the frame's fit to the image without the slices `left_out`. It is computed only if it is not stored."""
    state = get_medial_state(frame)
    automatic_state = get_automatic_state(frame)
    if scan is None:
        return state.source or state
    if _has_user_input(automatic_state):
        # Format 1 did not store the fit from before the corrections.
        automatic_state = _fit_image(result, scan, frame, automatic_state, (), model)
    elif state.source and set(left_out) == set(state.source.corrections.left_out):
        return state.source
    if not left_out:
        return automatic_state
    refitted_state = _fit_image(result, scan, frame, automatic_state, left_out, model)
    return replace(refitted_state, corrections=Corrections(left_out=left_out), source=automatic_state)


def _fit_image(
    result: Result,
    scan: Scan,
    frame: Frame,
    initial_state: MedialFitState,
    left_out: tuple[int, ...],
    model: MedialModel,
) -> MedialFitState:
    """Fit the frame to the image again, starting from `initial_state`."""
    if result.landmarks is None:
        raise InputError("This result has no landmarks, so it cannot be fitted again. Segment the image again.")
    initial_fit = MedialFit.from_parameters(result.grid, model.priors.skeleton, initial_state.parameters)
    coordinate_system = initial_fit.coordinate_system
    constraints = FitConstraints.from_missing_slices(coordinate_system, (*scan.missing_slices, *left_out))
    constraints = replace(constraints, previous_extent=initial_fit.extent)
    volumes = [scan.voxels[other_frame.index] for other_frame in result.frames]
    fit_input = FitInput(volumes, coordinate_system, result.landmarks, model)
    fitter = FITTER_BY_METHOD[resolve_method(MyocardiumMethod(result.method_name), model)](fit_input, constraints)
    fit, uncertain_volumes_ml = fitter.refit_frame(
        result.frames.index(frame), initial_fit, restore_view_evidence(result, frame)
    )

    new_frame = build_frame(frame.index, fit, build_fit_state(fit, model.priors, constraints, uncertain_volumes_ml))
    new_frame = open_outflow_tract(new_frame, result.grid, scan.voxels[frame.index])
    if initial_state.trabecular_mask is not None:
        new_frame = replace(new_frame, valve_planes=frame.valve_planes)
        new_frame = label_frame_trabeculae(new_frame, fit, scan.voxels[frame.index])
    return get_medial_state(new_frame)


def _is_source_scan(scan: Scan, result: Result, frame: Frame) -> bool:
    if not scan.grid.matches(result.grid) or result.frames[-1].index >= len(scan.voxels):
        return False
    return result.scan is None or np.allclose(scan.voxels[frame.index], result.scan.voxels[frame.index])


def _check_model_identity(model: MedialModel, result: Result) -> None:
    """Accept the result's own model, or one of the same name, such as a later release of the shipped model."""
    expected = result.primary_model
    if model.identity.name != expected.name and model.identity.sha256 != expected.sha256:
        raise ModelError(f"This result was made with the model '{expected.name}'. Give that model as `model`.")


def _validate_corrections(corrections: Corrections, coordinate_system: HeartCoordinateSystem) -> Corrections:
    """Copy into built-in types, so that the result can be serialized and shares no mutable object with the caller."""
    for name, labels in (("bases", corrections.bases), ("apexes", corrections.apexes)):
        if unknown_labels := labels.keys() - SHELLS_BY_BASE_LABEL.keys():
            raise InputError(f"`{name}` has the label {min(unknown_labels)}. Use 1 for the LV, or 2 for the RV.")
    for pin in corrections.pins:
        find_pin_slice(coordinate_system, pin)
    for slice_index in (*corrections.bases.values(), *corrections.apexes.values(), *corrections.left_out):
        convert_slice_index(coordinate_system, slice_index)
    return Corrections(
        pins=tuple(replace(pin, label=int(pin.label)) for pin in corrections.pins),
        bases={int(label): int(slice_index) for label, slice_index in corrections.bases.items()},
        left_out=tuple(map(int, corrections.left_out)),
        apexes={int(label): int(slice_index) for label, slice_index in corrections.apexes.items()},
    )

"""Fits the medial model to short-axis label maps that were made elsewhere, to measure their wall thickness."""

import logging
from dataclasses import replace
from pathlib import Path

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.fitting.constraints import FitConstraints
from heartfit.myocardium.fitting.label_fit import fit_labels
from heartfit.myocardium.landmarks.from_labels import derive_landmarks, find_coarsest_axis
from heartfit.myocardium.landmarks.validation import normalize_landmark_order
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.outflow import remove_open_wall_thickness
from heartfit.myocardium.pipeline import build_fit_state, build_frame
from heartfit.myocardium.quality import attach_fit_warnings
from heartfit.options import ProgressCallback, ignore_progress
from heartfit.result.frame import Frame
from heartfit.result.metadata import ModelRole
from heartfit.result.result import Result
from heartfit.structures import LV, SHORT_AXIS_MEASURED_STRUCTURES, SHORT_AXIS_STRUCTURES, Structure

logger = logging.getLogger(__name__)

MIN_SLICE_SPACING_MM = 4.0
NO_SHORT_AXIS_WARNING = QualityWarning(
    WarningCode.WALL_THICKNESS_NOT_MEASURED,
    "Wall thickness is not measured: no slice shows an LV ring with the RV against it, as a short axis would.",
)


def fit_medial_model_to_labels(
    result: Result, oriented: bool, model_directory: Path | None = None, progress: ProgressCallback = ignore_progress
) -> Result:
    """Fit the medial model to each frame that has both cavities and the LV wall. The labels are not changed.

    Args:
        result: Frames with labels only.
        oriented: Whether the grid has the true patient orientation.
        model_directory: A trained model. If None, the shipped model.
        progress: Called after each fit.

    Returns:
        The result with the fitted frames, the landmarks and the model's identity. If the labels are not a stack of the
        ventricles, `result` itself; if no landmarks can be derived from them, `result` with a warning.
    """
    if not _is_ventricle_stack(result):
        return result
    model = MedialModel.load(model_directory)
    grid = result.grid
    largest_frame = max(result.frames, key=lambda frame: frame.voxel_counts[LV.label])
    try:
        landmarks = derive_landmarks(largest_frame.labels, grid, find_coarsest_axis(grid), oriented=oriented)
        landmarks = normalize_landmark_order(landmarks, grid, oriented)
    except InputError as error:
        logger.info("No landmarks in frame %d: %s", largest_frame.index, error)
        return replace(result, scan_warnings=(*result.scan_warnings, NO_SHORT_AXIS_WARNING))

    coordinate_system = HeartCoordinateSystem.from_landmarks(grid, landmarks)
    frames = []
    for frame in result.frames:
        if not all(_is_complete(frame, structure) for structure in SHORT_AXIS_MEASURED_STRUCTURES):
            frames.append(frame)
            continue
        fit = fit_labels(frame.labels, coordinate_system, landmarks, model.priors)
        state = build_fit_state(fit, model.priors, FitConstraints())
        fitted_frame = build_frame(frame.index, fit, state)
        surfaces = {structure.key: fitted_frame.surfaces[structure.key] for structure in result.structures}
        fitted_frame = remove_open_wall_thickness(replace(fitted_frame, labels=frame.labels, surfaces=surfaces), grid)
        frames.append(attach_fit_warnings(fitted_frame, result))
        progress(f"Fitted frame {frame.index}")
    return replace(result, frames=tuple(frames), landmarks=landmarks).with_model(ModelRole.PRIMARY, model.identity)


def _is_complete(frame: Frame, structure: Structure) -> bool:
    return bool(frame.voxel_counts[structure.label]) and structure.label not in frame.unmeasured


def _is_ventricle_stack(result: Result) -> bool:
    has_only_ventricles = set(SHORT_AXIS_MEASURED_STRUCTURES) <= set(result.structures) <= set(SHORT_AXIS_STRUCTURES)
    return has_only_ventricles and bool(result.grid.spacing.max() >= MIN_SLICE_SPACING_MM)

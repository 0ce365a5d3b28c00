"""Fits the model to class maps, which are a label map or a network's probabilities."""

from dataclasses import replace

import numpy as np

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.fitting.constraints import FitConstraints
from heartfit.myocardium.fitting.deformation import (
    FIXED_SHIFT_WEIGHT,
    DeformationSchedule,
    DeformationStep,
    deform_model,
)
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.myocardium.fitting.initialization import initialize_from_fit, initialize_from_landmarks
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.outlines import OutlineEvidence, trace_outline
from heartfit.myocardium.fitting.postprocessing import (
    ShellProbabilities,
    compute_shell_probabilities,
    estimate_base_slices,
)
from heartfit.myocardium.fitting.view_evidence import ViewEvidence
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES

LABEL_PIXEL_MM = 1.0
LABEL_MARGIN_MM = 5.0
LABEL_SCHEDULE = DeformationSchedule(
    (
        DeformationStep(search_radius_mm=20, prior_weight=10, penalty_weight=0.2),
        DeformationStep(search_radius_mm=10, prior_weight=3, penalty_weight=0.2),
        DeformationStep(search_radius_mm=6, prior_weight=1, penalty_weight=0.3),
        DeformationStep(search_radius_mm=4, prior_weight=0.5, penalty_weight=0.5),
        DeformationStep(search_radius_mm=3, prior_weight=0.3, penalty_weight=0.7),
        DeformationStep(search_radius_mm=2, prior_weight=0.2, penalty_weight=1),
        DeformationStep(search_radius_mm=2, prior_weight=0.15, penalty_weight=1.5),
        DeformationStep(search_radius_mm=2, prior_weight=0.15, penalty_weight=2),
    )
)
LABEL_REFIT_SCHEDULE = DeformationSchedule(LABEL_SCHEDULE.steps[2:-1])
# Slices that are resampled from one volume have no relative motion.
FIXED_SHIFT_SCHEDULE = replace(LABEL_SCHEDULE, shift_weight=FIXED_SHIFT_WEIGHT)


def fit_labels(
    labels: np.ndarray,
    coordinate_system: HeartCoordinateSystem,
    landmarks: np.ndarray,
    priors: MedialPriors,
    schedule: DeformationSchedule = LABEL_SCHEDULE,
) -> MedialFit:
    """Fit the model to a label map, starting from landmarks.

    Args:
        labels: HeartFit's label values, on the grid of `coordinate_system`.
        coordinate_system: The heart coordinates of the stack.
        landmarks: (6, 3) in LPS mm.
        priors: The model's priors.
        schedule: The steps and weights of the fit.
    """
    probabilities, window = _resample_labels(labels, coordinate_system)
    evidence = build_outline_evidence(probabilities, window, coordinate_system, FitConstraints())
    initial_fit = initialize_from_landmarks(priors, coordinate_system, landmarks, evidence.extent)
    return deform_model(initial_fit, evidence, priors, schedule)


def refit_labels(
    labels: np.ndarray,
    previous_fit: MedialFit,
    priors: MedialPriors,
    schedule: DeformationSchedule = LABEL_REFIT_SCHEDULE,
    views: ViewEvidence | None = None,
) -> MedialFit:
    """Fit the model to an edited label map, starting from `previous_fit`. Small basal fragments are ignored."""
    coordinate_system = previous_fit.coordinate_system
    probabilities, window = _resample_labels(labels, coordinate_system)
    base_slices = estimate_base_slices(probabilities)
    evidence = build_outline_evidence(probabilities, window, coordinate_system, FitConstraints(), base_slices)
    return deform_model(initialize_from_fit(previous_fit, evidence.extent), evidence, priors, schedule, views)


def build_outline_evidence(
    shell_probabilities: ShellProbabilities,
    window: SamplingGrid2D,
    coordinate_system: HeartCoordinateSystem,
    constraints: FitConstraints,
    base_slices: dict[int, int] | None = None,
) -> OutlineEvidence:
    """Determine each shell's extent and trace its outline.

    Args:
        shell_probabilities: Sampled on `window`. The slices above each shell's base are set to 0 in place.
        window: The sampling grid of each slice.
        coordinate_system: The heart coordinates of the stack.
        constraints: They override the extent.
        base_slices: By shell label. If None, each shell's first non-empty slice.
    """
    areas_mm2 = {
        label: (probabilities > 0.5).sum(axis=(1, 2)) * window.pixel_mm**2
        for label, probabilities in shell_probabilities.items()
    }
    estimated_extent = SliceExtent(
        coordinate_system.slice_positions_mm,
        first_slices=base_slices or {label: int(np.flatnonzero(areas)[0]) for label, areas in areas_mm2.items()},
        last_slices={label: int(np.flatnonzero(areas)[-1]) for label, areas in areas_mm2.items()},
        cut_radius_mm={label: np.sqrt(areas[-1] / np.pi) for label, areas in areas_mm2.items()},
    )
    extent = constraints.constrain_extent(estimated_extent)
    outlines = {}
    for label, probabilities in shell_probabilities.items():
        probabilities[: extent.first_slices[label]] = 0
        outlines[label] = trace_outline(probabilities, window)
    return OutlineEvidence(outlines, extent)


def _resample_labels(
    labels: np.ndarray, coordinate_system: HeartCoordinateSystem
) -> tuple[ShellProbabilities, SamplingGrid2D]:
    """Interpolate the shells' masks onto a window that encloses the ventricles."""
    masks = [labels == structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES]
    voxel_indices = np.argwhere(np.any(masks, axis=0))
    points = coordinate_system.to_local(coordinate_system.grid.to_world(voxel_indices))[:, :2]
    lower_mm = points.min(axis=0) - LABEL_MARGIN_MM
    upper_mm = points.max(axis=0) + LABEL_MARGIN_MM
    column_count, row_count = np.ceil((upper_mm - lower_mm) / LABEL_PIXEL_MM).astype(int)
    window = SamplingGrid2D((row_count, column_count), LABEL_PIXEL_MM, tuple((lower_mm + upper_mm) / 2))
    fractions = [coordinate_system.resample(mask.astype(np.float32), window) for mask in masks]
    return compute_shell_probabilities(np.stack([1 - sum(fractions), *fractions], axis=-1)), window

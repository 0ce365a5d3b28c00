"""The method of Sun et al., MICCAI 2010: affine initialization, then alternating local search and deformation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D
from heartfit.learning.texture import TextureFeatures
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.constraints import FitConstraints
from heartfit.myocardium.fitting.deformation import DeformationSchedule, DeformationStep, deform_model
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.myocardium.fitting.initialization import (
    compute_landmark_extent,
    initialize_from_fit,
    initialize_from_landmarks,
)
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.postprocessing import create_no_heart_error
from heartfit.myocardium.fitting.view_evidence import ViewEvidence
from heartfit.myocardium.methods.boundary_search import Chords, DetectorEvidence, sample_chords, sample_observed_chords
from heartfit.myocardium.methods.normalization import normalize_stack_intensity
from heartfit.myocardium.methods.protocol import FitInput, NeighborFits
from heartfit.structures import LV, LV_WALL

TEXTURE_WINDOW = SamplingGrid2D(shape=(176, 184), pixel_mm=1.0, center_mm=(18.0, 0.0))
COARSE_SCHEDULE = DeformationSchedule(
    (
        DeformationStep(search_radius_mm=18, prior_weight=10, penalty_weight=0.2),
        DeformationStep(search_radius_mm=18, prior_weight=5, penalty_weight=0.2),
        DeformationStep(search_radius_mm=15, prior_weight=3, penalty_weight=0.2),
        DeformationStep(search_radius_mm=12, prior_weight=2, penalty_weight=0.3),
        DeformationStep(search_radius_mm=12, prior_weight=1, penalty_weight=0.5),
    )
)
FINE_SCHEDULE = DeformationSchedule(
    (
        DeformationStep(search_radius_mm=10, prior_weight=1, penalty_weight=0.3),
        DeformationStep(search_radius_mm=8, prior_weight=0.5, penalty_weight=0.5),
        DeformationStep(search_radius_mm=6, prior_weight=0.4, penalty_weight=0.7),
        DeformationStep(search_radius_mm=4, prior_weight=0.3, penalty_weight=1),
        DeformationStep(search_radius_mm=3, prior_weight=0.3, penalty_weight=1.5),
        DeformationStep(search_radius_mm=3, prior_weight=0.3, penalty_weight=2),
    )
)
# The LV extends above the landmarks while the detectors find its ring at these offsets with these mean log odds.
RING_OFFSETS_MM = np.linspace(-6, 6, 9)
MIN_RING_LOG_ODDS = 0.9
MAX_BASE_RISE_MM = 20.0
# A part of the boundary that its detector rejects at all these offsets is assumed to have an error of this size.
CHECK_OFFSETS_MM = np.linspace(-1, 1, 3)
REJECTED_BOUNDARY_ERROR_MM = 3.0
MIN_ACCEPTED_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class DetectorFitter:
    """The `Fitter` of `method='adaboost'`.

    Every fit starts from the landmarks. The search is local, so it would keep the errors of another fit.
    """

    fit_input: FitInput
    constraints: FitConstraints

    def prefetch_frame(self, volume_index: int) -> None:
        """Do nothing: a frame's texture is too large to cache."""

    def fit_frame(
        self, volume_index: int, neighbor_fits: NeighborFits, views: ViewEvidence | None = None
    ) -> tuple[MedialFit, np.ndarray]:
        """Fit coarsely between the landmarks' slices, determine the LV's base, and then fit finely."""
        coordinate_system = self.fit_input.coordinate_system
        landmarks = self.fit_input.landmarks
        model = self.fit_input.model
        missing_slices = self.constraints.missing_slices

        extent = replace(compute_landmark_extent(coordinate_system, landmarks), missing_slices=missing_slices)
        texture = compute_stack_texture(self.fit_input.volumes[volume_index], coordinate_system, missing_slices)
        evidence = DetectorEvidence(texture, model.detectors, extent)
        fit = initialize_from_landmarks(model.priors, coordinate_system, landmarks, extent)
        fit = deform_model(fit, evidence, model.priors, COARSE_SCHEDULE)

        extent = self.constraints.constrain_extent(_extend_lv_base(fit, evidence))
        evidence = replace(evidence, extent=extent)
        fit = initialize_from_fit(fit, extent)
        fit = deform_model(fit, evidence, model.priors, FINE_SCHEDULE, views)
        return fit, _estimate_uncertain_volumes_ml(fit, evidence)

    def refit_frame(
        self, volume_index: int, previous_fit: MedialFit, views: ViewEvidence | None = None
    ) -> tuple[MedialFit, np.ndarray]:
        """Fit from the landmarks again, ignoring `previous_fit`."""
        return self.fit_frame(volume_index, {}, views)


def compute_stack_texture(
    volume: np.ndarray, coordinate_system: HeartCoordinateSystem, missing_slices: tuple[int, ...] = ()
) -> TextureFeatures:
    """Compute one frame's features. Each of `missing_slices`, indexed from the base, is replaced by a neighbor."""
    images = coordinate_system.resample(normalize_stack_intensity(volume, coordinate_system), TEXTURE_WINDOW)
    for slice_index in sorted(missing_slices):
        neighbor_index = slice_index - 1 if slice_index > 0 else 1
        images[slice_index] = images[neighbor_index]
    return TextureFeatures(images, TEXTURE_WINDOW, coordinate_system.slice_spacing_mm)


def _extend_lv_base(fit: MedialFit, evidence: DetectorEvidence) -> SliceExtent:
    """Copy the LV's contours from the landmarks' slice to more basal slices, while the detectors accept them."""
    extent = fit.extent
    slice_positions_mm = extent.slice_positions_mm
    base_slice = extent.first_slices[LV.label]
    min_depth_mm = slice_positions_mm[base_slice] - MAX_BASE_RISE_MM - extent.slice_spacing_mm / 10
    rings = [
        sample_chords(fit.atoms, fit.shifts, slice_positions_mm, label, np.array([base_slice]))
        for label in (LV.label, LV_WALL.label)
    ]
    while base_slice > 0 and slice_positions_mm[base_slice - 1] >= min_depth_mm:
        rings = [_move_to_previous_slice(ring) for ring in rings]
        log_odds = np.concatenate([evidence.compute_log_odds(ring, RING_OFFSETS_MM).max(axis=1) for ring in rings])
        if log_odds.sum() <= MIN_RING_LOG_ODDS * len(log_odds):
            break
        base_slice -= 1
    return replace(extent, first_slices={**extent.first_slices, LV.label: base_slice, LV_WALL.label: base_slice})


def _move_to_previous_slice(chords: Chords) -> Chords:
    return replace(chords, probes=replace(chords.probes, slice_indices=chords.probes.slice_indices - 1))


def _estimate_uncertain_volumes_ml(fit: MedialFit, evidence: DetectorEvidence) -> np.ndarray:
    """Return (3, slices) volumes from the boundary that the detectors reject, or raise if they reject most of it."""
    slice_count = len(fit.extent.slice_positions_mm)
    rejected_lengths_mm = np.zeros((len(SHELLS), slice_count))
    total_length_mm = 0.0
    for shell_index, label in enumerate(SHELLS):
        chords = sample_observed_chords(fit, label)
        probes = chords.probes
        rejection_probabilities = expit(-evidence.compute_log_odds(chords, CHECK_OFFSETS_MM).max(axis=1))
        rejected_lengths_mm[shell_index] = np.bincount(
            probes.slice_indices, rejection_probabilities * probes.lengths_mm, slice_count
        )
        total_length_mm += probes.lengths_mm.sum()
    if rejected_lengths_mm.sum() >= (1 - MIN_ACCEPTED_FRACTION) * total_length_mm:
        raise create_no_heart_error()
    # The endocardium bounds the wall too.
    rejected_lengths_mm[SHELLS.index(LV_WALL.label)] += rejected_lengths_mm[SHELLS.index(LV.label)]
    return rejected_lengths_mm * REJECTED_BOUNDARY_ERROR_MM * fit.extent.slice_spacing_mm / 1000

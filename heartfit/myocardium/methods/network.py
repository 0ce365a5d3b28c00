"""The method with a network as the appearance model: the medial model is fitted to its class probabilities."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heartfit.geometry.heart_coordinates import SamplingGrid2D
from heartfit.geometry.landmarks import LV_FREE_WALL, SEPTUM
from heartfit.learning.unet import predict_slices
from heartfit.myocardium.cmrep.thickness_prior import ThicknessWeights
from heartfit.myocardium.fitting.constraints import FitConstraints
from heartfit.myocardium.fitting.deformation import (
    FIXED_SHIFT_WEIGHT,
    DeformationSchedule,
    DeformationStep,
    deform_model,
)
from heartfit.myocardium.fitting.initialization import (
    initialize_from_fit,
    initialize_from_landmarks,
    interpolate_fits,
    interpolate_rim,
)
from heartfit.myocardium.fitting.label_fit import build_outline_evidence
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.outlines import OutlineEvidence
from heartfit.myocardium.fitting.postprocessing import (
    LV_CLASS,
    compute_shell_probabilities,
    create_no_heart_error,
    estimate_base_slices,
    threshold_shell_probabilities,
)
from heartfit.myocardium.fitting.temporal import find_apical_outliers
from heartfit.myocardium.fitting.view_evidence import ViewEvidence
from heartfit.myocardium.methods.apical_leaks import remove_apical_leaks
from heartfit.myocardium.methods.normalization import normalize_stack_intensity
from heartfit.myocardium.methods.protocol import MIN_DENSE_FRAME_COUNT, FitInput, NeighborFits
from heartfit.myocardium.methods.shift_ensemble import refine_uncertain_slices
from heartfit.parallel import cache_across_threads
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES

logger = logging.getLogger(__name__)

DEFAULT_WINDOW = SamplingGrid2D(shape=(112, 128), pixel_mm=1.25, center_mm=(20.0, 0.0))
# The window grows while the heart touches its margin.
WINDOW_MARGIN_PIXELS = 1
WINDOW_GROWTH_PIXELS = 32
MAX_WINDOW_SHAPE = (176, 192)
# The network was trained on adults. An LV that is narrower between its landmarks is magnified to this width.
MIN_LV_WIDTH_MM = 42.0
# A network's outlines are already smooth, so the thickness prior is weak, which preserves focal disease.
THICKNESS_WEIGHTS = ThicknessWeights(unary=0.02, pairwise=0.25, pca=0.125)
FIRST_FRAME_SCHEDULE = DeformationSchedule(
    (
        DeformationStep(search_radius_mm=20, prior_weight=5, penalty_weight=0.2),
        DeformationStep(search_radius_mm=8, prior_weight=1, penalty_weight=0.3),
        DeformationStep(search_radius_mm=4, prior_weight=0.4, penalty_weight=0.6),
        DeformationStep(search_radius_mm=3, prior_weight=0.25, penalty_weight=1),
        DeformationStep(search_radius_mm=2, prior_weight=0.2, penalty_weight=2),
    ),
    THICKNESS_WEIGHTS,
)
# Between two near frames of a dense cine, the interpolated model usually needs one step. A slice is acquired in one
# breath-hold, so its shift is constant through the cycle.
NEAR_FRAME_SCHEDULE = DeformationSchedule(
    (DeformationStep(search_radius_mm=3, prior_weight=0.2, penalty_weight=2),),
    THICKNESS_WEIGHTS,
    shift_weight=FIXED_SHIFT_WEIGHT,
    stretch_damping_weight=0.2,
    tolerance_mm=0.8,
    defers_repair=True,
)
MIDDLE_FRAME_SCHEDULE = replace(
    NEAR_FRAME_SCHEDULE,
    steps=(DeformationStep(search_radius_mm=8, prior_weight=0.4, penalty_weight=0.7), *NEAR_FRAME_SCHEDULE.steps),
    defers_repair=False,
)
DISTANT_FRAME_SCHEDULE = replace(
    MIDDLE_FRAME_SCHEDULE, steps=FIRST_FRAME_SCHEDULE.steps[:3] + NEAR_FRAME_SCHEDULE.steps, tolerance_mm=0.45
)
# The keys are the largest interval between the two neighbors, as a fraction of the cycle.
SCHEDULE_BY_MAX_INTERVAL = {0.3: NEAR_FRAME_SCHEDULE, 0.6: MIDDLE_FRAME_SCHEDULE, 1.0: DISTANT_FRAME_SCHEDULE}
CORRECTION_SCHEDULE = DeformationSchedule(
    (
        DeformationStep(search_radius_mm=10, prior_weight=0.7, penalty_weight=0.4),
        DeformationStep(search_radius_mm=4, prior_weight=0.3, penalty_weight=0.7),
        DeformationStep(search_radius_mm=2, prior_weight=0.2, penalty_weight=1.2),
        DeformationStep(search_radius_mm=2, prior_weight=0.2, penalty_weight=2),
    ),
    THICKNESS_WEIGHTS,
)
# By frame offset.
TEMPORAL_WEIGHTS = {-1: 0.25, 0: 0.5, 1: 0.25}
# If a larger fraction of the fitted volume is expected to be mislabeled, the fitted object is not a heart.
MAX_UNCERTAIN_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class FrameEvidence:
    """The network's (slices, rows, columns, classes) probabilities on `window`, and the outlines traced in them."""

    window: SamplingGrid2D
    class_probabilities: np.ndarray
    outlines: OutlineEvidence


class NetworkFitter:
    """The `Fitter` of `method='network'`. Each frame starts between the fits of its neighbors."""

    def __init__(self, fit_input: FitInput, constraints: FitConstraints) -> None:
        self.fit_input = fit_input
        self.constraints = constraints
        self._initial_window = compute_network_window(fit_input.landmarks)
        self._is_dense_cine = len(fit_input.volumes) >= MIN_DENSE_FRAME_COUNT
        # It does not refer to `self`, so that no reference cycle keeps the probabilities in memory.
        self._predict_cached = cache_across_threads(partial(_predict_probabilities, fit_input))
        self._first_frame_lock = threading.Lock()
        self._first_frame_evidence: FrameEvidence | None = None

    def prefetch_frame(self, volume_index: int) -> None:
        """Run the network on a frame."""
        self._predict_cached(volume_index, self._get_first_frame_evidence().window)

    def fit_frame(
        self, volume_index: int, neighbor_fits: NeighborFits, views: ViewEvidence | None = None
    ) -> tuple[MedialFit, np.ndarray]:
        """Fit a frame, starting between `neighbor_fits` or, if there are none, from the landmarks."""
        evidence = self._get_first_frame_evidence()
        if volume_index > 0:
            evidence = self._find_evidence(volume_index, evidence.window)
        extent = evidence.outlines.extent
        fit_input = self.fit_input
        if not neighbor_fits:
            fit = initialize_from_landmarks(
                fit_input.model.priors, fit_input.coordinate_system, fit_input.landmarks, extent
            )
            return self._run_fit(fit, evidence, FIRST_FRAME_SCHEDULE, views)
        fits_by_offset = {offset: wait_for_fit() for offset, wait_for_fit in neighbor_fits.items()}
        is_between_adjacent_frames = self._is_dense_cine and set(neighbor_fits) == {-1, 1}
        if is_between_adjacent_frames and (
            last_slices := find_apical_outliers(extent, (fit.extent for fit in fits_by_offset.values()))
        ):
            evidence = self._find_evidence(volume_index, evidence.window, last_slices)
            extent = evidence.outlines.extent
        interval = (max(neighbor_fits) - min(neighbor_fits)) / len(fit_input.volumes) if self._is_dense_cine else 1.0
        max_interval = min(limit for limit in SCHEDULE_BY_MAX_INTERVAL if interval <= limit)
        schedule = SCHEDULE_BY_MAX_INTERVAL[max_interval]
        if schedule is not DISTANT_FRAME_SCHEDULE:
            extent = interpolate_rim(fits_by_offset, extent)
        return self._run_fit(interpolate_fits(fits_by_offset, extent), evidence, schedule, views)

    def refit_frame(
        self, volume_index: int, previous_fit: MedialFit, views: ViewEvidence | None = None
    ) -> tuple[MedialFit, np.ndarray]:
        """Fit a frame again, starting from `previous_fit`."""
        evidence = self._find_evidence(volume_index, self._initial_window)
        return self._run_fit(
            initialize_from_fit(previous_fit, evidence.outlines.extent), evidence, CORRECTION_SCHEDULE, views
        )

    def _run_fit(
        self, initial_fit: MedialFit, evidence: FrameEvidence, schedule: DeformationSchedule, views: ViewEvidence | None
    ) -> tuple[MedialFit, np.ndarray]:
        fit = deform_model(initial_fit, evidence.outlines, self.fit_input.model.priors, schedule, views)
        return fit, _estimate_uncertain_volumes_ml(fit, evidence.class_probabilities, evidence.window)

    def _get_first_frame_evidence(self) -> FrameEvidence:
        """Return the evidence of frame 0, whose window the other frames start with."""
        with self._first_frame_lock:
            if self._first_frame_evidence is None:
                self._first_frame_evidence = self._find_evidence(0, self._initial_window)
            return self._first_frame_evidence

    def _find_evidence(
        self, volume_index: int, window: SamplingGrid2D, last_slices: Mapping[int, int] | None = None
    ) -> FrameEvidence:
        """Run the network on `window`, which grows while the heart touches its margin, and trace the outlines.

        `last_slices` limits the shells that it lists, by label.
        """
        while True:
            class_probabilities = self._predict_smoothed_probabilities(volume_index, window)
            shell_probabilities = compute_shell_probabilities(class_probabilities, self.constraints.missing_slices)
            shell_probabilities = remove_apical_leaks(shell_probabilities)
            base_slices = estimate_base_slices(shell_probabilities)
            for label, last_slice in (last_slices or {}).items():
                shell_probabilities[label][last_slice + 1 :] = 0
            outlines = build_outline_evidence(
                shell_probabilities, window, self.fit_input.coordinate_system, self.constraints, base_slices
            )
            can_grow = window.shape < MAX_WINDOW_SHAPE
            if not (can_grow and _touches_margin(threshold_shell_probabilities(shell_probabilities))):
                return FrameEvidence(window, class_probabilities, outlines)
            row_count, column_count = window.shape
            window = replace(window, shape=(row_count + WINDOW_GROWTH_PIXELS, column_count + WINDOW_GROWTH_PIXELS))
            logger.debug("The heart touches the window's margin; enlarging the window to %s pixels", window.shape)

    def _predict_smoothed_probabilities(self, volume_index: int, window: SamplingGrid2D) -> np.ndarray:
        """Return (slices, rows, columns, classes) probabilities, averaged over adjacent frames in a dense cine."""
        if not self._is_dense_cine:
            return self._predict_cached(volume_index, window)
        last_index = len(self.fit_input.volumes) - 1
        weighted_probabilities = [
            weight * self._predict_cached(min(max(volume_index + offset, 0), last_index), window)
            for offset, weight in TEMPORAL_WEIGHTS.items()
        ]
        return sum(weighted_probabilities[1:], weighted_probabilities[0])


def compute_network_window(landmarks: np.ndarray) -> SamplingGrid2D:
    """Return the network's initial sampling grid for (6, 3) landmarks in mm. It magnifies a small heart."""
    lv_width_mm = float(np.linalg.norm(landmarks[SEPTUM] - landmarks[LV_FREE_WALL]))
    scale = min(lv_width_mm / MIN_LV_WIDTH_MM, 1)
    center_mm = (scale * DEFAULT_WINDOW.center_mm[0], 0.0)
    return SamplingGrid2D(DEFAULT_WINDOW.shape, scale * DEFAULT_WINDOW.pixel_mm, center_mm)


def _predict_probabilities(fit_input: FitInput, volume_index: int, window: SamplingGrid2D) -> np.ndarray:
    coordinate_system = fit_input.coordinate_system
    volume = normalize_stack_intensity(fit_input.volumes[volume_index], coordinate_system)
    images = coordinate_system.resample(volume, window)
    probabilities = predict_slices(fit_input.model.labeler, images)
    if len(fit_input.volumes) >= MIN_DENSE_FRAME_COUNT:
        return probabilities
    return refine_uncertain_slices(fit_input.model.labeler, images, probabilities)


def _touches_margin(labels: np.ndarray) -> bool:
    margin = WINDOW_MARGIN_PIXELS
    return bool(np.count_nonzero(labels[:, margin:-margin, margin:-margin]) < np.count_nonzero(labels))


def _estimate_uncertain_volumes_ml(
    fit: MedialFit, class_probabilities: np.ndarray, window: SamplingGrid2D
) -> np.ndarray:
    """Return the (3, slices) volumes that the network expects to be mislabeled, or raise if that is most of the fit."""
    labels = np.zeros(class_probabilities.shape[:-1], np.uint8)
    fit.rasterize_into(labels, window.to_pixels)
    error_counts = np.array(
        [
            np.abs(class_probabilities[..., class_index] - (labels == structure.label)).sum(axis=(1, 2))
            for class_index, structure in enumerate(SHORT_AXIS_MEASURED_STRUCTURES, start=LV_CLASS)
        ]
    )
    error_counts[:, list(fit.extent.missing_slices)] = 0
    if error_counts.sum() > MAX_UNCERTAIN_FRACTION * np.count_nonzero(labels):
        raise create_no_heart_error()
    return error_counts * window.pixel_mm**2 * fit.coordinate_system.slice_spacing_mm / 1000

"""The short-axis pipeline, from a scan to a result."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.errors import InputError, InvalidOptionError, LandmarkError
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.mesh import Mesh
from heartfit.image.scan import Scan
from heartfit.myocardium.cine import FrameFit, fit_all_frames, fit_key_frames, prefetch_frames
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.fitting.constraints import FitConstraints
from heartfit.myocardium.fitting.initialization import compute_landmark_extent, initialize_from_landmarks
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.postprocessing import MIN_SLICE_COUNT
from heartfit.myocardium.landmarks.detection import compute_anterior_agreement, detect_landmarks
from heartfit.myocardium.landmarks.refinement import refine_basal_landmarks
from heartfit.myocardium.landmarks.validation import are_insertions_swapped, check_landmarks, exchange_insertions
from heartfit.myocardium.long_axis.evidence import build_view_evidence
from heartfit.myocardium.long_axis.labeling import load_long_axis_model
from heartfit.myocardium.long_axis.pipeline import apply_planes_with_views
from heartfit.myocardium.long_axis.views import build_views
from heartfit.myocardium.methods.adaboost import DetectorFitter
from heartfit.myocardium.methods.network import NetworkFitter
from heartfit.myocardium.methods.protocol import FitInput, Fitter, FitterFactory
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.outflow import open_outflow_tract
from heartfit.myocardium.papillary import count_trabeculae_as_mass
from heartfit.myocardium.quality import attach_fit_warnings
from heartfit.myocardium.stack_checks import check_stack
from heartfit.myocardium.stack_planes import estimate_stack_planes
from heartfit.options import (
    BaseConvention,
    MyocardiumMethod,
    MyocardiumOptions,
    PapillaryConvention,
    Pipeline,
    ProgressCallback,
    ignore_progress,
)
from heartfit.parallel import map_in_threads
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView
from heartfit.result.metadata import ModelRole
from heartfit.result.result import Result
from heartfit.structures import RV_WALL, SHORT_AXIS_MEASURED_STRUCTURES, SHORT_AXIS_STRUCTURES

logger = logging.getLogger(__name__)

FITTER_BY_METHOD: dict[MyocardiumMethod, FitterFactory] = {
    MyocardiumMethod.NETWORK: NetworkFitter,
    MyocardiumMethod.ADABOOST: DetectorFitter,
}
UNMEASURED = {RV_WALL.label: UnmeasuredReason.ASSUMED_THICKNESS}
# The default base is a plane from this many frames.
MIN_PLANE_FRAME_COUNT = 10
# The image overrules the given insertions below this agreement. Correct ones have 0.3 to 0.7.
MIN_ANTERIOR_AGREEMENT = -0.15

INSERTIONS_SWAPPED_WARNING = QualityWarning(
    WarningCode.INSERTIONS_SWAPPED,
    "By the image's patient orientation, 'Anterior insertion' and 'Inferior insertion' were swapped. "
    "They have been exchanged.",
)
INSERTIONS_SWAPPED_BY_IMAGE_WARNING = QualityWarning(
    WarningCode.INSERTIONS_SWAPPED,
    "By the heart's appearance, 'Anterior insertion' and 'Inferior insertion' were swapped. They have been exchanged.",
)
EXTENT_FROM_LANDMARKS_WARNING = QualityWarning(
    WarningCode.EXTENT_FROM_LANDMARKS,
    "With adaboost, the RV's base and the apex stay in the landmarks' slices in every frame, so the RV is "
    "measured in the first frame only. Choose its base in the others, or use the network method.",
)


def run_myocardium_pipeline(
    scan: Scan, options: MyocardiumOptions, progress: ProgressCallback = ignore_progress
) -> Result:
    """Fit the medial model to the selected frames of a short-axis scan.

    Args:
        scan: A short-axis stack or cine.
        options: If `options.landmarks` is None, the landmarks are detected in the first selected frame.
        progress: Called after each frame.

    Returns:
        The result, with its warnings and with `scan` attached.
    """
    model = MedialModel.load(options.model).with_thickness_prior(options.thickness_prior)
    method = resolve_method(options.method, model)
    frame_indices = options.select_frames(len(scan.voxels))
    volumes = [scan.voxels[index] for index in frame_indices]
    logger.info("Fitting %d frames with method=%s, thickness_prior=%s", len(volumes), method, model.thickness_prior)

    given_landmarks = None if options.landmarks is None else np.array(options.landmarks)
    landmarks, warnings = _resolve_landmarks(given_landmarks, volumes[0], scan, model)
    coordinate_system = HeartCoordinateSystem.from_landmarks(scan.grid, landmarks)
    if method is MyocardiumMethod.ADABOOST and len(volumes) > 1:
        warnings.append(EXTENT_FROM_LANDMARKS_WARNING)

    fit_input = FitInput(volumes, coordinate_system, landmarks, model)
    constraints = FitConstraints.from_missing_slices(coordinate_system, scan.missing_slices)
    has_planes = resolve_base(options.base, len(volumes), scan) is BaseConvention.PLANE
    fitter = FITTER_BY_METHOD[method](fit_input, constraints)
    key_fits, views, view_warnings = _find_views(fitter, scan, frame_indices)
    get_views = partial(build_view_evidence, views if has_planes else (), coordinate_system)
    frame_fits = fit_all_frames(
        fitter,
        frame_indices,
        key_fits,
        get_views,
        priors=model.priors,
        is_periodic=not scan.cycle_defect,
        progress=progress,
    )

    def build_fitted_frame(volume_index: int) -> Frame:
        fit, uncertain_volumes_ml = frame_fits[volume_index]
        state = build_fit_state(fit, model.priors, constraints, uncertain_volumes_ml)
        frame = build_frame(frame_indices[volume_index], fit, state, has_surfaces=not has_planes)
        return open_outflow_tract(frame, scan.grid, volumes[volume_index])

    frames = tuple(map_in_threads(build_fitted_frame, range(len(volumes))))
    warnings += check_stack(frames, scan, coordinate_system)
    result = Result(
        grid=scan.grid,
        frames=frames,
        structures=SHORT_AXIS_STRUCTURES,
        pipeline=Pipeline.MYOCARDIUM,
        method=method,
        models={ModelRole.PRIMARY: model.identity},
        scan_warnings=(*scan.warnings, *warnings, *view_warnings),
        landmarks=landmarks,
        long_axis_views=views,
    ).with_scan(scan)
    if views:
        result = result.with_model(ModelRole.LONG_AXIS, load_long_axis_model().identity)
    if has_planes:
        result = apply_planes_with_views(result, estimate_stack_planes(frames, scan.grid), options.model)
    else:
        result = replace(result, frames=tuple(attach_fit_warnings(frame, result) for frame in frames))
    if options.papillary is PapillaryConvention.MASS:
        result = count_trabeculae_as_mass(result, scan, model)
    return result


def detect_frame_landmarks(scan: Scan, options: MyocardiumOptions) -> np.ndarray:
    """Detect the (6, 3) landmarks, in LPS mm, in the first frame that `options` selects."""
    volume = scan.voxels[options.select_frames(len(scan.voxels))[0]]
    landmarks, _ = _resolve_landmarks(None, volume, scan, MedialModel.load(options.model))
    return landmarks


def build_initial_surfaces(grid: Grid, landmarks: np.ndarray, model_directory: Path | None = None) -> dict[str, Mesh]:
    """Place the model's template by (6, 3) LPS `landmarks` alone, and return its surfaces by structure key."""
    options = MyocardiumOptions.parse(landmarks=landmarks, model=model_directory)
    landmarks = np.array(options.landmarks)
    check_landmarks(landmarks, grid)
    coordinate_system = HeartCoordinateSystem.from_landmarks(grid, landmarks)
    extent = compute_landmark_extent(coordinate_system, landmarks)
    priors = MedialModel.load(options.model).priors
    return initialize_from_landmarks(priors, coordinate_system, landmarks, extent).build_surfaces()


def resolve_method(method: MyocardiumMethod | None, model: MedialModel) -> MyocardiumMethod:
    """Check that `model` supports `method`. None selects the network if the model has one, and otherwise AdaBoost."""
    if method is None:
        return MyocardiumMethod.NETWORK if model.has_networks else MyocardiumMethod.ADABOOST
    if method is MyocardiumMethod.NETWORK and not model.has_networks:
        message = (
            f"`method='network'` cannot be used: the model '{model.identity.name}' was trained without networks. "
            "Choose `method='adaboost'`, or another model."
        )
        raise InvalidOptionError(message, "method")
    return method


def resolve_base(base: BaseConvention | None, frame_count: int, scan: Scan) -> BaseConvention:
    """Return `base`. None selects a plane if `frame_count` frames, or the scan's long-axis cines, can locate it."""
    can_locate_plane = frame_count >= MIN_PLANE_FRAME_COUNT or scan.long_axis_cines
    return base or (BaseConvention.PLANE if can_locate_plane else BaseConvention.SLICES)


def build_frame(frame_index: int, fit: MedialFit, state: MedialFitState, has_surfaces: bool = True) -> Frame:
    """Build a frame with the labels, surfaces and thickness of `fit`, and without warnings.

    Pass `has_surfaces=False` if both ventricles are then cut by planes, which builds their surfaces.
    """
    return Frame(
        index=frame_index,
        labels=fit.compute_labels(),
        surfaces=fit.build_surfaces() if has_surfaces else {},
        state=state,
        medial=fit.build_medial_surface(),
        unmeasured=UNMEASURED,
    )


def build_fit_state(
    fit: MedialFit,
    priors: MedialPriors,
    constraints: FitConstraints,
    uncertain_volumes_ml: np.ndarray | None = None,
) -> MedialFitState:
    """Build the state that a frame keeps for a refit.

    Args:
        fit: The fitted model.
        priors: The priors with which it was fitted.
        constraints: The slices that it ignored.
        uncertain_volumes_ml: (3, slices) from base to apex, as a `Fitter` returns them. If None, zeros.
    """
    slice_indices = fit.coordinate_system.slice_indices
    if uncertain_volumes_ml is None:
        uncertain_volumes_ml = np.zeros((len(SHORT_AXIS_MEASURED_STRUCTURES), len(slice_indices)))
    return MedialFitState(
        parameters=fit.to_parameters(),
        thickness_prior=priors.thickness_prior,
        uncertain_volumes_ml=uncertain_volumes_ml[:, slice_indices],
        missing_slices=slice_indices[list(constraints.missing_slices)],
    )


def _find_views(
    fitter: Fitter, scan: Scan, frame_indices: range
) -> tuple[dict[int, FrameFit], tuple[LongAxisView, ...], list[QualityWarning]]:
    """Fit the key frames if `scan` has long-axis cines, and return them with the views that match and any warnings."""
    if not scan.long_axis_cines:
        return {}, (), []
    with prefetch_frames(fitter, len(frame_indices)):
        key_fits = fit_key_frames(fitter, frame_indices)
        frames = [Frame(frame_indices[index], key_fit.fit.compute_labels()) for index, key_fit in key_fits.items()]
        return key_fits, *build_views(scan, frames, key_fits[0].fit.coordinate_system)


def _resolve_landmarks(
    given_landmarks: np.ndarray | None, volume: np.ndarray, scan: Scan, model: MedialModel
) -> tuple[np.ndarray, list[QualityWarning]]:
    """Check the given landmarks, or detect them in `volume`. Swapped insertions are exchanged."""
    if min(scan.grid.shape) < MIN_SLICE_COUNT:
        raise InputError(
            f"The image has fewer than {MIN_SLICE_COUNT} slices (its shape is {scan.grid.shape}). "
            "Give the whole short-axis stack."
        )
    if given_landmarks is not None:
        check_landmarks(given_landmarks, scan.grid)
        landmarks = given_landmarks
    elif model.has_networks:
        logger.info("Detecting the landmarks")
        landmarks = detect_landmarks(volume, scan.grid, model.locator, scan.missing_slices, scan.oriented)
        landmarks = refine_basal_landmarks(volume, scan.grid, landmarks, model.labeler)
    else:
        raise LandmarkError(
            f"The model '{model.identity.name}' was trained without networks and cannot find landmarks. "
            "Give `landmarks`."
        )
    if scan.oriented and are_insertions_swapped(landmarks, scan.grid):
        logger.info("Exchanging the insertions, which the patient orientation shows to be swapped")
        warnings = [] if given_landmarks is None else [INSERTIONS_SWAPPED_WARNING]
        return exchange_insertions(landmarks), warnings
    if given_landmarks is None or scan.oriented or not model.has_networks:
        return landmarks, []
    if compute_anterior_agreement(volume, scan.grid, landmarks, model.locator) < MIN_ANTERIOR_AGREEMENT:
        logger.info("Exchanging the insertions, which the image shows to be swapped")
        return exchange_insertions(landmarks), [INSERTIONS_SWAPPED_BY_IMAGE_WARNING]
    return landmarks, []

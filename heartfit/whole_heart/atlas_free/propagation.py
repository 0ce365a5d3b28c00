"""Finds a heart with the coarse network, and propagates the atlas onto its probabilities to name their parts."""

import logging
from dataclasses import replace

import numpy as np

from heartfit.geometry.grid import build_aligned_grid
from heartfit.image.volume import Volume
from heartfit.learning.unet import Weights
from heartfit.options import Modality
from heartfit.registration.warp import Warp
from heartfit.whole_heart.atlas.atlas import VOXELS_PER_HEART_SIZE, Atlas, compute_heart_size_mm
from heartfit.whole_heart.atlas.label_registration import build_channel_terms
from heartfit.whole_heart.atlas.model import WholeHeartModel
from heartfit.whole_heart.atlas.propagation import (
    MovingImage,
    build_initial_warp,
    run_affine_stage,
    run_free_form_stages,
    score_registration,
)
from heartfit.whole_heart.atlas_free.prediction import CoarsePrediction, predict_coarse_classes, predict_ensemble
from heartfit.whole_heart.atlas_free.window import HeartPose
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS
from heartfit.whole_heart.localization.cropping import build_moving_image
from heartfit.whole_heart.localization.search import (
    MIN_COVERAGE_FRACTION,
    LocalizationResult,
)
from heartfit.whole_heart.settings import FreeFormStage, WholeHeartSettings

logger = logging.getLogger(__name__)

# The margin of the crop around the coarse labels, in heart sizes.
CROP_MARGIN = 0.3
# A heart that does not resemble the atlas needs this confidence, as the mean over the voxels of its chambers.
MIN_HEART_CONFIDENCE = 0.66
# The same for a heart that the user has located.
MIN_HINTED_HEART_CONFIDENCE = 0.5
# The atlas matches severely malformed hearts from 0.64, and a head by up to 0.53. The network can be sure of a head.
MIN_HEART_SIMILARITY = 0.58
REGISTRATION_SETTINGS = WholeHeartSettings(
    affine_evaluation_count=12,
    affine_prior_weight=0.05,
    free_form_stages=(FreeFormStage(2.8, 3.0), FreeFormStage(2.0, 3.0)),
)
# (channels, classes) Four channels cost less than ten, and still separate all classes that touch.
CLASS_CODES = np.array(
    [
        [0, 1, 0, 0, 1, 0, 0, 1, 0, 1],
        [0, 1, 1, 0, 0, 0, 1, 0, 1, 1],
        [0, 0, 1, 1, 0, 0, 0, 1, 1, 1],
        [0, 0, 0, 1, 1, 1, 1, 0, 1, 0],
    ],
    np.float32,
)


def predict_heart(weights: Weights | None, localization: LocalizationResult) -> CoarsePrediction | None:
    """Label the localized heart with a coarse network. Returns None without `weights`, or if it finds no heart."""
    if not weights:
        return None
    warp = localization.registration.warp
    atlas_pose = HeartPose.from_classes(_get_atlas_classes(localization.registration.atlas))
    pose = HeartPose(warp.matrix @ atlas_pose.center + warp.translation, warp.scale * atlas_pose.size_mm)
    return predict_coarse_classes(weights, localization.scan_volume, localization.modality, pose)


def propagate_to_prediction(
    model: WholeHeartModel, localization: LocalizationResult, prediction: CoarsePrediction, settings: WholeHeartSettings
) -> tuple[LocalizationResult, CoarsePrediction]:
    """Refine a prediction of `model.coarse_network`, and register the atlas to it.

    Returns:
        The crop around the labels, with the deformed atlas as its registration, and the refined prediction.
    """
    assert model.coarse_network
    scan = localization.scan_volume
    prediction = predict_ensemble(model.coarse_network, scan, model.modality, prediction.pose) or prediction
    atlas = localization.registration.atlas
    raw_crop, image = _crop_to_prediction(scan, model.modality, prediction, settings)
    registration = score_registration(atlas, image, register_to_prediction(atlas, prediction))
    return replace(localization, registration=registration, raw_crop=raw_crop, moving_image=image), prediction


def is_confident_heart(prediction: CoarsePrediction, localization: LocalizationResult, similarity: float) -> bool:
    """Return whether the labels show a heart, although the atlas matches the image with too low a `similarity`."""
    logger.info("The coarse labels have a confidence of %.3f", prediction.chamber_confidence)
    is_hinted = localization.hint.is_given
    if not is_hinted and similarity < MIN_HEART_SIMILARITY:
        return False
    min_confidence = MIN_HINTED_HEART_CONFIDENCE if is_hinted else MIN_HEART_CONFIDENCE
    is_covered = localization.registration.coverage_fraction >= MIN_COVERAGE_FRACTION
    return is_covered and prediction.chamber_confidence >= min_confidence


def register_to_prediction(atlas: Atlas, prediction: CoarsePrediction) -> Warp:
    """Return the warp from an atlas with all of the network's classes to the scan."""
    atlas_classes = _get_atlas_classes(atlas)
    probabilities = prediction.probabilities
    terms = build_channel_terms(
        Volume(CLASS_CODES[:, atlas_classes.values], atlas_classes.grid),
        Volume(np.tensordot(CLASS_CODES, probabilities.values, 1), probabilities.grid),
    )
    atlas_pose = HeartPose.from_classes(atlas_classes)
    scale = prediction.pose.size_mm / atlas_pose.size_mm
    center = prediction.pose.center + scale * (atlas.center - atlas_pose.center)
    warp = run_affine_stage(
        atlas, terms, build_initial_warp(atlas, center, scale * atlas.size_mm), REGISTRATION_SETTINGS
    )
    return run_free_form_stages(atlas, terms, warp, REGISTRATION_SETTINGS)


def _get_atlas_classes(atlas: Atlas) -> Volume:
    level = atlas.get_level(1.0)
    return Volume(LABEL_TO_CLASS[level.labels], level.grid)


def _crop_to_prediction(
    volume: Volume, modality: Modality, prediction: CoarsePrediction, settings: WholeHeartSettings
) -> tuple[Volume, MovingImage]:
    """Return the surroundings of the labels at `settings.fusion_stride`, with stored and normalized intensities."""
    points = prediction.heart_points
    step_mm = settings.fusion_stride * compute_heart_size_mm(prediction.classes) / VOXELS_PER_HEART_SIZE
    grid = prediction.classes.grid
    margins = CROP_MARGIN * prediction.pose.size_mm * (grid.steps / grid.spacing[:, None]).sum(axis=0)
    raw_crop = volume.resample(
        build_aligned_grid(volume.grid, step_mm, np.vstack([points - margins, points + margins]))
    )
    return raw_crop, build_moving_image(raw_crop, modality, raw_crop.interpolate_3xn(points.T.astype(np.float32)))

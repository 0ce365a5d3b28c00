"""Whole-heart segmentation by atlas propagation (Zhuang, J Healthc Eng 4:371, 2013).

SAPS propagates a single atlas, MAPS several atlases, and MUPPS one mean atlas from several initial displacement
fields, which the paper calls paths. The network method labels the image with the propagated atlases as its prior
or, in a heart that they do not fit, with the labels of an atlas-free network.
"""

import itertools
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heartfit.errors import InvalidOptionError
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.learning.unet import Weights
from heartfit.options import (
    FusionRule,
    ProgressCallback,
    SimilarityMetric,
    WholeHeartMethod,
    WholeHeartOptions,
    ignore_progress,
)
from heartfit.parallel import call_in_threads, map_in_threads
from heartfit.structures import AORTA, APPENDAGE, BRANCHES, LA, LV, LV_WALL, RV, TRUNK, VEINS, get_structure
from heartfit.whole_heart.atlas.atlas import LABEL_VALUE_COUNT, Atlas
from heartfit.whole_heart.atlas.fusion import fuse_labels
from heartfit.whole_heart.atlas.model import WholeHeartModel
from heartfit.whole_heart.atlas.propagation import (
    AtlasRegistration,
    MovingImage,
    align_atlas,
    build_initial_warp,
    deform_atlas,
    prepare_atlas,
    score_registration,
)
from heartfit.whole_heart.atlas_free.prediction import CoarsePrediction
from heartfit.whole_heart.atlas_free.propagation import is_confident_heart, predict_heart, propagate_to_prediction
from heartfit.whole_heart.labeling.anatomy import refine_anatomy
from heartfit.whole_heart.labeling.boundary_refinement import compute_tissue_odds
from heartfit.whole_heart.labeling.network import predict_class_probabilities, sample_atlas_classes
from heartfit.whole_heart.labeling.postprocessing import (
    close_wall_holes,
    remove_islands,
    resample_to_labels,
    sharpen_probabilities,
    warp_atlas,
)
from heartfit.whole_heart.labeling.septal_defects import open_septal_defects
from heartfit.whole_heart.labeling.substructures import split_into_substructures
from heartfit.whole_heart.localization.cropping import extract_frame_volume
from heartfit.whole_heart.localization.search import LocalizationResult, build_no_heart_error, is_heart, localize_heart
from heartfit.whole_heart.quality.checks import OPEN_ENDED_STRUCTURES, assess_quality
from heartfit.whole_heart.quality.confidence import find_uncertain_structures
from heartfit.whole_heart.quality.connections import has_unusual_contacts
from heartfit.whole_heart.segmentation import FrameSegmentation
from heartfit.whole_heart.settings import DEFAULT_SETTINGS, WholeHeartSettings
from heartfit.whole_heart.surfaces import crop_probabilities

logger = logging.getLogger(__name__)

FUSION_MARGIN_VOXELS = 6
# Where these end is known only in a heart with the atlas's connections.
ATLAS_DELIMITED_STRUCTURES = (AORTA, TRUNK, APPENDAGE)


@dataclass(frozen=True, eq=False)
class PropagationResult:
    """Atlases registered to a scan.

    Attributes:
        registrations: The deformed atlases, in descending order of score.
        localization: The crop that they are registered to.
        method: The method that computes the labels.
        similarity: That of the best registration, plus the allowance for its atlas's noise.
        model: The model that the atlases belong to.
        prediction: The atlas-free labels that the atlas was registered to, if not to the image.
    """

    registrations: Sequence[AtlasRegistration]
    localization: LocalizationResult
    method: WholeHeartMethod
    similarity: float
    model: WholeHeartModel
    prediction: CoarsePrediction | None = None

    @property
    def label_values(self) -> list[int]:
        """The sorted label values of all registered atlases, without the background."""
        return sorted({label for registration in self.registrations for label in registration.atlas.label_values})


def segment_with_atlases(
    scan: Scan,
    frame_index: int,
    model: WholeHeartModel,
    options: WholeHeartOptions,
    settings: WholeHeartSettings,
    progress: ProgressCallback,
) -> FrameSegmentation:
    """Segment one frame with the network, SAPS, MAPS or MUPPS, and check the labels."""
    propagation = propagate_atlases(extract_frame_volume(scan, frame_index), model, options, settings, progress)

    progress("Labelling")
    localization = propagation.localization
    fusion = options.fusion or FusionRule.JOINT
    labels, crop_labels, probabilities = compute_labels_and_probabilities(propagation, scan.grid, settings, fusion)
    if model.network:
        # Only the shipped atlases have a network. Any other atlas keeps its own definition of the ascending aorta.
        uses_network = propagation.method is WholeHeartMethod.NETWORK
        refine_anatomy(localization.scan_volume, Volume(labels, scan.grid), crop_labels, model.modality, uses_network)
    structures = tuple(map(get_structure, propagation.label_values))
    prediction = propagation.prediction
    uncertain_structures = find_uncertain_structures(prediction) if prediction else None
    prior_structures = OPEN_ENDED_STRUCTURES
    if prediction and has_unusual_contacts(prediction.classes):
        prior_structures += ATLAS_DELIMITED_STRUCTURES
    quality = assess_quality(
        registrations=propagation.registrations,
        similarity=propagation.similarity,
        localization=localization,
        labels=crop_labels,
        structures=structures,
        prior_structures=prior_structures,
        appearance=options.appearance,
        settings=settings,
        uncertain_structures=uncertain_structures,
    )
    return FrameSegmentation(
        method=propagation.method, structures=structures, labels=labels, probabilities=probabilities, quality=quality
    )


def select_propagation_methods(method: WholeHeartMethod | None, model: WholeHeartModel) -> tuple[WholeHeartMethod, ...]:
    """Return the propagation methods to try in order, until one reaches a good similarity.

    For a mean atlas, MUPPS is only a fallback, because its displacement fields help only with unusual hearts.

    Raises:
        InvalidOptionError: The model does not support `method`.
    """
    if method is WholeHeartMethod.NETWORK and not model.network:
        raise InvalidOptionError(
            "`method='network'` requires a network, and this model has no network. Choose another method, or train "
            "one with `heartfit train whole-heart-network`.",
            "method",
        )
    if method is WholeHeartMethod.MAPS and model.has_displacement_fields:
        raise InvalidOptionError(
            "`method='maps'` requires several atlases. Give a directory of labelled cases as `model`, or choose "
            "`method='mupps'`.",
            "method",
        )
    if method is WholeHeartMethod.MUPPS and not model.has_displacement_fields:
        raise InvalidOptionError(
            "`method='mupps'` requires a mean atlas with displacement fields. Run `heartfit train whole-heart` "
            "first, or choose `method='maps'`.",
            "method",
        )
    if method is not None and method is not WholeHeartMethod.NETWORK:
        return (method,)
    if model.has_displacement_fields:
        return (WholeHeartMethod.SAPS, WholeHeartMethod.MUPPS)
    return (WholeHeartMethod.MAPS,)


def propagate_atlases(
    volume: Volume,
    model: WholeHeartModel,
    options: WholeHeartOptions,
    settings: WholeHeartSettings = DEFAULT_SETTINGS,
    progress: ProgressCallback = ignore_progress,
) -> PropagationResult:
    """Localize the heart in a volume of stored intensities, and register the model's atlases to it.

    If the model has a coarse network, and the heart does not resemble the atlas or has other connections, the atlas is
    registered to that network's labels instead.

    Raises:
        NoHeartError: The best registration has too low a similarity, or lies mostly outside the volume.
        InvalidOptionError: The model does not support the method or the fusion rule.
    """
    uses_network = bool(model.network) and options.method in (None, WholeHeartMethod.NETWORK)
    if uses_network:
        options.check_fusion_is_default()
    methods = select_propagation_methods(options.method, model)
    metric = options.similarity or SimilarityMetric.CORRELATION

    good_similarity = settings.good_similarity[model.modality]
    with ThreadPoolExecutor(1) as executor:
        if len(model.atlases) == 1:
            executor.submit(prepare_atlas, model.atlases[0], settings)
        localization = localize_heart(volume, model, options, settings, progress)
        image = localization.moving_image
        # One atlas keeps one core busy, so the coarse network adds little time.
        future_prediction = executor.submit(predict_heart, model.coarse_network if uses_network else None, localization)
        for method in methods:
            initial_registrations = rank_initial_registrations(
                localization.registration, image, model, method, settings
            )
            registrations = _deform_atlases(initial_registrations, image, metric, settings, progress)
            best = registrations[0]
            similarity = best.similarity + settings.noise_allowance / best.atlas.image_count
            logger.info("Propagation by %s reached a similarity of %.3f", method, similarity)
            prediction = future_prediction.result()
            if similarity >= good_similarity or prediction:
                break

    labeling_method = WholeHeartMethod.NETWORK if uses_network else method
    is_atlas_heart = is_heart(best, similarity, localization, settings)
    # The coarse network can lose a faint septum. If the atlas fits, `open_septal_defects` decides by the image.
    if prediction and (similarity < good_similarity or has_unusual_contacts(prediction.classes, ignore_septum=True)):
        progress("Fitting the atlas to the network's labels")
        localization, prediction = propagate_to_prediction(model, localization, prediction, settings)
        if not is_atlas_heart and not is_confident_heart(prediction, localization, similarity):
            raise build_no_heart_error(model.modality, localization.hint)
        return PropagationResult(
            [localization.registration], localization, labeling_method, similarity, model, prediction
        )
    if not is_atlas_heart:
        raise build_no_heart_error(model.modality, localization.hint)
    return PropagationResult(registrations, localization, labeling_method, similarity, model)


def rank_initial_registrations(
    localized: AtlasRegistration,
    image: MovingImage,
    model: WholeHeartModel,
    method: WholeHeartMethod,
    settings: WholeHeartSettings,
) -> list[AtlasRegistration]:
    """Align every atlas affinely, and return as many of the best as `method` deforms, best first.

    For MUPPS, the candidates are the displacement fields of the one mean atlas.

    Args:
        localized: The affine registration that localized the heart.
    """

    def align_from_localization(atlas: Atlas) -> AtlasRegistration:
        if atlas is localized.atlas:
            return align_atlas(atlas, image, localized.warp, settings)
        return align_atlas(atlas, image, build_initial_warp(atlas, localized.center, localized.size_mm), settings)

    candidates = map_in_threads(align_from_localization, model.atlases)
    if method is WholeHeartMethod.MUPPS:
        mean_atlas, affine_warp = candidates[0].atlas, candidates[0].warp

        def score_field(field: Volume) -> AtlasRegistration:
            return score_registration(mean_atlas, image, replace(affine_warp, field=field), settings.coarse_stride)

        candidates = map_in_threads(score_field, mean_atlas.displacement_fields)
    counts = {
        WholeHeartMethod.SAPS: 1,
        WholeHeartMethod.MAPS: settings.fused_atlas_count,
        WholeHeartMethod.MUPPS: settings.fused_path_count,
    }
    return _sort_by_score(candidates)[: counts[method]]


def compute_labels(
    propagation: PropagationResult,
    grid: Grid,
    settings: WholeHeartSettings = DEFAULT_SETTINGS,
    fusion: FusionRule = FusionRule.JOINT,
) -> tuple[np.ndarray, Volume]:
    """Return the two label maps of `compute_labels_and_probabilities`."""
    return compute_labels_and_probabilities(propagation, grid, settings, fusion)[:2]


def compute_labels_and_probabilities(
    propagation: PropagationResult, grid: Grid, settings: WholeHeartSettings, fusion: FusionRule
) -> tuple[np.ndarray, Volume, dict[int, Volume]]:
    """Label the scan, with the network or by fusing the registered atlases.

    Returns:
        uint8 labels on `grid`; the labels on the part of the crop's grid on which they were computed; and each
        structure's probability in the patient's coordinates, by label value.
    """
    registrations = propagation.registrations
    localization = propagation.localization
    label_values = propagation.label_values
    prediction = propagation.prediction
    image = _crop_to_points(localization.moving_image.image, _compute_heart_points(propagation))
    label_to_channel = np.zeros(LABEL_VALUE_COUNT, np.uint8)
    label_to_channel[label_values] = np.arange(len(label_values)) + 1

    if propagation.method is WholeHeartMethod.NETWORK and (network := propagation.model.network):
        probabilities = _predict_structure_probabilities(network, image, propagation)
        tissue_odds = compute_tissue_odds(
            scan=localization.scan_volume,
            coarse=localization.raw_crop.resample(image.grid),
            heart_mask=probabilities[0] < 0.5,
            modality=localization.modality,
            strength=settings.boundary_refinement_strength,
        )
    else:
        warped_atlases = map_in_threads(
            lambda registration: warp_atlas(registration, image.grid, label_to_channel), registrations
        )
        probabilities = fuse_labels(image.values, warped_atlases, len(label_values) + 1, fusion, settings.patch_voxels)
        probabilities = sharpen_probabilities(probabilities, image.values, settings.sharpening_strength)
        tissue_odds = None

    cavity_channel, wall_channel = label_to_channel[[LV.label, LV_WALL.label]]
    if cavity_channel and wall_channel:
        valve_channels = label_to_channel[[LA.label, AORTA.label]]
        close_wall_holes(
            probabilities, cavity_channel, wall_channel, valve_channels, image.values if prediction else None
        )
    if propagation.method is WholeHeartMethod.NETWORK:
        open_septal_defects(probabilities, cavity_channel, label_to_channel[RV.label], wall_channel, image.values)
    if padding := localization.moving_image.padding:
        is_padding = padding.sample_nearest_3xn(compute_voxel_positions_3xn(image.grid))
        probabilities[0, is_padding] = 1
        probabilities[1:, is_padding] = 0
    boxes = remove_islands(probabilities, label_to_channel[[VEINS.label, BRANCHES.label]].tolist())

    probability_volume = Volume(probabilities, image.grid)
    output_grid = replace(grid, origin=grid.origin - localization.origin)
    labels, crop_labels, structure_probabilities = call_in_threads(
        partial(resample_to_labels, output_grid, probability_volume, boxes, label_values, tissue_odds),
        partial(resample_to_labels, image.grid, probability_volume, boxes, label_values),
        partial(crop_probabilities, probability_volume, label_values, localization.origin),
    )
    return labels, Volume(crop_labels, image.grid), structure_probabilities


def _deform_atlases(
    initial_registrations: Sequence[AtlasRegistration],
    image: MovingImage,
    metric: SimilarityMetric,
    settings: WholeHeartSettings,
    progress: ProgressCallback,
) -> list[AtlasRegistration]:
    """Deform the atlases in parallel, and return them best first."""
    completed_counts = itertools.count(1)

    def deform_and_report(initial: AtlasRegistration) -> AtlasRegistration:
        registration = deform_atlas(initial.atlas, image, initial.warp, settings, metric)
        progress(f"Fitted atlas {next(completed_counts)} of {len(initial_registrations)}")
        return registration

    return _sort_by_score(map_in_threads(deform_and_report, initial_registrations))


def _sort_by_score(registrations: Sequence[AtlasRegistration]) -> list[AtlasRegistration]:
    return sorted(registrations, key=lambda registration: -registration.score)


def _predict_structure_probabilities(network: Weights, image: Volume, propagation: PropagationResult) -> np.ndarray:
    """Run the fine network with its prior. Returns (1 + label values, *shape) probabilities."""
    registrations, prediction = propagation.registrations, propagation.prediction
    atlas_priors = [partial(sample_atlas_classes, registration) for registration in registrations]
    priors = [prediction.sample_classes] if prediction else atlas_priors
    class_probabilities, atlas_labels = call_in_threads(
        partial(predict_class_probabilities, network, image, priors, propagation.model.modality),
        partial(registrations[0].sample_labels, image.grid),
    )
    supporting_classes = prediction.sample_nearest_classes(image.grid) if prediction else None
    return split_into_substructures(class_probabilities, atlas_labels, propagation.label_values, supporting_classes)


def _compute_heart_points(propagation: PropagationResult) -> np.ndarray:
    """Return (N, 3) positions that sample the prior's labels."""
    if propagation.prediction:
        return propagation.prediction.heart_points
    return np.concatenate([registration.compute_heart_points().T for registration in propagation.registrations])


def _crop_to_points(image: Volume, points: np.ndarray) -> Volume:
    """Return the part of the image that contains (N, 3) positions, with a margin."""
    indices = image.grid.to_index(points)
    shape = np.array(image.grid.shape)
    starts = np.clip(indices.min(axis=0) - FUSION_MARGIN_VOXELS, 0, shape - 2).astype(int)
    stops = np.clip(indices.max(axis=0) + FUSION_MARGIN_VOXELS, starts + 2, shape).astype(int)
    box = tuple(map(slice, starts, stops))
    return Volume(np.ascontiguousarray(image.values[box]), crop_grid(image.grid, box))

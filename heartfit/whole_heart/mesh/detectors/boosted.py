"""Boosted boundary detectors on steerable features (Zheng et al., IEEE TMI 27:1668, 2008), one for each region.

The sampling pattern is a line that is steered along the triangle's normal and scaled with the heart. Its points have
the spacing of the candidates, so all candidates of a probe share one set of samples.
"""

from collections.abc import Mapping

import numpy as np

from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.learning.boosting import StumpEnsemble
from heartfit.options import Modality
from heartfit.parallel import map_in_threads
from heartfit.structures import APPENDAGE, LA, LV, LV_WALL, VEINS
from heartfit.whole_heart.atlas.atlas import LABEL_VALUE_COUNT
from heartfit.whole_heart.atlas.propagation import MovingImage
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes
from heartfit.whole_heart.mesh.model import MeshModel

# There is one set of detectors for each of these steps, which apply to a heart of the mean size.
STEPS_MM = (2.4, 1.2)
PATTERN_STEPS = 5
PATTERN_LENGTH = 2 * PATTERN_STEPS + 1
FEATURE_KIND_COUNT = 10
QUANTIZATION_LEVEL_COUNT = 64
# The features' finite differences and minima extend this many steps beyond the pattern.
MARGIN_STEPS = 2
CONTEXT_SIGMA_VOXELS = 2.0
# A blood pool's intensity is this percentile of the samples at this depth inside its triangles.
BLOOD_PERCENTILE = 65
BLOOD_DEPTH_MM = 5.0
MIN_BLOOD_INTENSITY = 0.2
LABEL_TO_BLOOD_POOL = np.arange(LABEL_VALUE_COUNT)
LABEL_TO_BLOOD_POOL[LV_WALL.label] = LV.label
LABEL_TO_BLOOD_POOL[[VEINS.label, APPENDAGE.label]] = LA.label
# The log-odds that give a score of 1.
CERTAIN_LOG_ODDS = 4.0


class BoostedBoundaryDetector:
    """Scores probes whose step is one of `STEPS_MM`."""

    def __init__(self, model: MeshModel, modality: Modality, image: MovingImage) -> None:
        self.template = model.template
        self.image = image
        self.channels = compute_image_channels(image.image)
        self.classifiers = [_deserialize_boosted_detectors(model.arrays, modality, step_mm) for step_mm in STEPS_MM]

    def __call__(self, probes: BoundaryProbes) -> np.ndarray:
        """Return (N, candidate_count) scores."""
        classifiers = self.classifiers[get_step_index(probes)]
        inside_labels = self.template.face_labels[probes.triangle_indices, 0]
        features = compute_profile_features(self.channels, probes, inside_labels)
        regions = self.template.regions[probes.triangle_indices]
        candidates = np.arange(probes.candidate_count)
        log_odds = np.empty((len(regions), len(candidates)), np.float32)
        for region in np.unique(regions):
            classifier = classifiers[region]
            probe_indices = np.flatnonzero(regions == region)
            kinds, offsets = np.divmod(classifier.features, PATTERN_LENGTH)
            # Indexed by (stump, candidate, probe).
            values = features.take(probe_indices, axis=2)[kinds[:, None], offsets[:, None] + candidates]
            region_log_odds = classifier.predict_log_odds(values.reshape(len(kinds), -1).T)
            log_odds[probe_indices] = region_log_odds.reshape(len(candidates), -1).T
        return mask_uncovered_probes(log_odds / CERTAIN_LOG_ODDS, probes, self.image)


def compute_image_channels(image: Volume) -> Volume:
    """Return (3, *shape) float32 channels: a normalized image, its local mean, and its gradient magnitude per mm."""
    gradient = np.gradient(image.values, *image.grid.spacing.astype(np.float32))
    gradient_magnitude = np.sqrt(sum(component * component for component in gradient))
    local_mean = apply_gaussian_filter(image.values, CONTEXT_SIGMA_VOXELS)
    return Volume(np.array([image.values, local_mean, gradient_magnitude], np.float32), image.grid)


def compute_profile_features(channels: Volume, probes: BoundaryProbes, inside_labels: np.ndarray) -> np.ndarray:
    """Sample the quantized features along each probe. Most are relative to the intensity of the adjacent blood pool.

    Args:
        channels: The output of `compute_image_channels`.
        probes: N probes.
        inside_labels: (N,) the label value inside each probe's triangle.

    Returns:
        (FEATURE_KIND_COUNT, positions, N) uint8 values below `QUANTIZATION_LEVEL_COUNT`. The pattern of candidate j
        covers `PATTERN_LENGTH` positions from j on.
    """
    sample_radius = probes.search_radius + PATTERN_STEPS + MARGIN_STEPS
    points = np.ascontiguousarray(probes.compute_points(np.arange(-sample_radius, sample_radius + 1)).swapaxes(1, 2))
    samples = np.concatenate(map_in_threads(channels.interpolate_3xn, np.array_split(points, 2, axis=1)), axis=1)
    intensities, local_means, gradient_magnitudes = samples

    blood_index = sample_radius - round(BLOOD_DEPTH_MM * probes.scale / probes.step_mm)
    blood_intensities = _estimate_blood_intensities(intensities[blood_index], inside_labels)
    relative_intensities = intensities / blood_intensities
    position_count = len(intensities) - 2 * MARGIN_STEPS
    far_inner, inner, center, outer, far_outer = (
        relative_intensities[start : start + position_count] for start in range(2 * MARGIN_STEPS + 1)
    )
    without_margin = slice(MARGIN_STEPS, -MARGIN_STEPS)
    local_means = local_means[without_margin] / blood_intensities
    # Per two steps, as the central difference `outer - inner` is.
    gradient_magnitudes = gradient_magnitudes[without_margin] * np.float32(2 * probes.step_mm) / blood_intensities

    # Each kind is scaled to about 0 to 1. The stored detectors depend on this order and these constants.
    features = [
        intensities[without_margin] / 1.3,
        center / 1.3,
        local_means / 1.3,
        np.sqrt(gradient_magnitudes),
        0.5 + (outer - inner) / (2.4 * gradient_magnitudes + 0.1),
        0.5 + outer - inner,
        0.5 + 0.7 * (far_outer - far_inner),
        0.5 + 0.8 * (far_outer + far_inner - 2 * center),
        0.5 + 1.5 * (center - local_means),
        np.minimum(np.minimum(far_inner, far_outer), np.minimum(np.minimum(inner, outer), center)) / 1.3,
    ]
    max_level = QUANTIZATION_LEVEL_COUNT - 1
    return np.array([(feature * QUANTIZATION_LEVEL_COUNT).clip(0, max_level).astype(np.uint8) for feature in features])


def get_step_index(probes: BoundaryProbes) -> int:
    """Return the index of the probes' step in `STEPS_MM`."""
    return int(np.abs(probes.step_mm / probes.scale - np.array(STEPS_MM)).argmin())


def mask_uncovered_probes(scores: np.ndarray, probes: BoundaryProbes, image: MovingImage) -> np.ndarray:
    """Set the scores of a probe whose central half leaves the scan to -1, because its boundary may lie outside."""
    is_covered = image.contains_points_3xn(probes.compute_points(np.array([-1, 1]) * probes.search_radius / 2))
    return np.where(is_covered.all(axis=1, keepdims=True), scores, -1)


def format_boosted_key(modality: Modality, step_mm: float, array_name: str) -> str:
    """Return the stored key of one array of the detectors for a modality and a step."""
    return f"boosted.{modality}.{STEPS_MM.index(step_mm)}.{array_name}"


def serialize_boosted_detectors(stumps: StumpEnsemble, modality: Modality, step_mm: float) -> dict[str, np.ndarray]:
    """Return the stored arrays of `stumps`, which has one classifier per region along its leading axis."""
    arrays = {"features": stumps.features, "thresholds": stumps.thresholds, "votes": stumps.votes, "bias": stumps.bias}
    return {format_boosted_key(modality, step_mm, name): values for name, values in arrays.items()}


def _deserialize_boosted_detectors(
    arrays: Mapping[str, np.ndarray], modality: Modality, step_mm: float
) -> StumpEnsemble:
    return StumpEnsemble(
        features=arrays[format_boosted_key(modality, step_mm, "features")],
        thresholds=arrays[format_boosted_key(modality, step_mm, "thresholds")],
        votes=arrays[format_boosted_key(modality, step_mm, "votes")],
        bias=arrays[format_boosted_key(modality, step_mm, "bias")],
    )


def _estimate_blood_intensities(samples: np.ndarray, inside_labels: np.ndarray) -> np.ndarray:
    """Return the (N,) intensity of each probe's blood pool; 1 if no triangle of that pool itself is probed."""
    blood_pools = LABEL_TO_BLOOD_POOL[inside_labels]
    intensities = np.ones(len(inside_labels), np.float32)
    for label in np.unique(blood_pools):
        pool_samples = samples[inside_labels == label]
        if pool_samples.size:
            intensities[blood_pools == label] = max(np.percentile(pool_samples, BLOOD_PERCENTILE), MIN_BLOOD_INTENSITY)
    return intensities

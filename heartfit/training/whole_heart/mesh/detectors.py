"""Trains the boosted boundary detectors on images that are annotated with the mesh."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.mesh import Mesh
from heartfit.image.volume import Volume
from heartfit.learning.boosting import StumpEnsemble, train_adaboost
from heartfit.options import Modality
from heartfit.training.myocardium.detectors import stack_detectors
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes
from heartfit.whole_heart.mesh.detectors.boosted import (
    PATTERN_LENGTH,
    STEPS_MM,
    compute_image_channels,
    compute_profile_features,
    serialize_boosted_detectors,
)
from heartfit.whole_heart.mesh.fit import compute_relative_scale
from heartfit.whole_heart.mesh.model import MeshModel

# Negatives lie up to this many steps from the boundary.
MAX_NEGATIVE_OFFSET_STEPS = 6
# A probe's perturbation: the noise added to its unit normal, the relative change of its step, and its shift.
NORMAL_NOISE_SIGMA = 0.3
MAX_STRETCH_FRACTION = 0.08
MAX_JITTER_STEPS = 0.5
NEGATIVES_PER_PROBE = 3
PROBES_PER_REGION = 3000
STUMP_COUNT = 64
CANDIDATE_FEATURE_COUNT = 24
SHRINKAGE = 0.7


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """An image that is annotated with the mesh.

    Attributes:
        image: Normalized intensities.
        points: (N, 3) positions of the template's points, in mm.
        is_reliable: (triangles,) whether a triangle lies on its boundary. Only these are sampled.
        weight: Relative number of probes, among the samples that train one detector.
    """

    image: Volume
    points: np.ndarray
    is_reliable: np.ndarray
    weight: float = 1.0


def train_boundary_detectors(
    model: MeshModel, modality: Modality, samples: Sequence[TrainingSample]
) -> dict[str, np.ndarray]:
    """Train one detector for each region and each of `STEPS_MM`, and return their stored arrays by key."""
    rng = np.random.default_rng(0)
    total_weight = sum(sample.weight for sample in samples)
    features_by_sample = [
        _draw_features(model, sample, PROBES_PER_REGION * sample.weight / total_weight, rng) for sample in samples
    ]
    arrays: dict[str, np.ndarray] = {}
    for step_mm, step_features in zip(STEPS_MM, zip(*features_by_sample, strict=True), strict=True):
        regions, features = (np.concatenate(chunks, axis=-1) for chunks in zip(*step_features, strict=True))
        region_count = model.template.regions.max() + 1
        detectors = [_train_detector(features[..., regions == region], rng) for region in range(region_count)]
        arrays |= serialize_boosted_detectors(stack_detectors(detectors), modality, step_mm)
    return arrays


def sample_perturbed_probes(
    model: MeshModel,
    sample: TrainingSample,
    probes_per_triangle: np.ndarray | float,
    step_mm: float,
    radius_steps: int,
    rng: np.random.Generator,
) -> BoundaryProbes:
    """Draw probes through the reliable triangles, slightly tilted, shifted and stretched as they are during a fit.

    `probes_per_triangle` is the mean of a Poisson distribution: one number, or one per triangle.
    """
    probe_counts = rng.poisson(np.where(sample.is_reliable, probes_per_triangle, 0))
    triangle_indices = np.repeat(np.arange(len(probe_counts)), probe_counts)
    scale = compute_relative_scale(sample.points, model) * rng.uniform(
        1 - MAX_STRETCH_FRACTION, 1 + MAX_STRETCH_FRACTION
    )
    mesh = Mesh(sample.points, model.template.triangles)
    probes = BoundaryProbes.from_mesh(mesh, triangle_indices, step_mm, radius_steps, scale)
    normals = normalize_vectors(probes.normals + rng.normal(0, NORMAL_NOISE_SIGMA, probes.normals.shape))
    jitter_steps = rng.uniform(-MAX_JITTER_STEPS, MAX_JITTER_STEPS, (len(triangle_indices), 1))
    return replace(probes, centers=probes.centers + jitter_steps * probes.step_mm * normals, normals=normals)


def _draw_features(
    model: MeshModel, sample: TrainingSample, probes_per_region: float, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each step, return the probes' regions and their features (features, 1 + NEGATIVES_PER_PROBE, probes).

    The positive candidate comes first on the second axis.
    """
    template = model.template
    channels = compute_image_channels(sample.image)
    probes_per_triangle = probes_per_region / np.bincount(template.regions)[template.regions]
    features_by_step = []
    for step_mm in STEPS_MM:
        probes = sample_perturbed_probes(model, sample, probes_per_triangle, step_mm, MAX_NEGATIVE_OFFSET_STEPS, rng)
        probe_count = len(probes.triangle_indices)
        profiles = compute_profile_features(channels, probes, template.face_labels[probes.triangle_indices, 0])
        shape = (NEGATIVES_PER_PROBE, probe_count)
        negative_offsets = rng.integers(1, MAX_NEGATIVE_OFFSET_STEPS + 1, shape) * rng.choice([-1, 1], shape)
        pattern_starts = MAX_NEGATIVE_OFFSET_STEPS + np.vstack([np.zeros(probe_count, int), negative_offsets])
        features = profiles[:, pattern_starts + np.arange(PATTERN_LENGTH)[:, None, None], np.arange(probe_count)]
        features_by_step.append(
            (template.regions[probes.triangle_indices], features.reshape(-1, *pattern_starts.shape))
        )
    return features_by_step


def _train_detector(features: np.ndarray, rng: np.random.Generator) -> StumpEnsemble:
    feature_count, candidate_count, probe_count = features.shape
    is_positive = np.arange(candidate_count * probe_count) < probe_count
    values = features.reshape(feature_count, -1)
    return train_adaboost(values, is_positive, STUMP_COUNT, CANDIDATE_FEATURE_COUNT, SHRINKAGE, rng)

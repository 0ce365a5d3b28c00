"""Trains one boosted boundary detector per boundary vertex (Sun et al., MICCAI 2010, section 2.4)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from heartfit.geometry.mesh import build_adjacency_matrix, find_unique_edges
from heartfit.learning.boosting import StumpEnsemble, train_adaboost
from heartfit.learning.texture import FEATURE_COUNT, TextureFeatures
from heartfit.myocardium.cmrep.skeleton import Skeleton
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.methods.boundary_search import sample_observed_chords


@dataclass(frozen=True)
class DetectorTrainingConfig:
    """Each selected probe gives one positive sample on the boundary, and one negative sample on each side of it.

    Attributes:
        probes_per_case: The expected number of selected probes.
        negative_offset_range_mm: The range of a negative sample's log-uniform distance from the boundary.
        tilt_degrees: Standard deviation of a random rotation of the chord.
        max_sample_count: Per detector.
        min_sample_count: Per detector. Its neighborhood grows until it has this many.
        iteration_count: The number of stumps per detector.
        candidate_feature_count: The number of random features that each iteration evaluates.
        shrinkage: The learning rate.
    """

    probes_per_case: int = 1300
    negative_offset_range_mm: tuple[float, float] = (1.5, 12.0)
    tilt_degrees: float = 8.0
    max_sample_count: int = 4000
    min_sample_count: int = 300
    iteration_count: int = 80
    candidate_feature_count: int = 100
    shrinkage: float = 0.7


DETECTOR_CONFIG = DetectorTrainingConfig()
SAMPLE_OFFSET_SIGNS = np.array([0, -1, 1])
IS_POSITIVE_SAMPLE = SAMPLE_OFFSET_SIGNS == 0
SAMPLES_PER_PROBE = len(SAMPLE_OFFSET_SIGNS)


def extract_detector_samples(
    fit: MedialFit, texture: TextureFeatures, config: DetectorTrainingConfig = DETECTOR_CONFIG
) -> dict[str, np.ndarray]:
    """Compute the features at a random subset of a fit's probes.

    Returns:
        "vertices", the (probes,) boundary vertex of each, and "values", the (probes, 3, features) features.
    """
    rng = np.random.default_rng(0)
    chord_groups = [sample_observed_chords(fit, label) for label in fit.extent.first_slices]
    selection_probability = config.probes_per_case / sum(len(chords.detector_indices) for chords in chord_groups)
    min_log_offset, max_log_offset = np.log(config.negative_offset_range_mm)
    all_features = np.arange(FEATURE_COUNT)[None]
    vertices, values = [], []
    for chords in chord_groups:
        probe_count = len(chords.detector_indices)
        is_selected = rng.random(probe_count) < selection_probability
        log_offsets = rng.uniform(min_log_offset, max_log_offset, (probe_count, SAMPLES_PER_PROBE))
        points = chords.compute_points(np.exp(log_offsets) * SAMPLE_OFFSET_SIGNS)
        axis_x, axis_y = chords.axes.T
        angles = np.arctan2(axis_y, axis_x) + np.radians(rng.normal(0, config.tilt_degrees, probe_count))
        axes = np.column_stack([np.cos(angles), np.sin(angles)])
        slice_indices = chords.probes.slice_indices[is_selected]
        values.append(texture.compute_features(slice_indices, points[is_selected], axes[is_selected], all_features))
        vertices.append(chords.detector_indices[is_selected])
    return {"vertices": np.concatenate(vertices), "values": np.concatenate(values)}


def pool_probes(
    skeleton: Skeleton, probe_vertices: np.ndarray, config: DetectorTrainingConfig = DETECTOR_CONFIG
) -> Iterator[np.ndarray]:
    """Yield the indices of the probes that train each boundary vertex's detector.

    They are those in the vertex's two-ring, or in a larger ring where slices rarely intersect it. A vertex that is
    in no shell gets none.

    Args:
        skeleton: The model's topology.
        probe_vertices: (probes,) the boundary vertex of each probe of all cases.
        config: Gives the minimum number of samples.
    """
    vertex_count = len(skeleton.boundary_surfaces)
    edges = find_unique_edges(skeleton.wall)[0]
    one_ring = build_adjacency_matrix(edges, vertex_count) + sparse.eye_array(vertex_count)
    is_in_shell = np.isin(np.arange(vertex_count), np.concatenate(list(skeleton.shell_vertices.values())))
    probes_per_surface = np.bincount(skeleton.boundary_surfaces[probe_vertices])
    min_probe_count = min(config.min_sample_count // SAMPLES_PER_PROBE, *probes_per_surface)
    for vertex in range(vertex_count):
        is_neighbor = one_ring @ (one_ring @ (np.arange(vertex_count) == vertex)) > 0
        while is_neighbor[probe_vertices].sum() < min_probe_count:
            is_neighbor = one_ring @ is_neighbor > 0
        yield np.flatnonzero(is_neighbor[probe_vertices] & is_in_shell[vertex])


def train_detector(
    values: np.ndarray, probe_indices: np.ndarray, seed: int, config: DetectorTrainingConfig = DETECTOR_CONFIG
) -> StumpEnsemble:
    """Train one detector on the rows `probe_indices` of the (probes, 3, features) `values`.

    A vertex without probes is on the RV epicardium, which is never searched. Its detector's votes are 0.
    """
    stump_count = config.iteration_count
    if not len(probe_indices):
        return StumpEnsemble(
            features=np.zeros(stump_count, np.int16),
            thresholds=np.zeros(stump_count, np.uint8),
            votes=np.zeros(stump_count, np.float32),
            bias=np.zeros((), np.float32),
        )
    rng = np.random.default_rng(seed)
    probe_indices = np.sort(rng.permutation(probe_indices)[: config.max_sample_count // SAMPLES_PER_PROBE])
    return train_adaboost(
        np.ascontiguousarray(values[probe_indices].reshape(-1, FEATURE_COUNT).T),
        is_positive=np.tile(IS_POSITIVE_SAMPLE, len(probe_indices)),
        stump_count=stump_count,
        candidate_feature_count=config.candidate_feature_count,
        shrinkage=config.shrinkage,
        rng=rng,
    )


def stack_detectors(detectors: Sequence[StumpEnsemble]) -> StumpEnsemble:
    """Stack classifiers with equal numbers of stumps along a new first axis."""
    return StumpEnsemble(
        features=np.array([detector.features for detector in detectors]),
        thresholds=np.array([detector.thresholds for detector in detectors]),
        votes=np.array([detector.votes for detector in detectors]),
        bias=np.array([detector.bias for detector in detectors]),
    )

"""Simulated search (Peters et al., 2010): perturbs each reference triangle and selects the function that recovers it.

A few scans give each triangle few trials, so its intervals and errors are pooled with those of its neighbors.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from heartfit.geometry.mesh import find_unique_edges
from heartfit.options import Modality
from heartfit.training.whole_heart.mesh.detectors import TrainingSample, sample_perturbed_probes
from heartfit.whole_heart.mesh.detectors.boosted import STEPS_MM, compute_image_channels
from heartfit.whole_heart.mesh.detectors.simulated_search import (
    GRADIENT_CAPS,
    BoundaryProfiles,
    format_simulated_search_key,
)
from heartfit.whole_heart.mesh.model import MeshModel, MeshTemplate
from heartfit.whole_heart.mesh.schedules import MeshFitSchedule

PROBES_PER_TRIANGLE = 4
SEARCH_RADIUS_STEPS = 5
DISPLACEMENTS_STEPS = (-4, -2, 0, 2, 4)
POOLING_ITERATION_COUNT = 12
# In standard deviations. An interval of this half-width accepts every value.
UNBOUNDED_HALF_WIDTH = 1000
# (candidate functions, 3 statistics): the half-width of each acceptance interval, in standard deviations.
CANDIDATE_HALF_WIDTHS = np.array(
    [
        (UNBOUNDED_HALF_WIDTH,) * 3,
        *(
            np.where(is_bounded, half_width, UNBOUNDED_HALF_WIDTH)
            for half_width in (1.3, 2.2)
            for is_bounded in ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 1, 1))
        ),
    ]
)
MIN_STANDARD_DEVIATION = 1.5


def select_boundary_functions(
    model: MeshModel, modality: Modality, samples: Sequence[TrainingSample]
) -> dict[str, np.ndarray]:
    """Select one function for each triangle and each of `STEPS_MM`, and return the stored arrays by key."""
    rng = np.random.default_rng(0)
    total_weight = sum(sample.weight for sample in samples)
    profiles_by_sample = [
        _draw_profiles(model, sample, PROBES_PER_TRIANGLE * sample.weight / total_weight, rng) for sample in samples
    ]
    caps = []
    intervals = []
    for step_profiles in zip(*profiles_by_sample, strict=True):
        triangle_indices, chunks = zip(*step_profiles, strict=True)
        profiles = BoundaryProfiles(
            np.concatenate([chunk.gradients for chunk in chunks], axis=-2),
            np.concatenate([chunk.gradient_magnitudes for chunk in chunks], axis=-2),
            np.concatenate([chunk.statistics for chunk in chunks], axis=-2),
        )
        step_caps, step_intervals = _select_functions(model.template, np.concatenate(triangle_indices), profiles)
        caps.append(step_caps)
        intervals.append(step_intervals)
    return {
        format_simulated_search_key(modality, "caps"): np.array(caps, np.int8),
        format_simulated_search_key(modality, "intervals"): np.array(intervals, np.int8),
    }


def compute_search_errors(scores: np.ndarray) -> np.ndarray:
    """Simulate a search from each of `DISPLACEMENTS_STEPS`.

    Args:
        scores: (probes, candidates) boundary scores. The middle candidate is the reference boundary.

    Returns:
        (probes,) mean squared error, in steps.
    """
    offsets = np.arange(-SEARCH_RADIUS_STEPS, SEARCH_RADIUS_STEPS + 1)
    penalties = (MeshFitSchedule.distance_penalty * (offsets / SEARCH_RADIUS_STEPS) ** 2).astype(np.float32)
    squared_errors = []
    for displacement in DISPLACEMENTS_STEPS:
        center = scores.shape[1] // 2 + displacement
        window = scores[:, center - SEARCH_RADIUS_STEPS : center + SEARCH_RADIUS_STEPS + 1]
        best_offsets = offsets[(np.maximum(window, 0) - penalties).argmax(axis=1)]
        squared_errors.append((displacement + best_offsets) ** 2)
    return np.mean(squared_errors, axis=0)


def _draw_profiles(
    model: MeshModel, sample: TrainingSample, probes_per_triangle: float, rng: np.random.Generator
) -> list[tuple[np.ndarray, BoundaryProfiles]]:
    """For each step, return the probes' triangles and their profiles, long enough for every displacement."""
    channels = compute_image_channels(sample.image)
    radius_steps = SEARCH_RADIUS_STEPS + max(DISPLACEMENTS_STEPS)
    profiles_by_step = []
    for step_mm in STEPS_MM:
        probes = sample_perturbed_probes(model, sample, probes_per_triangle, step_mm, radius_steps, rng)
        inside_labels = model.template.face_labels[probes.triangle_indices, 0]
        profiles_by_step.append(
            (probes.triangle_indices, BoundaryProfiles.from_probes(channels, probes, inside_labels))
        )
    return profiles_by_step


def _select_functions(
    template: MeshTemplate, triangle_indices: np.ndarray, profiles: BoundaryProfiles
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient caps (triangles,) and the intervals (2, 3, triangles) with the least search error."""
    averaging_matrix = _build_averaging_matrix(template)
    triangle_count = len(template.triangles)

    def pool_by_triangle(values: np.ndarray) -> np.ndarray:
        """Convert (rows, probes) to local means (rows, triangles)."""
        probe_counts = np.bincount(triangle_indices, minlength=triangle_count)
        sums = np.array([probe_counts, *(np.bincount(triangle_indices, row, triangle_count) for row in values)]).T
        for _ in range(POOLING_ITERATION_COUNT):
            sums = averaging_matrix @ sums
        return sums[:, 1:].T / (sums[:, 0] + 1e-12)

    boundary_statistics = profiles.statistics[..., profiles.gradients.shape[1] // 2]
    means = pool_by_triangle(boundary_statistics)
    sigmas = np.sqrt(np.maximum(pool_by_triangle(boundary_statistics**2) - means**2, MIN_STANDARD_DEVIATION**2))
    bound_offsets = np.array([-1, 1])[:, None, None] * CANDIDATE_HALF_WIDTHS[:, None, :, None] * sigmas
    candidate_intervals = np.rint(means + bound_offsets).clip(-127, 127).astype(np.int8)
    acceptance_masks = [
        profiles.is_within_intervals(intervals[..., triangle_indices]).all(axis=0) for intervals in candidate_intervals
    ]
    responses = (profiles.compute_edge_response(np.array(cap, np.int8)) for cap in GRADIENT_CAPS)
    errors = [compute_search_errors(response * mask) for response in responses for mask in acceptance_masks]
    cap_indices, interval_indices = np.divmod(pool_by_triangle(np.array(errors)).argmin(axis=0), len(acceptance_masks))
    selected_intervals = np.take_along_axis(candidate_intervals, interval_indices[None, None, None], axis=0)[0]
    return np.array(GRADIENT_CAPS)[cap_indices], selected_intervals


def _build_averaging_matrix(template: MeshTemplate) -> sparse.csr_array:
    """Return the matrix that averages each triangle with those that share an edge and both face labels with it."""
    _, interface_indices = np.unique(template.face_labels, axis=0, return_inverse=True)
    _, triangle_edges, _ = find_unique_edges(template.triangles)
    edge_keys = triangle_edges * (interface_indices.max() + 1) + interface_indices.reshape(-1, 1)
    _, edge_indices = np.unique(edge_keys, return_inverse=True)
    entry_count = edge_indices.size
    incidence = sparse.csr_array((np.ones(entry_count), (np.arange(entry_count) // 3, edge_indices.ravel())))
    adjacency = (incidence @ incidence.T).sign()
    return sparse.csr_array(adjacency / adjacency.sum(axis=1)[:, None])

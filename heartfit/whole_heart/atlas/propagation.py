"""Registers an atlas to a scan in stages: affine, locally affine, discrete search and free-form (Zhuang, 2013)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import linalg

from heartfit.geometry.grid import Grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.options import SimilarityMetric
from heartfit.registration.affine import register_affine, register_locally_affine
from heartfit.registration.discrete import register_discrete
from heartfit.registration.free_form import register_free_form
from heartfit.registration.objective import MaskedVolume, PyramidLevel, RegistrationObjective, SimilarityTerm
from heartfit.registration.similarity import CostFactory, build_local_correlation_cost, build_mutual_information_cost
from heartfit.registration.warp import Warp
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.settings import WholeHeartSettings

# Builds the terms that compare a pyramid level with a scan, given the size in mm of the level's voxels in that scan.
type TermFactory = Callable[[PyramidLevel, float], Sequence[SimilarityTerm]]

STEPS_PER_OCTAVE = 4
# The scan's voxel size relative to the atlas's. It is finer, because interpolation blurs it.
SCAN_STEP_RATIO = 0.7
SCORING_STRIDE = 2.0
SCORING_WINDOW_VOXELS = 3.0


@dataclass(frozen=True, eq=False)
class MovingImage(MaskedVolume):
    """A scan with normalized intensities, which caches its downsampled copies."""

    _downsampled_cache: dict[int, MaskedVolume] = field(default_factory=dict, init=False)

    def get_downsampled(self, atlas_step_mm: float) -> MaskedVolume:
        """Return the image at the resolution that suits atlas voxels of `atlas_step_mm`."""
        resolution_index = round(STEPS_PER_OCTAVE * np.log2(SCAN_STEP_RATIO * atlas_step_mm))
        step_mm = 2 ** (resolution_index / STEPS_PER_OCTAVE)
        if step_mm <= self.image.grid.spacing.min():
            return self
        if resolution_index not in self._downsampled_cache:
            self._downsampled_cache[resolution_index] = MaskedVolume(self.image.downsample(step_mm), self.padding)
        return self._downsampled_cache[resolution_index]

    def build_term_factory(self, metric: SimilarityMetric, window_voxels: float) -> TermFactory:
        """Return a factory of terms that compare with this image. `window_voxels` applies to correlation only."""
        build_cost: CostFactory
        if metric == SimilarityMetric.NMI:
            build_cost = build_mutual_information_cost
        else:
            build_cost = partial(build_local_correlation_cost, window_voxels=window_voxels)

        def build_terms(level: PyramidLevel, step_mm: float) -> list[SimilarityTerm]:
            return [SimilarityTerm(level.image, level.weights, self.get_downsampled(step_mm), build_cost)]

        return build_terms


@dataclass(frozen=True, eq=False)
class AtlasRegistration:
    """An atlas with its warp into a scan.

    Attributes:
        similarity: The local correlation of the warped atlas and the scan.
        coverage_fraction: The fraction of the warped heart that lies inside the scan.
    """

    atlas: Atlas
    warp: Warp
    similarity: float
    coverage_fraction: float

    @property
    def score(self) -> float:
        """The similarity weighted by coverage, because a small overlap at the scan's edge correlates too easily."""
        return self.similarity * float(np.sqrt(self.coverage_fraction))

    @property
    def rotation_degrees(self) -> float:
        """The angle of the rotation that is nearest to the warp's matrix."""
        rotation, _ = linalg.polar(self.warp.matrix)
        return float(np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1))))

    @property
    def center(self) -> np.ndarray:
        """(3,) center of the heart in the scan, in mm."""
        return self.warp.matrix @ self.atlas.center + self.warp.translation

    @property
    def size_mm(self) -> float:
        """The size of the heart in the scan."""
        return self.atlas.size_mm * self.warp.scale

    def compute_heart_points(self) -> np.ndarray:
        """Return (3, N) positions in the scan that coarsely sample all of the atlas's labels."""
        level = self.atlas.get_level(2.0)
        return self.warp.transform_points_3xn(compute_voxel_positions_3xn(level.grid)[:, level.labels > 0])

    def sample_labels(self, grid: Grid) -> np.ndarray:
        """Return the atlas's label values on a grid in the scan."""
        return self.atlas.labels.sample_nearest_3xn(self.warp.invert_on_grid_3xn(grid))


def build_initial_warp(atlas: Atlas, center: np.ndarray, size_mm: float) -> Warp:
    """Return the scaling and translation that give the atlas's heart this (3,) `center` and `size_mm`."""
    scale = size_mm / atlas.size_mm
    return Warp.from_affine(scale * np.eye(3), center - scale * atlas.center, atlas.build_grid(SCORING_STRIDE))


def prepare_atlas(atlas: Atlas, settings: WholeHeartSettings) -> None:
    """Fill the atlas's caches with what registration reads, in the order in which it is needed."""
    for stage_index in range(settings.locally_affine_stage_count):
        atlas.get_regions(settings.coarse_stride, stage_index)
    _ = atlas.descriptors
    for stage in settings.discrete_search_stages:
        atlas.get_level(stage.stride)


def align_atlas(atlas: Atlas, image: MovingImage, warp: Warp, settings: WholeHeartSettings) -> AtlasRegistration:
    """Register the atlas affinely, starting from `warp`."""
    build_terms = image.build_term_factory(settings.affine_similarity, SCORING_WINDOW_VOXELS)
    warp = run_affine_stage(atlas, build_terms, warp, settings)
    return score_registration(atlas, image, warp, settings.coarse_stride)


def deform_atlas(
    atlas: Atlas,
    image: MovingImage,
    warp: Warp,
    settings: WholeHeartSettings,
    metric: SimilarityMetric = SimilarityMetric.CORRELATION,
) -> AtlasRegistration:
    """Run all deformable stages, starting from an affinely aligned `warp`."""
    warp = run_locally_affine_stages(atlas, image.build_term_factory(metric, SCORING_WINDOW_VOXELS), warp, settings)
    warp = run_discrete_search_stages(atlas, image, warp, settings)
    warp = run_free_form_stages(atlas, image.build_term_factory(metric, settings.window_voxels), warp, settings)
    return score_registration(atlas, image, warp)


def run_affine_stage(atlas: Atlas, build_terms: TermFactory, warp: Warp, settings: WholeHeartSettings) -> Warp:
    """Optimize the warp's matrix and translation."""
    level = atlas.get_level(settings.coarse_stride)
    terms = build_terms(level, level.spacing_mm * warp.scale)
    return register_affine(
        terms, warp.resample(level.grid), settings.affine_evaluation_count, settings.affine_prior_weight
    )


def run_locally_affine_stages(atlas: Atlas, build_terms: TermFactory, warp: Warp, settings: WholeHeartSettings) -> Warp:
    """Optimize one affine transform per region, with finer regions at each stage."""
    level = atlas.get_level(settings.coarse_stride)
    terms = build_terms(level, level.spacing_mm * warp.scale)
    warp = warp.resample(level.grid)
    for stage_index in range(settings.locally_affine_stage_count):
        regions = atlas.get_regions(settings.coarse_stride, stage_index)
        warp = register_locally_affine(
            terms, warp, regions, settings.locally_affine_evaluation_count, settings.locally_affine_prior_weight
        )
    return warp


def run_discrete_search_stages(atlas: Atlas, image: MovingImage, warp: Warp, settings: WholeHeartSettings) -> Warp:
    """Search discrete displacements, which can exceed the capture range of gradient descent."""
    for stage in settings.discrete_search_stages:
        downsampled = image.get_downsampled(atlas.step_mm * warp.scale)
        warp = register_discrete(atlas.descriptors, atlas.get_level(stage.stride), downsampled, warp, stage.radius)
    return warp


def run_free_form_stages(atlas: Atlas, build_terms: TermFactory, warp: Warp, settings: WholeHeartSettings) -> Warp:
    """Optimize B-spline deformations, and return a warp without folding."""
    for stage in settings.free_form_stages:
        level = atlas.get_level(stage.stride)
        terms = build_terms(level, level.spacing_mm * warp.scale)
        warp = register_free_form(
            terms,
            warp.resample(level.grid),
            level.boundaries,
            stage.spacing,
            stage.evaluation_count,
            stage.bending_weight,
        )
    return warp.remove_folding()


def score_registration(
    atlas: Atlas, image: MovingImage, warp: Warp, stride: float = SCORING_STRIDE
) -> AtlasRegistration:
    """Measure the similarity and the coverage of `warp`, on the atlas's level of `stride`."""
    level = atlas.get_level(stride)
    level_warp = warp.resample(level.grid)
    build_terms = image.build_term_factory(SimilarityMetric.CORRELATION, SCORING_WINDOW_VOXELS)
    objective = RegistrationObjective(build_terms(level, level.spacing_mm * warp.scale), level_warp)
    heart_points = level_warp.transform_voxels_3xn()[:, level.labels > 0]
    coverage_fraction = float(image.contains_points_3xn(heart_points).mean())
    return AtlasRegistration(atlas, warp, -objective.evaluate_at_identity(), coverage_fraction)

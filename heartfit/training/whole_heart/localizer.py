"""Trains the detectors of marginal space learning on many augmented views of a few scans with a registered atlas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from heartfit.errors import ModelError
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import build_box_grid, compute_grid_corners
from heartfit.image.interpolation import compute_voxel_positions_3xn, transform_points_3xn
from heartfit.image.volume import Volume
from heartfit.learning.boosting import StumpEnsemble, train_adaboost
from heartfit.learning.haar import STRIDE_VOXELS, HaarFeatures, sample_box_pairs
from heartfit.learning.steerable import FEATURES_PER_POINT, SteerableFeatures
from heartfit.options import ProgressCallback
from heartfit.training.myocardium.detectors import stack_detectors
from heartfit.training.whole_heart.atlas.mean_atlas import fit_warp
from heartfit.whole_heart.atlas_method import PropagationResult
from heartfit.whole_heart.localization import control_points, marginal_space
from heartfit.whole_heart.localization.detectors import MarginalSpaceDetectors
from heartfit.whole_heart.localization.marginal_space import (
    LEVEL_RATIO,
    MAX_ROTATION_DEGREES,
    HeartPose,
    compute_position_scores,
)
from heartfit.whole_heart.normalization import normalize_intensities

INTENSITY_KNOTS = np.array([0, 0.25, 0.55, 1, 1.5])
EXAMPLE_VOXELS_PER_HEART_SIZE = 45
# Half the edge of a view, in heart sizes.
POSE_VIEW_RADIUS = 2.2
CONTROL_POINT_VIEW_RADIUS = 1.15
# Samples from each view.
POSITIVE_SAMPLE_COUNT = 8
NEGATIVE_SAMPLE_COUNT = 24

# The features (samples, features) of the positive and of the negative samples.
type Samples = tuple[np.ndarray, np.ndarray]
# The origins (poses, 3) and scaled axes (poses, 3, 3) at which steerable features are computed.
type Poses = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class LocalizerExample:
    """A scan whose heart is known.

    Attributes:
        image: The whole scan, with normalized intensities.
        pose: The heart's center, size and rotation.
        control_points: (N, 3) positions, in the coordinates of the image's grid.
    """

    image: Volume
    pose: HeartPose
    control_points: np.ndarray


@dataclass(frozen=True, kw_only=True)
class LocalizerTrainingConfig:
    """Hyperparameters of the localizer. Lengths are fractions of the heart's size.

    Attributes:
        view_count: Number of augmented views at the size of the pyramid level.
        haar_feature_count: Number of box pairs from which the position detector chooses.
        pattern_point_count: Number of sampling points of the steerable features.
        stump_count: Size of the position, orientation and scale detectors.
        control_point_stump_count: Size of each control point's detector.
        candidate_feature_count: Number of features tried for each stump.
        shrinkage: AdaBoost's learning rate.
        strain_sigma: Standard deviation of a view's volume-preserving strain.
        warp_sigma: Standard deviation of a view's smooth displacement.
        contrast_sigma: Standard deviation of the log slope of a view's intensity curve.
        crop_distance_range: Distance from the heart's center to each side of a view.
        max_positive_offset: Largest position error of a positive sample.
        min_negative_offset: Smallest position error of a negative sample.
        max_positive_degrees: Largest rotation error of a positive sample.
        min_negative_degrees: Smallest rotation error of a negative sample.
    """

    view_count: int = 400
    haar_feature_count: int = 2000
    pattern_point_count: int = 250
    stump_count: int = 250
    control_point_stump_count: int = 100
    candidate_feature_count: int = 60
    shrinkage: float = 0.5
    strain_sigma: float = 0.07
    warp_sigma: float = 0.05
    contrast_sigma: float = 0.35
    crop_distance_range: tuple[float, float] = (0.35, 2.2)
    max_positive_offset: float = 0.08
    min_negative_offset: float = 0.2
    max_positive_degrees: float = 11.0
    min_negative_degrees: float = 20.0


DEFAULT_CONFIG = LocalizerTrainingConfig()


def create_localizer_example(propagation: PropagationResult) -> LocalizerExample:
    """Label a scan from its registered atlas. The pose is the similarity transform nearest to the warp in the heart."""
    atlas = propagation.registrations[0].atlas
    warp = propagation.registrations[0].warp
    atlas_points = control_points.compute_control_points(atlas)
    if atlas_points is None:
        raise ModelError("The atlas lacks a chamber or a great vessel. Omit `model` to use the shipped one.")
    level = atlas.get_level(2.0)
    affine = fit_warp(warp.transform_points_3xn(compute_voxel_positions_3xn(level.grid)), level.grid, level.labels > 0)
    rotation, _ = linalg.polar(affine.matrix)
    pose = HeartPose(affine.matrix @ atlas.center + affine.translation, affine.scale * atlas.size_mm, rotation)
    downsampled = propagation.localization.scan_volume.downsample(pose.size_mm / EXAMPLE_VOXELS_PER_HEART_SIZE)
    image = normalize_intensities(downsampled, propagation.model.modality)
    return LocalizerExample(image, pose, warp.transform_points(atlas_points))


def train_localizer_detectors(
    examples: Sequence[LocalizerExample], progress: ProgressCallback, config: LocalizerTrainingConfig = DEFAULT_CONFIG
) -> MarginalSpaceDetectors:
    """Train the position, orientation, scale and control point detectors, with a fixed seed."""
    trainer = _DetectorTrainer(examples, config)
    progress("Position")
    resolution = marginal_space.PYRAMID_VOXELS_PER_HEART_SIZE
    views = trainer.sample_views(config.view_count, resolution, POSE_VIEW_RADIUS)
    views += trainer.sample_views(config.view_count // 2, resolution, POSE_VIEW_RADIUS, size_error_octaves=1.0)
    position = trainer.train_position_detector(views)
    progress("Orientation and scale")
    orientation, scale = trainer.train_pose_detectors(views, position)
    progress("Control points")
    resolution = control_points.DETECTION_VOXELS_PER_HEART_SIZE
    views = trainer.sample_views(config.view_count // 2, resolution, CONTROL_POINT_VIEW_RADIUS)
    point_detectors = trainer.train_control_point_detectors(views)
    return MarginalSpaceDetectors(trainer.boxes, trainer.pattern, position, orientation, scale, point_detectors)


class _DetectorTrainer:
    """Holds the features and the random generator that all detectors share."""

    def __init__(self, examples: Sequence[LocalizerExample], config: LocalizerTrainingConfig) -> None:
        self.examples = examples
        self.config = config
        self.rng = np.random.default_rng(0)
        self.boxes = sample_box_pairs(config.haar_feature_count, self.rng)
        self.pattern = self._sample_vectors(config.pattern_point_count, 0, 1).astype(np.float32)
        self.feature_indices = np.arange(FEATURES_PER_POINT * len(self.pattern))

    def sample_views(
        self, view_count: int, voxels_per_heart_size: int, radius: float, size_error_octaves: float = 0.0
    ) -> list[LocalizerExample]:
        """Augment the examples in turn. Each view has its heart at the origin, with a size of about 1.

        With `size_error_octaves`, the size differs from 1 by about that many factors of two.
        """
        sources = [
            replace(example, image=example.image.downsample(example.pose.size_mm / voxels_per_heart_size / 1.5, 1.3))
            for example in self.examples
        ]
        return [
            self._sample_view(sources[index % len(sources)], voxels_per_heart_size, radius, size_error_octaves)
            for index in range(view_count)
        ]

    def train_position_detector(self, views: Sequence[LocalizerExample]) -> StumpEnsemble:
        """Train on random negatives, and on the hard negatives of a small first detector."""
        samples = [self._draw_position_samples(view, None) for view in views]
        first_detector = self._train_detector(samples, self.config.stump_count // 5)
        samples += [self._draw_position_samples(view, first_detector) for view in views]
        return self._train_detector(samples, self.config.stump_count)

    def train_pose_detectors(
        self, views: Sequence[LocalizerExample], position_detector: StumpEnsemble
    ) -> tuple[StumpEnsemble, StumpEnsemble]:
        """Return the orientation detector and the scale detector."""
        orientation_samples = []
        scale_samples = []
        for view in views:
            steerable = SteerableFeatures(view.image.values, view.image.grid)
            haar = HaarFeatures(view.image.values)
            negatives = self._sample_negative_positions(view, haar, position_detector, NEGATIVE_SAMPLE_COUNT // 3)
            orientation_samples.append(self._draw_pose_samples(view, steerable, negatives, with_scale=False))
            scale_samples.append(self._draw_pose_samples(view, steerable, negatives, with_scale=True))
        orientation_detector = self._train_detector(orientation_samples, self.config.stump_count)
        return orientation_detector, self._train_detector(scale_samples, self.config.stump_count)

    def train_control_point_detectors(self, views: Sequence[LocalizerExample]) -> StumpEnsemble:
        """Return one detector per control point, stacked."""
        samples_by_view = []
        for view in views:
            steerable = SteerableFeatures(view.image.values, view.image.grid)
            samples_by_view.append([self._draw_point_samples(view, steerable, point) for point in view.control_points])
        stump_count = self.config.control_point_stump_count
        samples_by_point = zip(*samples_by_view, strict=True)
        return stack_detectors([self._train_detector(samples, stump_count) for samples in samples_by_point])

    def _train_detector(self, samples: Sequence[Samples], stump_count: int) -> StumpEnsemble:
        positives = np.concatenate([positive for positive, _ in samples])
        negatives = np.concatenate([negative for _, negative in samples])
        values = np.concatenate([positives, negatives]).T.copy()
        is_positive = np.arange(len(positives) + len(negatives)) < len(positives)
        config = self.config
        return train_adaboost(
            values, is_positive, stump_count, config.candidate_feature_count, config.shrinkage, self.rng
        )

    def _sample_view(
        self, example: LocalizerExample, voxels_per_heart_size: int, radius: float, size_error_octaves: float
    ) -> LocalizerExample:
        """Rotate, strain, crop and warp an example, and change its contrast."""
        rng = self.rng
        config = self.config
        log2_size_error = rng.choice([-1, 1]) * size_error_octaves * rng.uniform(0.65, 1.3)
        size = 2**log2_size_error * LEVEL_RATIO ** rng.uniform(-0.6, 0.6)
        rotation_vector = self._sample_vectors(1, 0, np.radians(MAX_ROTATION_DEGREES), dimension_count=2)[0]
        pose = HeartPose(np.zeros(3), size, Rotation.from_rotvec(rotation_vector).as_matrix())
        strain = rng.normal(0, config.strain_sigma, (3, 3))
        strain = (strain + strain.T) / 2 - np.eye(3) * strain.trace() / 3
        view_to_scan = np.linalg.inv(pose.axes) @ (np.eye(3) + strain) @ example.pose.axes
        scan_to_view = np.linalg.inv(view_to_scan)

        scan_corners = (compute_grid_corners(example.image.grid) - example.pose.center) @ scan_to_view
        crop_distances = np.minimum(
            size * rng.uniform(*config.crop_distance_range, (2, 3)) * rng.choice([1, 2]), radius
        )
        lower = np.maximum(-crop_distances[0], scan_corners.min(axis=0))
        upper = np.minimum(crop_distances[1], scan_corners.max(axis=0))
        grid = build_box_grid(lower, upper, 1 / voxels_per_heart_size)

        # Three channels of smooth noise displace the voxels. The fourth is a bias field.
        noise_grid = build_box_grid(np.full(3, -radius), np.full(3, radius), 0.5 * size)
        noise = Volume(rng.normal(0, 1, (4, *noise_grid.shape)).astype(np.float32), noise_grid).resample(grid).values
        displacement = Volume(config.warp_sigma * size * noise[:3], grid)
        displaced_positions = compute_voxel_positions_3xn(grid) + displacement.values
        values = example.image.interpolate_3xn(
            transform_points_3xn(view_to_scan.T, example.pose.center, displaced_positions)
        )
        slopes = np.exp(rng.normal(0, config.contrast_sigma, len(INTENSITY_KNOTS) - 1))
        knot_values = np.cumsum([0, *np.diff(INTENSITY_KNOTS) * slopes])
        bias_field = 1 + config.contrast_sigma / 3 * noise[3]
        values = np.interp(values * bias_field, INTENSITY_KNOTS, knot_values).astype(np.float32)

        # Invert the displacement at the control points by fixed-point iteration.
        affine_points = (example.control_points - example.pose.center) @ scan_to_view
        points = affine_points
        for _ in range(3):
            points = affine_points - displacement.interpolate_3xn(points.T).T
        return LocalizerExample(Volume(values, grid), pose, points)

    def _sample_negative_positions(
        self, view: LocalizerExample, haar: HaarFeatures, detector: StumpEnsemble | None, count: int
    ) -> np.ndarray:
        """Return (count, 3) wrong positions: among the detector's highest scores, or uniform without a detector."""
        positions = compute_voxel_positions_3xn(view.image.grid)[:, ::STRIDE_VOXELS, ::STRIDE_VOXELS, ::STRIDE_VOXELS]
        min_offset = self.config.min_negative_offset if _has_detectable_size(view) else 0.0
        is_negative = np.linalg.norm(positions, axis=0) >= min_offset
        if detector:
            scores = compute_position_scores(haar, self.boxes, detector, is_negative)
        else:
            scores = np.where(is_negative, self.rng.random(is_negative.shape), 0.0)
        candidates = np.argsort(-scores, axis=None)[: 5 * count]
        return positions.reshape(3, -1).T[self.rng.choice(candidates, count)]

    def _draw_position_samples(self, view: LocalizerExample, detector: StumpEnsemble | None) -> Samples:
        haar = HaarFeatures(view.image.values)
        grid = view.image.grid

        def compute_features(positions: np.ndarray) -> np.ndarray:
            voxels = np.rint(grid.to_index(positions)).astype(int).clip(0, np.array(grid.shape) - 1)
            return haar.compute_at_voxels(voxels, self.boxes)

        positive_count = POSITIVE_SAMPLE_COUNT // 2 if _has_detectable_size(view) else 0
        positives = self._sample_vectors(positive_count, 0, self.config.max_positive_offset)
        negatives = self._sample_negative_positions(view, haar, detector, NEGATIVE_SAMPLE_COUNT // 2)
        return compute_features(positives), compute_features(negatives)

    def _draw_pose_samples(
        self, view: LocalizerExample, steerable: SteerableFeatures, negative_positions: np.ndarray, with_scale: bool
    ) -> Samples:
        """Draw poses around the true one. Without `with_scale`, all have the size of the pyramid level."""
        rng = self.rng
        config = self.config
        is_detectable = _has_detectable_size(view)

        def sample_poses(origins: np.ndarray, degree_range: tuple[float, float], log_scales: np.ndarray) -> Poses:
            axes = view.pose.rotation.T @ self._sample_rotations(len(origins), *degree_range)
            if with_scale:
                size = view.pose.size_mm if is_detectable else 1
                axes = axes * (size * np.exp(log_scales))[:, None, None]
            return origins, axes

        count = POSITIVE_SAMPLE_COUNT if is_detectable else 0
        positive_degrees = (0, config.max_positive_degrees)
        negative_degrees = (config.min_negative_degrees, 40 if with_scale else 70)
        max_offset = config.max_positive_offset * (0.7 if with_scale else 1.3)
        positive_origins = self._sample_vectors(count, 0, max_offset)
        positive_log_scales = rng.uniform(-0.04, 0.04, count)

        random_log_scales = rng.uniform(-0.2, 0.2, len(negative_positions))
        negatives = [sample_poses(negative_positions, (0, MAX_ROTATION_DEGREES), random_log_scales)]
        negatives.append(sample_poses(positive_origins, negative_degrees, positive_log_scales))
        offset_origins = self._sample_vectors(count // 2, 2 * max_offset, 4 * max_offset)
        negatives.append(sample_poses(offset_origins, positive_degrees, positive_log_scales[: count // 2]))
        if with_scale:
            negative_log_scales = rng.choice([-1, 1], count) * rng.uniform(0.1, 0.35, count)
            negatives.append(sample_poses(positive_origins, positive_degrees, negative_log_scales))
        negative_origins, negative_axes = map(np.concatenate, zip(*negatives, strict=True))
        _, positive_axes = sample_poses(positive_origins, positive_degrees, positive_log_scales)
        return (
            steerable.compute_features(positive_origins, positive_axes, self.pattern, self.feature_indices),
            steerable.compute_features(negative_origins, negative_axes, self.pattern, self.feature_indices),
        )

    def _draw_point_samples(self, view: LocalizerExample, steerable: SteerableFeatures, point: np.ndarray) -> Samples:
        step = control_points.SEARCH_STEP
        positive_count = POSITIVE_SAMPLE_COUNT // 2
        positive_offsets = self._sample_vectors(positive_count, 0, 0.8 * step)
        negative_offsets = self._sample_vectors(
            NEGATIVE_SAMPLE_COUNT // 2, 2 * step, 1.6 * control_points.SEARCH_RADIUS, dimension_count=1
        )
        origins = point + view.pose.size_mm * np.vstack([positive_offsets, negative_offsets])
        rotations = self._sample_rotations(len(origins), 0, self.config.max_positive_degrees)
        axes = control_points.PATTERN_RADIUS * view.pose.axes @ rotations
        values = steerable.compute_features(origins, axes, self.pattern, self.feature_indices)
        return values[:positive_count], values[positive_count:]

    def _sample_rotations(self, count: int, min_degrees: float, max_degrees: float) -> np.ndarray:
        vectors = self._sample_vectors(count, np.radians(min_degrees), np.radians(max_degrees))
        return Rotation.from_rotvec(vectors).as_matrix()

    def _sample_vectors(self, count: int, min_length: float, max_length: float, dimension_count: int = 3) -> np.ndarray:
        """Return (count, 3) vectors, uniform in a spherical shell. A lower `dimension_count` favors short ones."""
        powers = self.rng.uniform(min_length**dimension_count, max_length**dimension_count, (count, 1))
        return normalize_vectors(self.rng.normal(size=(count, 3))) * powers ** (1 / dimension_count)


def _has_detectable_size(view: LocalizerExample) -> bool:
    """Whether the heart's size is within one pyramid level of 1. Other views give only negative samples."""
    return 1 / LEVEL_RATIO < view.pose.size_mm < LEVEL_RATIO

"""Marginal space learning (Zheng et al., IEEE TMI 27:1668, 2008): position, then orientation, then scale.

Each stage extends only the best hypotheses of the previous one. Hearts differ fourfold in size between infants and
adults, so the search runs on a pyramid, in one level of which the heart's size is about
`PYRAMID_VOXELS_PER_HEART_SIZE` voxels.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from heartfit.geometry.grid import build_box_grid, compute_grid_corners
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.learning.boosting import StumpEnsemble
from heartfit.learning.haar import STRIDE_VOXELS, HaarFeatures
from heartfit.learning.steerable import SteerableFeatures
from heartfit.whole_heart.atlas.atlas import resample_antialiased
from heartfit.whole_heart.localization.detectors import MarginalSpaceDetectors

# Returns which of the (3, ...) centers are allowed for a heart of a size in mm.
type CenterFilter = Callable[[np.ndarray, float], np.ndarray]

PYRAMID_VOXELS_PER_HEART_SIZE = 16
LEVEL_RATIO = 1.25
PREFILTER_STUMP_COUNT = 50
PREFILTER_CANDIDATE_COUNT = 400
# The numbers of hypotheses that are kept after each stage.
POSITION_COUNT = 100
ORIENTATION_COUNT = 50
AVERAGED_HYPOTHESIS_COUNT = 10
# One peak must not fill the list, because a false positive would then displace the heart.
POSITIONS_PER_PEAK = 7
MAX_ROTATION_DEGREES = 45
ROTATION_STEP_DEGREES = 15
SCALES = 1.07 ** np.arange(-3, 4)
# Hypotheses that are closer than this fraction of the heart's size describe the same heart.
CLUSTER_RADIUS_FRACTION = 0.3
# A voxel and its six neighbors.
NEIGHBOR_OFFSETS = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])

_ZERO_OFFSET = np.zeros((1, 3))
_UNIT_SCALE = np.ones(1)


@dataclass(frozen=True, eq=False)
class HeartPose:
    """The similarity transform of a heart.

    Attributes:
        center: (3,) in mm.
        size_mm: The edge length of a cube with the heart's volume.
        rotation: (3, 3) matrix that rotates an atlas's axes to the heart's.
    """

    center: np.ndarray
    size_mm: float
    rotation: np.ndarray

    @property
    def axes(self) -> np.ndarray:
        """(3, 3) the atlas's rotated axes, one per row, each `size_mm` long."""
        return self.rotation.T * self.size_mm


@dataclass(frozen=True, eq=False)
class PoseHypotheses:
    """N scored poses.

    Attributes:
        levels: (N,) index of the pyramid level from which each pose's features are read.
        centers: (N, 3) in mm.
        sizes_mm: (N,) heart sizes.
        rotation_vectors: (N, 3) in radians.
        scores: (N,) log-odds of the latest stage.
    """

    levels: np.ndarray
    centers: np.ndarray
    sizes_mm: np.ndarray
    rotation_vectors: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, indices: np.ndarray) -> "PoseHypotheses":
        return PoseHypotheses(
            levels=self.levels[indices],
            centers=self.centers[indices],
            sizes_mm=self.sizes_mm[indices],
            rotation_vectors=self.rotation_vectors[indices],
            scores=self.scores[indices],
        )

    @property
    def axes(self) -> np.ndarray:
        """(N, 3, 3) the `HeartPose.axes` of each pose."""
        return Rotation.from_rotvec(self.rotation_vectors).as_matrix().swapaxes(1, 2) * self.sizes_mm[:, None, None]

    def select_best(self, count: int) -> "PoseHypotheses":
        """Return the `count` poses with the highest scores, best first."""
        return self[np.argsort(-self.scores, kind="stable")[:count]]

    def expand_with_offsets(
        self,
        rotation_vectors: np.ndarray = _ZERO_OFFSET,
        scales: np.ndarray = _UNIT_SCALE,
        translations_voxels: np.ndarray = _ZERO_OFFSET,
    ) -> "PoseHypotheses":
        """Return every pose with every combination of the offsets. Translations are in voxels of the pose's level."""
        counts = (len(self), len(rotation_vectors), len(scales), len(translations_voxels))
        pose_indices, rotation_indices, scale_indices, translation_indices = np.indices(counts).reshape(4, -1)
        poses = self[pose_indices]
        translations_mm = (
            translations_voxels[translation_indices] * poses.sizes_mm[:, None] / PYRAMID_VOXELS_PER_HEART_SIZE
        )
        return replace(
            poses,
            centers=poses.centers + translations_mm,
            sizes_mm=poses.sizes_mm * scales[scale_indices],
            rotation_vectors=poses.rotation_vectors + rotation_vectors[rotation_indices],
        )


def detect_poses(
    detectors: MarginalSpaceDetectors, image: Volume, size_range_mm: tuple[float, float], allows_centers: CenterFilter
) -> list[HeartPose]:
    """Return the distinct poses of hearts in a normalized image, best first."""
    min_size_mm, max_size_mm = size_range_mm
    exponents = np.arange(0.3, np.log(max_size_mm / min_size_mm) / np.log(LEVEL_RATIO) + 0.5)
    pyramid = [build_pyramid_level(image, size_mm) for size_mm in max_size_mm / LEVEL_RATIO**exponents]
    hypotheses = _detect_positions(detectors, pyramid, allows_centers).select_best(POSITION_COUNT)
    if not hypotheses:
        return []
    features_by_level = {
        level: SteerableFeatures(pyramid[level].values, pyramid[level].grid) for level in np.unique(hypotheses.levels)
    }

    def score_poses(classifier: StumpEnsemble, poses: PoseHypotheses) -> PoseHypotheses:
        scores = poses.scores.copy()
        axes = poses.axes
        for level, features in features_by_level.items():
            in_level = poses.levels == level
            scores[in_level] = detectors.compute_log_odds(classifier, features, poses.centers[in_level], axes[in_level])
        return replace(poses, scores=scores)

    hypotheses = hypotheses.expand_with_offsets(rotation_vectors=build_rotation_candidates())
    hypotheses = score_poses(detectors.orientation, hypotheses).select_best(ORIENTATION_COUNT)
    hypotheses = hypotheses.expand_with_offsets(scales=SCALES, translations_voxels=NEIGHBOR_OFFSETS)
    return _average_clusters(score_poses(detectors.scale, hypotheses))


def build_pyramid_level(image: Volume, size_mm: float) -> Volume:
    """Resample the image for hearts of `size_mm`, along the LPS axes, because Haar features cannot rotate."""
    corners = compute_grid_corners(image.grid)
    grid = build_box_grid(corners.min(axis=0), corners.max(axis=0), size_mm / PYRAMID_VOXELS_PER_HEART_SIZE)
    return Volume(resample_antialiased(image, grid), grid)


def build_rotation_candidates() -> np.ndarray:
    """Return (N, 3) rotation vectors in radians, on a regular grid up to `MAX_ROTATION_DEGREES`."""
    angles = range(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES + 1, ROTATION_STEP_DEGREES)
    vectors = np.array(list(itertools.product(angles, repeat=3)))
    return np.radians(vectors[np.linalg.norm(vectors, axis=1) <= MAX_ROTATION_DEGREES])


def compute_position_scores(
    features: HaarFeatures, boxes: np.ndarray, classifier: StumpEnsemble, allowed_mask: np.ndarray
) -> np.ndarray:
    """Return the position classifier's log-odds at every `STRIDE_VOXELS`-th voxel, shaped like `allowed_mask`.

    The first stumps select `PREFILTER_CANDIDATE_COUNT` allowed positions. All others score minus infinity.
    """
    prefilter_boxes = boxes[classifier.features[:PREFILTER_STUMP_COUNT]]
    stumps = zip(prefilter_boxes, classifier.thresholds, classifier.votes, strict=False)
    prefilter_scores = np.asarray(
        sum((features.compute_feature_map(box_pair) > threshold) * vote for box_pair, threshold, vote in stumps)
    )
    min_score = np.sort(prefilter_scores[allowed_mask], axis=None)[-PREFILTER_CANDIDATE_COUNT:].min(initial=np.inf)
    candidates = np.nonzero(allowed_mask & (prefilter_scores >= min_score))
    values = features.compute_at_voxels(STRIDE_VOXELS * np.transpose(candidates), boxes[classifier.features])
    scores = np.full(prefilter_scores.shape, -np.inf, np.float32)
    scores[candidates] = classifier.predict_log_odds(values)
    return scores


def _detect_positions(
    detectors: MarginalSpaceDetectors, pyramid: Sequence[Volume], allows_centers: CenterFilter
) -> PoseHypotheses:
    """Return the best local maxima of the position classifier, each with its six neighbors."""
    rows = []
    for level_index, level in enumerate(pyramid):
        size_mm = PYRAMID_VOXELS_PER_HEART_SIZE * float(level.grid.spacing[0])
        points = compute_voxel_positions_3xn(level.grid)[:, ::STRIDE_VOXELS, ::STRIDE_VOXELS, ::STRIDE_VOXELS]
        scores = compute_position_scores(
            HaarFeatures(level.values), detectors.boxes, detectors.position, allows_centers(points, size_mm)
        )
        is_peak = (scores == ndimage.maximum_filter(scores, 3)) & np.isfinite(scores)
        rows.append(np.column_stack(np.broadcast_arrays(level_index, *points[:, is_peak], size_mm, scores[is_peak])))
    table = np.concatenate(rows)
    peaks = PoseHypotheses(
        levels=table[:, 0].astype(int),
        centers=table[:, 1:4],
        sizes_mm=table[:, 4],
        rotation_vectors=np.zeros((len(table), 3)),
        scores=table[:, 5],
    )
    best_peaks = peaks.select_best(POSITION_COUNT // POSITIONS_PER_PEAK)
    return best_peaks.expand_with_offsets(translations_voxels=NEIGHBOR_OFFSETS)


def _average_clusters(hypotheses: PoseHypotheses) -> list[HeartPose]:
    """Cluster the hypotheses greedily by position, and return the mean of each cluster's best ones."""
    poses = []
    while hypotheses:
        best = hypotheses.select_best(1)
        distances_mm = np.linalg.norm(hypotheses.centers - best.centers, axis=1)
        in_cluster = distances_mm < CLUSTER_RADIUS_FRACTION * best.sizes_mm
        cluster = hypotheses[in_cluster].select_best(AVERAGED_HYPOTHESIS_COUNT)
        hypotheses = hypotheses[~in_cluster]
        rotation = Rotation.from_rotvec(cluster.rotation_vectors.mean(axis=0)).as_matrix()
        poses.append(HeartPose(cluster.centers.mean(axis=0), float(cluster.sizes_mm.mean()), rotation))
    return poses

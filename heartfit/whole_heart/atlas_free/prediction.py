"""Runs an atlas-free network on a window of the scan, and corrects the heart's pose by its labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, build_aligned_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.learning.unet import BLOCK_SIZE, Weights, count_levels, predict_probabilities
from heartfit.options import Modality
from heartfit.parallel import map_in_threads
from heartfit.whole_heart.atlas_free.window import (
    CHAMBER_CLASSES,
    COARSE_VOXELS_PER_SIZE,
    OUTSIDE_INTENSITY,
    WINDOW_OFFSET,
    HeartPose,
)
from heartfit.whole_heart.labeling.network import scale_network_input
from heartfit.whole_heart.localization.cropping import PADDING_HU
from heartfit.whole_heart.normalization import normalize_intensities

# In heart sizes: the half-width of a coarse window, and the radius within which intensities are those of the heart.
WINDOW_RADIUS = 1.42
HEART_RADIUS = 0.7
MAX_PASS_COUNT = 3
# Multiples of the resolution for which the network was trained, in ascending order.
ENSEMBLE_SCALES = (0.95, 1.05, 1.15)
# The network tolerates these errors of a pose: of its center in heart sizes, and of the logarithm of its size.
CENTER_TOLERANCE = 0.2
LOG_SIZE_TOLERANCE = 0.12
# A pass in which the chambers have less than this fraction of the expected volume has found no heart.
MIN_VOLUME_FRACTION = 0.1
# Relative to the largest connected component of all classes together.
MIN_COMPONENT_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class CoarsePrediction:
    """The coarse network's output.

    Attributes:
        probabilities: (1 + classes, *shape) float32, with the background first.
    """

    probabilities: Volume

    @cached_property
    def classes(self) -> Volume:
        """The uint8 most probable classes, without the components that lie apart from the heart."""
        classes = self.probabilities.values.argmax(axis=0).astype(np.uint8)
        components, _ = ndimage.label(classes, np.ones((3, 3, 3)))
        sizes = np.bincount(components[components > 0], minlength=components.max() + 1)
        classes[sizes[components] < MIN_COMPONENT_FRACTION * sizes.max()] = 0
        return Volume(classes, self.probabilities.grid)

    @cached_property
    def pose(self) -> HeartPose:
        """The pose of the labeled chambers."""
        return HeartPose.from_classes(self.classes)

    @cached_property
    def heart_points(self) -> np.ndarray:
        """(N, 3) positions of the labeled voxels."""
        return self.classes.grid.to_world(np.argwhere(self.classes.values))

    @cached_property
    def confidences(self) -> np.ndarray:
        """(1 + classes,) the Dice coefficient that each class expects, if its probabilities are right."""
        classes = self.classes.values.ravel()
        probabilities = self.probabilities.values.reshape(-1, len(classes))
        class_count = len(probabilities)
        overlaps = np.bincount(classes, probabilities[classes, np.arange(len(classes))], class_count)
        return 2 * overlaps / (np.bincount(classes, minlength=class_count) + probabilities.sum(axis=1) + 1e-6)

    @property
    def chamber_confidence(self) -> float:
        """The mean of `confidences` over the voxels of the four chambers."""
        classes = self.classes.values
        return float(self.confidences[classes[np.isin(classes, CHAMBER_CLASSES)]].mean())

    def sample_nearest_classes(self, grid: Grid) -> np.ndarray:
        """Return `classes` on any grid, which is faster than `sample_classes` and less smooth."""
        return self.classes.sample_nearest_3xn(compute_voxel_positions_3xn(grid))

    def sample_classes(self, grid: Grid) -> np.ndarray:
        """Return the most probable classes on a grid that is parallel to the scan's, within reach of `classes`."""
        is_near_heart = ndimage.maximum_filter(self.classes.values > 0, 3)
        probabilities = self.probabilities.values * is_near_heart
        probabilities[0] = self.probabilities.values[0] + ~is_near_heart
        return Volume(probabilities, self.classes.grid).resample(grid).values.argmax(axis=0).astype(np.uint8)


def predict_coarse_classes(
    weights: Weights, scan: Volume, modality: Modality, pose: HeartPose
) -> CoarsePrediction | None:
    """Label a scan of stored intensities around `pose`, and again while the labels contradict that pose.

    Returns:
        The last prediction; None if it shows next to no chambers.
    """
    for _ in range(MAX_PASS_COUNT):
        window = _extract_window(scan, modality, pose, COARSE_VOXELS_PER_SIZE)
        prediction = _create_prediction(Volume(_predict_window(weights, window.values), window.grid))
        if prediction is None:
            return None
        center_error = np.linalg.norm(prediction.pose.center - pose.center) / pose.size_mm
        if center_error < CENTER_TOLERANCE and abs(np.log(prediction.pose.size_mm / pose.size_mm)) < LOG_SIZE_TOLERANCE:
            break
        pose = prediction.pose
    return prediction


def predict_ensemble(weights: Weights, scan: Volume, modality: Modality, pose: HeartPose) -> CoarsePrediction | None:
    """Average the predictions for the window at several scales and for its mirror image, on the finest one's grid."""

    def predict_at_scale(scale: float) -> Volume:
        window = _extract_window(scan, modality, pose, scale * COARSE_VOXELS_PER_SIZE)
        mirrored = _predict_window(weights, window.values[::-1])[:, ::-1]
        return Volume((_predict_window(weights, window.values) + mirrored) / 2, window.grid)

    *coarser, finest = map_in_threads(predict_at_scale, ENSEMBLE_SCALES)
    probabilities = np.mean([finest.values, *(volume.resample(finest.grid).values for volume in coarser)], axis=0)
    return _create_prediction(Volume(probabilities, finest.grid))


def _create_prediction(probabilities: Volume) -> CoarsePrediction | None:
    prediction = CoarsePrediction(probabilities)
    chamber_count = np.isin(prediction.classes.values, CHAMBER_CLASSES).sum()
    return prediction if chamber_count >= MIN_VOLUME_FRACTION * COARSE_VOXELS_PER_SIZE**3 else None


def _predict_window(weights: Weights, image: np.ndarray) -> np.ndarray:
    """Return (1 + classes, *shape) probabilities for normalized intensities of any shape."""
    size_multiple = BLOCK_SIZE * 2 ** (count_levels(weights) - 1)
    margins = [-size % size_multiple for size in image.shape]
    padding = [(margin // 2, margin - margin // 2) for margin in margins]
    padded = np.pad(image, padding, constant_values=OUTSIDE_INTENSITY)
    box = [slice(before, before + size) for (before, _), size in zip(padding, image.shape, strict=True)]
    probabilities = predict_probabilities(weights, scale_network_input(padded))[:, *box]
    is_outside = image < 0
    probabilities[:, is_outside] = 0
    probabilities[0, is_outside] = 1
    return probabilities


def _extract_window(scan: Volume, modality: Modality, pose: HeartPose, voxels_per_size: float) -> Volume:
    """Return the normalized part of the window that the scan covers, on the scan's axes in the order nearest to LPS."""
    spacing_mm = pose.size_mm / voxels_per_size
    axes = build_aligned_grid(scan.grid, spacing_mm).steps / spacing_mm
    face_centers = pose.center + pose.size_mm * (WINDOW_OFFSET + WINDOW_RADIUS * np.vstack([axes, -axes]))
    window = scan.resample(build_aligned_grid(scan.grid, spacing_mm, face_centers))
    is_covered = window.values >= PADDING_HU if modality == Modality.CT else np.ones(window.grid.shape, bool)
    offsets = compute_voxel_positions_3xn(window.grid) - pose.center.reshape(3, 1, 1, 1)
    is_heart = is_covered & (np.linalg.norm(offsets, axis=0) < HEART_RADIUS * pose.size_mm)
    normalized = normalize_intensities(window, modality, window.values[is_heart])
    normalized.values[~is_covered] = OUTSIDE_INTENSITY
    return normalized

"""Steerable features (Zheng et al., IEEE TMI 27:1668, 2008): the sampling pattern is transformed, not the image.

The paper also uses powers and logarithms of each value. They are omitted, because a threshold on a monotonic
function of a value is equivalent to a threshold on the value.
"""

import numpy as np
from scipy import ndimage

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.image.intensity import MAX_NORMALIZED_INTENSITY

QUANTIZATION_LEVELS = 64
# At each point of a pattern: the intensity, the gradient magnitude, and the gradient along the frame's three axes.
FEATURES_PER_POINT = 5
_SCALAR_FEATURE_COUNT = 2
# Gradient magnitudes saturate at 1. A gradient of this much per voxel is mapped to 0.71.
GRADIENT_SATURATION = 0.08
_VALUES_PER_CHUNK = 40_000


class SteerableFeatures:
    """The features of a 3D image on cubic voxels, with intensities from about 0 to 1.

    Outside the image, the edge values are repeated.
    """

    def __init__(self, image: np.ndarray, grid: Grid) -> None:
        self.grid = grid
        image = image.astype(np.float32, copy=False)
        gradient = np.array([ndimage.correlate1d(image, [-0.5, 0, 0.5], axis) for axis in range(3)])
        squared_magnitude = (gradient**2).sum(axis=0)
        gradient_scale = 1 / np.sqrt(squared_magnitude + GRADIENT_SATURATION**2)
        intensity = np.clip(image / MAX_NORMALIZED_INTENSITY, 0, 1)
        magnitude = np.sqrt(squared_magnitude) * gradient_scale
        self._scalar_maps = np.array([intensity, magnitude]).reshape(_SCALAR_FEATURE_COUNT, -1)
        self._gradient = (gradient * gradient_scale).reshape(3, -1)

    def compute_features(
        self, origins: np.ndarray, frames: np.ndarray, pattern: np.ndarray, feature_indices: np.ndarray
    ) -> np.ndarray:
        """Sample a pattern at N poses, from the nearest voxels.

        Args:
            origins: (N, 3) LPS positions.
            frames: (N, 3, 3), with one axis in each row. Point p of pose i lies at `origins[i] + p @ frames[i]`.
            pattern: (P, 3) sample points.
            feature_indices: `FEATURES_PER_POINT * point + type`, as (F,) for all poses or (N, F) for each.

        Returns:
            (N, F) uint8 values below `QUANTIZATION_LEVELS`.
        """
        feature_indices = np.atleast_2d(feature_indices).astype(np.intp)
        feature_count = feature_indices.shape[1]
        quantized = np.empty((len(origins), feature_count), np.uint8)
        poses_per_chunk = max(1, _VALUES_PER_CHUNK // feature_count)
        for start in range(0, len(origins), poses_per_chunk):
            chunk = slice(start, start + poses_per_chunk)
            chunk_features = feature_indices if len(feature_indices) == 1 else feature_indices[chunk]
            point_indices, feature_types = np.divmod(chunk_features, FEATURES_PER_POINT)
            values = self._sample_values(origins[chunk], frames[chunk], pattern[point_indices], feature_types)
            quantized[chunk] = values * (QUANTIZATION_LEVELS - 1) + 0.5
        return quantized

    def _sample_values(
        self, origins: np.ndarray, frames: np.ndarray, offsets: np.ndarray, feature_types: np.ndarray
    ) -> np.ndarray:
        """Return (N, F) values from 0 to 1, for `offsets` (N or 1, F, 3) and `feature_types` (N or 1, F)."""
        frames = (frames @ np.linalg.inv(self.grid.steps)).astype(np.float32)
        indices = frames.swapaxes(1, 2) @ offsets.swapaxes(1, 2).astype(np.float32)
        indices += self.grid.to_index(origins).astype(np.float32)[..., None] + 0.5
        i, j, k = (indices[:, axis].clip(0, size - 1).astype(np.int32) for axis, size in enumerate(self.grid.shape))
        flat_indices = ((i * self.grid.shape[1] + j) * self.grid.shape[2] + k).astype(np.intp)

        frame_axis_indices = 3 * np.arange(len(frames))[:, None] + np.maximum(feature_types - _SCALAR_FEATURE_COUNT, 0)
        frame_axes = normalize_vectors(frames).reshape(-1, 3).T
        derivatives = sum(
            self._gradient[axis].take(flat_indices) * frame_axes[axis].take(frame_axis_indices) for axis in range(3)
        )
        map_indices = np.minimum(feature_types, _SCALAR_FEATURE_COUNT - 1)
        scalars = self._scalar_maps.take(map_indices * self._scalar_maps.shape[1] + flat_indices)
        return np.where(feature_types < _SCALAR_FEATURE_COUNT, scalars, (1 + derivatives) / 2)

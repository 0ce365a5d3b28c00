"""Haar-like features (Viola and Jones, 2001): the difference between the mean intensities of two boxes."""

import numpy as np
from scipy import ndimage

from heartfit.image.intensity import MAX_NORMALIZED_INTENSITY
from heartfit.learning.steerable import QUANTIZATION_LEVELS

# The box of size 0 has a constant value, so that a feature can also be the mean intensity of one box.
BOX_SIZES_VOXELS = (0, 1, 3, 5, 9)
MAX_OFFSET_VOXELS = 18
STRIDE_VOXELS = 2
_OFFSET_SIGMA_VOXELS = MAX_OFFSET_VOXELS / 2.5


def sample_box_pairs(feature_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw random features.

    Returns:
        (feature_count, 2, 4) int8. Each of a feature's two boxes has an index into `BOX_SIZES_VOXELS`, then its
        offset in voxels from the voxel that is classified.
    """
    size_indices = rng.integers([1, 0], len(BOX_SIZES_VOXELS), (feature_count, 2))
    first = rng.normal(0, _OFFSET_SIGMA_VOXELS, (feature_count, 3))
    second = first + rng.normal(0, 1, (feature_count, 3)) * rng.uniform(1, _OFFSET_SIGMA_VOXELS, (feature_count, 1))
    offsets = np.rint(np.stack([first, second], axis=1)).clip(-MAX_OFFSET_VOXELS, MAX_OFFSET_VOXELS)
    return np.concatenate([size_indices[..., None], offsets], axis=2).astype(np.int8)


class HaarFeatures:
    """The features of a 3D image with intensities from about 0 to 1. Outside it, the edge values are repeated."""

    def __init__(self, image: np.ndarray) -> None:
        self.shape = image.shape
        scaled = image * np.float32(QUANTIZATION_LEVELS / MAX_NORMALIZED_INTENSITY)
        constant = np.full_like(scaled, QUANTIZATION_LEVELS // 2)
        means = [ndimage.uniform_filter(scaled, size, mode="nearest") for size in BOX_SIZES_VOXELS[1:]]
        quantized = np.clip([constant, *means], 0, QUANTIZATION_LEVELS - 1).astype(np.uint8)
        margin = (MAX_OFFSET_VOXELS, MAX_OFFSET_VOXELS)
        self._box_means = np.pad(quantized, [(0, 0), margin, margin, margin], "edge")

    def compute_at_voxels(self, voxel_indices: np.ndarray, box_pairs: np.ndarray) -> np.ndarray:
        """Return (N, F) uint8 values at integer `voxel_indices` (N, 3), for the features `box_pairs` (F, 2, 4)."""
        strides = np.array(self._box_means.strides)
        flat_indices = ((voxel_indices + MAX_OFFSET_VOXELS) @ strides[1:])[:, None]
        first = self._box_means.take(flat_indices + box_pairs[:, 0] @ strides)
        second = self._box_means.take(flat_indices + box_pairs[:, 1] @ strides)
        return first + QUANTIZATION_LEVELS - second

    def compute_feature_map(self, box_pair: np.ndarray) -> np.ndarray:
        """Return the uint8 values of one feature (2, 4) at every `STRIDE_VOXELS`-th voxel along each axis."""
        first, second = (self._get_box_mean_map(size_index, offsets) for size_index, *offsets in box_pair.tolist())
        return first + QUANTIZATION_LEVELS - second

    def _get_box_mean_map(self, size_index: int, offsets: list[int]) -> np.ndarray:
        starts = [offset + MAX_OFFSET_VOXELS for offset in offsets]
        box = tuple(slice(start, start + size, STRIDE_VOXELS) for start, size in zip(starts, self.shape, strict=True))
        return self._box_means[size_index][box]

"""Label fusion: majority vote, patch-based (Coupé et al., 2011) and joint (Wang et al., IEEE TPAMI 35:611, 2013)."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from heartfit.image.filters import apply_gaussian_filter
from heartfit.options import FusionRule
from heartfit.parallel import map_in_threads

# Patches are normalized over a wider window than they are compared in, which keeps blood distinct from muscle.
NORMALIZATION_WINDOW_RATIO = 3.0
VARIANCE_FLOOR = 0.01
JOINT_RIDGE = 0.1
JOINT_POWER = 2
MIN_PATCH_DISTANCE = 0.01
# The weight of an atlas at a voxel outside its image. Such an atlas decides a voxel only if no atlas covers it.
UNCOVERED_WEIGHT = 1e-3
# A voxel and its six neighbors.
SEARCH_OFFSETS = tuple(offset for offset in itertools.product((-1, 0, 1), repeat=3) if np.abs(offset).sum() <= 1)

# Pairs of a channel index and a weight, both with one entry per disputed voxel.
type Votes = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class WarpedAtlas:
    """One atlas resampled on the target's grid.

    Attributes:
        image: Normalized intensities.
        labels: uint8 channel indices.
        coverage_mask: The voxels that lie inside the atlas's own image.
    """

    image: np.ndarray
    labels: np.ndarray
    coverage_mask: np.ndarray


def fuse_labels(
    image: np.ndarray, atlases: Sequence[WarpedAtlas], channel_count: int, rule: FusionRule, patch_voxels: float
) -> np.ndarray:
    """Combine the labels of several atlases. Only the voxels at which they disagree are weighted.

    Args:
        image: The target's normalized intensities.
        atlases: The atlases on the grid of `image`.
        channel_count: The number of channels, including the background.
        rule: How the atlases are weighted.
        patch_voxels: The Gaussian sigma of the patches that are compared.

    Returns:
        (channel_count, *image.shape) float32 probabilities, which sum to 1 at each voxel.
    """
    labels = np.array([atlas.labels for atlas in atlases])
    disputed_indices = np.flatnonzero((labels != labels[0]).any(axis=0))
    disputed_count = len(disputed_indices)
    probabilities = (labels[0] == np.arange(channel_count, dtype=np.uint8).reshape(-1, 1, 1, 1)).astype(np.float32)
    if not disputed_count:
        return probabilities

    totals = np.zeros((channel_count, disputed_count), np.float32)
    columns = np.arange(disputed_count)
    for channels, weights in _VOTE_GENERATORS[rule](image, atlases, disputed_indices, patch_voxels):
        totals.reshape(-1)[channels.astype(np.intp) * disputed_count + columns] += weights
    totals = np.maximum(totals, 0)
    probabilities.reshape(channel_count, -1)[:, disputed_indices] = totals / totals.sum(axis=0)
    return probabilities


def _generate_majority_votes(
    image: np.ndarray, atlases: Sequence[WarpedAtlas], voxel_indices: np.ndarray, patch_voxels: float
) -> Votes:
    for atlas in atlases:
        yield atlas.labels.take(voxel_indices), _compute_coverage_weights(atlas, voxel_indices)


def _generate_patch_votes(
    image: np.ndarray, atlases: Sequence[WarpedAtlas], voxel_indices: np.ndarray, patch_voxels: float
) -> Votes:
    """Weight each atlas voxel within `SEARCH_OFFSETS` by its patch distance, relative to the smallest of all."""
    image = _standardize_locally(image, patch_voxels)
    shifted_boxes = [
        tuple(slice(1 + shift, 1 + shift + size) for shift, size in zip(offset, image.shape, strict=True))
        for offset in SEARCH_OFFSETS
    ]

    def compare_patches(atlas: WarpedAtlas) -> tuple[np.ndarray, np.ndarray]:
        padded_image = np.pad(_standardize_locally(atlas.image, patch_voxels), 1, "edge")
        padded_labels = np.pad(atlas.labels, 1, "edge")
        distances = [
            apply_gaussian_filter(np.square(image - padded_image[box]), patch_voxels).take(voxel_indices)
            for box in shifted_boxes
        ]
        return np.array(distances), np.array([padded_labels[box].take(voxel_indices) for box in shifted_boxes])

    comparisons = map_in_threads(compare_patches, atlases)
    min_distances = np.min([distances.min(axis=0) for distances, _ in comparisons], axis=0)
    bandwidths = (min_distances + MIN_PATCH_DISTANCE) / 2
    for atlas, (distances, labels) in zip(atlases, comparisons, strict=True):
        weights = _compute_coverage_weights(atlas, voxel_indices) * np.exp(-distances / bandwidths)
        yield from zip(labels, weights, strict=True)


def _generate_joint_votes(
    image: np.ndarray, atlases: Sequence[WarpedAtlas], voxel_indices: np.ndarray, patch_voxels: float
) -> Votes:
    """Weight the atlases by the inverse of their error dependency matrix, which discounts correlated errors."""
    image = _standardize_locally(image, patch_voxels)
    errors = [np.abs(image - _standardize_locally(atlas.image, patch_voxels)) for atlas in atlases]
    atlas_count = len(atlases)
    dependencies = np.empty((len(voxel_indices), atlas_count, atlas_count), np.float32)
    for row, column in itertools.combinations_with_replacement(range(atlas_count), 2):
        products = apply_gaussian_filter(errors[row] * errors[column], patch_voxels).take(voxel_indices)
        dependencies[:, row, column] = dependencies[:, column, row] = products**JOINT_POWER
    coverage_weights = np.array([_compute_coverage_weights(atlas, voxel_indices) for atlas in atlases])
    diagonal = range(atlas_count)
    dependencies[:, diagonal, diagonal] += JOINT_RIDGE + (1 / coverage_weights.T - 1)
    weights = np.linalg.solve(dependencies, np.ones((len(voxel_indices), atlas_count, 1), np.float32))[..., 0]
    for atlas, atlas_weights in zip(atlases, weights.T, strict=True):
        yield atlas.labels.take(voxel_indices), atlas_weights


def _compute_coverage_weights(atlas: WarpedAtlas, voxel_indices: np.ndarray) -> np.ndarray:
    return np.where(atlas.coverage_mask.take(voxel_indices), np.float32(1), np.float32(UNCOVERED_WEIGHT))


def _standardize_locally(image: np.ndarray, patch_voxels: float) -> np.ndarray:
    """Subtract the local mean, and divide by the local standard deviation."""
    sigma_voxels = NORMALIZATION_WINDOW_RATIO * patch_voxels
    centered = image - apply_gaussian_filter(image, sigma_voxels)
    return centered / np.sqrt(apply_gaussian_filter(centered**2, sigma_voxels) + VARIANCE_FLOOR)


_VOTE_GENERATORS = {
    FusionRule.VOTE: _generate_majority_votes,
    FusionRule.PATCH: _generate_patch_votes,
    FusionRule.JOINT: _generate_joint_votes,
}

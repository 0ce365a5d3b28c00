"""Inference for a compact 2D or 3D U-Net (Ronneberger et al., MICCAI 2015), with numpy alone.

The input is rearranged by space-to-depth: each block of two pixels along every axis becomes channels. The output
is rearranged back. The first and last layers then work at half resolution, where they need far fewer operations
and form larger matrix products. Feature maps have their channels on the last axis.
"""

import weakref
from collections.abc import Mapping

import numpy as np

from heartfit.learning.winograd import convolve_tiles, transform_kernel
from heartfit.parallel import map_in_threads

BLOCK_SIZE = 2
# The sides of a slice must be multiples of this, because the short-axis networks have four levels.
SIZE_MULTIPLE = BLOCK_SIZE * 2**3
# A constant, so that rounding does not depend on the number of cores.
SLICES_PER_BATCH = 3
# The output layer runs on slabs of this many blocks, which stay in the processor's cache.
BLOCKS_PER_SLAB = 4

# Arrays by name: `<layer>.kernel` and `<layer>.bias`.
type Weights = Mapping[str, np.ndarray]

# By the `id` of the kernel. Weights are never changed in place.
_transformed_kernels: dict[int, np.ndarray] = {}


def count_levels(weights: Weights) -> int:
    """Return the number of resolution levels of a network."""
    level_count = 0
    while f"down{level_count}a.bias" in weights:
        level_count += 1
    return level_count


def predict_slices(weights: Weights, images: np.ndarray) -> np.ndarray:
    """Return class probabilities (slices, rows, columns, classes) for images (slices, rows, columns).

    The numbers of rows and columns must be multiples of `SIZE_MULTIPLE`.
    """

    def predict_batch(start: int) -> list[np.ndarray]:
        batch = images[start : start + SLICES_PER_BATCH].astype(np.float32)
        features = np.stack([_apply_space_to_depth(image) for image in batch], axis=2)
        features = _compute_features(weights, features, dimension_count=2)
        return [
            _apply_depth_to_space(_classify_blocks(weights, features[:, :, index]), image.shape)
            for index, image in enumerate(batch)
        ]

    batches = map_in_threads(predict_batch, range(0, len(images), SLICES_PER_BATCH))
    return np.moveaxis(np.stack([probabilities for batch in batches for probabilities in batch]), 1, -1)


def predict_probabilities(weights: Weights, image: np.ndarray, context: np.ndarray | None = None) -> np.ndarray:
    """Run the network on one slice or volume.

    Args:
        weights: The network.
        image: 2D or 3D float32 intensities.
        context: (*blocks, channels) additional input channels, at half the image's resolution.

    Returns:
        (classes, *image.shape) float32 probabilities.
    """
    features = _apply_space_to_depth(image)
    if context is not None:
        features = np.concatenate([features, context], axis=-1)
    if image.ndim == 2:
        features = _compute_features(weights, features[:, :, None], image.ndim)[:, :, 0]
    else:
        features = _compute_features(weights, features, image.ndim)

    def classify_slab(start: int) -> np.ndarray:
        slab = features[start : start + BLOCKS_PER_SLAB]
        return _apply_depth_to_space(_classify_blocks(weights, slab), (BLOCK_SIZE * len(slab), *image.shape[1:]))

    return np.concatenate(map_in_threads(classify_slab, range(0, len(features), BLOCKS_PER_SLAB)), axis=1)


def get_space_to_depth_axes(dimension_count: int) -> tuple[int, ...]:
    """Return the permutation from axes (block, offset, block, offset, ...) to (*blocks, *offsets)."""
    return (*range(0, 2 * dimension_count, 2), *range(1, 2 * dimension_count, 2))


def _compute_features(weights: Weights, features: np.ndarray, dimension_count: int) -> np.ndarray:
    """Apply the hidden layers to 4D `features`, whose first `dimension_count` axes are spatial."""
    level_count = count_levels(weights)

    def convolve_with_relu(layer_name: str, features: np.ndarray) -> np.ndarray:
        features = _convolve_layer(weights, layer_name, features)
        # numpy's maximum is three times faster with an array than with a scalar.
        return np.maximum(features, np.zeros(features.shape[1:], np.float32), out=features)

    skip_connections = []
    for level in range(level_count):
        if level > 0:
            skip_connections.append(features)
            features = _apply_max_pooling(features, dimension_count)
        features = convolve_with_relu(f"down{level}a", features)
        features = convolve_with_relu(f"down{level}b", features)
    for level in reversed(range(level_count - 1)):
        features = _convolve_layer(weights, f"narrow{level}", features)
        features = _add_upsampled(skip_connections[level], features, dimension_count)
        features = convolve_with_relu(f"up{level}", features)
    return convolve_with_relu("last", features)


def _apply_space_to_depth(image: np.ndarray) -> np.ndarray:
    block_counts = [size // BLOCK_SIZE for size in image.shape]
    split_shape = [size for block_count in block_counts for size in (block_count, BLOCK_SIZE)]
    return image.reshape(split_shape).transpose(get_space_to_depth_axes(image.ndim)).reshape(*block_counts, -1)


def _apply_depth_to_space(blocks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Rearrange (classes, *offsets, *blocks) as (classes, *shape)."""
    output = np.empty((len(blocks), *shape), np.float32)
    for offsets in np.ndindex(*[BLOCK_SIZE] * len(shape)):
        output[:, *(slice(offset, None, BLOCK_SIZE) for offset in offsets)] = blocks[:, *offsets]
    return output


def _classify_blocks(weights: Weights, features: np.ndarray) -> np.ndarray:
    """Apply the output layer and a softmax. Returns (classes, *offsets, *blocks)."""
    *block_counts, channel_count = features.shape
    kernel = weights["scores.kernel"].reshape(channel_count, -1)
    logits = kernel.T @ features.reshape(-1, channel_count).T
    logits += weights["scores.bias"][:, None]
    logits = logits.reshape(-1, *[BLOCK_SIZE] * len(block_counts), *block_counts)
    logits -= logits.max(axis=0)
    probabilities = np.exp(logits, out=logits)
    probabilities /= probabilities.sum(axis=0)
    return probabilities


def _apply_max_pooling(features: np.ndarray, dimension_count: int) -> np.ndarray:
    for axis in range(dimension_count):
        leading = (slice(None),) * axis
        features = np.maximum(features[*leading, 0::2], features[*leading, 1::2])
    return features


def _add_upsampled(features: np.ndarray, coarse_features: np.ndarray, dimension_count: int) -> np.ndarray:
    """Add `coarse_features`, upsampled by repetition, to `features` in place."""
    for offsets in np.ndindex(*[2] * dimension_count):
        features[*(slice(offset, None, 2) for offset in offsets)] += coarse_features
    return features


def _convolve_layer(weights: Weights, layer_name: str, features: np.ndarray) -> np.ndarray:
    """Convolve a batch (rows, columns, images, in) or a volume (rows, columns, planes, in), zero-padded."""
    kernel, bias = weights[f"{layer_name}.kernel"], weights[f"{layer_name}.bias"]
    if len(kernel) == 1:
        output = features.reshape(-1, features.shape[-1]) @ kernel.reshape(-1, len(bias))
        output = output.reshape(*features.shape[:-1], -1)
        output += bias
        return output
    return convolve_tiles(features, _get_transformed_kernel(kernel), bias)


def _get_transformed_kernel(kernel: np.ndarray) -> np.ndarray:
    """Return `transform_kernel(kernel)`, which is cached for the lifetime of `kernel`."""
    key = id(kernel)
    if key not in _transformed_kernels:
        _transformed_kernels[key] = transform_kernel(kernel)
        weakref.finalize(kernel, _transformed_kernels.pop, key, None)
    return _transformed_kernels[key]

"""3 x 3 convolutions by minimal filtering, F(4 x 4, 3 x 3) (Lavin and Gray, CVPR 2016).

Tiles of 6 x 6 pixels are transformed, multiplied by the transformed kernel, and transformed back to 4 x 4 pixels. That
takes a quarter of the direct multiplications. Every transform is a matrix product on a strided view.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from heartfit.parallel import map_in_threads

OUTPUT_TILE_SIZE = 4
INPUT_TILE_SIZE = 6
# The input is processed in strips of about this many values, so that the intermediate arrays stay in the cache.
STRIP_VALUE_COUNT = 100_000
# For the interpolation points 0, 1, -1, 2, -2 and infinity.
INPUT_TRANSFORM = np.float32(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
KERNEL_TRANSFORM = np.float32([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_KERNEL_TRANSFORM_2D = np.kron(KERNEL_TRANSFORM, KERNEL_TRANSFORM)
OUTPUT_TRANSFORM = np.float32([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def transform_kernel(kernel: np.ndarray) -> np.ndarray:
    """Transform a (3, 3, in, out) or (3, 3, 3, in, out) kernel along its first two axes, for `convolve_tiles`."""
    transformed = _KERNEL_TRANSFORM_2D @ kernel.reshape(9, -1).astype(np.float32, copy=False)
    return transformed.reshape(INPUT_TILE_SIZE, INPUT_TILE_SIZE, *kernel.shape[2:])


def convolve_tiles(features: np.ndarray, transformed_kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Convolve a batch of zero-padded images with a 2D kernel, or a zero-padded volume with a 3D kernel.

    A volume is convolved directly along its third axis, and its strips run in threads.

    Args:
        features: (rows, columns, images or planes, in) float32 values.
        transformed_kernel: The result of `transform_kernel`.
        bias: (out,) values.

    Returns:
        (rows, columns, images or planes, out) float32 values.
    """
    row_count, column_count, image_count, channel_count = features.shape
    is_volume = transformed_kernel.ndim == 5
    margin = 1 if is_volume else 0
    depth = image_count + 2 * margin
    tile_rows, tile_columns = -(-row_count // OUTPUT_TILE_SIZE), -(-column_count // OUTPUT_TILE_SIZE)
    padded_shape = (OUTPUT_TILE_SIZE * tile_rows + 2, OUTPUT_TILE_SIZE * tile_columns + 2, depth, channel_count)
    padded = np.zeros(padded_shape, np.float32)
    padded[1 : row_count + 1, 1 : column_count + 1, margin : margin + image_count] = features
    row_tiles = _view_tiles(padded.reshape(len(padded), -1))
    output = np.empty((tile_rows, OUTPUT_TILE_SIZE, tile_columns, OUTPUT_TILE_SIZE, depth * len(bias)), np.float32)
    strip_size = max(STRIP_VALUE_COUNT // row_tiles[0].size, 1)
    multiply = _correlate_planes if is_volume else np.matmul

    def convolve_strip(start: int) -> None:
        strip = INPUT_TRANSFORM @ row_tiles[start : start + strip_size]
        tiles = _view_tiles(strip.reshape(len(strip), INPUT_TILE_SIZE, padded_shape[1], -1))
        spectra = np.empty((INPUT_TILE_SIZE, INPUT_TILE_SIZE, len(strip), tile_columns, tiles.shape[-1]), np.float32)
        np.matmul(INPUT_TRANSFORM, tiles, out=spectra.transpose(2, 0, 3, 1, 4))
        products = multiply(spectra.reshape(INPUT_TILE_SIZE, INPUT_TILE_SIZE, -1, channel_count), transformed_kernel)
        # This component has the weight 1 in every output pixel.
        products[1, 1] += bias
        rows = OUTPUT_TRANSFORM @ products.reshape(INPUT_TILE_SIZE, -1)
        rows = rows.reshape(OUTPUT_TILE_SIZE, INPUT_TILE_SIZE, len(strip), tile_columns, -1)
        np.matmul(OUTPUT_TRANSFORM, rows.transpose(2, 0, 3, 1, 4), out=output[start : start + strip_size])

    starts = range(0, tile_rows, strip_size)
    if is_volume:
        map_in_threads(convolve_strip, starts)
    else:
        for start in starts:
            convolve_strip(start)
    return output.reshape(OUTPUT_TILE_SIZE * tile_rows, -1, depth, len(bias))[:row_count, :column_count, :image_count]


def _correlate_planes(spectra: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Multiply every three consecutive rows of (6, 6, N, in) `spectra` by a (6, 6, 3, in, out) `kernel`.

    The windows that start at every third row do not overlap, so they form a matrix without a copy.

    Returns:
        (6, 6, N, out) values, whose last two rows are 0.
    """
    *tile_shape, window_size, channel_count, output_count = kernel.shape
    matrices = kernel.reshape(*tile_shape, -1, output_count)
    products = np.empty((*spectra.shape[:-1], output_count), np.float32)
    products[:, :, 1 - window_size :] = 0
    for start in range(window_size):
        window_count = (spectra.shape[2] - start) // window_size
        stop = start + window_size * window_count
        windows = spectra[:, :, start:stop].reshape(*tile_shape, window_count, window_size * channel_count)
        np.matmul(windows, matrices, out=products[:, :, start:stop:window_size])
    return products


def _view_tiles(array: np.ndarray) -> np.ndarray:
    """View (..., length, values) as overlapping (..., tiles, INPUT_TILE_SIZE, values)."""
    *leading_shape, length, value_count = array.shape
    *leading_strides, stride, value_stride = array.strides
    shape = (*leading_shape, length // OUTPUT_TILE_SIZE, INPUT_TILE_SIZE, value_count)
    return as_strided(array, shape, (*leading_strides, OUTPUT_TILE_SIZE * stride, stride, value_stride))

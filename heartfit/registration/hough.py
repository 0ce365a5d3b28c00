"""The generalized Hough transform (Ballard, 1981), which finds the heart's position and size.

Each edge of the scan votes for every center at which the atlas would have an edge there, weighted by the cosine
between their directions. With such soft direction bins, the accumulator is a sum of three correlations, which
are computed by FFT.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from heartfit.geometry.grid import build_box_grid, compute_grid_corners
from heartfit.geometry.morphology import filter_cube
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.parallel import map_in_threads
from heartfit.registration.objective import MaskedVolume, PyramidLevel

# Relative to the mean gradient magnitude. Weaker edges have less than a full vote.
EDGE_SATURATION_FRACTION = 0.7
PEAKS_PER_SCALE = 2
PEAK_RADIUS_VOXELS = 3


@dataclass(frozen=True)
class HoughPeak:
    """A candidate position and size of the heart.

    Attributes:
        center: (3,) LPS position of the atlas's center in the scan, in mm.
        scale: The heart's size relative to the atlas.
        vote_fraction: The fraction of the atlas's edges that the scan matches.
    """

    center: np.ndarray
    scale: float
    vote_fraction: float


def find_hough_peaks(
    atlas: PyramidLevel,
    scan: MaskedVolume,
    scales: Sequence[float],
    is_allowed_3xn: Callable[[np.ndarray, float], np.ndarray],
) -> list[HoughPeak]:
    """Return up to `PEAKS_PER_SCALE` local maxima of the accumulator for each scale, best first.

    Args:
        atlas: The template.
        scan: The image to search.
        scales: Sizes of the heart relative to the atlas.
        is_allowed_3xn: Takes centers (3, ...) and a scale, and returns a mask (...) of the admissible centers.
    """
    template = _compute_edge_vectors(atlas.image, atlas.weights > 0) * atlas.weights
    template /= np.linalg.norm(template, axis=0).sum() + 1e-6
    center_index = np.rint(atlas.grid.to_index(atlas.center)).astype(int)
    corners = compute_grid_corners(scan.image.grid)

    def find_scale_peaks(scale: float) -> list[HoughPeak]:
        spacing_mm = scale * atlas.spacing_mm
        points = compute_voxel_positions_3xn(build_box_grid(corners.min(axis=0), corners.max(axis=0), spacing_mm))
        is_covered = scan.contains_points_3xn(points)
        edges = _compute_edge_vectors(scan.image.downsample(spacing_mm).interpolate_3xn(points), is_covered)
        edges *= is_covered
        votes = np.where(is_allowed_3xn(points, scale), _correlate_edges(edges, template, center_index), -np.inf)
        maxima = np.flatnonzero((votes == filter_cube(votes, PEAK_RADIUS_VOXELS)) & np.isfinite(votes))
        return [
            HoughPeak(points.reshape(3, -1)[:, index].astype(float), scale, float(votes.take(index)))
            for index in maxima[np.argsort(-votes.take(maxima), kind="stable")[:PEAKS_PER_SCALE]]
        ]

    # The smallest scale has the finest grid, and takes longest.
    peaks = itertools.chain.from_iterable(map_in_threads(find_scale_peaks, sorted(scales)))
    return sorted(peaks, key=lambda peak: -peak.vote_fraction)


def _correlate_edges(edges: np.ndarray, template: np.ndarray, center_index: np.ndarray) -> np.ndarray:
    """Return the sum of three channels' correlations, with the template's `center_index` at each voxel of `edges`."""
    shape, template_shape = edges.shape[1:], template.shape[1:]
    padding = np.maximum(center_index, np.array(template_shape) - center_index)
    fft_shape = [fft.next_fast_len(int(size), real=True) for size in np.maximum(shape + padding, template_shape)]
    spectrum = (_transform_padded(edges, fft_shape) * _transform_padded(template, fft_shape).conj()).sum(axis=0)
    return np.roll(fft.irfftn(spectrum, fft_shape), center_index, (0, 1, 2))[tuple(map(slice, shape))]


def _transform_padded(channels: np.ndarray, fft_shape: Sequence[int]) -> np.ndarray:
    """Return `rfftn` of each channel. Each axis is padded just before its transform, so no line of zeros needs one."""
    return fft.fft(fft.fft(fft.rfft(channels, fft_shape[2]), fft_shape[1], axis=2), fft_shape[0], axis=1)


def _compute_edge_vectors(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return gradients (3, ...) whose length saturates at 1, relative to the typical magnitude within `mask`."""
    gradient = np.array(np.gradient(image))
    squared_magnitude = (gradient**2).sum(axis=0)
    masked = squared_magnitude[mask]
    typical_magnitude = masked.sum() / (np.sqrt(masked).sum() + 1e-12)
    return gradient / np.sqrt(squared_magnitude + (EDGE_SATURATION_FRACTION * typical_magnitude) ** 2 + 1e-12)

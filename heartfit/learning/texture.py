"""Rotation-invariant texture maps, sampled on a cylindrical grid (Sun et al., MICCAI 2010, section 2.4).

The cylinder's axis lies in the slice, normal to the boundary. Points outside the slice are interpolated linearly
between it and its neighbors. Values are quantized to small integers, which is sufficient for a threshold.
"""

import numpy as np
from scipy import ndimage

from heartfit.geometry.heart_coordinates import SamplingGrid2D
from heartfit.image.filters import build_triangle_kernel

TEXTURE_LEVELS = 64
SCALES_MM = (1.0, 2.0, 4.0)
AXIAL_OFFSETS_MM = (-12.0, -8.0, -5.0, -3.0, -1.5, 0.0, 1.5, 3.0, 5.0, 8.0, 12.0)
RADII_MM = (2.5, 6.0)
ANGLES = np.radians(np.arange(0, 360, 60))
MAP_COUNT = 5 * len(SCALES_MM)

# The sample points of the cylinder's cross section, as (lateral, through-plane) offsets.
_CROSS_SECTION_MM = np.array(
    [(0, 0), *((radius * np.cos(angle), radius * np.sin(angle)) for radius in RADII_MM for angle in ANGLES)]
).round(6)
THROUGH_PLANE_OFFSETS_MM, _OFFSET_INDICES = np.unique(_CROSS_SECTION_MM[:, 1], return_inverse=True)
_FEATURE_SHAPE = (len(AXIAL_OFFSETS_MM), len(_CROSS_SECTION_MM), MAP_COUNT)
_AXIAL_INDICES, _POINT_INDICES, _MAP_INDICES = np.indices(_FEATURE_SHAPE).reshape(3, -1)
# For each feature: its two offsets within the slice, and its plane (through-plane offset and map).
FEATURE_AXIAL_OFFSETS_MM = np.array(AXIAL_OFFSETS_MM, np.float32)[_AXIAL_INDICES]
FEATURE_LATERAL_OFFSETS_MM = _CROSS_SECTION_MM[_POINT_INDICES, 0].astype(np.float32)
FEATURE_PLANE_INDICES = _OFFSET_INDICES[_POINT_INDICES] * MAP_COUNT + _MAP_INDICES
FEATURE_COUNT = len(FEATURE_PLANE_INDICES)
_PLANES_PER_SLICE = len(THROUGH_PLANE_OFFSETS_MM) * MAP_COUNT


class TextureFeatures:
    """The texture maps of a stack.

    Args:
        images: (slices, rows, columns) intensities from about 0 to 1.
        sampling_grid: The pixels of each slice.
        slice_spacing_mm: The distance between slices.
    """

    def __init__(self, images: np.ndarray, sampling_grid: SamplingGrid2D, slice_spacing_mm: float) -> None:
        self.sampling_grid = sampling_grid
        slice_count = len(images)
        maps = np.concatenate(
            [_compute_invariants(images, scale_mm / sampling_grid.pixel_mm) for scale_mm in SCALES_MM], axis=1
        )
        maps = np.clip(maps, 0, 1) * np.float32(TEXTURE_LEVELS - 1)
        sample_indices = np.arange(slice_count)[:, None] + THROUGH_PLANE_OFFSETS_MM / slice_spacing_mm
        weights = build_triangle_kernel(np.clip(sample_indices, 0, slice_count - 1).ravel(), slice_count, 1)
        self._values = (weights @ maps.reshape(slice_count, -1)).astype(np.uint8).ravel()

    def compute_features(
        self, slice_indices: np.ndarray, points: np.ndarray, axes: np.ndarray, feature_indices: np.ndarray
    ) -> np.ndarray:
        """Sample features at M cylinder centers on each of N profiles.

        Args:
            slice_indices: (N,) slice of each profile.
            points: (N, M, 2) cylinder centers, as (x, y) in mm.
            axes: (N, 2) unit direction of each profile's cylinders.
            feature_indices: (N, F), or (1, F) for the same features on all profiles.

        Returns:
            (N, M, F) uint8 values below `TEXTURE_LEVELS`.
        """
        row_count, column_count = self.sampling_grid.shape
        axial = FEATURE_AXIAL_OFFSETS_MM[feature_indices]
        lateral = FEATURE_LATERAL_OFFSETS_MM[feature_indices]
        x, y = (axes.T[..., None] / self.sampling_grid.pixel_mm).astype(np.float32)
        centers = (self.sampling_grid.to_pixels(points) + 0.5).astype(np.float32)
        rows = (centers[..., :1] + (axial * y + lateral * x)[:, None]).astype(np.int32).clip(0, row_count - 1)
        columns = (centers[..., 1:] + (axial * x - lateral * y)[:, None]).astype(np.int32).clip(0, column_count - 1)
        planes = (slice_indices[:, None] * _PLANES_PER_SLICE + FEATURE_PLANE_INDICES[feature_indices]).astype(np.int32)
        return self._values.take((planes[:, None] * row_count + rows) * column_count + columns)


def _compute_invariants(images: np.ndarray, sigma_pixels: float) -> np.ndarray:
    """Return (slices, 5, rows, columns): L, L_a L_a, L_aa, L_a L_ab L_b and L_ab L_ba.

    Each is reduced to degree one in the intensity, and scaled to a range of about 0 to 1.
    """
    y_filters = _build_derivative_filters(images.shape[1], sigma_pixels)
    x_filters = _build_derivative_filters(images.shape[2], sigma_pixels)
    x_derivatives = [images @ matrix.T for matrix in x_filters]
    smoothed = y_filters[0] @ x_derivatives[0]
    x = y_filters[0] @ x_derivatives[1]
    y = y_filters[1] @ x_derivatives[0]
    xx = y_filters[0] @ x_derivatives[2]
    xy = y_filters[1] @ x_derivatives[1]
    yy = y_filters[2] @ x_derivatives[0]
    return np.stack(
        [
            smoothed / 1.3,
            3.5 * np.sqrt(x * x + y * y),
            0.5 + 2.5 * (xx + yy),
            0.5 + 3.5 * np.cbrt(x * x * xx + 2 * x * y * xy + y * y * yy),
            4 * np.sqrt(xx * xx + 2 * xy * xy + yy * yy),
        ],
        axis=1,
    )


def _build_derivative_filters(size: int, sigma_pixels: float) -> list[np.ndarray]:
    """Return (size, size) matrices of the scale-normalized Gaussian derivatives of order 0, 1 and 2."""
    identity = np.eye(size, dtype=np.float32)
    return [
        sigma_pixels**order * ndimage.gaussian_filter1d(identity, sigma_pixels, axis=0, order=order)
        for order in range(3)
    ]

"""A heart-centered coordinate system on a stack of short-axis slices.

x runs from the LV toward the RV, y toward the anterior wall, and z from the base to the apex, all in
millimeters. The axes may be left- or right-handed, so mirroring a scan or changing its storage order does not
change the heart coordinates.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.geometry.landmarks import ANTERIOR, APEX, INFERIOR, LV_FREE_WALL, RV_FREE_WALL, SEPTUM


@dataclass(frozen=True)
class SamplingGrid2D:
    """A rectangle of square pixels in heart coordinates, the same on every slice.

    Attributes:
        shape: (rows along y, columns along x).
        pixel_mm: Side of a pixel.
        center_mm: (x, y) of the rectangle's center.
    """

    shape: tuple[int, int]
    pixel_mm: float
    center_mm: tuple[float, float] = (0.0, 0.0)

    @property
    def origin_mm(self) -> np.ndarray:
        """(x, y) of the first pixel's center."""
        return np.array(self.center_mm) - (np.array(self.shape[::-1]) - 1) / 2 * self.pixel_mm

    def compute_points(self) -> np.ndarray:
        """Return (x, y) of every pixel, as (rows, columns, 2) in mm."""
        return np.moveaxis(np.indices(self.shape)[::-1], 0, -1) * self.pixel_mm + self.origin_mm

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Convert (x, y) points (..., 2) to continuous (row, column) indices."""
        return ((points - self.origin_mm) / self.pixel_mm)[..., ::-1]


@dataclass(frozen=True, eq=False)
class HeartCoordinateSystem:
    """Heart coordinates on a scan's grid. Slices are always listed from base to apex.

    Attributes:
        grid: The scan's grid.
        slice_axis: The array axis that indexes the short-axis slices.
        origin: (3,) LPS position of the origin, in mm.
        axes: (3, 3) unit vectors in LPS; the rows are x, y and z.
    """

    grid: Grid
    slice_axis: int
    origin: np.ndarray
    axes: np.ndarray

    @classmethod
    def from_landmarks(cls, grid: Grid, landmarks: np.ndarray) -> Self:
        """Derive the system from (6, 3) LPS landmarks. The origin is the center of the LV in their basal slice."""
        slice_axis = find_slice_axis(grid, landmarks)
        z_axis = grid.steps[slice_axis] / grid.spacing[slice_axis]
        z_axis = z_axis * np.sign((landmarks[APEX] - landmarks[SEPTUM]) @ z_axis)
        x_axis = landmarks[[SEPTUM, RV_FREE_WALL]].mean(axis=0) - landmarks[LV_FREE_WALL]
        x_axis -= (x_axis @ z_axis) * z_axis
        x_axis /= np.linalg.norm(x_axis)
        y_axis = np.cross(z_axis, x_axis)
        y_axis *= np.sign((landmarks[ANTERIOR] - landmarks[INFERIOR]) @ y_axis)
        origin_index = grid.to_index(landmarks[[SEPTUM, LV_FREE_WALL]].mean(axis=0))
        origin_index[slice_axis] = np.round(np.median(grid.to_index(landmarks[:APEX])[:, slice_axis]))
        return cls(grid, slice_axis, grid.to_world(origin_index), np.array([x_axis, y_axis, z_axis]))

    @property
    def slice_spacing_mm(self) -> float:
        """The distance between slice centers."""
        return float(self.grid.spacing[self.slice_axis])

    @property
    def slice_indices(self) -> np.ndarray:
        """(slices,) index of each slice in the grid, from base to apex."""
        indices = np.arange(self.grid.shape[self.slice_axis])
        return indices if self.grid.steps[self.slice_axis] @ self.axes[2] > 0 else indices[::-1]

    @property
    def slice_positions_mm(self) -> np.ndarray:
        """(slices,) z of each slice, ascending."""
        slice_origins = self.grid.origin + np.outer(self.slice_indices, self.grid.steps[self.slice_axis])
        return (slice_origins - self.origin) @ self.axes[2]

    @property
    def is_left_handed(self) -> bool:
        """Whether the map from LPS to heart coordinates is a reflection."""
        return bool(np.linalg.det(self.axes) < 0)

    def to_local(self, points: np.ndarray) -> np.ndarray:
        """Convert points (..., 3) from LPS to heart coordinates."""
        return (points - self.origin) @ self.axes.T

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Convert points (..., 3) from heart coordinates to LPS."""
        return points @ self.axes + self.origin

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Convert (x, y) points (..., 2) to continuous (row, column) indices within the scan's slices."""
        return np.delete(self.grid.to_index(points @ self.axes[:2] + self.origin), self.slice_axis, axis=-1)

    def compute_mask_points(self, mask: np.ndarray) -> np.ndarray:
        """Return (N, 2) x and y of the pixels in a (rows, columns) mask of one of the scan's slices."""
        indices = np.insert(np.argwhere(mask), self.slice_axis, 0, axis=1)
        return self.to_local(self.grid.to_world(indices))[:, :2]

    def get_slices(self, volume: np.ndarray) -> np.ndarray:
        """Return a (slices, rows, columns) view, from base to apex, of an array on the scan's grid."""
        slices = np.moveaxis(volume, self.slice_axis, 0)
        return slices if self.slice_indices[0] == 0 else slices[::-1]

    def build_resampled_grid(self, sampling_grid: SamplingGrid2D) -> Grid:
        """Build the grid of the array that `resample` returns."""
        origin = self.to_world(np.array([*sampling_grid.origin_mm, self.slice_positions_mm[0]]))
        spacing_mm = np.array([self.slice_spacing_mm, sampling_grid.pixel_mm, sampling_grid.pixel_mm])
        return Grid((len(self.slice_indices), *sampling_grid.shape), origin, self.axes[::-1] * spacing_mm[:, None])

    def resample(self, volume: np.ndarray, sampling_grid: SamplingGrid2D) -> np.ndarray:
        """Interpolate every slice of an array on the scan's grid linearly onto `sampling_grid`.

        Returns:
            (slices, rows, columns) float32 values, from base to apex, with 0 outside the scan.
        """
        slices = self.get_slices(volume)
        # All slices share the indices and weights. A margin of zeros takes the positions outside the scan.
        padded = np.pad(slices.astype(np.float32, copy=False), ((0, 0), (1, 2), (1, 2)))
        pixels = np.clip(self.to_pixels(sampling_grid.compute_points()), -1, slices.shape[1:]) + 1
        fractions, corners = np.modf(np.moveaxis(pixels, -1, 0))
        row_fractions, column_fractions = fractions.astype(np.float32)
        row_stride = padded.shape[2]
        indices = (corners[0] * row_stride + corners[1]).astype(np.intp)
        values = padded.reshape(len(padded), -1)
        upper, lower = (
            (1 - column_fractions) * values.take(row_indices, axis=1)
            + column_fractions * values.take(row_indices + 1, axis=1)
            for row_indices in (indices, indices + row_stride)
        )
        return (1 - row_fractions) * upper + row_fractions * lower


def find_slice_axis(grid: Grid, landmarks: np.ndarray) -> int:
    """Return the array axis along which the five basal of the (6, 3) landmarks have the smallest extent."""
    return int(np.argmin(np.ptp(grid.to_index(landmarks[:APEX]), axis=0) * grid.spacing))

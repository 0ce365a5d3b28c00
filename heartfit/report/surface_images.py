"""Shaded images of surfaces, from a software rasterizer that needs no display or GPU."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from heartfit.geometry.arrays import expand_ranges, normalize_vectors
from heartfit.geometry.mesh import Mesh
from heartfit.structures import Structure

SIZE_PIXELS = 400
OVERSAMPLING_FACTOR = 2
MARGIN_FRACTION = 0.04
LIGHT_DIRECTION = normalize_vectors(np.array([-0.35, -0.45, -0.8]))  # Toward the light, in (right, down, depth).
AMBIENT_FRACTION = 0.3
BACKGROUND_COLOR = (255, 255, 255)
# The pixels of this many triangles fit in the processor's cache.
TRIANGLES_PER_CHUNK = 4096


def draw_surfaces(
    surfaces: Mapping[Structure, Mesh], screen_axes: np.ndarray, bounding_points: np.ndarray
) -> Image.Image:
    """Draw an orthographic view, in which each pixel shows the triangle with the nearest centroid.

    Args:
        surfaces: At least one outward-facing mesh, in LPS.
        screen_axes: (2, 3) LPS unit vectors that point right and down.
        bounding_points: (N, 3) LPS positions. The image is centered and scaled to contain them.
    """
    view_axes = np.vstack([screen_axes, np.cross(*screen_axes)])
    size = SIZE_PIXELS * OVERSAMPLING_FACTOR
    projected_bounds = screen_axes @ bounding_points.T
    lower, upper = projected_bounds.min(axis=1), projected_bounds.max(axis=1)
    pixels_per_mm = (1 - 2 * MARGIN_FRACTION) * size / (upper - lower).max()
    translation = np.append(size / 2 - pixels_per_mm * (lower + upper) / 2, 0)

    corner_arrays = []
    color_arrays = []
    for structure, mesh in surfaces.items():
        points = (mesh.points @ (pixels_per_mm * view_axes.T) + translation).astype(np.float32)
        normals = normalize_vectors(Mesh(points, mesh.triangles).compute_area_vectors())
        front_indices = np.flatnonzero(normals[:, 2] < 0)
        diffuse = np.maximum(normals.take(front_indices, axis=0) @ LIGHT_DIRECTION, 0)
        corner_arrays.append(points.T.take(mesh.triangles.take(front_indices, axis=0).T, axis=1))
        color_arrays.append(np.outer(AMBIENT_FRACTION + (1 - AMBIENT_FRACTION) * diffuse, structure.color))
    corners = np.concatenate(corner_arrays, axis=2)
    back_to_front = np.argsort(-corners[2].sum(axis=0))
    triangle_indices = _rasterize_triangles(corners[:2].take(back_to_front, axis=2), size)
    colors = np.concatenate(color_arrays).astype(np.uint8).take(back_to_front, axis=0)
    # The index -1 selects the background.
    palette = np.vstack([colors, np.uint8(BACKGROUND_COLOR)])
    return Image.fromarray(palette.take(triangle_indices, axis=0)).reduce(OVERSAMPLING_FACTOR)


def _rasterize_triangles(corners: np.ndarray, size: int) -> np.ndarray:
    """Return, as (size, size), the index of the last triangle that covers each pixel, or -1.

    Args:
        corners: (2, 3, N) x and y of the three corners of each triangle.
    """
    # Three compare-and-swap steps sort the corners from top to bottom.
    corners = corners.copy()
    for first, second in ((0, 1), (1, 2), (0, 1)):
        pair = corners[:, [first, second]]
        corners[:, [first, second]] = np.where(pair[1, 0] > pair[1, 1], pair[:, ::-1], pair)
    index_buffer = np.full(size * size, -1, np.int32)
    for start in range(0, corners.shape[2], TRIANGLES_PER_CHUNK):
        chunk = corners[..., start : start + TRIANGLES_PER_CHUNK]
        triangle_indices, rows = _expand_intervals(chunk[1, 0], chunk[1, 2])
        (x0, x1, x2), (y0, y1, y2) = chunk.take(triangle_indices, axis=2)
        y = rows.astype(np.float32)
        long_edge_x = x0 + (x2 - x0) * (y - y0) / (y2 - y0)
        end_x = np.where(y < y1, x0, x2)
        end_y = np.where(y < y1, y0, y2)
        short_edge_x = x1 + (end_x - x1) * (y - y1) / (end_y - y1)
        span_indices, columns = _expand_intervals(
            np.minimum(long_edge_x, short_edge_x), np.maximum(long_edge_x, short_edge_x)
        )
        pixel_triangles = (start + triangle_indices).astype(np.int32).take(span_indices)
        np.maximum.at(index_buffer, (rows * size).take(span_indices) + columns, pixel_triangles)
    return index_buffer.reshape(size, size)


def _expand_intervals(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `expand_ranges` to the integers within real intervals [start, stop)."""
    return expand_ranges(np.ceil(starts).astype(int), np.ceil(stops).astype(int))

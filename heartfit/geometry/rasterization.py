"""Intersects meshes with slices, and finds the pixels that the contours enclose."""

from dataclasses import dataclass

import numpy as np

from heartfit.geometry.arrays import expand_ranges
from heartfit.geometry.mesh import Mesh

# By the bit mask of a triangle's corners above a plane: the edge that descends through it, and the one that ascends.
# With all corners on one side, there is none.
_CROSSING_EDGES = np.array([(0, 0), (0, 2), (1, 0), (1, 2), (2, 1), (0, 1), (2, 0), (0, 0)])[..., None] + (0, 1)
_CROSSING_EDGES %= 3


@dataclass(frozen=True, eq=False)
class ContourSegments:
    """Line segments, each within one slice and one triangle. All contours have the same winding.

    Attributes:
        slice_indices: (N,) slice of each segment.
        triangle_indices: (N,) triangle of each segment.
        vertex_indices: (N, 3) vertices of that triangle.
        barycentric_weights: (N, 2, 3) weights of those vertices for both endpoints.
        endpoints: (N, 2, 3) positions, in the mesh's coordinates.
    """

    slice_indices: np.ndarray
    triangle_indices: np.ndarray
    vertex_indices: np.ndarray
    barycentric_weights: np.ndarray
    endpoints: np.ndarray


def slice_mesh(mesh: Mesh, slice_positions: np.ndarray) -> ContourSegments:
    """Intersect a mesh with the planes z = `slice_positions`, which must be ascending."""
    point_z = np.ascontiguousarray(mesh.points[:, 2])
    corner_slices = np.searchsorted(slice_positions, point_z).take(mesh.triangles.T)
    triangle_indices, slice_indices = expand_ranges(corner_slices.min(axis=0), corner_slices.max(axis=0))
    vertex_indices = mesh.triangles.take(triangle_indices, axis=0)
    offsets = point_z.take(vertex_indices) - slice_positions.take(slice_indices)[:, None]
    # (N, endpoints, 2) corners of the crossing edges, and their flat indices into (N, 3) arrays.
    corners = _CROSSING_EDGES.take((offsets > 0) @ (1, 2, 4), axis=0)
    flat_corners = corners + 3 * np.arange(len(corners))[:, None, None]
    corner_offsets = offsets.take(flat_corners)
    # Both corners use the same formula, so that all triangles on an edge give a bit-identical endpoint.
    corner_weights = corner_offsets[..., ::-1] / (corner_offsets[..., ::-1] - corner_offsets)
    terms = corner_weights[..., None] * mesh.points.take(vertex_indices.take(flat_corners), axis=0)
    weights = np.zeros((len(corners), 2, 3))
    np.put_along_axis(weights, corners, corner_weights, axis=2)
    return ContourSegments(slice_indices, triangle_indices, vertex_indices, weights, terms[:, :, 0] + terms[:, :, 1])


def rasterize_contours(slice_indices: np.ndarray, endpoints: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Find the pixels inside closed contours, by the nonzero winding rule.

    Args:
        slice_indices: (N,) slice of each segment.
        endpoints: (N, 2, 2) continuous (row, column) indices of both ends of each segment.
        shape: (slices, rows, columns) of the result.

    Returns:
        A boolean mask.
    """
    segment_indices, rows, columns, signs = _find_row_crossings(endpoints, shape)
    mask = np.zeros(shape, bool)
    if len(rows):
        # Closed contours enclose nothing outside the bounding box of their crossings.
        top, left, bottom, right = rows.min(), columns.min(), rows.max() + 1, columns.max()
        winding_changes = np.zeros((shape[0], bottom - top, right - left + 1), np.int8)
        np.add.at(winding_changes, (slice_indices[segment_indices], rows - top, columns - left), signs)
        mask[:, top:bottom, left:right] = winding_changes.cumsum(axis=2, dtype=np.int8)[..., :-1] != 0
    return mask


def voxelize_mesh(mesh: Mesh, face_labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Label each voxel by the region of a multi-label mesh that contains its center.

    Args:
        mesh: Surfaces that do not intersect. Points are continuous (row, column, slice) indices, and normals
            point outward when those axes are taken as right-handed.
        face_labels: (T, 2) labels inside and outside each triangle.
        shape: (slices, rows, columns) of the result.

    Returns:
        A uint8 label map.
    """
    segments = slice_mesh(mesh, np.arange(shape[0]))
    segment_indices, rows, columns, signs = _find_row_crossings(segments.endpoints, shape)
    inside, outside = face_labels[segments.triangle_indices[segment_indices]].astype(int).T
    flat_indices = (segments.slice_indices[segment_indices] * shape[1] + rows) * shape[2] + columns
    order = flat_indices.argsort()
    # Every row ends in background, so the flattened array is one sequence of constant-label runs.
    run_labels = np.append(0, (signs * (inside - outside))[order]).cumsum().astype(np.uint8)
    run_lengths = np.diff(flat_indices[order], prepend=0, append=np.prod(shape))
    return run_labels.repeat(run_lengths).reshape(shape)


def _find_row_crossings(endpoints: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """For each crossing of a segment and a row: the segment, the row, the next column, and the direction (1 or -1)."""
    endpoint_rows = np.ceil(endpoints[..., 0].T).clip(0, shape[1]).astype(int)
    segment_indices, rows = expand_ranges(np.minimum(*endpoint_rows), np.maximum(*endpoint_rows))
    starts, ends = endpoints.take(segment_indices, axis=0).swapaxes(0, 1)
    deltas = ends - starts
    columns = np.ceil(starts[:, 1] + (rows - starts[:, 0]) * deltas[:, 1] / deltas[:, 0]).clip(0, shape[2]).astype(int)
    return segment_indices, rows, columns, np.sign(deltas[:, 0]).astype(np.int8)

"""Self-intersection tests for triangle meshes."""

import numpy as np
from scipy.spatial import KDTree

from heartfit.geometry.arrays import dot, expand_ranges
from heartfit.geometry.mesh import Mesh

# Triangles are shrunk by this fraction, so that sharing a vertex does not count as an intersection.
SHRINK_FRACTION = 1e-6
# The cells in which boxes are paired are as wide as this percentile of the boxes, unless one would span too many.
CELL_WIDTH_PERCENTILE = 40
MAX_CELLS_PER_BOX_SIDE = 12


def find_intersecting_triangles(mesh: Mesh) -> np.ndarray:
    """Return (N, 2) indices of triangles that intersect and share no vertex."""
    pairs = find_candidate_pairs(mesh)
    return select_intersecting_pairs(mesh, pairs.compress(count_shared_vertices(mesh, pairs) == 0, axis=0))


def find_candidate_pairs(mesh: Mesh, triangle_indices: np.ndarray | None = None) -> np.ndarray:
    """Return (N, 2) indices of triangles whose bounding boxes overlap. A pair may occur twice.

    If `triangle_indices` is given, the first triangle of each pair is one of them.
    """
    corners = mesh.points.T.take(mesh.triangles.T, axis=1)
    lower, upper = corners.min(axis=1), corners.max(axis=1)
    if triangle_indices is None:
        first, second = _pair_boxes_by_cell(lower, upper)
    else:
        first, second = _query_subset_pairs((lower + upper).T / 2, (upper - lower).max(axis=0), triangle_indices).T
    for starts, ends in zip(lower, upper, strict=True):
        kept = np.flatnonzero((starts.take(first) <= ends.take(second)) & (starts.take(second) <= ends.take(first)))
        first, second = first.take(kept), second.take(kept)
    return np.stack([first, second]).T


def count_shared_vertices(mesh: Mesh, pairs: np.ndarray) -> np.ndarray:
    """Return the (N,) number of common vertices of each pair (N, 2) of triangles."""
    corners = np.ascontiguousarray(mesh.triangles.T, np.int32)
    first, second = (corners.take(indices, axis=1) for indices in pairs.T)
    return (first[:, None] == second).sum(axis=(0, 1), dtype=np.int8)


def select_intersecting_pairs(mesh: Mesh, pairs: np.ndarray) -> np.ndarray:
    """Return the rows of `pairs` (N, 2) whose triangles intersect."""
    for order in (slice(None), slice(None, None, -1)):
        pairs = pairs.compress(_reaches_plane(mesh, *pairs.T[order]), axis=0)
    corners = mesh.points[mesh.triangles[pairs.T]]
    first, second = corners + SHRINK_FRACTION * (corners.mean(axis=2, keepdims=True) - corners)
    return pairs[_has_edge_intersection(first, second) | _has_edge_intersection(second, first)]


def _reaches_plane(mesh: Mesh, triangle_indices: np.ndarray, target_indices: np.ndarray) -> np.ndarray:
    """Return whether each of N triangles has a point in the plane of the same row of `target_indices`."""
    corners, (origins, seconds, thirds) = (
        mesh.points.take(mesh.triangles.take(indices, axis=0).T, axis=0)
        for indices in (triangle_indices, target_indices)
    )
    offsets = dot(corners - origins, np.cross(seconds - origins, thirds - origins))
    return (offsets.min(axis=0) <= 0) & (offsets.max(axis=0) >= 0)


def _query_subset_pairs(centers: np.ndarray, widths: np.ndarray, subset: np.ndarray) -> np.ndarray:
    """Return the pairs whose boxes may overlap and whose first box is in `subset`."""
    search_radius = (widths[subset].max() + widths.max()) / 2
    tree = KDTree(centers, balanced_tree=False)
    neighbors = KDTree(centers[subset]).sparse_distance_matrix(tree, search_radius, np.inf, output_type="ndarray")
    return np.column_stack([subset[neighbors["i"]], neighbors["j"]])


def _pair_boxes_by_cell(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both indices of each pair of boxes that share a cell of a uniform grid, for (3, N) corners."""
    widths = (upper - lower).max(axis=0)
    cell_width = max(np.percentile(widths, CELL_WIDTH_PERCENTILE), widths.max() / MAX_CELLS_PER_BOX_SIDE) or 1.0
    first_cells, last_cells = ((np.stack([lower, upper]) - lower.min(axis=1)[:, None]) / cell_width).astype(np.int64)
    # One entry for each box in each of its cells. A bit of `start_bits` tells that the box starts there on that axis.
    boxes = np.arange(len(widths))
    cell_keys = np.zeros(len(boxes), np.int64)
    start_bits = np.zeros(len(boxes), np.uint8)
    for starts, ends in zip(first_cells, last_cells, strict=True):
        entries, cells = expand_ranges(starts[boxes], ends[boxes] + 1)
        boxes = boxes[entries]
        cell_keys = cell_keys[entries] * (ends.max() + 1) + cells
        start_bits = (start_bits[entries] << 1) | (cells == starts[boxes])
    # For 16-bit keys, the stable sort is a radix sort.
    order = cell_keys.astype(np.min_scalar_type(cell_keys.max())).argsort(kind="stable")
    boxes, cell_keys, start_bits = boxes[order], cell_keys[order], start_bits[order]
    first, second = expand_ranges(np.arange(1, len(boxes) + 1), np.searchsorted(cell_keys, cell_keys, side="right"))
    # Two boxes can share several cells. Only in the first of them does one or the other start on all three axes.
    kept = np.flatnonzero(start_bits.take(first) | start_bits.take(second) == 0b111)
    return boxes.take(first.take(kept)), boxes.take(second.take(kept))


def _has_edge_intersection(triangles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return whether an edge of each triangle (N, 3, 3) passes through the same row of `targets`."""
    normals = np.cross(targets[:, 1] - targets[:, 0], targets[:, 2] - targets[:, 0])
    plane_offsets = dot(triangles - targets[:, :1], normals[:, None])
    pair_indices, edge_indices = np.nonzero(plane_offsets * np.roll(plane_offsets, -1, axis=1) < 0)
    starts = triangles[pair_indices, edge_indices]
    ends = triangles[pair_indices, (edge_indices + 1) % 3]
    rays = targets[pair_indices] - starts[:, None]
    signed_volumes = dot(np.cross(rays, np.roll(rays, -1, axis=1)), (ends - starts)[:, None])
    is_inside = (signed_volumes > 0).all(axis=1) | (signed_volumes < 0).all(axis=1)
    return np.bincount(pair_indices[is_inside], minlength=len(triangles)) > 0

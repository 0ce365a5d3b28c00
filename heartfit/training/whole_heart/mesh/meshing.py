"""A uniform mesh with shared interfaces from a label map: the dual of a centroidal Voronoi diagram on voxel faces.

After Valette and Chassery (Eurographics 2004). A point may join only a seed that touches all the labels that the point
touches. This preserves the seams between interfaces, and the corners between seams.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from heartfit.geometry.heart_mesh import select_enclosing_triangles
from heartfit.geometry.mesh import Mesh, build_adjacency_matrix, find_unique_edges, remove_unused_points
from heartfit.image.volume import Volume

SMOOTHING_ITERATION_COUNT = 12
TAUBIN_FACTORS = (0.9, -0.92)
LLOYD_ITERATION_COUNT = 12
MAX_REPAIR_ITERATIONS = 12
# As a fraction of the target edge length. Lloyd's iteration then spreads the seeds to about that length.
MIN_SEED_DISTANCE = 0.85


def mesh_label_map(labels: Volume, edge_length_mm: float) -> tuple[Mesh, np.ndarray] | None:
    """Mesh all interfaces of a label map with edges of about `edge_length_mm`.

    Returns:
        The mesh and its face labels (triangles, 2), inside and outside. None if the label map has details too fine
        for each label's surface to be a manifold.
    """
    voxel_mesh, voxel_face_labels = _extract_voxel_faces(labels)
    label_bits = _compute_point_label_bits(voxel_mesh.triangles, voxel_face_labels)
    points = _smooth_points(voxel_mesh, label_bits)
    starts, ends = _build_constrained_adjacency(voxel_mesh.triangles, label_bits).nonzero()
    lengths = np.linalg.norm(points[starts] - points[ends], axis=1) / edge_length_mm + 1e-6
    graph = sparse.csr_matrix((lengths, (starts, ends)), (len(points), len(points)))
    seeds = _select_initial_seeds(graph, label_bits)
    for _ in range(LLOYD_ITERATION_COUNT):
        cell_indices, _ = _assign_to_seeds(graph, seeds)
        seeds = _recenter_seeds(seeds, cell_indices, points, label_bits)
    for _ in range(MAX_REPAIR_ITERATIONS):
        cell_indices, distances = _assign_to_seeds(graph, seeds)
        triangles = cell_indices[voxel_mesh.triangles]
        spans_three_cells = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
        triangles, face_labels = _cancel_opposite_triangles(
            triangles[spans_three_cells], voxel_face_labels[spans_three_cells]
        )
        invalid_cells = _find_invalid_points(triangles, face_labels)
        if len(invalid_cells) == 0:
            return remove_unused_points(Mesh(points[seeds], triangles)), face_labels
        # Split each invalid cell at its farthest point.
        seeds = np.union1d(seeds, [np.argmax(np.where(cell_indices == cell, distances, 0)) for cell in invalid_cells])
    return None


def _extract_voxel_faces(labels: Volume) -> tuple[Mesh, np.ndarray]:
    """Triangulate the faces between different labels. The inside is the lower label, unless that is background."""
    values = np.pad(labels.values, 1)
    is_mirrored = np.linalg.det(labels.grid.steps) < 0
    quads = []
    face_labels = []
    for axis in range(3):
        normal, first_tangent, second_tangent = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        voxels = np.argwhere(np.diff(values, axis=axis))
        label_pairs = np.column_stack([values[tuple(voxels.T)], values[tuple((voxels + normal).T)]])
        corner_offsets = np.array([(0, 0, 0), first_tangent, first_tangent + second_tangent, second_tangent])
        corners = (voxels + normal)[:, None] + corner_offsets
        corner_indices = np.ravel_multi_index(tuple(np.moveaxis(corners, -1, 0)), values.shape)
        first_labels, second_labels = label_pairs.T
        is_flipped = ((first_labels == 0) | ((first_labels > second_labels) & (second_labels > 0)))[:, None]
        quads.append(np.where(is_flipped != is_mirrored, corner_indices[:, ::-1], corner_indices))
        face_labels.append(np.where(is_flipped, label_pairs[:, ::-1], label_pairs))
    used_corners, triangles = np.unique(np.vstack(quads)[:, [0, 1, 2, 0, 2, 3]], return_inverse=True)
    # One voxel for the padding, and half a voxel from a center to a corner.
    points = labels.grid.to_world(np.transpose(np.unravel_index(used_corners, values.shape)) - 1.5)
    return Mesh(points, triangles.reshape(-1, 3)), np.vstack(face_labels).repeat(2, axis=0)


def _compute_point_label_bits(triangles: np.ndarray, face_labels: np.ndarray) -> np.ndarray:
    """Return for each point a bit mask of the labels that it touches."""
    label_bits = np.zeros(triangles.max() + 1, int)
    np.bitwise_or.at(label_bits, triangles, (1 << face_labels.astype(int)).sum(axis=1, keepdims=True))
    return label_bits


def _build_constrained_adjacency(triangles: np.ndarray, label_bits: np.ndarray) -> sparse.csr_array:
    """Return the directed edges from each point to the neighbors whose labels are a subset of its own."""
    edges, _, _ = find_unique_edges(triangles)
    starts, ends = np.vstack([edges, edges[:, ::-1]]).T
    is_subset = (label_bits[starts] & label_bits[ends]) == label_bits[ends]
    shape = (len(label_bits), len(label_bits))
    return sparse.csr_array((np.ones(is_subset.sum()), (starts[is_subset], ends[is_subset])), shape)


def _smooth_points(mesh: Mesh, label_bits: np.ndarray) -> np.ndarray:
    """Apply Taubin's filter, which does not shrink the mesh. A seam is smoothed only along itself."""
    neighbors = _build_constrained_adjacency(mesh.triangles, label_bits).T + sparse.eye_array(len(label_bits))
    neighbor_counts = neighbors.sum(axis=1)[:, None]
    points = mesh.points
    for factor in TAUBIN_FACTORS * SMOOTHING_ITERATION_COUNT:
        points = points + factor * (neighbors @ points / neighbor_counts - points)
    return points


def _select_initial_seeds(graph: sparse.csr_matrix, label_bits: np.ndarray) -> np.ndarray:
    """Select points greedily, `MIN_SEED_DISTANCE` apart: corners first, then seams, then interfaces."""
    is_covered = np.zeros(len(label_bits), bool)
    seeds = []
    for point_index in np.argsort([-bits.bit_count() for bits in label_bits.tolist()], kind="stable"):
        if not is_covered[point_index]:
            seeds.append(point_index)
            is_covered |= np.isfinite(csgraph.dijkstra(graph, indices=point_index, limit=MIN_SEED_DISTANCE))
    return np.sort(seeds)


def _assign_to_seeds(graph: sparse.csr_matrix, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each point the index of its nearest seed, and the distance to it."""
    distances, _, sources = csgraph.dijkstra(graph, indices=seeds, min_only=True, return_predecessors=True)
    return np.searchsorted(seeds, sources), distances


def _recenter_seeds(
    seeds: np.ndarray, cell_indices: np.ndarray, points: np.ndarray, label_bits: np.ndarray
) -> np.ndarray:
    """Among the points of a cell that touch the same labels as its seed, select the nearest to their centroid."""
    candidates = np.flatnonzero(label_bits == label_bits[seeds][cell_indices])
    cells = cell_indices[candidates]
    centroids = np.column_stack([np.bincount(cells, values) / np.bincount(cells) for values in points[candidates].T])
    order = np.lexsort([np.linalg.norm(points[candidates] - centroids[cells], axis=1), cells])
    return np.sort(candidates[order[np.searchsorted(cells[order], np.arange(len(seeds)))]])


def _cancel_opposite_triangles(triangles: np.ndarray, face_labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remove the pairs of oppositely oriented duplicates, which occur where a cell's outline is jagged."""
    keys = np.column_stack([np.sort(triangles, axis=1), face_labels])
    group_indices = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    orientations = np.sign(triangles - np.roll(triangles, 1, axis=1)).sum(axis=1)
    net_orientations = np.bincount(group_indices, orientations)[group_indices]
    candidates = np.flatnonzero(net_orientations * orientations > 0)
    kept_indices = candidates[np.unique(group_indices[candidates], return_index=True)[1]]
    return triangles[kept_indices], face_labels[kept_indices]


def _find_invalid_points(triangles: np.ndarray, face_labels: np.ndarray) -> np.ndarray:
    """Return the points of triangles that two interfaces share, and those where a label's surface is no manifold."""
    unique_triangles, counts = np.unique(np.sort(triangles, axis=1), axis=0, return_counts=True)
    invalid_points = [unique_triangles[counts > 1].ravel()]
    for label in np.unique(face_labels):
        surface = select_enclosing_triangles(triangles, face_labels, [label])
        edges, _, use_counts = find_unique_edges(surface)
        invalid_points += [edges[use_counts != 2].ravel(), _find_pinched_points(surface)]
    return np.unique(np.concatenate(invalid_points))


def _find_pinched_points(triangles: np.ndarray) -> np.ndarray:
    """Return the points around which the triangles form more than one fan."""
    point_count = triangles.max() + 1
    # Each corner of a triangle connects its two outgoing edges. A fan is a connected component of those.
    corner_edge_keys = [triangles * point_count + np.roll(triangles, shift, axis=1) for shift in (1, 2)]
    edge_keys, edge_indices = np.unique(corner_edge_keys, return_inverse=True)
    _, fan_indices = csgraph.connected_components(build_adjacency_matrix(edge_indices.reshape(2, -1).T, len(edge_keys)))
    fan_points = edge_keys[np.unique(fan_indices, return_index=True)[1]] // point_count
    return np.flatnonzero(np.bincount(fan_points) > 1)

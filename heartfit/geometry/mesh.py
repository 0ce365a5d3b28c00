"""Triangle meshes and their edges."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from heartfit.geometry.arrays import normalize_vectors


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh. Seen from outside, the triangles of a closed mesh are wound counterclockwise.

    Attributes:
        points: (V, 3) vertex positions, in LPS mm unless stated otherwise.
        triangles: (T, 3) vertex indices.
    """

    points: np.ndarray
    triangles: np.ndarray

    def compute_area_vectors(self) -> np.ndarray:
        """Return each triangle's unit normal times its area, (T, 3) in mm²."""
        a, b, c = self.points.take(self.triangles.T, axis=0)
        return np.cross(b - a, c - a) / 2

    def compute_centroids(self) -> np.ndarray:
        """Return the (T, 3) centroids of the triangles."""
        a, b, c = self.points.take(self.triangles.T, axis=0)
        return (a + b + c) / 3

    def compute_vertex_areas(self) -> np.ndarray:
        """Return (V,) areas in mm²: a third of each triangle that is incident to the vertex."""
        corner_areas = np.linalg.norm(self.compute_area_vectors(), axis=1).repeat(3) / 3
        return np.bincount(self.triangles.ravel(), corner_areas, len(self.points))

    def compute_vertex_normals(self) -> np.ndarray:
        """Return (V, 3) area-weighted unit normals. They are zero at vertices that no triangle uses."""
        vertex_indices = self.triangles.ravel()
        sums = [
            np.bincount(vertex_indices, component.repeat(3), len(self.points))
            for component in self.compute_area_vectors().T
        ]
        return normalize_vectors(np.column_stack(sums))

    def compute_volume(self) -> float:
        """Return the volume of a closed mesh in mm³. It is negative if the triangles face inward."""
        return float(np.sum(self.points[self.triangles[:, 0]] * self.compute_area_vectors())) / 3

    def transform(self, matrix: np.ndarray) -> "Mesh":
        """Map each point p to `p @ matrix`. A reflection also reverses the winding, so normals stay outward."""
        triangles = self.triangles if np.linalg.det(matrix) > 0 else self.triangles[:, ::-1]
        return Mesh(self.points @ matrix, triangles)

    def is_closed(self) -> bool:
        """Return whether every edge has two triangles, which traverse it in opposite directions."""
        edges, _, triangle_counts = find_unique_edges(self.triangles)
        if not np.all(triangle_counts == 2):
            return False
        return len(np.unique(list_directed_edges(self.triangles), axis=0)) == 2 * len(edges)


def remove_unused_points(mesh: Mesh) -> Mesh:
    """Return the mesh without the points that no triangle uses. The other points keep their order."""
    is_used = np.zeros(len(mesh.points), bool)
    is_used[mesh.triangles] = True
    return Mesh(mesh.points[is_used], (is_used.cumsum() - 1)[mesh.triangles.reshape(-1, 3)])


def list_directed_edges(triangles: np.ndarray) -> np.ndarray:
    """Return (3T, 2) vertex indices. Edge `3 * t + c` runs from corner c of triangle t to the next corner."""
    return np.stack([triangles, np.roll(triangles, -1, axis=1)], axis=-1).reshape(-1, 2)


def find_unique_edges(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the undirected edges of triangles (T, 3).

    Returns:
        The (E, 2) vertex indices of the edges, the (T, 3) edge index of each side of each triangle, and the
        (E,) number of triangles on each edge.
    """
    pairs = np.sort(list_directed_edges(triangles), axis=1).astype(np.int64)
    keys = pairs[:, 0] << 32 | pairs[:, 1]
    _, first_indices, edge_indices, triangle_counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    return pairs[first_indices], edge_indices.reshape(-1, 3), triangle_counts


def find_boundary_edges(triangles: np.ndarray) -> np.ndarray:
    """Return the (E, 2) edges that have only one triangle, in the direction of that triangle's winding."""
    _, edge_indices, triangle_counts = find_unique_edges(triangles)
    return list_directed_edges(triangles)[triangle_counts[edge_indices.ravel()] == 1]


def bridge_edges(boundary_edges: np.ndarray, opposite_edges: np.ndarray) -> np.ndarray:
    """Return (2E, 3) triangles that join each of `boundary_edges` (E, 2) to the same row of `opposite_edges`."""
    a, b = boundary_edges.T
    c, d = opposite_edges.T
    return np.vstack([np.column_stack([b, a, c]), np.column_stack([b, c, d])])


def build_adjacency_matrix(edges: np.ndarray, vertex_count: int) -> sparse.csr_array:
    """Build the symmetric (vertex_count, vertex_count) adjacency matrix of undirected edges (E, 2)."""
    rows = edges.ravel()
    columns = edges[:, ::-1].ravel()
    return sparse.csr_array((np.ones(edges.size), (rows, columns)), (vertex_count, vertex_count))

"""The whole heart as one multi-label mesh, in which adjacent structures share their triangles."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.geometry.mesh import Mesh, find_boundary_edges, remove_unused_points
from heartfit.geometry.rasterization import voxelize_mesh
from heartfit.structures import AORTA, LA, LV, LV_WALL, RA, RV, TRUNK

MESH_STRUCTURES = (LV, RV, LA, RA, LV_WALL, AORTA, TRUNK)
# Each valve is the interface between two labels, and its center is the landmark of that name.
VALVES = {
    "Mitral valve": (LV.label, LA.label),
    "Tricuspid valve": (RV.label, RA.label),
    "Aortic valve": (LV.label, AORTA.label),
    "Pulmonary valve": (RV.label, TRUNK.label),
}
# The landmarks that are vertices of the mesh.
VERTEX_LANDMARK_NAMES = ("Apex", "Endocardial apex", "RV apex", "Anterior insertion", "Inferior insertion")


@dataclass(frozen=True, eq=False)
class HeartMesh:
    """A whole-heart mesh with its landmarks.

    Attributes:
        mesh: All triangles, in LPS mm.
        face_labels: (T, 2) labels inside and outside each triangle. The normal points to the outside.
        landmarks: (3,) LPS positions, by the names in `VALVES` and `VERTEX_LANDMARK_NAMES`.
    """

    mesh: Mesh
    face_labels: np.ndarray
    landmarks: Mapping[str, np.ndarray]

    def surface(self, labels: Collection[int]) -> Mesh:
        """Return the closed, outward-facing surface of the union of the structures with these labels."""
        return extract_enclosing_surface(self.mesh, self.face_labels, labels)

    def transform(self, matrix: np.ndarray) -> "HeartMesh":
        """Map each point and landmark p to `p @ matrix`."""
        landmarks = {name: point @ matrix for name, point in self.landmarks.items()}
        return HeartMesh(self.mesh.transform(matrix), self.face_labels, landmarks)

    def labels_on(self, grid: Grid) -> np.ndarray:
        """Return a uint8 array of shape `grid.shape`, with the label at each voxel's center."""
        return voxelize_on_grid(self.mesh, self.face_labels, grid)

    def ring(self, valve: str) -> np.ndarray:
        """Return the vertex indices around a valve, in order. `valve` is a key of `VALVES`."""
        valve_triangles = self.mesh.triangles[find_interface_triangles(self.face_labels, *VALVES[valve])]
        successors = dict(find_boundary_edges(valve_triangles).tolist())
        ring = list(successors)[:1]
        for _ in range(len(successors) - 1):
            ring.append(successors[ring[-1]])
        return np.array(ring, int)


def voxelize_on_grid(mesh: Mesh, face_labels: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the uint8 label at each voxel center of `grid`, for a mesh in LPS without self-intersections."""
    triangles = mesh.triangles if np.linalg.det(grid.steps) > 0 else mesh.triangles[:, ::-1]
    return voxelize_mesh(Mesh(grid.to_index(mesh.points)[:, [1, 2, 0]], triangles), face_labels, grid.shape)


def extract_enclosing_surface(mesh: Mesh, face_labels: np.ndarray, label_values: Collection[int]) -> Mesh:
    """Return the closed, outward-facing surface of the union of `label_values`, without unused points."""
    return remove_unused_points(
        Mesh(mesh.points, select_enclosing_triangles(mesh.triangles, face_labels, label_values))
    )


def find_interface_triangles(face_labels: np.ndarray, first_label: int, second_label: int) -> np.ndarray:
    """Return a (T,) mask of the triangles that separate two labels."""
    inside, outside = face_labels.T
    return ((inside == first_label) | (outside == first_label)) & ((inside == second_label) | (outside == second_label))


def select_enclosing_triangles(
    triangles: np.ndarray, face_labels: np.ndarray, label_values: Collection[int]
) -> np.ndarray:
    """Return the (N, 3) triangles that bound the union of `label_values`, wound to face outward."""
    inside, outside = np.isin(face_labels, list(label_values)).T
    return np.vstack([triangles[inside & ~outside], triangles[outside & ~inside, ::-1]])

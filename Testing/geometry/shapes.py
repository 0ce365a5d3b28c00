"""Shapes with known properties."""

import numpy as np
from scipy.spatial import ConvexHull

from heartfit.geometry.arrays import dot
from heartfit.geometry.mesh import Mesh

# Orthonormal rows, none of which is parallel to a coordinate axis.
OBLIQUE_AXES = np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3


def build_sphere(radius, point_count=1500):
    """Triangulate a Fibonacci lattice, with outward normals."""
    z = np.linspace(-1, 1, point_count + 2)[1:-1]
    angles = np.arange(point_count) * np.pi * (3 - np.sqrt(5))
    ring_radii = np.sqrt(1 - z**2)
    points = radius * np.column_stack([ring_radii * np.cos(angles), ring_radii * np.sin(angles), z])
    triangles = ConvexHull(points).simplices
    faces_inward = dot(Mesh(points, triangles).compute_area_vectors(), points[triangles[:, 0]]) < 0
    return Mesh(points, np.where(faces_inward[:, None], triangles[:, ::-1], triangles))

import numpy as np
import pytest

from heartfit.geometry.arrays import dot
from heartfit.geometry.mesh import Mesh
from Testing.geometry.shapes import build_sphere


def test_is_closed_detects_missing_triangle():
    sphere = build_sphere(10)
    assert sphere.is_closed()
    assert not Mesh(sphere.points, sphere.triangles[1:]).is_closed()


def test_mesh_volume_and_area_match_sphere():
    sphere = build_sphere(10)
    assert sphere.compute_volume() == pytest.approx(4000 / 3 * np.pi, rel=0.01)
    assert sphere.compute_vertex_areas().sum() == pytest.approx(400 * np.pi, rel=0.01)


def test_compute_vertex_normals_is_radial_on_sphere_and_zero_at_unused_point():
    sphere = build_sphere(10)
    normals = Mesh(np.vstack([sphere.points, np.zeros(3)]), sphere.triangles).compute_vertex_normals()
    assert dot(normals[:-1], sphere.points / 10) == pytest.approx(1, abs=1e-3)
    assert not normals[-1].any()

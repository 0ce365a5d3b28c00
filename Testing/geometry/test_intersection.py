import numpy as np
import pytest

from heartfit.geometry.intersection import find_candidate_pairs, find_intersecting_triangles
from heartfit.geometry.mesh import Mesh
from Testing.geometry.shapes import build_sphere


@pytest.mark.parametrize(("distance", "expected"), [(19, True), (21, False)])
def test_find_intersecting_triangles_detects_only_overlapping_spheres(distance, expected):
    sphere = build_sphere(10, point_count=300)
    points = np.vstack([sphere.points, sphere.points + np.array([distance, 0, 0])])
    triangles = np.vstack([sphere.triangles, sphere.triangles + len(sphere.points)])
    assert (len(find_intersecting_triangles(Mesh(points, triangles))) > 0) == expected


@pytest.mark.parametrize("outlier_mm", [0, 1e5])
def test_find_candidate_pairs_lists_every_pair_of_overlapping_boxes(outlier_mm):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 20, (200, 1, 3)) + rng.normal(size=(200, 3, 3)) * rng.uniform(0.2, 3, (200, 1, 1))
    corners[0, 0] += outlier_mm
    is_before_end = (corners.min(axis=1)[:, None] <= corners.max(axis=1)).all(axis=-1)
    expected = np.argwhere(np.triu(is_before_end & is_before_end.T, 1))
    actual = find_candidate_pairs(Mesh(corners.reshape(-1, 3), np.arange(600).reshape(-1, 3)))
    np.testing.assert_array_equal(np.unique(np.sort(actual, axis=1), axis=0), expected)

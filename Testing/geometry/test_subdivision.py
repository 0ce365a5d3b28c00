import numpy as np

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.mesh import find_unique_edges
from heartfit.geometry.subdivision import build_limit_surface, subdivide_triangles
from heartfit.myocardium.cmrep.template import build_ideal_heart


def evaluate_limit_surface(triangles, sheets, values, vertex_count):
    """Return limit values and normals at the sites of the first `vertex_count` vertices."""
    surface = build_limit_surface(triangles, sheets)
    sites = np.flatnonzero(surface.site_vertices < vertex_count)
    sites = sites[np.lexsort((surface.site_sheets[sites], surface.site_vertices[sites]))]
    normals = normalize_vectors(np.cross(surface.tangent_u @ values[:, :3], surface.tangent_v @ values[:, :3]))
    return (surface.position @ values)[sites], normals[sites]


def count_edges(triangles, triangles_per_edge):
    _, _, triangle_counts = find_unique_edges(triangles)
    return np.count_nonzero(triangle_counts == triangles_per_edge)


def test_limit_surface_is_invariant_under_subdivision():
    skeleton, control_points = build_ideal_heart()
    triangles, sheets = skeleton.control_triangles, skeleton.control_sheets
    fine_triangles, refinement = subdivide_triangles(triangles)
    expected, expected_normals = evaluate_limit_surface(triangles, sheets, control_points, len(control_points))
    actual, actual_normals = evaluate_limit_surface(
        fine_triangles, sheets.repeat(4), refinement @ control_points, len(control_points)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert np.percentile(dot(actual_normals, expected_normals), 2) > 0.9999


def test_subdivide_triangles_splits_seam_and_free_edges_in_two():
    skeleton, _ = build_ideal_heart()
    triangles = skeleton.control_triangles
    fine_triangles, _ = subdivide_triangles(triangles)
    assert count_edges(triangles, 3) > 0
    assert count_edges(fine_triangles, 3) == 2 * count_edges(triangles, 3)
    assert count_edges(fine_triangles, 1) == 2 * count_edges(triangles, 1)

import numpy as np

from heartfit.geometry.heart_mesh import find_interface_triangles
from heartfit.geometry.mesh import Mesh
from heartfit.structures import LV, LV_WALL
from heartfit.whole_heart.mesh.model import load_shipped_mesh_model
from heartfit.whole_heart.mesh.untangling import find_self_intersections, untangle_mesh
from Testing.whole_heart.helpers import assert_valid_mesh


def test_untangle_mesh_separates_walls_and_keeps_distant_points():
    model = load_shipped_mesh_model().core
    template, mean = model.template, model.shape.mean
    apex, endocardial_apex = mean[template.landmark_indices[:2]]
    is_endocardium = find_interface_triangles(template.face_labels, LV.label, LV_WALL.label)
    vertex_indices = np.unique(template.triangles[is_endocardium])
    weights = np.exp(-np.sum((mean[vertex_indices] - endocardial_apex) ** 2, axis=1) / 15**2)
    points = mean.copy()
    points[vertex_indices] += 2 * (apex - endocardial_apex) * weights[:, None]
    assert len(find_self_intersections(Mesh(points, template.triangles), template.face_labels))

    untangled = untangle_mesh(points, mean, template)
    assert_valid_mesh(template.build_heart_mesh(untangled))
    is_distant = np.linalg.norm(mean - apex, axis=1) > 45
    assert np.allclose(untangled[is_distant], points[is_distant])

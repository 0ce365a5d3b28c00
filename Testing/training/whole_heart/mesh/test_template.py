import numpy as np
import pytest

from heartfit.training.whole_heart.mesh.template import build_mesh_template
from heartfit.whole_heart.mesh.untangling import find_self_intersections


@pytest.mark.slow
def test_build_mesh_template_gives_closed_surfaces_and_correct_landmarks(mean_heart):
    model, mesh, labels = mean_heart
    template, points = build_mesh_template(labels)
    actual = template.build_heart_mesh(points)
    expected = model.template.build_heart_mesh(mesh.points)
    assert len(find_self_intersections(actual.mesh, actual.face_labels)) == 0
    assert all(actual.surface([label]).is_closed() for label in range(1, 8))
    assert template.blend_weights.sum(axis=1) == pytest.approx(1)
    assert max(np.linalg.norm(point - expected.landmarks[name]) for name, point in actual.landmarks.items()) < 15

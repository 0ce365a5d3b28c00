import numpy as np
import pytest

from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.skeleton import RV_SHEET
from heartfit.myocardium.cmrep.validity import Violation, find_violations


def test_find_violations_accepts_template(template):
    assert find_violations(template) == []


@pytest.mark.parametrize(
    ("radius_mm", "expected"),
    [(-5, Violation.NON_POSITIVE_RADIUS), (40, Violation.STEEP_RADIUS_GRADIENT), (40, Violation.FOLDED_BOUNDARY)],
)
def test_find_violations_detects_invalid_radius(template, radius_mm, expected):
    control_points = template.control_points.copy()
    control_points[np.linalg.norm(control_points[:, :3] - [-28, 0, 30], axis=1) < 12, 3] = radius_mm
    assert expected in find_violations(Atoms(template.skeleton, control_points))


def test_find_violations_detects_open_seam(template):
    control_points = template.control_points.copy()
    control_points[template.skeleton.control_seam, 3] -= 1
    assert Violation.OPEN_SEAM in find_violations(Atoms(template.skeleton, control_points))


def test_find_violations_rejects_rv_wall_that_crosses_septum(template):
    skeleton = template.skeleton
    control_points = template.control_points.copy()
    lv_indices = skeleton.control_triangles[skeleton.control_sheets != RV_SHEET]
    rv_indices = np.setdiff1d(np.arange(len(control_points)), lv_indices)
    squared_distances = np.sum((control_points[rv_indices, :3] - [50, 0, 25]) ** 2, axis=1)
    control_points[rv_indices, 0] -= 43.2 * np.exp(-squared_distances / 30**2)
    assert find_violations(Atoms(skeleton, control_points))

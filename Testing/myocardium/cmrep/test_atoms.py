import numpy as np

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.myocardium.cmrep.skeleton import LV_SHEET, RV_SHEET, SEPTAL_SHEET
from heartfit.structures import LV


def test_build_solid_is_closed_around_three_sheets(template):
    solid = template.build_solid()
    assert solid.is_closed()
    assert solid.compute_volume() > 0
    assert set(template.skeleton.sheets) == {LV_SHEET, SEPTAL_SHEET, RV_SHEET}


def test_spokes_are_unit_normals_of_boundary(template):
    np.testing.assert_allclose(np.linalg.norm(template.spokes, axis=1), 1)
    shell = template.get_shell(LV.label)
    directions_into_wall = -normalize_vectors(template.normals[shell.triangles].sum(axis=1))
    cosines = dot(normalize_vectors(shell.compute_area_vectors()), directions_into_wall)
    assert np.percentile(cosines, 5) > 0.98

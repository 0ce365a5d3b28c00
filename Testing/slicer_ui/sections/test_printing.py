import pytest
from vtkmodules.vtkIOGeometry import vtkSTLReader

import heartfit
from heartfit.geometry.polydata import convert_from_polydata
from heartfit.measurement.planes import PLANE_NAMES
from heartfit.slicer_ui.scene.print_preview import PREVIEW_ROLE
from heartfit.structures import LV
from Testing.slicer_ui.host import qt
from Testing.slicer_ui.user import User


@pytest.fixture
def user(host):
    return User(host, "WholeHeartSeg")


def test_exports_use_edited_labels_and_do_not_overwrite(user, heart_result, tmp_path):
    user.load_scan(heart_result.scan, heart_result)
    user.erase_slice(LV)
    user.expand_group("castGroup")
    for row, structure in enumerate(user.case.result.structures):
        user.widgets.castList.item(row).setCheckState(qt.Qt.Checked if structure == LV else qt.Qt.Unchecked)
    user.click("shellBox")
    user.type_text("shellEdit", "1,5")
    user.click("castButton", tmp_path / "Herz ü")
    reader = vtkSTLReader()
    reader.SetFileName(str(tmp_path / "Herz ü.stl"))
    reader.Update()
    expected = heartfit.cast(user.case.result, ["lv"], shell_mm=1.5).mesh.compute_volume()
    assert convert_from_polydata(reader.GetOutput()).compute_volume() == pytest.approx(expected, rel=1e-3)
    user.click("castButton", tmp_path / "Herz ü")
    assert "already exists" in user.message
    user.click("shellBox")
    user.click("planesButton", tmp_path)
    assert len(list((tmp_path / "planes-1").iterdir())) == 2 * len(PLANE_NAMES)


def test_preview_replaces_surfaces_until_a_setting_changes(user, heart_result):
    user.load_scan(heart_result.scan, heart_result)
    user.expand_group("castGroup")
    for row, structure in enumerate(user.case.result.structures):
        user.widgets.castList.item(row).setCheckState(qt.Qt.Checked if structure == LV else qt.Qt.Unchecked)
    user.type_text("smoothingEdit", "3")
    user.click("previewBox")
    expected = heartfit.cast(user.case.result, ["lv"], smoothing_mm=3).mesh
    assert user.case.get_node(PREVIEW_ROLE).GetPolyData().GetNumberOfPolys() == len(expected.triangles)
    assert user.widgets.previewBox.checked
    assert not user.case.get_node(LV.key).GetDisplayNode().GetVisibility3D()
    user.click("shellBox")
    assert user.case.get_node(PREVIEW_ROLE) is None
    assert not user.widgets.previewBox.checked
    assert user.case.get_node(LV.key).GetDisplayNode().GetVisibility3D()

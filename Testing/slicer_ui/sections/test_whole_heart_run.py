import numpy as np
import pytest
from vtkmodules.vtkCommonTransforms import vtkTransform

from heartfit.geometry.polydata import convert_from_polydata
from heartfit.image.scan import Scan
from heartfit.options import WholeHeartMethod
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene import nodes, space
from heartfit.structures import LA, LV
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.helpers import compute_dice
from Testing.slicer_ui.user import User


def compute_centroid(heart_phantom, structure):
    return heart_phantom.grid.to_world(np.argwhere(heart_phantom.labels == structure.label).mean(axis=0))


@pytest.fixture
def user(host):
    return User(host, "WholeHeartSeg")


def load_phantom(user, phantom):
    user.load_scan(Scan(phantom.voxels[None], phantom.grid, oriented=True))
    user.expand_group("advancedGroup")


def test_run_segments_every_frame_of_4d_scan(user, heart_phantom):
    small_phantom = generate_heart_phantom(step_mm=2.5, scale=0.9)
    index = small_phantom.grid.to_index(
        heart_phantom.grid.to_world(np.moveaxis(np.indices(heart_phantom.grid.shape), 0, -1))
    )
    systole = small_phantom.voxels[
        tuple(np.moveaxis(np.rint(index).clip(0, np.array(small_phantom.grid.shape) - 1), -1, 0).astype(int))
    ]
    user.load_scan(Scan(np.array([systole, heart_phantom.voxels]), heart_phantom.grid, oriented=True))
    user.select_item("methodBox", 1 + list(WholeHeartMethod).index(WholeHeartMethod.MESH))
    user.click("runButton")
    user.select_item("methodBox", 0)
    assert user.case.result, user.message
    assert user.case.result.method is WholeHeartMethod.MESH, user.message
    table = user.read_measurements()
    assert table["LV ejection fraction"] == pytest.approx(100 * (1 - 0.9**3), abs=8)
    for button, name, index in (("esButton", "systolic", 0), ("edButton", "diastolic", 1)):
        user.click(button)
        displayed_volume_ml = np.count_nonzero(user.read_labels() == LV.label) * heart_phantom.grid.voxel_volume_ml
        assert user.case.frame_index == index
        assert table[f"LV end-{name} volume"] == pytest.approx(displayed_volume_ml, abs=0.1)


def test_corrected_case_can_be_used_as_atlas(user, heart_phantom, tmp_path):
    load_phantom(user, heart_phantom)
    user.select_item("methodBox", 1 + list(WholeHeartMethod).index(WholeHeartMethod.SAPS))
    user.click("runButton")
    assert user.case.result.method is WholeHeartMethod.SAPS
    before = convert_from_polydata(user.case.get_node(LA.key).GetPolyData()).compute_volume()
    upper_half = (user.read_labels() == LA.label) & (
        np.indices(heart_phantom.grid.shape)[0] > heart_phantom.grid.to_index(compute_centroid(heart_phantom, LA))[0]
    )
    user.paint(LA, upper_half, erase=True)
    user.click("refitButton")
    after = convert_from_polydata(user.case.get_node(LA.key).GetPolyData()).compute_volume()
    corrected = user.read_labels()
    assert after < 0.7 * before
    assert after / 1000 == pytest.approx(
        np.count_nonzero(corrected == LA.label) * heart_phantom.grid.voxel_volume_ml, rel=0.05
    )

    user.click("addCaseButton", tmp_path)
    user.widgets.modelPath.currentPath = str(tmp_path)
    user.click("runButton", True)
    user.widgets.modelPath.currentPath = ""
    user.select_item("methodBox", 0)
    assert user.case.result.status is Status.AUTOMATIC, user.message
    assert compute_dice(user.read_labels(), corrected, LA.label) > 0.85


def test_point_marker_applies_only_to_its_case(user, heart_phantom):
    load_phantom(user, heart_phantom)
    first_volume = user.case.volume
    user.click("pointButton")
    user.click_at(compute_centroid(heart_phantom, LV))
    np.testing.assert_allclose(user.controller.build_options().point, compute_centroid(heart_phantom, LV), atol=1)
    user.load_scan(Scan(heart_phantom.voxels[None], heart_phantom.grid, oriented=True))
    assert user.controller.build_options().point is None
    user.select_volume(first_volume)
    user.case.marker.SetNthControlPointPosition(0, 9000, 0, 0)
    user.click("runButton")
    assert "outside" in user.message


def test_box_marker_is_converted_to_scan_coordinates(user, heart_phantom):
    load_phantom(user, heart_phantom)
    translation = vtkTransform()
    transform = nodes.add_node("vtkMRMLLinearTransformNode", "Moved")
    translation.Translate(100, 0, 0)
    transform.SetMatrixTransformToParent(translation.GetMatrix())
    user.case.volume.SetAndObserveTransformNodeID(transform.GetID())
    user.click("regionButton")
    user.case.marker.SetCenter(space.to_world(user.case.volume, compute_centroid(heart_phantom, LV)))
    user.case.marker.SetSize(100, 120, 140)
    np.testing.assert_allclose(
        user.controller.build_options().box,
        compute_centroid(heart_phantom, LV) + np.outer([-1, 1], [50, 60, 70]),
        atol=1e-3,
    )

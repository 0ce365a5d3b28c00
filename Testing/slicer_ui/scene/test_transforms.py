import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from vtkmodules.vtkCommonTransforms import vtkThinPlateSplineTransform, vtkTransform

from heartfit.geometry.mesh import Mesh
from heartfit.geometry.polydata import convert_to_polydata
from heartfit.geometry.reorientation import reorient_to_grid
from heartfit.slicer_ui.scene import nodes, space, volumes
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.worker_client.background import get_background_executor
from heartfit.structures import LV
from Testing.helpers import compute_dice
from Testing.slicer_ui.user import add_segmentable_copy


def apply_rigid_transform(volume, scale=1.0):
    transform = vtkTransform()
    node = nodes.add_node("vtkMRMLLinearTransformNode", "Moved")
    transform.Translate(40, -25, 10)
    transform.RotateWXYZ(35, 1, 2, 3)
    transform.Scale(scale, scale, scale)
    node.SetMatrixTransformToParent(transform.GetMatrix())
    volume.SetAndObserveTransformNodeID(node.GetID())
    return node


def test_outputs_follow_rigid_transform_of_volume(user, phantom, phantom_scan, phantom_result):
    volume = volumes.add_scan(phantom_scan, "Scan")
    apply_rigid_transform(volume)
    user.select_volume(volume)
    user.click("placeButton")
    for point in phantom.landmarks:
        user.click_at(point)
    user.click("runButton")
    assert compute_dice(user.read_labels(), phantom_result.frames[0].labels, LV.label) > 0.93
    other_transform = apply_rigid_transform(volume)
    assert {user.case.get_node(role).GetParentTransformNode() for role in (LABELS_ROLE, LV.key)} == {other_transform}


def test_scaled_volume_is_measured_on_hardened_copy(user, phantom_scan, phantom_result):
    volume = user.load_scan(phantom_scan)
    apply_rigid_transform(volume, scale=1.1)
    user.click("runButton")
    assert user.case.volume.GetName() == "Scan hardened"
    assert volume.GetParentTransformNode() is not None
    voxel_count = np.count_nonzero(phantom_result.frames[0].labels == LV.label)
    expected = 1.1**3 * voxel_count * phantom_scan.grid.voxel_volume_ml
    assert user.read_measurements()["LV cavity volume at the scanned phase"] == pytest.approx(expected, rel=0.12)


def apply_warp(volume, phantom):
    """Translate `volume` by a nonlinear transform, and return the (3,) translation in LPS mm."""
    warp = vtkThinPlateSplineTransform()
    corners = phantom.grid.to_world(np.argwhere(np.ones((2, 2, 2))) * phantom.grid.shape) * space.LPS_TO_RAS
    translation = 2 * phantom.grid.steps[1]
    for set_landmarks, positions in (
        (warp.SetSourceLandmarks, corners),
        (warp.SetTargetLandmarks, corners + translation * space.LPS_TO_RAS),
    ):
        set_landmarks(convert_to_polydata(Mesh(positions, np.zeros((0, 3)))).GetPoints())
    warp.SetBasisToR()
    node = nodes.add_node("vtkMRMLTransformNode", "Warp")
    node.SetAndObserveTransformToParent(warp)
    volume.SetAndObserveTransformNodeID(node.GetID())
    return translation


def test_copying_does_not_block_panel_and_can_be_canceled(user, phantom, phantom_scan):
    volume = user.load_scan(phantom_scan)
    apply_warp(volume, phantom)
    is_released = threading.Event()
    get_background_executor().submit(is_released.wait)
    try:
        user.click("runButton", wait=False)
        assert "Copying" in user.message
        user.click("cancelButton")
    finally:
        is_released.set()
    get_background_executor().wait_until_idle()
    user.wait_until_idle()
    assert nodes.get_nodes_by_class(volumes.VOLUME_CLASS) == [volume]
    user.click("placeButton")
    assert user.case.volume.GetName() == "Scan hardened"
    assert user.get_widget("placeButton").isChecked()


def test_volume_copy_resamples_each_frame_of_cine(host, phantom, cine_scan):
    volume = volumes.add_scan(cine_scan, "Scan")
    apply_warp(volume, phantom)
    frames = np.array(volumes.export_image(add_segmentable_copy(volume)).frames)
    inner_box = (slice(None), *[slice(1, size - 1) for size in cine_scan.grid.shape])
    np.testing.assert_allclose(frames[inner_box], cine_scan.voxels[inner_box], atol=1e-3)


def test_volume_copy_resamples_warp(host, phantom, phantom_scan):
    volume = volumes.add_scan(phantom_scan, "Scan")
    translation = apply_warp(volume, phantom)
    assert not space.is_rigid(volume)
    copy = volumes.export_image(add_segmentable_copy(volume))
    before, after = (
        grid.to_world(np.array(ndimage.center_of_mass(voxels > 0.8)))
        for grid, voxels in ((phantom.grid, phantom.voxels), (copy.grid, copy.frames[0]))
    )
    np.testing.assert_allclose(after - before, translation, atol=1)
    np.testing.assert_allclose(copy.grid.spacing, phantom.grid.spacing, rtol=0.01)


def test_volume_moved_after_fit_is_not_refitted(user, phantom_scan, phantom_result):
    volume = user.load_scan(phantom_scan, phantom_result)
    volume.SetOrigin(np.add(volume.GetOrigin(), 5))
    user.click("leftOutBox")
    assert "moved or resampled" in user.message
    assert not user.get_widget("leftOutBox").isChecked()


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_reorient_to_grid_recovers_permuted_and_flipped_array(phantom, axes):
    reoriented_grid = phantom.grid.transpose(axes)
    reoriented_grid = replace(
        reoriented_grid,
        origin=reoriented_grid.to_world(np.array([0, reoriented_grid.shape[1] - 1, 0])),
        steps=reoriented_grid.steps * [[1], [-1], [1]],
    )
    np.testing.assert_array_equal(
        reorient_to_grid(phantom.labels.transpose(axes)[:, ::-1], reoriented_grid, phantom.grid), phantom.labels
    )
    assert (
        reorient_to_grid(phantom.labels, phantom.grid, replace(reoriented_grid, origin=reoriented_grid.origin + 0.5))
        is None
    )

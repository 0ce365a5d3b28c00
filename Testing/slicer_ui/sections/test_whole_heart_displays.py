from dataclasses import replace

import numpy as np
import pytest
import slicer

import heartfit
from heartfit.measurement.planes import PLANE_NAMES
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene import layouts, space, views
from heartfit.slicer_ui.scene.surfaces import THICKNESS_ROLE
from heartfit.structures import ARCH, LA
from Testing.slicer_ui.user import User


def assert_view_shows_plane(view, plane):
    matrix = slicer.util.arrayFromVTKMatrix(views.get_slice_node(view).GetSliceToRAS())[:3].T * space.LPS_TO_RAS
    np.testing.assert_allclose(matrix[[0, 1, 3]], [plane.right, plane.up, plane.centre], atol=1e-3)


@pytest.fixture
def user(host):
    return User(host, "WholeHeartSeg")


def test_plane_buttons_show_planes_in_reopened_scene(user, heart_result, tmp_path):
    user.load_scan(heart_result.scan, heart_result)
    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    np.testing.assert_array_equal(user.case.frame.heart.mesh.points, heart_result.frames[0].heart.mesh.points)
    planes = heartfit.planes(heart_result)
    user.select_item("layoutBox", 2)
    for view, name in zip(layouts.get_grid_view_names(4), PLANE_NAMES, strict=True):
        assert_view_shows_plane(view, planes[name])
    for button, name in zip(("shortAxis", "twoChamber", "threeChamber", "fourChamber"), PLANE_NAMES, strict=True):
        user.click(f"{button}Button")
        assert_view_shows_plane("Red", planes[name])
    red, green, blue = np.moveaxis(user.host.layout.render_view("Red").astype(int), -1, 0)
    lv = np.argwhere((red > green + 25) & (abs(green - blue) < 5))
    rv = np.argwhere((blue > red + 25) & (blue > green + 15))
    assert rv[:, 1].mean() < lv[:, 1].mean()


def test_zoom_ignores_descending_aorta(user, heart_result):
    def read_center(labels):
        user.load_scan(heart_result.scan, replace(heart_result, frames=(replace(frame, labels=labels),)))
        return slicer.util.arrayFromVTKMatrix(views.get_slice_node().GetSliceToRAS())[:3, 3]

    frame = heart_result.frames[0]
    labels = np.where(np.isin(frame.labels, views.HEART_LABELS), frame.labels, 0)
    expected_center = read_center(labels.copy())
    labels[:, :2, :2] = ARCH.label
    np.testing.assert_allclose(read_center(labels), expected_center, atol=heart_result.grid.spacing.max())


def test_plane_layout_reports_missing_mesh(user, heart_result):
    user.load_scan(heart_result.scan, replace(heart_result, frames=(replace(heart_result.frames[0], heart=None),)))
    user.select_item("layoutBox", 2)
    assert "no whole-heart mesh" in user.message
    assert user.get_widget("layoutBox").currentIndex() == 0


def test_thickness_is_measured_on_request_names_license_and_follows_refit(user, heart_result):
    user.load_scan(heart_result.scan, heart_result)
    assert "NC" not in user.get_widget("noticeLabel").text()
    assert not user.get_widget("thicknessBox").isChecked()
    user.click("thicknessBox")
    assert "CC BY-NC-SA" in user.get_widget("noticeLabel").text()
    assert user.case.result.status is Status.AUTOMATIC
    assert 4 < user.read_measurements()["Mean LV wall thickness at the scanned phase"] < 16
    assert user.case.get_node(THICKNESS_ROLE).GetDisplayVisibility()

    before = user.case.frame
    labels = user.read_labels()
    slice_indices = np.indices(labels.shape)[0]
    user.paint(LA, (labels == LA.label) & (slice_indices > np.median(slice_indices[labels == LA.label])), erase=True)
    user.click("refitButton")
    after = user.case.frame
    assert after.heart.surface([LA.label]).compute_volume() < 0.8 * before.heart.surface([LA.label]).compute_volume()
    assert after.medial
    assert not after.outdated
    user.select_item("layoutBox", 1)
    assert np.mean(np.ptp(user.host.layout.render_view(layouts.BULLSEYE_VIEW), axis=-1) > 30) > 0.05
    user.select_item("layoutBox", 0)

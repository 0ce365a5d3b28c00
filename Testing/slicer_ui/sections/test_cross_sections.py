from dataclasses import replace

import numpy as np
import pytest
import slicer

import heartfit
from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.heart_mesh import VALVES
from heartfit.image.scan import Scan
from heartfit.measurement.cross_sections import compute_cross_sections
from heartfit.result.adjustments import Site
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene import heart_mesh, layouts, points, space, views
from heartfit.slicer_ui.scene.cross_sections import CURVE_ROLE, LINE_ROLE
from heartfit.structures import ARCH, LV
from Testing.measurement.test_cross_sections import OBLIQUE, UPRIGHT, compute_positions, replace_reasons
from Testing.slicer_ui.user import User


@pytest.fixture
def user(host):
    return User(host, "WholeHeartSeg")


def load_result(user, result):
    voxels = np.array([np.where(frame.labels, 300, -50) for frame in result.frames], np.float32)
    user.load_scan(Scan(voxels, result.grid, oriented=True), result)


def select_site(user, title):
    box = user.reveal_widget("siteBox")
    user.select_item("siteBox", next(index for index in range(box.count()) if box.itemText(index).startswith(title)))


def get_section(user, site):
    return compute_cross_sections(user.case.result).measured[site]


def get_site_text(user):
    return user.get_widget("siteBox").currentText()


def test_dragged_diameter_is_stored_marked_reopened_and_reset(user, tmp_path):
    load_result(user, OBLIQUE.result)
    select_site(user, "Aortic sinus")
    automatic = get_section(user, Site.AORTA_SINUS)
    slice_to_ras = slicer.util.arrayFromVTKMatrix(views.get_slice_node().GetSliceToRAS())
    assert abs(slice_to_ras[:3, 2] * space.LPS_TO_RAS @ automatic.normal) == pytest.approx(1)
    np.testing.assert_allclose(points.read_points(user.case.get_node(LINE_ROLE)), automatic.points, atol=1e-3)
    assert user.case.result.status is Status.AUTOMATIC

    start, end = automatic.points
    user.drag(end, end + 0.2 * (end - start))
    expected_mm = pytest.approx(1.2 * automatic.longest_diameter_mm, abs=0.5)
    assert user.read_measurements()["Aortic sinus diameter (adjusted)"] == expected_mm
    assert get_site_text(user).endswith("(adjusted)")
    assert user.case.result.status is Status.CORRECTED

    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    select_site(user, "Aortic sinus")
    assert user.case.get_node(LINE_ROLE).GetLineLengthWorld() == expected_mm
    user.click("resetSiteButton")
    assert not user.case.result.adjustments
    np.testing.assert_allclose(points.read_points(user.case.get_node(LINE_ROLE)), automatic.points, atol=1e-3)


def test_dragged_curve_has_the_perimeter_that_slicer_draws(user):
    load_result(user, OBLIQUE.result)
    select_site(user, "Aortic sinus")
    user.select_item("layoutBox", 2)
    select_site(user, "Mitral annulus")
    assert layouts.is_displayed(layouts.FOUR_UP_LAYOUT)
    assert not user.case.get_node(LINE_ROLE).GetDisplayVisibility()
    automatic = get_section(user, Site.MITRAL_ANNULUS)
    user.drag(automatic.points[0], automatic.center + 1.3 * (automatic.points[0] - automatic.center))
    area_mm2, perimeter_mm = get_section(user, Site.MITRAL_ANNULUS).values.values()
    assert area_mm2 > next(iter(automatic.values.values())) + 20
    assert perimeter_mm == pytest.approx(user.case.get_node(CURVE_ROLE).GetCurveLengthWorld(), rel=0.005)


def test_markup_follows_painting(user):
    load_result(user, UPRIGHT.result)
    select_site(user, "Mid-descending")
    x, y, z = np.moveaxis(compute_positions(UPRIGHT.result), -1, 0)
    user.paint(ARCH, (np.hypot(x, y - 84) < 15) & (np.abs(z) < 15))
    assert user.case.get_node(LINE_ROLE).GetLineLengthWorld() == pytest.approx(30, abs=1)
    assert not user.case.result.adjustments


def test_withheld_sites_can_be_drawn(user):
    load_result(user, replace_reasons(UPRIGHT.result, {LV: UnmeasuredReason.NO_CONTRAST}))
    select_site(user, "Aortic sinus")
    assert "not enhanced" in user.message
    user.click("drawSiteButton")
    for x in (-16, 17):
        user.click_at(np.array([x, 0, 10.0]))
    assert get_section(user, Site.AORTA_SINUS).longest_diameter_mm == pytest.approx(33, abs=1)
    assert not user.get_widget("drawSiteButton").isChecked()

    select_site(user, "Aortic annulus")
    user.click("drawSiteButton")
    for angle in np.radians(range(0, 360, 45)):
        user.click_at(20 * np.array([np.cos(angle), np.sin(angle), 0]))
    user.click("drawSiteButton")
    assert user.read_measurements()["Aortic annulus area (adjusted)"] == pytest.approx(np.pi * 400, rel=0.05)


def test_unfinished_drawing_and_deleted_point_restore_markup(user):
    load_result(user, UPRIGHT.result)
    select_site(user, "Aortic sinus")
    line = user.case.get_node(LINE_ROLE)
    user.click("drawSiteButton")
    user.click("drawSiteButton")
    assert line.GetNumberOfDefinedControlPoints() == 2
    line.RemoveNthControlPoint(0)
    user.wait_until_idle()
    assert line.GetNumberOfDefinedControlPoints() == 2
    assert user.case.result.status is Status.AUTOMATIC


def test_markup_shows_in_reported_frame_only(user):
    frame = UPRIGHT.result.frames[0]
    result = replace(UPRIGHT.result, frames=(frame, replace(frame, index=1)))
    load_result(user, heartfit.with_details(result, ed=1, es=0))
    user.case.cine.select_frame(0)
    select_site(user, "Aortic sinus")
    assert user.case.frame_index == 1
    assert user.case.get_node(LINE_ROLE).GetDisplayVisibility()
    user.case.cine.select_frame(0)
    user.wait_until_idle()
    assert not user.case.get_node(LINE_ROLE).GetDisplayVisibility()


def test_mesh_rings_and_landmarks_replace_surfaces_in_3d(user, heart_result):
    user.load_scan(heart_result.scan, heart_result)
    heart = heart_result.frames[0].heart
    user.click("meshBox")
    assert not user.case.get_node(LV.key).GetDisplayNode().GetVisibility3D()
    mesh, rings, landmarks = map(user.case.get_node, heart_mesh.ROLES)
    assert mesh.GetPolyData().GetNumberOfCells() == len(heart.mesh.triangles)
    np.testing.assert_allclose(points.read_points(landmarks), list(heart.landmarks.values()), atol=1e-3)
    tube_points = slicer.util.arrayFromModelPoints(rings) * space.LPS_TO_RAS
    for valve in VALVES:
        distances_mm = np.linalg.norm(heart.mesh.points[heart.ring(valve), None] - tube_points, axis=-1)
        assert distances_mm.min(axis=1).max() < 1
    user.click("meshBox")
    assert user.case.get_node(LV.key).GetDisplayNode().GetVisibility3D()
    assert not any(node.GetDisplayVisibility() for node in (mesh, rings, landmarks))

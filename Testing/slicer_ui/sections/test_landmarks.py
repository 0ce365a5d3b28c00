import numpy as np
import pytest

from heartfit.geometry.landmarks import APEX, LANDMARK_NAMES, LV_FREE_WALL, RV_FREE_WALL, SEPTUM
from heartfit.io.landmarks import read_landmarks
from heartfit.slicer_ui.scene import points, space, views
from heartfit.slicer_ui.scene.case import LANDMARKS_ROLE
from heartfit.slicer_ui.scene.drawing import INITIAL_MODEL_ROLE

PIXEL_SIZE_MM = 0.6


def read_placed_landmarks(user):
    return points.read_landmarks(user.case.get_node(LANDMARKS_ROLE))


@pytest.fixture
def placed_landmarks(user, phantom, phantom_scan):
    user.load_scan(phantom_scan)
    points.write_landmarks(user.case.ensure_landmarks_node(), phantom.landmarks)
    user.wait_until_idle()


def test_red_view_shows_acquisition_plane(user, phantom_scan):
    user.load_scan(phantom_scan)
    matrix = views.get_slice_node().GetSliceToRAS()
    normal = np.array([matrix.GetElement(row, 2) for row in range(3)]) * [-1, -1, 1]
    assert abs(normal @ phantom_scan.grid.steps[0]) == pytest.approx(phantom_scan.grid.spacing[0])


def test_guided_placement_of_six_landmarks_initializes_model(user, phantom, phantom_scan):
    user.load_scan(phantom_scan)
    user.click("placeButton")
    for index, (name, point) in enumerate(zip(LANDMARK_NAMES, phantom.landmarks, strict=True)):
        assert user.get_widget("hintLabel").text().startswith(name)
        assert not user.get_widget("diagramLabel").pixmap().isNull()
        assert user.case.get_node(INITIAL_MODEL_ROLE) is None
        assert user.get_widget("runButton").isEnabled() == (index == 0)
        user.click_at(point)
        assert "".join(user.get_row_texts("landmarkList")).count("✓") == index + 1
    np.testing.assert_allclose(read_placed_landmarks(user), phantom.landmarks, atol=PIXEL_SIZE_MM)
    assert not user.get_widget("placeButton").isChecked()

    user.scroll_to(phantom.landmarks[[SEPTUM, APEX]].mean(axis=0))
    red, green, blue = np.moveaxis(user.host.layout.render_view("Red").astype(int), -1, 0)
    assert np.count_nonzero((red < 100) & (green > 200) & (blue > 240)) > 200
    user.click("runButton")
    np.testing.assert_allclose(user.case.result.landmarks, phantom.landmarks, atol=PIXEL_SIZE_MM)
    assert not user.case.get_node(INITIAL_MODEL_ROLE).GetDisplayVisibility()


@pytest.mark.usefixtures("placed_landmarks")
def test_outline_follows_dragged_landmark(user, phantom):
    before = np.array(user.case.get_node(INITIAL_MODEL_ROLE).GetPolyData().GetBounds())
    outward_point = phantom.landmarks[LV_FREE_WALL] + 0.25 * (
        phantom.landmarks[LV_FREE_WALL] - phantom.landmarks[SEPTUM]
    )
    user.drag(phantom.landmarks[LV_FREE_WALL], outward_point, release=False)
    assert np.abs(user.case.get_node(INITIAL_MODEL_ROLE).GetPolyData().GetBounds() - before).max() > 2
    user.click_at(outward_point)
    np.testing.assert_allclose(read_placed_landmarks(user)[LV_FREE_WALL], outward_point, atol=2 * PIXEL_SIZE_MM)


@pytest.mark.usefixtures("placed_landmarks")
def test_invalid_landmark_is_reported_and_can_be_placed_again(user, phantom):
    for point, is_valid in (
        (2 * phantom.landmarks[LV_FREE_WALL] - phantom.landmarks[SEPTUM], False),
        (phantom.landmarks[RV_FREE_WALL], True),
    ):
        user.click_row("landmarkList", RV_FREE_WALL)
        user.click("placeButton")
        user.click_at(point)
        assert user.get_widget("runButton").isEnabled() == is_valid
        assert ("'RV free wall' must lie beyond 'Septum'" in user.get_widget("hintLabel").text()) != is_valid
    np.testing.assert_allclose(read_placed_landmarks(user), phantom.landmarks, atol=PIXEL_SIZE_MM)


@pytest.mark.usefixtures("placed_landmarks")
def test_landmarks_are_saved_cleared_and_loaded(user, phantom, tmp_path):
    path = tmp_path / "points.mrk.json"
    user.click("saveLandmarksButton", path)
    np.testing.assert_allclose(read_landmarks(path), phantom.landmarks)
    user.click("clearButton")
    assert np.isnan(read_placed_landmarks(user)).all()
    assert not user.case.get_node(INITIAL_MODEL_ROLE).GetDisplayVisibility()
    user.click("loadLandmarksButton", path)
    np.testing.assert_allclose(read_placed_landmarks(user), phantom.landmarks)
    user.click("saveLandmarksButton", tmp_path / "absent" / "points.mrk.json")
    assert "cannot be written" in user.message


def test_proposed_landmarks_are_near_reference(user, phantom, phantom_scan):
    user.load_scan(phantom_scan)
    user.click("proposeButton")
    assert np.linalg.norm(read_placed_landmarks(user) - phantom.landmarks, axis=1).max() < 25
    assert user.case.get_node(INITIAL_MODEL_ROLE).GetDisplayVisibility()


def test_landmarks_load_from_reordered_ras_fcsv(user, phantom, phantom_scan, tmp_path):
    rows = [
        f"{index},{x},{y},{z},0,0,0,1,1,1,0,{name.upper()},,"
        for index, (name, (x, y, z)) in enumerate(
            zip(LANDMARK_NAMES, phantom.landmarks * space.LPS_TO_RAS, strict=True)
        )
    ]
    (path := tmp_path / "points.fcsv").write_text("\n".join(["# CoordinateSystem = RAS", *rows[::-1]]))
    user.load_scan(phantom_scan)
    user.click("loadLandmarksButton", path)
    np.testing.assert_allclose(points.read_landmarks(user.case.ensure_landmarks_node()), phantom.landmarks, atol=1e-4)

import numpy as np
import pytest

from heartfit.api.editing import corrections_of
from heartfit.myocardium.pins import sample_contour_handles
from heartfit.slicer_ui.scene import points, space
from heartfit.slicer_ui.scene.case import PINS_ROLE
from heartfit.slicer_ui.sections.contours import HANDLES_ROLE
from heartfit.structures import LV, LV_WALL, RV
from Testing.slicer_ui.masks import MIDDLE_SLICE

pytestmark = pytest.mark.usefixtures("phantom_case")


def list_handle_points(user, label):
    handles = sample_contour_handles(user.case.frame, user.case.grid)
    positions = np.array([handle.point for handle in handles if handle.label == label])
    return positions[user.case.grid.to_index(positions)[:, 0].round() == MIDDLE_SLICE]


def right_click_at(user, point):
    events = ("RightButtonPressEvent", "RightButtonReleaseEvent")
    user.host.layout.send_mouse_events("Red", space.to_world(user.case.volume, point), *events)
    user.wait_until_idle()


@pytest.mark.parametrize("structure", [LV, LV_WALL, RV])
def test_dragged_handle_moves_its_contour_in_its_slice(user, structure):
    before = user.read_labels()
    lv_center = list_handle_points(user, LV.label).mean(axis=0)
    positions = list_handle_points(user, structure.label)
    start = positions[np.linalg.norm(positions - lv_center, axis=1).argmax()]
    end = start + (-5 if structure == LV else 5) * (start - lv_center) / np.linalg.norm(start - lv_center)
    user.click("dragButton")
    user.drag(start, end)
    (pin,) = corrections_of(user.case.frame).pins
    assert (pin.label, pin.origin) == (structure.label, tuple(start))
    assert np.linalg.norm(pin.point - end) < 1
    assert np.flatnonzero((user.read_labels() != before).any(axis=(1, 2))).tolist() == [MIDDLE_SLICE]
    displayed_points = points.read_points(user.case.get_node(HANDLES_ROLE))
    assert np.linalg.norm(displayed_points - list_handle_points(user, structure.label)[0], axis=1).min() < 1e-6
    user.click("pinLvButton")
    assert not user.case.get_node(HANDLES_ROLE).GetDisplayVisibility()


def test_redraw_replaces_stretch_and_stays_on_until_empty_curve(user):
    before = user.read_labels()
    positions = list_handle_points(user, LV.label)
    center = positions.mean(axis=0)
    user.click("redrawButton")
    for start_index in (0, 6):
        clicks = positions[start_index : start_index + 5].copy()
        clicks[1:-1] = center + 0.8 * (clicks[1:-1] - center)
        for point in clicks:
            user.click_at(point)
        right_click_at(user, center)
        pin = corrections_of(user.case.frame).pins[-1]
        assert pin.label == LV.label
        np.testing.assert_allclose([pin.point, *pin.path], clicks, atol=1)
        assert user.get_widget("redrawButton").isChecked()
    is_changed = user.read_labels() != before
    assert np.sum(is_changed[MIDDLE_SLICE] & (before[MIDDLE_SLICE] == LV.label)) > 0.9 * is_changed.sum() > 40
    right_click_at(user, center)
    assert not user.get_widget("redrawButton").isChecked()

    user.case.get_node(PINS_ROLE).RemoveNthControlPoint(0)
    user.wait_until_idle()
    assert corrections_of(user.case.frame).pins == (pin,)

from dataclasses import replace

import numpy as np
import pytest

from heartfit.errors import InvalidOptionError
from heartfit.measurement.long_axis import measure_long_axis_function
from heartfit.myocardium.long_axis.correction import correct_hinges
from heartfit.myocardium.long_axis.hinges import detect_hinges
from heartfit.myocardium.long_axis.planes import fit_valve_planes
from heartfit.result.long_axis import Valve, ViewType
from heartfit.structures import LA, LV, RV
from Testing.myocardium.long_axis.drawn_views import LV_LENGTH, LV_SHORTENING, PIXEL_MM, create_result, draw_view

Z_AXIS = np.array([0.0, 0, 1])


@pytest.fixture(scope="module")
def view():
    return draw_view()


def test_detect_hinges_finds_ends_of_valve(view):
    actual = detect_hinges(view.labels, LV.label, LA.label)
    np.testing.assert_allclose(actual, view.to_pixels(view.hinges[Valve.MITRAL]), atol=1.0)


def test_detect_hinges_interpolates_missing_and_outlying_frames(view):
    labels = view.labels.copy()
    labels[4][labels[4] == LA.label] = 0
    labels[14] = np.roll(labels[14], 12, axis=0)
    actual = detect_hinges(labels, LV.label, LA.label)
    np.testing.assert_allclose(actual, view.to_pixels(view.hinges[Valve.MITRAL]), atol=1.0)


def test_detect_hinges_rejects_valve_that_half_of_frames_lack(view):
    labels = view.labels.copy()
    labels[::2][labels[::2] == LA.label] = 0
    assert detect_hinges(labels, LV.label, LA.label) is None


@pytest.mark.parametrize("motion_fraction", [1.0, 0.6])
def test_correct_hinges_carries_points_through_cycle(view, motion_fraction):
    expected = view.hinges[Valve.MITRAL]
    detected = {Valve.MITRAL: expected[0] + motion_fraction * (expected - expected[0]) - 8 * Z_AXIS}
    wrong_view = replace(view, hinges=detected, detected_hinges=detected)
    actual = correct_hinges(wrong_view, Valve.MITRAL, 3, expected[3, ::-1]).hinges[Valve.MITRAL]
    np.testing.assert_allclose(actual[3], expected[3], atol=1e-6)
    np.testing.assert_allclose(actual @ Z_AXIS, expected @ Z_AXIS, atol=2 * PIXEL_MM)


def test_correct_hinges_adds_undetected_tricuspid_valve(view):
    expected = view.hinges[Valve.TRICUSPID]
    detected = {Valve.MITRAL: view.hinges[Valve.MITRAL]}
    corrected = replace(view, hinges=detected, detected_hinges=detected)
    for frame_index in (0, 10):
        assert "tapse" not in [value.key for value in measure_long_axis_function(create_result(corrected))]
        corrected = correct_hinges(corrected, Valve.TRICUSPID, frame_index, expected[frame_index])
    assert "tapse" in [value.key for value in measure_long_axis_function(create_result(corrected))]
    np.testing.assert_allclose(corrected.hinges[Valve.TRICUSPID] @ Z_AXIS, expected @ Z_AXIS, atol=2 * PIXEL_MM)


def test_correct_hinges_passes_through_each_corrected_frame_and_can_be_reverted(view):
    points = view.hinges[Valve.MITRAL] + 6 * Z_AXIS
    corrected = correct_hinges(correct_hinges(view, Valve.MITRAL, 0, points[0]), Valve.MITRAL, 10, points[10] - Z_AXIS)
    np.testing.assert_allclose(corrected.hinges[Valve.MITRAL][[0, 10]], [points[0], points[10] - Z_AXIS], atol=1e-6)
    added_pixel_count = (corrected.labels[0] == LA.label).sum() - (view.labels[0] == LA.label).sum()
    assert added_pixel_count == pytest.approx(4 * 32, rel=0.05)

    reverted = correct_hinges(corrected, Valve.MITRAL, 0, None)
    assert not reverted.user_hinges
    np.testing.assert_allclose(reverted.hinges[Valve.MITRAL], view.hinges[Valve.MITRAL], atol=1e-6)
    np.testing.assert_array_equal(reverted.labels, view.labels)


@pytest.mark.parametrize(
    ("frame_index", "points", "parameter"),
    [
        (20, [[-20, 0, 0], [20, 0, 0]], "frame"),
        (0, [[-20, 9, 0], [20, 0, 0]], "points"),
        (0, [[-20, 0, 0], [20, 0, 400]], "points"),
        (0, [[0, 0, 0], [2, 0, 30]], "points"),
    ],
)
def test_correct_hinges_rejects_invalid_input(view, frame_index, points, parameter):
    with pytest.raises(InvalidOptionError, match=f"`{parameter}"):
        correct_hinges(view, Valve.MITRAL, frame_index, np.array(points, float))


def test_fit_valve_planes_interpolates_other_frame_counts_and_adds_translation():
    views = [draw_view(frame_count=30), draw_view(ViewType.TWO_CHAMBER, 13, angle_degrees=90)]
    views = [replace(view, translation_mm=3 * Z_AXIS) for view in views]
    planes = fit_valve_planes(views, 5, np.eye(3))
    assert planes[LV.label].point @ Z_AXIS == pytest.approx(3 + LV_SHORTENING * LV_LENGTH * PIXEL_MM / 2, abs=0.1)
    assert RV.label in planes
    assert RV.label not in fit_valve_planes(views[1:], 5, np.eye(3))


def test_fit_valve_planes_tilts_only_where_hinges_show_it(view):
    hinges = view.hinges[Valve.MITRAL]
    tilted_view = replace(view, hinges={Valve.MITRAL: hinges + 0.3 * hinges[..., :1] * Z_AXIS})
    normal = fit_valve_planes([tilted_view], 0, np.eye(3))[LV.label].normal
    np.testing.assert_allclose(normal / normal[2], [-0.3, 0, 1], atol=0.015)

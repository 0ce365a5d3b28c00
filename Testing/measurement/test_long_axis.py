from dataclasses import replace

import numpy as np
import pytest

from heartfit.diagnostics import UnmeasuredReason
from heartfit.measurement.long_axis import describe_long_axis, measure_long_axis_function, measure_strain_curve
from heartfit.myocardium.long_axis.apex import measure_apical_thickness_mm
from heartfit.result.long_axis import ViewType
from heartfit.structures import LA
from Testing.myocardium.long_axis import drawn_views
from Testing.myocardium.long_axis.drawn_views import (
    LV_LENGTH,
    LV_SHORTENING,
    PIXEL_MM,
    RV_SHORTENING,
    create_result,
    draw_view,
)

LA_KEYS = {"la_vmax", "la_vmin", "la_emptying_fraction"}
RIGHT_HEART_KEYS = {"ra_vmax", "ra_vmin", "ra_emptying_fraction", "tapse"}
ALL_KEYS = LA_KEYS | RIGHT_HEART_KEYS | {"mapse", "lv_global_longitudinal_strain"}


@pytest.fixture(scope="module")
def views():
    return draw_view(ViewType.TWO_CHAMBER, 30, angle_degrees=90), draw_view()


def measure_values(result):
    return {measurement.key: measurement.value for measurement in measure_long_axis_function(result)}


def compute_half_ellipsoid_volumes_ml(radius, shortening):
    scales = 1 - shortening * drawn_views.compute_activations(20)
    heights = drawn_views.VALVE_ROW - drawn_views.ROOF_ROW + (1 - scales) * LV_LENGTH
    return 2 / 3 * np.pi * (scales * radius) ** 2 * heights * PIXEL_MM**3 / 1000


@pytest.mark.parametrize(
    ("key", "radius", "shortening"),
    [("la", drawn_views.LV_RADIUS, LV_SHORTENING), ("ra", drawn_views.RV_RADIUS, RV_SHORTENING)],
)
def test_atrial_volumes_match_half_ellipsoid(views, key, radius, shortening):
    values = measure_values(create_result(*views))
    expected_ml = compute_half_ellipsoid_volumes_ml(radius, shortening)
    assert values[f"{key}_vmax"] == pytest.approx(expected_ml.max(), rel=0.05)
    assert values[f"{key}_vmin"] == pytest.approx(expected_ml.min(), rel=0.05)
    assert values[f"{key}_emptying_fraction"] == pytest.approx(
        100 * (1 - values[f"{key}_vmin"] / values[f"{key}_vmax"]), abs=0.05
    )


def test_excursions_match_valve_motion(views):
    values = measure_values(create_result(*views))
    # A hinge also moves inward.
    expected_mm = LV_SHORTENING * np.hypot(LV_LENGTH, drawn_views.LV_RADIUS) * PIXEL_MM
    assert values["mapse"] == pytest.approx(expected_mm, abs=0.3)
    expected_mm = RV_SHORTENING * np.hypot(LV_LENGTH, drawn_views.RV_RADIUS) * PIXEL_MM
    assert values["tapse"] == pytest.approx(expected_mm, abs=0.5)


def test_strain_matches_uniform_shortening(views):
    result = create_result(*views)
    assert measure_values(result)["lv_global_longitudinal_strain"] == pytest.approx(-100 * LV_SHORTENING, abs=0.8)
    curve = [measurement.value for measurement in measure_strain_curve(result)]
    np.testing.assert_allclose(curve, -100 * LV_SHORTENING * drawn_views.compute_activations(20), atol=1.2)


@pytest.mark.parametrize("thickness_pixels", [2, 5, 9])
def test_apical_thickness_follows_image_and_not_labels(views, thickness_pixels):
    images = views[0].images.copy()
    first_wall_row = int(drawn_views.VALVE_ROW + LV_LENGTH) + 1
    images[:, first_wall_row:] = 250
    images[:, first_wall_row : first_wall_row + thickness_pixels] = 70
    actual_mm = measure_apical_thickness_mm([replace(views[0], images=images)], 0)
    assert actual_mm == pytest.approx(thickness_pixels * PIXEL_MM, abs=0.8)


def test_apical_thickness_is_withheld_without_outer_edge(views):
    assert np.isnan(measure_apical_thickness_mm(views, 0))
    assert np.isnan(measure_apical_thickness_mm((), 0))


def remove_atrium_in_one_frame(view):
    labels = view.labels.copy()
    labels[5, :40][labels[5, :40] == LA.label] = 0
    return replace(view, labels=labels)


@pytest.mark.parametrize(
    ("select_views", "absent_keys", "note"),
    [
        (lambda two, four: [four], LA_KEYS, "Left atrium"),
        (lambda two, four: [two], LA_KEYS | RIGHT_HEART_KEYS, "TAPSE"),
        (lambda two, four: [remove_atrium_in_one_frame(two), four], LA_KEYS, "Left atrium"),
        (lambda two, four: [draw_view(ViewType.TWO_CHAMBER, roof_row=-5), four], LA_KEYS, "Left atrium"),
        (lambda two, four: [draw_view(ViewType.THREE_CHAMBER)], ALL_KEYS, "2- or 4-chamber"),
        (lambda two, four: [draw_view(frame_count=6)], ALL_KEYS, "at least 10 frames"),
        (lambda two, four: [replace(four, labels=four.labels[[0] * 20])], ALL_KEYS, "of the whole cycle"),
    ],
    ids=[
        "no 2-chamber",
        "no 4-chamber",
        "unstable atrium",
        "truncated atrium",
        "3-chamber only",
        "few frames",
        "static",
    ],
)
def test_undetermined_values_are_withheld_with_note(views, select_views, absent_keys, note):
    result = create_result(*select_views(*views))
    assert set(measure_values(result)) == ALL_KEYS - absent_keys
    assert any(note in text for text in describe_long_axis(result))


def test_values_are_withheld_for_partial_cycle(views):
    assert not measure_values(replace(create_result(*views), cycle_defect=UnmeasuredReason.PARTIAL_CYCLE))

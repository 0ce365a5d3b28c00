import numpy as np
import pytest

from heartfit.geometry.contours import (
    DRAG_RADIUS_MM,
    DRAG_RADIUS_PER_MM,
    compute_distances_mm,
    drag_contour,
    fill_contour,
    interpolate_curve,
    redraw_contour,
    resample_contour,
    trace_contours,
)

CENTER = np.array([50.0, 60.0])
RADIUS_MM = 30.0
NO_ANCHORS = np.zeros((0, 2))


def build_arc(degrees, radius_mm=RADIUS_MM):
    return CENTER + radius_mm * np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=-1)


CIRCLE = resample_contour(build_arc(np.arange(360)))


def test_trace_contours_inverts_fill_contour_on_anisotropic_pixels():
    pixel_mm = np.array([1.0, 1.6])
    mask = fill_contour(CIRCLE, (100, 80), pixel_mm)
    assert mask.sum() * pixel_mm.prod() == pytest.approx(np.pi * RADIUS_MM**2, rel=0.01)
    (contour,) = trace_contours(mask, pixel_mm)
    np.testing.assert_allclose(compute_distances_mm(contour, CENTER), RADIUS_MM, atol=0.6)
    mask[:3, :3] = True
    assert len(trace_contours(mask, pixel_mm)) == 2
    assert not trace_contours(np.zeros_like(mask), pixel_mm)


def test_drag_contour_reaches_target_and_moves_only_its_neighborhood():
    origin, target = build_arc(0), build_arc(0, RADIUS_MM + 5)
    dragged = drag_contour(CIRCLE, origin, target, NO_ANCHORS)
    assert compute_distances_mm(dragged, target).min() < 1e-9
    is_far = compute_distances_mm(CIRCLE, origin) > DRAG_RADIUS_MM + 5 * DRAG_RADIUS_PER_MM
    np.testing.assert_array_equal(dragged[is_far], CIRCLE[is_far])


def test_drag_contour_stops_at_anchor():
    anchor = build_arc(20)
    for anchors, expected_mm in ((NO_ANCHORS, (3, 5)), (anchor[None], (0, 0.3))):
        dragged = drag_contour(CIRCLE, build_arc(0), build_arc(0, RADIUS_MM + 5), anchors)
        assert expected_mm[0] <= compute_distances_mm(dragged, anchor).min() < expected_mm[1]


@pytest.mark.parametrize("degrees", [(-45, 45), (45, -45), (135, 225)])
def test_redraw_contour_closes_chord_with_either_arc(degrees):
    candidates = redraw_contour(CIRCLE, interpolate_curve(build_arc(np.array(degrees))), NO_ANCHORS)
    areas_mm2 = sorted(fill_contour(contour, (400, 400), np.full(2, 0.25)).sum() / 16 for contour in candidates)
    segment_mm2 = RADIUS_MM**2 * (np.pi / 2 - 1) / 2
    assert areas_mm2 == pytest.approx([segment_mm2, np.pi * RADIUS_MM**2 - segment_mm2], rel=0.02)


def test_interpolate_curve_follows_arc_and_ignores_repeated_points():
    curve = interpolate_curve(build_arc(np.array([0, 25, 25, 50, 75, 100])))
    np.testing.assert_allclose(compute_distances_mm(curve, CENTER), RADIUS_MM, atol=0.35)
    assert len(interpolate_curve(build_arc(np.zeros(2)))) == 1

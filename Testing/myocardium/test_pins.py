"""Pins on discs: the LV's radii are 20 and 28 mm, and the RV reaches to x = 50 mm, in slices 2 to 4."""

import numpy as np
import pytest
from scipy import ndimage

from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.pins import apply_carried_pins, apply_pins
from heartfit.result.corrections import Pin
from heartfit.result.fit_state import CarriedPin
from heartfit.structures import LV, LV_WALL, RV, RV_WALL
from Testing.myocardium.helpers import compute_voxel_positions

GRID = Grid((7, 120, 130), np.array([-50.0, -60, 0]), np.array([[0, 0, 10.0], [0, 1, 0], [1, 0, 0]]))
COORDINATE_SYSTEM = HeartCoordinateSystem(GRID, 0, np.zeros(3), np.eye(3))
X, Y, Z = np.moveaxis(compute_voxel_positions(GRID), -1, 0)
LV_RADII, RV_RADII = np.hypot(X, Y), np.hypot(X - 20, Y)
LABELS = np.select(
    [abs(Z - 30) > 10, LV_RADII < 20, LV_RADII < 28, RV_RADII < 30, RV_RADII < 33],
    [0, LV.label, LV_WALL.label, RV.label, RV_WALL.label],
).astype(np.uint8)


def apply(*pins):
    labels, distances_mm = apply_pins(LABELS, COORDINATE_SYSTEM, pins, np.zeros(GRID.shape, bool))
    assert distances_mm.max() < 1.2
    return labels


def get_label(labels, x, y, z=30):
    return labels[tuple(GRID.to_index(np.array([x, y, z])).round().astype(int))]


def assert_wall_is_closed(labels):
    border = ndimage.binary_dilation(labels == LV.label, np.ones((1, 3, 3)))
    assert set(labels[border]) == {LV.label, LV_WALL.label}


@pytest.mark.parametrize(
    ("label", "x", "expected_by_x"),
    [
        (LV.label, -14, {-12: LV.label, -16: LV_WALL.label, -29: 0}),
        (LV.label, -31, {-29: LV.label, -32: LV_WALL.label, -36: 0}),
        (LV_WALL.label, -17, {-12: LV.label, -16: LV_WALL.label, -19: 0}),
        (LV_WALL.label, 24, {22: LV_WALL.label, 26: RV.label}),
        (RV.label, 24, {22: LV_WALL.label, 26: RV.label}),
        (RV.label, 33, {31: LV_WALL.label, 35: RV.label}),
        (RV.label, 43, {41: RV.label, 45: RV_WALL.label, 48: 0, 52: 0}),
        (RV.label, 58, {52: RV.label, 59: RV_WALL.label, 63: 0}),
    ],
)
def test_apply_pins_moves_boundary_with_adjacent_structures_in_its_neighborhood(label, x, expected_by_x):
    labels = apply(Pin(label, (x, 0, 30)))
    assert {x: get_label(labels, x, 0) for x in expected_by_x} == expected_by_x
    assert_wall_is_closed(labels)
    is_changed = labels != LABELS
    assert set(Z[is_changed]) == {30}
    assert np.hypot(X - x, Y)[is_changed].max() < 45


def test_apply_pins_drags_given_origin():
    """The pin is nearer to the septum than to the free wall."""
    labels = apply(Pin(RV.label, (36, 0, 30), origin=(50, 0, 30)))
    assert [get_label(labels, x, 0) for x in (32, 44)] == [RV.label, 0]


def test_apply_pins_keeps_contour_on_earlier_pin():
    labels = apply(Pin(LV.label, (-20, 0, 30)), Pin(LV.label, (-11, 8, 30)))
    assert [get_label(labels, x, 0) for x in (-19, -21)] == [LV.label, LV_WALL.label]


def test_apply_pins_redraws_stretch_or_whole_contour():
    labels = apply(Pin(LV.label, (-12, -16, 30), path=[(-12, 0, 30), (-12, 16, 30)]))
    is_expected = (LV_RADII < 20) & (X > -12)
    assert np.sum((labels == LV.label)[3] != is_expected[3]) < 45

    point, *path = ((12 * np.cos(angle), 12 * np.sin(angle), 30) for angle in np.radians(np.arange(0, 360, 30)))
    labels = apply(Pin(LV.label, point, path=path))
    assert np.sum(labels[3] == LV.label) == pytest.approx(np.pi * 12**2, rel=0.05)


@pytest.mark.parametrize(("label", "x", "z"), [(LV.label, -18, 0), (LV.label, -8, 50), (RV.label, 40, 60)])
def test_apply_pins_extends_structure_without_gap(label, x, z):
    labels = apply(Pin(label, (x, 0, z)))
    areas = np.sum(labels == label, axis=(1, 2))
    assert np.flatnonzero(areas).tolist() == list(range(min(z // 10, 2), max(z // 10, 4) + 1))
    assert (areas[z // 10] < 0.5 * areas[3]) == (z > 30)
    assert_wall_is_closed(labels)
    np.testing.assert_array_equal(labels[2:5], LABELS[2:5])


def test_apply_pins_reports_distance_if_voxels_are_locked():
    labels, distances_mm = apply_pins(LABELS, COORDINATE_SYSTEM, [Pin(LV.label, (-14, 0, 30))], X < 0)
    np.testing.assert_array_equal(labels[X < 0], LABELS[X < 0])
    assert distances_mm == pytest.approx([6], abs=0.7)


@pytest.mark.parametrize(
    ("pin", "message"),
    [(Pin(LV.label, (0, 0, 30), path=[(5, 0, 40)]), "several slices"), (Pin(LV.label, (0, 0)), "three coordinates")],
)
def test_apply_pins_rejects_invalid_points(pin, message):
    with pytest.raises(InputError, match=message):
        apply(pin)


@pytest.mark.parametrize(
    ("pin", "expected_x"),
    [
        (Pin(LV.label, (-10, 0, 30), origin=(-20, 0, 30)), -15),
        (Pin(LV.label, (-12, -16, 30), path=[(-10, 0, 30), (-12, 16, 30)]), -15),
        (Pin(LV.label, (-20, 0, 30), origin=(-30, 0, 30)), -20),
    ],
)
def test_apply_carried_pins_moves_contour_toward_pin_by_weight(pin, expected_x):
    labels = apply_carried_pins(LABELS, COORDINATE_SYSTEM, [CarriedPin(pin, 0.5)])
    assert X[(labels == LV.label) & (Y == 0) & (Z == 30)].min() == pytest.approx(expected_x, abs=1)

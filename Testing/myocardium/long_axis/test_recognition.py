import numpy as np
import pytest

from heartfit.geometry.grid import Grid
from heartfit.myocardium.long_axis.recognition import LvAxis, classify_view, locate_view
from heartfit.result.long_axis import ViewType

LV_AXIS = LvAxis(np.eye(3)[:2], np.zeros(3), np.array([0, 0, 90.0]), 25)


def build_plane(angle_degrees, offset_mm=0.0, tilt=0.0):
    angle = np.radians(angle_degrees)
    lateral_direction = np.array([np.cos(angle), np.sin(angle), 0])
    axial_direction = np.array([0, 0, 1]) + tilt * np.cross([0, 0, 1], lateral_direction)
    normal = np.cross(axial_direction, lateral_direction)
    return Grid((1, 9, 9), offset_mm * normal, np.array([8 * normal, lateral_direction, axial_direction]))


@pytest.mark.parametrize("angle_degrees", [-30, 0, 50, 110])
@pytest.mark.parametrize("half_turn_count", [0, 1])
def test_locate_view_orients_window_regardless_of_storage(angle_degrees, half_turn_count):
    geometry = locate_view(build_plane(angle_degrees + 180 * half_turn_count, offset_mm=4), LV_AXIS)
    assert geometry.angle_degrees == pytest.approx(angle_degrees)
    assert geometry.axis_distance_mm == pytest.approx(4)
    np.testing.assert_allclose(geometry.axes[1:], build_plane(angle_degrees).steps[:0:-1], atol=1e-9)


@pytest.mark.parametrize("options", [{"offset_mm": 40}, {"tilt": 0.5}], ids=["RV 2-chamber", "oblique"])
def test_locate_view_rejects_plane_off_axis(options):
    assert locate_view(build_plane(90, **options), LV_AXIS) is None


@pytest.mark.parametrize(
    ("angle_degrees", "has_aortic_valve", "has_tricuspid_valve", "expected"),
    [
        (-20, False, False, ViewType.FOUR_CHAMBER),
        (15, True, True, ViewType.FOUR_CHAMBER),
        (15, True, False, ViewType.THREE_CHAMBER),
        (80, True, False, ViewType.THREE_CHAMBER),
        (80, False, False, ViewType.TWO_CHAMBER),
        (110, True, False, ViewType.TWO_CHAMBER),
    ],
)
def test_classify_view(angle_degrees, has_aortic_valve, has_tricuspid_valve, expected):
    assert classify_view(angle_degrees, has_aortic_valve, has_tricuspid_valve) is expected

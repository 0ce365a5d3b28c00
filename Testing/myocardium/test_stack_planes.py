import numpy as np
import pytest

import heartfit
from heartfit.errors import InvalidOptionError
from heartfit.image.scan import Scan
from heartfit.measurement.volumes import compute_volume_curves
from heartfit.myocardium.pipeline import resolve_base
from heartfit.myocardium.stack_planes import compute_area_changes, estimate_valve_depths_mm
from heartfit.options import BaseConvention, MyocardiumOptions
from heartfit.structures import LV, RV

CONTRACTION = np.sin(np.pi * np.arange(25) / 25) ** 2


@pytest.mark.parametrize("slice_spacing_mm", [6, 10])
@pytest.mark.parametrize("shift_mm", range(0, 10, 2))
def test_estimate_valve_depths_is_accurate_within_quarter_slice(slice_spacing_mm, shift_mm):
    slice_positions_mm = slice_spacing_mm * np.arange(14.0)
    expected_mm = 12.5 + shift_mm + 14 * CONTRACTION
    base_slices = np.searchsorted(slice_positions_mm, expected_mm)
    actual_mm = estimate_valve_depths_mm(base_slices, slice_positions_mm, 12 * CONTRACTION)
    np.testing.assert_allclose(actual_mm, expected_mm, atol=slice_spacing_mm / 4)


def test_estimate_valve_depths_ignores_misclassified_frame():
    slice_positions_mm = 10 * np.arange(10.0)
    base_slices = np.searchsorted(slice_positions_mm, 13 + 12 * CONTRACTION)
    expected_mm = estimate_valve_depths_mm(base_slices, slice_positions_mm, 12 * CONTRACTION)
    base_slices[0] -= 2
    actual_mm = estimate_valve_depths_mm(base_slices, slice_positions_mm, 12 * CONTRACTION)
    np.testing.assert_allclose(actual_mm, expected_mm, atol=1)


def test_compute_area_changes_ignores_slice_that_leaves_ventricle():
    np.testing.assert_allclose(compute_area_changes(np.array([[90, 100, 60], [0, 50, 30]])), [0, 0.5])


@pytest.mark.parametrize(
    ("base", "frame_count", "has_long_axis_cines", "expected"),
    [
        (None, 9, False, BaseConvention.SLICES),
        (None, 10, False, BaseConvention.PLANE),
        (None, 1, True, BaseConvention.PLANE),
        ("slices", 20, True, BaseConvention.SLICES),
        ("plane", 2, False, BaseConvention.PLANE),
    ],
)
def test_resolve_base(phantom, base, frame_count, has_long_axis_cines, expected):
    stack = Scan(phantom.voxels[None], phantom.grid, oriented=True)
    scan = Scan(stack.voxels, stack.grid, oriented=True, long_axis_cines=(stack,) if has_long_axis_cines else ())
    assert resolve_base(MyocardiumOptions.parse(base=base).base, frame_count, scan) is expected


def test_options_reject_unknown_base():
    with pytest.raises(InvalidOptionError, match="plane, slices"):
        MyocardiumOptions.parse(base="valve")


@pytest.mark.slow
def test_segment_myocardium_gives_smooth_volume_curves(data):
    """With whole slices, the largest departures are 7 % for the LV and 10 % for the RV."""
    result = heartfit.segment_myocardium(data / "sunnybrook/cines/SCD0003701.nii.gz")
    for ventricle in (LV, RV):
        volumes_ml = compute_volume_curves(result)[ventricle]
        departures_ml = volumes_ml - (np.roll(volumes_ml, 1) + np.roll(volumes_ml, -1)) / 2
        assert np.abs(departures_ml).max() < 0.045 * volumes_ml.max()

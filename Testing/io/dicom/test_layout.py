import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from Testing.io.dicom_files import (
    ROUNDING_TOLERANCE,
    assert_is_phantom,
    compute_expected_voxels,
    create_cine,
    create_image,
)


def get_slice_warnings(scan):
    return [(warning.code, warning.slice_index) for warning in scan.warnings]


@pytest.mark.parametrize(
    ("position_mm", "repeat_options"),
    [
        (20, {"series_number": 9}),
        (20.4, {"series_number": 9}),
        (20, {"first_instance": 100}),
        (20, {"first_instance": 9, "AcquisitionNumber": 2}),
    ],
)
def test_compute_layout_keeps_latest_acquisition_of_repeated_slice(save_and_read, position_mm, repeat_options):
    datasets = create_cine([0, 10, 30, 40, 50]) + create_cine([20], intensity_offset=500, first_instance=50)
    scan = save_and_read(datasets + create_cine([position_mm], **repeat_options))
    np.testing.assert_allclose(scan.voxels, compute_expected_voxels(scan), atol=4)
    assert get_slice_warnings(scan) == [(WarningCode.REPEATED_SLICES, 2)]


def test_compute_layout_keeps_index_of_missing_slice(save_and_read):
    scan = save_and_read(create_cine([0, 10, 30, 40, 50], series_per_slice=True))
    assert scan.missing_slices == (2,)
    assert get_slice_warnings(scan) == [(WarningCode.MISSING_SLICES, 2)]
    expected = compute_expected_voxels(scan)
    expected[:, 2] = 0
    np.testing.assert_allclose(scan.voxels, expected, atol=ROUNDING_TOLERANCE)


def test_compute_layout_rejects_wide_gap(save_and_read):
    with pytest.raises(InputError, match="gap of 50 mm"):
        save_and_read(create_cine([0, 10, 20, 70]))


def test_compute_layout_excludes_planning_slice(save_and_read):
    assert_is_phantom(
        save_and_read(create_cine([24], series_number=1) + create_cine(series_number=2, series_per_slice=True)),
        warning_code=WarningCode.EXTRA_SLICES,
    )


@pytest.mark.parametrize("positions_mm", [[0, 10, 20, 33, 40, 50], [0, 10, 20, 30, 43, 50]])
def test_compute_layout_interpolates_uneven_steps(save_and_read, positions_mm):
    assert_is_phantom(save_and_read(create_cine(positions_mm)), warning_code=WarningCode.UNEVEN_SLICE_SPACING)


@pytest.mark.parametrize("frame_count", [1, 4])
@pytest.mark.parametrize("positions_mm", [[0, 1, 2, 3, 4, 7, 10, 13], [0, 2, 4, *range(6, 14)]])
def test_compute_layout_reports_no_missing_slices_when_ct_step_changes(save_and_read, positions_mm, frame_count):
    scan = save_and_read(create_cine(positions_mm, frame_count, Modality="CT"))
    assert_is_phantom(scan, frame_count, slice_count=14, step_mm=1, warning_code=WarningCode.UNEVEN_SLICE_SPACING)
    assert scan.missing_slices == ()


def test_compute_layout_rejects_gap_that_volume_cannot_interpolate(save_and_read):
    with pytest.raises(InputError, match="gap of 20 mm"):
        save_and_read(create_cine([*range(25), *range(44, 70)], frame_count=1))


def test_compute_layout_resamples_gantry_tilt(save_and_read):
    scan = save_and_read(
        [create_image(2 * index, 0, offset_mm=(0, 0.7 * index), InstanceNumber=index) for index in range(5)]
    )
    np.testing.assert_allclose(
        scan.voxels[..., 1:-1, 1:-1], compute_expected_voxels(scan)[..., 1:-1, 1:-1], atol=ROUNDING_TOLERANCE
    )
    assert get_slice_warnings(scan) == [(WarningCode.OFFSET_SLICES, None)]
    assert scan.warnings[0].text.startswith("Slices 0 to 1, 3 to 4:")


def test_compute_layout_resamples_slice_with_other_field_of_view(save_and_read):
    wider_slice = create_cine([0], series_number=1, offset_mm=(-3, -2), shape=(14, 12))
    scan = save_and_read(wider_slice + create_cine(range(10, 60, 10), series_number=2))
    assert_is_phantom(scan, warning_code=WarningCode.OFFSET_SLICES)
    assert scan.warnings[0].slice_index == 0


def test_compute_layout_replaces_lost_frame_by_nearest_in_time(save_and_read):
    scan = save_and_read(create_cine(series_per_slice=True)[:-1])
    assert scan.voxels.shape[:2] == (4, 6)
    np.testing.assert_array_equal(scan.voxels[3, 5], scan.voxels[2, 5])
    assert get_slice_warnings(scan) == [(WarningCode.UNEQUAL_FRAME_COUNTS, 5)]


def test_compute_layout_keeps_regular_slices_despite_irregular_end_slice(save_and_read):
    datasets = create_cine([-7], intensity_offset=500) + create_cine(range(0, 50, 10))
    scan = save_and_read(datasets)
    np.testing.assert_allclose(scan.voxels[:, 1:], compute_expected_voxels(scan)[:, 1:], atol=ROUNDING_TOLERANCE)
    np.testing.assert_allclose(scan.grid.spacing[0], 10, atol=1e-3)
    assert get_slice_warnings(scan) == [(WarningCode.UNEVEN_SLICE_SPACING, None)]


def test_compute_layout_reports_gap_in_uneven_cine_as_missing(save_and_read):
    scan = save_and_read(create_cine([0, 10, 30, 40, 53, 60]))
    assert scan.missing_slices == (2,)
    np.testing.assert_allclose(
        np.delete(scan.voxels - compute_expected_voxels(scan), 2, axis=1), 0, atol=ROUNDING_TOLERANCE
    )

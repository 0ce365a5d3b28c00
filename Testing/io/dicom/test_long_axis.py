import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.image.cine import select_display_cines
from heartfit.io.images import read_scan
from Testing.io.dicom_files import LONG_AXIS, ROUNDING_TOLERANCE, compute_expected_voxels, create_cine, save_datasets


def create_timed_cine(frame_count, frame_indices=None, **options):
    """Create a cine whose `frame_count` frames span 800 ms, and keep those with `frame_indices`."""
    datasets = create_cine(frame_count=frame_count, **options)
    for index, dataset in enumerate(datasets):
        dataset.TriggerTime = round(800 * (index % frame_count) / frame_count, 2)
    return [datasets[index] for index in frame_indices or range(len(datasets))]


def create_view(frame_count, frame_indices=None, **options):
    return create_timed_cine(frame_count, frame_indices, positions_mm=[0], series_number=2, axes=LONG_AXIS, **options)


def test_read_scan_keeps_latest_cine_per_plane_and_skips_mapping(tmp_path):
    first_attempt = create_cine([0], series_number=2, axes=LONG_AXIS, intensity_offset=1000)
    repeat = create_cine([0], series_number=3, axes=LONG_AXIS)
    mapping = create_cine([0], series_number=4, axes=LONG_AXIS[[2, 0, 1]], TriggerTime=600)
    save_datasets(tmp_path, create_cine() + first_attempt + repeat + mapping)
    (cine,) = read_scan(tmp_path).long_axis_cines
    assert cine.voxels.shape == (4, 1, 10, 8)
    np.testing.assert_allclose(cine.voxels, compute_expected_voxels(cine), atol=ROUNDING_TOLERANCE)


def test_cine_keeps_its_frame_count_and_display_copy_has_that_of_stack(tmp_path):
    save_datasets(tmp_path, create_timed_cine(6) + create_view(12))
    scan = read_scan(tmp_path)
    (cine,) = scan.long_axis_cines
    assert len(cine.voxels) == 12
    (display_cine,) = select_display_cines(scan)
    np.testing.assert_array_equal(display_cine.voxels, cine.voxels[::2])


@pytest.mark.parametrize("frame_indices", [[0, 1, 2, 3, 6, 7, 8, 9], range(7)], ids=["gap", "truncated"])
def test_read_scan_names_cine_that_lacks_frames(tmp_path, frame_indices):
    save_datasets(tmp_path, create_timed_cine(10) + create_view(10, frame_indices))
    scan = read_scan(tmp_path)
    assert not scan.long_axis_cines
    (warning,) = [warning for warning in scan.warnings if warning.code is WarningCode.LONG_AXIS_VIEW_LEFT_OUT]
    assert "series 2" in warning.text


def test_read_scan_names_cine_with_undecodable_pixels(tmp_path):
    view = create_view(4)
    view[2].PixelData = view[2].PixelData[:20]
    save_datasets(tmp_path, create_timed_cine(4) + view)
    scan = read_scan(tmp_path)
    assert not scan.long_axis_cines
    assert WarningCode.LONG_AXIS_VIEW_LEFT_OUT in [warning.code for warning in scan.warnings]


def test_select_display_cines_finds_lv_views_of_real_study(data):
    scan = read_scan(data / "bivme" / "dicom", wanted="stack")
    assert len(scan.long_axis_cines) == 5
    # Series 6, 7 and 8 are the LV's views, and 9 and 10 the RV's.
    assert [cine.grid for cine in select_display_cines(scan)] == [cine.grid for cine in scan.long_axis_cines[:3]]

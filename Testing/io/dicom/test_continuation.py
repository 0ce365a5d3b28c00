import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    SHAPE,
    SPACING_MM,
    assert_is_phantom,
    compute_expected_voxels,
    create_cine,
    save_datasets,
)


def tilt_about_center(datasets, tilt_degrees, shape=SHAPE):
    """Rotate each image's plane about its central row, and keep its pixels."""
    angle = np.radians(tilt_degrees)
    for dataset in datasets:
        row_direction, column_direction = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3)
        rotated = column_direction * np.cos(angle) + np.cross(row_direction, column_direction) * np.sin(angle)
        translation = (shape[0] - 1) / 2 * SPACING_MM[0] * (column_direction - rotated)
        dataset.ImagePositionPatient = (np.array(dataset.ImagePositionPatient, float) + translation).round(4).tolist()
        dataset.ImageOrientationPatient = np.r_[row_direction, rotated].round(6).tolist()
    return datasets


@pytest.mark.parametrize(
    ("attributes", "positions_mm", "frame_count", "series_per_slice"),
    [
        ({"FlipAngle": 15}, [0], 4, False),
        ({"FlipAngle": 15}, [0, 10, 20], 4, True),
        ({"FlipAngle": 15}, [60, 70], 1, True),
        ({"ImageType": ["DERIVED", "PRIMARY", "M"]}, [0, 10, 20], 1, False),
        ({"ImageType": ["DERIVED", "PRIMARY", "M"]}, [20], 4, True),
        ({"ScanningSequence": "RM"}, [0, 20, 40, 60], 4, False),
    ],
)
def test_series_with_other_protocol_is_joined(save_and_read, attributes, positions_mm, frame_count, series_per_slice):
    main_positions_mm = [position_mm for position_mm in range(0, 80, 10) if position_mm not in positions_mm]
    options = {"frame_count": frame_count, "series_per_slice": series_per_slice, "FlipAngle": 50}
    datasets = create_cine(main_positions_mm, **options)
    datasets += create_cine(positions_mm, series_number=20, **(options | attributes))
    assert_is_phantom(save_and_read(datasets), frame_count, slice_count=8, warning_code=WarningCode.SERIES_JOINED)


@pytest.mark.parametrize("series_number", [1, 2])
@pytest.mark.parametrize("tilt_degrees", [0.4, 1, -3, 5])
def test_tilted_slices_are_joined_at_their_centers(save_and_read, tilt_degrees, series_number):
    shape = (200, 8)
    tilted = tilt_about_center(create_cine([0, 10], series_number=series_number, shape=shape), tilt_degrees, shape)
    scan = save_and_read(tilted + create_cine(range(20, 80, 10), series_number=2, first_instance=9, shape=shape))
    assert scan.grid.shape == (8, *shape)
    assert scan.grid.spacing[0] == pytest.approx(10, abs=0.01)
    np.testing.assert_allclose(scan.voxels[:, :, 2:-2], compute_expected_voxels(scan)[:, :, 2:-2], atol=5)


@pytest.mark.parametrize("tilt_degrees", [6, 20])
def test_continuation_with_large_tilt_is_refused_unless_series_is_named(tmp_path, tilt_degrees):
    save_datasets(tmp_path, create_cine() + tilt_about_center(create_cine([60, 70], series_number=2), tilt_degrees))
    with pytest.raises(InputError, match=f"series 2 continues .* tilt of {tilt_degrees} degrees.*`series='1'`"):
        read_scan(tmp_path)
    assert_is_phantom(read_scan(tmp_path, "1"))


@pytest.mark.parametrize(
    "create_other",
    [
        lambda: create_cine([40, 50, 60], series_number=2, FlipAngle=12),
        lambda: create_cine([120], series_number=2, FlipAngle=12),
        lambda: create_cine([60], series_number=2, InversionTime=300),
        lambda: create_cine([60], series_number=2, frame_count=1, shape=(12, 12)),
        lambda: tilt_about_center(create_cine([60], series_number=2), 35),
        lambda: tilt_about_center(create_cine([50], series_number=2), 12),
    ],
    ids=["overlapping tagging", "distant", "inversion recovery", "scout", "other view", "valve plane within stack"],
)
def test_unrelated_series_is_neither_joined_nor_refused(save_and_read, create_other):
    assert_is_phantom(save_and_read(create_cine(FlipAngle=50) + create_other()))


def test_joined_series_is_scaled_to_adjacent_slice(save_and_read):
    derived = create_cine(
        [60, 70], series_number=2, ImageType=["DERIVED", "PRIMARY", "M"], RescaleSlope=4, RescaleIntercept=0
    )
    scan = save_and_read(create_cine() + derived)
    np.testing.assert_allclose(scan.voxels, compute_expected_voxels(scan), rtol=0.03)

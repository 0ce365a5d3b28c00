import warnings

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.errors import InputError
from heartfit.io.image_files import voxels
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    CT_OPTIONS,
    LONG_AXIS,
    assert_is_phantom,
    create_cine,
    save_datasets,
)


def test_read_dicom_positions_every_voxel_in_space_and_time(save_and_read):
    scan = save_and_read(create_cine())
    assert_is_phantom(scan)
    assert scan.oriented
    assert scan.frame_times_ms == pytest.approx([0, 212.5, 425, 637.5])
    np.testing.assert_allclose(scan.grid.steps @ scan.grid.steps.T, np.diag(scan.grid.spacing**2), atol=1e-9)


def test_read_dicom_returns_ct_in_hounsfield_units_on_itk_grid(tmp_path):
    datasets = create_cine(
        range(5), frame_count=1, intensity_offset=1024, RescaleIntercept=-1024, RescaleSlope=1, **CT_OPTIONS
    )
    paths = save_datasets(tmp_path, datasets)
    scan = read_scan(tmp_path)
    assert_is_phantom(scan, frame_count=1, slice_count=5, step_mm=1)
    assert scan.oriented
    reference = read_scan(sitk.ReadImage([str(path) for path in paths], imageIO="GDCMImageIO"))
    np.testing.assert_allclose(scan.grid.steps, reference.grid.steps, atol=1e-6)
    np.testing.assert_allclose(scan.grid.origin, reference.grid.origin, atol=1e-6)


@pytest.mark.parametrize(
    ("create_datasets", "message"),
    [
        (lambda: [], "no DICOM files"),
        (lambda: create_cine([0]) + create_cine([0], series_number=2, axes=LONG_AXIS), "only one slice"),
        (lambda: create_cine([0, 10], PhotometricInterpretation="PALETTE COLOR"), "no grayscale DICOM image"),
        (lambda: create_cine([0, 10], PixelData=bytes(160)), "blank"),
    ],
)
def test_read_dicom_rejects_directory_without_scan(save_and_read, create_datasets, message):
    with pytest.raises(InputError, match=message):
        save_and_read(create_datasets())


def test_read_dicom_enforces_voxel_limit(save_and_read, monkeypatch):
    monkeypatch.setattr(voxels, "MAX_VOXEL_COUNT", 1000)
    with pytest.raises(InputError, match="8 x 10 x 6 x 4 voxels"):
        save_and_read(create_cine())


def test_read_dicom_matches_files_of_real_cine(data, capfd):
    directory = data / "sunnybrook" / "SCD0000101"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scan = read_scan(directory)
    assert capfd.readouterr() == ("", "")
    assert scan.voxels.shape == (20, 12, 256, 256)
    assert (scan.oriented, scan.warnings) == (True, ())
    np.testing.assert_allclose(scan.grid.spacing, [10, 1.367188, 1.367188], atol=1e-3)
    for file_number in (1, 48, 240):
        itk_image = sitk.ReadImage(str(directory / f"{file_number}.dcm"))
        grid_index = scan.grid.to_index(np.array(itk_image.TransformIndexToPhysicalPoint((200, 100, 0))))
        np.testing.assert_allclose(grid_index[1:], [100, 200], atol=0.01)
        pixels = scan.voxels[(file_number - 1) % 20, round(grid_index[0])]
        np.testing.assert_array_equal(pixels, sitk.GetArrayFromImage(itk_image)[0])

import base64
import threading

import numpy as np
import pydicom
import pytest

from heartfit.errors import InputError
from heartfit.io.dicom import pixels
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    ROUNDING_TOLERANCE,
    assert_is_phantom,
    compress_image,
    compute_expected_voxels,
    create_cine,
    create_enhanced_image,
    save_datasets,
)

# The values 0, 37, 74 ... in 10 rows and 8 columns. SimpleITK can decode JPEG-LS, but not encode it.
JPEG_LS_STREAM = base64.b64decode(
    "/9j/9wALDAAKAAgBAREA/9oACAEBAAAAAJJSUlHRUNBAFBKSEZEQkBKAFD989eO3RIKdy4btipQjFMTJESD75EKV511xxwhFI220000QCjZZ"
    "ZZYYfkiYYYXXXfEhXXXWWWeg/9k="
)


def test_read_voxels_rescales_each_enhanced_frame(save_and_read):
    assert_is_phantom(save_and_read([create_enhanced_image(create_cine(), slopes=[0.5, 0.25, 1] * 8)]))


@pytest.mark.parametrize("spacing", [10, 0, -10])
def test_read_voxels_rescales_each_file_and_ignores_stated_spacing(save_and_read, spacing):
    datasets = create_cine(SpacingBetweenSlices=spacing)
    for dataset in datasets[5::2]:
        dataset.PixelData = (2 * np.frombuffer(dataset.PixelData, "<u2") + 20).tobytes()
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5, -10
    assert_is_phantom(save_and_read(datasets))


def test_read_voxels_decodes_compressed_enhanced_file(save_and_read):
    dataset = create_enhanced_image(create_cine())
    dataset.compress(pydicom.uid.RLELossless)
    assert_is_phantom(save_and_read([dataset]))


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_read_voxels_decodes_compressed_pixels_and_rejects_truncated_ones(tmp_path, capfd, compressor):
    datasets = [
        compress_image(dataset, compressor, tmp_path / "x.dcm") for dataset in create_cine([0, 10], 2, shape=(64, 64))
    ]
    paths = save_datasets(tmp_path / "study", datasets)
    scan = read_scan(tmp_path / "study")
    np.testing.assert_allclose(scan.voxels, compute_expected_voxels(scan), atol=ROUNDING_TOLERANCE)
    paths[1].write_bytes(paths[1].read_bytes()[:-100])
    capfd.readouterr()
    with pytest.raises(InputError, match="truncated"):
        read_scan(tmp_path / "study")
    assert capfd.readouterr() == ("", "")


def test_read_voxels_names_file_with_truncated_pixels(tmp_path):
    path = save_datasets(tmp_path, create_cine())[3]
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(InputError, match=f"{path.name}' is truncated"):
        read_scan(tmp_path)


def test_read_voxels_decodes_jpeg_ls(save_and_read):
    datasets = create_cine(
        [0, 10], frame_count=1, BitsStored=12, HighBit=11, PixelData=pydicom.encaps.encapsulate([JPEG_LS_STREAM])
    )
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    np.testing.assert_array_equal(save_and_read(datasets).voxels[0, 1].ravel(), 37 * np.arange(80))


def test_read_voxels_completes_first_itk_call_before_starting_threads(save_and_read, monkeypatch):
    events = []
    read_with_gdcm = pixels._read_with_gdcm

    def record_call(*arguments):
        events.append(threading.current_thread())
        image = read_with_gdcm(*arguments)
        events.append("returned")
        return image

    monkeypatch.setattr(pixels, "_read_with_gdcm", record_call)
    datasets = create_cine(frame_count=20)
    for dataset in datasets[40:]:
        dataset.compress(pydicom.uid.RLELossless)
    save_and_read(datasets)
    assert events[:2] == [threading.current_thread(), "returned"]


@pytest.mark.parametrize("syntax", [pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("representation", "bits_stored", "expected"),
    [(0, 16, [5, 0xFFFF, 0x1801]), (1, 16, [5, -1, 0x1801]), (0, 12, [5, 0xFFF, 0x801]), (1, 12, [5, -1, -0x7FF])],
)
def test_read_voxels_reads_native_pixels_without_itk(
    save_and_read, monkeypatch, syntax, representation, bits_stored, expected
):
    monkeypatch.delattr(pixels, "_read_with_gdcm")
    datasets = create_cine(
        [0, 10],
        frame_count=1,
        PixelRepresentation=representation,
        BitsStored=bits_stored,
        HighBit=bits_stored - 1,
        PixelData=np.resize(np.array([5, 0xFFFF, 0x1801], "<u2"), 80).tobytes(),
    )
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_array_equal(save_and_read(datasets).voxels[0, 1].ravel(), np.resize(expected, 80))

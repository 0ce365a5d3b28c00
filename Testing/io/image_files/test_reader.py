import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from heartfit.io import itk_paths
from heartfit.io.image_files.writer import write_image
from heartfit.io.images import read_scan
from Testing.io.sample_images import CINE, GRID, assert_is_sample_grid, create_frame_images, write_sample

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"]
NIFTI_PIXDIM_OFFSET = 80
NIFTI_QFORM_CODE_OFFSET = 252
NIFTI_SFORM_OFFSET = 280


def write_skewed_nifti(path, cosine, image=None):
    content = bytearray(write_sample(path, image).read_bytes())
    sform = np.frombuffer(content, "<f4", 12, NIFTI_SFORM_OFFSET).reshape(3, 4)
    sform[:, 2] += cosine * sform[:, 0] * GRID.spacing[0] / GRID.spacing[2]
    struct.pack_into("<h", content, NIFTI_QFORM_CODE_OFFSET, 0)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_frames_keeps_voxels_and_grid(tmp_path, suffix):
    (tmp_path / "Müller 心臓").mkdir()
    scan = read_scan(write_sample(tmp_path / "Müller 心臓" / f"a b.c{suffix}"))
    np.testing.assert_array_equal(scan.voxels, CINE[:1])
    assert (scan.voxels.dtype, scan.oriented, scan.warnings) == (np.float32, True, ())
    assert_is_sample_grid(scan.grid)


@pytest.mark.parametrize("suffix", [None, ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("join", [sitk.JoinSeries, sitk.Compose])
def test_read_frames_accepts_fourth_axis_or_components(tmp_path, suffix, join):
    image = join(create_frame_images())
    scan = read_scan(write_sample(tmp_path / f"cine{suffix}", image) if suffix else image)
    np.testing.assert_array_equal(scan.voxels, CINE)
    assert_is_sample_grid(scan.grid)


@pytest.mark.parametrize("axis", [0, 3])
def test_read_frames_does_not_mistake_slicer_sequence_for_color(tmp_path, axis):
    def insert_list_axis(spatial, entry):
        return " ".join([*spatial[:axis], entry, *spatial[axis:]])

    directions = ["({},{},{})".format(*step * [-1, -1, 1]) for step in GRID.steps[::-1]]
    header = (
        "NRRD0005\ntype: unsigned char\ndimension: 4\nspace: right-anterior-superior\n"
        f"sizes: {insert_list_axis(['9', '12', '5'], '3')}\nspace directions: {insert_list_axis(directions, 'none')}\n"
        f"kinds: {insert_list_axis(['domain'] * 3, 'list')}\nencoding: raw\nspace origin: (400,-25,60)\n"
        f"axis {axis} index type:=numeric\naxis {axis} index values:=0 1 2\n\n"
    )
    values = CINE.astype(np.uint8)
    path = tmp_path / "cine.seq.nrrd"
    path.write_bytes(header.encode() + np.moveaxis(values, 0, 3 - axis).tobytes())
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.voxels, values)
    assert_is_sample_grid(scan.grid)


def test_read_frames_keeps_positions_under_flips_and_permutations():
    scan = read_scan(sitk.PermuteAxes(sitk.Flip(create_frame_images()[0], [True, False, False]), [2, 0, 1]))
    indices = np.rint(scan.grid.to_index(GRID.to_world(np.argwhere(np.ones(GRID.shape))))).astype(int)
    np.testing.assert_array_equal(scan.voxels[0][tuple(indices.T)], CINE[0].ravel())


@pytest.mark.parametrize("cosine", [1e-4, 3e-4, 1e-3])
@pytest.mark.parametrize("frame_count", [1, 3])
def test_read_frames_orthogonalizes_axes_skewed_by_rounding(tmp_path, capfd, cosine, frame_count):
    grid = read_scan(
        write_skewed_nifti(tmp_path / "a.nii", cosine, sitk.JoinSeries(create_frame_images()[:frame_count]))
    ).grid
    assert_is_sample_grid(grid, atol=20 * cosine)
    np.testing.assert_allclose(grid.steps @ grid.steps.T, np.diag(grid.spacing**2), atol=1e-9)
    assert capfd.readouterr() == ("", "")


def test_read_scan_rejects_axes_without_right_angle():
    image = create_frame_images()[0]
    image.SetDirection((1, 0.2, 0.2, 0, 1, 0.2, 0, 0, 1))
    with pytest.raises(InputError, match="right angles"):
        read_scan(image)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_read_scan_resamples_sheared_slices(tmp_path, suffix):
    voxels = np.zeros((15, 20, 20), np.float32)
    voxels[12, 8:12, 5:9] = 1
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((1.5, 1.5, 4))
    path = tmp_path / f"a{suffix}"
    shear = 0.3
    if suffix == ".nii":
        content = bytearray(write_sample(path, image).read_bytes())
        np.frombuffer(content, "<f4", 12, NIFTI_SFORM_OFFSET).reshape(3, 4)[0, 2] = -4 * shear
        struct.pack_into("<h", content, NIFTI_QFORM_CODE_OFFSET, 0)
        path.write_bytes(content)
    else:
        image.SetDirection((1, 0, shear, 0, 1, 0, 0, 0, 1))
        write_sample(path, image)
    scan = read_scan(path)
    centroid = scan.grid.to_world(np.array(ndimage.center_of_mass(scan.voxels[0])))
    assert centroid == pytest.approx([6.5 * 1.5 + 48 * shear, 9.5 * 1.5, 48], abs=0.01)
    assert scan.voxels.sum() * scan.grid.voxel_volume_ml == pytest.approx(16 * 1.5 * 1.5 * 4 / 1000)
    assert [warning.code for warning in scan.warnings] == [WarningCode.OFFSET_SLICES]


def test_read_scan_takes_spacing_from_sform_if_pixdim_is_default(tmp_path):
    path = write_sample(tmp_path / "a.nii")
    content = bytearray(path.read_bytes())
    struct.pack_into("<3f", content, NIFTI_PIXDIM_OFFSET, 1, 1, 1)
    struct.pack_into("<h", content, NIFTI_QFORM_CODE_OFFSET, 0)
    path.write_bytes(content)
    assert_is_sample_grid(read_scan(path).grid)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_read_scan_fills_nan_in_nifti_as_in_nrrd(tmp_path, suffix):
    image = sitk.Cast(create_frame_images()[0], sitk.sitkFloat32) + 1000
    image[2, 1, 1] = float("nan")
    actual, expected = (read_scan(write_sample(tmp_path / f"a{name}", image)) for name in (suffix, ".nrrd"))
    assert np.array_equal(actual.voxels, expected.voxels)
    assert [warning.code for warning in actual.warnings] == [WarningCode.NON_FINITE_VOXELS]


def test_read_scan_names_nifti_2(tmp_path):
    (tmp_path / "a.nii").write_bytes(struct.pack("<i8s", 540, b"n+2") + bytes(1000))
    with pytest.raises(InputError, match="NIfTI-2"):
        read_scan(tmp_path / "a.nii")


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_itk_gets_only_ascii_paths_where_required(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(itk_paths, "REQUIRES_ASCII_PATHS", True)
    path = tmp_path / f"größe 心{suffix}"
    write_image(path, create_frame_images()[0])
    assert_is_sample_grid(read_scan(path).grid)
    for provide_name in (itk_paths.provide_readable_name, itk_paths.provide_writable_name):
        with provide_name(path) as filename:
            assert filename.isascii()
            Path(filename).touch()
        assert not Path(filename).exists()


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("end_offset", [0, 100, -20])
def test_read_frames_rejects_truncated_file_without_printing(tmp_path, capfd, suffix, end_offset):
    path = write_sample(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[:end_offset])
    with pytest.raises(InputError, match="truncated"):
        read_scan(path)
    os.write(2, b"still open")
    assert capfd.readouterr() == ("", "still open")


def test_read_frames_rejects_file_truncated_before_compression(tmp_path):
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(write_sample(tmp_path / "a.nii").read_bytes()[:-2]))
    with pytest.raises(InputError, match="truncated"):
        read_scan(tmp_path / "b.nii.gz")


def test_read_frames_ignores_uncompressed_file_of_same_name(tmp_path):
    write_sample(tmp_path / "a.nii", create_frame_images()[1])
    np.testing.assert_array_equal(read_scan(write_sample(tmp_path / "a.nii.gz")).voxels, CINE[:1])

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.grid import Grid
from heartfit.io import images
from heartfit.io.images import read_labels, read_scan, to_sitk
from Testing.io.sample_images import CINE, GRID, assert_is_sample_grid, create_frame_images, write_sample


def run_python(code, *arguments, **environment):
    root = Path(images.__file__).parents[2]
    command = [sys.executable, "-c", f"import sys; from heartfit.io.images import *; {code}", *arguments]
    return subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True)


def test_to_sitk_positions_voxels_like_grid():
    image = to_sitk(CINE[0], GRID)
    assert image[7, 3, 2] == CINE[0, 2, 3, 7]
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint((7, 3, 2)), GRID.to_world(np.r_[2, 3, 7]))


@pytest.mark.parametrize(
    ("slice_count", "origin", "oriented"), [(10, 0, False), (10, 300, False), (50, 0, False), (50, 300, True)]
)
def test_is_oriented_accepts_aligned_axes_only_for_volume_off_origin(slice_count, origin, oriented):
    grid = Grid((slice_count, 48, 48), np.full(3, float(origin)), np.diag([2.0, 1.5, 1.5]))
    image = to_sitk(np.indices(grid.shape, np.int16)[0], grid)
    for stored in (image, sitk.Flip(image, [True, False, True]), sitk.PermuteAxes(image, [2, 0, 1])):
        assert read_scan(stored).oriented == oriented


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda image: image[:, :, 0], "only one slice"),
        (lambda image: image[:, :1, :], "only one slice"),
        (lambda image: sitk.JoinSeries([image[:, :, :1]] * 5), "only one slice"),
        (lambda image: sitk.Compose([sitk.Cast(image, sitk.sitkUInt8)] * 3), "color"),
        (lambda image: sitk.Cast(sitk.Cast(image, sitk.sitkFloat32), sitk.sitkComplexFloat32), "complex"),
        (lambda image: image * 0 + 7, "blank"),
        (lambda image: sitk.Cast(image, sitk.sitkFloat32) * np.nan, "blank"),
    ],
)
def test_read_scan_rejects_unusable_image(tmp_path, convert, message):
    image = convert(create_frame_images()[0])
    for source in (image, write_sample(tmp_path / "a.nii", image), write_sample(tmp_path / "a.nrrd", image)):
        with pytest.raises(InputError, match=message):
            read_scan(source)


def test_readers_reject_invalid_path_or_series(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    for reader in (read_scan, read_labels):
        for name, message in [("b.nii", "does not exist"), ("b", "does not exist"), ("a.png", "not a NIfTI")]:
            with pytest.raises(InputError, match=message):
                reader(tmp_path / name)
    with pytest.raises(InvalidOptionError, match="series='3'"):
        read_scan(write_sample(tmp_path / "a.nii"), series="3")


def test_read_scan_needs_neither_utf8_locale_nor_pydicom(tmp_path):
    code = "read_scan(sys.argv[1]); assert 'pydicom' not in sys.modules"
    process = run_python(
        code, write_sample(tmp_path / "Müller 心臓.nii.gz"), LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0"
    )
    assert (process.returncode, process.stderr) == (0, b"")


def test_read_labels_maps_float_values(tmp_path):
    stored = np.array([0, 205, 420, 500], np.float32)[CINE[0] % 4]
    labels, grid = read_labels(write_sample(tmp_path / "a.nii.gz", to_sitk(stored, GRID)), {205: 5, 500: 1})
    assert labels.dtype == np.uint8
    np.testing.assert_array_equal(labels, np.array([0, 5, 0, 1])[CINE[0] % 4])
    assert_is_sample_grid(grid)


def test_read_labels_mapping_may_swap_values_and_exceed_stored_type():
    stored = (CINE[0] % 3).astype(np.uint8)
    np.testing.assert_array_equal(read_labels(to_sitk(stored, GRID))[0], stored)
    swapped, _ = read_labels(to_sitk(stored, GRID), {1: 2, 2: 1, 500: 3})
    np.testing.assert_array_equal(swapped, (3 - stored) % 3)


@pytest.mark.parametrize(
    ("value", "message"), [(1.5, "whole numbers"), (np.nan, "whole numbers"), (420, "mapping"), (-1, "mapping")]
)
def test_read_labels_rejects_invalid_values(value, message):
    with pytest.raises(InputError, match=message):
        read_labels(to_sitk(np.full(GRID.shape, value, np.float32), GRID))


def test_read_labels_rejects_multiple_frames():
    with pytest.raises(InputError, match="3 frames"):
        read_labels(sitk.JoinSeries(create_frame_images()), {1: 1})


def test_read_scan_reports_acdc_as_unoriented_after_conversion(data, tmp_path, capfd):
    scan = read_scan(data / "acdc" / "patient090" / "patient090_4d.nii.gz")
    assert capfd.readouterr() == ("", "")
    assert scan.voxels.shape == (12, 7, 224, 154)
    np.testing.assert_allclose(scan.grid.spacing, [10, 1.78571, 1.78571], atol=1e-5)
    image = to_sitk(scan.voxels[0], scan.grid)
    flipped = sitk.Flip(image, [False, True, True])
    flipped.SetOrigin((500, -300, 900))
    assert not scan.oriented
    assert not any(read_scan(source).oriented for source in (image, write_sample(tmp_path / "a.nrrd", flipped)))


def test_read_scan_reports_real_ct_as_oriented(data):
    assert read_scan(data / "ct" / "QIN-LSC-0003.nii.gz").oriented

"""Runs the command line on files as users have them, and checks the labels and measurements."""

import copy
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import heartfit
from heartfit.cli.main import main
from heartfit.diagnostics import WarningCode
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.landmarks import LANDMARK_NAMES
from heartfit.geometry.metrics import compute_overlap
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.io.images import read_labels, read_scan, to_sitk
from heartfit.io.label_maps import reindex_labels
from heartfit.structures import LV, LV_WALL, RV, SHORT_AXIS_MEASURED_STRUCTURES
from Testing.helpers import get_values, get_warning_codes
from Testing.io import dicom_files
from Testing.whole_heart.helpers import generate_head_phantom

pytestmark = pytest.mark.slow


def compute_min_dice(actual, expected):
    return min(
        compute_overlap(actual, expected, [structure.label])["dice"] for structure in SHORT_AXIS_MEASURED_STRUCTURES
    )


@pytest.fixture
def run_myocardium(tmp_path):
    def run_command(image, *options):
        assert main(["myocardium", str(image), "--out", str(tmp_path / "out"), *map(str, options)]) == 0
        return heartfit.load(tmp_path / "out")

    return run_command


@pytest.fixture(scope="module")
def voxels(phantom):
    return np.rint(1000 * phantom.voxels).astype(np.uint16)


@pytest.fixture(scope="module")
def baseline(phantom, voxels):
    return heartfit.segment_myocardium(to_sitk(voxels, phantom.grid))


def assert_results_match(result, baseline, min_dice=0.995):
    assert (
        compute_min_dice(
            reindex_labels(result.frames[0].labels, result.grid, baseline.grid, ""), baseline.frames[0].labels
        )
        > min_dice
    )
    assert get_values(result)["lv_volume"] == pytest.approx(get_values(baseline)["lv_volume"], rel=2 * (1 - min_dice))
    assert all(surface.compute_volume() > 0 for surface in result.frames[0].surfaces.values())


def convert_to_dicom(voxels, grid, slice_indices):
    """Create one series per slice, with a SliceThickness of 8 mm whatever the slice spacing."""
    cosines = (grid.steps / grid.spacing[:, None])[[2, 1]].ravel().round(6).tolist()
    return [
        dicom_files.create_image(
            0,
            0,
            shape=voxels.shape[1:],
            SeriesNumber=number,
            ImagePositionPatient=grid.to_world(np.array([index, 0, 0])).round(4).tolist(),
            ImageOrientationPatient=cosines,
            PixelSpacing=grid.spacing[1:].round(4).tolist(),
            PixelData=voxels[index].tobytes(),
        )
        for number, index in enumerate(slice_indices, start=1)
    ]


def assert_command_fails(tmp_path, capsys, command, volume, message):
    sitk.WriteImage(to_sitk(volume.values, volume.grid), tmp_path / "scan.nrrd")
    assert main([command, str(tmp_path / "scan.nrrd"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_myocardium_command_accepts_skewed_nifti_with_nan_voxels(run_myocardium, phantom, voxels, baseline, tmp_path):
    is_nan = np.random.default_rng(0).random(voxels.shape) < 1e-4
    image = to_sitk(np.where(is_nan, np.nan, voxels / 7), phantom.grid)
    image.SetDirection((np.array(image.GetDirection()) + np.eye(9)[1] * 1e-4).tolist())
    sitk.WriteImage(image, tmp_path / "scan.nii")
    assert_results_match(run_myocardium(tmp_path / "scan.nii"), baseline)


@pytest.mark.parametrize(("name", "join"), [("cine.nii.gz", sitk.JoinSeries), ("cine.seq.nrrd", sitk.Compose)])
def test_myocardium_command_segments_and_records_selected_frame(
    run_myocardium, phantom, voxels, baseline, tmp_path, name, join
):
    sitk.WriteImage(join([to_sitk(frame, phantom.grid) for frame in (voxels[:, ::-1], voxels)]), tmp_path / name)
    assert_results_match(run_myocardium(tmp_path / name, "--frame", 1), baseline)
    assert json.loads((tmp_path / "out" / "measurements.json").read_text())["frames"] == [1]


def test_myocardium_command_accepts_dicom_with_slice_gaps_and_repeated_slice(
    run_myocardium, phantom, voxels, baseline, tmp_path
):
    datasets = convert_to_dicom(voxels, phantom.grid, [*range(len(voxels))[::-1], 4])
    datasets[6].PixelData = bytes(len(datasets[6].PixelData))
    dicom_files.save_datasets(tmp_path / "study", datasets)
    result = run_myocardium(tmp_path / "study")
    assert_results_match(result, baseline)
    assert WarningCode.REPEATED_SLICES in get_warning_codes(result)


def test_myocardium_command_interpolates_and_reports_missing_dicom_slice(
    run_myocardium, phantom, voxels, baseline, tmp_path
):
    dicom_files.save_datasets(
        tmp_path / "study", convert_to_dicom(voxels, phantom.grid, np.delete(range(len(voxels)), 4))
    )
    result = run_myocardium(tmp_path / "study")
    assert_results_match(result, baseline, min_dice=0.97)
    assert WarningCode.MISSING_SLICES in get_warning_codes(result)


def test_myocardium_command_accepts_unicode_paths_and_decimal_comma_in_ascii_locale(phantom, phantom_result, tmp_path):
    directory = tmp_path / "Müller 心臓"
    directory.mkdir()
    sitk.WriteImage(to_sitk(phantom.voxels, phantom.grid), directory / "ü b.mha")
    rows = [
        f"{number},{-x},{-y},{z},0,0,0,1,1,1,0,{name.upper()},,"
        for number, (name, (x, y, z)) in enumerate(zip(LANDMARK_NAMES, phantom.landmarks, strict=True))
    ]
    (directory / "点.fcsv").write_text("\n".join(["# CoordinateSystem = RAS", *rows[::-1]]))
    options = [
        "--landmarks",
        directory / "点.fcsv",
        "--out",
        directory / "结果",
        "--case",
        "Müller",
        "--weight",
        "72,5",
    ]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "heartfit", "myocardium", directory / "ü b.mha", *options]
    process = subprocess.run(
        command, cwd=Path(heartfit.__file__).parents[1], env=os.environ | locale, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    result = heartfit.load(directory / "结果")
    assert_results_match(result, phantom_result)
    assert result.metadata.weight_kg == 72.5


def test_segment_myocardium_shifts_labels_but_not_surface_with_misaligned_slices(phantom, voxels, baseline):
    shifts = {3: (4, 0), 5: (-3, 3)}

    def shift_slices(array):
        return np.array([np.roll(pixels, shifts.get(index, (0, 0)), (0, 1)) for index, pixels in enumerate(array)])

    (frame,) = heartfit.segment_myocardium(to_sitk(shift_slices(voxels), phantom.grid)).frames
    assert compute_min_dice(frame.labels, shift_slices(baseline.frames[0].labels)) > 0.97
    displacements = frame.medial.mesh.points - baseline.frames[0].medial.mesh.points
    assert np.linalg.norm(displacements - displacements.mean(axis=0), axis=1).mean() < 2


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_myocardium_command_measures_ejection_fraction_of_real_dicom_study(data, run_myocardium, tmp_path):
    """One series for each slice, among other views, with three kinds of compression."""
    source, datasets = data / "sunnybrook" / "SCD0000101", []
    for number in range(240):
        dataset, index = pydicom.dcmread(source / f"{number + 1}.dcm"), number // 20
        dataset.SeriesNumber, dataset.SeriesInstanceUID, dataset.PixelRepresentation = 5 + index, f"1.2.{index}", 0
        if index in (4, 5):
            long_axis_dataset = copy.deepcopy(dataset)
            long_axis_dataset.SeriesNumber, long_axis_dataset.SOPInstanceUID = index - 2, pydicom.uid.generate_uid()
            long_axis_dataset.ImageOrientationPatient = dicom_files.LONG_AXIS[[0, index - 3]].ravel().round(6).tolist()
            datasets.append(long_axis_dataset)
        if index in (2, 3):
            dicom_files.compress_image(dataset, ("JPEG", "JPEG2000")[index - 2], tmp_path / "scratch.dcm")
        elif index == 6:
            dataset.compress(pydicom.uid.RLELossless)
        datasets.append(dataset)
    dicom_files.save_datasets(tmp_path / "study", datasets)
    result, original = run_myocardium(tmp_path / "study", "--base", "slices"), read_scan(source)
    np.testing.assert_array_equal(result.scan.voxels, original.voxels)
    assert (result.grid.matches(original.grid), result.scan_warnings) == (True, ())
    # The reference value is from the data set's expert contours, which count whole slices.
    assert get_values(result)["lv_ejection_fraction"] == pytest.approx(26.0, abs=3)

    # The stack extends into the atria. Cropping those slices must not change the result.
    pair = original.voxels[[frame.index for frame in result.phases]]
    whole_result = heartfit.segment_myocardium(Scan(pair, original.grid, True))
    labeled_slices = np.flatnonzero(np.any([frame.labels.any(axis=(1, 2)) for frame in whole_result.frames], axis=0))
    box = slice(labeled_slices[0], labeled_slices[-1] + 1)
    grid = crop_grid(original.grid, (box, slice(0, 256), slice(0, 256)))
    cropped_result = heartfit.segment_myocardium(Scan(pair[:, box], grid, True))
    fractions = [get_values(item)["lv_ejection_fraction"] for item in (whole_result, cropped_result)]
    assert len(labeled_slices) < 12
    assert fractions[0] == pytest.approx(fractions[1], abs=1)


@pytest.mark.parametrize("command", ["whole-heart", "myocardium"])
def test_commands_reject_head_scan(tmp_path, capsys, command):
    volume = generate_head_phantom()
    if command == "myocardium":
        grid = replace(volume.grid, shape=(16, 76, 64), steps=volume.grid.steps * [[4], [1], [1]])
        volume = Volume(volume.values[::4], grid)
    assert_command_fails(tmp_path, capsys, command, volume, "No heart was found")


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 0, 1)], ids=["two chambers", "four chambers"])
def test_myocardium_command_rejects_real_long_axis_stack(data, tmp_path, capsys, order):
    scan = read_scan(data / "hvsmr" / "pat6_image.nii.gz")
    labels, grid = read_labels(data / "hvsmr" / "pat6_label.nii.gz")
    left, right, atrium = (grid.to_world(np.argwhere(labels == value)).mean(axis=0) for value in (1, 2, 3))
    axes = np.linalg.qr(np.column_stack([left - atrium, right - left]), "complete")[0].T
    steps, shape = axes[list(order)] * [[8], [1.5], [1.5]], (9, 160, 160)
    stack, volume = Grid(shape, left - np.array(shape) / 2 @ steps, steps), Volume(scan.voxels[0], scan.grid)
    values = volume.interpolate_3xn(compute_voxel_positions_3xn(stack)) * volume.contains_points_3xn(
        compute_voxel_positions_3xn(stack)
    )
    assert_command_fails(tmp_path, capsys, "myocardium", Volume(values, stack), "short-axis")


@pytest.mark.parametrize("command", ["myocardium", "whole-heart"])
@pytest.mark.parametrize(("slice_count", "message"), [(1, "only one slice"), (5, "blank")])
def test_commands_reject_single_slice_or_blank_image(tmp_path, capsys, command, slice_count, message):
    grid = Grid((slice_count, 40, 40), np.zeros(3), 8 * np.eye(3))
    assert_command_fails(tmp_path, capsys, command, Volume(np.ones(grid.shape), grid), message)


def test_whole_heart_command_ignores_table_and_padding_of_raw_ct(data, tmp_path):
    scan = read_scan(data / "ct" / "QIN-LSC-0003.nii.gz")
    (reference,), raw = heartfit.segment_whole_heart(scan).frames, scan.voxels[0].copy()
    raw[:, -12:-8, 40:-40] = 250
    raw[:, np.hypot(*(np.indices(raw.shape[1:]) - 112.5)) > 113] = -3024
    datasets = convert_to_dicom((raw + 1024).astype("<i2"), scan.grid, range(len(raw)))
    for dataset in datasets:
        dataset.update(
            dicom_files.create_dataset(Modality="CT", SeriesNumber=3, SeriesInstanceUID="1.3", TriggerTime=None)
        )
        dataset.update(dicom_files.create_dataset(PixelRepresentation=1, RescaleSlope=1, RescaleIntercept=-1024))
        dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dicom_files.save_datasets(tmp_path / "study", datasets)
    assert main(["whole-heart", str(tmp_path / "study"), "--out", str(tmp_path / "out")]) == 0
    result = heartfit.load(tmp_path / "out")
    labels = reindex_labels(result.frames[0].labels, result.grid, scan.grid, "")
    assert (
        min(compute_overlap(labels, reference.labels, [structure.label])["dice"] for structure in (LV, RV, LV_WALL))
        > 0.97
    )

"""Scans as users have them give the same results in Slicer as on the command line."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from vtkmodules.vtkCommonTransforms import vtkTransform

from heartfit.api.segmentation import segment_myocardium
from heartfit.cli.main import main
from heartfit.diagnostics import WarningCode
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.polydata import convert_from_polydata
from heartfit.geometry.reorientation import reorient_to_grid
from heartfit.io.image_files import voxels as limits
from heartfit.io.images import read_scan, to_sitk
from heartfit.slicer_ui.scene import nodes, points, space, volumes
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.structures import LV, SHORT_AXIS_MEASURED_STRUCTURES
from heartfit.whole_heart.phantom import generate_heart_phantom
from heartfit.worker.tasks import build_scan
from Testing.helpers import compute_dice, get_warning_codes
from Testing.io import dicom_files
from Testing.slicer_ui.host.application import ROOT
from Testing.slicer_ui.user import User, add_segmentable_copy

DICOM_STUDIES = {
    "one series a slice, among other views": lambda _scratch_path: (
        dicom_files.create_cine(series_per_slice=True)[::-1]
        + dicom_files.create_cine([0], series_number=40, axes=dicom_files.LONG_AXIS)
    ),
    "compressed": lambda scratch_path: [
        dicom_files.compress_image(dataset, "JPEG", scratch_path) for dataset in dicom_files.create_cine()
    ],
    "enhanced": lambda _scratch_path: [dicom_files.create_enhanced_image(dicom_files.create_cine())],
    "a repeated slice": lambda _scratch_path: (
        dicom_files.create_cine() + dicom_files.create_cine([20], first_instance=100)
    ),
    "a gap and a missing slice": lambda _scratch_path: dicom_files.create_cine(
        [0, 10, 20, 40, 50, 60], SliceThickness=8
    ),
}


def add_volume(user, voxels, grid):
    """Add and select a volume without HeartFit's metadata, as Slicer's own readers do."""
    volume = volumes.set_voxels(nodes.add_node(volumes.VOLUME_CLASS, "Scan"), voxels, grid)
    user.select_volume(volume)
    return volume


def build_worker_scan(user):
    """Return the scan that the worker builds from the case's volume."""
    return build_scan(volumes.export_image(user.case.volume))


def assert_scans_equal(scan, expected):
    np.testing.assert_allclose(scan.voxels, expected.voxels, atol=1e-5)
    assert scan.grid.matches(expected.grid)
    for name in ("oriented", "missing_slices", "frame_times_ms", "warnings"):
        assert getattr(scan, name) == getattr(expected, name), name


def test_run_is_invariant_to_axis_order_handedness_origin_scale_and_nan(user, phantom, phantom_result):
    reoriented_grid = phantom.grid.transpose((2, 0, 1))
    translation = np.array([900.0, -700, 1200])
    flipped_origin = reoriented_grid.to_world(np.array([0, reoriented_grid.shape[1] - 1, 0]))
    grid = Grid(reoriented_grid.shape, flipped_origin + translation, reoriented_grid.steps * [[1], [-1], [1]])
    voxels = 730.0 * phantom.voxels.transpose(2, 0, 1)[:, ::-1].astype(float)
    voxels[5::31, 2, 5::29] = np.nan
    add_volume(user, voxels, grid)
    points.write_landmarks(user.case.ensure_landmarks_node(), phantom.landmarks + translation)
    user.click("runButton")
    labels = user.read_labels()[:, ::-1].transpose(1, 2, 0)
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        assert compute_dice(labels, phantom_result.frames[0].labels, structure.label) > 0.995
        assert convert_from_polydata(user.case.get_node(structure.key).GetPolyData()).compute_volume() > 0
    assert WarningCode.NON_FINITE_VOXELS in get_warning_codes(user.case.result)


@pytest.mark.parametrize("create_images", DICOM_STUDIES.values(), ids=DICOM_STUDIES)
def test_dicom_reaches_worker_as_command_line_reads_it(user, create_images, tmp_path):
    (directory := tmp_path / "Müller 心臓").mkdir()
    dicom_files.save_datasets(directory, create_images(tmp_path / "scratch.dcm"))
    user.click("dicomButton", directory)
    assert user.case.cine.frame_count == 4
    assert user.case.name == directory.name
    assert_scans_equal(build_worker_scan(user), read_scan(directory))


def test_run_with_extra_and_shifted_slices_matches_python_api(user, phantom):
    voxels = np.pad(phantom.voxels, [(0, 2), (0, 0), (0, 0)], "edge")
    voxels[5] = np.roll(voxels[5], 3, axis=0)
    grid = replace(phantom.grid, shape=voxels.shape)
    add_volume(user, voxels, grid)
    user.click("runButton")
    np.testing.assert_array_equal(user.read_labels(), segment_myocardium(to_sitk(voxels, grid)).frames[0].labels)


def test_sequence_saved_by_slicer_loads_with_all_frames(user, cine_scan, tmp_path):
    user.load_scan(cine_scan)
    storage = slicer.vtkMRMLVolumeSequenceStorageNode()
    storage.SetFileName(str(tmp_path / "cine.seq.nrrd"))
    assert storage.WriteData(user.case.cine.sequence)
    user.click("fileButton", tmp_path / "cine.seq.nrrd")
    scan = build_worker_scan(user)
    assert user.case.name == "cine"
    for frame, expected in zip(scan.voxels, cine_scan.voxels, strict=True):
        np.testing.assert_allclose(reorient_to_grid(frame, scan.grid, cine_scan.grid), expected)


def test_whole_heart_run_reports_wrong_model_and_truncated_heart(host):
    user = User(host, "WholeHeartSeg")
    mri = generate_heart_phantom("mri", step_mm=4)
    ct = generate_heart_phantom(step_mm=3)
    add_volume(user, mri.voxels, mri.grid)
    user.widgets.modelPath.currentPath = str(ROOT / "heartfit" / "models" / "whole-heart-ct")
    user.click("runButton")
    user.widgets.modelPath.currentPath = ""
    assert "model is for CT" in user.message
    first_slice = np.nonzero(ct.labels == LV.label)[0].min() + 3
    box = (slice(first_slice, ct.grid.shape[0]), slice(-5, ct.grid.shape[1] + 5), slice(0, ct.grid.shape[2]))
    padded = np.pad(ct.voxels[first_slice:], [(0, 0), (5, 5), (0, 0)], constant_values=-3024)
    add_volume(user, padded.astype(np.int16), crop_grid(ct.grid, box))
    user.click("runButton")
    warning_texts = user.get_row_texts("warningsList")
    assert any("LV" in text and "cut" in text for text in warning_texts), warning_texts


def test_4d_nifti_with_rounded_axes_becomes_sequence(host, cine_scan, tmp_path):
    image = sitk.JoinSeries([to_sitk(voxels, cine_scan.grid) for voxels in cine_scan.voxels])
    user = User(host, "WholeHeartSeg")
    sitk.WriteImage(image, path := tmp_path / "cine.nii")
    with path.open("r+b") as header:
        header.seek(284)  # The second number of srow_x.
        (value,) = np.frombuffer(header.read(4), "<f4")
        header.seek(284)
        header.write(np.float32(value + 1e-4).tobytes())
    user.click("fileButton", path)
    assert_scans_equal(build_worker_scan(user), read_scan(path))
    np.testing.assert_allclose(build_worker_scan(user).voxels, cine_scan.voxels)


def test_multi_volume_is_segmented_as_sequence_with_frame_times(user, cine_scan, cine_result, phantom):
    """The host lacks the class. Its frames are the components of a scalar volume, described by these attributes."""
    volume = add_volume(user, np.moveaxis(cine_scan.voxels, 0, -1), cine_scan.grid)
    user.click("runButton")
    assert "colour image" in user.message
    volume.SetAttribute("MultiVolume.FrameLabels", "10.0,160.0,310.0")
    volume.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagName", "TriggerTime")
    user.click("runButton")
    assert user.case.result.frame_times_ms == (10, 160, 310)
    assert "LV ejection fraction" in user.read_measurements()
    assert compute_dice(user.read_labels(), cine_result.frames[0].labels, LV.label) > 0.9
    assert volume.GetImageData().GetNumberOfScalarComponents() == 3


@pytest.mark.parametrize("linear", [np.diag([-1, 1, 1]), [[1, 0, 0.3], [0, 1, 0], [0, 0, 1]]], ids=["mirror", "shear"])
def test_mirrored_or_sheared_volume_is_hardened_as_displayed(user, linear, phantom, phantom_scan):
    def measure_blood_pool(scan):
        indices = np.argwhere(scan.voxels[0] > 0.5)
        return scan.grid.to_world(indices.mean(axis=0)), len(indices) * scan.grid.voxel_volume_ml

    volume = user.load_scan(replace(phantom_scan, height_cm=170))
    node = nodes.add_node("vtkMRMLLinearTransformNode", "Moved")
    transform = vtkTransform()
    transform.SetMatrix(space.build_vtk_matrix(np.transpose(linear), np.zeros(3)))
    node.SetMatrixTransformToParent(transform.GetMatrix())
    volume.SetAndObserveTransformNodeID(node.GetID())
    user.select_volume(add_segmentable_copy(volume))
    center, volume_ml = measure_blood_pool(phantom_scan)
    actual_center, actual_volume_ml = measure_blood_pool(build_worker_scan(user))
    np.testing.assert_allclose(actual_center * space.LPS_TO_RAS, space.to_world(volume, center), atol=1.5)
    assert actual_volume_ml == pytest.approx(volume_ml, rel=0.1)
    assert build_worker_scan(user).height_cm == 170


def test_foreign_label_values_open_through_measure_command(user, phantom, tmp_path):
    stored = np.array([0, 500, 600, 0, 0, 205, 0, 0, 0], np.float32)[phantom.labels]
    for name, array in (("labels", stored), ("image", phantom.voxels)):
        sitk.WriteImage(to_sitk(array, phantom.grid), tmp_path / f"{name}.nrrd")
    options = {"--image": tmp_path / "image.nrrd", "--labels": "lv=500,rv=600", "--out": tmp_path / "out"}
    assert main(["measure", str(tmp_path / "labels.nrrd"), *(f"{key}={value}" for key, value in options.items())]) == 0
    user.click("openResultButton", tmp_path / "out")
    np.testing.assert_array_equal(user.read_labels(), phantom.labels * (phantom.labels <= 2))


def test_invalid_scan_is_reported_and_leaves_no_result(user, phantom, monkeypatch, tmp_path):
    grid = phantom.grid
    noise = np.random.default_rng(0).random(phantom.grid.shape)
    sheared = replace(grid, steps=grid.steps + np.outer([0.5, 0, 0], grid.steps[1] / grid.spacing[1]))
    for voxels, scan_grid, cause in (
        (phantom.voxels[:1], replace(grid, shape=(1, *grid.shape[1:])), "one slice"),
        (phantom.voxels, sheared, "right angles"),
        (noise, grid, "heart"),
    ):
        add_volume(user, voxels, scan_grid)
        user.click("runButton")
        assert cause in user.message
        assert "unexpectedly" not in user.message
    monkeypatch.setattr(limits, "MAX_VOXEL_COUNT", 1000)
    add_volume(user, phantom.voxels, grid)
    user.click("runButton")
    assert "more than the limit" in user.message
    sitk.WriteImage(to_sitk(phantom.voxels, grid), path := tmp_path / "cut.nii")
    path.write_bytes(path.read_bytes()[:-999])
    user.click("fileButton", path)
    assert "truncated" in user.message
    assert not nodes.get_nodes_by_class("vtkMRMLSegmentationNode")


def test_sequence_created_by_slicer_is_segmented_at_displayed_frame(user, cine_scan, cine_result):
    sequence = nodes.add_node("vtkMRMLSequenceNode", "Cine")
    browser = nodes.add_node("vtkMRMLSequenceBrowserNode", "Browser")
    for voxels, time in zip(cine_scan.voxels, ("12.5", "160", "1000"), strict=True):
        frame = volumes.set_voxels(slicer.vtkMRMLScalarVolumeNode(), (1000 * voxels).astype(np.int16), cine_scan.grid)
        sequence.SetDataNodeAtValue(frame, time)
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    browser.SetOverwriteProxyName(sequence, True)
    browser.SetSelectedItemNumber(2)
    user.wait_until_idle()
    user.expand_group("advancedGroup")
    user.click("wholeCineBox")
    user.click("runButton")
    user.click("wholeCineBox")
    assert [frame.index for frame in user.case.result.frames] == [2]
    assert browser.GetSelectedItemNumber() == 2
    assert user.case.get_node(LABELS_ROLE).GetName() == "Cine segmentation"
    assert compute_dice(user.read_labels(), cine_result.frames[2].labels, LV.label) > 0.9


def test_real_scan_loaded_by_slicer_matches_python_api(user, data):
    path = data / "acdc" / "patient005" / "patient005_frame01.nii.gz"
    user.select_volume(user.host.core.volumes_logic.AddArchetypeVolume(str(path), "Patient", 0))
    user.click("runButton")
    expected = segment_myocardium(path)
    displayed = reorient_to_grid(user.read_labels(), user.case.grid, expected.grid)
    np.testing.assert_array_equal(displayed, expected.frames[0].labels)

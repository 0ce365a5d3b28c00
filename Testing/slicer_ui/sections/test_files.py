from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from heartfit.api.results import load, save
from heartfit.cli.main import main
from heartfit.io.filenames import IMAGE_FILENAME
from heartfit.io.image_files.writer import write_scan
from heartfit.result.metadata import Status
from heartfit.slicer_ui import report_viewer
from heartfit.slicer_ui.scene import views, volumes
from heartfit.structures import RV, RV_WALL
from heartfit.training.myocardium.cases import find_cases, load_case
from Testing.io import dicom_files
from Testing.slicer_ui.host import qt


def list_relative_paths(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*"))


def test_export_matches_command_line_directory(user, phantom_scan, tmp_path):
    write_scan(tmp_path / "scan.nrrd", phantom_scan)
    assert main(["myocardium", str(tmp_path / "scan.nrrd"), "--out", str(tmp_path / "command")]) == 0
    user.click("fileButton", tmp_path / "scan.nrrd")
    assert "proposed landmarks" in user.message
    user.click("clearButton")
    user.click("runButton")
    user.click("exportButton", tmp_path)
    output_directory = tmp_path / "heartfit-1"
    assert str(output_directory) in user.message
    assert list_relative_paths(output_directory) == list_relative_paths(tmp_path / "command")
    np.testing.assert_array_equal(load(output_directory).frames[0].labels, load(tmp_path / "command").frames[0].labels)


def test_open_result_loads_image_and_export_asks_before_overwriting(user, cine_scan, cine_result, tmp_path):
    save(cine_result, tmp_path / "case")
    user.click("openResultButton", tmp_path / "case")
    np.testing.assert_array_equal(volumes.export_image(user.case.volume).frames, cine_scan.voxels)
    np.testing.assert_array_equal(user.read_labels(), cine_result.frames[0].labels)
    user.erase_slice(RV)
    for is_confirmed, status in ((False, Status.AUTOMATIC), (True, Status.CORRECTED)):
        user.click("exportButton", tmp_path / "case", is_confirmed)
        assert load(tmp_path / "case").status == status
    np.testing.assert_array_equal(load(tmp_path / "case").frames[0].labels, user.read_labels())
    assert load(tmp_path / "case").frame_times_ms == cine_scan.frame_times_ms


def test_open_result_refreshes_widgets_only_after_event_that_adds_nodes(user, phantom_result, tmp_path):
    def record_refresh():
        if user.controller.result is not None:
            steps.append("refreshed")

    steps = []
    save(phantom_result, tmp_path / "case")
    user.controller.refresh_requested.connect(record_refresh)
    user.controller.open_result(tmp_path / "case", lambda: steps.append("opened"))
    user.wait_until_idle()
    user.controller.refresh_requested.disconnect(record_refresh)
    assert steps[:2] == ["opened", "refreshed"]


def test_open_result_without_image_uses_selected_scan(user, phantom_scan, phantom_result, tmp_path):
    save(phantom_result, tmp_path / "case")
    (tmp_path / "case" / IMAGE_FILENAME).unlink()
    user.click("openResultButton", tmp_path / "case")
    assert "Load its scan" in user.message
    user.load_scan(phantom_scan)
    user.click("openResultButton", tmp_path / "case")
    np.testing.assert_array_equal(user.read_labels(), phantom_result.frames[0].labels)


def test_load_dicom_offers_candidate_series(user, tmp_path):
    dicom_files.save_datasets(
        tmp_path, dicom_files.create_cine(frame_count=4) + dicom_files.create_cine(frame_count=5, series_number=2)
    )
    user.click("dicomButton", tmp_path, 1)
    assert user.case.cine.frame_count == 5


@pytest.mark.parametrize("filename", ["Scan.nii.gz", "Scan.NRRD", "Scan.mha"])
def test_load_names_volume_without_suffix(user, phantom_image, filename, tmp_path):
    sitk.WriteImage(phantom_image, tmp_path / filename.lower())
    user.click("fileButton", (tmp_path / filename.lower()).rename(tmp_path / filename))
    assert user.case.name == "Scan"


@pytest.mark.parametrize("button", ["dicomButton", "fileButton", "openResultButton"])
def test_load_reports_invalid_path_and_ignores_canceled_dialog(user, button, tmp_path):
    user.click(button, "")
    assert user.message == ""
    user.click(button, tmp_path)
    assert str(tmp_path) in user.message
    assert "Traceback" not in user.message
    assert user.case is None


def test_add_case_writes_corrected_frame_to_training_directory(user, cine_scan, cine_result, tmp_path):
    user.load_scan(cine_scan, cine_result)
    user.click("addCaseButton", tmp_path)
    user.click("esButton")
    user.erase_slice(RV)
    user.click("addCaseButton", tmp_path)
    cases = find_cases(tmp_path)
    assert [case.name for case in cases] == ["case001", "case002"]
    assert len(list_relative_paths(tmp_path)) == 6
    added_case = load_case(cases[1])
    np.testing.assert_array_equal(
        added_case.labels, np.where(user.read_labels() == RV_WALL.label, 0, user.read_labels())
    )
    np.testing.assert_array_equal(added_case.voxels, cine_scan.voxels[2])


def test_report_has_current_values_and_is_removed_with_case(user, phantom_scan, phantom_result, monkeypatch):
    monkeypatch.setattr(report_viewer, "BROWSER_NAMES", ())
    user.load_scan(phantom_scan, phantom_result)
    user.type_text("labelEdit", "<b>Seven")
    user.click("reportButton")
    report = Path(qt.opened_urls.pop())
    assert "&lt;b&gt;Seven" in report.read_text(encoding="utf-8")
    slicer.mrmlScene.Clear()
    assert not report.parent.exists()


def test_load_dicom_adds_synchronized_long_axis_cines(user, cine_result, tmp_path):
    long_axis_options = {"positions_mm": [0], "axes": dicom_files.LONG_AXIS}
    first_cine = dicom_files.create_cine(frame_count=3, series_number=2, **long_axis_options)
    repeated_cine = dicom_files.create_cine(frame_count=3, series_number=3, intensity_offset=1000, **long_axis_options)
    mapping_series = dicom_files.create_cine(
        [0], frame_count=3, series_number=4, axes=dicom_files.LONG_AXIS[[2, 0, 1]], TriggerTime=600
    )
    dicom_files.save_datasets(
        tmp_path, dicom_files.create_cine(frame_count=3) + first_cine + repeated_cine + mapping_series
    )
    user.click("dicomButton", tmp_path)
    (volume,) = volumes.get_long_axis_volumes(user.case.volume)
    grid = volumes.get_volume_grid(volume)
    positions = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    for frame in (2, 0):
        user.get_widget("frameSlider").setValue(frame)
        np.testing.assert_allclose(
            slicer.util.arrayFromVolume(volume), dicom_files.evaluate_phantom(positions, frame) + 1000, atol=0.6
        )
    user.show_result(cine_result)
    user.select_item("layoutBox", 3)
    assert views.get_composite_node("HeartFit0").GetBackgroundVolumeID() == volume.GetID()
    assert user.host.layout.render_view("HeartFit0").any()
    user.select_item("layoutBox", 0)

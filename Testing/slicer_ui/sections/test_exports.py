from pathlib import Path

import numpy as np
import pydicom
import pytest
import slicer

from heartfit.io.filenames import DICOM_SR_FILENAME, EXPORT_DIRECTORY, REPORT_FILENAME
from heartfit.io.images import read_scan
from heartfit.options import ExportFormat, Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.slicer_ui import report_viewer
from heartfit.slicer_ui.sections.exports import FORMAT_BOX_NAMES
from heartfit.structures import LV
from Testing.io import dicom_files
from Testing.slicer_ui.host import qt

PATIENT_ID = dicom_files.PATIENT_IDENTITY["PatientID"]


def test_every_format_has_a_box():
    assert set(FORMAT_BOX_NAMES) == set(ExportFormat)


def test_identity_and_dicom_sr_use_loaded_study_or_ask_for_it(user, tmp_path, monkeypatch):
    def read_report(*answers):
        user.click("reportButton", *answers)
        assert qt.opened_urls, user.message
        return Path(qt.opened_urls.pop()).read_text(encoding="utf-8")

    monkeypatch.setattr(report_viewer, "BROWSER_NAMES", ())
    (tmp_path / "study").mkdir()
    dicom_files.save_datasets(tmp_path / "study", dicom_files.create_cine())
    slicer.app.native.dicomDatabase().import_files(filter(Path.is_file, (tmp_path / "study").rglob("*")))
    user.click("databaseButton", 0)
    grid = read_scan(tmp_path / "study").grid
    labels = np.pad(np.full(np.subtract(grid.shape, 2), LV.label, np.uint8), 1)
    frame = Frame(index=0, labels=labels, surfaces={})
    user.show_result(Result(grid=grid, frames=(frame,), structures=(LV,), pipeline=Pipeline.LABELS))
    assert PATIENT_ID not in read_report()
    for name in ("identityBox", "dicomSrBox"):
        user.click(name)
    assert PATIENT_ID in read_report()
    user.click("exportButton", tmp_path / "result")
    assert pydicom.dcmread(tmp_path / "result" / EXPORT_DIRECTORY / DICOM_SR_FILENAME).PatientID == PATIENT_ID
    assert PATIENT_ID in (tmp_path / "result" / REPORT_FILENAME).read_text(encoding="utf-8")
    user.click("openResultButton", tmp_path / "result")
    assert PATIENT_ID in read_report(tmp_path / "study")
    for name in ("identityBox", "dicomSrBox"):
        user.click(name)


@pytest.mark.usefixtures("phantom_case")
def test_export_writes_checked_formats(user, tmp_path):
    for name in ("niftiBox", "stlBox"):
        user.click(name)
    user.click("exportButton", tmp_path)
    for name in ("niftiBox", "stlBox"):
        user.click(name)
    np.testing.assert_array_equal(
        read_scan(tmp_path / EXPORT_DIRECTORY / "labels.nii.gz").voxels[0], user.read_labels()
    )
    assert (tmp_path / EXPORT_DIRECTORY / "lv.stl").is_file()


@pytest.mark.usefixtures("phantom_case")
def test_dicom_seg_box_names_missing_library(user, monkeypatch):
    monkeypatch.setattr("heartfit.io.dicom.segmentation.MIN_HIGHDICOM_VERSION", (99, 0))
    user.click("dicomSegBox")
    assert 'pip_install("highdicom>=99.0")' in user.message
    assert not user.get_widget("dicomSegBox").isChecked()

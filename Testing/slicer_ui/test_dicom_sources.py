from pathlib import Path

import numpy as np
import pytest
import slicer

from heartfit.io.images import read_scan
from heartfit.slicer_ui.scene import volumes
from heartfit.worker.dicom_files import open_dicom_location
from Testing.io import dicom_files


@pytest.fixture
def study_directory(host, tmp_path):
    """The database has this study with a long-axis cine, and an earlier one of another patient."""
    long_axis_cine = dicom_files.create_cine([0], frame_count=3, series_number=2, axes=dicom_files.LONG_AXIS)
    other_identity = {"PatientID": "Other", "StudyInstanceUID": "1.2.999", "StudyDate": "20100101"}
    for name, datasets in (
        ("other", dicom_files.create_cine(frame_count=5, series_number=3, **other_identity)),
        ("study", dicom_files.create_cine(frame_count=3) + long_axis_cine),
    ):
        (tmp_path / name).mkdir()
        dicom_files.save_datasets(tmp_path / name, datasets)
        slicer.app.native.dicomDatabase().import_files(filter(Path.is_file, (tmp_path / name).rglob("*")))
    return tmp_path / "study"


def test_database_study_is_loaded_with_long_axis_cines_and_without_identity(user, study_directory):
    user.click("databaseButton", 0)
    image, expected = volumes.export_image(user.case.volume), read_scan(study_directory)
    np.testing.assert_array_equal(image.frames, expected.voxels)
    np.testing.assert_array_equal(image.metadata.long_axis_cines[0].voxels, expected.long_axis_cines[0].voxels)
    assert len(volumes.get_long_axis_volumes(user.case.volume)) == 1
    assert not any("Doe" in node.GetName() for node in slicer.mrmlScene.GetNodes() if node.GetName())
    user.click("databaseButton", 1)
    assert user.case.cine.frame_count == 5


def test_database_study_with_missing_file_is_refused(user, study_directory):
    next(filter(Path.is_file, study_directory.rglob("*"))).unlink()
    user.click("databaseButton", 0)
    assert "1 of the study's 21 files" in user.message
    assert user.case is None


def test_empty_database_is_reported(user):
    user.click("databaseButton")
    assert "has no study" in user.message


def test_source_is_not_inherited_after_scene_is_closed(user, study_directory, phantom_scan):
    user.click("dicomButton", study_directory)
    assert user.controller.dicom_sources.find(user.case.volume).location == study_directory
    slicer.mrmlScene.Clear()
    assert user.controller.dicom_sources.find(user.load_scan(phantom_scan)) is None


def test_open_dicom_location_copies_files_that_cannot_be_linked_and_removes_them(tmp_path, monkeypatch):
    def refuse_link(*_arguments):
        raise PermissionError

    for name in ("symlink_to", "hardlink_to"):
        monkeypatch.setattr(Path, name, refuse_link)
    (tmp_path / "1.dcm").write_text("content")
    with open_dicom_location((tmp_path / "1.dcm",) * 2) as directory:
        assert [path.read_text() for path in directory.rglob("1.dcm")] == ["content"] * 2
    assert not directory.exists()
    assert (tmp_path / "1.dcm").exists()

import json
import shutil
import subprocess
import sysconfig
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from vtkmodules.vtkIOGeometry import vtkSTLReader

from heartfit.api.results import accept, save, with_details, with_labels
from heartfit.errors import InputError
from heartfit.geometry.polydata import convert_from_polydata
from heartfit.io.images import read_labels, read_scan
from heartfit.io.label_maps import reindex_labels
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import LV, LV_WALL, SHORT_AXIS_MEASURED_STRUCTURES
from Testing import phantoms
from Testing.io import dicom_files


def erase_basal_slices(result):
    labels = result.frames[0].labels.copy()
    labels[1:4] = 0
    return with_labels(result, 0, labels)


def test_exports_contain_edited_labels(tmp_path):
    result = erase_basal_slices(phantoms.build_result())
    save(result, tmp_path, export=["nifti", "stl"])
    labels, grid = read_labels(tmp_path / "export/labels.nii.gz")
    assert np.array_equal(reindex_labels(labels, grid, result.grid, ""), result.frames[0].labels)
    reader = vtkSTLReader()
    reader.SetFileName(str(tmp_path / "export/lv.stl"))
    reader.Update()
    surface = convert_from_polydata(reader.GetOutput())
    assert "SPACE=LPS" in reader.GetHeader()
    assert surface.is_closed()
    assert surface.compute_volume() / 1000 == pytest.approx(phantoms.compute_tube_volume_ml(25) * 6 / 9, rel=0.03)
    assert surface.points.mean(axis=0) == pytest.approx([0, 0, 55], abs=0.5)


def test_replacement_moves_outdated_exports(tmp_path):
    result, output_directory = phantoms.build_result(), tmp_path / "out"
    save(result, output_directory, export=["nifti"])
    save(accept(result, "AB"), output_directory, replace=True)
    assert (output_directory / "export/labels.nii.gz").exists()
    save(erase_basal_slices(result), output_directory, replace=True)
    assert (output_directory / "export-outdated/labels.nii.gz").exists()
    assert not (output_directory / "export").exists()


def test_invalid_export_writes_nothing(tmp_path):
    for formats, message in ((["obj"], "export='obj'"), (["dicom-seg"], "DICOM images")):
        with pytest.raises(InputError, match=message):
            save(phantoms.build_result(), tmp_path / "out", export=formats)
    assert not list(tmp_path.iterdir())


def build_dicom_result(directory, files):
    dicom_files.save_datasets(directory, files)
    scan = read_scan(directory)
    labels = np.random.default_rng(0).choice(np.uint8([0, LV.label, LV_WALL.label]), (2, *scan.grid.shape))
    frames = tuple(Frame(index, label_map) for index, label_map in enumerate(labels))
    return Result(
        grid=scan.grid, frames=frames, structures=SHORT_AXIS_MEASURED_STRUCTURES, pipeline=Pipeline.LABELS
    ).with_scan(scan)


def test_replacement_moves_dicom_sr_whose_values_are_outdated(tmp_path):
    dicom_directory, output_directory = tmp_path / "dicom", tmp_path / "out"
    result = build_dicom_result(dicom_directory, dicom_files.create_cine(frame_count=2))
    save(result, output_directory, export=["nifti", "dicom-sr"], dicom=dicom_directory)
    save(result, output_directory, replace=True)
    assert (output_directory / "export/measurements.dcm").exists()
    save(with_details(result, height_cm=150, weight_kg=50), output_directory, replace=True)
    assert not (output_directory / "export/measurements.dcm").exists()
    assert (output_directory / "export-outdated/measurements.dcm").exists()
    assert (output_directory / "export/labels_000.nii.gz").exists()


def test_result_contains_no_patient_identity(tmp_path):
    save(
        build_dicom_result(tmp_path / "Doe", dicom_files.create_cine(frame_count=2)), tmp_path / "out", export=["nifti"]
    )
    for path in filter(lambda path: path.is_file(), (tmp_path / "out").rglob("*")):
        text = b"".join(part for part in path.read_bytes().split(b'"') if not part.startswith(b"data:"))
        assert not [value for value in ("Doe^", "of Doe", "/Doe", "PID4711", "20200317") if value.encode() in text]


@pytest.mark.filterwarnings("ignore:Invalid value for VR DA")
@pytest.mark.parametrize("layout", ["one series", "a series per slice", "enhanced"])
def test_dicom_seg_round_trips_through_dcmqi(tmp_path, layout):
    pytest.importorskip("highdicom")
    reader = shutil.which("segimage2itkimage", path=sysconfig.get_path("scripts")) or pytest.skip("needs dcmqi")
    files = dicom_files.create_cine(frame_count=2, series_per_slice=layout == "a series per slice")
    files = [dicom_files.create_enhanced_image(files)] if layout == "enhanced" else files
    for dataset in files:
        dataset.FrameOfReferenceUID, dataset.PatientBirthDate = "1.2.3.4", "19000000"
    result = build_dicom_result(tmp_path / "scan", files)
    save(result, tmp_path / "out", export=["dicom-seg"], dicom=tmp_path / "scan")

    path = tmp_path / "out/export/segmentation_001.dcm"
    subprocess.run([reader, "--inputDICOM", path, "--outputDirectory", tmp_path, "-t", "nrrd"], check=True)
    labels = np.zeros(result.grid.shape, np.uint8)
    for [segment] in json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"]:
        [structure] = [
            candidate
            for candidate in SHORT_AXIS_MEASURED_STRUCTURES
            if candidate.code[0] == segment["SegmentedPropertyTypeCodeSequence"]["CodeValue"]
        ]
        labels[reindex_labels(*read_labels(tmp_path / f"{segment['labelID']}.nrrd"), result.grid, "") > 0] = (
            structure.label
        )
    assert np.array_equal(labels, result.frames[1].labels)
    segmentation = pydicom.dcmread(path)
    assert (segmentation.PatientID, segmentation.StudyInstanceUID) == ("PID4711", "1.2.3")
    sources = {
        instance.ReferencedSOPInstanceUID
        for series in segmentation.ReferencedSeriesSequence
        for instance in series.ReferencedInstanceSequence
    }
    assert sources == {dataset.SOPInstanceUID for dataset in files[1::2] or files}

    translated_result = replace(result, grid=replace(result.grid, origin=result.grid.origin + 1))
    with pytest.raises(InputError, match="not made from"):
        save(translated_result, tmp_path / "other", export=["dicom-seg"], dicom=tmp_path / "scan")

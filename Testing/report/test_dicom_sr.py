import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pydicom
import pytest

from heartfit.api.results import accept, save, with_details
from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.grid import Grid
from heartfit.measurement.measurements import measure_summary
from Testing import phantoms
from Testing.io.dicom_files import create_cine, save_datasets
from Testing.measurement.uncertain_phantoms import build_calibrated_result, build_uncertain_frame

PATIENT_NAME = "Müller^Jürgen"
PATIENT_ID = "ID<i>4711"
CONCLUSION = "Dilatée.\nNo \\ scar <b>"


@pytest.fixture(scope="module")
def dicom_directory(tmp_path_factory):
    """A cine on the phantoms' grid."""
    directory = tmp_path_factory.mktemp("dicom")
    datasets = create_cine(
        [10.0 * index for index in range(phantoms.GRID.shape[0])],
        SpecificCharacterSet="ISO_IR 100",
        PatientName=PATIENT_NAME,
        PatientID=PATIENT_ID,
        PatientBirthDate="19710203",
    )
    for index, dataset in enumerate(datasets):
        pixels = np.resize(dataset.pixel_array, phantoms.GRID.shape[1:])
        dataset.Rows, dataset.Columns = pixels.shape
        dataset.PixelData = pixels.tobytes()
        slice_index = index // 4
        dataset.ImagePositionPatient = phantoms.GRID.to_world(np.array([slice_index, 0, 0])).round(3).tolist()
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing = [1, 1]
    save_datasets(directory, datasets)
    return directory


@pytest.fixture(scope="module")
def result():
    result = build_calibrated_result(build_uncertain_frame(0, 25), build_uncertain_frame(1, 17), heart_rate_bpm=60)
    return with_details(result, height_cm=180, weight_kg=80, age_years=50, sex="m", conclusion=CONCLUSION)


@pytest.fixture(scope="module")
def report_path(tmp_path_factory, result, dicom_directory):
    directory = tmp_path_factory.mktemp("result")
    save(accept(result, "Dr. Ö\\B=" + 40 * "é"), directory, export=["dicom-sr"], dicom=dicom_directory)
    return directory / "export" / "measurements.dcm"


def test_dicom_sr_carries_patient_evidence_and_signature(report_path, dicom_directory):
    document = pydicom.dcmread(report_path)
    source = pydicom.dcmread(next(dicom_directory.iterdir()))
    assert (str(document.PatientName), document.StudyInstanceUID) == (PATIENT_NAME, source.StudyInstanceUID)
    assert (document.CompletionFlag, document.VerificationFlag) == ("COMPLETE", "VERIFIED")
    assert str(document.VerifyingObserverSequence[0].VerifyingObserverName).startswith("Dr. Ö B é")
    (series,) = document.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert len(series.ReferencedSOPSequence) == 2 * phantoms.GRID.shape[0]
    assert document.ContentSequence[-1].ContentSequence[0].TextValue == CONCLUSION.replace("\n", "\r\n")


def test_dcmtk_reads_values_intervals_and_ranges(report_path, result):
    if not shutil.which("dsr2xml"):
        pytest.skip("needs dcmtk")
    process = subprocess.run(["dsr2xml", report_path], check=True, capture_output=True)
    assert [line for line in process.stderr.splitlines() if b"VR checker does not support" not in line] == []
    items = {
        item.findtext("text/value"): item
        for item in ElementTree.fromstring(process.stdout).iterfind(".//container/num")
    }
    summary = measure_summary(result)
    assert {name: float(item.findtext("value")) for name, item in items.items()} == {
        measurement.name: measurement.value for measurement in summary
    }
    item = items["LV end-diastolic volume, indexed"]
    assert [item.findtext(f"{path}/value") for path in ("concept", "unit", "code")] == ["8821-1", "ml/m2", "8277-6"]
    properties = {child.findtext("concept/value"): float(child.findtext("value")) for child in item.iterfind("num")}
    edv = next(measurement for measurement in summary if measurement.key == "lv_edv_indexed")
    expected = {
        "371885007": edv.value - edv.lower,
        "371886008": edv.upper - edv.value,
        "385524004": 49,
        "371933006": 102,
    }
    assert properties == pytest.approx(expected)


def test_highdicom_finds_measurements_by_site_and_code(report_path):
    highdicom = pytest.importorskip("highdicom")
    content = highdicom.sr.srread(report_path).content
    (group,) = content.get_image_measurement_groups(finding_site=highdicom.sr.CodedConcept("87878005", "SCT", "LV"))
    (measurement,) = group.get_measurements(name=highdicom.sr.CodedConcept("8811-2", "LN", "LV EF"))
    assert measurement.value == pytest.approx(100 * (1 - (17 / 25) ** 2), abs=0.3)


def test_identity_is_in_the_report_only_and_only_on_request(report_path, result, dicom_directory, tmp_path):
    def list_identifying_files(directory):
        paths = (path for path in directory.rglob("*") if path.is_file())
        return [path.name for path in paths if any(text in path.read_bytes() for text in (b"rgen", b"ID&lt;", b"ID<"))]

    assert list_identifying_files(report_path.parents[1]) == ["measurements.dcm"]
    save(result, tmp_path, identity=True, dicom=dicom_directory)
    assert list_identifying_files(tmp_path) == ["report.html"]
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(text in html for text in ("Müller, Jürgen", "ID&lt;i&gt;4711", "1971-02-03"))


@pytest.mark.parametrize("options", [{"identity": True}, {"export": ["dicom-sr"]}])
def test_save_needs_the_segmented_dicom_images(result, dicom_directory, tmp_path, options):
    with pytest.raises(InvalidOptionError, match="DICOM images"):
        save(result, tmp_path / "out", **options)
    other_grid = Grid(result.grid.shape, result.grid.origin + 5, result.grid.steps)
    with pytest.raises(InputError, match="not made from"):
        save(replace(result, grid=other_grid), tmp_path / "out", dicom=dicom_directory, **options)
    assert not list(tmp_path.iterdir())

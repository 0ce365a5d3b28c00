"""The DICOM images from which a result was made, for the outputs that name their patient and study."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pydicom
from pydicom.valuerep import DA, TM

from heartfit.errors import InputError
from heartfit.image.scan import MAX_STACK_SLICES
from heartfit.io.dicom.headers import DicomFrame, read_frame_headers
from heartfit.io.dicom.layout import StackLayout
from heartfit.io.dicom.reader import select_layout
from heartfit.options import ScanType
from heartfit.result.metadata import PatientIdentity
from heartfit.result.result import Result

UTF8_CHARACTER_SET = "ISO_IR 192"
# These attributes may be empty, but not absent or invalid. Anonymizers remove them, or write dates such as 00000000.
# Each validator raises ValueError for an invalid value.
REQUIRED_ATTRIBUTE_VALIDATORS: dict[str, Callable[[Any], object]] = {
    "PatientID": str,
    "PatientName": str,
    "AccessionNumber": str,
    "StudyID": str,
    "PatientBirthDate": DA,
    "StudyDate": DA,
    "StudyTime": TM,
    "PatientSex": ("M", "F", "O").index,
}


def find_source_layout(result: Result, dicom_path: Path, series: str | None) -> StackLayout:
    """Return the stack that `series` selects in `dicom_path`. Raises `InputError` unless it has the result's grid."""
    scan_type = ScanType.STACK if result.grid.shape[0] <= MAX_STACK_SLICES else ScanType.VOLUME
    try:
        source_frames, _ = read_frame_headers(dicom_path)
    except OSError as error:
        message = f"'{dicom_path}' cannot be read: {error.strerror}. Check the path and its permissions."
        raise InputError(message) from None
    layout = select_layout(source_frames, series, scan_type)
    if not layout.grid.matches(result.grid) or layout.frame_count <= result.frames[-1].index:
        raise InputError(f"This result was not made from '{dicom_path}'. Give the DICOM images that were segmented.")
    return layout


def read_source_headers(frames: Iterable[DicomFrame]) -> dict[Path, pydicom.Dataset]:
    """Read each file's header once. In the first, from which exports copy, clear invalid required attributes."""
    paths = dict.fromkeys(frame.path for frame in frames)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pydicom's warnings can quote the header.
        headers: dict[Path, pydicom.Dataset] = {
            path: pydicom.dcmread(path, stop_before_pixels=True, force=True) for path in paths
        }
        first_header = next(iter(headers.values()))
        first_header.decode()  # Otherwise text within sequences is copied as bytes in the source's character set.
        for keyword, validate in REQUIRED_ATTRIBUTE_VALIDATORS.items():
            try:
                validate(first_header[keyword].value)
            except (KeyError, ValueError):
                setattr(first_header, keyword, "")
    return headers


def read_identity(result: Result, dicom_path: Path, series: str | None) -> PatientIdentity:
    """Read the patient and the study of the images from which `result` was made."""
    (header,) = read_source_headers(find_source_layout(result, dicom_path, series).acquisitions[0][:1]).values()
    birth_date, study_date = (DA(date) for date in (header.PatientBirthDate, header.StudyDate))
    # A name has up to three scripts, each with family name, given name and further components.
    scripts = (", ".join(filter(None, script.split("^"))) for script in str(header.PatientName or "").split("="))
    return PatientIdentity(
        name=" / ".join(filter(None, scripts)),
        patient_id=str(header.PatientID or ""),
        birth_date=birth_date.isoformat() if birth_date else "",
        study_date=study_date.isoformat() if study_date else "",
        accession_number=str(header.AccessionNumber or ""),
    )

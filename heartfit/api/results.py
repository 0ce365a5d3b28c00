"""Measuring, annotating, accepting, saving and loading results. A result is immutable: each edit returns a new one."""

import dataclasses
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.errors import InputError, InvalidOptionError
from heartfit.io.atomic import create_directory_atomically
from heartfit.io.demographics import check_heart_rate, parse_sex, validate_age, validate_body_size
from heartfit.io.filenames import (
    EXPORT_DIRECTORY,
    REPORT_FILENAME,
    RESULT_MANIFEST_FILENAME,
    THUMBNAIL_FILENAME,
)
from heartfit.io.results.exports import check_identity_source
from heartfit.io.results.measurements import build_measurements_document, write_measurements
from heartfit.io.results.reader import read_result
from heartfit.io.results.replacement import copy_user_files
from heartfit.io.results.writer import write_result, write_shapes
from heartfit.measurement.measurements import add_detailed_measurements, measure, record_automatic_values
from heartfit.measurement.phases import find_ed_and_es
from heartfit.measurement.shape import extract_shape
from heartfit.measurement.summary import ResultSummary
from heartfit.measurement.wall import compute_point_arrays
from heartfit.measurement.withheld import list_withheld_values
from heartfit.options import ExportFormat, PathName, parse_choice
from heartfit.parallel import limit_blas_threads
from heartfit.report.exports import write_exports
from heartfit.report.html import encode_jpeg
from heartfit.report.report import render_report_with_thumbnail
from heartfit.result.metadata import Acceptance, PatientIdentity
from heartfit.result.result import Result

__all__ = ["accept", "load", "measure", "save", "with_details", "with_labels"]


@limit_blas_threads()
def save(
    result: Result,
    out: PathName,
    *,
    replace: bool = False,
    export: Collection[str] = (),
    dicom: PathName | None = None,
    series: str | None = None,
    identity: bool = False,
) -> None:
    """Write the result directory atomically.

    Args:
        out: A new or empty directory.
        replace: Allows `out` to contain an earlier result. Files that HeartFit did not write there are kept.
        export: Any of "nifti", "stl", "dicom-seg" and "dicom-sr", for the subdirectory `export`.
        dicom: The DICOM images that were segmented, which the DICOM formats and `identity` need.
        series: The stack that was selected among them.
        identity: Names the patient and the study in the report.
    """
    output_directory = Path(out)
    formats = [parse_choice("export", name, ExportFormat) for name in export]
    dicom_path = None if dicom is None else Path(dicom)
    check_identity_source(identity, dicom_path)
    patient = None
    if identity and dicom_path:
        from heartfit.io.dicom.source import read_identity  # Deferred: pydicom is slow to import.

        patient = read_identity(result, dicom_path, series)
    is_replacing = replace and (output_directory / RESULT_MANIFEST_FILENAME).exists()
    summary = ResultSummary(result)
    with create_directory_atomically(output_directory, is_replacing) as directory:
        write_result(
            directory, result, compute_point_arrays(result), lambda: _write_derived_files(directory, summary, patient)
        )
        if formats:
            (directory / EXPORT_DIRECTORY).mkdir()
            write_exports(directory / EXPORT_DIRECTORY, summary, formats, dicom_path, series)
        if is_replacing:
            copy_user_files(output_directory, directory)


def describe_measurements(summary: ResultSummary) -> dict[str, Any]:
    """Return the content of a result's `measurements.json`."""
    result = summary.result
    return build_measurements_document(
        result,
        add_detailed_measurements(result, summary.measurements),
        summary.notes,
        find_ed_and_es(result),
        summary.questions,
        summary.warnings,
        list_withheld_values(result),
    )


def _write_derived_files(directory: Path, summary: ResultSummary, identity: PatientIdentity | None) -> None:
    # The report is first, because it draws its images while the summary is measured.
    report, thumbnail = render_report_with_thumbnail(summary, identity)
    (directory / REPORT_FILENAME).write_text(report, encoding="utf-8", errors="replace")
    (directory / THUMBNAIL_FILENAME).write_bytes(encode_jpeg(thumbnail))
    write_measurements(directory, describe_measurements(summary))
    write_shapes(directory, summary.result, map(extract_shape, summary.result.frames))


def load(folder: PathName) -> Result:
    """Read a result directory, with its image as `scan`. A label file changed by another program counts as an edit."""
    return record_automatic_values(read_result(Path(folder)))


def with_labels(result: Result, frame_index: int, labels: np.ndarray) -> Result:
    """Replace one frame's labels. Volumes follow them; the frame's surfaces and thickness become outdated."""
    return result.with_labels(frame_index, labels)


def with_details(result: Result, **changes: Any) -> Result:
    """Change the case's details, and clear the acceptance.

    The keywords are `label`, `height_cm`, `weight_kg`, `heart_rate_bpm`, `age_years`, `sex`, `conclusion`, `ed` and
    `es`. None makes a value unknown. For the frame indices `ed` and `es`, it restores the detected frames.
    """
    # numpy scalars cannot be written as JSON.
    changes = {name: value.item() if isinstance(value, np.generic) else value for name, value in changes.items()}
    metadata = dataclasses.replace(result.metadata, **changes)
    height_cm, weight_kg = validate_body_size(metadata.height_cm, metadata.weight_kg)
    check_heart_rate(metadata.heart_rate_bpm)
    _check_phase_indices(result, metadata.ed, metadata.es)
    metadata = dataclasses.replace(
        metadata,
        label=(metadata.label or "").strip(),
        height_cm=height_cm,
        weight_kg=weight_kg,
        age_years=validate_age(metadata.age_years),
        sex=parse_sex(metadata.sex),
        conclusion="\n".join((metadata.conclusion or "").strip().splitlines()),
    )
    return result if metadata == result.metadata else dataclasses.replace(result, metadata=metadata, acceptance=None)


def _check_phase_indices(result: Result, ed_index: int | None, es_index: int | None) -> None:
    frames = [result.frame(index) for index in (ed_index, es_index) if index is not None]
    if frames and len(result.frames) == 1:
        raise InvalidOptionError("`ed` and `es` need a cine, but the result has one frame. Fit all frames.", "ed")
    if len(frames) > len(set(frames)):
        raise InvalidOptionError(f"`ed` and `es` are both frame {ed_index}. Choose two different frames.", "es")


def accept(result: Result, by: str) -> Result:
    """Record that the person `by` accepts the result now."""
    if not by.strip():
        raise InputError("The name of the accepting person is empty. Give your name or initials.")
    timestamp = datetime.now().astimezone().isoformat(timespec="seconds")
    return dataclasses.replace(result, acceptance=Acceptance(by.strip(), timestamp))

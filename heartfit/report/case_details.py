"""The report's parts about the case: the patient, the scan, the status, the conclusion and the signature."""

from collections.abc import Iterator, Sequence
from html import escape

import numpy as np

from heartfit.io.demographics import MAX_STORED_AGE_YEARS
from heartfit.measurement.definitions import VENTRICLES
from heartfit.measurement.display import format_number, format_unit
from heartfit.measurement.wall import get_heart_coordinates
from heartfit.report.measurement_tables import BODY_KEYS
from heartfit.result.measurement import Measurement
from heartfit.result.metadata import PatientIdentity
from heartfit.result.result import Result

_TIMES = " \N{MULTIPLICATION SIGN} "


def render_status(result: Result) -> str:
    """Return a paragraph with the review status, the method and the model."""
    status = str(result.status)
    if result.acceptance:
        status += f" by {result.acceptance.by} at {result.acceptance.at}"
        if result.corrected:
            status += ", after correction"
    method = f"Method: {result.method_name}"
    model = result.primary_model
    if model.sha256:
        method += f", model {model.name} ({model.sha256[:8]})"
    return f'<p id="status">Status: <b>{escape(status)}</b>. {escape(method)}.</p>'


def render_case_details(result: Result, measurements: Sequence[Measurement], identity: PatientIdentity | None) -> str:
    """Return one line each for the identity, the body and the scan. `measurements` are those of `measure_summary`."""
    lines = (_list_identity(identity), _list_body(result, measurements), _list_scan(result, measurements))
    return "".join(map(_render_definitions, lines))


def render_sign_off(result: Result) -> str:
    """Return the conclusion and the signature, or space to write them by hand."""
    conclusion = f'<p id="conclusion" dir="auto">{escape(result.metadata.conclusion)}</p>'
    signature = '<p id="signature" class="unsigned">Not signed. Name, date and signature:</p>'
    if acceptance := result.acceptance:
        timestamp = escape(acceptance.at.replace("T", " "))
        signature = f'<p id="signature">Signed by <b><bdi>{escape(acceptance.by)}</bdi></b>, {timestamp}</p>'
    return f"<section><h2>Conclusion</h2>{conclusion}{signature}</section>"


def _render_definitions(items: Iterator[tuple[str, str]]) -> str:
    entries = "".join(f"<div><dt>{name}</dt> <dd><bdi>{escape(text)}</bdi></dd></div>" for name, text in items if text)
    return f"<dl>{entries}</dl>" if entries else ""


def _list_identity(identity: PatientIdentity | None) -> Iterator[tuple[str, str]]:
    if identity:
        yield "Patient", identity.name
        yield "ID", identity.patient_id
        yield "Born", identity.birth_date
        yield "Study date", identity.study_date
        yield "Accession number", identity.accession_number


def _list_body(result: Result, measurements: Sequence[Measurement]) -> Iterator[tuple[str, str]]:
    if (age_years := result.metadata.age_years) is not None:
        yield "Age", f"{age_years:.3g} years{' or older' if age_years >= MAX_STORED_AGE_YEARS else ''}"
    yield "Sex", result.metadata.sex or ""
    for measurement in measurements:
        if measurement.key in BODY_KEYS:
            yield (
                measurement.name,
                f"{format_number(measurement.value, measurement.unit)} {format_unit(measurement.unit)}",
            )


def _list_scan(result: Result, measurements: Sequence[Measurement]) -> Iterator[tuple[str, str]]:
    spacing_mm = result.grid.spacing
    if coordinates := get_heart_coordinates(result.frames[0], result.grid):
        yield "Slices", str(len(coordinates.slice_indices))
        yield "Slice spacing", f"{coordinates.slice_spacing_mm:.1f} mm"
        yield "Pixel", _TIMES.join(f"{size:.2f}" for size in np.delete(spacing_mm, coordinates.slice_axis)) + " mm"
    else:
        yield "Voxel spacing", _TIMES.join(f"{size:.2f}" for size in spacing_mm[::-1]) + " mm"
    if result.phases:
        yield "Frames", str(len(result.frames))
    frame_by_key = {measurement.key: measurement.frame for measurement in measurements}
    for ventricle in VENTRICLES:
        phases = {"ED": f"{ventricle.key}_edv", "ES": f"{ventricle.key}_esv"}
        texts = [f"{name} frame {frame_by_key[key]}" for name, key in phases.items() if key in frame_by_key]
        yield ventricle.key.upper(), ", ".join(texts)

"""`measurements.json` and `measurements.csv`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from heartfit import __version__
from heartfit.io.filenames import MEASUREMENTS_FILENAME, MEASUREMENTS_FORMAT_VERSION, MEASUREMENTS_TABLE_FILENAME
from heartfit.io.formats import write_csv, write_json
from heartfit.io.records import SCHEMAS, to_record
from heartfit.io.results.records import encode_provenance
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement, WithheldValue
from heartfit.result.question import Question
from heartfit.result.result import Result


def build_measurements_document(
    result: Result,
    measurements: Sequence[Measurement],
    notes: Sequence[str],
    phases: Sequence[Frame | None],
    questions: Sequence[Question] = (),
    display_warnings: Sequence[str] = (),
    withheld_values: Iterable[WithheldValue] = (),
) -> dict[str, Any]:
    """Return the content of `measurements.json`.

    Args:
        notes: The conventions behind the values.
        phases: End diastole and end systole; None for one that is not determined.
        questions: The unanswered questions.
        display_warnings: The warnings as the report words them.
    """
    ed_index, es_index = (frame.index if frame else None for frame in phases)
    return {
        "format_version": MEASUREMENTS_FORMAT_VERSION,
        "program_version": __version__,
        **encode_provenance(result),
        "frames": [frame.index for frame in result.frames],
        "ed_frame": ed_index,
        "es_frame": es_index,
        "papillary": result.papillary,
        "warnings": result.warnings,
        "display_warnings": display_warnings,
        "questions": [to_record(question) for question in questions],
        "notes": notes,
        "withheld": [to_record(value) for value in withheld_values],
        "measurements": [to_record(measurement) for measurement in measurements],
    }


def write_measurements(directory: Path, document: Mapping[str, Any]) -> None:
    """Write both files. In the table, rows of text follow the values, with the text in the column `name`."""
    write_json(directory / MEASUREMENTS_FILENAME, document)
    texts = [
        ("case", document["case"]["label"]),
        ("status", document["status"]),
        *(("warning", text) for text in document["warnings"]),
        *(("question", question["text"]) for question in document["questions"]),
        *(("note", text) for text in document["notes"]),
    ]
    empty_row = dict.fromkeys(SCHEMAS[Measurement].attribute_by_key)
    text_rows = [empty_row | {"key": key, "name": text} for key, text in texts]
    write_csv(directory / MEASUREMENTS_TABLE_FILENAME, [*document["measurements"], *text_rows])

"""Review of a cohort directory made by `heartfit batch`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from heartfit.api.results import describe_measurements, load
from heartfit.image.plausibility import get_slice_axis
from heartfit.io.atomic import write_file_atomically
from heartfit.io.filenames import (
    CASES_DIRECTORY,
    COHORT_CURVES_FILENAME,
    COHORT_INDEX_FILENAME,
    COHORT_TABLE_FILENAME,
    MEASUREMENTS_FILENAME,
    MEASUREMENTS_FORMAT_VERSION,
)
from heartfit.io.formats import read_json
from heartfit.io.results.changes import are_measurements_current
from heartfit.io.results.cohort_registry import CaseRecord, read_registry
from heartfit.io.results.cohort_table_file import write_cohort_table
from heartfit.io.results.manifest import read_manifest
from heartfit.io.results.records import decode_grid
from heartfit.measurement.summary import ResultSummary
from heartfit.options import PathName
from heartfit.report.cohort_index import render_cohort_index
from heartfit.report.cohort_table import (
    FAILED,
    PENDING,
    CohortEntry,
    build_cohort_entry,
    build_cohort_table,
    build_curve_table,
    sort_by_review_priority,
)

__all__ = ["cases", "rebuild"]


def cases(folder: PathName) -> list[CohortEntry]:
    """Return the current state of every study in a cohort, those most in need of review first."""
    return sort_by_review_priority(read_entries(Path(folder)))


def rebuild(folder: PathName) -> list[CohortEntry]:
    """Rewrite the tables and `index.html` from the current results, and return the studies as `cases` does."""
    entries = read_entries(Path(folder))
    write_cohort_table(Path(folder, COHORT_TABLE_FILENAME), build_cohort_table(entries))
    if curve_rows := build_curve_table(entries):
        write_cohort_table(Path(folder, COHORT_CURVES_FILENAME), curve_rows)
    with write_file_atomically(Path(folder, COHORT_INDEX_FILENAME)) as path:
        path.write_text(render_cohort_index(entries), encoding="utf-8", errors="replace")
    return sort_by_review_priority(entries)


def read_entries(cohort_directory: Path) -> list[CohortEntry]:
    """Return the current state of every study in a cohort, in the order of its list."""
    cases_directory = cohort_directory / CASES_DIRECTORY
    return [
        replace(_read_entry(record, cases_directory / record.directory_name), list_columns=record.list_columns)
        for record in read_registry(cohort_directory)
    ]


def _read_entry(record: CaseRecord, directory: Path) -> CohortEntry:
    if not directory.exists():
        return CohortEntry(record.id, directory, FAILED if record.error else PENDING, record.error)
    try:
        manifest = read_manifest(directory)
        grid = decode_grid(manifest["grid"])
        return build_cohort_entry(
            record.id,
            directory,
            _read_current_measurements(directory, manifest),
            slice_spacing_mm=round(float(grid.spacing[get_slice_axis(grid)]), 3),
            frame_times_ms=manifest["frame_times_ms"],
        )
    except (OSError, ValueError, LookupError, TypeError) as error:
        message = f"The result cannot be read: {error} Remove its directory and run the batch again."
        return CohortEntry(record.id, directory, FAILED, message)


def _read_current_measurements(directory: Path, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of `measurements.json`, recomputed if another program has edited the result."""
    document = read_json(directory / MEASUREMENTS_FILENAME, MEASUREMENTS_FORMAT_VERSION)
    if are_measurements_current(directory, manifest, document):
        return {"corrected": manifest["corrected"], **document}  # Format 1 has it only in the manifest.
    return describe_measurements(ResultSummary(load(directory)))

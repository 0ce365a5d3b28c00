"""A cohort as data: one entry for each study, and the rows of its tables."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from heartfit.measurement.definitions import DEFINITIONS, VENTRICLES, MeasurementKind
from heartfit.options import PapillaryConvention
from heartfit.result.metadata import Status

# The statuses of a study without a result.
FAILED = "failed"
PENDING = "pending"
# The effect of a ventricle's missing value, in the unit of a question's: all of it is at stake.
WITHHELD_VALUE_EFFECT = 100.0

_ED_SUFFIX = "_ed"
_ES_SUFFIX = "_es"
_TEXT_SEPARATOR = " | "
_CURVE_KINDS = (MeasurementKind.FRAME_VOLUME, MeasurementKind.FRAME_THICKNESS, MeasurementKind.FRAME_STRAIN)


class CurvePoint(NamedTuple):
    """A measurement of one frame of a cine. `time_ms` is None if the scan has no trigger times."""

    key: str
    frame: int
    time_ms: float | None
    value: float
    unit: str


@dataclass(frozen=True)
class CohortEntry:
    """One study of a cohort.

    Attributes:
        id: The study's identifier.
        directory: Its result directory, which exists only if it has a result.
        status: The value of a result's `Status`, or `FAILED` or `PENDING`.
        error: Why it failed.
        warnings: The texts of its result's warnings.
        columns: Its cells of the table, by column name; empty without a result.
        license: The license of the models that made its result.
        papillary: What papillary muscles and trabeculae count as in its result; None if that is unknown.
        list_columns: Its cells of the study list's own columns, by title.
        review_messages: Its result's open questions and other warnings, as the report words them.
        max_effect: The largest effect among those questions, or `WITHHELD_VALUE_EFFECT`.
        curve_points: The values of each frame, if it is a cine.
    """

    id: str
    directory: Path
    status: str
    error: str = ""
    warnings: tuple[str, ...] = ()
    columns: Mapping[str, object] = field(default_factory=dict)
    license: str = ""
    papillary: PapillaryConvention | None = None
    list_columns: Mapping[str, str] = field(default_factory=dict)
    review_messages: tuple[str, ...] = ()
    max_effect: float = 0.0
    curve_points: tuple[CurvePoint, ...] = ()

    @property
    def has_result(self) -> bool:
        """Whether the study has a readable result."""
        return bool(self.columns)

    @property
    def is_accepted(self) -> bool:
        """Whether a user has accepted its result."""
        return self.status == Status.ACCEPTED


def build_cohort_entry(
    study_id: str,
    directory: Path,
    document: Mapping[str, Any],
    *,
    slice_spacing_mm: float | None = None,
    frame_times_ms: Sequence[float] | None = None,
) -> CohortEntry:
    """Build the entry of a study from the content of its `measurements.json`.

    Args:
        frame_times_ms: The trigger times, by frame index.
    """
    acceptance = document["accepted"] or {}
    papillary = document.get("papillary", PapillaryConvention.CAVITY)  # Format 1 has only that convention.
    question_texts = [question["text"] for question in document.get("questions", [])]
    columns = {
        "label": document["case"]["label"],
        "accepted_by": acceptance.get("by"),
        "accepted_at": acceptance.get("at"),
        "ed_frame": document["ed_frame"],
        "es_frame": document["es_frame"],
        "notes": _TEXT_SEPARATOR.join(document["notes"]),
        "questions": _TEXT_SEPARATOR.join(question_texts),
        "corrected": "yes" if document["corrected"] else "no",
        "slice_spacing_mm": slice_spacing_mm,
        "program_version": document["program_version"],
        "model": document["model"]["name"],
        "model_sha256": document["model"]["sha256"],
    }
    columns.update(_iterate_measurement_cells(document))
    return CohortEntry(
        id=study_id,
        directory=directory,
        status=document["status"],
        warnings=tuple(document["warnings"]),
        columns=columns,
        license=document["model"]["licence"],
        papillary=PapillaryConvention(papillary) if papillary else None,
        review_messages=(*question_texts, *document.get("display_warnings", document["warnings"])),
        max_effect=_find_max_effect(document),
        curve_points=tuple(_iterate_curve_points(document, frame_times_ms)),
    )


def sort_by_review_priority(entries: Sequence[CohortEntry]) -> list[CohortEntry]:
    """Sort by descending effect and then warning count, with accepted studies last.

    Among equals, those without a result lead.
    """
    return sorted(
        entries, key=lambda entry: (entry.is_accepted, -entry.max_effect, -len(entry.warnings), entry.has_result)
    )


def build_cohort_table(entries: Sequence[CohortEntry]) -> list[dict[str, object]]:
    """Return one row for each entry. All have the same columns, with the AHA segments last and None if absent."""
    column_names = dict.fromkeys(name for entry in entries for name in entry.columns)
    segment_columns = _list_segment_columns()
    empty_cells = dict.fromkeys(sorted(column_names, key=lambda name: name in segment_columns))
    list_cells = build_list_cells(entries, reserved_titles={"id", "status", "error", "warnings", *column_names})
    return [
        {
            "id": entry.id,
            "status": entry.status,
            "error": entry.error,
            "warnings": _TEXT_SEPARATOR.join(entry.warnings),
            **cells,
            **empty_cells,
            **entry.columns,
        }
        for entry, cells in zip(entries, list_cells, strict=True)
    ]


def build_list_cells(entries: Sequence[CohortEntry], reserved_titles: Collection[str]) -> list[dict[str, object]]:
    """Return each entry's cells of all the list's own columns. A title in `reserved_titles` gets the prefix `list_`."""
    titles = dict.fromkeys(title for entry in entries for title in entry.list_columns)
    name_by_title = {}
    for title in titles:
        name = title
        while name.casefold() in reserved_titles or (name != title and name in titles):
            name = f"list_{name}"
        name_by_title[title] = name
    return [{name: entry.list_columns.get(title, "") for title, name in name_by_title.items()} for entry in entries]


def build_curve_table(entries: Sequence[CohortEntry]) -> list[dict[str, object]]:
    """Return one row for each study, measurement and frame."""
    return [{"id": entry.id, **point._asdict()} for entry in entries for point in entry.curve_points]


def format_cohort_summary(entries: Sequence[CohortEntry]) -> str:
    """Return a sentence with the number of studies in each status, and one with the number to review."""
    status_counts = Counter(entry.status for entry in entries)
    counts_text = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    review_count = sum(1 for entry in entries if entry.warnings or entry.max_effect)
    return f"Studies: {len(entries)} ({counts_text}). With questions or warnings: {review_count}."


def _find_max_effect(document: Mapping[str, Any]) -> float:
    withheld_keys = {value["key"] for value in document.get("withheld", [])}
    quantity = "ejection_fraction" if len(document["frames"]) > 1 else "volume"
    if any(f"{ventricle.key}_{quantity}" in withheld_keys for ventricle in VENTRICLES):
        return WITHHELD_VALUE_EFFECT
    return max((question["effect"] for question in document.get("questions", [])), default=0.0)


def _get_kind(key: str) -> MeasurementKind:
    """Another version of HeartFit may have written keys that have no definition here."""
    return DEFINITIONS[key].kind if key in DEFINITIONS else MeasurementKind.SUMMARY


def _iterate_curve_points(document: Mapping[str, Any], frame_times_ms: Sequence[float] | None) -> Iterator[CurvePoint]:
    if len(document["frames"]) == 1:
        return
    for measurement in sorted(document["measurements"], key=lambda item: (item["key"], item["frame"] or 0)):
        key, frame = measurement["key"], measurement["frame"]
        if _get_kind(key) in _CURVE_KINDS:
            time_ms = frame_times_ms[frame] if frame_times_ms else None
            yield CurvePoint(key, frame, time_ms, measurement["value"], measurement["unit"])


def _iterate_measurement_cells(document: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """Yield column names and values. A cine's thickness is given at ED and ES, and its frames' volumes are omitted."""
    is_cine = len(document["frames"]) > 1
    phase_suffixes = {document["ed_frame"]: _ED_SUFFIX, document["es_frame"]: _ES_SUFFIX}
    for measurement in document["measurements"]:
        key = measurement["key"]
        kind = _get_kind(key)
        if kind is MeasurementKind.FRAME_STRAIN or (is_cine and kind is MeasurementKind.FRAME_VOLUME):
            continue
        if is_cine and kind is MeasurementKind.FRAME_THICKNESS:
            if measurement["frame"] not in phase_suffixes:
                continue
            key += phase_suffixes[measurement["frame"]]
        name = _format_column_name(key, measurement["unit"])
        yield name, measurement["value"]
        related_values = {
            "lower": measurement.get("lower"),
            "upper": measurement.get("upper"),
            "automatic": document.get("automatic_values", {}).get(key),
        }
        yield from ((f"{name}_{suffix}", value) for suffix, value in related_values.items() if value is not None)


def _list_segment_columns() -> set[str]:
    return {
        _format_column_name(definition.key + phase_suffix, definition.unit)
        for definition in DEFINITIONS.values()
        if definition.segment is not None
        for phase_suffix in ("", _ED_SUFFIX, _ES_SUFFIX)
    }


def _format_column_name(key: str, unit: str) -> str:
    unit_name = unit.replace("%", "percent").replace("/", "_per_").strip("_").lower()
    return f"{key}_{unit_name}"

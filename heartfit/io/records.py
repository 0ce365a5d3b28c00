"""Conversion of dataclasses to and from records: dictionaries with explicit, stored keys.

Result directories, saved scenes and the worker protocol all use these keys, so renaming an attribute changes no
format. To store a new attribute, add its key here and give the attribute a default, which older records then get.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.errors import SeriesSummary
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.geometry.mesh import Mesh
from heartfit.image.scan import Scan
from heartfit.options import CaseSelection, MyocardiumOptions, Sex, WholeHeartOptions
from heartfit.result.corrections import Corrections, Pin
from heartfit.result.frame import MedialSurface
from heartfit.result.long_axis import LongAxisView, UserHinges, Valve, ViewType
from heartfit.result.measurement import Measurement, WithheldValue
from heartfit.result.metadata import Acceptance, CaseMetadata, ModelIdentity
from heartfit.result.question import Question, QuestionKind
from heartfit.result.user_segments import UserSegment


@dataclass(frozen=True)
class RecordSchema:
    """How one dataclass is stored.

    Attributes:
        type_key: The stored name of the type.
        attribute_by_key: The attribute that each stored key holds.
        enum_by_key: The enum that restores a key's string value.
    """

    type_key: str
    attribute_by_key: Mapping[str, str]
    enum_by_key: Mapping[str, type[StrEnum]]


def _define_schema(
    type_key: str, keys: str, enums: Mapping[str, type[StrEnum]] | None = None, **attribute_by_key: str
) -> RecordSchema:
    """`keys` lists the stored keys. A key holds the attribute of its own name unless a keyword names another."""
    return RecordSchema(type_key, {key: attribute_by_key.get(key, key) for key in keys.split()}, enums or {})


SCHEMAS: dict[type, RecordSchema] = {
    Acceptance: _define_schema("acceptance", "by at"),
    CaseMetadata: _define_schema(
        "case", "label height_cm weight_kg heart_rate_bpm ed es age_years sex conclusion", {"sex": Sex}
    ),
    CaseSelection: _define_schema("case_selection", "mapping only skip where"),
    Corrections: _define_schema("corrections", "pins bases left_out apexes"),
    Grid: _define_schema("grid", "shape origin steps"),
    HeartMesh: _define_schema("heart_mesh", "mesh sides landmarks", sides="face_labels"),
    LongAxisView: _define_schema(
        "long_axis_view",
        "view_type grid images labels hinges detected_hinges translation_mm frame_positions user_hinges",
        {"view_type": ViewType},
    ),
    Measurement: _define_schema("measurement", "key name value unit frame lower upper"),
    MedialSurface: _define_schema("medial_surface", "mesh sheet thickness"),
    Mesh: _define_schema("mesh", "points triangles"),
    ModelIdentity: _define_schema("model", "name sha256 licence", licence="license"),
    MyocardiumOptions: _define_schema(
        "myocardium_options", "frame model confirm_spacing method thickness_prior landmarks base papillary"
    ),
    Pin: _define_schema("pin", "label point origin path"),
    QualityWarning: _define_schema("warning", "code text label slice_index", {"code": WarningCode}),
    Question: _define_schema(
        "question",
        "id kind text label frame_index slice_index key value alternative_value effect base_slice",
        {"kind": QuestionKind},
    ),
    Scan: _define_schema(
        "scan",
        "voxels grid oriented missing_slices frame_times_ms warnings heart_rate_bpm height_cm weight_kg cycle_defect "
        "long_axis_cines age_years sex",
        {"cycle_defect": UnmeasuredReason, "sex": Sex},
    ),
    SeriesSummary: _define_schema("series_summary", "selector description"),
    UserHinges: _define_schema("user_hinges", "valve frame_index points", {"valve": Valve}),
    UserSegment: _define_schema("user_segment", "key name frame_index color terminology corner mask"),
    WholeHeartOptions: _define_schema(
        "whole_heart_options",
        "frame model confirm_spacing method point box fusion similarity localizer "
        "appearance mesh_model shape_prior detector cases",
    ),
    WithheldValue: _define_schema("withheld_value", "key frame reason", {"reason": UnmeasuredReason}),
}


def to_record(value: object) -> dict[str, Any]:
    """Return the attributes of `value` by their stored keys. Nested values are not converted."""
    return {key: getattr(value, name) for key, name in SCHEMAS[type(value)].attribute_by_key.items()}


def from_record[Value](value_type: type[Value], record: Mapping[str, Any]) -> Value:
    """Build a `value_type` from a record. A missing key takes its default; an unknown key raises `KeyError`."""
    schema = SCHEMAS[value_type]
    arguments = {}
    for key, value in record.items():
        enum = schema.enum_by_key.get(key)
        arguments[schema.attribute_by_key[key]] = enum(value) if enum and value is not None else value
    return value_type(**arguments)

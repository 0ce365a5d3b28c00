"""A result's summary as a DICOM measurement report (PS3.16, TID 1500)."""

import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from heartfit import __version__
from heartfit.errors import InputError
from heartfit.io.dicom.source import find_source_layout, read_source_headers
from heartfit.io.dicom.structured_report import (
    CONTAINS,
    HAS_CONCEPT_MODIFIER,
    HAS_OBSERVATION_CONTEXT,
    HAS_PROPERTIES,
    Code,
    create_code_item,
    create_container,
    create_number_item,
    create_text_item,
    create_uid_item,
    write_structured_report,
)
from heartfit.measurement.definitions import DEFINITIONS
from heartfit.measurement.reference_ranges import describe_reference_ranges, find_reference_range
from heartfit.measurement.summary import ResultSummary
from heartfit.report.corrections import describe_corrections
from heartfit.report.html import DISCLAIMER
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result
from heartfit.structures import LA, LV, RA, RV, STRUCTURES, Structure

TEMPLATE_ID = "1500"
# A value without a standard code has its key as the code value, in this scheme.
PRIVATE_SCHEME = "99HEARTFIT"
DEVICE_UID = f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, 'HeartFit').int}"

HEART = Code("SCT", "80891009", "Heart")
BODY_SURFACE_AREA = Code("LN", "8277-6", "Body Surface Area")
_STROKE_VOLUME = Code("SCT", "90096001", "Stroke Volume")
_CARDIAC_OUTPUT = Code("SCT", "82799009", "Cardiac Output")
_VOLUME = Code("SCT", "118565006", "Volume")

# The finding site and the standard code, by measurement key. Any other value belongs to the whole heart.
type ConceptTable = dict[str, tuple[Structure | None, Code | None]]

_CONCEPTS: ConceptTable = {
    **{f"{structure.key}_volume": (structure, _VOLUME) for structure in STRUCTURES},
    **{f"{atrium.key}_{name}": (atrium, None) for atrium in (LA, RA) for name in ("vmax", "vmin", "emptying_fraction")},
    "lv_edv": (LV, Code("LN", "8821-1", "Left Ventricular ED Volume")),
    "lv_esv": (LV, Code("LN", "8823-7", "Left Ventricular ES Volume")),
    "lv_stroke_volume": (LV, _STROKE_VOLUME),
    "lv_ejection_fraction": (LV, Code("LN", "8811-2", "Left ventricular ejection fraction by MR")),
    "lv_cardiac_output": (LV, _CARDIAC_OUTPUT),
    "lv_mass": (LV, Code("LN", "18087-7", "Left Ventricle Mass")),
    "lv_global_longitudinal_strain": (LV, Code("DCM", "130670", "Longitudinal Lagrangian Strain")),
    "lv_global_circumferential_strain": (LV, Code("DCM", "130677", "Circumferential Lagrangian Strain")),
    "lv_global_radial_strain": (LV, Code("DCM", "130675", "Radial Lagrangian Strain")),
    "rv_edv": (RV, Code("LN", "8822-9", "Right Ventricular ED Volume")),
    "rv_esv": (RV, Code("LN", "8824-5", "Right Ventricular ES Volume")),
    "rv_stroke_volume": (RV, _STROKE_VOLUME),
    "rv_ejection_fraction": (RV, Code("LN", "8818-7", "Right ventricular ejection fraction by MR")),
    "rv_cardiac_output": (RV, _CARDIAC_OUTPUT),
    "tapse": (RV, Code("LN", "77903-3", "Tricuspid Annular Plane Systolic Excursion (TAPSE)")),
    "heart_rate": (None, Code("LN", "8867-4", "Heart rate")),
    "body_surface_area": (None, BODY_SURFACE_AREA),
}
_CT_CONCEPTS: ConceptTable = _CONCEPTS | {
    "lv_ejection_fraction": (LV, Code("LN", "8810-4", "Left ventricular ejection fraction by CT")),
    "rv_ejection_fraction": (RV, Code("LN", "8817-9", "Right ventricular ejection fraction by CT")),
}
_KEY_BY_INDEXED_KEY = {
    definition.indexed_key: key for key, definition in DEFINITIONS.items() if definition.is_indexable
}


def write_dicom_sr(path: Path, summary: ResultSummary, dicom_path: Path, series: str | None) -> None:
    """Write the values with their intervals and ranges, the conclusion, and the report's texts as comments.

    Args:
        dicom_path: The DICOM images that were segmented. The file carries their patient and study.
        series: The selector with which they were read.
    """
    result = summary.result
    layout = find_source_layout(result, dicom_path, series)
    source_frames = (acquisition[frame.index] for acquisition in layout.acquisitions for frame in result.frames)
    headers = list(read_source_headers(source_frames).values())
    uid_keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pydicom's warnings can quote the header.
        if not all(header.get(keyword) for header in headers for keyword in uid_keywords):
            raise InputError(
                f"The headers in '{dicom_path}' lack UIDs, so a DICOM SR cannot refer to them. "
                "Export the study from its archive again, or choose another format."
            )
        write_structured_report(path, _build_root(summary, headers[0].get("Modality")), TEMPLATE_ID, result, headers)


def _build_root(summary: ResultSummary, modality: str | None) -> Dataset:
    language = Code("DCM", "121049", "Language of Content Item and Descendants")
    procedure = (
        Code("SCT", "241620005", "Cardiac MRI") if modality == "MR" else Code("SCT", "363679005", "Imaging procedure")
    )
    items = [
        create_code_item(HAS_CONCEPT_MODIFIER, language, Code("RFC5646", "en", "English")),
        create_code_item(
            HAS_OBSERVATION_CONTEXT, Code("DCM", "121005", "Observer Type"), Code("DCM", "121007", "Device")
        ),
        create_uid_item(Code("DCM", "121012", "Device Observer UID"), DEVICE_UID),
        create_text_item(
            HAS_OBSERVATION_CONTEXT, Code("DCM", "121013", "Device Observer Name"), f"HeartFit {__version__}"
        ),
        create_code_item(HAS_CONCEPT_MODIFIER, Code("DCM", "121058", "Procedure reported"), procedure),
    ]
    if groups := list(_build_groups(summary, _CT_CONCEPTS if modality == "CT" else _CONCEPTS)):
        items.append(create_container(Code("DCM", "126010", "Imaging Measurements"), groups))
    items.append(create_container(Code("UMLS", "C0034375", "Qualitative Evaluations"), list(_build_texts(summary))))
    return create_container(Code("DCM", "126000", "Imaging Measurement Report"), items)


def _build_groups(summary: ResultSummary, concepts: ConceptTable) -> Iterator[Dataset]:
    """Yield one measurement group for each finding site."""
    items_by_site: dict[Code, list[Dataset]] = {}
    for measurement in summary.measurements:
        key = _KEY_BY_INDEXED_KEY.get(measurement.key, measurement.key)
        structure, concept = concepts.get(key, (None, None))
        item = _build_measurement(
            summary.result, measurement, concept or Code(PRIVATE_SCHEME, key, DEFINITIONS[key].name)
        )
        items_by_site.setdefault(Code("SCT", *structure.code) if structure else HEART, []).append(item)
    for site, items in items_by_site.items():
        context = [
            *_build_tracking_items(site.meaning),
            create_code_item(HAS_CONCEPT_MODIFIER, Code("SCT", "363698007", "Finding Site"), site),
        ]
        yield create_container(Code("DCM", "125007", "Measurement Group"), [*context, *items])


def _build_tracking_items(identifier: str) -> list[Dataset]:
    return [
        create_text_item(HAS_OBSERVATION_CONTEXT, Code("DCM", "112039", "Tracking Identifier"), identifier),
        create_uid_item(Code("DCM", "112040", "Tracking Unique Identifier"), generate_uid(None)),
    ]


def _build_measurement(result: Result, measurement: Measurement, concept: Code) -> Dataset:
    """The tracking identifier is the value's name, which includes its phase."""
    # UCUM has both "l" and "L" for the liter, and DICOM's templates use "l".
    unit = Code("UCUM", measurement.unit.replace("L", "l"), measurement.unit)
    children = _build_tracking_items(measurement.name)
    if measurement.key in _KEY_BY_INDEXED_KEY:
        children.append(create_code_item(HAS_CONCEPT_MODIFIER, Code("DCM", "121425", "Index"), BODY_SURFACE_AREA))
    properties = {}
    if measurement.lower is not None and measurement.upper is not None:
        properties[Code("SCT", "371885007", "-, range of lower measurement uncertainty")] = (
            measurement.value - measurement.lower
        )
        properties[Code("SCT", "371886008", "+, range of upper measurement uncertainty")] = (
            measurement.upper - measurement.value
        )
    if reference_range := find_reference_range(result, measurement.key):
        properties[Code("SCT", "385524004", "Normal Range Lower Limit")] = reference_range.lower
        properties[Code("SCT", "371933006", "Normal Range Upper Limit")] = reference_range.upper
    children += [create_number_item(HAS_PROPERTIES, code, value, unit) for code, value in properties.items()]
    return create_number_item(CONTAINS, concept, measurement.value, unit, children)


def _build_texts(summary: ResultSummary) -> Iterator[Dataset]:
    result = summary.result
    if conclusion := result.metadata.conclusion:
        yield create_text_item(CONTAINS, Code("DCM", "121077", "Conclusion"), conclusion)
    comments = [
        *(f"Warning: {text}" for text in summary.warnings),
        *(f"Question: {question.text}" for question in summary.questions),
        *(f"Correction: {text}" for text in describe_corrections(result)),
        *summary.notes,
        describe_reference_ranges(result),
        "The ranges of measurement uncertainty bound a 90 % interval. Short-axis slices count from 1 at the base.",
        f"{DISCLAIMER} Model licence: {result.license_text}." if result.license_text else DISCLAIMER,
    ]
    for comment in comments:
        yield create_text_item(CONTAINS, Code("DCM", "121106", "Comment"), comment)

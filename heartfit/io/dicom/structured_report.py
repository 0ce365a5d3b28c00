"""Builds the content items of a DICOM Structured Report, and writes the document, with pydicom alone."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pydicom.dataset import Dataset, FileDataset, FileMetaDataset, validate_file_meta
from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian, generate_uid

from heartfit import __version__
from heartfit.io.dicom.source import REQUIRED_ATTRIBUTE_VALIDATORS, UTF8_CHARACTER_SET
from heartfit.result.metadata import Acceptance
from heartfit.result.result import Result

# Below the series of a DICOM SEG.
SERIES_NUMBER = 8999
MAX_CODE_VALUE_LENGTH = 16
MAX_LONG_STRING_LENGTH = 64
CONTAINS = "CONTAINS"
HAS_CONCEPT_MODIFIER = "HAS CONCEPT MOD"
HAS_OBSERVATION_CONTEXT = "HAS OBS CONTEXT"
HAS_PROPERTIES = "HAS PROPERTIES"

_NAME_DELIMITER_PATTERN = re.compile(r"[\\=^\x00-\x1f]")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f]")


class Code(NamedTuple):
    """A coded concept."""

    scheme: str
    value: str
    meaning: str


def create_container(concept: Code, children: Sequence[Dataset]) -> Dataset:
    """Create a CONTAINER item that its parent contains."""
    return _create_item(CONTAINS, "CONTAINER", concept, children, ContinuityOfContent="SEPARATE")


def create_code_item(relationship: str, concept: Code, value: Code) -> Dataset:
    """Create a CODE item."""
    return _create_item(relationship, "CODE", concept, ConceptCodeSequence=[_encode_code(value)])


def create_text_item(relationship: str, concept: Code, text: str) -> Dataset:
    """Create a TEXT item. Control characters other than line feeds become spaces."""
    text = _CONTROL_CHARACTER_PATTERN.sub(" ", text).replace("\n", "\r\n")
    return _create_item(relationship, "TEXT", concept, TextValue=text)


def create_uid_item(concept: Code, uid: str) -> Dataset:
    """Create a UIDREF item of the observation context."""
    return _create_item(HAS_OBSERVATION_CONTEXT, "UIDREF", concept, UID=uid)


def create_number_item(
    relationship: str, concept: Code, value: float, unit: Code, children: Sequence[Dataset] = ()
) -> Dataset:
    """Create a NUM item."""
    measured_value = _create_dataset(NumericValue=f"{value:.8g}", MeasurementUnitsCodeSequence=[_encode_code(unit)])
    return _create_item(relationship, "NUM", concept, children, MeasuredValueSequence=[measured_value])


def write_structured_report(
    path: Path, root: Dataset, template_id: str, result: Result, source_headers: Sequence[Dataset]
) -> None:
    """Write a Comprehensive SR, in a new series of its sources' study. An accepted result is complete and verified.

    Args:
        root: A container from `create_container`.
        template_id: The number of its template in DICOM PS3.16.
        source_headers: The images that are its evidence, from `read_source_headers`.
    """
    source = source_headers[0]
    now = datetime.now()
    meta = FileMetaDataset()
    meta.FileMetaInformationGroupLength = 0  # pydicom computes it while writing.
    meta.MediaStorageSOPClassUID = ComprehensiveSRStorage
    meta.MediaStorageSOPInstanceUID = generate_uid(None)
    meta.TransferSyntaxUID = ExplicitVRLittleEndian
    validate_file_meta(meta)  # Adds the version and the implementation.
    document = FileDataset(path, root, preamble=bytes(128), file_meta=meta, is_implicit_VR=False)
    del document.RelationshipType
    for keyword in (*REQUIRED_ATTRIBUTE_VALIDATORS, "StudyInstanceUID"):
        document.add(source[keyword])
    document.update(
        _create_dataset(
            SpecificCharacterSet=UTF8_CHARACTER_SET,
            SOPClassUID=meta.MediaStorageSOPClassUID,
            SOPInstanceUID=meta.MediaStorageSOPInstanceUID,
            ReferringPhysicianName="",
            Modality="SR",
            SeriesInstanceUID=generate_uid(None),
            SeriesNumber=SERIES_NUMBER,
            SeriesDescription=f"HeartFit measurements, {result.status}",
            InstanceNumber=1,
            Manufacturer="HeartFit",
            SoftwareVersions=__version__,
            ContentDate=f"{now:%Y%m%d}",
            ContentTime=f"{now:%H%M%S}",
            ReferencedPerformedProcedureStepSequence=[],
            PerformedProcedureCodeSequence=[],
            CompletionFlag="COMPLETE" if result.acceptance else "PARTIAL",
            VerificationFlag="VERIFIED" if result.acceptance else "UNVERIFIED",
            ContentTemplateSequence=[_create_dataset(MappingResource="DCMR", TemplateIdentifier=template_id)],
            CurrentRequestedProcedureEvidenceSequence=[_encode_evidence(source_headers)],
        )
    )
    if result.acceptance:
        document.VerifyingObserverSequence = [_encode_verification(result.acceptance)]
    document.save_as(path)


def _create_dataset(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def _create_item(
    relationship: str, value_type: str, concept: Code, children: Sequence[Dataset] = (), **attributes: object
) -> Dataset:
    item = _create_dataset(
        RelationshipType=relationship,
        ValueType=value_type,
        ConceptNameCodeSequence=[_encode_code(concept)],
        **attributes,
    )
    if children:
        item.ContentSequence = list(children)
    return item


def _encode_code(code: Code) -> Dataset:
    keyword = "CodeValue" if len(code.value) <= MAX_CODE_VALUE_LENGTH else "LongCodeValue"
    meaning = code.meaning[:MAX_LONG_STRING_LENGTH]
    return _create_dataset(**{keyword: code.value}, CodingSchemeDesignator=code.scheme, CodeMeaning=meaning)


def _encode_evidence(headers: Sequence[Dataset]) -> Dataset:
    instances_by_series: dict[str, list[Dataset]] = {}
    for header in headers:
        instances_by_series.setdefault(header.SeriesInstanceUID, []).append(
            _create_dataset(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
        )
    series = [
        _create_dataset(SeriesInstanceUID=uid, ReferencedSOPSequence=instances)
        for uid, instances in instances_by_series.items()
    ]
    return _create_dataset(StudyInstanceUID=headers[0].StudyInstanceUID, ReferencedSeriesSequence=series)


def _encode_verification(acceptance: Acceptance) -> Dataset:
    name = _NAME_DELIMITER_PATTERN.sub(" ", acceptance.by).encode(errors="replace")[:MAX_LONG_STRING_LENGTH]
    return _create_dataset(
        VerifyingObserverName=name.decode(errors="ignore"),
        VerifyingObserverIdentificationCodeSequence=[],
        VerifyingOrganization="Not recorded",
        VerificationDateTime=f"{datetime.fromisoformat(acceptance.at):%Y%m%d%H%M%S%z}",
    )

"""What a result records about its case, its models and its acceptance."""

from dataclasses import dataclass
from enum import StrEnum

from heartfit.options import Sex


class Status(StrEnum):
    """How far a result has been reviewed."""

    AUTOMATIC = "automatic"
    CORRECTED = "corrected"
    ACCEPTED = "accepted"


class ModelRole(StrEnum):
    """What a model contributed to a result."""

    PRIMARY = "primary"
    MESH = "mesh"
    LONG_AXIS = "long_axis"
    WALL_THICKNESS = "wall_thickness"


@dataclass(frozen=True)
class ModelIdentity:
    """The name, the hash of the arrays and the license in a model's manifest."""

    name: str
    sha256: str
    license: str


@dataclass(frozen=True)
class CaseMetadata:
    """What is known about a case, from the user or from the header.

    Attributes:
        label: Free text that names the case in reports and tables.
        ed: A frame index that overrides the detected end diastole.
        es: A frame index that overrides the detected end systole.
        age_years: At the time of the scan. 90 means 90 or older, since a higher age can identify a patient.
        conclusion: The reviewer's free text, for the report.
    """

    label: str = ""
    height_cm: float | None = None
    weight_kg: float | None = None
    heart_rate_bpm: float | None = None
    ed: int | None = None
    es: int | None = None
    age_years: float | None = None
    sex: Sex | None = None
    conclusion: str = ""


@dataclass(frozen=True, kw_only=True, repr=False)
class PatientIdentity:
    """What names a patient and a study in a report, on request. No result stores it. Dates are ISO 8601, or empty."""

    name: str
    patient_id: str
    birth_date: str
    study_date: str
    accession_number: str


@dataclass(frozen=True)
class Acceptance:
    """Who accepted a result, and when (ISO 8601, with the time zone)."""

    by: str
    at: str

"""The patient's age and sex in a DICOM header."""

import re

from heartfit.io.demographics import validate_age
from heartfit.io.dicom.attributes import FrameDatasets, get_value
from heartfit.options import Sex

_AGE_PATTERN = re.compile(r"(\d{1,3})([DWMY]?)")
_DATE_PATTERN = re.compile(r"\d{8}")
_UNITS_PER_YEAR = {"D": 365, "W": 52, "M": 12, "Y": 1, "": 1}
_SEX_BY_CODE = {"M": Sex.MALE, "F": Sex.FEMALE}
# Anonymizers write such a birth date, or the study's date, in place of the true one.
_PLACEHOLDER_DATES = ("19000101", "19010101", "19700101")
_MAX_HEADER_AGE_YEARS = 120


def get_age_years(datasets: FrameDatasets) -> float | None:
    """Return the age as `validate_age` does, from `PatientAge` or else from the dates. None if it is implausible."""
    birth_date, study_date = (str(get_value(datasets, name)) for name in ("PatientBirthDate", "StudyDate"))
    age_years = 0.0
    if match := _AGE_PATTERN.fullmatch(str(get_value(datasets, "PatientAge")).strip().upper()):
        age_years = round(int(match[1]) / _UNITS_PER_YEAR[match[2]], 3)
    elif all(map(_DATE_PATTERN.fullmatch, (birth_date, study_date))) and birth_date not in _PLACEHOLDER_DATES:
        age_years = (int(study_date) - int(birth_date)) // 10000
    return validate_age(age_years) if 0 < age_years <= _MAX_HEADER_AGE_YEARS else None


def get_sex(datasets: FrameDatasets) -> Sex | None:
    """Return `PatientSex`, or None unless it is male or female."""
    return _SEX_BY_CODE.get(str(get_value(datasets, "PatientSex")).strip().upper())

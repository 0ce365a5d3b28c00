"""The user's own columns of a study list, which a cohort's tables repeat."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from heartfit.io.decimals import parse_decimal
from heartfit.io.demographics import parse_sex, validate_age

AGE_TITLES = ("age", "ageyears", "agey")
SEX_TITLES = ("sex", "gender")

# Matches the normalized titles of columns that identify a patient. A cohort directory is often shared.
_IDENTIFYING_TITLE = re.compile(
    r"^(pat|patient|patients|subject|participant|first|last|full|given|family|sur|fore|middle)?name$"
    r"|^(patient|initials|dob|mrn|ssn|zip|nhs)$"
    r"|birth(?!weight)|accession|address|phone|email|postcode|zipcode|insurance|medicalrecord"
    r"|(nhs|hospital|patient|record)(number|no)$"
)


def normalize_title(title: str) -> str:
    """Return a column's title without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", title).casefold()


def select_own_columns(
    header: Sequence[str], rows: Sequence[Sequence[str]], indices: Sequence[int]
) -> tuple[dict[int, str], dict[str, str]]:
    """Choose the columns to keep among `indices`.

    Returns:
        A unique title for each kept column, by index; and the cause for each other column, by title.
    """
    title_by_index: dict[int, str] = {}
    cause_by_title = {}
    for index in indices:
        title = header[index]
        cells = (title, *(row[index] for row in rows if index < len(row)))
        if _IDENTIFYING_TITLE.search(normalize_title(title)):
            cause_by_title[title] = "it can identify a patient"
        elif any("\N{REPLACEMENT CHARACTER}" in cell for cell in cells):
            cause_by_title[title] = "it is not in UTF-8"
        elif title:
            title_by_index[index] = f"{title}_{index + 1}" if title in title_by_index.values() else title
    return title_by_index, cause_by_title


def parse_age_and_sex(cells: Mapping[str, str]) -> dict[str, Any]:
    """Return `age_years` and `sex` from a row's own columns. Other codings, such as "40-49" or "1", are skipped."""
    details: dict[str, Any] = {}
    for title, cell in cells.items():
        with suppress(ValueError):
            if normalize_title(title) in AGE_TITLES:
                details["age_years"] = validate_age(parse_decimal(cell))
            elif normalize_title(title) in SEX_TITLES and (sex := parse_sex(cell)):
                details["sex"] = sex.value
    return details

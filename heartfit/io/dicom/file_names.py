"""Identifies DICOM files in a message without a directory, and without a file name that could identify a patient."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from heartfit.io.dicom.headers import DicomImage

MAX_LISTED_NAME_COUNT = 8
SERIES_RANGE_PATTERN = re.compile(r"(\d+)(?:-(\d+))?")

# Exports also put a patient's name, a date or a UID in a file name, so only counters are shown: IM-0003-0012.dcm.
_COUNTER_NAME_PATTERN = re.compile(
    r"(?:i|im|img|image|mr|ct)?(?:[-_]?0*\d{1,5})(?:[-_]0*\d{1,3})?(?:\.dcm|\.ima)?", re.IGNORECASE
)
_MIN_PATIENT_ID_LENGTH = 3  # A shorter ID occurs in many counters by chance.


def describe_files(images: Sequence[DicomImage]) -> str:
    """Return a phrase such as "series 5, instances 21-27: 21.dcm, 22.dcm", which may be stored in a result."""
    series_numbers = {image.series_number for image in images}
    instance_numbers = {int(image.acquisition_order.instance_number) for image in images} - {0}
    description = f"series {format_ranges(series_numbers)}"
    if instance_numbers:
        description += f", {'instances' if len(instance_numbers) > 1 else 'instance'} {format_ranges(instance_numbers)}"
    names = list_file_names((image.path for image in images), patient_id=images[0].study_key[0])
    return f"{description}: {names}" if names else description


def list_file_names(paths: Iterable[Path], patient_id: str) -> str:
    """Join the names of `paths`. Returns an empty string unless all are plain counters."""
    names = list(dict.fromkeys(path.name for path in paths))
    has_patient_id = len(patient_id) >= _MIN_PATIENT_ID_LENGTH and any(patient_id in name for name in names)
    if has_patient_id or not all(map(_COUNTER_NAME_PATTERN.fullmatch, names)):
        return ""
    unlisted_count = len(names) - MAX_LISTED_NAME_COUNT
    return ", ".join(names[:MAX_LISTED_NAME_COUNT]) + (f" and {unlisted_count} more" if unlisted_count > 0 else "")


def is_in_ranges(number: int, text: str) -> bool:
    """Return whether a list such as "5-9,11" includes `number`. Parts of another form include nothing."""
    matches = (SERIES_RANGE_PATTERN.fullmatch(part) for part in "".join(text.split()).split(","))
    return any(match and int(match[1]) <= number <= int(match[2] or match[1]) for match in matches)


def format_ranges(numbers: set[int]) -> str:
    """Format numbers as `series` takes them: "5-9,11"."""
    starts = sorted(number for number in numbers if number - 1 not in numbers)
    ends = sorted(number for number in numbers if number + 1 not in numbers)
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))

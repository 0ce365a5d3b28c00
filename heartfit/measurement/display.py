"""Values, units and slice numbers as the report and Slicer show them. Files keep full precision and grid indices."""

import re

from heartfit.measurement.reference_ranges import ReferenceRange
from heartfit.measurement.wall import get_heart_coordinates
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result

_DECIMAL_COUNT_BY_UNIT = {"m2": 2, "L/min": 1, "L/min/m2": 1, "mm": 1}
# A smaller value gets at least one decimal, so that it keeps two significant digits.
_MIN_INTEGER_VALUE = 9.95
_SLICE_LIST_PATTERN = re.compile(r"(\b[Ss]lices? )(\d+(?:(?:, | to )\d+)*)")


def format_unit(unit: str) -> str:
    """Return a stored ASCII unit with its superscript, such as "mL/m²"."""
    return unit.replace("m2", "m²")


def format_number(value: float, unit: str) -> str:
    """Return a value without its unit, rounded to the precision that a segmentation supports."""
    decimal_count = _DECIMAL_COUNT_BY_UNIT.get(unit, 1 if abs(value) < _MIN_INTEGER_VALUE and unit != "%" else 0)
    return f"{value:z.{decimal_count}f}".replace("-", "\N{MINUS SIGN}")


def format_interval(measurement: Measurement) -> str:
    """Return the bounds of the 90 % interval, or "" if there is none."""
    if measurement.lower is None or measurement.upper is None:
        return ""
    return "\N{EN DASH}".join(
        format_number(bound, measurement.unit) for bound in (measurement.lower, measurement.upper)
    )


def format_reference_range(reference_range: ReferenceRange | None) -> str:
    """Return the two limits, or "" for None."""
    return f"{reference_range.lower:g}\N{EN DASH}{reference_range.upper:g}" if reference_range else ""


def get_slice_number(result: Result, slice_index: int) -> int:
    """Convert a grid index to a number that counts from 1, at the base if the result is a short-axis stack."""
    coordinates = get_heart_coordinates(result.frames[0], result.grid)
    if coordinates and coordinates.slice_indices[0]:
        return len(coordinates.slice_indices) - slice_index
    return slice_index + 1


def renumber_slices(text: str, result: Result) -> str:
    """Rewrite the slice indices in the text of one of the result's warnings as `get_slice_number` counts them.

    Warnings are stored as texts with grid indices, and those of format 1 have no `slice_index`.
    """

    def renumber_list(match: re.Match[str]) -> str:
        runs = sorted(
            sorted(get_slice_number(result, int(index)) for index in run.split(" to ")) for run in match[2].split(", ")
        )
        return match[1] + ", ".join(" to ".join(map(str, run)) for run in runs)

    return _SLICE_LIST_PATTERN.sub(renumber_list, text)

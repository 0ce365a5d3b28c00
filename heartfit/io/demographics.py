"""Validates height, weight, heart rate, age and sex, from a header or from the user."""

from heartfit.errors import InputError, InvalidOptionError
from heartfit.options import Sex, parse_choice

HEIGHT_RANGE_CM = (35.0, 250.0)
WEIGHT_RANGE_KG = (1.0, 400.0)
BODY_MASS_INDEX_RANGE = (8.0, 90.0)
HEART_RATE_RANGE_BPM = (20.0, 250.0)
AGE_RANGE_YEARS = (0.0, 125.0)
# This age stands for any age above 89, which could identify a patient.
MAX_STORED_AGE_YEARS = 90.0
CM_PER_M = 100


def validate_body_size(height: float | None, weight_kg: float | None) -> tuple[float | None, float | None]:
    """Return the height in cm and the weight in kg. None means unknown.

    `height` may be in centimeters or meters, since the plausible ranges do not overlap.

    Raises:
        InputError: A value, or the body mass index, is implausible.
    """
    height_cm = height
    if height is not None and HEIGHT_RANGE_CM[0] <= height * CM_PER_M <= HEIGHT_RANGE_CM[1]:
        height_cm = round(height * CM_PER_M, 1)
    _check_range(height_cm, HEIGHT_RANGE_CM, parameter="height_cm", quantity="height", unit="centimeters")
    _check_range(weight_kg, WEIGHT_RANGE_KG, parameter="weight_kg", quantity="weight", unit="kilograms")
    if height_cm and weight_kg:
        body_mass_index = weight_kg / (height_cm / CM_PER_M) ** 2
        if not BODY_MASS_INDEX_RANGE[0] <= body_mass_index <= BODY_MASS_INDEX_RANGE[1]:
            raise InputError(
                f"A height of {height_cm:g} cm and a weight of {weight_kg:g} kg give an implausible body mass index "
                f"of {body_mass_index:.0f}. Give them in cm and kg, and check that they are not swapped."
            )
    return height_cm, weight_kg


def check_heart_rate(rate_bpm: float | None) -> None:
    """Raise `InputError` unless `rate_bpm` is None or within `HEART_RATE_RANGE_BPM`."""
    _check_range(
        rate_bpm, HEART_RATE_RANGE_BPM, parameter="heart_rate_bpm", quantity="heart rate", unit="beats per minute"
    )


def validate_age(age_years: float | None) -> float | None:
    """Return the age to store, which is at most `MAX_STORED_AGE_YEARS`. None means unknown."""
    _check_range(age_years, AGE_RANGE_YEARS, parameter="age_years", quantity="patient age", unit="years")
    return None if age_years is None else min(float(age_years), MAX_STORED_AGE_YEARS)


def parse_sex(text: str | None) -> Sex | None:
    """Parse "male", "female", "m" or "f", in any case. None or an empty text means unknown."""
    name = str(text or "").strip().lower()
    return parse_choice("sex", {"m": Sex.MALE, "f": Sex.FEMALE}.get(name, name), Sex) if name else None


def sanitize_header_body_size(height: float | None, weight_kg: float | None) -> tuple[float | None, float | None]:
    """Validate as `validate_body_size` does, but return (None, None) for implausible values.

    Scanners write 0 or a placeholder for a value that was not entered.
    """
    try:
        return validate_body_size(height or None, weight_kg or None)
    except InputError:
        return None, None


def _check_range(value: float | None, limits: tuple[float, float], *, parameter: str, quantity: str, unit: str) -> None:
    minimum, maximum = limits
    if value is not None and not minimum <= value <= maximum:
        message = f"A {quantity} of {value:g} is not plausible. Give it in {unit}, from {minimum:g} to {maximum:g}."
        raise InvalidOptionError(message, parameter)

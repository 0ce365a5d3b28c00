"""Parses numbers that users, spreadsheets and DICOM headers write in their locale's notation."""


def parse_decimal(text: str) -> float:
    """Parse a number with a decimal point or a decimal comma. Raises `ValueError` if `text` is not one."""
    return float(text.replace(",", "."))

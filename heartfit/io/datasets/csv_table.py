"""Reads CSV tables in the encodings and dialects that spreadsheets save."""

import csv
import io
import json
import unicodedata
from collections.abc import Callable
from pathlib import Path

from heartfit.errors import InputError
from heartfit.io.decimals import parse_decimal

DELIMITERS = ",;\t|"

type NumberedRows = list[tuple[int, list[str]]]


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> NumberedRows:
    """Read a UTF-8 or UTF-16 table, with the delimiter that gives the header the most columns.

    Args:
        path: The CSV file.
        is_header: Tests a row's cells. The rows before the first that passes are skipped.

    Returns:
        The line number and stripped cells of the header and of each later row, except empty rows and repeats of
        the header. Empty if there is no header.
    """
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")
    try:
        tables = [_parse_rows(text, delimiter, is_header) for delimiter in DELIMITERS]
    except csv.Error:
        raise _create_format_error(path) from None
    delimiter, rows = max(zip(DELIMITERS, tables, strict=True), key=lambda pair: len(pair[1][0][1]) if pair[1] else 0)
    _check_quotes(rows, delimiter, has_odd_quote_count=text.count('"') % 2 == 1, path=path)
    return rows


def validate_cell_encoding(cell: str, path: Path) -> str:
    """Return `cell`, or raise `InputError` if it could not be decoded.

    Call it for each cell that is used: a legacy encoding is harmless in the others.
    """
    if "\N{REPLACEMENT CHARACTER}" in cell:
        raise _create_format_error(path)
    return cell


def normalize_cell(cell: str) -> str:
    """Return a comparison key that ignores letter case, Unicode form and number formatting."""
    text = unicodedata.normalize("NFKC", cell).strip().casefold()
    if "_" in text:  # `float` would parse the name "1_2" as 12.
        return text
    try:
        return repr(parse_decimal(text))
    except ValueError:
        return text


def _parse_rows(text: str, delimiter: str, is_header: Callable[[list[str]], bool]) -> NumberedRows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    header = None
    rows: NumberedRows = []
    next_line_number = 1
    for row in reader:
        line_number, next_line_number = next_line_number, reader.line_num + 1
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == header:
            continue
        if header is None:
            if not is_header(cells):
                continue
            header = cells
        rows.append((line_number, cells))
    return rows


def _check_quotes(rows: NumberedRows, delimiter: str, has_odd_quote_count: bool, path: Path) -> None:
    """Reject a quoted cell that runs on into lines that look like rows, which would silently disappear."""
    for line_number, cells in rows:
        continuation_lines = [line for cell in cells for line in cell.splitlines()[1:]]
        delimiter_count = len(rows[0][1]) - 1
        if any(has_odd_quote_count or line.count(delimiter) >= delimiter_count for line in continuation_lines):
            raise InputError(
                f"A quotation mark in line {line_number} of '{path}' is not closed in that line. Close or remove it."
            )


def _create_format_error(path: Path) -> InputError:
    return InputError(f"'{path}' is not a CSV table in UTF-8. Save it as 'CSV UTF-8'.")

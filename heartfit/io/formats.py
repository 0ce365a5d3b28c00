"""Reads and writes the general-purpose formats: JSON, CSV and NumPy archives."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.errors import StoredDataError

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER_PATTERN = re.compile(r"-[0-9]*[.,]?[0-9]+")


def write_json(path: Path, content: object) -> None:
    """Write indented JSON. Raises `ValueError` for NaN or infinity."""
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path, max_format_version: int) -> dict[str, Any]:
    """Read one of HeartFit's JSON files. Raises `StoredDataError` if its `format_version` is above the maximum."""
    content = json.loads(path.read_bytes())
    if content["format_version"] > max_format_version:
        raise StoredDataError(
            f"'{path}' comes from a newer HeartFit (format {content['format_version']}). Upgrade HeartFit to read it."
        )
    return content


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write a table whose columns are the keys of the first row. Text that resembles a formula is escaped."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(rows[0]))
    writer.writeheader()
    writer.writerows({column: _escape_formula(cell) for column, cell in row.items()} for row in rows)
    text = buffer.getvalue()
    # Without a byte order mark, Excel decodes non-ASCII characters incorrectly.
    path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write named arrays as a compressed `.npz` file."""
    np.savez_compressed(path, **arrays)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) and not _NEGATIVE_NUMBER_PATTERN.fullmatch(cell):
        return f"'{cell}"
    return cell

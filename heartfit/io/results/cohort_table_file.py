"""Writes a cohort's tables without losing what a user has added to them."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from heartfit.io.atomic import write_file_atomically
from heartfit.io.formats import write_csv


def write_cohort_table(table_path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Replace a table. One that another program has changed is first copied to `NAME-edited-CHECKSUM.csv`."""
    checksum_path = table_path.with_name(f".{table_path.stem}.crc32")
    with write_file_atomically(table_path) as new_path:
        write_csv(new_path, rows)
        new_checksum = _format_checksum(new_path.read_bytes())
        if table_path.is_file():
            content = table_path.read_bytes()
            checksum = _format_checksum(content)
            written_checksum = checksum_path.read_text("ascii", "replace") if checksum_path.is_file() else None
            if checksum not in (new_checksum, written_checksum):
                table_path.with_stem(f"{table_path.stem}-edited-{checksum}").write_bytes(content)
    with write_file_atomically(checksum_path) as new_path:
        new_path.write_text(new_checksum, "ascii")


def _format_checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"

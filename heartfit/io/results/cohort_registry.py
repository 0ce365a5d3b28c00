"""A cohort's registry: its cases, the input of each, and the errors of those that failed."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from heartfit.errors import InputError, StoredDataError
from heartfit.io.atomic import write_file_atomically
from heartfit.io.filenames import COHORT_FORMAT_VERSION, COHORT_REGISTRY_FILENAME
from heartfit.io.formats import read_json, write_json
from heartfit.io.image_files.suffixes import find_detached_data_files, is_image_file

SAMPLE_COUNT = 8  # Of the files of an input, and of the blocks of a file.
SAMPLE_BYTES = 2**16
DIGEST_LENGTH = 16


@dataclass(frozen=True)
class CaseRecord:
    """One case of a cohort.

    Attributes:
        id: The study's ID.
        directory_name: The name of its result directory under `cases`.
        scan_digest: A digest of its input files.
        options_digest: A digest of all other inputs.
        error: Why it failed; empty if it did not.
        list_columns: Its cells of the study list's own columns, by title.
    """

    id: str
    directory_name: str
    scan_digest: str
    options_digest: str
    error: str = ""
    list_columns: Mapping[str, str] = field(default_factory=dict)


def compute_file_digest(paths: Iterable[Path]) -> str:
    """Hash files and directories by their sizes and samples of their content, independently of their location.

    Returns:
        A hexadecimal digest, or an empty string if a file cannot be read.
    """
    digest = hashlib.sha256()
    try:
        for path in paths:
            file_paths = _list_input_files(path)
            digest.update(repr([file_path.stat().st_size for file_path in file_paths]).encode())
            for file_path in file_paths[:: len(file_paths) // SAMPLE_COUNT + 1]:
                size = file_path.stat().st_size
                with file_path.open("rb") as file:
                    for offset in range(0, size, max(size // SAMPLE_COUNT, SAMPLE_BYTES)):
                        file.seek(offset)
                        digest.update(file.read(SAMPLE_BYTES))
    except (OSError, ValueError):
        return ""
    return digest.hexdigest()[:DIGEST_LENGTH]


def read_registry(directory: Path) -> list[CaseRecord]:
    """Read the records of the cohort in `directory`.

    Raises:
        InputError: The directory is not a cohort.
        StoredDataError: The registry is damaged, or has a newer format.
    """
    path = directory / COHORT_REGISTRY_FILENAME
    if not path.is_file():
        raise InputError(
            f"'{directory}' is not a cohort: it has no {path.name}. Give a directory made by `heartfit batch`."
        )
    try:
        return [_decode_record(entry) for entry in read_json(path, COHORT_FORMAT_VERSION)["cases"]]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StoredDataError(f"'{path}' is damaged or cannot be read ({error}). Copy it again.") from error


def write_registry(directory: Path, records: Iterable[CaseRecord]) -> None:
    """Replace the registry of the cohort in `directory` atomically."""
    with write_file_atomically(directory / COHORT_REGISTRY_FILENAME) as path:
        write_json(path, {"format_version": COHORT_FORMAT_VERSION, "cases": list(map(_encode_record, records))})


def _list_input_files(path: Path) -> list[Path]:
    """List the files that are read for `path`. In a DICOM directory, converted image files are not among them."""
    if path.is_dir():
        file_paths = [entry for entry in sorted(path.rglob("[!.]*")) if not entry.is_dir() and not is_image_file(entry)]
    else:
        file_paths = [path]
    return file_paths + find_detached_data_files(path)


def _encode_record(record: CaseRecord) -> dict[str, object]:
    return {
        "id": record.id,
        "name": record.directory_name,
        "scan": record.scan_digest,
        "options": record.options_digest,
        "error": record.error,
        "columns": dict(record.list_columns),
    }


def _decode_record(entry: Mapping[str, Any]) -> CaseRecord:
    return CaseRecord(
        id=entry["id"],
        directory_name=entry["name"],
        scan_digest=entry["scan"],
        options_digest=entry["options"],
        error=entry.get("error", ""),
        list_columns=dict(entry.get("columns", {})),
    )

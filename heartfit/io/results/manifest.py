"""`result.json`, which lists the files of a result directory and the checksums of its labels."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.errors import InputError, StoredDataError
from heartfit.io.filenames import RESULT_FORMAT_VERSION, RESULT_MANIFEST_FILENAME
from heartfit.io.formats import read_json

_DAMAGE_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error)


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the content of `result.json`, in the format that it was written in."""
    if not (directory / RESULT_MANIFEST_FILENAME).is_file():
        raise InputError(
            f"'{directory}' is not a HeartFit result: it has no {RESULT_MANIFEST_FILENAME}. Give a result directory."
        )
    with translate_damage_errors(directory):
        return read_json(directory / RESULT_MANIFEST_FILENAME, RESULT_FORMAT_VERSION)


@contextmanager
def translate_damage_errors(directory: Path) -> Iterator[None]:
    """Raise `StoredDataError` for any error that a missing or malformed file of the result causes."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE_ERRORS as error:
        cause = f"{RESULT_MANIFEST_FILENAME} lacks {error}" if isinstance(error, KeyError) else error
        raise StoredDataError(
            f"The result '{directory}' is incomplete or damaged ({cause}). Copy it again, or repeat the segmentation."
        ) from error


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative POSIX paths of all files and symbolic links below `directory`."""
    paths = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def compute_label_checksum(labels: np.ndarray) -> int:
    """Return the CRC-32 of the label values in C order."""
    return zlib.crc32(np.ascontiguousarray(labels, np.uint8).data)

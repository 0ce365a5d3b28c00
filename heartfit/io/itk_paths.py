"""File names that ITK can open.

SimpleITK passes names as UTF-8, which the C runtime of Windows decodes in the ANSI code page. There, a file with a
non-ASCII path is read or written through a copy in a private temporary directory.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heartfit.io.image_files.suffixes import find_detached_data_files

REQUIRES_ASCII_PATHS = sys.platform == "win32"


@contextmanager
def provide_readable_name(path: Path) -> Iterator[str]:
    """Yield a name under which ITK can read `path`."""
    # For x.nii.gz, ITK would read the voxels of an x.nii in the same directory.
    is_shadowed = path.suffix.lower() == ".gz" and path.with_suffix("").exists()
    if not (is_shadowed or _needs_ascii_copy(path)):
        yield _encode_path(path)
        return
    with _create_ascii_path(path) as copy_path:
        shutil.copyfile(path, copy_path)
        for data_path in find_detached_data_files(path):
            shutil.copy(data_path, copy_path.parent)
        yield _encode_path(copy_path)


@contextmanager
def provide_writable_name(path: Path) -> Iterator[str]:
    """Yield a name to which ITK can write. When the block ends, the file is at `path`."""
    if not _needs_ascii_copy(path):
        yield _encode_path(path)
        return
    with _create_ascii_path(path) as copy_path:
        yield _encode_path(copy_path)
        shutil.copyfile(copy_path, path)


def _needs_ascii_copy(path: Path) -> bool:
    return REQUIRES_ASCII_PATHS and not str(path).isascii()


def _encode_path(path: Path) -> str:
    """SimpleITK encodes names as UTF-8 in every locale."""
    return os.fsencode(path).decode()


@contextmanager
def _create_ascii_path(path: Path) -> Iterator[Path]:
    """Yield an unused path with the suffixes of `path`. The user's temporary directory can contain the user's name."""
    parent = os.environ.get("PROGRAMDATA") if _needs_ascii_copy(Path(tempfile.gettempdir())) else None
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        yield Path(directory, "image" + path.name.encode("ascii", "ignore").decode()[-32:])

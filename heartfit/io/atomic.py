"""Atomic output: a directory or file appears complete or not at all, and overwrites nothing unless asked to."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heartfit.errors import InputError, OutputExistsError
from heartfit.io.filenames import RESULT_MANIFEST_FILENAME

TEMPORARY_PREFIX = ".heartfit-"


def check_directory_empty(directory: Path, ignored_entry: Path | None = None) -> None:
    """Raise `OutputExistsError` unless `directory` is absent, or has no entry other than `ignored_entry`.

    Call it before a long computation, to fail early.
    """
    try:
        directory.stat()
        names = [entry.name for entry in directory.iterdir() if entry != ignored_entry] if directory.is_dir() else None
    except FileNotFoundError:
        return
    except OSError as error:
        raise _create_write_error(directory, error) from error
    if names and all(name.startswith(TEMPORARY_PREFIX) for name in names):
        raise OutputExistsError(
            f"'{directory / names[0]}' holds the files of a run that was killed, or is still running. "
            "Remove it, or choose another directory."
        )
    if names is None or names:
        raise OutputExistsError(
            f"'{directory}' already exists and is not an empty directory. Choose another, or remove it."
        )


@contextmanager
def create_directory_atomically(directory: Path, replace: bool = False) -> Iterator[Path]:
    """Yield a staging directory, and move it to `directory` if the block raises no exception.

    Args:
        directory: The destination. Missing parents are created.
        replace: Whether to replace a destination that is not empty.

    Raises:
        OutputExistsError: The destination is not empty, and `replace` is false.
        InputError: An `OSError` occurred, in the block or in the move.
    """
    try:
        if not replace:
            check_directory_empty(directory)
        target = Path(os.path.realpath(directory))
        target.parent.mkdir(parents=True, exist_ok=True)
        # Stage inside an existing empty directory: its parent may be on another file system, or not writable.
        is_staged_inside = target.exists() and not replace
        with _create_temporary_directory(target if is_staged_inside else target.parent) as temporary:
            staged = temporary / "staged"
            staged.mkdir()
            yield staged
            if replace and target.exists():
                backup = temporary.with_name(f"{target.name}.replaced{temporary.name}")
                _replace_directory(staged, target, backup)
            elif is_staged_inside:
                check_directory_empty(target, temporary)
                _fill_empty_directory(staged, target)
            else:
                staged.rename(target)
    except OSError as error:
        raise _create_write_error(directory, error) from error


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path, and move that file to `path`, replacing any other, if the block raises no exception.

    Raises:
        InputError: An `OSError` occurred, in the block or in the move.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _create_temporary_directory(path.parent) as temporary:
            staged = temporary / path.name
            yield staged
            staged.replace(path)
    except OSError as error:
        raise _create_write_error(path, error) from error


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    """On Windows, `mkdtemp` sets an owner-only ACL, which the files in it would keep after they are moved."""
    directory = parent / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}"
    directory.mkdir(0o777 if sys.platform == "win32" else 0o700)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _create_write_error(path: Path, error: OSError) -> InputError:
    return InputError(
        f"'{path}' cannot be written: {error.strerror or error}. Check the path, its permissions and the free space."
    )


def _replace_directory(staged: Path, target: Path, backup: Path) -> None:
    """Remove the old directory only after the new one has its name, so that no failure loses both."""
    target.rename(backup)
    try:
        staged.rename(target)
    except BaseException:
        backup.rename(target)
        raise
    shutil.rmtree(backup, ignore_errors=True)


def _fill_empty_directory(staged: Path, target: Path) -> None:
    """Replace `target` in one rename if possible, and otherwise move the entries individually.

    The working directory, a mount point and another user's directory cannot be replaced.
    """
    if target == Path.cwd().resolve() or staged.stat().st_uid != target.stat().st_uid:
        _move_entries(staged, target)
        return
    temporary = staged.parent
    sibling = target.with_name(temporary.name)
    try:
        shutil.copymode(target, staged)
        temporary.rename(sibling)
    except OSError:
        _move_entries(staged, target)
        return
    try:
        (sibling / staged.name).rename(target)
    except OSError:
        _move_entries(sibling / staged.name, target)
    finally:
        shutil.rmtree(sibling, ignore_errors=True)


def _move_entries(source: Path, target: Path) -> None:
    """Move a result's manifest last, so that an incomplete result cannot be opened. Roll back on failure."""
    moved_entries = []
    try:
        for entry in sorted(source.iterdir(), key=lambda entry: entry.name == RESULT_MANIFEST_FILENAME):
            moved_entries.append(entry.rename(target / entry.name))
    except BaseException:
        for entry in moved_entries:
            entry.rename(source / entry.name)
        raise

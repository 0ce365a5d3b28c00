"""Presents the scattered files of a study in Slicer's DICOM database as the directory that the readers take."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from heartfit.errors import InputError

# A file or a directory, or else a study's files.
type DicomLocation = Path | tuple[Path, ...]


@contextmanager
def open_dicom_location(location: DicomLocation) -> Iterator[Path]:
    """Yield a path unchanged. For a tuple of files, yield a private temporary directory with links to them."""
    if not isinstance(location, tuple):
        yield location
        return
    # A missing end slice would otherwise go unnoticed.
    if missing_count := sum(not path.is_file() for path in location):
        raise InputError(
            f"{missing_count} of the study's {len(location)} files are not where Slicer's DICOM database lists them. "
            "Connect their drive, or import the study again."
        )
    with TemporaryDirectory(prefix="heartfit-study-") as directory:
        for index, path in enumerate(location):
            # Messages may quote a file's name, so it is kept. Names repeat between series.
            link_path = Path(directory, f"{index:07d}", path.name)
            link_path.parent.mkdir()
            _link_file(path, link_path)
        yield Path(directory)


def _link_file(path: Path, link_path: Path) -> None:
    """Windows needs a privilege for a symbolic link, and a hard link cannot cross drives."""
    for create_link in (link_path.symlink_to, link_path.hardlink_to):
        with suppress(OSError):
            create_link(path.absolute())
            return
    shutil.copyfile(path, link_path)

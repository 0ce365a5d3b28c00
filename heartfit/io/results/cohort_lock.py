"""The lock that allows one batch at a time in a cohort directory."""

import errno
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heartfit.errors import InputError, OutputExistsError
from heartfit.io.filenames import COHORT_LOCK_FILENAME

logger = logging.getLogger(__name__)


@contextmanager
def lock_cohort(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold its lock. The operating system releases it if the process dies.

    Raises:
        OutputExistsError: Another batch holds the lock.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock_file = (directory / COHORT_LOCK_FILENAME).open("ab")
    except OSError as error:
        raise InputError(
            f"'{directory}' cannot be written: {error.strerror}. Check the path and its permissions."
        ) from error
    with lock_file:
        try:
            _lock_file_descriptor(lock_file.fileno())
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise OutputExistsError(
                    f"Another batch is running in '{directory}'. Wait for it, or choose another `output_directory`."
                ) from None
            logger.warning("The file system of %s has no locks (%s): run one batch at a time.", directory, error)
        yield


def _lock_file_descriptor(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

"""The messages and files that Slicer and the worker process exchange.

Each message is one line of JSON. A request is `{"task": NAME, "arguments": FILE, "image": FILE}`, where "image" is
optional. The replies are any number of `{"progress": TEXT}`, then `{"value": FILE}` or `{"error": RECORD}`. FILE
names a file in the exchange directory, written with `heartfit.io.serialization`. RECORD is from `encode_error`.
"""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

import numpy as np

from heartfit import errors
from heartfit.errors import AmbiguousSeriesError, InputError, InvalidOptionError, SeriesSummary
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.io.serialization import PACKED_SUFFIX, deserialize, serialize

logger = logging.getLogger(__name__)

FRAME_SUFFIX = ".frame"
ARGUMENTS_FILENAME = f"arguments{PACKED_SUFFIX}"
VALUE_FILENAME = f"value{PACKED_SUFFIX}"

_INPUT_ERROR_CLASSES = {
    name: value for name, value in vars(errors).items() if isinstance(value, type) and issubclass(value, InputError)
}


class Task(StrEnum):
    """The requests that the worker accepts. Each is the function of the same name in `heartfit.worker.tasks`."""

    READ_SCANS = auto()
    READ_STUDY_FILES = auto()
    PROPOSE_LANDMARKS = auto()
    SEGMENT_SCAN = auto()
    APPLY_CORRECTIONS = auto()
    CARRY_CORRECTIONS = auto()
    APPLY_HINGES = auto()
    REFIT_OUTDATED_FRAMES = auto()
    RELABEL_CHAMBER = auto()
    MEASURE_WALL_THICKNESS = auto()
    LOAD_RESULT = auto()
    SAVE_RESULT = auto()
    BUILD_CAST = auto()
    SAVE_CAST = auto()
    SAVE_PLANES = auto()
    LIST_COHORT_CASES = auto()
    SAVE_COHORT_CASE = auto()
    RENDER_REPORT = auto()
    ADD_TRAINING_CASE = auto()
    GENERATE_SHORT_AXIS_SAMPLE = auto()
    GENERATE_WHOLE_HEART_SAMPLE = auto()


class ReplyType(StrEnum):
    """The only key of a reply."""

    PROGRESS = "progress"
    VALUE = "value"
    ERROR = "error"


class WorkerError(RuntimeError):
    """A task failed for a reason other than its input. The message is written for the user."""


@dataclass(frozen=True, eq=False)
class ImagePayload:
    """The image of a volume node, as it is sent to the worker.

    Attributes:
        frames: One array of shape `grid.shape` per frame.
        grid: The grid of every frame.
        metadata: A scan without voxels that holds the file header's data; None unless HeartFit read the file.
        frame_times_ms: The trigger times that Slicer's importer recorded, if any.
    """

    frames: Sequence[np.ndarray]
    grid: Grid
    metadata: Scan | None = None
    frame_times_ms: tuple[float, ...] | None = None


def format_image_filename(image_index: int) -> str:
    """Return the file name of an image. The worker caches an image by name, so each needs a new index."""
    return f"image{image_index}{PACKED_SUFFIX}"


def write_image(path: Path, image: ImagePayload) -> None:
    """Write an image to the exchange directory, and delete any earlier one.

    Each frame is written to its own file, so that no second copy of the voxels is held in memory.
    """
    for old_path in (*path.parent.glob(f"*{FRAME_SUFFIX}"), *path.parent.glob(f"image*{PACKED_SUFFIX}")):
        old_path.unlink()
    filenames = [f"{frame_index}{FRAME_SUFFIX}" for frame_index in range(len(image.frames))]
    for filename, voxels in zip(filenames, image.frames, strict=True):
        with path.with_name(filename).open("wb") as file:
            np.save(file, np.ascontiguousarray(voxels))
    header = {
        "frames": filenames,
        "grid": image.grid,
        "metadata": image.metadata,
        "frame_times_ms": image.frame_times_ms,
    }
    path.write_bytes(serialize(header))


def read_image(path: Path) -> ImagePayload:
    """Read what `write_image` wrote. The frames are read-only memory maps."""
    header = deserialize(path.read_bytes())
    frames = [np.load(path.with_name(filename), mmap_mode="r") for filename in header["frames"]]
    return ImagePayload(frames, header["grid"], header["metadata"], header["frame_times_ms"])


def consume_message_file(path: Path) -> Any:
    """Delete a serialized file, and return its value."""
    content = path.read_bytes()
    path.unlink()
    return deserialize(content)


def remove_exchange_directory(directory: Path) -> None:
    """Delete the protocol's files, then the directory. Raises `OSError` if it contains other files."""
    for path in (*directory.glob(f"*{PACKED_SUFFIX}"), *directory.glob(f"*{FRAME_SUFFIX}")):
        path.unlink(missing_ok=True)
    directory.rmdir()


def format_error_message(error: Exception) -> str:
    """Return the message for the user. The traceback of an unexpected error is logged."""
    if isinstance(error, InputError | WorkerError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Close other data, or crop the scan to the heart."
    if isinstance(error, OSError):
        return (
            f"A file cannot be written or read: {error.strerror or error}. "
            f"Check the free space, also in the temporary directory '{tempfile.gettempdir()}', and try again."
        )
    logger.error("HeartFit failed", exc_info=error)
    return f"HeartFit failed unexpectedly ({type(error).__name__}: {error}). The log has the details."


def normalize_error(error: Exception) -> InputError | WorkerError:
    """Return an `InputError` unchanged, and any other error as a `WorkerError` with a message for the user."""
    return error if isinstance(error, InputError) else WorkerError(format_error_message(error))


def encode_error(error: Exception) -> dict[str, Any]:
    """Convert an error to a JSON record, with the class and the data attributes of an `InputError`."""
    if not isinstance(error, InputError):
        return {"type": WorkerError.__name__, "message": format_error_message(error)}
    error_class = next(base for base in type(error).__mro__ if base in _INPUT_ERROR_CLASSES.values())
    record: dict[str, Any] = {"type": error_class.__name__, "message": str(error)}
    if isinstance(error, AmbiguousSeriesError):
        record["cause"] = error.cause
        record["candidates"] = [[candidate.selector, candidate.description] for candidate in error.candidates]
    if isinstance(error, InvalidOptionError):
        record["parameter"] = error.parameter
    return record


def decode_error(record: Mapping[str, Any]) -> Exception:
    """Rebuild an `InputError` from the record of `encode_error`. Any other error becomes a `WorkerError`."""
    error_class = _INPUT_ERROR_CLASSES.get(record["type"], WorkerError)
    if error_class is AmbiguousSeriesError:
        return AmbiguousSeriesError(record["cause"], [SeriesSummary(*fields) for fields in record["candidates"]])
    if error_class is InvalidOptionError:
        return InvalidOptionError(record["message"], record["parameter"])
    return error_class(record["message"])

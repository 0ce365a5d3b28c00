"""One worker process and its private exchange directory. `heartfit.worker.server` runs in that process."""

import json
import logging
import shutil
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import qt
from slicer.i18n import tr as _

import heartfit
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.io.serialization import serialize
from heartfit.slicer_ui.scene import staging, volumes
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.worker_client.background import get_background_executor
from heartfit.worker.protocol import (
    ARGUMENTS_FILENAME,
    ImagePayload,
    ReplyType,
    Task,
    consume_message_file,
    decode_error,
    format_image_filename,
    normalize_error,
    write_image,
)

logger = logging.getLogger(__name__)

EXIT_TIMEOUT_MS = 10_000
INTERPRETER_NAME = "PythonSlicer"


def find_interpreter() -> str:
    """Return the path of Slicer's Python interpreter, or raise `InputError`.

    While Slicer enters its startup module, `sys.executable` is still the application. Starting that would open
    another Slicer, which would do the same.
    """
    executable = Path(sys.executable)
    if launcher := shutil.which(INTERPRETER_NAME) or shutil.which(INTERPRETER_NAME, path=executable.parent):
        return launcher
    if executable.name.lower().startswith("python"):
        return sys.executable
    raise InputError(_("Slicer's {name} program was not found. Install Slicer again.").format(name=INTERPRETER_NAME))


@dataclass(frozen=True)
class ImageSource:
    """An image that is sent to the worker only if the worker does not have it.

    Attributes:
        version: Compares equal as long as the image is unchanged.
        read: Returns the image. Called in the main thread.
    """

    version: object
    read: Callable[[], ImagePayload]

    @classmethod
    def from_volume(cls, volume: Node, grid: Grid | None = None) -> Self:
        """Describe a volume or a cine. A task on a result needs the result's `grid`, for its storage order.

        Raises:
            InputError: The volume is empty, or no longer has the voxels of `grid`.
        """
        storage_order = (grid or volumes.get_volume_grid(volume)).steps.round(3).tolist()
        read = partial(volumes.export_image, volume, grid)
        if grid is not None:
            # Validates the volume, which `read` does not get to do if the worker has this version.
            read()
        return cls((volumes.get_volume_version(volume), storage_order), read)


class WorkerProcess:
    """Sends requests to one worker, and passes on its replies in the main thread.

    Attributes:
        exchange_directory: Removed when the process exits.
    """

    def __init__(self, on_reply: Callable[[ReplyType, Any], None], on_crash: Callable[[], None]) -> None:
        """Create the exchange directory. The process does not run before `start`.

        Args:
            on_reply: Receives a progress message, a deserialized value or an exception.
            on_crash: Called if the process fails to start, or exits before `close`.
        """
        self._interpreter = find_interpreter()
        self._on_reply = on_reply
        self._on_crash = on_crash
        self._temporary_directory = TemporaryDirectory(prefix="heartfit-", ignore_cleanup_errors=True)
        self.exchange_directory = Path(self._temporary_directory.name)
        self._is_closed = False
        self._partial_line = b""
        self._image_version: object = None
        self._image_count = 0
        self._process = qt.QProcess()
        self._process.connect("readyReadStandardOutput()", self._read_replies)
        self._process.connect("readyReadStandardError()", self._forward_log)
        self._process.connect("finished(int,QProcess::ExitStatus)", self._handle_exit)
        self._process.connect("errorOccurred(QProcess::ProcessError)", self._handle_exit)

    @property
    def is_running(self) -> bool:
        return self._process.state() != qt.QProcess.NotRunning

    @property
    def process_id(self) -> int:
        """The operating system's ID, or 0 if the process is not running."""
        return self._process.processId()

    def start(self) -> None:
        """Launch `heartfit worker` with Slicer's Python."""
        # The child does not inherit Slicer's module paths, but `-m` searches the working directory.
        self._process.setWorkingDirectory(str(Path(heartfit.__file__).parents[1]))
        # Qt passes paths as UTF-8 in every locale.
        self._process.start(self._interpreter, ["-X", "utf8", "-m", "heartfit", "worker", str(self.exchange_directory)])

    def send_request(self, task: Task, arguments: Mapping[str, object], image: ImageSource | None) -> None:
        """Write the request's files in the background, then send it."""
        request = {"task": task, "arguments": ARGUMENTS_FILENAME}
        payload = None
        if image is not None:
            if image.version != self._image_version:
                payload = image.read()
                # The version is recorded only after the files have been written.
                self._image_version = None
                self._image_count += 1
            request["image"] = format_image_filename(self._image_count)

        def write_files() -> None:
            (self.exchange_directory / ARGUMENTS_FILENAME).write_bytes(serialize(arguments))
            if payload is not None:
                write_image(self.exchange_directory / request["image"], payload)

        def send_line(_value: None) -> None:
            if image is not None:
                self._image_version = image.version
            self._process.write(json.dumps(request).encode("ascii") + b"\n")

        self._run_in_background(write_files, send_line)

    def close(self) -> None:
        """Close the worker's input, which makes it exit. No callback is called afterward."""
        self._is_closed = True
        self._process.closeWriteChannel()

    def wait_for_exit(self) -> None:
        """Block until the process has exited, for at most `EXIT_TIMEOUT_MS`."""
        if self.is_running:
            self._process.waitForFinished(EXIT_TIMEOUT_MS)

    def _run_in_background(self, function: Callable[[], object], on_success: Callable[[Any], None]) -> None:
        """An error in `function` is reported as the reply to the current request."""

        def handle_outcome(future: Future[Any]) -> None:
            if self._is_closed:
                return
            try:
                value = future.result()
            except Exception as error:
                self._on_reply(ReplyType.ERROR, normalize_error(error))
            else:
                on_success(value)

        get_background_executor().submit(function, handle_outcome)

    def _load_value(self, filename: str) -> object:
        value = consume_message_file(self.exchange_directory / filename)
        staging.prefetch_scene_data(value)
        return value

    def _read_replies(self) -> None:
        output = self._partial_line + self._process.readAllStandardOutput().data()
        *lines, self._partial_line = output.split(b"\n")
        for line in lines:
            # Other lines are from Slicer's launcher, or from a package that prints when Python starts.
            if line.startswith(b'{"') and not self._is_closed:
                self._dispatch_reply(json.loads(line))

    def _dispatch_reply(self, reply: Mapping[str, Any]) -> None:
        match reply:
            case {ReplyType.PROGRESS: message}:
                self._on_reply(ReplyType.PROGRESS, message)
            case {ReplyType.VALUE: filename}:
                self._run_in_background(partial(self._load_value, filename), partial(self._on_reply, ReplyType.VALUE))
            case {ReplyType.ERROR: record}:
                self._on_reply(ReplyType.ERROR, decode_error(record))

    def _forward_log(self) -> None:
        logger.info("HeartFit worker: %s", self._process.readAllStandardError().data().decode(errors="replace"))

    def _handle_exit(self) -> None:
        get_background_executor().submit(self._temporary_directory.cleanup)
        if not self._is_closed:
            self._on_crash()

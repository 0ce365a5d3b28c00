"""The worker's request loop. `heartfit.worker.protocol` describes the messages.

Closing standard input ends the process, also during a task. Slicer cancels a task in that way, because its Python
executable is a launcher that cannot be killed together with its child process.
"""

import json
import logging
import os
import queue
import threading
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, NoReturn, TextIO

from heartfit.image.scan import Scan
from heartfit.io.serialization import deserialize, serialize
from heartfit.options import ProgressCallback
from heartfit.worker.protocol import (
    VALUE_FILENAME,
    ReplyType,
    Task,
    encode_error,
    read_image,
    remove_exchange_directory,
)

logger = logging.getLogger(__name__)

_STDIN, _STDOUT, _STDERR = range(3)
# Held while a task writes the user's files, and by the thread that ends the process.
_file_write_lock = threading.Lock()
_reply_lock = threading.Lock()


def serve_requests(exchange_directory: Path) -> NoReturn:
    """Answer the requests on standard input in order, until it is closed. Then remove `exchange_directory`."""
    request_stream, reply_stream = _detach_standard_streams()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(request_stream, requests, exchange_directory), daemon=True).start()

    def send_reply(reply_type: ReplyType, content: object) -> None:
        with _reply_lock, suppress(OSError):
            print(json.dumps({reply_type: content}), file=reply_stream)

    def send_progress(message: str) -> None:
        send_reply(ReplyType.PROGRESS, message)

    # The slow imports run now, while the user is still choosing a scan.
    import_module("heartfit.worker.tasks")

    while True:
        line = requests.get()
        try:
            value = _run_task(json.loads(line), exchange_directory, send_progress)
            (exchange_directory / VALUE_FILENAME).write_bytes(serialize(value))
            del value  # It may be a whole scan.
        except Exception as error:
            send_reply(ReplyType.ERROR, encode_error(error))
        else:
            send_reply(ReplyType.VALUE, VALUE_FILENAME)


def _detach_standard_streams() -> tuple[BinaryIO, TextIO]:
    """Return private duplicates of standard input and output, and redirect the originals.

    Libraries print to standard output, and on Windows they cannot load while a thread blocks on standard input.
    """
    request_stream = os.fdopen(os.dup(_STDIN), "rb")
    reply_stream = os.fdopen(os.dup(_STDOUT), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    return request_stream, reply_stream


def _read_requests(stream: Iterable[bytes], requests: queue.SimpleQueue[bytes], exchange_directory: Path) -> NoReturn:
    """Queue each line of `stream`, and end the process when it closes."""
    for line in stream:
        requests.put(line)
    with _file_write_lock:
        # The directory holds patient data, and Slicer may have crashed without removing it.
        with suppress(OSError):
            remove_exchange_directory(exchange_directory)
        os._exit(0)


def _run_task(request: Mapping[str, str], exchange_directory: Path, progress: ProgressCallback) -> object:
    from heartfit.worker.tasks import TASK_HANDLERS

    task = Task(request["task"])
    logger.debug("Running task %s", task)
    handler = TASK_HANDLERS[task]
    arguments = deserialize((exchange_directory / request["arguments"]).read_bytes())
    if "image" in request:
        arguments["scan"] = _load_scan(exchange_directory / request["image"])
    if handler.reports_progress:
        arguments["progress"] = progress
    with _file_write_lock if handler.writes_files else nullcontext():
        return handler.function(**arguments)


@lru_cache(maxsize=1)
def _load_scan(path: Path) -> Scan:
    """The most recent image stays in memory for refits."""
    from heartfit.worker.tasks import build_scan

    return build_scan(read_image(path))

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import heartfit
from heartfit.errors import InputError
from heartfit.io.serialization import deserialize, serialize
from heartfit.options import MyocardiumOptions
from heartfit.worker.protocol import (
    ARGUMENTS_FILENAME,
    ImagePayload,
    Task,
    WorkerError,
    decode_error,
    format_image_filename,
    write_image,
)

EXIT_TIMEOUT_SECONDS = 10


@pytest.fixture
def worker(tmp_path):
    exchange_directory = tmp_path / "private"
    exchange_directory.mkdir()
    command = [sys.executable, "-m", "heartfit", "worker", exchange_directory]
    root = Path(heartfit.__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.exchange_directory = exchange_directory
        yield process


def send_request(worker, task, image_filename=None, **arguments):
    """Send a request, and yield its replies up to the value or the error."""
    (worker.exchange_directory / ARGUMENTS_FILENAME).write_bytes(serialize(arguments))
    request = {"task": task, "arguments": ARGUMENTS_FILENAME}
    if image_filename:
        request["image"] = image_filename
    print(json.dumps(request), file=worker.stdin, flush=True)
    while "progress" in (reply := json.loads(worker.stdout.readline())):
        yield reply
    yield reply


@pytest.mark.slow
def test_server_survives_errors_caches_image_and_exits_during_task(worker, phantom):
    (reply,) = send_request(worker, Task.READ_SCANS, path="absent.nrrd", series=None, scan_type=None)
    error = decode_error(reply["error"])
    assert isinstance(error, InputError)
    assert "absent.nrrd" in str(error)
    (reply,) = send_request(worker, "no such task")
    assert isinstance(decode_error(reply["error"]), WorkerError)

    image_path = worker.exchange_directory / format_image_filename(1)
    write_image(image_path, ImagePayload([phantom.voxels] * 12, phantom.grid))
    options = MyocardiumOptions.parse(landmarks=phantom.landmarks, frame=1)
    *progress_replies, reply = send_request(worker, Task.SEGMENT_SCAN, image_path.name, options=options)
    assert progress_replies
    result = deserialize((worker.exchange_directory / reply["value"]).read_bytes())
    assert result.scan is None
    assert np.mean(result.frame(1).labels == phantom.labels) > 0.98

    image_path.write_bytes(b"not read again")
    options = MyocardiumOptions.parse(landmarks=phantom.landmarks)
    assert "progress" in next(send_request(worker, Task.SEGMENT_SCAN, image_path.name, options=options))
    worker.stdin.close()
    assert worker.wait(EXIT_TIMEOUT_SECONDS) == 0
    assert not worker.exchange_directory.exists()
    assert "value" not in worker.stdout.read()

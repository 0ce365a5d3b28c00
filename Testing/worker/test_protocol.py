import json
from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.diagnostics import UnmeasuredReason
from heartfit.errors import (
    AmbiguousSeriesError,
    InputError,
    InvalidOptionError,
    NoHeartError,
    SeriesSummary,
    StoredDataError,
)
from heartfit.io import serialization
from heartfit.io.serialization import deserialize, serialize
from heartfit.worker.protocol import (
    ImagePayload,
    WorkerError,
    decode_error,
    encode_error,
    format_error_message,
    format_image_filename,
    read_image,
    remove_exchange_directory,
    write_image,
)
from Testing import phantoms


def round_trip_error(error):
    return decode_error(json.loads(json.dumps(encode_error(error))))


@pytest.mark.parametrize(
    "error",
    [
        InputError("Unreadable."),
        NoHeartError("No heart."),
        InvalidOptionError("Out of range.", "frame"),
        AmbiguousSeriesError("Two stacks match.", [SeriesSummary("7:3", "10 slices"), SeriesSummary("8", "12 slices")]),
    ],
)
def test_encode_error_keeps_class_message_and_data(error):
    decoded = round_trip_error(error)
    assert type(decoded) is type(error)
    assert str(decoded) == str(error)
    assert vars(decoded) == vars(error)


@pytest.mark.parametrize(
    ("error", "is_logged"), [(MemoryError(), False), (OSError(28, "Full"), False), (KeyError(), True)]
)
def test_encode_error_converts_other_errors_and_logs_unexpected_ones(error, is_logged, caplog):
    decoded = round_trip_error(error)
    assert isinstance(decoded, WorkerError)
    assert bool(caplog.records) == is_logged
    assert format_error_message(decoded) == format_error_message(error)


def test_write_image_replaces_previous_image(tmp_path):
    frames = list(np.random.default_rng(0).random((3, *phantoms.GRID.shape), np.float32))
    write_image(tmp_path / format_image_filename(1), ImagePayload(frames, phantoms.GRID))
    path = tmp_path / format_image_filename(2)
    write_image(path, ImagePayload(frames[1:], phantoms.GRID, frame_times_ms=(0.0, 40.0)))
    assert len(list(tmp_path.iterdir())) == 3
    image = read_image(path)
    np.testing.assert_array_equal(image.frames, frames[1:])
    assert image.grid.matches(phantoms.GRID)
    assert image.frame_times_ms == (0.0, 40.0)


def test_remove_exchange_directory_keeps_other_files(tmp_path):
    write_image(tmp_path / format_image_filename(1), ImagePayload([np.zeros(phantoms.GRID.shape)], phantoms.GRID))
    (tmp_path / "notes.txt").touch()
    with pytest.raises(OSError):
        remove_exchange_directory(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("compress", [False, True])
def test_serialize_round_trips_result(compress):
    unmeasured = {8: UnmeasuredReason.ASSUMED_THICKNESS}
    result = phantoms.build_cine_result(height_cm=170.0)
    result = replace(result, frames=(replace(result.frames[0], unmeasured=unmeasured), *result.frames[1:]))
    restored = deserialize(serialize(result, compress))
    assert restored.metadata == result.metadata
    assert restored.structures == result.structures
    assert restored.frames[0].unmeasured == unmeasured
    assert heartfit.measure(restored) == heartfit.measure(result)
    np.testing.assert_array_equal(restored.scan.voxels, result.scan.voxels)


def test_deserialize_rejects_damaged_and_newer_data(monkeypatch):
    with pytest.raises(StoredDataError, match="damaged"):
        deserialize(serialize(np.arange(99))[:-40])
    with monkeypatch.context() as patch:
        patch.setattr(serialization, "SERIALIZATION_FORMAT_VERSION", serialization.SERIALIZATION_FORMAT_VERSION + 1)
        newer_content = serialize(1)
    with pytest.raises(StoredDataError, match="newer"):
        deserialize(newer_content)

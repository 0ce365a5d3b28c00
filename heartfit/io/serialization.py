"""Scans, results and options as bytes, for the worker and for saved scenes: JSON and plain arrays in a zip file.

In the JSON, `{"array": NAME}` refers to an `.npy` entry, `{"items": [[KEY, VALUE], ...]}` is a mapping,
`{"path": TEXT}` is a path, and `{"type": KEY, "fields": {...}}` is an object. An enum is its string value. Nothing is
pickled.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.errors import StoredDataError
from heartfit.io.records import SCHEMAS, from_record, to_record
from heartfit.io.results.fit_state import encode_fit_state
from heartfit.io.results.migration import migrate_scene_object
from heartfit.io.results.records import (
    decode_frame_fields,
    decode_result_fields,
    encode_frame_fields,
    encode_result_fields,
)
from heartfit.result.frame import Frame
from heartfit.result.result import Result

SERIALIZATION_FORMAT_VERSION = 2
PACKED_SUFFIX = ".packed"
_CONTENTS_FILENAME = "contents.json"
_TYPE_BY_KEY = {schema.type_key: value_type for value_type, schema in SCHEMAS.items()}


def serialize(value: object, compress: bool = False) -> bytes:
    """Encode any nesting of results, frames, the types in `SCHEMAS`, mappings, sequences, arrays and JSON values."""
    buffer = io.BytesIO()
    compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(buffer, "w", compression, compresslevel=1) as archive:
        contents = {"format_version": SERIALIZATION_FORMAT_VERSION, "value": _encode(value, archive)}
        archive.writestr(_CONTENTS_FILENAME, json.dumps(contents))
    return buffer.getvalue()


def deserialize(data: bytes) -> Any:
    """Invert `serialize`, also for earlier formats. Sequences become tuples, and enums outside an object strings."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            contents = json.loads(archive.read(_CONTENTS_FILENAME))
            if contents["format_version"] <= SERIALIZATION_FORMAT_VERSION:
                return _decode(contents["value"], archive)
    except (zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError) as error:
        raise StoredDataError("The saved fit is damaged. Run the segmentation again.") from error
    raise StoredDataError("The saved fit comes from a newer HeartFit. Upgrade HeartFit to use it.")


def _encode(value: object, archive: zipfile.ZipFile) -> object:
    if isinstance(value, np.ndarray):
        name = f"{len(archive.filelist)}.npy"
        with archive.open(name, "w", force_zip64=True) as entry:
            np.save(entry, value, allow_pickle=False)
        return {"array": name}
    if isinstance(value, Result):
        attachments = {
            "frames": value.frames,
            "landmarks": value.landmarks,
            "scan": value.scan,
            "long_axis_views": value.long_axis_views,
            "user_segments": value.user_segments,
        }
        return _encode_object("result", encode_result_fields(value) | attachments, archive)
    if isinstance(value, Frame):
        return _encode_frame(value, archive)
    if schema := SCHEMAS.get(type(value)):
        return _encode_object(schema.type_key, to_record(value), archive)
    if isinstance(value, Mapping):
        return {"items": _encode(list(value.items()), archive)}
    if isinstance(value, tuple | list):
        return [_encode(item, archive) for item in value]
    if isinstance(value, Path):
        return {"path": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def _encode_object(type_key: str, record: Mapping[str, object], archive: zipfile.ZipFile) -> dict[str, Any]:
    return {"type": type_key, "fields": {key: _encode(field, archive) for key, field in record.items()}}


def _encode_frame(frame: Frame, archive: zipfile.ZipFile) -> object:
    """Only the labels' bounding box is stored: in a CT, the heart is a small part of the grid."""
    attachments = {
        "surfaces": frame.surfaces,
        "medial": frame.medial,
        "heart": frame.heart,
        "state": encode_fit_state(frame.state),
    }
    cropped_labels = {
        "part": frame.labels[frame.bounding_box],
        "corner": [index_range.start for index_range in frame.bounding_box],
        "shape": frame.labels.shape,
    }
    encoded = _encode_object("frame", encode_frame_fields(frame) | attachments, archive)
    encoded["fields"]["labels"] = _encode_object("cropped_array", cropped_labels, archive)
    return encoded


def _decode(value: object, archive: zipfile.ZipFile) -> Any:
    match value:
        case {"array": name}:
            with archive.open(name) as entry:
                return np.lib.format.read_array(entry, allow_pickle=False)
        case {"type": type_key, "fields": fields}:
            return _build_object(type_key, _decode_fields(fields, archive))
        case {"class": class_name, "fields": fields}:
            type_key, record = migrate_scene_object(class_name, _decode_fields(fields, archive))
            return _build_object(type_key, record) if type_key else record
        case {"items": items}:
            return dict(_decode(items, archive))
        case {"path": text}:
            return Path(text)
        case list():
            return tuple(_decode(item, archive) for item in value)
    return value


def _decode_fields(fields: Mapping[str, object], archive: zipfile.ZipFile) -> dict[str, Any]:
    return {key: _decode(field, archive) for key, field in fields.items()}


def _build_object(type_key: str, record: Mapping[str, Any]) -> Any:
    match type_key:
        case "result":
            result = decode_result_fields(record)
            return replace(
                result,
                frames=record["frames"],
                landmarks=record["landmarks"],
                scan=record["scan"],
                long_axis_views=record.get("long_axis_views", ()),
                user_segments=record.get("user_segments", ()),
            )
        case "frame":
            frame = decode_frame_fields(record, record["labels"], record["state"])
            return replace(frame, surfaces=record["surfaces"], medial=record["medial"], heart=record["heart"])
        case "cropped_array":
            part, corner = record["part"], record["corner"]
            array = np.zeros(record["shape"], part.dtype)
            array[tuple(map(slice, corner, np.add(corner, part.shape)))] = part
            return array
    return from_record(_TYPE_BY_KEY[type_key], record)

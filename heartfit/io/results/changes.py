"""Detects, by content, whether another program has edited a result directory."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heartfit.errors import InputError
from heartfit.io.label_maps import read_segmentation
from heartfit.io.results.manifest import compute_label_checksum
from heartfit.io.results.records import decode_grid

# The fields of `result.json` that users edit, and that `measurements.json` repeats.
_EDITABLE_FIELDS = ("case", "accepted")


def are_measurements_current(directory: Path, manifest: Mapping[str, Any], document: Mapping[str, Any]) -> bool:
    """Return whether `document`, the content of `measurements.json`, still describes the labels and the case."""
    if any(manifest[field] != document[field] for field in _EDITABLE_FIELDS):
        return False
    return all(read_label_checksum(directory, manifest, entry) == entry["labels_crc32"] for entry in manifest["frames"])


def read_label_checksum(directory: Path, manifest: Mapping[str, Any], entry: Mapping[str, Any]) -> int | None:
    """Return the checksum of the labels that a frame's file holds now, or None if they cannot be read.

    Args:
        entry: The frame's entry in `manifest`.
    """
    path = directory / entry["labels"]
    try:
        # Decoding is skipped for a file whose bytes are unchanged. Format 1 has no checksum of the file.
        if zlib.crc32(path.read_bytes()) == entry.get("file_crc32"):
            return entry["labels_crc32"]
        return compute_label_checksum(read_segmentation(path, decode_grid(manifest["grid"])))
    except (OSError, InputError):
        return None

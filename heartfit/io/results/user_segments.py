"""The user's own segments in a result directory: one `.seg.nrrd` file per segment and frame, since they may overlap."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.io.label_maps import read_segment_mapping, read_single_label_frame, reindex_labels
from heartfit.io.seg_nrrd import SegmentHeader, write_segments
from heartfit.result.result import Result
from heartfit.result.user_segments import UserSegment

SEGMENTS_DIRECTORY = "segments"


def write_user_segments(directory: Path, result: Result) -> list[dict[str, Any]]:
    """Write the segments of `result`, and return their entries in the manifest."""
    keys = list(dict.fromkeys(segment.key for segment in result.user_segments))
    entries = []
    for segment in result.user_segments:
        filename = f"{SEGMENTS_DIRECTORY}/segment{keys.index(segment.key) + 1}_{segment.frame_index:03d}.seg.nrrd"
        (directory / SEGMENTS_DIRECTORY).mkdir(exist_ok=True)
        header = SegmentHeader(segment.key, segment.name, segment.color, 1, segment.terminology)
        mask = segment.build_full_mask(result.grid.shape)
        write_segments(directory / filename, mask.astype(np.uint8), result.grid, [header])
        entries.append(
            {
                "key": segment.key,
                "name": segment.name,
                "frame": segment.frame_index,
                "color": segment.color,
                "terminology": segment.terminology,
                "labels": filename,
                "file_crc32": zlib.crc32((directory / filename).read_bytes()),
            }
        )
    return entries


def read_user_segments(directory: Path, entries: Iterable[Mapping[str, Any]], grid: Grid) -> tuple[UserSegment, ...]:
    """Read what `write_user_segments` wrote. A segment whose file was deleted or emptied is omitted."""
    segments = (
        UserSegment(
            key=entry["key"],
            name=entry["name"],
            frame_index=entry["frame"],
            color=tuple(entry["color"]),
            terminology=entry["terminology"],
            mask=_read_values(directory / entry["labels"], grid) != 0,
        ).crop()
        for entry in entries
        if (directory / entry["labels"]).exists()
    )
    return tuple(filter(None, segments))


def adopt_other_segments(result: Result, frame_index: int, labels_path: Path) -> Result:
    """Add the segments that another program has put into a frame's label file to the user's segments."""
    _, names_by_value = read_segment_mapping(labels_path)
    if not names_by_value:
        return result
    values = _read_values(labels_path, result.grid)
    segments = list(result.user_segments)
    for value, name in names_by_value.items():
        key = name or str(value)
        while any((segment.key, segment.frame_index) == (key, frame_index) for segment in segments):
            key += "_"
        if segment := UserSegment(key=key, name=name, frame_index=frame_index, mask=values == value).crop():
            segments.append(segment)
    return replace(result, user_segments=tuple(segments))


def _read_values(path: Path, grid: Grid) -> np.ndarray:
    values, stored_grid = read_single_label_frame(path)
    return reindex_labels(values, stored_grid, grid, f"'{path}'")

"""Writes a result directory."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from heartfit import __version__
from heartfit.geometry.heart_mesh import VALVES, HeartMesh
from heartfit.io.filenames import (
    FIT_STATE_FILENAME,
    IMAGE_FILENAME,
    LANDMARKS_FILENAME,
    LONG_AXIS_FILENAME,
    RESULT_FORMAT_VERSION,
    RESULT_MANIFEST_FILENAME,
    SURFACES_DIRECTORY,
)
from heartfit.io.formats import write_arrays, write_json
from heartfit.io.landmarks import write_landmarks
from heartfit.io.meshes import write_heart_mesh, write_mesh
from heartfit.io.results.fit_state import encode_fit_state
from heartfit.io.results.long_axis import write_long_axis
from heartfit.io.results.manifest import compute_label_checksum, list_files
from heartfit.io.results.records import encode_frame_fields, encode_result_fields
from heartfit.io.results.stored_image import write_stored_image
from heartfit.io.results.user_segments import write_user_segments
from heartfit.io.seg_nrrd import write_segmentation
from heartfit.result.basal_fractions import compute_slice_fractions
from heartfit.result.edits import count_withheld_voxels
from heartfit.result.frame import Frame
from heartfit.result.result import Result

type PointArrays = Mapping[str, np.ndarray]


def format_frame_suffix(frame: Frame, result: Result) -> str:
    """Return the suffix of a frame's file names, such as "_003"; empty if the result has one frame."""
    return f"_{frame.index:03d}" if len(result.frames) > 1 else ""


def write_result(
    directory: Path, result: Result, point_arrays: Mapping[int, PointArrays], write_report: Callable[[], None]
) -> None:
    """Write a result into an existing, empty directory.

    Args:
        point_arrays: Further arrays for the points of each frame's skeleton, by frame index.
        write_report: Runs while the frames are written. The manifest also lists the files that it adds.
    """
    (directory / SURFACES_DIRECTORY).mkdir()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(_write_image_and_frames, directory, result, point_arrays)
        write_report()
        _write_fit_states(directory / FIT_STATE_FILENAME, result)
        image_entry, frame_entries = future.result()
    segment_entries = write_user_segments(directory, result)
    if result.landmarks is not None:
        write_landmarks(directory / LANDMARKS_FILENAME, result.landmarks)
    manifest = {
        "format_version": RESULT_FORMAT_VERSION,
        "program_version": __version__,
        **encode_result_fields(result),
        "image": image_entry,
        "frames": frame_entries,
        "user_segments": segment_entries,
        "files": list_files(directory),
    }
    write_json(directory / RESULT_MANIFEST_FILENAME, manifest)


def write_shapes(directory: Path, result: Result, shapes: Iterable[HeartMesh | None]) -> None:
    """Write the shape of each of the result's frames that has one."""
    for frame, shape in zip(result.frames, shapes, strict=True):
        if shape:
            write_heart_mesh(directory / f"shape{format_frame_suffix(frame, result)}.vtp", shape)


def _write_fit_states(path: Path, result: Result) -> None:
    arrays: dict[str, object] = {
        "format_version": RESULT_FORMAT_VERSION,
        "model_sha256": result.primary_model.sha256,
        "frames": [frame.index for frame in result.frames],
    }
    for frame in result.frames:
        arrays |= {f"{frame.index:03d}/{key}": values for key, values in encode_fit_state(frame.state).items()}
    write_arrays(path, arrays)


def _write_image_and_frames(
    directory: Path, result: Result, point_arrays: Mapping[int, PointArrays]
) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """Return the manifest's entries of the image and of the frames."""
    image_entry = write_stored_image(directory / IMAGE_FILENAME, result.scan, result) if result.scan else None
    write_long_axis(directory / LONG_AXIS_FILENAME, result)
    frame_entries = [
        _write_frame(directory, frame, result, point_arrays.get(frame.index, {})) for frame in result.frames
    ]
    return image_entry, frame_entries


def _write_frame(directory: Path, frame: Frame, result: Result, point_arrays: PointArrays) -> dict[str, Any]:
    """Write a frame's files, and return its entry in the manifest."""
    frame_suffix = format_frame_suffix(frame, result)
    mesh_suffix = f"{frame_suffix}.outdated" if frame.outdated else frame_suffix
    entry: dict[str, Any] = {
        **encode_frame_fields(frame),
        "basal_fractions": compute_slice_fractions(frame, result.grid),
        "labels": f"labels{frame_suffix}.seg.nrrd",
        "labels_crc32": compute_label_checksum(frame.labels),
        "withheld_voxel_counts": count_withheld_voxels(frame),
        "surfaces": {key: f"{SURFACES_DIRECTORY}/{key}{mesh_suffix}.vtp" for key in frame.surfaces},
        "medial": None,
        "heart": None,
    }
    write_segmentation(directory / entry["labels"], frame.labels, result.grid, result.structures)
    entry["file_crc32"] = zlib.crc32((directory / entry["labels"]).read_bytes())
    for key, filename in entry["surfaces"].items():
        write_mesh(directory / filename, frame.surfaces[key], {})
    if medial := frame.medial:
        entry["medial"] = f"medial{mesh_suffix}.vtp"
        arrays = {"sheet": medial.sheet, "thickness": medial.thickness, **point_arrays}
        write_mesh(directory / entry["medial"], medial.mesh, arrays)
    if frame.heart:
        entry["heart"] = _write_heart_mesh(directory, f"heart{mesh_suffix}", frame.heart)
    return entry


def _write_heart_mesh(directory: Path, stem: str, heart: HeartMesh) -> dict[str, Any]:
    """Write the mesh and its landmarks, and return their entry in the manifest."""
    ring_bits = np.zeros(len(heart.mesh.points), np.uint8)
    for bit, valve in enumerate(VALVES):
        ring_bits[heart.ring(valve)] |= 1 << bit
    write_heart_mesh(directory / f"{stem}.vtp", heart, {"rings": ring_bits})
    write_landmarks(directory / f"{stem}.mrk.json", np.array(list(heart.landmarks.values())), list(heart.landmarks))
    return {"mesh": f"{stem}.vtp", "landmarks": {name: point.tolist() for name, point in heart.landmarks.items()}}

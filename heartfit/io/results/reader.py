"""Reads a result directory of any released format."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.errors import InputError, StoredDataError
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.image.label_checks import find_values_inside_lv
from heartfit.io.demographics import check_heart_rate, validate_age, validate_body_size
from heartfit.io.filenames import (
    FIT_STATE_FILENAME,
    IMAGE_FILENAME,
    LANDMARKS_FILENAME,
    LONG_AXIS_FILENAME,
    RESULT_MANIFEST_FILENAME,
)
from heartfit.io.label_maps import (
    apply_label_mapping,
    create_ignored_segment_warning,
    read_segment_mapping,
    read_segmentation,
    read_single_label_frame,
)
from heartfit.io.landmarks import read_landmarks
from heartfit.io.meshes import read_mesh
from heartfit.io.results.long_axis import attach_long_axis
from heartfit.io.results.manifest import compute_label_checksum, read_manifest, translate_damage_errors
from heartfit.io.results.migration import migrate_frame_fields, migrate_result_fields
from heartfit.io.results.records import decode_frame_fields, decode_result_fields
from heartfit.io.results.stored_image import read_stored_image
from heartfit.io.results.user_segments import adopt_other_segments, read_user_segments
from heartfit.result.edits import select_remaining_reasons
from heartfit.result.frame import Frame, MedialSurface
from heartfit.result.metadata import CaseMetadata
from heartfit.result.result import Result
from heartfit.structures import LV, LV_WALL


def read_result(directory: Path) -> Result:
    """Read a result, with those of its images that are present. A label file changed elsewhere counts as an edit."""
    manifest = read_manifest(directory)
    with translate_damage_errors(directory):
        is_format_1 = manifest["format_version"] == 1
        has_landmarks = LANDMARKS_FILENAME in manifest["files"]
        result = decode_result_fields(migrate_result_fields(manifest, has_landmarks) if is_format_1 else manifest)
        frames = []
        with np.load(directory / FIT_STATE_FILENAME) as arrays:
            for entry in manifest["frames"]:
                prefix = f"{entry['index']:03d}/"
                state_arrays = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
                current_entry = migrate_frame_fields(entry, state_arrays) if is_format_1 else entry
                frames.append(_read_frame(directory, current_entry, result.grid, state_arrays))
        result = replace(
            result,
            frames=tuple(frames),
            landmarks=read_landmarks(directory / LANDMARKS_FILENAME) if has_landmarks else None,
            user_segments=read_user_segments(directory, manifest.get("user_segments", ()), result.grid),
            metadata=_validate_metadata(result.metadata, directory),
        )
        if manifest["image"] and (directory / IMAGE_FILENAME).exists():
            result = replace(result, scan=read_stored_image(directory / IMAGE_FILENAME, manifest["image"], result))
        if LONG_AXIS_FILENAME in manifest["files"] and (directory / LONG_AXIS_FILENAME).exists():
            result = attach_long_axis(directory / LONG_AXIS_FILENAME, result)
        for frame, entry in zip(frames, manifest["frames"], strict=True):
            if compute_label_checksum(frame.labels) != entry["labels_crc32"]:
                result = adopt_other_segments(result, frame.index, directory / entry["labels"])
                result = result.with_frame(_mark_edited(frame, directory, entry))
        return result


def _read_frame(directory: Path, entry: Mapping[str, Any], grid: Grid, state_arrays: Mapping[str, np.ndarray]) -> Frame:
    return replace(
        decode_frame_fields(entry, read_segmentation(directory / entry["labels"], grid), state_arrays),
        surfaces={key: read_mesh(directory / filename)[0] for key, filename in entry["surfaces"].items()},
        medial=_read_medial_surface(directory / entry["medial"]) if entry["medial"] else None,
        heart=_read_heart_mesh(directory, entry["heart"]) if entry["heart"] else None,
    )


def _mark_edited(frame: Frame, directory: Path, entry: Mapping[str, Any]) -> Frame:
    """Name the segments that match no structure, and withhold the LV's values if one of them lies inside it."""
    labels_path = directory / entry["labels"]
    mapping, other_names = read_segment_mapping(labels_path)
    stored_counts = {int(label): count for label, count in entry.get("withheld_voxel_counts", {}).items()}
    unmeasured = select_remaining_reasons(frame, stored_counts)
    if other_names:
        values, grid = read_single_label_frame(labels_path)
        if find_values_inside_lv(values, apply_label_mapping(values, mapping), grid, other_names):
            unmeasured |= dict.fromkeys((LV.label, LV_WALL.label), UnmeasuredReason.OTHER_SEGMENT)
    warnings = dict.fromkeys((*frame.warnings, *map(create_ignored_segment_warning, other_names.values())))
    return replace(frame, outdated=True, warnings=tuple(warnings), unmeasured=unmeasured)


def _read_medial_surface(path: Path) -> MedialSurface:
    mesh, arrays = read_mesh(path)
    return MedialSurface(mesh, arrays["sheet"], arrays["thickness"])


def _read_heart_mesh(directory: Path, entry: Mapping[str, Any]) -> HeartMesh:
    mesh, arrays = read_mesh(directory / entry["mesh"])
    landmarks = {name: np.array(point, float) for name, point in entry["landmarks"].items()}
    return HeartMesh(mesh, np.column_stack([arrays["inside"], arrays["outside"]]), landmarks)


def _validate_metadata(metadata: CaseMetadata, directory: Path) -> CaseMetadata:
    """Users edit these fields of the manifest by hand."""
    try:
        height_cm, weight_kg = validate_body_size(metadata.height_cm, metadata.weight_kg)
        check_heart_rate(metadata.heart_rate_bpm)
        age_years = validate_age(metadata.age_years)
    except (InputError, TypeError) as error:
        cause = (
            error if isinstance(error, InputError) else "Height, weight, heart rate and age must be numbers or null."
        )
        raise StoredDataError(f"In '{directory / RESULT_MANIFEST_FILENAME}': {cause}") from None
    return replace(
        metadata,
        label=str(metadata.label or ""),
        height_cm=height_cm,
        weight_kg=weight_kg,
        age_years=age_years,
        conclusion=str(metadata.conclusion or ""),
    )

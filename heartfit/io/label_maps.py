"""Reads label maps, and converts them to HeartFit's label values and to the grid of their case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.grid import Grid, compute_bounding_box
from heartfit.geometry.reorientation import reorient_array
from heartfit.image.label_checks import find_values_inside_lv, is_cavity_lined_by_wall
from heartfit.image.plausibility import check_extent
from heartfit.image.shear import remove_shear
from heartfit.io.image_files.reader import (
    ImageSource,
    configure_itk_reading,
    describe_source,
    read_frames,
)
from heartfit.io.image_files.suffixes import SEGMENTATION_SUFFIX
from heartfit.io.itk_paths import provide_readable_name
from heartfit.structures import LV, LV_WALL, STRUCTURES, get_structure

MAX_LABEL = np.iinfo(np.uint8).max
GRID_TOLERANCE_VOXELS = 0.02
# The longest side of the labels' bounding box.
LABEL_EXTENT_RANGE_MM = (18.0, 1500.0)

_MAPPING_REMEDY = "State which value is which structure with `mapping`; ACDC has lv=3,rv=1,lv_wall=2."
_LOW_WALL_CONTACT_WARNING = QualityWarning(
    WarningCode.LABEL_VALUES_UNUSUAL,
    "The LV myocardium does not surround the LV cavity. Check which label value is which.",
)


@dataclass(frozen=True, eq=False)
class _LabelFile:
    frames: np.ndarray
    grid: Grid
    warnings: list[QualityWarning]


def read_label_frames(source: ImageSource, mapping: Mapping[int, int] | None = None) -> tuple[np.ndarray, Grid]:
    """Read all frames of a label map.

    Args:
        source: A NIfTI, NRRD or MetaImage file, or a SimpleITK image.
        mapping: Stored values to labels; all other values become 0. If None, the stored values are the labels.

    Returns:
        (frames, *grid.shape) uint8 labels, and their grid.
    """
    values, grid = _read_stored_values(source)
    return _convert_to_labels(values, mapping, describe_source(source)), grid


def read_single_label_frame(source: ImageSource, mapping: Mapping[int, int] | None = None) -> tuple[np.ndarray, Grid]:
    """Read as `read_label_frames` does, but require one frame, and return labels of shape `grid.shape`."""
    frames, grid = read_label_frames(source, mapping)
    if len(frames) > 1:
        raise InputError(
            f"{describe_source(source)} holds {len(frames)} frames or layers of overlapping segments. "
            "Export one 3D label map."
        )
    return frames[0], grid


def read_label_maps(
    sources: Sequence[ImageSource], mapping: Mapping[int, int] | None, grid: Grid | None
) -> tuple[list[np.ndarray], Grid, list[QualityWarning]]:
    """Read label maps from any program as the frames of one case.

    Args:
        sources: The label maps, each with one or more frames.
        mapping: Stored values to HeartFit's labels. If None, a `.seg.nrrd` file's segment names decide; other
            stored values are accepted only if they are anatomically plausible as HeartFit's.
        grid: The grid of the result. If None, the smallest that contains all label maps.

    Returns:
        One uint8 array of shape `grid.shape` per frame, the grid, and the distinct warnings.
    """
    label_files = [_read_label_file(source, mapping) for source in sources]
    grid = grid or _build_enclosing_grid([label_file.grid for label_file in label_files])
    frames = [
        reindex_labels(labels, label_file.grid, grid, describe_source(source))
        for source, label_file in zip(sources, label_files, strict=True)
        for labels in label_file.frames
    ]
    warnings = dict.fromkeys(warning for label_file in label_files for warning in label_file.warnings)
    return frames, grid, list(warnings)


def read_segmentation(path: Path, grid: Grid) -> np.ndarray:
    """Read a result's `.seg.nrrd` file as uint8 labels on `grid`.

    Slicer may renumber the segments and crop the label map when it saves the file again.
    """
    labels, stored_grid = read_single_label_frame(path)
    mapping, other_names = read_segment_mapping(path)
    if mapping or other_names:
        labels = apply_label_mapping(labels, mapping)
    return reindex_labels(labels, stored_grid, grid, describe_source(path))


def read_segment_mapping(path: Path) -> tuple[dict[int, int], dict[int, str]]:
    """Match the segments of a `.seg.nrrd` file to HeartFit's structures, by name or else by ID.

    Returns:
        The mapping of stored values to HeartFit's labels, and the names of the other segments by stored value.
    """
    structures = map(get_structure, range(1, MAX_LABEL + 1))
    label_by_name = {
        name.casefold(): structure.label for structure in structures for name in (structure.key, structure.name)
    }
    reader = sitk.ImageFileReader()
    with provide_readable_name(path) as filename:
        reader.SetFileName(filename)
        reader.ReadImageInformation()
    fields = {key: reader.GetMetaData(key).strip() for key in reader.GetMetaDataKeys()}
    segment_prefixes = [key.removesuffix("_LabelValue") for key in fields if key.endswith("_LabelValue")]
    mapping = {}
    other_names = {}
    for prefix in segment_prefixes:
        name = fields.get(f"{prefix}_Name", "")
        identifier = fields.get(f"{prefix}_ID", "")
        value = int(fields[f"{prefix}_LabelValue"])
        if label := label_by_name.get(name.casefold()) or label_by_name.get(identifier.casefold()):
            mapping[value] = label
        else:
            other_names[value] = name
    return mapping, other_names


def create_ignored_segment_warning(name: str) -> QualityWarning:
    """Create the warning about a segment that matches no structure."""
    return QualityWarning(WarningCode.SEGMENT_IGNORED, f"The segment '{name}' is none of HeartFit's, and was left out.")


def apply_label_mapping(labels: np.ndarray, mapping: Mapping[int, int]) -> np.ndarray:
    """Return uint8 `labels` with each value replaced by its entry in `mapping`, or by 0 if it has none."""
    lookup_table = np.array([mapping.get(value, 0) for value in range(MAX_LABEL + 1)], np.uint8)
    return lookup_table[labels]


def reindex_labels(labels: np.ndarray, grid: Grid, target: Grid, source_name: str) -> np.ndarray:
    """Transfer labels, without interpolation, to a grid that differs only in extent, axis order or direction.

    Args:
        labels: uint8 labels of shape `grid.shape`.
        grid: Their grid.
        target: The grid of the result.
        source_name: The subject of the error message.

    Returns:
        uint8 labels of shape `target.shape`. They share memory with `labels` if the grids are the same.

    Raises:
        InputError: The voxel centers do not coincide, or a labeled voxel lies outside `target`.
    """
    mismatch_message = (
        f"{source_name} does not lie on the same voxels as the rest of the case. Save all on the image's grid."
    )
    reoriented = reorient_array(labels, grid, target.steps)
    if reoriented is None:
        raise InputError(mismatch_message)
    labels, grid = reoriented
    continuous_offset = target.to_index(grid.origin)
    offset = np.rint(continuous_offset).astype(int)
    drift_voxels = np.array(grid.shape) @ np.abs(grid.steps @ np.linalg.inv(target.steps) - np.eye(3))
    if not (drift_voxels + np.abs(continuous_offset - offset)).max() < GRID_TOLERANCE_VOXELS:
        raise InputError(mismatch_message)
    if grid.shape == target.shape and not offset.any():
        return np.ascontiguousarray(labels)

    target_labels = np.zeros(target.shape, np.uint8)
    source_indices = np.nonzero(labels)
    target_indices = np.transpose(source_indices) + offset
    if ((target_indices < 0) | (target_indices >= target.shape)).any():
        raise InputError(mismatch_message)
    target_labels[tuple(target_indices.T)] = labels[source_indices]
    return target_labels


def _read_stored_values(source: ImageSource) -> tuple[np.ndarray, Grid]:
    source_name = describe_source(source)
    with configure_itk_reading(source_name):
        values, grid = read_frames(source, None)
        if values.dtype.kind == "f" and not (np.isfinite(values) & (values == np.rint(values))).all():
            raise InputError(
                f"{source_name} holds values that are not whole numbers, so it is not a label map. "
                "Give the labels, and resample them with nearest-neighbor interpolation only."
            )
        return remove_shear(values, grid, 0, source_name)


def _convert_to_labels(values: np.ndarray, mapping: Mapping[int, int] | None, source_name: str) -> np.ndarray:
    if mapping is None:
        if values.min() < 0 or values.max() > MAX_LABEL:
            raise InputError(
                f"{source_name} holds values from {values.min():g} to {values.max():g}, but labels range from "
                f"0 to {MAX_LABEL}. Give a label map, or map its values to HeartFit's labels with `mapping`."
            )
        return values.astype(np.uint8, copy=False)
    labels = np.zeros(values.shape, np.uint8)
    for stored_value, label in mapping.items():
        labels[values == stored_value] = label
    return labels


def _read_label_file(source: ImageSource, mapping: Mapping[int, int] | None) -> _LabelFile:
    source_name = describe_source(source)
    values, grid = _read_stored_values(source)
    warnings: list[QualityWarning] = []
    is_segmentation = not isinstance(source, sitk.Image) and Path(source).name.lower().endswith(SEGMENTATION_SUFFIX)
    if is_segmentation and len(values) > 1:
        raise InputError(f"{source_name} holds layers of overlapping segments. Export one 3D label map.")
    if mapping is None and is_segmentation:
        segment_mapping, other_names = read_segment_mapping(Path(source))
        if segment_mapping:
            mapping = segment_mapping
            warnings += map(create_ignored_segment_warning, other_names.values())
    frames = _convert_to_labels(values, mapping, source_name)
    warnings += _check_label_values(frames, is_mapped=bool(mapping), source_name=source_name)
    _check_label_extent(frames, grid, source_name)
    if mapping:
        _check_unmapped_values(values, frames, grid, mapping, source_name)
    return _LabelFile(frames, grid, warnings)


def _check_label_extent(frames: np.ndarray, grid: Grid, source_name: str) -> None:
    box = compute_bounding_box(frames.max(axis=0)) or ()
    voxel_counts = [index_range.stop - index_range.start for index_range in box]
    check_extent(grid.spacing * voxel_counts, LABEL_EXTENT_RANGE_MM, grid, f"The heart in {source_name}")


def _check_unmapped_values(
    values: np.ndarray, frames: np.ndarray, grid: Grid, mapping: Mapping[int, int], source_name: str
) -> None:
    for frame_values, labels in zip(values, frames, strict=True):
        candidates = set(np.unique(frame_values[(labels == 0) & (frame_values != 0)]).tolist()) - set(mapping)
        if inside_values := find_values_inside_lv(frame_values, labels, grid, sorted(candidates)):
            raise InvalidOptionError(
                f"The value {inside_values[0]} of {source_name} lies inside the LV or its wall, and is no structure's, "
                "so volume or mass would be too small. With `mapping`, assign it to lv, lv_wall or background.",
                "mapping",
            )


def _check_label_values(frames: np.ndarray, is_mapped: bool, source_name: str) -> list[QualityWarning]:
    """Test whether the values are plausible as HeartFit's. If not, warn if they were mapped, and otherwise raise."""
    values = set(np.unique(frames[frames > 0]).tolist())
    if not values:
        raise InputError(f"{source_name} has no voxel of any heart structure. {_MAPPING_REMEDY}")
    has_cavity_and_wall = {LV.label, LV_WALL.label} <= values
    is_cavity_enclosed = has_cavity_and_wall and is_cavity_lined_by_wall(frames)
    are_values_known = values <= {structure.label for structure in STRUCTURES}
    if not is_mapped and not (is_cavity_enclosed and are_values_known):
        values_text = ", ".join(map(str, sorted(values))) if len(values) <= len(STRUCTURES) else f"1 to {max(values)}"
        raise InputError(
            f"{source_name} has the values {values_text}, which do not look like HeartFit's labels. {_MAPPING_REMEDY}"
        )
    return [_LOW_WALL_CONTACT_WARNING] if has_cavity_and_wall and not is_cavity_enclosed else []


def _build_enclosing_grid(grids: list[Grid]) -> Grid:
    """Extend the first grid to contain all. Slicer crops each segmentation that it saves to its own extent."""
    reference = grids[0]
    corners = np.vstack([grid.to_world(np.array([(0, 0, 0), np.subtract(grid.shape, 1)])) for grid in grids])
    if np.ptp(corners, axis=0).max() > sum(np.linalg.norm(grid.spacing * grid.shape) for grid in grids):
        raise InputError("The label maps do not overlap: their origins are far apart. Save all on the image's grid.")
    indices = np.rint(reference.to_index(corners)).astype(int)
    shape = tuple((np.ptp(indices, axis=0) + 1).tolist())
    return Grid(shape, reference.to_world(indices.min(axis=0)), reference.steps)

"""Results from label maps that were corrected or made elsewhere."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.errors import InputError
from heartfit.image.plausibility import check_spacing
from heartfit.image.scan import Scan
from heartfit.io.image_files.reader import ImageSource
from heartfit.io.images import is_oriented, read_scan
from heartfit.io.label_maps import read_label_maps
from heartfit.myocardium.label_pipeline import fit_medial_model_to_labels
from heartfit.myocardium.quality import check_label_map
from heartfit.options import PathName, Pipeline, ProgressCallback, ScanType, ignore_progress
from heartfit.parallel import limit_blas_threads
from heartfit.result.frame import Frame
from heartfit.result.partial_labels import withhold_partly_labeled
from heartfit.result.result import Result
from heartfit.result.surfaces import extract_frame_surfaces
from heartfit.structures import RV_WALL, SHORT_AXIS_STRUCTURES, STRUCTURES, get_structure
from heartfit.whole_heart.refit import fit_mesh_to_result

__all__ = ["from_labels"]


@limit_blas_threads()
def from_labels(
    *labels: ImageSource,
    mapping: Mapping[int, int] | None = None,
    image: ImageSource | Scan | None = None,
    series: str | None = None,
    confirm_spacing: bool = False,
    model: PathName | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Result:
    """Build a result from label maps, to measure and save. The labels stay as they are.

    A short-axis stack gets a medial model, for wall thickness; a whole heart gets the mesh.

    Args:
        labels: One 3D or 4D label map, or one per frame, such as ED and ES. Empty frames are skipped.
        mapping: Stored values to HeartFit's labels. Values that it omits are background, unless they lie inside
            the LV or its wall: map such a value explicitly, to 0 if it is background.
        image: The scan that was labeled, with as many frames, for the report and its header's metadata.
        series: Selects one of several stacks in a DICOM directory.
        confirm_spacing: Accepts a spacing of 1 mm in a header without an origin, which otherwise counts as lost.
        model: A directory made by `heartfit train myocardium`. If None, the shipped model.
        progress: Called with a line of text after each fit.
    """
    if not labels:
        raise InputError("`labels` is empty. Give at least one label map.")
    scan = None if image is None else read_scan(image, series, ScanType.STACK)
    result = _read_unfitted_result(labels, mapping, scan)
    oriented = scan.oriented if scan else is_oriented(result.grid)
    check_spacing(result.grid, oriented, confirm_spacing)
    result = fit_medial_model_to_labels(result, oriented, Path(model) if model else None, progress)
    frames = tuple(frame if frame.medial else _complete_unfitted_frame(frame, result) for frame in result.frames)
    result = replace(result, frames=frames)
    if not set(result.structures) <= set(SHORT_AXIS_STRUCTURES):
        result = fit_mesh_to_result(result)
    return result.with_scan(scan) if scan else result


def _read_unfitted_result(
    sources: tuple[ImageSource, ...], mapping: Mapping[int, int] | None, scan: Scan | None
) -> Result:
    label_maps, grid, label_warnings = read_label_maps(sources, mapping, scan.grid if scan else None)
    if scan and len(scan.voxels) != len(label_maps):
        raise InputError(f"`image` has {len(scan.voxels)} frames and the labels {len(label_maps)}. Give one for each.")
    unmeasured = {RV_WALL.label: UnmeasuredReason.ASSUMED_THICKNESS}
    frames = tuple(
        Frame(index, label_map, unmeasured=unmeasured) for index, label_map in enumerate(label_maps) if label_map.any()
    )
    label_values = np.flatnonzero(sum(frame.voxel_counts for frame in frames)).tolist()
    structures = tuple(map(get_structure, label_values))
    frames = withhold_partly_labeled(frames, grid, structures)
    warnings = [*(scan.warnings if scan else ()), *label_warnings]
    for structure in STRUCTURES:
        if structure.label in (mapping or {}).values() and structure not in structures:
            text = f"No voxel has the value given for the {structure.name}."
            warnings.append(QualityWarning(WarningCode.EMPTY_STRUCTURE, text, structure.label))
    return Result(
        grid=grid, frames=frames, structures=structures, pipeline=Pipeline.LABELS, scan_warnings=tuple(warnings)
    )


def _complete_unfitted_frame(frame: Frame, result: Result) -> Frame:
    """Add surfaces and warnings to a frame without a medial model."""
    unlabeled = {
        structure.label: UnmeasuredReason.UNLABELED
        for structure in result.structures
        if not frame.voxel_counts[structure.label]
    }
    return replace(
        frame,
        surfaces=extract_frame_surfaces(frame, result),
        warnings=check_label_map(frame, result.structures, result.grid),
        unmeasured={**frame.unmeasured, **unlabeled},
    )

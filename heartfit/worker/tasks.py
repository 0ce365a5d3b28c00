"""The functions that the worker runs, one per `Task`.

Arguments and return values are those that `heartfit.io.serialization` supports. The server passes `scan` from the
request's image, and `progress`. Results are sent without their scan, which both processes already have. It is
not attached with `Result.with_scan`, which would restore the header's details that the user has cleared.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.api import cohort, editing, long_axis, printing, relabeling, reslicing, results, segmentation
from heartfit.geometry.mesh import Mesh
from heartfit.image.cine import select_display_cines
from heartfit.image.scan import Scan
from heartfit.io.datasets.training_export import write_training_case
from heartfit.io.dicom.source import read_identity
from heartfit.io.image_files.voxels import is_int16_representable
from heartfit.io.images import create_scan, read_scan
from heartfit.io.results.exports import check_surface_file
from heartfit.myocardium.landmarks.from_labels import derive_landmarks
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.phantom import generate_phantom
from heartfit.myocardium.refit import refit_with_corrections, update_other_frames
from heartfit.options import PathName, ProgressCallback, ScanType, SegmentationOptions
from heartfit.parallel import limit_blas_threads
from heartfit.report import report
from heartfit.report.cohort_table import CohortEntry
from heartfit.result.corrections import Corrections
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.whole_heart.phantom import generate_heart_phantom
from heartfit.worker.dicom_files import DicomLocation, open_dicom_location
from heartfit.worker.protocol import ImagePayload, Task

# The result directory, ID and status of a case.
type CohortCase = tuple[str, str, str]


def build_scan(image: ImagePayload) -> Scan:
    """Validate an image from the scene as a file is validated, and add the data of its own file's header."""
    scan = create_scan(image.frames, image.grid)
    if image.metadata is not None:
        warnings = tuple(dict.fromkeys((*image.metadata.warnings, *scan.warnings)))
        scan = replace(image.metadata, voxels=scan.voxels, grid=scan.grid, warnings=warnings)
    frame_times_ms = scan.frame_times_ms or image.frame_times_ms
    if frame_times_ms is not None and len(frame_times_ms) != len(image.frames):
        frame_times_ms = None
    return replace(scan, frame_times_ms=frame_times_ms)


def read_scans(path: PathName, series: str | None, scan_type: ScanType | None) -> list[Scan]:
    """Return the scan at `path`, followed by the long-axis cines to display, which have its frame count."""
    scan = _downcast_voxels(read_scan(path, series, scan_type))
    return [scan, *select_display_cines(scan)]


def read_study_files(path: tuple[Path, ...], series: str | None, scan_type: ScanType | None) -> list[Scan]:
    """Return what `read_scans` does for a directory with the DICOM files in `path`."""
    with open_dicom_location(path) as directory:
        return read_scans(directory, series, scan_type)


def propose_landmarks(scan: Scan, frame_index: int, model_directory: PathName | None) -> np.ndarray:
    """Return the (6, 3) detected landmarks of one frame, in LPS mm."""
    return segmentation.propose_landmarks(scan, frame_index, model_directory)


def segment_scan(scan: Scan, options: SegmentationOptions, progress: ProgressCallback) -> Result:
    """Run the pipeline that the type of `options` selects."""
    return replace(segmentation.segment_scan(scan, options, progress), scan=None)


@limit_blas_threads()
def apply_corrections(
    scan: Scan, result: Result, frame_index: int, corrections: Corrections, model_directory: PathName | None
) -> Frame:
    """Return one short-axis frame under `corrections`. `carry_corrections` then updates the others."""
    directory = Path(model_directory) if model_directory else None
    return refit_with_corrections(result, scan, frame_index, corrections, directory).frame(frame_index)


@limit_blas_threads()
def carry_corrections(result: Result, model_directory: PathName | None) -> list[Frame]:
    """Return the short-axis frames that change when they follow the bases and pins of the others."""
    updated = update_other_frames(result, Path(model_directory) if model_directory else None)
    return [frame for frame in updated.frames if frame not in result.frames]


def apply_hinges(
    scan: Scan,
    result: Result,
    view: str,
    points: np.ndarray | None,
    frame: int,
    valve: str,
    model_directory: PathName | None,
) -> Result:
    """Return a short-axis result with a user's valve hinges, as `heartfit.with_hinges` describes them.

    A new tricuspid plane needs `scan`, in which the RV's outflow tract is found.
    """
    corrected = long_axis.with_hinges(replace(result, scan=scan), view, points, frame, valve, model_directory)
    return replace(corrected, scan=None)


def refit_outdated_frames(
    result: Result,
    progress: ProgressCallback,
    model_directory: PathName | None = None,
    mesh_model_directory: PathName | None = None,
) -> list[Frame]:
    """Return the frames whose labels were edited, each refitted to its labels."""
    frames = []
    for frame in result.frames:
        if frame.outdated:
            progress(f"Refitting frame {frame.index}")
            refitted = editing.refit_to_labels(result, frame.index, frame.labels, model_directory, mesh_model_directory)
            frames.append(refitted.frame(frame.index))
    return frames


def relabel_chamber(
    result: Result, point: np.ndarray, structure_key: str, frame_index: int, mesh_model_directory: PathName | None
) -> Result:
    """Return a whole-heart result in which the cavity at a (3,) LPS `point` has the label of `structure_key`."""
    return relabeling.relabel_chamber(result, point, structure_key, frame=frame_index, mesh_model=mesh_model_directory)


def measure_wall_thickness(result: Result, progress: ProgressCallback) -> Result:
    """Return a whole-heart result with its LV wall thickness."""
    return editing.with_wall_thickness(result, progress=progress)


def load_result(directory: PathName) -> Result:
    """Return a stored result, with its scan if the directory has one."""
    result = results.load(directory)
    return result if result.scan is None else replace(result, scan=_downcast_voxels(result.scan))


def save_result(
    scan: Scan,
    result: Result,
    directory: PathName,
    overwrite: bool,
    formats: Collection[str] = (),
    dicom: DicomLocation | None = None,
    series: str | None = None,
    identity: bool = False,
) -> None:
    """Write a result directory, with the exports `formats`. The DICOM formats and `identity` need `dicom`."""
    with nullcontext() if dicom is None else open_dicom_location(dicom) as dicom_path:
        results.save(
            replace(result, scan=scan),
            directory,
            replace=overwrite,
            export=formats,
            dicom=dicom_path,
            series=series,
            identity=identity,
        )


def build_cast(result: Result, frame_index: int | None = None, **options: Any) -> tuple[Mesh, tuple[str, ...]]:
    """Return the mesh and the warnings of a printable model. `options` are keywords of `heartfit.cast`."""
    cast = printing.cast(result, frame=frame_index, **options)
    return cast.mesh, cast.warnings


def save_cast(
    result: Result, path: PathName, overwrite: bool, frame_index: int | None = None, **options: Any
) -> tuple[str, ...]:
    """Write the model of `build_cast`, and return its warnings."""
    check_surface_file(Path(path), overwrite)
    cast = printing.cast(result, frame=frame_index, **options)
    cast.save(path, replace=overwrite)
    return cast.warnings


def save_planes(scan: Scan, result: Result, directory: PathName, frame_index: int | None) -> None:
    """Write the scan and the labels, resliced in the cardiac planes."""
    reslicing.save_planes(replace(result, scan=scan), directory, frame=frame_index)


def list_cohort_cases(cohort_directory: PathName) -> list[CohortCase]:
    """Return the cases that have a result, those most in need of review first."""
    return _select_reviewable_cases(cohort.cases(cohort_directory))


def save_cohort_case(scan: Scan, result: Result, directory: PathName, cohort_directory: PathName) -> list[CohortCase]:
    """Overwrite a case's result, rebuild the cohort's table, and return the cases as `list_cohort_cases` does."""
    save_result(scan, result, directory, overwrite=True)
    return _select_reviewable_cases(cohort.rebuild(cohort_directory))


def render_report(scan: Scan, result: Result, dicom: DicomLocation | None = None, series: str | None = None) -> str:
    """Return the report as HTML. If the scan's `dicom` images are given, it names their patient."""
    identity = None
    if dicom is not None:
        with open_dicom_location(dicom) as dicom_path:
            identity = read_identity(result, dicom_path, series)
    return report.render_report(replace(result, scan=scan), identity)


def add_training_case(scan: Scan, result: Result, frame_index: int, directory: PathName) -> str:
    """Add one frame to a directory of labeled cases, and return the new case's name."""
    frame = result.frame(frame_index)
    landmarks = None
    if result.landmarks is not None and isinstance(frame.state, MedialFitState):
        # `result.landmarks` may belong to another frame.
        _, anterior, _ = frame.state.parameters.axes
        landmarks = derive_landmarks(frame.labels, result.grid, frame.state.parameters.slice_axis, anterior)
    return write_training_case(Path(directory), scan, result, frame_index, landmarks)


def generate_short_axis_sample() -> dict[str, object]:
    """Return the "scan" of a synthetic short-axis stack, with its reference "labels" and "landmarks"."""
    phantom = generate_phantom(MedialModel.load().priors)
    scan = create_scan([phantom.voxels], phantom.grid)
    return {"scan": scan, "labels": phantom.labels, "landmarks": phantom.landmarks}


def generate_whole_heart_sample() -> dict[str, object]:
    """Return the "scan" of a synthetic whole heart, with its reference "labels"."""
    phantom = generate_heart_phantom()
    return {"scan": create_scan([phantom.voxels], phantom.grid), "labels": phantom.labels}


def _downcast_voxels(scan: Scan) -> Scan:
    """Convert the voxels to int16 if that is lossless, which halves the memory and the transfer time."""
    scan = replace(scan, long_axis_cines=tuple(map(_downcast_voxels, scan.long_axis_cines)))
    return replace(scan, voxels=scan.voxels.astype(np.int16)) if is_int16_representable(scan.voxels) else scan


def _select_reviewable_cases(entries: Iterable[CohortEntry]) -> list[CohortCase]:
    return [(str(entry.directory), entry.id, str(entry.status)) for entry in entries if entry.columns]


@dataclass(frozen=True)
class TaskHandler:
    """How the server runs a task.

    Attributes:
        function: Called with the request's arguments as keywords.
        reports_progress: Whether `function` takes `progress`.
        writes_files: Whether the task is completed even if it is canceled, so that it leaves no partial output.
    """

    function: Callable[..., object]
    reports_progress: bool = False
    writes_files: bool = False


TASK_HANDLERS = {
    Task.READ_SCANS: TaskHandler(read_scans),
    Task.READ_STUDY_FILES: TaskHandler(read_study_files, writes_files=True),
    Task.PROPOSE_LANDMARKS: TaskHandler(propose_landmarks),
    Task.SEGMENT_SCAN: TaskHandler(segment_scan, reports_progress=True),
    Task.APPLY_CORRECTIONS: TaskHandler(apply_corrections),
    Task.CARRY_CORRECTIONS: TaskHandler(carry_corrections),
    Task.APPLY_HINGES: TaskHandler(apply_hinges),
    Task.REFIT_OUTDATED_FRAMES: TaskHandler(refit_outdated_frames, reports_progress=True),
    Task.RELABEL_CHAMBER: TaskHandler(relabel_chamber),
    Task.MEASURE_WALL_THICKNESS: TaskHandler(measure_wall_thickness, reports_progress=True),
    Task.LOAD_RESULT: TaskHandler(load_result),
    Task.SAVE_RESULT: TaskHandler(save_result, writes_files=True),
    Task.BUILD_CAST: TaskHandler(build_cast),
    Task.SAVE_CAST: TaskHandler(save_cast, writes_files=True),
    Task.SAVE_PLANES: TaskHandler(save_planes, writes_files=True),
    Task.LIST_COHORT_CASES: TaskHandler(list_cohort_cases),
    Task.SAVE_COHORT_CASE: TaskHandler(save_cohort_case, writes_files=True),
    Task.RENDER_REPORT: TaskHandler(render_report, writes_files=True),
    Task.ADD_TRAINING_CASE: TaskHandler(add_training_case, writes_files=True),
    Task.GENERATE_SHORT_AXIS_SAMPLE: TaskHandler(generate_short_axis_sample),
    Task.GENERATE_WHOLE_HEART_SAMPLE: TaskHandler(generate_whole_heart_sample),
}

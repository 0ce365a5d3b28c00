"""Statistical shape analysis of a cohort."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from heartfit.api.cohort import read_entries
from heartfit.api.results import load
from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.geometry.mesh import Mesh
from heartfit.io.atomic import check_directory_empty, create_directory_atomically
from heartfit.io.filenames import CASES_DIRECTORY, COHORT_INDEX_FILENAME
from heartfit.io.formats import write_arrays, write_csv
from heartfit.io.meshes import write_heart_mesh
from heartfit.measurement.phases import find_ed_and_es
from heartfit.measurement.shape import extract_shape
from heartfit.measurement.shape_analysis import ShapeAnalysis, analyze_points
from heartfit.measurement.volumes import find_unmeasured_reason
from heartfit.options import PathName, Pipeline, ShapePhases, parse_choice
from heartfit.parallel import limit_blas_threads
from heartfit.report.cohort_shapes import render_shapes_page
from heartfit.report.cohort_table import CohortEntry, build_list_cells
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import CHAMBERS, LV_WALL

__all__ = ["analyze_shapes"]

MIN_CASE_COUNT = 3
# The modes that the mean's files also hold as point arrays.
MAX_POINT_ARRAY_MODE_COUNT = 10


@dataclass(frozen=True, eq=False)
class CohortShapes:
    """The outcome of `analyze_shapes`.

    Attributes:
        case_ids: The IDs of the analyzed studies, in the order of the arrays of `analysis`.
        phase_names: "ed" and "es", or the one of them that was analyzed. A single frame counts as "ed".
        analysis: The aligned shapes, their mean, the modes and the scores.
        excluded_causes: Why each other study of the cohort was left out, by ID.
    """

    case_ids: tuple[str, ...]
    phase_names: tuple[str, ...]
    analysis: ShapeAnalysis
    excluded_causes: dict[str, str]


@dataclass(frozen=True, eq=False)
class _Case:
    """`shapes` has a shape, or the cause of its absence, by phase name."""

    entry: CohortEntry
    pipeline: Pipeline
    shapes: dict[str, HeartMesh | str]


@limit_blas_threads()
def analyze_shapes(
    cohort: PathName,
    out: PathName,
    *,
    phases: str | None = None,
    pipeline: str | None = None,
    normalize_size: bool = False,
    group: str | None = None,
) -> CohortShapes:
    """Align the shapes of a cohort, and write their mean, modes, scores and a page of pictures.

    Args:
        cohort: A directory made by `heartfit batch`.
        out: A new or empty directory.
        phases: "ed", "es" or "both". If None, both where every study has more than one frame, and otherwise ED.
        pipeline: "myocardium" or "whole-heart", for a cohort that has results of both.
        normalize_size: Scales every heart to the mean size, so that the modes describe shape alone.
        group: The column of the study list that colors the plot of scores. If None, "group" if there is one.
    """
    chosen_phases = parse_choice("phases", phases, ShapePhases) if phases else None
    chosen_pipeline = parse_choice("pipeline", pipeline, Pipeline) if pipeline else None
    check_directory_empty(Path(out))
    entries = read_entries(Path(cohort))
    group_title = _find_group_title(entries, group)
    causes = {entry.id: entry.error or "It has no result." for entry in entries if not entry.has_result}
    cases = _select_pipeline(_read_cases(entries), chosen_pipeline, causes)
    has_both = all("es" in case.shapes for case in cases)
    phase_names = (chosen_phases or (ShapePhases.BOTH if has_both else ShapePhases.ED)).phase_names
    shapes_by_id = _select_shapes(cases, phase_names, causes)
    if len(shapes_by_id) < MIN_CASE_COUNT:
        examples = " ".join(f"{study_id}: {cause}" for study_id, cause in list(causes.items())[:3])
        raise InputError(
            f"'{cohort}' has {len(shapes_by_id)} usable shapes, and at least {MIN_CASE_COUNT} are needed. {examples}"
        )
    points = np.array([[shape.mesh.points for shape in shapes] for shapes in shapes_by_id.values()])
    outcome = CohortShapes(tuple(shapes_by_id), phase_names, analyze_points(points, normalize_size), causes)
    included_entries = [entry for entry in entries if entry.id in shapes_by_id]
    template = next(iter(shapes_by_id.values()))[0]
    with create_directory_atomically(Path(out)) as directory:
        _write_analysis(directory, outcome, included_entries, template)
        page = render_shapes_page(outcome.analysis, template, phase_names, included_entries, causes, group_title)
        (directory / COHORT_INDEX_FILENAME).write_text(page, encoding="utf-8", errors="replace")
    return outcome


def _find_group_title(entries: Sequence[CohortEntry], group: str | None) -> str | None:
    titles = {title.casefold(): title for entry in entries for title in entry.list_columns}
    if group and group.casefold() not in titles:
        available = ", ".join(titles.values()) or "none"
        raise InvalidOptionError(f"`group='{group}'` is no column of the study list, which has: {available}.", "group")
    return titles.get((group or "group").casefold())


def _read_cases(entries: Sequence[CohortEntry]) -> list[_Case]:
    cases = []
    for entry in entries:
        if entry.has_result:
            result = load(entry.directory)
            frames = find_ed_and_es(result) if result.phases else result.frames
            shapes = {name: _find_shape(result, frame) for name, frame in zip(("ed", "es"), frames, strict=False)}
            pipeline = Pipeline.WHOLE_HEART if result.landmarks is None else Pipeline.MYOCARDIUM
            cases.append(_Case(entry, pipeline, shapes))
    return cases


def _find_shape(result: Result, frame: Frame | None) -> HeartMesh | str:
    """Return the frame's shape or, if it is no measurement, the cause."""
    if frame is None:
        return "The cine does not determine the phase."
    for structure in (*CHAMBERS, LV_WALL):
        if structure in result.structures and (reason := find_unmeasured_reason(result, frame, structure)):
            return f"Not measured: {structure.name}; {reason.description}."
    if frame.outdated:
        return "Its labels were edited. Refit it."
    return extract_shape(frame) or "It has no mesh."


def _select_pipeline(cases: list[_Case], pipeline: Pipeline | None, causes: dict[str, str]) -> list[_Case]:
    """Return the cases of one pipeline, and add the others to `causes`."""
    if pipeline is None and len({case.pipeline for case in cases}) > 1:
        message = "The cohort has short-axis and whole-heart results, whose meshes differ. Choose one with `pipeline`."
        raise InvalidOptionError(message, "pipeline")
    for case in cases:
        if pipeline not in (None, case.pipeline):
            causes[case.entry.id] = f"It is a {case.pipeline} result."
    return [case for case in cases if case.entry.id not in causes]


def _select_shapes(
    cases: Sequence[_Case], phase_names: Sequence[str], causes: dict[str, str]
) -> dict[str, list[HeartMesh]]:
    """Return, by ID, the shapes of the cases that have all phases and the usual mesh. Add the others to `causes`."""
    shapes_by_id = {}
    for case in cases:
        items = [case.shapes.get(name, "It has only one frame.") for name in phase_names]
        if cause := next((item for item in items if isinstance(item, str)), None):
            causes[case.entry.id] = cause
        else:
            shapes_by_id[case.entry.id] = [item for item in items if isinstance(item, HeartMesh)]
    topologies = {study_id: shapes[0].mesh.triangles.astype(int).tobytes() for study_id, shapes in shapes_by_id.items()}
    counts = Counter(topologies.values())
    for study_id, topology in topologies.items():
        if topology != counts.most_common(1)[0][0]:
            causes[study_id] = "Its mesh is that of another model."
            del shapes_by_id[study_id]
    return shapes_by_id


def _write_analysis(
    directory: Path, outcome: CohortShapes, entries: Sequence[CohortEntry], template: HeartMesh
) -> None:
    analysis = outcome.analysis
    mode_names = [f"mode_{number:02d}" for number in range(1, len(analysis.modes) + 1)]
    triangles = template.mesh.triangles
    (directory / CASES_DIRECTORY).mkdir()
    for phase_index, phase_name in enumerate(outcome.phase_names):
        modes = analysis.modes[:MAX_POINT_ARRAY_MODE_COUNT, phase_index].astype(np.float32)
        mean = replace(template, mesh=Mesh(analysis.mean[phase_index], triangles))
        write_heart_mesh(directory / f"mean_{phase_name}.vtp", mean, dict(zip(mode_names, modes, strict=False)))
        for entry, points in zip(entries, analysis.aligned_points[:, phase_index], strict=True):
            path = directory / CASES_DIRECTORY / f"{entry.directory.name}_{phase_name}.vtp"
            write_heart_mesh(path, replace(template, mesh=Mesh(points, triangles)))
    arrays = {"mean": analysis.mean, "modes": analysis.modes.astype(np.float32), "triangles": triangles}
    write_arrays(
        directory / "modes.npz", {**arrays, "face_labels": template.face_labels, "phases": outcome.phase_names}
    )

    percents = 100 * analysis.variance_fractions
    mode_rows = [
        {"mode": name, "variance_percent": round(percent, 3), "cumulative_percent": round(cumulative, 3)}
        for name, percent, cumulative in zip(mode_names, percents.tolist(), percents.cumsum().tolist(), strict=True)
    ]
    write_csv(directory / "modes.csv", mode_rows)
    list_cells = build_list_cells(entries, reserved_titles=("id", *mode_names))
    score_rows = [
        {"id": entry.id, **cells, **dict(zip(mode_names, scores.round(4).tolist(), strict=True))}
        for entry, cells, scores in zip(entries, list_cells, analysis.scores, strict=True)
    ]
    write_csv(directory / "scores.csv", score_rows)

"""Scores whole-heart segmentation against labeled cases."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from heartfit.errors import InputError, InvalidOptionError, NoHeartError
from heartfit.geometry.label_surface import extract_label_surfaces
from heartfit.geometry.metrics import compute_mesh_distances, compute_overlap
from heartfit.image.modality import restore_hounsfield_units
from heartfit.image.volume import Volume
from heartfit.io.datasets.hvsmr import HVSMR_MAPPING
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.io.images import read_scan
from heartfit.options import ProgressCallback, WholeHeartOptions
from heartfit.result.metadata import ModelIdentity
from heartfit.structures import AORTA, APPENDAGE, LA, LV, RA, RV, TRUNK, VEINS, Structure, get_structure
from heartfit.training.evaluation import ScoreRow, score_cases, summarize_rows
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles
from heartfit.training.whole_heart.atlas.matching import remap_labels
from heartfit.training.whole_heart.datasets import TO_HVSMR_LABELS
from heartfit.whole_heart.atlas.cases import LoadedCase, get_common_modality, load_case
from heartfit.whole_heart.atlas.model import (
    WholeHeartModel,
    build_atlas_pool,
    load_atlas_model,
    load_shipped_atlas_model,
)
from heartfit.whole_heart.pipeline import segment_frame

HVSMR_SCORED_STRUCTURES = (LV, RV, LA, RA, AORTA, TRUNK)
VEIN_STUMP_MM = 10.0
SURFACE_ERROR_COLUMNS = ("mean_mm", "p95_mm")
SUMMARY_COLUMNS = ("dice", *SURFACE_ERROR_COLUMNS, "seconds")


def evaluate_whole_heart(
    cases: Sequence[LabeledCase],
    options: WholeHeartOptions,
    progress: ProgressCallback,
    *,
    leave_one_out: bool = False,
    process_count: int | None = 1,
) -> list[ScoreRow]:
    """Segment each case and compare the result with its labels.

    A case in which no heart is found has a Dice of 0. Any other error ends the run.

    Args:
        cases: Those without an image are skipped.
        options: The pipeline's options. Without `options.model`, the shipped model is scored.
        progress: Called after each case.
        leave_one_out: Segment each case with all other cases as its pool of atlases.
        process_count: As in `score_cases`. The pipeline uses all cores itself, so more than one process
            inflates the "seconds" column.

    Returns:
        One row per case and structure: "case", "structure", the scores of `score_labels`, "match" (the atlas's
        similarity), "seconds" and "note" (the warnings).
    """
    cases = [case for case in cases if case.image_path]
    if leave_one_out and options.model:
        message = f"`leave_one_out` takes its atlases from the cases. Omit `model='{options.model}'`."
        raise InvalidOptionError(message, "model")
    if leave_one_out and len(cases) < 2:
        raise InputError(f"`leave_one_out` needs at least 2 cases, got {len(cases)}. Add cases, or give a `model`.")
    # Loading every case first reports an unreadable one before any segmentation.
    loaded_cases = [load_case(case) for case in cases]
    model = None
    if options.model:
        model = load_atlas_model(options.model)
    elif not leave_one_out:
        model = load_shipped_atlas_model(get_common_modality(loaded_cases))
    jobs = []
    for case, loaded_case in zip(cases, loaded_cases, strict=True):
        pool_cases = [other for other in loaded_cases if other is not loaded_case] if leave_one_out else []
        jobs.append(_ScoringJob(case, loaded_case, model, pool_cases))
    return score_cases(partial(_score_case, options), jobs, process_count, progress)


def summarize_whole_heart_scores(rows: Sequence[ScoreRow]) -> list[ScoreRow]:
    """Return the mean scores of each structure, and a last row "mean" over all structures."""
    pooled_rows = [{**row, "structure": "mean"} for row in rows]
    return summarize_rows([*rows, *pooled_rows], ["structure"], SUMMARY_COLUMNS)


def score_labels(
    prediction: Volume, reference: Volume, is_hvsmr: bool, with_surface_errors: bool = True
) -> dict[str, dict[str, float]]:
    """Compare two label maps on one grid, after merging the structures that the reference does not distinguish.

    Args:
        prediction: HeartFit's labels.
        reference: If it has only the left atrium, `mask_atrium_with_vein_stumps` defines the predicted atrium.
        is_hvsmr: Whether the reference follows HVSMR's conventions.
        with_surface_errors: If False, the surface errors are NaN.

    Returns:
        "dice", "mean_mm" and "p95_mm" by structure key, for the structures of the reference. The surface errors
        of a structure that the prediction lacks are NaN.
    """
    structures = [get_structure(label) for label in np.unique(reference.values[reference.values > 0]).tolist()]
    if is_hvsmr:
        prediction = close_ventricles(remap_labels(prediction, TO_HVSMR_LABELS))
        reference = close_ventricles(reference)
        structures = [structure for structure in structures if structure in HVSMR_SCORED_STRUCTURES]
    elif structures == [LA]:
        prediction = replace(
            prediction, values=np.where(mask_atrium_with_vein_stumps(prediction), np.uint8(LA.label), 0)
        )
    errors = _compute_surface_errors(prediction, reference, structures) if with_surface_errors else {}
    return {
        structure.key: {
            "dice": compute_overlap(prediction.values, reference.values, [structure.label])["dice"],
            **{column: errors.get(structure.key, {}).get(column, np.nan) for column in SURFACE_ERROR_COLUMNS},
        }
        for structure in structures
    }


def mask_atrium_with_vein_stumps(labels: Volume) -> np.ndarray:
    """Return the left atrium as atrium-only data sets define it: with appendage and `VEIN_STUMP_MM` of each vein."""
    atrium = np.isin(labels.values, (LA.label, APPENDAGE.label))
    for box in ndimage.find_objects((atrium | (labels.values == VEINS.label)).view(np.uint8)):
        is_near_atrium = ndimage.distance_transform_edt(~atrium[box], labels.grid.spacing) <= VEIN_STUMP_MM
        atrium[box] |= is_near_atrium & (labels.values[box] == VEINS.label)
    return atrium


@dataclass(frozen=True, eq=False)
class _ScoringJob:
    """A case, and either the model that segments it or the cases that form its pool of atlases."""

    case: LabeledCase
    loaded_case: LoadedCase
    model: WholeHeartModel | None
    pool_cases: Sequence[LoadedCase]


def _score_case(options: WholeHeartOptions, job: _ScoringJob) -> list[ScoreRow]:
    name = job.case.name
    reference = job.loaded_case.labels
    model = job.model or WholeHeartModel(ModelIdentity("the other cases", "", ""), *build_atlas_pool(job.pool_cases))
    if model.modality != job.loaded_case.modality:
        raise InputError(
            f"Case {name} has modality '{job.loaded_case.modality}', but the model has '{model.modality}'. "
            "Score CT and MRI separately."
        )
    start_time = time.perf_counter()
    try:
        scan = restore_hounsfield_units(read_scan(str(job.case.image_path)))
        result = segment_frame(scan, 0, model, options)
    except NoHeartError as error:
        labels = np.zeros_like(reference.values)
        similarity = 0.0
        note = str(error)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    else:
        (frame,) = result.frames
        match = frame.whole_heart_state.match
        labels = frame.labels
        similarity = match.similarity if match else 0.0
        note = " ".join(warning.text for warning in frame.warnings)
    metadata = {"match": similarity, "seconds": time.perf_counter() - start_time, "note": note}
    scores = score_labels(replace(reference, values=labels), reference, job.case.mapping == HVSMR_MAPPING)
    return [{"case": name, "structure": key, **values, **metadata} for key, values in scores.items()]


def _compute_surface_errors(
    prediction: Volume, reference: Volume, structures: Sequence[Structure]
) -> dict[str, dict[str, float]]:
    predicted_surfaces = extract_label_surfaces(prediction.values, prediction.grid, structures)
    reference_surfaces = extract_label_surfaces(reference.values, reference.grid, structures)
    return {key: compute_mesh_distances(mesh, reference_surfaces[key]) for key, mesh in predicted_surfaces.items()}

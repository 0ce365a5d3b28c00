"""Scores a short-axis model against labeled cases."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from heartfit.api.segmentation import segment_scan
from heartfit.errors import InputError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.metrics import compute_overlap, compute_surface_errors
from heartfit.image.scan import Scan
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.measurement.volumes import compute_volume_ml
from heartfit.myocardium.fitting.label_fit import fit_labels
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.pipeline import resolve_method
from heartfit.options import MyocardiumOptions, Pipeline, ProgressCallback
from heartfit.structures import LV, LV_WALL, SHORT_AXIS_MEASURED_STRUCTURES
from heartfit.training.evaluation import ScoreRow, compute_mean, score_cases, summarize_rows
from heartfit.training.myocardium.cases import LoadedCase, load_case

logger = logging.getLogger(__name__)

# Values and columns of the CSV files, whose spelling is fixed.
ALL_COHORTS = "all"
EPICARDIUM_KEY = "lv_epicardium"
ALL_STRUCTURES_KEY = "generalised"
SCORE_COLUMNS = ("dice", "jaccard", "mean_mm", "p95_mm", "max_mm", "end_slices", "volume_error_ml")
SCORE_DECIMALS = 4


@dataclass(frozen=True)
class EvaluationConfig:
    """What is evaluated.

    Attributes:
        model: A model directory. If None, the shipped model.
        method: A `MyocardiumMethod`, or "labels" to fit the model to the reference, which bounds its accuracy.
        noise_mm: Standard deviation of the noise on the reference landmarks. If None, the landmarks are detected.
        seed: Selects that noise.
        thickness_prior: A `ThicknessPriorType`. If None, the default.
        base: A `BaseConvention`. If None, the default, which for a single frame is whole slices.
    """

    model: Path | None = None
    method: str | None = None
    noise_mm: float | None = 2.0
    seed: int = 0
    thickness_prior: str | None = None
    base: str | None = None

    @property
    def fits_reference(self) -> bool:
        """Whether the model is fitted to the reference labels instead of the image."""
        return self.method == Pipeline.LABELS

    def build_options(self) -> MyocardiumOptions:
        """Return the validated pipeline options, without landmarks."""
        method = None if self.fits_reference else self.method
        return MyocardiumOptions.parse(
            model=self.model, method=method, thickness_prior=self.thickness_prior, base=self.base
        )


def evaluate_cases(
    cases: Sequence[LabeledCase], config: EvaluationConfig, process_count: int | None, progress: ProgressCallback
) -> list[ScoreRow]:
    """Return the rows of `score_case` for all cases, using `process_count` processes; if None, one per core."""
    # Invalid options must raise here. Within a case, they would be scored as a failed fit.
    options = config.build_options()
    resolve_method(options.method, MedialModel.load(options.model))
    return score_cases(partial(score_case, config), cases, process_count, progress)


def summarize_scores(rows: Sequence[ScoreRow]) -> list[ScoreRow]:
    """Average the scores by cohort, phase and structure. The first cohort, "all", contains every case."""
    pooled_rows = [{**row, "cohort": ALL_COHORTS} for row in rows]
    cohort_rows = [row for row in rows if row["cohort"]]
    summary = summarize_rows(pooled_rows + cohort_rows, ("cohort", "phase", "structure"), SCORE_COLUMNS, SCORE_DECIMALS)
    return sorted(summary, key=lambda row: (row["cohort"] != ALL_COHORTS, row["cohort"], row["phase"]))


def perturb_landmarks(case: LoadedCase, name: str, noise_mm: float, seed: int) -> np.ndarray:
    """Add in-plane Gaussian noise to a case's (6, 3) landmarks. The noise depends only on `name` and `seed`."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    in_plane_axes = HeartCoordinateSystem.from_landmarks(case.grid, case.landmarks).axes[:2]
    return case.landmarks + rng.normal(0, noise_mm, (len(case.landmarks), 2)) @ in_plane_axes


def score_case(config: EvaluationConfig, case: LabeledCase) -> list[ScoreRow]:
    """Return a row for each structure, one for the LV epicardium, and one for all structures together.

    A failed fit is scored as an empty label map, so its Dice is 0.
    """
    loaded_case = load_case(case)
    try:
        prediction, note = _predict_labels(config, loaded_case, case.name)
    except InputError as error:
        logger.info("A fit failed: %s", error)
        prediction = np.zeros_like(loaded_case.labels)
        note = f"Failed: {error}"
    return [
        {
            "case": case.name,
            "cohort": case.cohort,
            "phase": case.phase,
            "structure": structure_key,
            **{column: compute_mean([scores.get(column)], SCORE_DECIMALS) for column in SCORE_COLUMNS},
            "note": note,
        }
        for structure_key, scores in _compute_scores(prediction, loaded_case).items()
    ]


def _predict_labels(config: EvaluationConfig, case: LoadedCase, name: str) -> tuple[np.ndarray, str]:
    """Return the label map, and the text of its warnings."""
    options = config.build_options()
    landmarks = None if config.noise_mm is None else perturb_landmarks(case, name, config.noise_mm, config.seed)
    if config.fits_reference:
        landmarks = case.landmarks if landmarks is None else landmarks
        priors = MedialModel.load(options.model).with_thickness_prior(options.thickness_prior).priors
        coordinate_system = HeartCoordinateSystem.from_landmarks(case.grid, landmarks)
        return fit_labels(case.labels, coordinate_system, landmarks, priors).compute_labels(), ""
    if landmarks is not None:
        options = replace(options, landmarks=tuple(landmarks))
    result = segment_scan(Scan(case.voxels[None], case.grid, case.oriented), options)
    return result.frames[0].labels, " ".join(result.warnings)


def _compute_scores(labels: np.ndarray, case: LoadedCase) -> dict[str, dict[str, float]]:
    """Return the scores by structure key and column."""
    grid = case.grid
    coordinate_system = HeartCoordinateSystem.from_landmarks(grid, case.landmarks)
    prediction = coordinate_system.get_slices(labels)
    reference = coordinate_system.get_slices(case.labels)
    spacing_mm = np.array([coordinate_system.slice_spacing_mm, *np.delete(grid.spacing, coordinate_system.slice_axis)])
    scores = {}
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        volume_error_ml = compute_volume_ml(prediction, grid, structure) - compute_volume_ml(reference, grid, structure)
        scores[structure.key] = {
            **compute_overlap(prediction, reference, [structure.label]),
            **compute_surface_errors(prediction == structure.label, reference == structure.label, spacing_mm),
            "volume_error_ml": volume_error_ml,
        }
    epicardial_labels = [LV.label, LV_WALL.label]
    scores[EPICARDIUM_KEY] = compute_surface_errors(
        np.isin(prediction, epicardial_labels), np.isin(reference, epicardial_labels), spacing_mm
    )
    all_labels = [structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES]
    scores[ALL_STRUCTURES_KEY] = compute_overlap(prediction, reference, all_labels)
    return scores

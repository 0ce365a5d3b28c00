"""Repeats the experiments of Sun et al., MICCAI 2010, with the AdaBoost model on ACDC at end diastole.

python benchmarks/short_axis_experiments.py DATA/acdc --cache DIR [--plots docs/images]

Each fit, set of detectors and score is kept in DIR, so the same command resumes. DIR holds patient data.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import create_parser
from short_axis_common import LANDMARK_NOISE_MM
from short_axis_findings import COHORT_NAMES, report_cross_validation, report_landmark_noise, report_thickness_priors

from heartfit.cli.console import print_progress
from heartfit.errors import InputError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.metrics import compute_overlap, compute_surface_errors
from heartfit.myocardium.fitting.constraints import FitConstraints
from heartfit.myocardium.fitting.initialization import compute_landmark_extent, initialize_from_landmarks
from heartfit.myocardium.landmarks.validation import check_landmarks
from heartfit.myocardium.methods.adaboost import COARSE_SCHEDULE, FINE_SCHEDULE, DetectorFitter
from heartfit.myocardium.methods.protocol import FitInput
from heartfit.myocardium.model import MedialModel, build_model_arrays
from heartfit.options import ThicknessPriorType
from heartfit.parallel import create_process_pool
from heartfit.result.metadata import ModelIdentity
from heartfit.structures import LV, LV_WALL, RV
from heartfit.training.cache import compute_cache_key, load_or_compute
from heartfit.training.myocardium.cases import find_cases, load_case
from heartfit.training.myocardium.detectors import DETECTOR_CONFIG
from heartfit.training.myocardium.evaluation import perturb_landmarks
from heartfit.training.myocardium.priors import build_ideal_priors
from heartfit.training.myocardium.train import (
    MyocardiumTrainingConfig,
    fit_cases,
    learn_priors_from_fits,
    train_detectors,
)

NON_TRAINING_CASES = r"patient(\d\d[05]|076)"
TUNING_CASES = r"patient\d\d[16]"
PATIENTS_PER_COHORT = 10
SPLIT_COUNT = 10
VARIED_SPLIT_COUNT = 3
# The labels inside the LV endocardium, the RV endocardium and the LV epicardium.
SURFACE_LABELS = ([LV.label], [RV.label], [LV.label, LV_WALL.label])


@dataclass(frozen=True)
class Condition:
    """The landmark noise and the thickness prior of a fit."""

    noise_mm: float = LANDMARK_NOISE_MM
    thickness_prior: ThicknessPriorType = ThicknessPriorType.MARKOV


DEFAULT_CONDITION = Condition()
NOISE_CONDITIONS = [Condition(noise_mm=noise_mm) for noise_mm in (1.0, 5.0, 10.0)]
PRIOR_CONDITIONS = [
    Condition(thickness_prior=ThicknessPriorType.PCA),
    Condition(thickness_prior=ThicknessPriorType.NONE),
]


def select_patients(acdc_directory):
    """Return the 40 cases of the experiments, sorted by cohort, and the others. No setting was tuned on the 40."""
    cases = [case for case in find_cases(acdc_directory, skip=NON_TRAINING_CASES) if case.phase == "ED"]
    tuning_cases = find_cases(acdc_directory, only=TUNING_CASES)
    selected_cases = []
    for cohort in COHORT_NAMES:
        candidates = [case for case in cases if case.cohort == cohort and case not in tuning_cases]
        selected_cases += candidates[:PATIENTS_PER_COHORT]
    return selected_cases, [case for case in cases if case not in selected_cases]


def create_test_splits():
    """Return each split's test indices. Each patient is tested four times, and the first three splits test all."""
    rng = np.random.default_rng(0)
    indices_by_cohort = np.arange(len(COHORT_NAMES) * PATIENTS_PER_COHORT).reshape(-1, PATIENTS_PER_COHORT)
    sequence = np.hstack([np.tile(rng.permuted(indices_by_cohort, axis=1), 2) for _ in range(2)])
    return [indices.ravel() for indices in np.split(sequence, SPLIT_COUNT, axis=1)]


def compute_scores(labels, case):
    """Return the mean error of each surface in mm, followed by the LV wall's Dice."""
    coordinates = HeartCoordinateSystem.from_landmarks(case.grid, case.landmarks)
    prediction = coordinates.get_slices(labels)
    reference = coordinates.get_slices(case.labels)
    spacing_mm = np.array([coordinates.slice_spacing_mm, *np.delete(case.grid.spacing, coordinates.slice_axis)])
    errors_mm = [
        compute_surface_errors(np.isin(prediction, inside), np.isin(reference, inside), spacing_mm).get(
            "mean_mm", np.nan
        )
        for inside in SURFACE_LABELS
    ]
    return [*errors_mm, compute_overlap(prediction, reference, [LV_WALL.label])["dice"]]


def fit_and_score(model_path, split_index, case, condition):
    """Return the scores "before" and "after" the fit, and whether HeartFit would have "refused" the landmarks.

    The fit starts even from such landmarks. A failed fit scores NaN.
    """
    loaded_case = load_case(case)
    model = MedialModel(ModelIdentity("", model_path.stem, ""), np.load(model_path))
    model = model.with_thickness_prior(condition.thickness_prior)
    landmarks = perturb_landmarks(loaded_case, case.name, condition.noise_mm, split_index)
    coordinates = HeartCoordinateSystem.from_landmarks(loaded_case.grid, landmarks)
    scores = {"after": [np.nan] * (len(SURFACE_LABELS) + 1), "refused": False}
    try:
        check_landmarks(landmarks, loaded_case.grid)
    except InputError:
        scores["refused"] = True
    if condition in NOISE_CONDITIONS:
        extent = compute_landmark_extent(coordinates, landmarks)
        initial_fit = initialize_from_landmarks(model.priors, coordinates, landmarks, extent)
        scores["before"] = compute_scores(initial_fit.compute_labels(), loaded_case)
    try:
        fitter = DetectorFitter(FitInput([loaded_case.voxels], coordinates, landmarks, model), FitConstraints())
        fit, _ = fitter.fit_frame(0, {})
    except InputError:
        return scores
    return scores | {"after": compute_scores(fit.compute_labels(), loaded_case)}


def load_or_score(model_path, split_index, job):
    """Return the row of one (case, condition), from the cache if possible."""
    case, condition = job
    key = compute_cache_key(model_path.stem, case.name, condition, COARSE_SCHEDULE, FINE_SCHEDULE)
    compute = partial(fit_and_score, model_path, split_index, case, condition)
    scores = load_or_compute(model_path.with_name(f"score-{key}.npz"), compute)
    return {"split": split_index, "case": case.name, "cohort": case.cohort, "condition": condition, **scores}


def train_split_model(initial_priors, training_fits, other_fits, pool, config):
    """Return the path of the cached model whose detectors use `training_fits`, and whose priors use all fits."""

    def train_model():
        priors = learn_priors_from_fits(initial_priors, training_fits + other_fits)
        return build_model_arrays(priors, train_detectors(priors, training_fits, pool, config), {})

    key = compute_cache_key(*(fit["control"] for fit in training_fits + other_fits), DETECTOR_CONFIG)
    model_path = config.cache_directory / f"model-{key}.npz"
    load_or_compute(model_path, train_model)
    return model_path


def run_experiments(acdc_directory, config, split_count, varied_split_count):
    """Score the default condition in every split, and each other one in the first split that tests a patient."""
    selected_cases, other_cases = select_patients(acdc_directory)
    rows: list[dict[str, Any]] = []
    tested_indices: set[int] = set()
    with create_process_pool(config.process_count) as pool:
        # The priors of the fits to labels come from the other cases only, so no test case affects a training case.
        ideal_priors = build_ideal_priors()
        initial_priors = learn_priors_from_fits(ideal_priors, fit_cases(ideal_priors, other_cases, False, pool, config))
        selected_fits = fit_cases(initial_priors, selected_cases, True, pool, config)
        other_fits = fit_cases(initial_priors, other_cases, False, pool, config)
        for split_index, test_indices in enumerate(create_test_splits()[:split_count]):
            training_fits = [fit for index, fit in enumerate(selected_fits) if index not in test_indices]
            model_path = train_split_model(initial_priors, training_fits, other_fits, pool, config)
            jobs = [(selected_cases[index], DEFAULT_CONDITION) for index in test_indices]
            if split_index < varied_split_count:
                untested_cases = [selected_cases[index] for index in test_indices if index not in tested_indices]
                tested_indices.update(test_indices)
                jobs += itertools.product(untested_cases, PRIOR_CONDITIONS + NOISE_CONDITIONS)
            rows += pool.map(partial(load_or_score, model_path, split_index), jobs)
            print_progress(f"Scored split {split_index + 1} of {split_count}")
    return rows


def report_findings(rows):
    """Print the tables, and return the figures by name."""
    rows_by_condition = defaultdict(list)
    for row in rows:
        rows_by_condition[row["condition"]].append(row)
    default_rows = {(row["split"], row["case"]): row for row in rows_by_condition[DEFAULT_CONDITION]}
    paired_default_rows = [default_rows[row["split"], row["case"]] for row in rows_by_condition[PRIOR_CONDITIONS[0]]]
    rows_by_prior = {
        DEFAULT_CONDITION.thickness_prior: paired_default_rows,
        **{condition.thickness_prior: rows_by_condition[condition] for condition in PRIOR_CONDITIONS},
    }
    rows_by_noise = {condition.noise_mm: rows_by_condition[condition] for condition in NOISE_CONDITIONS}
    return {
        "cross-validation": report_cross_validation(rows_by_condition[DEFAULT_CONDITION]),
        "landmark-noise": report_landmark_noise(rows_by_noise),
        "thickness-priors": report_thickness_priors(rows_by_prior),
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("acdc", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--plots", type=Path, help="an existing directory")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--splits", type=int, default=SPLIT_COUNT)
    parser.add_argument(
        "--varied-splits", type=int, default=VARIED_SPLIT_COUNT, help="for landmark noise and the priors"
    )
    arguments = parser.parse_args()
    arguments.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    config = MyocardiumTrainingConfig(arguments.cache, print_progress, arguments.jobs)
    rows = run_experiments(arguments.acdc, config, arguments.splits, arguments.varied_splits)
    for name, figure in report_findings(rows).items():
        if arguments.plots:
            figure.savefig(arguments.plots / f"short-axis-{name}.png", dpi=90)


if __name__ == "__main__":
    main()

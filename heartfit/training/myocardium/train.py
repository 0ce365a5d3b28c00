"""Builds a short-axis model from labeled cases: first the priors, then the boundary detectors, then the networks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.learning.boosting import StumpEnsemble
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.fitting.label_fit import LABEL_SCHEDULE, fit_labels
from heartfit.myocardium.methods.adaboost import compute_stack_texture
from heartfit.myocardium.model import NETWORK_NAMES, build_model_arrays, deserialize_priors, serialize_priors
from heartfit.options import ProgressCallback
from heartfit.parallel import create_process_pool
from heartfit.training.cache import compute_cache_key, hash_files, load_or_compute
from heartfit.training.myocardium.cases import load_case, prefix_errors_with_case_name
from heartfit.training.myocardium.detectors import (
    DETECTOR_CONFIG,
    DetectorTrainingConfig,
    extract_detector_samples,
    pool_probes,
    stack_detectors,
    train_detector,
)
from heartfit.training.myocardium.priors import build_ideal_priors, learn_priors
from heartfit.training.myocardium.slices import find_whole_heart_pairs

logger = logging.getLogger(__name__)

MIN_CASE_COUNT = 3
PRIOR_PASS_COUNT = 2
DETECTORS_PER_JOB = 50

# The cached arrays of one case: "control", its (points, 4) fitted control points, and "landmarks", both in heart
# coordinates; and optionally the arrays of `extract_detector_samples`.
type CaseFit = dict[str, np.ndarray]


@dataclass(frozen=True)
class MyocardiumTrainingConfig:
    """The settings of one training run.

    Attributes:
        cache_directory: An existing directory for intermediate results, which contain patient data.
        progress: Receives a line of text at intervals.
        process_count: The number of worker processes. If None, one per core.
        network_step_factor: Multiplies the networks' number of training steps. At 0, the model has no networks.
        whole_heart_directory: Additional 3D scans for the networks, in HVSMR's layout.
    """

    cache_directory: Path
    progress: ProgressCallback
    process_count: int | None = None
    network_step_factor: float = 0.0
    whole_heart_directory: Path | None = None


def train_myocardium(cases: Sequence[LabeledCase], config: MyocardiumTrainingConfig) -> dict[str, np.ndarray]:
    """Train a model, and return its arrays by stored key. Fits and networks in the cache are not computed again."""
    _check_training_inputs(cases, config)
    logger.info("Training on %d cases", len(cases))
    priors = build_ideal_priors()
    with create_process_pool(config.process_count) as pool:
        for pass_number in range(1, PRIOR_PASS_COUNT + 1):
            config.progress(f"Pass {pass_number} of {PRIOR_PASS_COUNT}")
            is_last_pass = pass_number == PRIOR_PASS_COUNT
            fits = fit_cases(priors, cases, is_last_pass, pool, config)
            priors = learn_priors_from_fits(priors, fits)
        detectors = train_detectors(priors, fits, pool, config)
    networks = {}
    if config.network_step_factor:
        networks = {name: _train_cached_network(name, cases, config) for name in NETWORK_NAMES}
    return build_model_arrays(priors, detectors, networks)


def fit_cases(
    priors: MedialPriors,
    cases: Sequence[LabeledCase],
    with_samples: bool,
    pool: Executor,
    config: MyocardiumTrainingConfig,
) -> list[CaseFit]:
    """Fit the model to each case's labels. `with_samples` adds the samples that `train_detectors` needs."""
    fit_case = partial(_fit_cached_case, serialize_priors(priors), config.cache_directory, with_samples)
    return list(_report_progress(pool.map(fit_case, cases), len(cases), "Fitting to labels", config.progress))


def learn_priors_from_fits(previous_priors: MedialPriors, fits: Sequence[CaseFit]) -> MedialPriors:
    """Learn new priors on the skeleton of `previous_priors`."""
    control_points = np.array([fit["control"] for fit in fits])
    landmarks = np.array([fit["landmarks"] for fit in fits])
    return learn_priors(previous_priors, control_points, landmarks)


def train_detectors(
    priors: MedialPriors, fits: Sequence[CaseFit], pool: Executor, config: MyocardiumTrainingConfig
) -> StumpEnsemble:
    """Train one detector per boundary vertex, from fits that were made with `with_samples=True`."""
    probe_vertices = np.concatenate([fit["vertices"] for fit in fits])
    batches = list(batched(enumerate(pool_probes(priors.skeleton, probe_vertices)), DETECTORS_PER_JOB))
    # The workers memory-map the samples, so that they share one copy.
    with TemporaryDirectory(dir=config.cache_directory) as directory:
        samples_path = Path(directory) / "samples.npy"
        np.save(samples_path, np.concatenate([fit["values"] for fit in fits]))
        trained_batches = pool.map(partial(_train_detector_batch, samples_path, DETECTOR_CONFIG), batches)
        detectors = []
        for batch in _report_progress(trained_batches, len(batches), "Training detectors", config.progress):
            detectors += batch
    return stack_detectors(detectors)


def _check_training_inputs(cases: Sequence[LabeledCase], config: MyocardiumTrainingConfig) -> None:
    """Raise before the long computation if a later stage would fail."""
    if len(cases) < MIN_CASE_COUNT:
        raise InputError(f"Training needs at least {MIN_CASE_COUNT} labeled cases, but {len(cases)} were found.")
    if config.network_step_factor and not find_spec("torch"):
        message = (
            "Training the networks needs PyTorch. Install HeartFit's 'train' extra, or omit `network_step_factor`."
        )
        raise InvalidOptionError(message, "network_step_factor")
    if config.whole_heart_directory and not config.network_step_factor:
        message = "`whole_heart_directory` is for the networks only. Add `network_step_factor`, or omit it."
        raise InvalidOptionError(message, "whole_heart_directory")
    find_whole_heart_pairs(config.whole_heart_directory)


def _fit_cached_case(
    prior_arrays: dict[str, np.ndarray], cache_directory: Path, with_samples: bool, case: LabeledCase
) -> CaseFit:
    loaded_case = load_case(case)
    landmarks = loaded_case.landmarks

    def compute_fit() -> CaseFit:
        coordinate_system = HeartCoordinateSystem.from_landmarks(loaded_case.grid, landmarks)
        with prefix_errors_with_case_name(case):
            fit = fit_labels(loaded_case.labels, coordinate_system, landmarks, deserialize_priors(prior_arrays))
        arrays = {"control": fit.atoms.control_points, "landmarks": coordinate_system.to_local(landmarks)}
        if with_samples:
            arrays |= extract_detector_samples(fit, compute_stack_texture(loaded_case.voxels, coordinate_system))
        return arrays

    sample_config = DETECTOR_CONFIG if with_samples else None
    key = compute_cache_key(*loaded_case.contents, *prior_arrays.values(), LABEL_SCHEDULE, sample_config)
    return load_or_compute(cache_directory / f"fit-{key}.npz", compute_fit)


def _train_detector_batch(
    samples_path: Path, config: DetectorTrainingConfig, batch: Sequence[tuple[int, np.ndarray]]
) -> list[StumpEnsemble]:
    """Train the detector of each (boundary vertex, probe indices) in `batch`."""
    values = np.load(samples_path, mmap_mode="r")
    return [train_detector(values, probe_indices, seed=vertex, config=config) for vertex, probe_indices in batch]


def _train_cached_network(
    name: str, cases: Sequence[LabeledCase], config: MyocardiumTrainingConfig
) -> dict[str, np.ndarray]:
    # Deferred: only this step needs PyTorch.
    from heartfit.training.myocardium.network import NETWORK_CONFIGS, train_named_network

    loaded_cases = [load_case(case) for case in cases]
    whole_heart_pairs = find_whole_heart_pairs(config.whole_heart_directory)
    key = compute_cache_key(
        *(array for case in loaded_cases for array in case.contents),
        *hash_files([path for pair in whole_heart_pairs for path in pair]),
        NETWORK_CONFIGS[name],
        config.network_step_factor,
    )
    return load_or_compute(
        config.cache_directory / f"{name}-{key}.npz",
        lambda: train_named_network(name, loaded_cases, whole_heart_pairs, config.network_step_factor, config.progress),
    )


def _report_progress[Item](
    items: Iterable[Item], item_count: int, task: str, progress: ProgressCallback
) -> Iterator[Item]:
    """Yield `items`, and report the percentage after each tenth of them."""
    for done_count, item in enumerate(items, start=1):
        if 10 * done_count // item_count > 10 * (done_count - 1) // item_count:
            progress(f"{task}: {100 * done_count // item_count} %")
        yield item

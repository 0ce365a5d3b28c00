"""The 90 % intervals of a short-axis result's volumes, ejection fractions and mass.

A volume is distributed as a mixture of normal distributions, one for each choice of its basal slice. Their standard
deviation is proportional to the volume that the network expects to be mislabeled. That factor is the only calibrated
parameter, one per structure; `benchmarks/intervals.py` estimates it. Errors at ED and ES are independent.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from heartfit.measurement.definitions import DECIMAL_COUNT, VENTRICLES
from heartfit.measurement.uncertainty import estimate_volume_uncertainty
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.options import MyocardiumMethod, PapillaryConvention
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result
from heartfit.structures import LV, LV_WALL, RV, Structure

COVERAGE = 0.9
CALIBRATED_MODEL_SHA256 = "1e04ac73da48ae4ead065fb5e408c39502b3b3e76a1bf3e9c7b45eb38d722ddc"
# Standard deviations per mL of uncertain volume.
ERROR_SCALES: Mapping[Structure, float] = {LV: 0.48, RV: 0.56, LV_WALL: 0.26}
_QUANTILE_GRID_SIZE = 512
_MIN_SIGMA = 1e-6

type Bounds = tuple[float, float]


@dataclass(frozen=True)
class _Mixture:
    """Normal distributions of a volume. The first is centered on the measured one."""

    weights: np.ndarray
    means_ml: np.ndarray
    sigma_ml: float


def attach_intervals(result: Result, measurements: Sequence[Measurement]) -> list[Measurement]:
    """Set `lower` and `upper` of those `measurements`, from `measure_volumetry`, that have a calibrated interval."""
    bounds_by_key = compute_bounds(result, measurements, ERROR_SCALES) if _is_calibrated(result) else {}
    return [
        replace(measurement, lower=bounds[0], upper=bounds[1])
        if (bounds := bounds_by_key.get(measurement.key))
        else measurement
        for measurement in measurements
    ]


def compute_bounds(
    result: Result, measurements: Sequence[Measurement], scales: Mapping[Structure, float]
) -> dict[str, Bounds]:
    """Return the rounded bounds by key, for the structures of `scales`. They always contain the value."""
    measurement_by_key = {measurement.key: measurement for measurement in measurements}
    bounds_by_key = {}
    for structure, scale in scales.items():
        for key, (lower, upper) in _compute_structure_bounds(result, measurement_by_key, structure, scale):
            if measurement := measurement_by_key.get(key):
                lower, upper = min(lower, measurement.value), max(upper, measurement.value)
                bounds_by_key[key] = (round(max(lower, 0.0), DECIMAL_COUNT), round(upper, DECIMAL_COUNT))
    return bounds_by_key


def _is_calibrated(result: Result) -> bool:
    return (
        result.method is MyocardiumMethod.NETWORK
        and result.primary_model.sha256 == CALIBRATED_MODEL_SHA256
        and result.papillary is PapillaryConvention.CAVITY
    )


def _compute_structure_bounds(
    result: Result, measurement_by_key: Mapping[str, Measurement], structure: Structure, scale: float
) -> Iterator[tuple[str, Bounds]]:
    prefix = structure.key
    keys = [f"{prefix}_volume", *([f"{prefix}_edv", f"{prefix}_esv"] if structure in VENTRICLES else ["lv_mass"])]
    mixtures = {}
    for key in keys:
        measurement = measurement_by_key.get(key)
        if measurement and not _is_painted(frame := result.frame(measurement.frame)):
            mixtures[key] = mixture = _build_mixture(result, frame, structure, scale)
            factor = measurement.value / mixture.means_ml[0]  # The density, for mass.
            yield key, _compute_quantiles(mixture.weights, factor * mixture.means_ml, factor * mixture.sigma_ml)
    diastole, systole = mixtures.get(f"{prefix}_edv"), mixtures.get(f"{prefix}_esv")
    if not (diastole and systole):
        return
    weights = np.outer(diastole.weights, systole.weights)
    edv_ml, esv_ml = diastole.means_ml[:, None], systole.means_ml
    sigma_ml = math.hypot(diastole.sigma_ml, systole.sigma_ml)
    lower_ml, upper_ml = _compute_quantiles(weights, edv_ml - esv_ml, sigma_ml)
    yield f"{prefix}_stroke_volume", (lower_ml, upper_ml)
    if heart_rate_bpm := result.metadata.heart_rate_bpm:
        yield f"{prefix}_cardiac_output", (lower_ml * heart_rate_bpm / 1000, upper_ml * heart_rate_bpm / 1000)
    ratios = esv_ml / edv_ml
    sigmas = np.hypot(ratios * diastole.sigma_ml, systole.sigma_ml) / edv_ml
    lower, upper = _compute_quantiles(weights, 1 - ratios, sigmas)
    yield f"{prefix}_ejection_fraction", (100 * lower, 100 * min(upper, 1))


def _is_painted(frame: Frame) -> bool:
    """The network's uncertainty does not describe labels that a user has drawn."""
    edits = get_medial_state(frame).painted
    return frame.outdated or (edits is not None and bool(edits.mask.any()))


def _build_mixture(result: Result, frame: Frame, structure: Structure, scale: float) -> _Mixture:
    uncertainty = estimate_volume_uncertainty(result, frame, structure)
    alternatives = [
        alternative
        for alternative in uncertainty.alternatives
        if result.get_slice_question_id(structure.label, frame, alternative.slice_index)
        not in result.answered_questions
    ]
    probabilities = [alternative.probability for alternative in alternatives]
    # Experts count whole slices, so that volume is as probable as the one that a plane from the stack gives.
    weights = np.array([*[(1 - sum(probabilities)) / 2] * 2, *probabilities])
    means_ml = [uncertainty.volume_ml, uncertainty.slice_volume_ml, *(other.volume_ml for other in alternatives)]
    return _Mixture(weights, np.array(means_ml), math.hypot(scale * uncertainty.contour_ml, uncertainty.plane_sigma_ml))


def _compute_quantiles(weights: np.ndarray, means: np.ndarray, sigmas: np.ndarray | float) -> Bounds:
    """Return the central `COVERAGE` of a mixture of normal distributions. The arguments have one shape."""
    means, sigmas = means.ravel(), np.ravel(sigmas).clip(_MIN_SIGMA)
    values = np.linspace((means - 3 * sigmas).min(), (means + 3 * sigmas).max(), _QUANTILE_GRID_SIZE)
    distribution = ndtr((values[:, None] - means) / sigmas) @ weights.ravel()
    lower, upper = np.interp([(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], distribution, values)
    return float(lower), float(upper)

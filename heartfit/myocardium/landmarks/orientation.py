"""Determines from the image which end of a stack is the apex, and which side of the heart is anterior."""

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.myocardium.fitting.postprocessing import INFERIOR_WALL_CLASS, WALL_CLASS
from heartfit.structures import LV, LV_WALL, RV

# The RV tapers most reliably: a dilated LV is widest at its middle.
TAPER_WEIGHTS = {(LV.label,): 0.25, (RV.label,): 0.5, (LV.label, LV_WALL.label): 0.25}
# Area differences are clipped at this fraction of the largest area, which bounds the effect of a basal fragment.
MAX_AREA_DIFFERENCE = 0.2
# From base to apex in LPS. It is mostly anterior and inferior, which also holds in dextrocardia.
TYPICAL_APEX_DIRECTION = normalize_vectors(np.array([0.4, -0.8, -0.45]))
# A complete stack typically has a taper of 0.6, so a clear image overrules a wrong header.
HEADER_WEIGHT = 0.35


def compute_apex_score(labels: np.ndarray, slice_direction: np.ndarray | None = None) -> float:
    """Return a score that is positive if the slices run from base to apex, and negative if they run the other way.

    Args:
        labels: (slices, rows, columns) label values.
        slice_direction: (3,) LPS unit vector toward the next slice, if the patient's orientation is known.
    """
    score = 0.0 if slice_direction is None else HEADER_WEIGHT * float(slice_direction @ TYPICAL_APEX_DIRECTION)
    for label_values, weight in TAPER_WEIGHTS.items():
        areas = np.isin(labels, label_values).sum(axis=(1, 2))
        areas = areas[areas > 0]
        if len(areas) > 1:
            differences = (areas[:, None] - areas)[np.triu_indices(len(areas), 1)]
            score += weight * np.clip(differences / (MAX_AREA_DIFFERENCE * areas.max()), -1, 1).mean()
    return score


def compute_anterior_moment(probabilities: np.ndarray, wall_mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return a (2,) vector toward the anterior wall. Its length is about 0.6 LV radii if the locator is certain.

    Args:
        probabilities: (slices, rows, columns, classes) from the locator network.
        wall_mask: (slices, rows, columns) the LV wall.
        points: (rows, columns, 2) pixel positions in mm.
    """
    # The wall's anterior half has the weight +1 and its inferior half -1. With a zero mean in each slice, the first
    # moment of these weights is the anterior direction.
    weights = np.where(wall_mask, probabilities[..., WALL_CLASS] - probabilities[..., INFERIOR_WALL_CLASS], 0)
    slice_means = weights.sum(axis=(1, 2), keepdims=True) / wall_mask.sum(axis=(1, 2), keepdims=True).clip(1)
    weights -= np.where(wall_mask, slice_means, 0)
    return np.tensordot(weights.sum(axis=0), points) / max(wall_mask.sum(), 1)

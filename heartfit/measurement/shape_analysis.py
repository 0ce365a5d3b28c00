"""Principal component analysis of a cohort's shapes, after generalized Procrustes alignment."""

from dataclasses import dataclass

import numpy as np

from heartfit.errors import InputError
from heartfit.geometry.procrustes import estimate_rotation
from heartfit.geometry.shape_model import compute_principal_modes

ALIGNMENT_ITERATION_COUNT = 5
RETAINED_VARIANCE_FRACTION = 0.99
MIN_DEVIATION_MM = 1e-3


@dataclass(frozen=True, eq=False)
class ShapeAnalysis:
    """The variation of S cases, each with P phases of V corresponding points, in M modes.

    Attributes:
        aligned_points: (S, P, V, 3) the cases after alignment, in mm.
        mean: (P, V, 3) their mean.
        modes: (M, P, V, 3) displacements in mm, each of one standard deviation, by descending variance.
        variance_fractions: (M,) the fraction of the total variance that each mode explains.
        scores: (S, M) each case's coefficient of each mode, in standard deviations.
    """

    aligned_points: np.ndarray
    mean: np.ndarray
    modes: np.ndarray
    variance_fractions: np.ndarray
    scores: np.ndarray


def analyze_points(points: np.ndarray, normalize_size: bool = False) -> ShapeAnalysis:
    """Align (S, P, V, 3) corresponding points by their first phase, and find their modes.

    All phases of a case get one transform, so the modes include the motion between them. It is rigid unless
    `normalize_size` scales each case to the mean size.
    """
    aligned_points = _align_cases(points, normalize_size)
    mean = aligned_points.mean(axis=0)
    deviations = (aligned_points - mean).reshape(len(points), -1)
    if np.abs(deviations).max() < MIN_DEVIATION_MM:
        raise InputError("All shapes are identical after alignment, so they have no modes. Give different studies.")
    modes = compute_principal_modes(deviations, RETAINED_VARIANCE_FRACTION)
    # A mode's sign is arbitrary. This one makes a positive score a larger heart.
    modes[modes @ mean.ravel() < 0] *= -1
    variances = np.square(modes).sum(axis=1)
    return ShapeAnalysis(
        aligned_points=aligned_points,
        mean=mean,
        modes=modes.reshape(-1, *mean.shape),
        variance_fractions=variances / deviations.var(axis=0, ddof=1).sum(),
        scores=deviations @ modes.T / variances,
    )


def _align_cases(points: np.ndarray, normalize_size: bool) -> np.ndarray:
    points = points - points[:, :1].mean(axis=2, keepdims=True)
    if normalize_size:
        sizes = np.linalg.norm(points[:, 0], axis=(1, 2))
        points = points * (sizes.mean() / sizes)[:, None, None, None]
    for _ in range(ALIGNMENT_ITERATION_COUNT):
        mean = points[:, 0].mean(axis=0)
        points = np.array([case @ estimate_rotation(case[0].T @ mean) for case in points])
    return points

"""Similarity measures. Each takes a fixed image and its voxel weights, and builds a cost function."""

from collections.abc import Callable

import numpy as np

from heartfit.image.filters import apply_separable_filter, build_triangle_kernel
from heartfit.image.intensity import MAX_NORMALIZED_INTENSITY

# Takes the moving image on the fixed image's grid. Returns the cost, and its gradient with respect to that image.
type CostFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Takes the fixed image and its voxel weights.
type CostFactory = Callable[[np.ndarray, np.ndarray], CostFunction]

# For intensities from 0 to about 1. A window with less variance than this contributes little.
VARIANCE_FLOOR = 2e-3
WINDOW_RADIUS_FACTOR = 1.5
BIN_COUNT = 32
PARZEN_RADIUS_BINS = 2.0


def build_local_correlation_cost(fixed: np.ndarray, weights: np.ndarray, window_voxels: float = 3.0) -> CostFunction:
    """Build the negative mean correlation within overlapping windows, whose centers are `window_voxels` apart."""
    radius_voxels = WINDOW_RADIUS_FACTOR * window_voxels
    to_windows = [
        build_triangle_kernel(np.arange(0, size - 1 + window_voxels, window_voxels), size, radius_voxels)
        for size in fixed.shape
    ]
    to_voxels = [np.ascontiguousarray(matrix.T) for matrix in to_windows]
    weighted_fixed = weights * fixed
    window_weights, fixed_sum, fixed_square_sum = apply_separable_filter(
        np.stack([weights, weighted_fixed, weighted_fixed * fixed]), to_windows
    )
    window_weights += 1e-6
    fixed_mean = fixed_sum / window_weights
    fixed_variance = fixed_square_sum / window_weights - fixed_mean**2 + VARIANCE_FLOOR
    total_weight = window_weights.sum()

    def compute_window_means(weighted_values: np.ndarray) -> np.ndarray:
        return apply_separable_filter(weighted_values, to_windows) / window_weights

    def evaluate_cost(moving: np.ndarray) -> tuple[float, np.ndarray]:
        weighted_moving = weights * moving
        moving_mean = compute_window_means(weighted_moving)
        moving_variance = compute_window_means(weighted_moving * moving) - moving_mean**2 + VARIANCE_FLOOR
        covariance = compute_window_means(weighted_moving * fixed) - moving_mean * fixed_mean
        normalizer = 1 / np.sqrt(moving_variance * fixed_variance)
        correlation = covariance * normalizer
        fixed_coefficient = -normalizer / total_weight
        moving_coefficient = correlation / moving_variance / total_weight
        offset = fixed_coefficient * fixed_mean + moving_coefficient * moving_mean
        gradient = apply_separable_filter(fixed_coefficient, to_voxels) * weighted_fixed
        gradient += apply_separable_filter(moving_coefficient, to_voxels) * weighted_moving
        gradient -= apply_separable_filter(offset, to_voxels) * weights
        return -float((correlation * window_weights).sum() / total_weight), gradient

    return evaluate_cost


def build_mutual_information_cost(fixed: np.ndarray, weights: np.ndarray) -> CostFunction:
    """Build the negative normalized mutual information (Studholme et al., 1999) of a Parzen-smoothed histogram."""
    active_voxels = np.flatnonzero(weights)
    sample_weights = weights.take(active_voxels) / (weights.sum() + 1e-6)
    bins_per_unit = (BIN_COUNT - 1.001) / MAX_NORMALIZED_INTENSITY
    parzen = build_triangle_kernel(np.arange(BIN_COUNT), BIN_COUNT, PARZEN_RADIUS_BINS).astype(float)
    parzen /= parzen.sum(axis=0)

    def compute_bin_positions(image: np.ndarray) -> np.ndarray:
        return np.clip(image.take(active_voxels), 0, MAX_NORMALIZED_INTENSITY) * bins_per_unit

    row_offsets = np.rint(compute_bin_positions(fixed)).astype(np.intp) * BIN_COUNT

    def evaluate_cost(moving: np.ndarray) -> tuple[float, np.ndarray]:
        # Each sample is split linearly between two columns, which makes the histogram differentiable.
        positions = compute_bin_positions(moving)
        columns = np.floor(positions)
        bins = row_offsets + columns.astype(np.intp)
        upper_weights = sample_weights * (positions - columns)
        histogram = np.bincount(bins, sample_weights - upper_weights, BIN_COUNT**2)
        histogram = histogram + np.bincount(bins + 1, upper_weights, BIN_COUNT**2)
        joint = parzen @ histogram.reshape(BIN_COUNT, BIN_COUNT) @ parzen.T + 1e-9
        moving_marginal = joint.sum(axis=0)
        joint_entropy = _compute_entropy(joint)
        similarity = (_compute_entropy(joint.sum(axis=1)) + _compute_entropy(moving_marginal)) / joint_entropy
        log_terms = np.log(moving_marginal) - similarity * np.log(joint)
        histogram_gradient = (parzen.T @ log_terms @ parzen).ravel() / joint_entropy
        gradient = np.zeros(moving.size, np.float32)
        gradient[active_voxels] = np.diff(histogram_gradient).take(bins) * sample_weights * bins_per_unit
        return -float(similarity), gradient.reshape(moving.shape)

    return evaluate_cost


def build_squared_difference_cost(fixed: np.ndarray, weights: np.ndarray) -> CostFunction:
    """Build the weighted mean squared difference, for label channels, which need no intensity normalization."""
    normalized_weights = weights / (weights.sum() + 1e-6)

    def evaluate_cost(moving: np.ndarray) -> tuple[float, np.ndarray]:
        difference = moving - fixed
        weighted_difference = normalized_weights * difference
        return float((weighted_difference * difference).sum()), 2 * weighted_difference

    return evaluate_cost


def _compute_entropy(probabilities: np.ndarray) -> np.floating:
    return -np.sum(probabilities * np.log(probabilities))

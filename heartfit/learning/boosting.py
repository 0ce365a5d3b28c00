"""AdaBoost over decision stumps, with confidence-rated predictions (Schapire and Singer, Machine Learning 1999)."""

from dataclasses import dataclass

import numpy as np

# Added to both classes' weights in a leaf, so that a pure leaf's vote stays finite.
LEAF_SMOOTHING = 2e-3


@dataclass(frozen=True, eq=False)
class StumpEnsemble:
    """One boosted classifier, or several along a leading axis.

    Attributes:
        features: (..., stumps) index of the feature that each stump tests.
        thresholds: (..., stumps) quantized thresholds.
        votes: (..., stumps) amount that a stump adds to the score where its feature exceeds its threshold.
        bias: (...) score when no feature exceeds its threshold.
    """

    features: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray
    bias: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> "StumpEnsemble":
        """Select classifiers along the leading axis."""
        return StumpEnsemble(self.features[indices], self.thresholds[indices], self.votes[indices], self.bias[indices])

    def predict_log_odds(self, values: np.ndarray) -> np.ndarray:
        """Return (..., samples) log-odds, from the values (..., samples, stumps) of each stump's feature."""
        is_above = (values > self.thresholds[..., None, :]).astype(np.float32)
        return 2 * ((is_above @ self.votes[..., None])[..., 0] + self.bias[..., None])


def train_adaboost(
    values: np.ndarray,
    is_positive: np.ndarray,
    stump_count: int,
    candidate_feature_count: int,
    shrinkage: float,
    rng: np.random.Generator,
) -> StumpEnsemble:
    """Train one classifier. Both classes start with the same total weight.

    Args:
        values: (features, samples) integers from 0 to 255.
        is_positive: (samples,) class of each sample.
        stump_count: The number of boosting iterations.
        candidate_feature_count: The number of random features that each iteration evaluates.
        shrinkage: The learning rate, which scales each vote.
        rng: Draws the candidate features.
    """
    level_count = int(values.max(initial=0)) + 1
    weights = np.where(is_positive, 1 / max(is_positive.sum(), 1), 1 / max((~is_positive).sum(), 1))
    # One weighted histogram for each candidate and class, all filled by a single `bincount`.
    histogram_shape = (candidate_feature_count, 2, level_count)
    histogram_indices = 2 * np.arange(candidate_feature_count)[:, None] + is_positive.astype(int)
    bin_offsets = level_count * histogram_indices
    features, thresholds, votes = [], [], []
    bias = 0.0
    for _ in range(stump_count):
        weights /= weights.sum()
        candidates = rng.integers(len(values), size=candidate_feature_count)
        bins = (values[candidates] + bin_offsets).ravel()
        histograms = np.bincount(bins, np.tile(weights, candidate_feature_count), np.prod(histogram_shape))
        cumulative = histograms.reshape(histogram_shape).cumsum(axis=2)
        # Indexed by (side of the threshold, candidate, class, threshold).
        leaf_weights = np.stack([cumulative, cumulative[..., -1:] - cumulative]) + LEAF_SMOOTHING
        best, threshold = divmod(np.sqrt(leaf_weights.prod(axis=2)).sum(axis=0).argmin(), level_count)
        odds = leaf_weights[:, best, 1, threshold] / leaf_weights[:, best, 0, threshold]
        vote_below, vote_above = shrinkage / 2 * np.log(odds)
        scores = np.where(values[candidates[best]] > threshold, vote_above, vote_below)
        weights *= np.exp(np.where(is_positive, -scores, scores))
        features.append(candidates[best])
        thresholds.append(threshold)
        votes.append(vote_above - vote_below)
        bias += vote_below
    return StumpEnsemble(
        features=np.array(features, np.int16),
        thresholds=np.array(thresholds, np.uint8),
        votes=np.array(votes, np.float32),
        bias=np.array(bias, np.float32),
    )

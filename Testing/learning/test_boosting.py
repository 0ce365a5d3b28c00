import numpy as np

from heartfit.learning.boosting import train_adaboost


def test_train_adaboost_learns_rule_of_three_features():
    rng = np.random.default_rng(0)
    values = rng.integers(64, size=(20, 3000), dtype=np.uint8)
    is_positive = values[3].astype(int) + values[7] - values[11] > 32
    ensemble = train_adaboost(
        values[:, :2000], is_positive[:2000], stump_count=80, candidate_feature_count=10, shrinkage=0.7, rng=rng
    )
    prediction = ensemble.predict_log_odds(values[ensemble.features, 2000:].T) > 0
    assert np.mean(prediction == is_positive[2000:]) > 0.92

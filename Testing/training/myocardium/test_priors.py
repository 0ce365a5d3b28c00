import numpy as np
import pytest

from heartfit.training.myocardium.priors import learn_thickness


def test_learn_thickness_recovers_single_mode(priors):
    expected_mode = np.maximum(priors.template[:, 0], 0) / 30
    control_points = priors.template + np.outer([-1, 0, 1], expected_mode)[..., None] * [0, 0, 0, 1]
    (mode,) = learn_thickness(control_points, priors.skeleton.control_edges).modes
    assert np.abs(mode) == pytest.approx(expected_mode)

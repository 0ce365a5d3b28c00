import numpy as np
import pytest


def test_gaussian_prior_ignores_pose_and_favors_its_modes(priors):
    def compute_energy(displacements):
        control_points = np.pad(priors.shape.mean + displacements, ((0, 0), (0, 1)))
        return priors.gaussian.compute_energy_and_half_gradient(control_points)[0]

    mode = priors.shape.modes[0]
    assert compute_energy(np.array([7.0, -3, 2]) + 0.1 * priors.shape.mean) == pytest.approx(0, abs=1e-6)
    assert compute_energy(mode) <= 1
    assert compute_energy(np.random.default_rng(0).permutation(mode)) > 100

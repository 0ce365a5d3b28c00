import numpy as np
import pytest

from heartfit.registration.objective import RegistrationObjective
from heartfit.registration.similarity import (
    build_local_correlation_cost,
    build_mutual_information_cost,
    build_squared_difference_cost,
)
from Testing.registration.ellipsoids import CENTERS, IDENTITY, build_terms, generate_image


@pytest.mark.parametrize(
    "similarity", [build_local_correlation_cost, build_mutual_information_cost, build_squared_difference_cost]
)
def test_objective_gradient_matches_finite_differences(similarity):
    objective = RegistrationObjective(build_terms(0.1 + generate_image(centers=CENTERS + 3), similarity), IDENTITY)
    displacements = np.full((3, len(objective.active_voxels)), 0.4, np.float32)
    direction = np.array([[1], [0.5], [0.8]], np.float32)
    step = 0.05
    forward_cost, _ = objective.evaluate(displacements + step * direction)
    backward_cost, _ = objective.evaluate(displacements - step * direction)
    _, gradient = objective.evaluate(displacements)
    assert np.sum(gradient * direction) == pytest.approx((forward_cost - backward_cost) / (2 * step), rel=0.03)

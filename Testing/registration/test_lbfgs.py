import numpy as np
import pytest

from heartfit.registration.lbfgs import minimize_lbfgs

CURVATURES = np.array([1, 30, 5], np.float32)
INITIAL_PARAMETERS = np.zeros(3, np.float32)


def evaluate_quadratic(parameters):
    return float(CURVATURES @ (parameters - 2) ** 2), 2 * CURVATURES * (parameters - 2)


def test_minimize_lbfgs_solves_ill_conditioned_quadratic():
    solution, reached_constraint = minimize_lbfgs(evaluate_quadratic, INITIAL_PARAMETERS, 40, max_step=1)
    assert solution == pytest.approx(2, abs=0.02)
    assert not reached_constraint


def test_minimize_lbfgs_stops_before_infeasible_step():
    solution, reached_constraint = minimize_lbfgs(
        evaluate_quadratic, INITIAL_PARAMETERS, 40, max_step=1, is_feasible=lambda parameters: parameters.max() < 1
    )
    assert 0 < solution.max() < 1
    assert reached_constraint

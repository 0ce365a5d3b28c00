"""Limited-memory BFGS in float32.

On control point lattices, scipy's implementation spends more time on its own algebra than on the objective.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Takes parameters, and returns the value and its gradient.
type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

HISTORY_SIZE = 6
SUFFICIENT_DECREASE = 1e-4
BACKTRACK_FACTOR = 0.3
MIN_DECREASE = 1e-5


class _CorrectionPair(NamedTuple):
    step: np.ndarray
    gradient_change: np.ndarray
    curvature: float


def minimize_lbfgs(
    objective: Objective,
    initial_parameters: np.ndarray,
    max_evaluations: int,
    max_step: float,
    is_feasible: Callable[[np.ndarray], bool] | None = None,
) -> tuple[np.ndarray, bool]:
    """Minimize with a backtracking line search.

    Args:
        objective: The function to minimize.
        initial_parameters: A float32 array of any shape.
        max_evaluations: The limit on evaluations of `objective`, after the initial one.
        max_step: The largest change of any one parameter in one step.
        is_feasible: If it rejects the parameters of an otherwise acceptable step, the search ends before that step.

    Returns:
        The best parameters, and whether `is_feasible` ended the search.
    """
    parameters = initial_parameters
    value, gradient = objective(parameters)
    history: deque[_CorrectionPair] = deque(maxlen=HISTORY_SIZE)
    step = -gradient * (max_step / 2 / (float(np.abs(gradient).max()) + 1e-20))
    for _ in range(max_evaluations):
        step = step * (max_step / max(float(np.abs(step).max()), max_step))
        candidate = parameters + step
        new_value, new_gradient = objective(candidate)
        # Written with `not`, so that a NaN value also backtracks.
        if not new_value < value + SUFFICIENT_DECREASE * _compute_inner_product(gradient, step):
            step = step * BACKTRACK_FACTOR
            continue
        if is_feasible and not is_feasible(candidate):
            return parameters, True
        gradient_change = new_gradient - gradient
        decrease = value - new_value
        parameters, value, gradient = candidate, new_value, new_gradient
        curvature = _compute_inner_product(step, gradient_change)
        if curvature > 0:
            history.append(_CorrectionPair(step, gradient_change, curvature))
        if decrease < MIN_DECREASE:
            break
        step = _compute_search_direction(gradient, history) if history else 2 * step
    return parameters, False


def _compute_search_direction(gradient: np.ndarray, history: deque[_CorrectionPair]) -> np.ndarray:
    """Apply the two-loop recursion."""
    direction = -gradient
    alphas = []
    for pair in reversed(history):
        alpha = _compute_inner_product(pair.step, direction) / pair.curvature
        direction -= alpha * pair.gradient_change
        alphas.append(alpha)
    latest = history[-1]
    direction *= latest.curvature / _compute_inner_product(latest.gradient_change, latest.gradient_change)
    for pair, alpha in zip(history, reversed(alphas), strict=True):
        direction += (alpha - _compute_inner_product(pair.gradient_change, direction) / pair.curvature) * pair.step
    return direction


def _compute_inner_product(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i->", first.ravel(), second.ravel()))

import numpy as np

from heartfit.myocardium.fitting.postprocessing import (
    BACKGROUND_CLASS,
    LV_CLASS,
    RV_CLASS,
    WALL_CLASS,
    compute_shell_probabilities,
    threshold_shell_probabilities,
)
from heartfit.structures import LV, LV_WALL, RV


def test_compute_shell_probabilities_fills_holes_and_removes_disconnected_components():
    classes = np.zeros((4, 40, 40), int)
    classes[:, 10:30, 10:30] = WALL_CLASS
    classes[:, 14:26, 14:26] = LV_CLASS
    classes[:, 10:30, 30:] = RV_CLASS
    expected = np.array([0, LV.label, RV.label, LV_WALL.label])[classes]
    classes[1, 18:20, 18:20] = BACKGROUND_CLASS
    classes[2, 18:20, 33:35] = BACKGROUND_CLASS
    classes[:, :3, :3] = LV_CLASS
    classes[:, 37:, :3] = RV_CLASS

    actual = threshold_shell_probabilities(compute_shell_probabilities(np.eye(4)[classes]))
    np.testing.assert_array_equal(actual, expected)

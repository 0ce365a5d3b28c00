import numpy as np
import pytest

from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.temporal import smooth_motion

PHASES = 2 * np.pi * np.arange(20) / 20


def smooth_translations(priors, translations_mm):
    """Move the template along x, and return its (frames,) translations after smoothing."""
    control_points = priors.template + np.outer(translations_mm, [1, 0, 0, 0])[:, None]
    fits = [MedialFit(None, Atoms(priors.skeleton, points), np.zeros((0, 2)), None) for points in control_points]
    return np.array([(fit.atoms.control_points - priors.template)[0, 0] for fit in smooth_motion(fits)])


def test_smooth_motion_removes_jitter_and_keeps_systolic_peak(priors):
    expected_mm = 5 * np.cos(PHASES) + 1.5 * np.sin(2 * PHASES) + 0.5 * np.cos(3 * PHASES)
    actual_mm = smooth_translations(priors, expected_mm + 0.5 * np.cos(10 * PHASES))
    assert actual_mm == pytest.approx(expected_mm, abs=0.05)


def test_smooth_motion_keeps_most_of_abrupt_step(priors):
    expected_mm = np.where(np.pi > PHASES, 0.0, 10.0)
    assert smooth_translations(priors, expected_mm) == pytest.approx(expected_mm, abs=1)

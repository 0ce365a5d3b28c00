import threading

import numpy as np
import pytest

import heartfit
from heartfit import parallel
from heartfit.errors import FitError
from heartfit.myocardium import cine
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.validity import find_violations
from heartfit.myocardium.fitting import deformation
from heartfit.myocardium.fitting.postprocessing import create_no_heart_error
from heartfit.myocardium.methods.network import NetworkFitter
from heartfit.structures import LV
from Testing.helpers import get_values
from Testing.myocardium.beating_phantom import Contraction, build_cycle, simulate_cine

pytestmark = pytest.mark.slow

SYSTOLE = Contraction(0.6, 0.15)
CYCLE = build_cycle(SYSTOLE, 15)
SYSTOLE_INDEX = 6


@pytest.fixture(scope="module")
def cine_fit():
    """The result of the cine, and its number of Gauss-Newton steps."""
    calls = []
    take_step = deformation.take_gauss_newton_step

    def take_counted_step(*arguments, **keywords):
        calls.append(None)
        return take_step(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(deformation, "take_gauss_newton_step", take_counted_step)
        return heartfit.segment_myocardium(simulate_cine(CYCLE)), len(calls)


def test_cine_fit_is_valid_in_every_frame_after_few_steps(cine_fit, priors):
    result, step_count = cine_fit
    assert step_count < 3 * len(CYCLE)
    for frame in result.frames:
        assert not find_violations(Atoms(priors.skeleton, frame.state.parameters.control_points))


def test_cine_strain_curves_follow_phantom(cine_fit):
    result, _ = cine_fit
    expected = np.array([contraction.compute_strains() for contraction in CYCLE])
    assert result.phases[1].index == SYSTOLE_INDEX
    for key, expected_curve in zip(("lv_circumferential_strain", "lv_radial_strain"), expected.T, strict=True):
        actual_curve = [get_values(result, frame.index)[key] for frame in result.frames]
        assert actual_curve == pytest.approx(expected_curve, abs=4)


def test_cine_smoothing_does_not_flatten_end_systole(cine_fit):
    # Fixed middle slices are compared, because two frames locate the base less precisely than a cine does.
    def compute_ejected_fraction(diastole, systole):
        diastolic_count, systolic_count = (np.sum(frame.labels[2:7] == LV.label) for frame in (diastole, systole))
        return 1 - systolic_count / diastolic_count

    frames = cine_fit[0].frames
    expected = compute_ejected_fraction(*heartfit.segment_myocardium(simulate_cine([Contraction(), SYSTOLE])).frames)
    assert compute_ejected_fraction(frames[0], frames[SYSTOLE_INDEX]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("statistic", "limit_mm"), [(np.mean, 1), (np.max, 2)])
def test_cine_control_points_move_smoothly_and_periodically(cine_fit, statistic, limit_mm):
    # The phantom's base passes a slice. Without the coupling, the mean is 1.4 mm.
    points = np.array([frame.state.parameters.control_points[:, :3] for frame in cine_fit[0].frames])
    deviations_mm = np.linalg.norm(points - (np.roll(points, 1, axis=0) + np.roll(points, -1, axis=0)) / 2, axis=-1)
    frame_deviations_mm = np.sqrt(np.mean(deviations_mm**2, axis=1))
    assert statistic(frame_deviations_mm) < limit_mm


# Frame 3 is fitted before its adjacent frames, and frame 4 after them.
@pytest.mark.parametrize("outlier_index", [3, 4])
def test_cine_fit_ignores_apical_slice_that_only_one_frame_shows(monkeypatch, outlier_index):
    predict = NetworkFitter._predict_smoothed_probabilities

    def predict_short_heart(fitter, volume_index, window):
        probabilities = predict(fitter, volume_index, window)
        probabilities[7 if volume_index == outlier_index else 6 :] = np.eye(probabilities.shape[-1])[0]
        return probabilities

    monkeypatch.setattr(NetworkFitter, "_predict_smoothed_probabilities", predict_short_heart)
    frames = heartfit.segment_myocardium(simulate_cine([Contraction()] * 15)).frames
    assert [frame.state.parameters.apex_slices.tolist() for frame in frames] == [[5, 5, 5]] * 15


def test_cine_fit_does_not_depend_on_core_count(monkeypatch):
    scan = simulate_cine(CYCLE[::4])
    control_points = []
    for core_count in (1, 5):
        for module in (parallel, cine):
            monkeypatch.setattr(module, "get_cpu_count", lambda core_count=core_count: core_count)
        result = heartfit.segment_myocardium(scan)
        control_points.append([frame.state.parameters.control_points for frame in result.frames])
    np.testing.assert_array_equal(*control_points)


def test_cine_error_names_failed_frame_and_ends_all_threads(monkeypatch):
    fit_frame = NetworkFitter.fit_frame

    def fit_or_fail(fitter, volume_index, *arguments):
        if volume_index == 2:
            raise create_no_heart_error()
        return fit_frame(fitter, volume_index, *arguments)

    monkeypatch.setattr(NetworkFitter, "fit_frame", fit_or_fail)
    thread_count = threading.active_count()
    with pytest.raises(FitError, match="Frame 2 cannot be fitted"):
        heartfit.segment_myocardium(simulate_cine(CYCLE[::4]))
    assert threading.active_count() == thread_count

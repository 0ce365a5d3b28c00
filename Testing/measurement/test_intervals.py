from dataclasses import replace

import numpy as np
import pytest

from heartfit.measurement.intervals import CALIBRATED_MODEL_SHA256, ERROR_SCALES
from heartfit.measurement.measurements import measure_summary
from heartfit.myocardium.model import MedialModel
from heartfit.options import MyocardiumMethod
from heartfit.result.fit_state import CarriedBase
from heartfit.result.valve_plane import PlaneSource, ValvePlane
from heartfit.structures import LV, LV_WALL
from Testing import phantoms
from Testing.measurement.uncertain_phantoms import build_calibrated_result, build_uncertain_frame

Z_SCORE = 1.645
LV_SIGMA_ML = 9 * ERROR_SCALES[LV]
ED_SLICE_ML = phantoms.compute_tube_volume_ml(25) / 9
ES_SLICE_ML = phantoms.compute_tube_volume_ml(17) / 9


def get_offsets(result):
    """Return each interval's bounds relative to its value, by key."""
    return {
        measurement.key: (measurement.lower - measurement.value, measurement.upper - measurement.value)
        for measurement in measure_summary(result)
        if measurement.lower is not None
    }


def approx_symmetric(half_width):
    return pytest.approx((-half_width, half_width), rel=0.02)


def build_pair(es_doubts=(), **scan_fields):
    return build_calibrated_result(build_uncertain_frame(0, 25), build_uncertain_frame(1, 17, es_doubts), **scan_fields)


def test_calibration_belongs_to_the_shipped_model():
    """After retraining, run benchmarks/intervals.py and update its constants and figures."""
    assert MedialModel.load().identity.sha256 == CALIBRATED_MODEL_SHA256


def test_contour_errors_propagate_to_all_derived_values():
    offsets = get_offsets(build_pair(height_cm=180, weight_kg=80, heart_rate_bpm=60))
    half_width_ml = Z_SCORE * LV_SIGMA_ML
    assert offsets["lv_edv"] == approx_symmetric(half_width_ml)
    assert offsets["lv_edv_indexed"] == approx_symmetric(half_width_ml / 2)
    assert offsets["lv_stroke_volume"] == approx_symmetric(2**0.5 * half_width_ml)
    assert offsets["lv_cardiac_output"] == approx_symmetric(0.06 * 2**0.5 * half_width_ml)
    assert offsets["lv_mass"] == approx_symmetric(1.05 * Z_SCORE * 9 * ERROR_SCALES[LV_WALL])
    edv_ml, esv_ml = np.random.default_rng(0).normal([9 * ED_SLICE_ML, 9 * ES_SLICE_ML], LV_SIGMA_ML, (100_000, 2)).T
    expected = np.quantile(100 * (ES_SLICE_ML / ED_SLICE_ML - esv_ml / edv_ml), [0.05, 0.95])
    assert offsets["lv_ejection_fraction"] == pytest.approx(expected, abs=0.2)
    assert "lv_wall_thickness_mean" not in offsets


@pytest.mark.parametrize(("slice_index", "side"), [(0, 1), (1, 0)])
def test_doubtful_basal_slice_extends_one_side_until_it_is_answered(slice_index, side):
    result = build_pair([(LV, slice_index, 0.6 * ES_SLICE_ML)])
    offsets_ml = np.abs(get_offsets(result)["lv_esv"])
    assert offsets_ml[side] > ES_SLICE_ML + LV_SIGMA_ML
    assert offsets_ml[1 - side] < Z_SCORE * LV_SIGMA_ML
    answered = result.with_answered_question(f"lv:es:{slice_index}")
    assert get_offsets(answered)["lv_esv"] == approx_symmetric(Z_SCORE * LV_SIGMA_ML)


def test_interval_of_a_valve_plane_depends_on_its_source():
    def get_plane_offsets_ml(source):
        plane = ValvePlane(np.array([0, 0, 3.0]), np.array([0, 0, 1.0]), source)
        frame = replace(build_uncertain_frame(0, 25), valve_planes={LV.label: plane})
        return get_offsets(build_calibrated_result(frame))["lv_volume"]

    # The plane removes 80 % of the basal slice, which an expert would count whole.
    assert get_plane_offsets_ml(PlaneSource.STACK)[1] > 0.8 * ED_SLICE_ML
    expected_ml = Z_SCORE * np.hypot(LV_SIGMA_ML, 0.2 * ED_SLICE_ML)
    assert get_plane_offsets_ml(PlaneSource.LONG_AXIS) == approx_symmetric(expected_ml)


@pytest.mark.parametrize(("weight", "is_doubtful"), [(0.2, True), (0.8, False)])
def test_base_carried_from_a_similar_frame_removes_the_alternatives(weight, is_doubtful):
    frame = build_uncertain_frame(0, 25, [(LV, 0, 0.5 * ED_SLICE_ML)])
    state = replace(frame.state, carried_bases={LV.label: CarriedBase(weight=weight)})
    plane = ValvePlane(np.array([0, 0, -5.0]), np.array([0, 0, 1.0]))
    result = build_calibrated_result(replace(frame, state=state, valve_planes={LV.label: plane}))
    assert (get_offsets(result)["lv_volume"][1] > ED_SLICE_ML) == is_doubtful


def test_no_interval_without_a_calibration():
    result = build_pair()
    frames_with_trabeculae = tuple(
        replace(frame, state=replace(frame.state, trabecular_mask=np.zeros(frame.labels.shape, bool)))
        for frame in result.frames
    )
    assert not get_offsets(phantoms.build_result(*result.frames))
    assert not get_offsets(replace(result, method=MyocardiumMethod.ADABOOST))
    assert not get_offsets(replace(result, frames=frames_with_trabeculae))


def test_painted_frame_gives_no_interval():
    result = build_pair()
    labels = result.frame(1).labels.copy()
    labels[1] = 0
    assert set(get_offsets(result.with_labels(1, labels))) == {"lv_edv", "rv_edv", "lv_mass"}

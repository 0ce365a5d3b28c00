from dataclasses import replace

import numpy as np
import pytest

from heartfit.measurement.definitions import DEFINITIONS, MeasurementKind
from heartfit.measurement.measurements import measure, measure_summary
from heartfit.measurement.volumes import compute_volume_curves
from heartfit.structures import LV
from Testing import phantoms
from Testing.helpers import get_values
from Testing.phantoms import compute_tube_volume_ml


def test_measure_summary_matches_analytic_volumes():
    summary = measure_summary(phantoms.build_cine_result(heart_rate_bpm=60, height_cm=180, weight_kg=80))
    actual = {measurement.key: measurement.value for measurement in summary}
    lv_edv, lv_esv = compute_tube_volume_ml(25), compute_tube_volume_ml(17)
    rv_edv, rv_esv = ((compute_tube_volume_ml(radius + 20) - compute_tube_volume_ml(radius)) / 3 for radius in (33, 29))
    expected = {
        "lv_edv": lv_edv,
        "lv_esv": lv_esv,
        "lv_stroke_volume": lv_edv - lv_esv,
        "lv_ejection_fraction": 100 * (1 - lv_esv / lv_edv),
        "lv_cardiac_output": (lv_edv - lv_esv) * 0.06,
        "lv_mass": 1.05 * (compute_tube_volume_ml(33) - lv_edv),
        "rv_edv": rv_edv,
        "rv_esv": rv_esv,
    }
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=0.01)
    assert actual["rv_ejection_fraction"] == pytest.approx(100 * (1 - rv_esv / rv_edv), abs=0.5)
    assert actual["body_surface_area"] == 2
    for key in ("lv_edv", "rv_esv", "lv_stroke_volume", "lv_cardiac_output", "lv_mass"):
        assert actual[f"{key}_indexed"] == pytest.approx(actual[key] / 2, abs=0.01)


def test_measure_omits_values_whose_inputs_are_unknown():
    keys = get_values(phantoms.build_cine_result(weight_kg=80))
    assert not [key for key in keys if DEFINITIONS[key].kind is MeasurementKind.INDEXED]
    assert not [key for key in keys if "cardiac_output" in key or "peak" in key]


def test_measure_reports_no_phase_or_assumed_wall_for_single_frame():
    result = phantoms.build_result()
    assert not [key for key in get_values(result) if "edv" in key or "rv_wall" in key]
    assert measure_summary(result)[0].name == "LV cavity volume at the scanned phase"


def test_measure_gives_each_key_and_frame_once():
    measurements = measure(phantoms.build_cine_result(weight_kg=80))
    assert len({(measurement.key, measurement.frame) for measurement in measurements}) == len(measurements)


def test_measure_gives_peak_rates_of_sinusoid():
    times_ms = np.arange(20) * 50.0
    volumes_ml = 120 + 40 * np.cos(2 * np.pi * times_ms / 1000)
    frames = [
        phantoms.build_frame(index, np.sqrt(volume / compute_tube_volume_ml(1)))
        for index, volume in enumerate(volumes_ml)
    ]
    result = phantoms.build_result(*frames, frame_times_ms=tuple(times_ms))
    assert compute_volume_curves(result)[LV] == pytest.approx(volumes_ml, rel=0.01)
    values = get_values(result)
    assert values["lv_peak_ejection_rate"] == pytest.approx(80 * np.pi, rel=0.04)
    assert values["lv_peak_filling_rate"] == pytest.approx(80 * np.pi, rel=0.04)
    assert "lv_peak_filling_rate" not in get_values(replace(result, frames=result.frames[:12]))
    assert "lv_peak_ejection_rate" not in get_values(replace(result, frame_times_ms=None))

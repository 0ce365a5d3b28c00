from dataclasses import replace
from pathlib import Path

from heartfit.report.cohort_table import (
    FAILED,
    CohortEntry,
    build_cohort_entry,
    build_cohort_table,
    sort_by_review_priority,
)


def build_entry(rows, ed_frame=None, es_frame=None, **fields):
    document = {
        "status": "automatic",
        "accepted": None,
        "case": {"label": ""},
        "corrected": False,
        "program_version": "0.1.0",
        "model": {"name": "phantom", "sha256": "0", "licence": "CC0-1.0"},
        "frames": [0] if ed_frame is None else [0, 1, 2],
        "ed_frame": ed_frame,
        "es_frame": es_frame,
        "notes": [],
        "warnings": [],
        "measurements": [dict(zip(("key", "unit", "frame", "value"), row, strict=True)) for row in rows],
    }
    return build_cohort_entry("study", Path("study"), document | fields)


def get_measurement_cells(entry):
    [row] = build_cohort_table([entry])
    return [(name, value) for name, value in row.items() if isinstance(value, float)]


def test_cohort_table_gives_cine_thickness_by_phase_and_omits_frame_volumes():
    measurements = [
        ("segment_01_thickness", "mm", 0, 7.0),
        ("segment_01_thickening", "%", None, 50.0),
        ("lv_stroke_volume", "mL", None, 70.0),
        ("lv_cardiac_output_indexed", "L/min/m2", None, 2.5),
        ("lv_volume", "mL", 0, 120.0),
        ("label_20_volume", "mL", 0, 5.0),
        *(("lv_wall_thickness_mean", "mm", frame, 8.0 + frame) for frame in range(3)),
        ("undefined_key_max", "mm", 1, 3.0),
    ]
    assert get_measurement_cells(build_entry(measurements, ed_frame=0, es_frame=2)) == [
        ("lv_stroke_volume_ml", 70),
        ("lv_cardiac_output_indexed_l_per_min_per_m2", 2.5),
        ("lv_wall_thickness_mean_ed_mm", 8),
        ("lv_wall_thickness_mean_es_mm", 10),
        ("undefined_key_max_mm", 3),
        ("segment_01_thickness_ed_mm", 7),
        ("segment_01_thickening_percent", 50),
    ]


def test_cohort_table_keeps_volume_and_thickness_of_single_frame():
    entry = build_entry([("lv_volume", "mL", 0, 120.0), ("lv_wall_thickness_max", "mm", 0, 9.0)])
    assert get_measurement_cells(entry) == [("lv_volume_ml", 120), ("lv_wall_thickness_max_mm", 9)]


def test_cohort_table_gives_intervals_and_automatic_values():
    measurement = {"key": "lv_edv", "unit": "mL", "frame": 0, "value": 120.0, "lower": 110.0, "upper": 131.0}
    entry = build_entry([], 0, 2, measurements=[measurement], automatic_values={"lv_edv": 140.0})
    assert dict(get_measurement_cells(entry)) == {
        "lv_edv_ml": 120,
        "lv_edv_ml_lower": 110,
        "lv_edv_ml_upper": 131,
        "lv_edv_ml_automatic": 140,
    }


def test_cohort_table_renames_list_columns_that_it_has_itself():
    list_columns = {"Status": "alive", "list_Status": "1", "corrected": "x"}
    [row] = build_cohort_table([replace(build_entry([]), list_columns=list_columns)])
    expected = {"status": "automatic", "list_list_Status": "alive", "list_Status": "1", "list_corrected": "x"}
    assert expected.items() <= row.items()


def test_sort_by_review_priority_puts_largest_effect_first_and_accepted_last():
    columns = {"label": ""}
    volumes = [("lv_volume", "mL", 0, 120.0), ("rv_volume", "mL", 0, 130.0)]
    expected = [
        build_entry(volumes[:1], withheld=[{"key": "rv_volume", "frame": 0, "reason": "poor_match"}]),
        build_entry(volumes, questions=[{"text": "Large", "effect": 16.0}]),
        build_entry(volumes, questions=[{"text": "Small", "effect": 4.0}], warnings=["a"]),
        CohortEntry("two warnings", Path(), "automatic", warnings=("a", "b"), columns=columns),
        CohortEntry("one warning", Path(), "corrected", warnings=("a",), columns=columns),
        CohortEntry("no result", Path(), FAILED, error="error"),
        CohortEntry("no warning", Path(), "automatic", columns=columns),
        CohortEntry("accepted", Path(), "accepted", warnings=("a", "b", "c"), columns=columns),
    ]
    assert sort_by_review_priority(expected[::-1]) == expected

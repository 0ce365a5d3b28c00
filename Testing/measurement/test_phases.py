import re
from dataclasses import replace

import numpy as np
import pytest

from heartfit.api.results import load, save, with_details
from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.measurement.notes import build_notes
from heartfit.measurement.phases import find_chamber_phases
from heartfit.options import Pipeline
from heartfit.report.report import render_report
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import LV, RV
from Testing import phantoms
from Testing.helpers import get_values

# Each voxel holds 1 mL.
GRID = Grid((2, 1, 200), np.zeros(3), 10 * np.eye(3))
BEAT_ML = [150, 140, 110, 80, 60, 65, 90, 120, 130, 135, 140, 148]


def build_result(lv_volumes_ml, rv_volumes_ml=None, reason_by_frame=None, pipeline=Pipeline.WHOLE_HEART):
    frames = []
    for index, lv_ml in enumerate(lv_volumes_ml):
        labels = np.zeros(GRID.shape, np.uint8)
        labels[0, 0, :lv_ml] = LV.label
        labels[1, 0, : (rv_volumes_ml or lv_volumes_ml)[index]] = RV.label
        reason = (reason_by_frame or {}).get(index)
        frames.append(Frame(index, labels, unmeasured={LV.label: reason} if reason else {}))
    return Result(grid=GRID, frames=tuple(frames), structures=(LV, RV), pipeline=pipeline)


def get_lv_function(result):
    values = get_values(result)
    return tuple(values.get(key) for key in ("lv_edv", "lv_esv", "lv_ejection_fraction"))


def test_each_ventricle_has_its_own_phases():
    result = build_result(BEAT_ML, np.roll(BEAT_ML, 1).tolist())
    phases = find_chamber_phases(result, RV)
    assert (phases.largest.index, phases.smallest.index) == (1, 5)
    assert get_lv_function(result) == (150, 60, 60)
    assert get_values(result)["rv_ejection_fraction"] == 60


@pytest.mark.parametrize(
    ("volumes_ml", "reason"),
    [
        ([150, 149], UnmeasuredReason.NO_CONTRACTION),
        ([150, 149, 150, 148, 150, 149], UnmeasuredReason.NO_CONTRACTION),
        ([150, 145, 135, 120, 105], UnmeasuredReason.PARTIAL_CYCLE),
        ([90, 110, 125, 135, 145], UnmeasuredReason.PARTIAL_CYCLE),
        ([150, 100, 60, 110] * 3, UnmeasuredReason.NOT_GATED),
    ],
)
def test_function_is_withheld_unless_frames_trace_one_beat(volumes_ml, reason):
    result = build_result(volumes_ml)
    assert get_lv_function(result) == (None, None, None)
    assert find_chamber_phases(result, LV).withheld_reason is reason
    assert any(reason.description in note for note in build_notes(result))


@pytest.mark.parametrize("volumes_ml", [np.roll(BEAT_ML, -4).tolist(), BEAT_ML[:9], BEAT_ML[:5:2], [150, 60]])
def test_function_is_measured_wherever_beat_starts_or_ends(volumes_ml):
    assert get_lv_function(build_result(volumes_ml)) == (150, 60, 60)


@pytest.mark.parametrize(
    ("volumes_ml", "unmeasured_index", "reason", "expected"),
    [
        (BEAT_ML, 8, UnmeasuredReason.NO_CONTRAST, (150, 60, 60)),
        (BEAT_ML, 4, UnmeasuredReason.NO_CONTRAST, (150, None, None)),
        (BEAT_ML, 0, UnmeasuredReason.NO_CONTRAST, (None, 60, None)),
        ([140, 90, 60], 0, UnmeasuredReason.CUT_BY_FIELD_OF_VIEW, (None, 60, None)),
        ([150, 60], 1, UnmeasuredReason.NO_CONTRAST, (None, None, None)),
    ],
)
def test_extreme_beside_unmeasured_frame_is_withheld(volumes_ml, unmeasured_index, reason, expected):
    assert get_lv_function(build_result(volumes_ml, reason_by_frame={unmeasured_index: reason})) == expected


def test_erased_ventricle_gives_no_ejection_fraction():
    result = build_result([150, 100, 0])
    assert get_lv_function(result) == (150, None, None)
    assert [frame.index for frame in result.phases] == [0, 1]


def test_partly_labeled_frame_of_label_map_is_skipped():
    result = build_result(
        [150, 100, 60], reason_by_frame={1: UnmeasuredReason.PARTLY_LABELED}, pipeline=Pipeline.LABELS
    )
    assert get_lv_function(result) == (150, 60, 60)
    assert "lv_volume" not in get_values(result, frame=1)


def test_partly_labeled_frame_that_is_smaller_in_its_slices_withholds_end_systole():
    result = build_result(
        [150, 100, 60], reason_by_frame={2: UnmeasuredReason.PARTLY_LABELED}, pipeline=Pipeline.LABELS
    )
    assert get_lv_function(result) == (150, None, None)


@pytest.mark.parametrize("reason", [UnmeasuredReason.CUT_BY_FIELD_OF_VIEW, UnmeasuredReason.BASE_NOT_COVERED])
def test_truncated_frame_that_is_larger_withholds_end_diastole_elsewhere(reason):
    volumes_ml = [150, 120, 90, 60, 90, 120, 126, 124, 125, 145]
    assert get_lv_function(build_result(volumes_ml, reason_by_frame={0: reason, 9: reason})) == (None, 60, None)


def test_unmeasured_frame_does_not_hide_several_beats():
    result = build_result([150, 100, 60, 110] * 4, reason_by_frame={5: UnmeasuredReason.BLANK_SLICE})
    assert find_chamber_phases(result, LV).withheld_reason is UnmeasuredReason.NOT_GATED


@pytest.mark.parametrize(
    ("lv_volumes_ml", "rv_volumes_ml", "expected"),
    [([150, 60], [200, 196], 2), ([150, 60], [200, 200], None), ([150, 149], [200, 190], None)],
)
def test_small_rv_ejection_fraction_needs_contracting_lv(lv_volumes_ml, rv_volumes_ml, expected):
    assert get_values(build_result(lv_volumes_ml, rv_volumes_ml)).get("rv_ejection_fraction") == expected


@pytest.mark.parametrize(("volumes_ml", "has_rates"), [(BEAT_ML, True), ([150, 100, 60, 110] * 3, False)])
def test_chosen_phases_give_no_peak_rates_for_unordered_frames(volumes_ml, has_rates):
    result = replace(build_result(volumes_ml), frame_times_ms=tuple(range(0, 840, 70)))
    values = get_values(with_details(result, ed=0, es=volumes_ml.index(60)))
    assert values["lv_ejection_fraction"] == 60
    assert ("lv_peak_ejection_rate" in values) is has_rates


def test_cycle_defect_is_stored_and_yields_to_chosen_phases(tmp_path):
    result = phantoms.build_cine_result(cycle_defect=UnmeasuredReason.PARTIAL_CYCLE)
    save(replace(result, scan=None), tmp_path)
    values = get_values(load(tmp_path))
    assert "lv_mass" in values
    assert not [key for key in values if key.endswith(("_esv", "_ejection_fraction", "_thickening"))]
    assert "lv_ejection_fraction" in get_values(with_details(result, ed=1, es=2))


def test_report_names_no_undetermined_phase():
    result = phantoms.build_cine_result(cycle_defect=UnmeasuredReason.PARTIAL_CYCLE)
    assert not re.search("at end (diastole|systole)|>E[DS]<", render_report(result))
    assert re.findall(">(E[DS])<", render_report(with_details(result, ed=1))) == ["ED"]

from dataclasses import replace

import numpy as np
import pytest

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.geometry.polydata import convert_from_polydata
from heartfit.measurement.measurements import measure
from heartfit.structures import LV, RV


def test_result_is_displayed_as_computed(user, phantom_scan, phantom_result):
    user.load_scan(phantom_scan, phantom_result)
    frame = phantom_result.frames[0]
    np.testing.assert_array_equal(user.read_labels(), frame.labels)
    values = {measurement.name: measurement.value for measurement in measure(phantom_result)}
    assert user.read_measurements()
    assert all(
        displayed == pytest.approx(values[name], abs=0.06) for name, displayed in user.read_measurements().items()
    )
    surface = convert_from_polydata(user.case.get_node(LV.key).GetPolyData())
    assert surface.compute_volume() == pytest.approx(frame.surfaces[LV.key].compute_volume(), rel=1e-4)
    np.testing.assert_allclose(
        surface.points.min(axis=0)[:2], -frame.surfaces[LV.key].points.max(axis=0)[:2], atol=1e-3
    )
    assert phantom_result.license_text in user.get_widget("noticeLabel").text()


def test_warning_click_selects_its_frame_and_slice(user, cine_scan, cine_result):
    frames = [replace(frame, warnings=()) for frame in cine_result.frames]
    frames[1] = replace(
        frames[1], warnings=(QualityWarning(WarningCode.LABEL_GAP, "Doubtful <b>here</b>.", RV.label, 2),)
    )
    user.load_scan(cine_scan, replace(cine_result, frames=tuple(frames)))
    user.click_row("warningsList", user.get_row_texts("warningsList").index("⚠ Frame 1: Doubtful <b>here</b>."))
    assert user.case.frame_index == 1
    assert user.get_widget("sliceLabel").text() == "Slice 3:"


def test_warning_click_ignores_other_warning_whose_text_is_its_suffix(user, cine_scan, cine_result):
    warnings = [
        (QualityWarning(WarningCode.LABEL_GAP, "Check it.", LV.label, 5),),
        (),
        (QualityWarning(WarningCode.LABEL_GAP, "A gap. Check it.", LV.label, 3),),
    ]
    frames = tuple(replace(frame, warnings=warnings[frame.index]) for frame in cine_result.frames)
    user.load_scan(cine_scan, replace(cine_result, frames=frames))
    user.click_row("warningsList", user.get_row_texts("warningsList").index("⚠ Frame 2: A gap. Check it."))
    assert user.case.frame_index == 2
    assert user.get_widget("sliceLabel").text() == "Slice 4:"


def test_warning_counts_slices_from_1_at_base(user, phantom_scan, phantom_result):
    warning = QualityWarning(WarningCode.LABEL_GAP, "Check slice 2.", LV.label, 2)
    user.load_scan(
        phantom_scan, replace(phantom_result, frames=(replace(phantom_result.frames[0], warnings=(warning,)),))
    )
    assert "⚠ Check slice 3." in user.get_row_texts("warningsList")


def test_summary_has_ventricles_side_by_side_with_indexed_values_and_ranges(user, cine_scan, cine_result):
    user.load_scan(cine_scan, cine_result)
    values = {measurement.key: measurement.value for measurement in measure(cine_result)}
    assert {f"{values['lv_edv']:.0f}", f"{values['rv_edv']:.0f}"} <= set(user.read_summary()["EDV"])
    (measurement,) = (item for item in measure(cine_result) if item.key == "lv_edv")
    assert user.read_summary()["EDV"][1] == f"{measurement.lower:.0f}\N{EN DASH}{measurement.upper:.0f}"
    assert "normal" not in user.read_summary()["LV"]
    # The body surface area is 2 m2.
    for name, text in (("heightBox", "180"), ("weightBox", "80"), ("ageBox", "50")):
        user.type_text(name, text)
    user.select_item("sexBox", 2)
    summary = user.read_summary()
    assert float(summary["EDV"][-2]) == pytest.approx(values["rv_edv"] / 2, abs=0.51)
    assert summary["EDV"][-1] == "47\N{EN DASH}116"
    assert "49\N{EN DASH}102" in summary["EDV"]
    assert values["lv_ejection_fraction"] < 50
    assert summary["EF"][0] == f"↓{values['lv_ejection_fraction']:.0f}"
    assert "Kawel-Boehm" in user.get_widget("notesLabel").text()


def test_summary_marks_withheld_values(user, cine_scan, cine_result):
    user.load_scan(cine_scan, replace(cine_result, cycle_defect=UnmeasuredReason.NOT_GATED))
    assert user.read_summary()["EF"] == ["\N{EN DASH}"] * 2


def test_research_notice_is_shown_without_result(user):
    assert "not a medical device" in user.get_widget("noticeLabel").text()

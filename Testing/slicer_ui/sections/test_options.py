from dataclasses import replace

import numpy as np

from heartfit import save, segment_myocardium
from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.options import BaseConvention, PapillaryConvention
from heartfit.structures import RV
from Testing.io import dicom_files


def test_run_asks_about_default_spacing(user, phantom_scan):
    grid = Grid(phantom_scan.grid.shape, np.zeros(3), np.diag([1, 1, 10.0])[::-1])
    user.load_scan(Scan(phantom_scan.voxels, grid, oriented=False))
    user.click("runButton", False)
    assert "1 x 1 x 10 mm" in user.host.questions[0]
    assert "Volumes module" in user.message
    assert user.case.result is None
    user.click("runButton", True)
    assert user.case.result is not None, user.message
    assert not user.controller.options.confirm_spacing


def test_conventions_reach_pipeline_and_stay_with_case(user, phantom_scan):
    volume = user.load_scan(phantom_scan)
    user.select_item("baseBox", 1)
    user.select_item("papillaryBox", 1)
    user.click("runButton")
    assert not user.case.frame.valve_planes
    assert user.case.result.papillary is PapillaryConvention.MASS
    other_volume = user.load_scan(phantom_scan)
    user.select_item("baseBox", 0)
    user.select_item("papillaryBox", 0)
    user.select_volume(volume)
    assert (user.controller.options.base, user.get_widget("baseBox").currentIndex()) == (BaseConvention.SLICES, 1)
    user.select_volume(other_volume)
    assert user.controller.options.base is None


def test_opened_result_sets_conventions_of_its_case_only(user, phantom_scan, phantom, tmp_path):
    def read_choices():
        return [user.get_widget(name).currentText() for name in ("baseBox", "papillaryBox")]

    user.select_item("baseBox", 0)
    user.select_item("papillaryBox", 0)
    default_choices = read_choices()
    for base, papillary, expected_choices in (
        ("slices", "mass", ["Whole slices", "Count as mass"]),
        ("plane", "cavity", ["Valve plane", "Count as cavity"]),
    ):
        save(segment_myocardium(phantom_scan, phantom.landmarks, base=base, papillary=papillary), tmp_path / base)
        user.click("openResultButton", tmp_path / base)
        assert read_choices() == expected_choices
        assert (user.controller.options.base, user.controller.options.papillary) == (base, papillary)
    user.load_scan(phantom_scan)
    assert read_choices() == default_choices
    assert user.controller.options.base is None


def test_typed_series_selects_stack_once(user, tmp_path):
    datasets = dicom_files.create_cine(frame_count=4) + dicom_files.create_cine(frame_count=5, series_number=2)
    dicom_files.save_datasets(tmp_path, datasets)
    user.type_text("seriesEdit", "2")
    user.click("dicomButton", tmp_path)
    assert user.case.cine.frame_count == 5
    assert not user.get_widget("seriesEdit").text()


def test_review_names_cause_of_withheld_function_and_no_keyword(user, cine_scan, cine_result):
    warning = QualityWarning(WarningCode.SCAN_MOVED, "Give it as `series`.")
    user.load_scan(cine_scan, replace(cine_result, cycle_defect=UnmeasuredReason.NOT_GATED, scan_warnings=(warning,)))
    assert not any("ejection" in name for name in user.read_measurements())
    assert UnmeasuredReason.NOT_GATED.description in user.get_widget("withheldLabel").text()
    assert user.get_widget("esButton").text() == "ES: 2?"
    assert user.get_row_texts("warningsList")[0].endswith("Give it as Advanced > Series.")


def test_review_does_not_highlight_structures_that_are_never_measured(user, phantom_scan, phantom_result):
    frame = replace(phantom_result.frames[0], unmeasured={RV.label: UnmeasuredReason.EXTENT_FROM_PRIOR})
    user.load_scan(phantom_scan, replace(phantom_result, frames=(frame,)))
    assert not user.reveal_widget("withheldLabel").isVisible()
    assert UnmeasuredReason.EXTENT_FROM_PRIOR.description in user.get_widget("notesLabel").text()

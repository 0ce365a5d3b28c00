import csv

import pytest

from heartfit.api.results import load
from heartfit.slicer_ui.scene import nodes
from heartfit.structures import LV
from Testing.cli.commands.test_batch import run_phantom_batch


def read_cohort_table(directory):
    with (directory / "cohort.csv").open(encoding="utf-8-sig") as path:
        return {row["id"]: row for row in csv.DictReader(path)}


@pytest.fixture
def open_cohort(user, tmp_path):
    run_phantom_batch(tmp_path, ["a", "bad", "c"])
    user.click("openCohortButton", tmp_path)
    user.type_text("reviewerEdit", "AB")


@pytest.mark.usefixtures("open_cohort")
def test_accept_saves_case_rebuilds_table_and_opens_next(user, tmp_path):
    assert user.get_widget("cohortList").count() == 2
    user.erase_slice(LV)
    volume_ml = user.read_measurements()["LV cavity volume at the scanned phase"]
    user.click("acceptButton")
    assert read_cohort_table(tmp_path)["a"]["status"] == "accepted"
    assert user.get_widget("cohortList").itemText(0) == "a (accepted)"
    assert float(read_cohort_table(tmp_path)["a"]["lv_volume_ml"]) == pytest.approx(volume_ml, abs=0.06)
    assert user.get_widget("cohortList").currentText() == "c (automatic)"
    assert (
        len(nodes.get_nodes_by_class("vtkMRMLScalarVolumeNode"))
        == len(nodes.get_nodes_by_class("vtkMRMLSegmentationNode"))
        == 1
    )
    user.click("acceptButton")
    assert "last case" in user.message
    assert read_cohort_table(tmp_path)["c"]["status"] == "accepted"


@pytest.mark.usefixtures("open_cohort")
@pytest.mark.parametrize("is_confirmed", [True, False])
def test_next_case_loses_no_edit(user, is_confirmed, tmp_path):
    user.erase_slice(LV)
    user.click("nextButton", is_confirmed)
    assert load(tmp_path / "cases" / "a").corrected == is_confirmed
    assert len(nodes.get_nodes_by_class("vtkMRMLSegmentationNode")) == 2 - is_confirmed
    user.press_key("P")
    assert user.case.result.corrected == is_confirmed
    user.press_key("N")
    assert user.get_widget("cohortList").currentText() == "c (automatic)"

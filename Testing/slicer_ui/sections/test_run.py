from dataclasses import replace

import numpy as np
import pytest
import slicer

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.image.scan import Scan
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene import nodes
from heartfit.structures import RV
from Testing.slicer_ui.host import qt
from Testing.slicer_ui.masks import compute_rim_mask


@pytest.mark.usefixtures("phantom_case")
def test_run_asks_before_discarding_edit(user):
    user.paint(RV, compute_rim_mask(user.read_labels(), RV), erase=True)
    edited_labels = user.read_labels()
    user.click("runButton", False)
    np.testing.assert_array_equal(user.read_labels(), edited_labels)
    model_node_count = slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLModelNode")
    user.click("runButton", True)
    assert user.case.result.status is Status.AUTOMATIC
    assert (user.read_labels() != edited_labels).any()
    assert slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLModelNode") == model_node_count


@pytest.mark.usefixtures("phantom_case")
def test_run_asks_before_discarding_edit_made_meanwhile(user):
    erased = compute_rim_mask(user.read_labels(), RV)
    user.click("runButton", wait=False)
    qt.answers.append(False)
    user.paint(RV, erased, erase=True)
    assert not user.read_labels()[erased].any()


def test_run_keeps_header_warnings_and_demographics(user, phantom_scan):
    warning = QualityWarning(WarningCode.FILES_SKIPPED, "From the header.")
    user.load_scan(replace(phantom_scan, warnings=(warning,), height_cm=170.0))
    user.click("runButton")
    assert "⚠ From the header." in user.get_row_texts("warningsList")
    assert user.get_widget("heightBox").text() == "170"


def test_run_failure_shows_error_message(user, phantom, phantom_scan, tmp_path):
    user.load_scan(Scan(np.ones_like(phantom_scan.voxels), phantom.grid, oriented=True))
    user.click("runButton")
    assert "blank" in user.message
    user.load_scan(phantom_scan)
    user.widgets.modelPath.currentPath = str(tmp_path)
    user.click("runButton")
    user.widgets.modelPath.currentPath = ""
    assert "not a complete HeartFit model" in user.message
    assert not nodes.get_nodes_by_class("vtkMRMLSegmentationNode")

import threading

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from heartfit.measurement.site_search import search_sites
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene import nodes, views, volumes
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.structures import RV
from Testing.slicer_ui.user import User


def test_closing_scene_during_load_leaves_it_empty(user, phantom_image, tmp_path):
    sitk.WriteImage(phantom_image, tmp_path / "scan.nrrd")
    user.click("fileButton", tmp_path / "scan.nrrd", wait=False)
    slicer.mrmlScene.Clear()
    user.click("fileButton", tmp_path / "absent.nrrd")
    assert "does not exist" in user.message
    assert not nodes.get_nodes_by_class(volumes.VOLUME_CLASS)


def test_run_finishing_in_another_module_defers_view_changes(user, phantom_scan):
    user.load_scan(phantom_scan)
    user.click("runButton", wait=False)
    user.host.select_module(None)
    initial_field_of_view = views.get_slice_node().GetFieldOfView()
    user.wait_until_idle()
    assert user.case.result
    assert views.get_slice_node().GetFieldOfView() == initial_field_of_view
    user.host.select_module(user.module_name)
    assert views.get_slice_node().GetFieldOfView() < initial_field_of_view
    assert user.read_measurements()


def test_cases_in_one_scene_keep_their_results(user, phantom_scan, phantom_result, cine_scan, cine_result):
    first_volume = user.load_scan(phantom_scan, phantom_result)
    user.erase_slice(RV)
    first_labels = user.case.get_node(LABELS_ROLE)
    table = user.read_measurements()
    user.load_scan(cine_scan, cine_result)
    second_labels = user.case.get_node(LABELS_ROLE)
    assert user.case.result.status is Status.AUTOMATIC
    assert not first_labels.GetDisplayVisibility()
    user.select_volume(first_volume)
    assert user.read_measurements() == table
    assert user.case.result.status is Status.CORRECTED
    assert first_labels.GetDisplayVisibility()
    assert not second_labels.GetDisplayVisibility()


@pytest.mark.parametrize("removed", ["scene", "volume"])
def test_closing_during_run_leaves_no_outputs(user, removed, phantom_scan):
    volume = user.load_scan(phantom_scan)
    user.click("runButton", wait=False)
    slicer.mrmlScene.Clear() if removed == "scene" else slicer.mrmlScene.RemoveNode(volume)
    user.wait_until_idle()
    assert not user.get_widget("runButton").isEnabled()
    user.load_scan(phantom_scan)
    user.click("proposeButton")
    assert "proposed" in user.message
    assert not nodes.get_nodes_by_class("vtkMRMLSegmentationNode")


def test_deleting_segmentation_removes_result(user, cine_scan, cine_result, phantom_scan, phantom_result):
    for scan, result in ((phantom_scan, phantom_result), (cine_scan, cine_result)):
        user.load_scan(scan, result)
        slicer.mrmlScene.RemoveNode(user.case.get_node(LABELS_ROLE))
        user.wait_until_idle()
        assert user.get_widget("acceptButton").isVisible() == (user.case.result is not None)
        user.show_result(result)
        np.testing.assert_array_equal(user.read_labels(), result.frames[0].labels)


def test_reloaded_module_keeps_result(user, phantom_scan, phantom_result):
    user.load_scan(phantom_scan, phantom_result)
    user.erase_slice(RV)
    table = user.read_measurements()
    user.host.reload_module(user.module_name)
    user.wait_until_idle()
    assert user.read_measurements() == table
    user.click("refitButton")
    assert not user.case.frame.outdated


def test_edited_whole_heart_is_measured_outside_main_thread(host, heart_scan, heart_result, monkeypatch):
    def record_thread(*arguments):
        threads.append(threading.current_thread())
        return search_sites(*arguments)

    user = User(host, "WholeHeartSeg")
    user.load_scan(heart_scan, heart_result)
    initial_values = user.read_measurements()
    threads = []
    monkeypatch.setattr("heartfit.measurement.cross_sections.search_sites", record_thread)
    user.erase_slice(RV)
    assert threads[0] is not threading.main_thread()
    assert user.read_measurements() != initial_values

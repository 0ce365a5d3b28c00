"""The modules' logic classes, as a script in Slicer's console uses them."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import slicer

import heartfit
from heartfit.errors import InputError, InvalidOptionError, OutputExistsError, StoredDataError
from heartfit.options import MyocardiumOptions, WholeHeartMethod, WholeHeartOptions
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene import nodes, segments, space, volumes
from heartfit.slicer_ui.scene.case import RESULT_ROLE
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.structures import LV, RV
from Testing.helpers import compute_dice
from Testing.slicer_ui.host.application import ROOT
from Testing.slicer_ui.host.scripted import ScriptedLoadableModuleLogic
from Testing.slicer_ui.user import User, export_labels


def create_logic(module_name):
    return getattr(sys.modules[module_name], f"{module_name}Logic")()


def read_output_labels(output):
    return export_labels(output.segmentation_node, output.volume_node, output.result.structures)


def erase_rv(output):
    """Edit the segmentation node as another module would."""
    result = output.result
    labels = np.where(result.frames[0].labels == RV.label, 0, result.frames[0].labels)
    edited_frame = replace(result.frames[0], labels=labels)
    segments.write_labels(output.segmentation_node, edited_frame, result.grid, result.structures)


@pytest.fixture
def logic(host):
    return create_logic("MedialMyocardium")


@pytest.fixture
def volume(host, phantom_scan):
    return volumes.add_scan(phantom_scan, "Scan")


@pytest.fixture
def options(phantom):
    return MyocardiumOptions.parse(landmarks=phantom.landmarks)


@pytest.mark.parametrize("module_name", ["MedialMyocardium", "WholeHeartSeg"])
def test_widget_exposes_module_logic(host, module_name):
    logic = host.get_module_widget(module_name).logic
    assert isinstance(logic, ScriptedLoadableModuleLogic)
    assert (type(logic).__name__, logic.moduleName) == (f"{module_name}Logic", module_name)


def test_segment_myocardium_needs_no_widget(logic, volume, options, phantom_result, monkeypatch):
    monkeypatch.delattr(slicer.util, "loadUI")
    monkeypatch.delattr(slicer.util, "getModuleWidget")
    messages = []
    assert logic.get_result(volume) is None
    output = logic.segment(volume, options, progress=messages.append)
    assert output.volume_node is volume
    assert logic.active_case is None
    assert messages
    np.testing.assert_array_equal(read_output_labels(output), phantom_result.frames[0].labels)
    np.testing.assert_array_equal(logic.get_result(volume).frames[0].labels, phantom_result.frames[0].labels)


def test_segment_whole_heart_uses_options_and_panel_opens_result(host, heart_scan, heart_phantom):
    volume = volumes.add_scan(heart_scan, "CT")
    output = create_logic("WholeHeartSeg").segment(volume, WholeHeartOptions.parse(method="mesh"))
    assert output.result.method is WholeHeartMethod.MESH
    assert compute_dice(read_output_labels(output), heart_phantom.labels, LV.label) > 0.85

    user = User(host, "WholeHeartSeg")
    assert user.case.get_node(LABELS_ROLE) is output.segmentation_node
    assert user.case.result.status is Status.AUTOMATIC
    assert user.get_widget("methodBox").currentText() == "Deformable mesh (fastest)"
    user.select_item("methodBox", 0)


def test_segment_sequence_selects_requested_frame(logic, cine_scan):
    volume = volumes.add_scan(cine_scan, "Cine")
    output = logic.segment(volume, MyocardiumOptions(frame=2))
    assert [frame.index for frame in output.result.frames] == [2]
    np.testing.assert_array_equal(read_output_labels(output), output.result.frames[0].labels)


def test_segment_scaled_volume_returns_hardened_copy(logic, volume):
    transform = nodes.add_node("vtkMRMLLinearTransformNode", "Scaling")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.diag([1.1, 1.1, 1.1, 1])))
    volume.SetAndObserveTransformNodeID(transform.GetID())
    output = logic.segment(volume)
    assert output.volume_node is not volume
    assert space.is_rigid(output.volume_node)
    assert logic.get_result(output.volume_node) is not None


def test_segment_replaces_edited_result_only_with_overwrite(logic, volume, options):
    logic.segment(volume, options)
    erase_rv(logic.segment(volume, options))
    assert logic.get_result(volume).status is Status.CORRECTED
    with pytest.raises(OutputExistsError):
        logic.segment(volume, options)
    assert RV.label not in logic.get_result(volume).frames[0].labels

    output = logic.segment(volume, options, overwrite=True)
    assert output.result.status is Status.AUTOMATIC
    assert RV.label in read_output_labels(output)
    assert len(nodes.get_nodes_by_class("vtkMRMLSegmentationNode")) == 1


def test_segment_keeps_edit_made_during_run(logic, volume, options):
    output = logic.segment(volume, options)
    with pytest.raises(OutputExistsError):
        logic.segment(volume, options, progress=lambda _message: erase_rv(output))
    assert RV.label not in read_output_labels(output)


def test_segment_replaces_damaged_fit_only_with_overwrite(logic, volume, options):
    logic.segment(volume, options)
    text_node = logic.get_case(volume).get_node(RESULT_ROLE)
    text_node.SetText(text_node.GetText()[:-999])
    with pytest.raises(StoredDataError):
        logic.get_result(volume)
    with pytest.raises(OutputExistsError):
        logic.segment(volume, options)
    assert logic.segment(volume, options, overwrite=True).result.status is Status.AUTOMATIC


def test_segment_updates_open_panel(user, logic, phantom_scan, phantom_result):
    volume = user.load_scan(phantom_scan, phantom_result)
    user.type_text("labelEdit", "Case 7")
    user.erase_slice(RV)
    output = logic.segment(volume, overwrite=True)
    user.wait_until_idle()
    assert user.case.result is output.result
    assert output.result.metadata.label == "Case 7"
    assert user.get_widget("statusLabel").text() == "Automatic"
    np.testing.assert_array_equal(user.read_labels(), output.result.frames[0].labels)


def test_segment_does_not_draw_over_other_open_case(user, logic, options, phantom_scan, phantom_result):
    open_volume = user.load_scan(phantom_scan, phantom_result)
    output = logic.segment(volumes.add_scan(phantom_scan, "Other"), options)
    user.wait_until_idle()
    assert user.case.volume is open_volume
    assert user.case.get_node(LABELS_ROLE).GetDisplayVisibility()
    assert not output.segmentation_node.GetDisplayVisibility()


def test_segment_raises_worker_error_with_its_data(logic, volume):
    with pytest.raises(InvalidOptionError) as raised:
        logic.segment(volume, MyocardiumOptions(frame=3))
    assert raised.value.parameter == "frame"
    assert not nodes.get_nodes_by_class("vtkMRMLSegmentationNode")


def test_segment_rejects_invalid_arguments(logic, volume):
    with pytest.raises(InvalidOptionError) as raised:
        logic.segment(volume, WholeHeartOptions())
    assert raised.value.parameter == "options"
    for node, cause in (
        (None, "must be a scalar volume"),
        (nodes.add_node("vtkMRMLModelNode", "Model"), "must be a scalar volume"),
        (slicer.vtkMRMLScalarVolumeNode(), "not in the scene"),
        (nodes.add_node(volumes.VOLUME_CLASS, "Empty"), "no voxels"),
    ):
        with pytest.raises(InputError, match=cause):
            logic.segment(node)


def test_segment_adds_nothing_if_scene_closes_during_run(logic, volume, options):
    with pytest.raises(InputError, match="not in the scene"):
        logic.segment(volume, options, progress=lambda _message: slicer.mrmlScene.Clear())
    assert not nodes.get_nodes_by_class("vtkMRMLSegmentationNode")


def test_relative_paths_refer_to_working_directory_of_script(logic, volume, options, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "heartfit" / "models" / "myocardium", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    logic.segment(volume, replace(options, model="model"))
    assert logic.read_options(logic.get_case(volume)).model == tmp_path / "model"
    logic.export_result(volume, "result")
    assert heartfit.load(tmp_path / "result").scan is not None


def test_export_result_writes_edits_and_overwrites_only_on_request(logic, volume, options, tmp_path):
    with pytest.raises(InputError, match="no result"):
        logic.export_result(volume, tmp_path / "result")
    output = logic.segment(volume, options)
    logic.export_result(volume, tmp_path / "result")
    erase_rv(output)
    with pytest.raises(OutputExistsError):
        logic.export_result(volume, tmp_path / "result")
    logic.export_result(volume, tmp_path / "result", overwrite=True)
    np.testing.assert_array_equal(heartfit.load(tmp_path / "result").frames[0].labels, read_output_labels(output))


def test_read_options_ignores_unknown_method(logic, volume):
    case = logic.get_case(volume)
    assert logic.read_options(case) is None
    case.node.SetParameter("method", "unknown")
    case.node.SetParameter("model", "my-model")
    assert logic.read_options(case) == MyocardiumOptions.parse(model="my-model")

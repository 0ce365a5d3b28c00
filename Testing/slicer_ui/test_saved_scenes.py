import json
from pathlib import Path

import numpy as np
import pytest
import slicer

from heartfit.api.editing import corrections_of
from heartfit.geometry.grid import Grid
from heartfit.geometry.polydata import convert_from_polydata
from heartfit.image.scan import Scan
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene import nodes, points, volumes
from heartfit.slicer_ui.scene.case import RESULT_ROLE
from heartfit.structures import RV
from Testing.slicer_ui.user import User

SCENE_PATHS = sorted(Path(__file__).with_name("saved").glob("*.mrb"))


@pytest.mark.parametrize("kind", ["volume", "cine"])
def test_reopened_scene_can_be_refitted(user, kind, phantom_scan, phantom_result, cine_scan, cine_result, tmp_path):
    user.load_scan(*((phantom_scan, phantom_result) if kind == "volume" else (cine_scan, cine_result)))
    user.type_text("labelEdit", 'Case "7" & <8>')
    erased = user.erase_slice(RV)
    before = user.case.result
    table = user.read_measurements()
    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    # The outlines are the only colored pixels.
    assert np.mean(np.ptp(user.host.layout.render_view("Red"), axis=-1) > 30) > 0.02
    assert user.read_measurements() == table
    assert user.case.result.metadata == before.metadata
    for frame, saved_frame in zip(user.case.result.frames, before.frames, strict=True):
        np.testing.assert_array_equal(frame.labels, saved_frame.labels)
        assert frame.outdated == saved_frame.outdated
    np.testing.assert_allclose(points.read_landmarks(user.case.ensure_landmarks_node()), before.landmarks, atol=1e-6)
    user.click("leftOutBox")
    assert corrections_of(user.case.frame).left_out
    assert not user.case.frame.outdated
    np.testing.assert_array_equal(user.read_labels(), user.case.frame.labels)
    assert not user.read_labels()[erased].any()


def test_save_dialog_writes_refitted_cine(user, cine_scan, cine_result, tmp_path):
    """Beside an .mrml file, the dialog writes only the nodes that say they have changed."""
    user.load_scan(cine_scan, cine_result)
    (directory := tmp_path / "scene").mkdir()
    assert slicer.mrmlScene.SaveSceneToSlicerDataBundleDirectory(str(directory), None, None)
    (path,) = directory.glob("*.mrml")
    user.open_scene(path)
    user.erase_slice(RV)
    user.click("refitButton")
    refitted = convert_from_polydata(user.case.get_node(RV.key).GetPolyData()).compute_volume()
    assert refitted != pytest.approx(cine_result.frames[0].surfaces[RV.key].compute_volume(), rel=0.01)
    for node in nodes.get_nodes_by_class("vtkMRMLStorableNode"):
        if node.GetSaveWithScene() and node.GetStorageNode() and node.GetModifiedSinceRead():
            assert node.GetStorageNode().WriteData(node)
    assert slicer.mrmlScene.Commit(str(path))
    user.open_scene(path)
    user.click("esButton")
    user.get_widget("frameSlider").setValue(0)
    assert convert_from_polydata(user.case.get_node(RV.key).GetPolyData()).compute_volume() == pytest.approx(
        refitted, rel=1e-4
    )
    assert user.case.result.status is Status.CORRECTED
    assert not user.case.frame.outdated


def test_left_handed_volume_survives_reversal_on_loading(user, phantom, tmp_path):
    for flip in (1, -1):
        grid = phantom.grid
        grid = Grid(
            grid.shape, grid.origin + (flip < 0) * (grid.shape[0] - 1) * grid.steps[0], grid.steps * [[flip], [1], [1]]
        )
        if np.linalg.det(grid.steps[::-1]) < 0:
            break
    user.load_scan(Scan(phantom.voxels[None, ::flip], grid, oriented=True))
    points.write_landmarks(user.case.ensure_landmarks_node(), phantom.landmarks)
    user.click("runButton")
    before = user.read_labels()
    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    assert np.linalg.det(volumes.get_volume_grid(user.case.volume).steps[::-1]) > 0
    assert user.case.result.status is Status.AUTOMATIC
    user.click("leftOutBox")
    assert 0.995 < np.mean(user.read_labels() == before) < 1


def test_damaged_fit_is_reported_and_scan_can_be_segmented_again(user, phantom_scan, phantom_result):
    user.load_scan(phantom_scan, phantom_result)
    user.erase_slice(RV)
    user.case.get_node(RESULT_ROLE).SetText(user.case.get_node(RESULT_ROLE).GetText()[:-999])
    user.host.reload_module(user.module_name)
    user.wait_until_idle()
    assert "damaged" in user.message
    assert user.case.result is None
    user.click("runButton", True)
    assert user.case.result.status is Status.AUTOMATIC


@pytest.mark.parametrize("scene", SCENE_PATHS, ids=lambda scene: scene.stem)
def test_scene_of_every_format_opens_with_its_values_and_can_be_refitted(user, scene):
    user.open_scene(scene)
    for module_name, table in json.loads(scene.with_suffix(".json").read_text(encoding="utf-8")).items():
        user = User(user.host, module_name)
        user.select_volume(slicer.mrmlScene.GetFirstNodeByName(module_name))
        result = user.case.result
        assert (result.status, result.metadata.label) == (Status.AUTOMATIC, "Synthetic"), user.message
        assert {name: user.read_measurements()[name] for name in table} == pytest.approx(table, abs=0.11)
        np.testing.assert_array_equal(user.read_labels(), user.case.frame.labels)
        user.erase_slice(RV)
        user.click("refitButton")
        assert not user.case.frame.outdated, user.message
        assert user.case.frame.heart or user.case.frame.medial, user.message

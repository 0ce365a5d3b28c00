from dataclasses import replace

import numpy as np
import pytest
from PySide6 import QtGui, QtTest

from heartfit.io.models import read_model, write_model
from heartfit.result.metadata import ModelRole
from heartfit.slicer_ui.scene import segments
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.sections.editing import EditingSection
from heartfit.structures import LV, LV_WALL, RV
from heartfit.whole_heart.mesh.model import MESH_MODEL_KIND
from Testing.slicer_ui.masks import MIDDLE_SLICE, compute_rim_mask, find_point_inside_lv
from Testing.slicer_ui.user import User

LV_VOLUME_NAME = "LV cavity volume at the scanned phase"


@pytest.mark.usefixtures("phantom_case")
def test_editor_is_attached_while_paint_group_is_expanded(user):
    (section,) = (section for section in user.panel.sections if isinstance(section, EditingSection))
    calls = section.editor.native.calls
    user.expand_group("paintGroup")
    assert calls[-2:] == [
        ("setSegmentationNode", user.case.get_node(LABELS_ROLE)),
        ("setSourceVolumeNode", user.case.volume),
    ]
    user.host.select_module(None)
    assert {("setActiveEffect", None), ("setSegmentationNode", None)} <= {*calls[-4:]}
    user.widgets.paintGroup.collapsed = True


@pytest.mark.usefixtures("phantom_case")
def test_erased_cavity_becomes_wall_and_updates_table(user):
    before = user.read_labels()
    volume_ml = user.read_measurements()[LV_VOLUME_NAME]
    erased = compute_rim_mask(before, LV)
    user.paint(LV, erased, erase=True)
    np.testing.assert_array_equal(user.read_labels(), np.where(erased, LV_WALL.label, before))
    assert volume_ml - user.read_measurements()[LV_VOLUME_NAME] == pytest.approx(
        erased.sum() * user.case.grid.voxel_volume_ml, abs=0.11
    )
    assert any("outdated" in text for text in user.get_row_texts("warningsList"))
    assert user.get_widget("statusLabel").text() == "Corrected"
    user.editor.Undo()
    user.wait_until_idle()
    np.testing.assert_array_equal(user.read_labels(), before)
    assert user.read_measurements()[LV_VOLUME_NAME] == volume_ml
    user.editor.Redo()
    user.wait_until_idle()
    np.testing.assert_array_equal(user.read_labels(), np.where(erased, LV_WALL.label, before))


@pytest.mark.usefixtures("phantom_case")
def test_undo_of_stray_stroke_leaves_no_wall(user):
    before = user.read_labels()
    stray_mask = np.zeros(user.case.grid.shape, bool)
    stray_mask[MIDDLE_SLICE, :4, :4] = True
    user.paint(LV, stray_mask)
    assert (user.case.frame.labels[stray_mask] == LV.label).all()
    user.editor.Undo()
    user.wait_until_idle()
    np.testing.assert_array_equal(user.case.frame.labels, before)


@pytest.mark.usefixtures("phantom_case")
def test_erasing_stray_stroke_or_whole_cavity_creates_no_wall(user):
    before = user.read_labels()
    stray_mask = np.zeros(user.case.grid.shape, bool)
    stray_mask[MIDDLE_SLICE, :6, :6] = True
    user.paint(LV, stray_mask)
    stray_mask[MIDDLE_SLICE, :3] = False
    user.paint(LV, stray_mask, erase=True)
    user.paint(LV, user.read_labels() == LV.label, erase=True)
    np.testing.assert_array_equal(user.case.frame.labels == LV_WALL.label, before == LV_WALL.label)


@pytest.mark.usefixtures("phantom_case")
def test_refit_moves_surfaces_and_keeps_labels(user):
    surface_volume = user.case.frame.surfaces[LV.key].compute_volume()
    user.paint(LV, compute_rim_mask(user.read_labels(), LV, slice(None)), erase=True)
    edited_labels = user.read_labels()
    user.click("refitButton")
    np.testing.assert_array_equal(user.read_labels(), edited_labels)
    assert user.case.frame.surfaces[LV.key].compute_volume() < 0.92 * surface_volume
    assert not any("outdated" in text for text in user.get_row_texts("warningsList"))


@pytest.mark.usefixtures("phantom_case")
def test_edit_in_another_module_is_collected(user):
    erased = compute_rim_mask(user.read_labels(), RV)
    user.host.select_module(None)
    user.paint(RV, erased, erase=True)
    user.host.select_module(user.module_name)
    user.wait_until_idle()
    assert not user.case.frame.labels[erased].any()
    assert user.case.result.corrected


@pytest.mark.usefixtures("phantom_case")
def test_one_history_covers_painting_pins_slices_and_refit(user):
    def record_state():
        states.append((user.read_labels(), user.read_measurements(), user.case.result.status))

    def assert_state(labels, values, status):
        np.testing.assert_array_equal(user.read_labels(), labels)
        np.testing.assert_array_equal(user.case.frame.labels, labels)
        assert (user.read_measurements(), user.case.result.status) == (values, status)

    states = []
    record_state()
    assert not user.get_widget("undoButton").isEnabled()
    user.scroll_to(user.case.grid.to_world(np.array([0, 70, 70])))
    user.click("inRvBox")
    record_state()
    user.click("pinLvButton")
    user.click_at(find_point_inside_lv(user))
    record_state()
    user.paint(LV, compute_rim_mask(user.read_labels(), LV, MIDDLE_SLICE + 1), erase=True)
    record_state()
    user.click("refitButton")
    record_state()
    user.type_text("labelEdit", "Kept")
    for state in states[-2::-1]:
        user.click("undoButton")
        assert_state(*state)
    assert not user.get_widget("undoButton").isEnabled()
    assert user.case.result.metadata.label == "Kept"
    for state in states[1:]:
        user.click("redoButton")
        assert_state(*state)
    user.click("undoButton")
    user.click("resetButton")
    assert not user.get_widget("redoButton").isEnabled()


@pytest.mark.usefixtures("phantom_case")
def test_undo_restores_own_segment(user):
    scar = replace(LV, key="scar")
    user.case.get_node(LABELS_ROLE).GetSegmentation().AddEmptySegment("scar")
    masks = np.zeros((3, *user.case.grid.shape), bool)
    masks[1:, MIDDLE_SLICE, :4, :4] = masks[2, MIDDLE_SLICE, :8, :8] = True
    for mask in masks[1:]:
        user.paint(scar, mask)
    for name, index in (("undoButton", 1), ("undoButton", 0), ("redoButton", 1), ("redoButton", 2)):
        user.click(name)
        labels = segments.read_labels(user.case.get_node(LABELS_ROLE), user.case.grid, [scar])
        np.testing.assert_array_equal(labels > 0, masks[index])
        assert sum(segment.mask.sum() for segment in user.case.result.user_segments) == masks[index].sum()


def test_undo_key_displays_frame_that_it_changes(user, cine_scan, cine_result):
    user.load_scan(cine_scan, cine_result)
    user.erase_slice(RV)
    user.get_widget("frameSlider").setValue(2)
    user.get_widget("tabWidget").activateWindow()
    user.wait_until_idle()
    QtTest.QTest.keySequence(user.get_widget("tabWidget"), QtGui.QKeySequence("Ctrl+Z"))
    user.wait_until_idle()
    assert user.case.frame_index == 0
    np.testing.assert_array_equal(user.read_labels(), cine_result.frames[0].labels)


@pytest.mark.slow
def test_refit_asks_once_for_mesh_model_of_result(host, heart_scan, heart_result, tmp_path):
    _, arrays = read_model(MESH_MODEL_KIND)
    write_model(MESH_MODEL_KIND, tmp_path, {**arrays, "note": np.zeros(1)}, {"name": "own", "licence": "CC0"})
    user = User(host, "WholeHeartSeg")
    user.load_scan(heart_scan, heart_result.with_model(ModelRole.MESH, read_model(MESH_MODEL_KIND, tmp_path)[0]))
    user.erase_slice(RV)
    user.click("refitButton", "")
    assert "needs the mesh model" in user.message
    for answers in ([tmp_path], []):
        user.erase_slice(RV)
        user.click("refitButton", *answers)
        assert not user.case.frame.outdated

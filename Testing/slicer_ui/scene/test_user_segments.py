from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.api.results import load, save
from heartfit.result.user_segments import UserSegment
from heartfit.slicer_ui.scene import segments
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.structures import LV, LV_WALL
from Testing.slicer_ui.masks import MIDDLE_SLICE

SCAR = replace(LV, key="scar")


def compute_patch_mask(labels, structures):
    """Return the voxels of `structures` in one half of the middle slice."""
    slices, rows, _ = np.indices(labels.shape)
    mask = np.isin(labels, [structure.label for structure in structures]) & (slices == MIDDLE_SLICE)
    return mask & (rows < rows[mask].mean())


def paint_scar(user, mask):
    segmentation = user.case.get_node(LABELS_ROLE).GetSegmentation()
    if segmentation.GetSegment(SCAR.key) is None:
        segmentation.AddEmptySegment(SCAR.key, "Narbe ä", (1, 0, 1))
    user.editor.GetSegmentEditorNode().SetSelectedSegmentID(SCAR.key)
    user.paint(SCAR, mask)
    user.editor.GetSegmentEditorNode().SetSelectedSegmentID(LV.key)


def read_scar(user):
    return segments.read_labels(user.case.get_node(LABELS_ROLE), user.case.grid, [SCAR]) > 0


@pytest.mark.parametrize("is_cine", [False, True])
def test_segment_over_lv_keeps_values_and_survives_export(user, is_cine, request, tmp_path):
    names = ("cine_scan", "cine_result") if is_cine else ("phantom_scan", "phantom_result")
    user.load_scan(*map(request.getfixturevalue, names))
    expected_values = user.read_measurements()
    labels = user.case.frame.labels
    mask = compute_patch_mask(labels, [LV, LV_WALL])
    # The second stroke lies within the first.
    for stroke in (mask, mask & (labels == LV_WALL.label)):
        paint_scar(user, stroke)
        assert user.read_measurements() == expected_values
        np.testing.assert_array_equal(user.read_labels(), labels)
    assert not user.case.frame.outdated

    user.type_text("reviewerEdit", "AB")
    user.click("acceptButton")
    user.click("exportButton", tmp_path)
    (path,) = tmp_path.glob("segments/*")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), mask)
    user.controller.remove_case()
    user.click("openResultButton", tmp_path)
    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    np.testing.assert_array_equal(read_scar(user), mask)
    segment = user.case.get_node(LABELS_ROLE).GetSegmentation().GetSegment(SCAR.key)
    assert (segment.GetName(), segment.GetColor()) == ("Narbe ä", (1, 0, 1))
    assert user.case.result.acceptance
    assert user.read_measurements() == expected_values


@pytest.mark.usefixtures("phantom_case")
def test_segment_in_erased_wall_withholds_values_until_wall_is_repainted(user, tmp_path):
    expected_values = user.read_measurements()
    mask = compute_patch_mask(user.case.frame.labels, [LV_WALL])
    paint_scar(user, mask)
    user.paint(LV_WALL, mask, erase=True)
    assert not any(name.startswith("LV mass") for name in user.read_measurements())
    assert "lies inside" in user.get_widget("withheldLabel").text()
    save(user.case.result, tmp_path)
    assert LV_WALL.label in load(tmp_path).frames[0].unmeasured
    user.paint(LV_WALL, mask)
    masses = {name: value for name, value in expected_values.items() if name.startswith("LV mass")}
    assert masses
    assert masses.items() <= user.read_measurements().items()
    assert not user.reveal_widget("withheldLabel").isVisible()


def test_segment_without_terminology_is_unchanged_by_saved_scene(user, phantom_scan, phantom_result, tmp_path):
    mask = compute_patch_mask(phantom_result.frames[0].labels, [LV_WALL])
    segment = UserSegment(key=SCAR.key, name="Scar", frame_index=0, color=(7, 99, 201), mask=mask).crop()
    user.load_scan(phantom_scan, replace(phantom_result, user_segments=(segment,)))
    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    np.testing.assert_array_equal(read_scar(user), mask)
    assert not user.case.result.corrected
    user.click("runButton", False)
    assert "segments that you added" in user.host.questions[0]

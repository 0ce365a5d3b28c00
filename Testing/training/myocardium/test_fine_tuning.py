import json

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.cli.main import main
from heartfit.io.images import to_sitk
from heartfit.io.models import read_model
from heartfit.myocardium.fitting.postprocessing import BACKGROUND_CLASS, LV_CLASS, RV_CLASS, WALL_CLASS
from heartfit.myocardium.model import LABELER_NAME, MedialModel
from heartfit.structures import LV
from heartfit.training.myocardium.partial_labels import extract_partially_labeled_slices, merge_classes
from heartfit.training.myocardium.slices import LabeledSlice, convert_labels_to_classes, find_whole_heart_pairs
from heartfit.training.myocardium.thick_walls import Lesion, measure_polar_wall, paint_lesion, warp_lesion
from Testing.myocardium.helpers import create_frame_scan

CENTER_INDEX = 60
INTENSITY_BY_CLASS = np.array([0.5, 1.0, 1.0, 0.2], np.float32)


def build_ring_classes(cavity_radius, outer_radius=35):
    """Return the classes of a round LV with the RV at larger column indices. Radii are in pixels."""
    rows, columns = np.indices((120, 140)) - CENTER_INDEX
    radii = np.hypot(rows, columns)
    masks = [radii < cavity_radius, radii < outer_radius, (radii < 65) & (columns > 20)]
    return np.select(masks, [LV_CLASS, WALL_CLASS, RV_CLASS], BACKGROUND_CLASS).astype(np.uint8)


@pytest.mark.parametrize("add_lesion", [warp_lesion, paint_lesion])
def test_add_lesion_thickens_septum_in_image_and_classes(add_lesion):
    classes = build_ring_classes(cavity_radius=25)
    to_pixels = np.array([[0.0, 1], [1, 0], [CENTER_INDEX, CENTER_INDEX]])
    original = LabeledSlice(INTENSITY_BY_CLASS[classes], classes, to_pixels)
    lesion = Lesion(angle=0, inward_mm=12, outward_mm=8, half_length_mm=25)
    thickened = add_lesion(original, measure_polar_wall(original), lesion, np.random.default_rng(0))
    for wall_mask in (thickened.classes == WALL_CLASS, thickened.image < 0.6):
        assert wall_mask[CENTER_INDEX, CENTER_INDEX : CENTER_INDEX + 60].sum() == pytest.approx(30, abs=1)
    assert np.array_equal(thickened.classes[:, :45], classes[:, :45])


@pytest.mark.parametrize(
    ("given_radius", "has_wall", "expected"),
    [(27, True, {LV_CLASS}), (33, True, {LV_CLASS, WALL_CLASS}), (27, False, {LV_CLASS, WALL_CLASS})],
)
def test_merge_classes_overrules_prediction_only_with_similar_cavity_and_wall(given_radius, has_wall, expected):
    predicted = build_ring_classes(cavity_radius=25)
    given = build_ring_classes(given_radius)
    given[(given == RV_CLASS) | ((given == WALL_CLASS) & (not has_wall))] = BACKGROUND_CLASS
    allowed_classes = np.array(merge_classes(given, predicted, np.eye(4)[predicted]))
    assert set(allowed_classes[:, CENTER_INDEX, CENTER_INDEX + 26]) == expected
    assert set(allowed_classes[:, CENTER_INDEX, CENTER_INDEX + 34]) == {WALL_CLASS}
    assert set(allowed_classes[:, CENTER_INDEX, CENTER_INDEX + 50]) == {RV_CLASS}


def test_extract_partially_labeled_slices_completes_rv_and_wall(phantom):
    cavity_labels = np.where(phantom.labels == LV.label, phantom.labels, 0)
    scan = create_frame_scan(phantom.voxels, phantom.grid)
    slices = extract_partially_labeled_slices(scan, cavity_labels, MedialModel.load())
    actual = np.array([labeled_slice.classes for labeled_slice in slices])
    expected = convert_labels_to_classes(phantom.labels)
    for class_index in (RV_CLASS, WALL_CLASS):
        assert np.mean(actual[expected == class_index] == class_index) > 0.75


def test_find_whole_heart_pairs_omits_skipped_names(tmp_path):
    for name in ("pat4", "pat44"):
        (tmp_path / f"{name}_image.nii").touch()
    assert find_whole_heart_pairs(tmp_path, "pat4$") == [(tmp_path / "pat44_image.nii", tmp_path / "pat44_label.nii")]


@pytest.mark.parametrize(
    ("predicted_class", "is_penalized"), [(LV_CLASS, False), (WALL_CLASS, False), (RV_CLASS, True)]
)
def test_compute_segmentation_loss_accepts_either_allowed_class(predicted_class, is_penalized):
    torch = pytest.importorskip("torch")
    from heartfit.training.myocardium.network import compute_segmentation_loss

    logits, targets = torch.zeros((2, 1, 4, 2, 2, 4))
    logits[:, predicted_class] = 10
    targets[:, [LV_CLASS, WALL_CLASS]] = 1
    assert (compute_segmentation_loss(logits, targets).item() > 0.01) == is_penalized


@pytest.mark.slow
def test_train_command_fine_tunes_only_labeler(cases_directory, phantom, tmp_path):
    partial_directory, model_directory = tmp_path / "partial", tmp_path / "model"
    partial_directory.mkdir()
    cavity_labels = np.where(phantom.labels == LV.label, phantom.labels, 0)
    for name in ("kept", "skipped"):
        sitk.WriteImage(to_sitk(phantom.voxels, phantom.grid), partial_directory / f"{name}.nrrd")
        sitk.WriteImage(to_sitk(cavity_labels, phantom.grid), partial_directory / f"{name}_label.nrrd")
    flags = ["--labels=lv=30,rv=10,lv_wall=20", "--skip=heart[1-3]|skipped", f"--partial-labels={partial_directory}"]
    assert main(["train", "myocardium", str(cases_directory), *flags, "--fine-tune=4", f"--out={model_directory}"]) == 0

    base, base_arrays = read_model("myocardium")
    _, arrays = read_model("myocardium", model_directory)
    changed_keys = [key for key in base_arrays if not np.array_equal(arrays[key], base_arrays[key])]
    assert {key.partition(".")[0] for key in changed_keys} == {LABELER_NAME}
    manifest = json.loads((model_directory / "manifest.json").read_text())
    assert (manifest["cases"], manifest["derived_from"]["sha256"]) == (2, base.sha256)
    assert base.license in manifest["licence"]


@pytest.mark.parametrize("flags", [["--fine-tune=4", "--networks"], ["--partial-labels=partial"], ["--model=model"]])
def test_train_command_rejects_flags_of_other_stage(cases_directory, tmp_path, capsys, flags):
    assert main(["train", "myocardium", str(cases_directory), *flags, f"--out={tmp_path / 'out'}"]) == 2
    assert "--fine-tune" in capsys.readouterr().err

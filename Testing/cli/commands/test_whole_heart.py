import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.cli.main import main
from heartfit.image.volume import Volume
from heartfit.io.images import read_labels, to_sitk
from heartfit.options import CaseSelection
from heartfit.whole_heart.atlas.atlas import compute_heart_size_mm
from heartfit.whole_heart.atlas.model import load_atlas_model
from heartfit.whole_heart.phantom import generate_heart_phantom

SCALES_BY_CASE = {"small": 0.8, "large": 1.1, "new": 0.9}
CASE_TABLE = "Case;Diagnosis\r\nsmall;VSD\r\nlarge; Normal\r\nnew;normal\r\n"


@pytest.fixture(scope="module")
def case_directory(tmp_path_factory):
    """Only the chambers are labeled, and the aorta with a value that HeartFit does not use."""
    directory = tmp_path_factory.mktemp("cases")
    for seed, (name, scale) in enumerate(SCALES_BY_CASE.items()):
        phantom = generate_heart_phantom("mri", seed, step_mm=2.2 * scale, scale=scale)
        labels = np.select([phantom.labels <= 4, phantom.labels == 6], [phantom.labels, np.uint8(20)])
        sitk.WriteImage(to_sitk(phantom.voxels, phantom.grid), directory / f"{name}_image.nrrd")
        sitk.WriteImage(to_sitk(labels, phantom.grid), directory / f"{name}_label.nrrd")
    (directory / "cases.csv").write_bytes(CASE_TABLE.encode())
    return directory


def run_command(*argv):
    return main([str(argument) for argument in argv])


def test_whole_heart_rejects_invalid_input_without_output(case_directory, tmp_path, capsys):
    ct_phantom = generate_heart_phantom("ct", step_mm=4.0)
    sitk.WriteImage(to_sitk(ct_phantom.voxels, ct_phantom.grid), tmp_path / "ct.nrrd")
    image_path = case_directory / "new_image.nrrd"
    output_directory = tmp_path / "out"
    for argv, expected_text in [
        ((tmp_path / "ct.nrrd", "--model", case_directory), "The model is for MRI"),
        ((image_path, "--model", case_directory, "--method", "mupps"), "heartfit train whole-heart"),
        ((image_path, "--model", case_directory, "--only", "nobody"), "--only"),
        ((image_path, "--model", case_directory, "--where", "age=3"), "Case, Diagnosis"),
        ((image_path, "--point", -900, 0, 0), "outside the image"),
        ((image_path, "--method", "network", "--fusion", "vote"), "--fusion vote requires --method"),
    ]:
        assert run_command("whole-heart", *argv, "--out", output_directory) == 2
        assert expected_text in capsys.readouterr().err
        assert not output_directory.exists()


@pytest.mark.slow
def test_whole_heart_uses_case_directory_as_atlas_pool(case_directory, tmp_path):
    flags = ("--model", case_directory, "--skip", "new", "--fusion", "vote", "--similarity", "nmi")
    assert run_command("whole-heart", case_directory / "new_image.nrrd", *flags, "--out", tmp_path) == 0
    actual, _ = read_labels(tmp_path / "labels.seg.nrrd")
    expected, _ = read_labels(case_directory / "new_label.nrrd")
    assert np.mean((actual == expected)[(actual > 0) | (expected > 0)]) > 0.8
    assert {path.stem for path in tmp_path.glob("surfaces/*.vtp")} == {"lv", "rv", "la", "ra", "label_20"}
    assert json.loads((tmp_path / "measurements.json").read_bytes())["method"] == "maps"


@pytest.mark.slow
def test_train_whole_heart_builds_mean_atlas_that_labels_new_case(case_directory, tmp_path):
    assert run_command("train", "whole-heart", case_directory, "--skip", "new", "--out", tmp_path / "model") == 0
    (atlas,) = load_atlas_model(tmp_path / "model", CaseSelection()).atlases
    label_paths = [case_directory / f"{name}_label.nrrd" for name in ("small", "large")]
    sizes_mm = [compute_heart_size_mm(Volume(*read_labels(path))) for path in label_paths]
    assert atlas.size_mm == pytest.approx(np.mean(sizes_mm), rel=0.04)
    assert atlas.label_values == (1, 2, 3, 4, 20)
    assert len(atlas.displacement_fields) == 2

    flags = ("--only", "new", "--model", tmp_path / "model", "--out", tmp_path / "scores")
    assert run_command("evaluate", "whole-heart", case_directory, *flags) == 0
    with (tmp_path / "scores" / "summary.csv").open(encoding="utf-8-sig") as file:
        mean_row = list(csv.DictReader(file))[-1]
    assert float(mean_row["dice"]) > 0.88
    assert float(mean_row["mean_mm"]) < 1.2

import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.cli.main import main
from heartfit.io.landmarks import read_landmarks, write_landmarks


@pytest.fixture
def argv(phantom, phantom_image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(phantom_image, "scan.nrrd")
    write_landmarks("points.mrk.json", phantom.landmarks)
    return ["myocardium", "scan.nrrd", "--landmarks", "points.mrk.json", "--out", "result"]


def edit_control_points(directory, edit):
    document = json.loads((directory / "points.mrk.json").read_text())
    edit(document["markups"][0]["controlPoints"])
    (directory / "points.mrk.json").write_text(json.dumps(document))


def test_myocardium_writes_result_directory(argv, phantom, phantom_result, tmp_path):
    process = subprocess.run([sys.executable, "-m", "heartfit", *argv], capture_output=True, text=True, check=True)
    assert "LV mass" in process.stdout
    assert "Fitted frame 0" in process.stderr
    directory = tmp_path / "result"
    names = {"labels.seg.nrrd", "medial.vtp", "fit.npz", "landmarks.mrk.json", "measurements.json", "measurements.csv"}
    assert names <= {path.name for path in directory.iterdir()}
    assert {path.stem for path in (directory / "surfaces").glob("*.vtp")} == {"lv", "rv", "lv_wall", "rv_wall"}
    labels = sitk.GetArrayFromImage(sitk.ReadImage(directory / "labels.seg.nrrd"))
    assert np.sum(labels != phantom_result.frames[0].labels) < 0.002 * np.count_nonzero(labels)
    np.testing.assert_allclose(read_landmarks(directory / "landmarks.mrk.json"), phantom.landmarks, atol=1e-3)


@pytest.mark.parametrize(
    ("corrupt_input", "expected_text"),
    [
        (lambda root: (root / "scan.nrrd").write_bytes(b"NRRD0004\n"), "scan.nrrd"),
        (lambda root: (root / "scan.nrrd").unlink(), "scan.nrrd"),
        (lambda root: (root / "points.mrk.json").unlink(), "points.mrk.json"),
        (lambda root: edit_control_points(root, lambda points: points.pop()), "Apex"),
        (lambda root: edit_control_points(root, lambda points: points[2].update(positionStatus="undefined")), "Septum"),
        (lambda root: edit_control_points(root, lambda points: points[2].update(position=[999, 0, 0])), "outside"),
    ],
)
def test_myocardium_rejects_invalid_input_with_one_line(argv, tmp_path, capfd, corrupt_input, expected_text):
    corrupt_input(tmp_path)
    paths_before = set(tmp_path.iterdir())
    assert main(argv) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert expected_text in line
    assert set(tmp_path.iterdir()) == paths_before


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (["--frame", "1"], "--frame 1 is out of range"),
        (["--model", "."], "model"),
        (["--export", "nifti,vrml"], "--export vrml"),
    ],
)
def test_myocardium_names_invalid_option(argv, capsys, flags, expected_text):
    assert main([*argv, *flags]) == 2
    assert expected_text in capsys.readouterr().err


def test_myocardium_keeps_existing_result(argv, tmp_path):
    (tmp_path / "result").mkdir()
    (tmp_path / "result" / "labels.seg.nrrd").write_text("corrected")
    assert main(argv) == 2
    assert (tmp_path / "result" / "labels.seg.nrrd").read_text() == "corrected"

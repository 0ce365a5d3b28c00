import csv
import json
import shutil

import pytest

from heartfit.cli.main import main
from heartfit.errors import ModelError
from heartfit.io.models import SHIPPED_MODELS_DIRECTORY, read_model
from heartfit.training.myocardium import train
from heartfit.training.myocardium.detectors import DetectorTrainingConfig

MAPPING_FLAGS = ["--labels", "lv=30,rv=10,lv_wall=20"]


@pytest.mark.slow
def test_train_command_builds_model_that_segments_held_out_case(cases_directory, tmp_path, monkeypatch):
    small_config = DetectorTrainingConfig(iteration_count=12, candidate_feature_count=30)
    monkeypatch.setattr(train, "DETECTOR_CONFIG", small_config)
    model_directory = tmp_path / "model"
    scores_directory = tmp_path / "scores"
    case_arguments = ["myocardium", str(cases_directory), *MAPPING_FLAGS]

    assert main(["train", *case_arguments, "--skip=heart3", "--networks=0.0002", f"--out={model_directory}"]) == 0
    manifest = json.loads((model_directory / "manifest.json").read_text())
    assert (manifest["cases"], manifest["format_version"]) == (3, 1)
    assert manifest["command"].startswith("heartfit train myocardium")
    assert set(read_model("myocardium", model_directory)[1]) == set(read_model("myocardium")[1])

    evaluation_flags = ["--only=heart3", "--method=adaboost", f"--model={model_directory}", f"--out={scores_directory}"]
    assert main(["evaluate", *case_arguments, *evaluation_flags]) == 0
    with (scores_directory / "cases.csv").open() as file:
        rows = {row["structure"]: row for row in csv.DictReader(file)}
    assert float(rows["generalised"]["dice"]) > 0.9
    assert float(rows["lv"]["mean_mm"]) < 1


def test_train_command_writes_nothing_for_too_few_cases(cases_directory, tmp_path, capsys):
    assert main(["train", "myocardium", str(cases_directory), "--only=heart0", f"--out={tmp_path / 'model'}"]) == 2
    assert "at least 3" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("manifest_change", "message"),
    [({"format_version": 99}, "newer"), ({"kind": "other"}, "Give a"), ({"sha256": "0"}, "damaged")],
)
def test_read_model_rejects_invalid_manifest(tmp_path, manifest_change, message):
    directory = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "myocardium", tmp_path / "model")
    manifest_path = directory / "manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | manifest_change))
    with pytest.raises(ModelError, match=message):
        read_model("myocardium", directory)


def test_shipped_models_total_at_most_25_mb():
    assert 0 < sum(path.stat().st_size for path in SHIPPED_MODELS_DIRECTORY.glob("*/*")) <= 25e6

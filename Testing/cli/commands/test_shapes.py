import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.cli.main import main
from heartfit.io.meshes import read_mesh
from heartfit.io.results.cohort_registry import CaseRecord, write_registry

SCALES = {"small": 0.8, "medium": 1.0, "large": 1.2}


@pytest.fixture(scope="module")
def cohort(phantom_result, tmp_path_factory):
    """Three scaled copies of one fit, an edited result and a failed study."""
    directory = tmp_path_factory.mktemp("cohort")
    frame = phantom_result.frames[0]
    for name, scale in SCALES.items():
        parameters = replace(frame.state.parameters, control_points=scale * frame.state.parameters.control_points)
        scaled_frame = replace(frame, state=replace(frame.state, parameters=parameters))
        heartfit.save(replace(phantom_result, frames=(scaled_frame,)), directory / "cases" / name)
    edited_result = heartfit.with_labels(phantom_result, 0, np.roll(frame.labels, 1, axis=2))
    heartfit.save(edited_result, directory / "cases/edited")
    records = [CaseRecord(name, name, "", "", list_columns={"Group": f"=<{name}>"}) for name in (*SCALES, "edited")]
    write_registry(directory, [*records, CaseRecord("failed", "failed", "", "", "No heart.")])
    return directory


def test_shapes_writes_mean_modes_and_scores(cohort, tmp_path, capsys):
    assert main(["shapes", str(cohort), "--out", str(tmp_path)]) == 0
    assert capsys.readouterr().err.splitlines() == [
        "Left out failed: No heart.",
        "Left out edited: Its labels were edited. Refit it.",
    ]
    with (tmp_path / "scores.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["Group"]) for row in rows] == [(name, f"'=<{name}>") for name in SCALES]
    assert [float(row["mode_01"]) for row in rows] == pytest.approx([-1, 0, 1], abs=0.01)
    mean, arrays = read_mesh(tmp_path / "mean_ed.vtp")
    shape, _ = read_mesh(cohort / "cases/medium/shape.vtp")
    np.testing.assert_allclose(mean.points, shape.points - shape.points.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(arrays["mode_01"], 0.2 * mean.points, atol=0.01)
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "Mode 1: 100% of the variance" in page
    assert "<small>" not in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--group age", "--group age` is no column of the study list, which has: Group"),
        ("--phases es", "It has only one frame"),
        ("--kind whole-heart", "has 0 usable shapes"),
        ("--normalize-size", "identical"),
    ],
)
def test_shapes_names_cause_of_refusal(cohort, tmp_path, capsys, flags, message):
    assert main(["shapes", str(cohort), "--out", str(tmp_path / "out"), *flags.split()]) == 2
    assert message.replace("`", "") in capsys.readouterr().err.replace("`", "")
    assert not (tmp_path / "out").exists()


def test_analyze_shapes_needs_no_shape_files(cohort, tmp_path):
    """Results of format 1 have none."""
    shutil.copytree(cohort, tmp_path / "cohort", ignore=shutil.ignore_patterns("shape.vtp"))
    assert heartfit.analyze_shapes(tmp_path / "cohort", tmp_path / "out").case_ids == tuple(SCALES)

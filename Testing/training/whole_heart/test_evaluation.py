import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.cli.main import main
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.io.datasets.labeled_cases import find_labeled_cases
from heartfit.io.images import to_sitk
from heartfit.options import Modality, WholeHeartOptions, ignore_progress
from heartfit.structures import AORTA, ARCH, LA, VEINS
from heartfit.training.whole_heart.evaluation import evaluate_whole_heart, score_labels, summarize_whole_heart_scores
from heartfit.whole_heart.phantom import generate_heart_phantom

GRID = Grid((50, 50, 80), np.array([-25.0, -25, -25]), np.eye(3))
X, Y, Z = compute_voxel_positions_3xn(GRID)
BALL = np.sqrt(X**2 + Y**2 + Z**2) < 18
TUBE = (np.hypot(X, Y) < 6) & (Z > 0)


def create_labels(*masks_and_structures):
    masks, structures = zip(*masks_and_structures, strict=True)
    return Volume(np.select(masks, [structure.label for structure in structures]).astype(np.uint8), GRID)


@pytest.fixture
def case_directory(tmp_path):
    phantom = generate_heart_phantom(Modality.MRI, step_mm=4.0)
    for suffix, values in (("image", phantom.voxels), ("label", phantom.labels)):
        sitk.WriteImage(to_sitk(values, phantom.grid), tmp_path / f"case_{suffix}.nrrd")
    return tmp_path


def test_score_labels_merges_the_aorta_for_hvsmr():
    prediction = create_labels((TUBE & (Z < 20), AORTA), (TUBE, ARCH))
    scores = score_labels(prediction, create_labels((TUBE, AORTA)), is_hvsmr=True)
    assert scores == {"aorta": pytest.approx({"dice": 1, "mean_mm": 0, "p95_mm": 0}, abs=1e-6)}


def test_score_labels_adds_vein_stumps_to_a_lone_atrium():
    prediction = create_labels((BALL, LA), (TUBE, VEINS))
    reference = create_labels((BALL | (TUBE & (Z < 27)), LA))
    assert score_labels(prediction, reference, is_hvsmr=False)["la"]["dice"] > 0.995


@pytest.mark.parametrize(
    ("option", "expected_text"),
    [("--shape-prior=pca", "--method mesh"), ("--localiser=haugh", "haugh"), ("--method=maps", "maps")],
)
def test_evaluate_command_rejects_an_invalid_option(option, expected_text, case_directory, capsys):
    """An invalid option must end the run, and not be scored as a failed case."""
    assert main(["evaluate", "whole-heart", str(case_directory), option]) == 2
    assert expected_text in capsys.readouterr().err.lower()


def test_evaluate_whole_heart_rejects_leave_one_out_with_one_case(case_directory):
    with pytest.raises(InputError, match="got 1"):
        evaluate_whole_heart(
            find_labeled_cases(case_directory), WholeHeartOptions(), ignore_progress, leave_one_out=True
        )


@pytest.mark.slow
def test_evaluate_whole_heart_scores_each_structure(case_directory):
    rows = evaluate_whole_heart(find_labeled_cases(case_directory), WholeHeartOptions(), ignore_progress)
    summary = {row["structure"]: row for row in summarize_whole_heart_scores(rows)}
    assert list(summary) == [*(row["structure"] for row in rows), "mean"]
    assert summary["lv"]["dice"] > 0.85
    assert 0 < summary["lv"]["mean_mm"] < summary["lv"]["p95_mm"] < 5
    assert summary["mean"]["cases"] == 1

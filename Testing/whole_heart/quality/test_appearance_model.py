from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from heartfit.api.segmentation import segment_whole_heart
from heartfit.cli.main import main
from heartfit.diagnostics import WarningCode
from heartfit.geometry.grid import Grid
from heartfit.image.volume import Volume
from heartfit.io.images import to_sitk
from heartfit.options import AppearanceCheck, Modality
from heartfit.structures import LA, RV
from heartfit.training.whole_heart.appearance import learn_appearance_model
from heartfit.whole_heart.normalization import normalize_intensities
from heartfit.whole_heart.phantom import generate_heart_phantom
from heartfit.whole_heart.quality.appearance_model import MAX_RESIDUAL, RAY_COUNT, check_appearance_residuals


@pytest.fixture(scope="module", params=list(Modality))
def case(request):
    """The modality, the normalized image and the labels of a phantom."""
    modality = request.param
    phantom = generate_heart_phantom(modality, step_mm=2.0)
    image = normalize_intensities(Volume(phantom.voxels, phantom.grid), modality)
    return modality, image, Volume(phantom.labels, phantom.grid)


def test_check_appearance_residuals_accepts_reference_in_any_pose_size_and_brightness(case):
    modality, image, labels = case
    residual, warnings = check_appearance_residuals(AppearanceCheck.SHIPPED, modality, image, labels, ())
    assert residual < 1.2
    assert not warnings
    matrix = 0.5 * Rotation.from_rotvec([0.4, 0.2, -0.5]).as_matrix()
    grid = Grid(image.grid.shape, np.zeros(3), image.grid.steps @ matrix)
    transformed_residual, _ = check_appearance_residuals(
        AppearanceCheck.SHIPPED, modality, Volume(image.values / 2, grid), Volume(labels.values, grid), ()
    )
    assert transformed_residual == pytest.approx(residual, abs=0.02)


def test_check_appearance_residuals_reports_oversegmented_chamber(case):
    modality, image, labels = case
    excess_mask = ndimage.maximum_filter(labels.values == RV.label, 7) & (labels.values == 0)
    labels = replace(labels, values=np.where(excess_mask, RV.label, labels.values))
    residual, (warning,) = check_appearance_residuals(AppearanceCheck.SHIPPED, modality, image, labels, ())
    assert residual > MAX_RESIDUAL
    assert (warning.code, warning.label) == (WarningCode.UNUSUAL_APPEARANCE, RV.label)
    assert RV.name in warning.text
    assert LA.name not in warning.text
    assert not check_appearance_residuals(AppearanceCheck.NONE, modality, image, labels, ())[1]
    assert not check_appearance_residuals(AppearanceCheck.SHIPPED, modality, image, labels, [LA.label])[1]


def test_compute_residuals_explains_only_training_variation():
    rng = np.random.default_rng(0)
    training_mode, novel_mode = rng.normal(size=(2, 4, RAY_COUNT, 10))
    vectors = rng.normal(size=(9, 1, 1, 1)) * training_mode + rng.normal(0, 0.1, (9, *training_mode.shape))
    vectors[0, 0, :20] = np.nan
    model = learn_appearance_model(vectors, np.zeros((4, 3)))
    assert model.compute_residuals(2 * training_mode).max() < 1.2
    assert model.compute_residuals(2 * novel_mode).min() > 5


@pytest.mark.slow
def test_trained_appearance_model_checks_held_out_scan(tmp_path, capsys):
    phantoms = [generate_heart_phantom("ct", seed, step_mm=3.0) for seed in range(6)]
    paths = [str(tmp_path / f"{seed}.nrrd") for seed in range(6)]
    for phantom, path in zip(phantoms, paths, strict=True):
        sitk.WriteImage(to_sitk(phantom.voxels, phantom.grid), path)
    model_directory = tmp_path / "model"
    assert main(["train", "appearance", paths[0], "--out", str(model_directory)]) == 2
    assert "at least 5 scans" in capsys.readouterr().err
    assert main(["train", "appearance", *paths[:5], "--out", str(model_directory)]) == 0

    options = {"method": "saps", "appearance": model_directory}
    assert not segment_whole_heart(paths[5], **options).frames[0].warnings
    held_out = phantoms[5]
    voxels = np.where(held_out.labels == RV.label, held_out.voxels - 70, held_out.voxels)
    warnings = segment_whole_heart(to_sitk(voxels, held_out.grid), **options).frames[0].warnings
    assert any(warning.code is WarningCode.UNUSUAL_APPEARANCE and RV.name in warning.text for warning in warnings)

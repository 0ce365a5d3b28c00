from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.api.editing import correct
from heartfit.api.results import load
from heartfit.cli.main import main
from heartfit.io.landmarks import write_landmarks
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.solver import take_gauss_newton_step
from heartfit.myocardium.cmrep.thickness_prior import ThicknessWeights
from heartfit.options import ThicknessPriorType
from heartfit.result.corrections import Corrections


def compute_retained_fraction(priors, thickness_prior, radius_changes_mm):
    """Return the fraction of a change in the LV wall's radii that remains after one step with the priors alone."""
    control_points = priors.template.copy()
    control_points[priors.lv_wall_indices, 3] += radius_changes_mm
    thickness_terms = replace(priors, thickness_prior=thickness_prior).build_thickness_terms(ThicknessWeights())
    terms = [(1.0, priors.compute_rv_wall_residuals), *thickness_terms]
    atoms, _, _ = take_gauss_newton_step(
        Atoms(priors.skeleton, control_points), np.zeros((0, 2)), terms, priors.gaussian, prior_weight=1, damping=0.5
    )
    retained_changes_mm = (atoms.control_points - priors.template)[priors.lv_wall_indices, 3]
    return retained_changes_mm @ radius_changes_mm / (radius_changes_mm @ radius_changes_mm)


@pytest.mark.parametrize("thickness_prior", ThicknessPriorType)
def test_thickness_terms_remove_noise_and_keep_uniform_thickening(priors, thickness_prior):
    point_count = len(priors.lv_wall_indices)
    retained_noise = compute_retained_fraction(
        priors, thickness_prior, np.random.default_rng(0).normal(0, 1, point_count)
    )
    if thickness_prior is ThicknessPriorType.NONE:
        assert retained_noise == pytest.approx(1)
    else:
        assert retained_noise < 0.4
    assert compute_retained_fraction(priors, thickness_prior, np.ones(point_count)) > 0.8


def test_thickness_prior_option_changes_fit_and_persists_in_refit(phantom, phantom_image, phantom_result, tmp_path):
    image_path = tmp_path / "scan.nrrd"
    landmarks_path = tmp_path / "landmarks.mrk.json"
    output_directory = tmp_path / "result"
    sitk.WriteImage(phantom_image, image_path)
    write_landmarks(landmarks_path, phantom.landmarks)
    flags = [f"--landmarks={landmarks_path}", "--thickness-prior=pca", f"--out={output_directory}"]
    assert main(["myocardium", str(image_path), *flags]) == 0

    result = load(output_directory)
    differences_mm = result.frames[0].medial.thickness - phantom_result.frames[0].medial.thickness
    assert 0.01 < np.nanmean(np.abs(differences_mm)) < 0.5
    corrected = correct(result, image_path, 0, Corrections(left_out=(4,)))
    assert corrected.frames[0].state.thickness_prior is ThicknessPriorType.PCA

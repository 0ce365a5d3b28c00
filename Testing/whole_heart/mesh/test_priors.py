from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from heartfit.geometry.procrustes import align_shape
from heartfit.geometry.shape_model import fit_shape_model
from heartfit.options import ShapePriorType
from heartfit.whole_heart.mesh.model import UNITS_PER_MM, load_shipped_mesh_model
from heartfit.whole_heart.mesh.priors.enlargement import ENLARGEMENTS
from heartfit.whole_heart.mesh.priors.factory import build_shape_prior
from heartfit.whole_heart.mesh.priors.pca import MAX_STANDARD_DEVIATIONS, PcaPrior
from heartfit.whole_heart.mesh.priors.sparse import SparseCompositionPrior, solve_lasso


@pytest.fixture(scope="module")
def core_model():
    return load_shipped_mesh_model().core


@pytest.fixture(scope="module")
def small_model(core_model):
    """A model of ten training shapes, without the first."""
    shapes = core_model.training_shapes[5:15]
    shape_model = fit_shape_model(shapes, 0.9999)
    return replace(core_model, shape=shape_model, arrays={"examples": (shapes - shape_model.mean) * UNITS_PER_MM})


def compute_projection_error_mm(prior_type, model, points, expected):
    projected = build_shape_prior(prior_type, model)(points, np.ones(len(points)))
    return np.linalg.norm(align_shape(projected, expected) - expected, axis=1).mean()


@pytest.mark.parametrize(("coefficient", "expected"), [(1, 1), (5, MAX_STANDARD_DEVIATIONS)])
def test_pca_prior_clips_coefficients(core_model, coefficient, expected):
    mean, mode = core_model.shape.mean, core_model.shape.modes[0]
    shape = PcaPrior(core_model)(0.7 * (mean + coefficient * mode) + 40, np.ones(len(mean)))
    assert np.vdot(shape - mean, mode) / np.vdot(mode, mode) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("prior_type", ENLARGEMENTS)
def test_enlarged_prior_fits_noisy_held_out_shape_better_than_pca(prior_type, core_model, small_model):
    heart = core_model.training_shapes[0]
    noisy = heart + np.random.default_rng(0).normal(0, 4, heart.shape)
    pca_error_mm = compute_projection_error_mm(ShapePriorType.PCA, small_model, heart, heart)
    assert compute_projection_error_mm(prior_type, small_model, noisy, heart) < 0.85 * pca_error_mm


def test_sparse_prior_ignores_gross_errors_that_bias_pca(small_model):
    heart = small_model.training_shapes[2]
    corrupted = heart.copy()
    corrupted[heart[:, 0] > np.quantile(heart[:, 0], 0.8)] += 30
    corrupted = 0.6 * corrupted @ Rotation.from_rotvec([0.5, 1, 0]).as_matrix() + 100
    pca_error_mm = compute_projection_error_mm(ShapePriorType.PCA, small_model, corrupted, heart)
    assert compute_projection_error_mm(ShapePriorType.SPARSE, small_model, corrupted, heart) < pca_error_mm / 4


def test_sparse_prior_recovers_combination_of_two_shapes(core_model):
    heart = 0.6 * core_model.training_shapes[1] + 0.4 * core_model.training_shapes[7]
    coefficients = SparseCompositionPrior(core_model).solve_coefficients(heart, np.ones(len(heart)))
    assert coefficients[[1, 7]] == pytest.approx([0.6, 0.4], abs=0.05)
    assert np.count_nonzero(coefficients) < len(coefficients) / 3


def test_solve_lasso_soft_thresholds_orthogonal_problem():
    solution = solve_lasso(2 * np.eye(3), np.array([5.0, -0.5, -3.0]), 1.0, np.zeros(3))
    assert solution == pytest.approx([2, 0, -1], abs=1e-3)

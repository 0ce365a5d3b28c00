import numpy as np
import pytest

from heartfit.image.filters import apply_separable_filter
from heartfit.registration.free_form import (
    MAX_DISPLACEMENT_FRACTION,
    build_spline_basis,
    compute_bending_energy,
    register_free_form,
)
from heartfit.registration.similarity import build_local_correlation_cost, build_mutual_information_cost
from heartfit.registration.warp import compute_jacobian_determinants
from Testing.registration.ellipsoids import (
    CENTERS,
    IDENTITY,
    LEVEL,
    POSITIONS,
    build_terms,
    compute_max_error_mm,
    generate_image,
)


def test_bending_energy_gradient_matches_finite_differences():
    controls, direction = np.random.default_rng(0).normal(size=(2, 3, 5, 6, 7))
    forward_energy, _ = compute_bending_energy(controls + 1e-4 * direction)
    backward_energy, _ = compute_bending_energy(controls - 1e-4 * direction)
    _, gradient = compute_bending_energy(controls)
    assert np.sum(gradient * direction) == pytest.approx((forward_energy - backward_energy) / 2e-4)


def test_bending_energy_is_zero_for_affine_map():
    energy, _ = compute_bending_energy(np.indices((5, 6, 7), float)[::-1] * 3)
    assert energy == 0


def test_spline_basis_sums_to_one_and_does_not_fold_at_max_displacement():
    basis = build_spline_basis(30, 4.0)
    assert basis.sum(axis=1) == pytest.approx(1)
    signs = np.random.default_rng(0).choice([-1, 1], (3, *[basis.shape[1]] * 3)).astype(np.float32)
    displacements = apply_separable_filter(4.0 * MAX_DISPLACEMENT_FRACTION * signs, [basis] * 3)
    assert compute_jacobian_determinants(displacements).min() > 0


@pytest.mark.parametrize("similarity", [build_local_correlation_cost, build_mutual_information_cost])
def test_register_free_form_follows_only_given_boundaries(similarity):
    centers = CENTERS + np.array([0, 2.5, 0])
    terms = build_terms(generate_image(centers=centers), similarity)
    settings = {"max_evaluations": 20, "bending_weight": 0.05}
    warp = register_free_form(terms, IDENTITY, LEVEL.boundaries, spacing_voxels=6, **settings)
    assert compute_max_error_mm(warp, centers) < 1

    left_boundaries = LEVEL.boundaries & (POSITIONS[0] < -20)
    warp = register_free_form(terms, IDENTITY, left_boundaries, spacing_voxels=4, **settings)
    assert warp.field.values[:, left_boundaries].any()
    assert not warp.field.values[:, LEVEL.labels == 2].any()

import numpy as np
import pytest

from heartfit.registration.affine import AffineRegions, register_affine, register_locally_affine
from heartfit.registration.similarity import build_local_correlation_cost, build_mutual_information_cost
from Testing.registration.ellipsoids import (
    CENTERS,
    IDENTITY,
    LEVEL,
    POSITIONS,
    build_terms,
    compute_max_error_mm,
    generate_image,
)


@pytest.mark.parametrize(
    ("similarity", "invert_contrast"), [(build_local_correlation_cost, False), (build_mutual_information_cost, True)]
)
def test_register_affine_recovers_transform(similarity, invert_contrast):
    matrix = np.array([[1.08, 0.1, 0], [-0.1, 1.0, 0], [0, 0.05, 0.92]])
    translation = np.array([3.0, -2, 2])
    image = generate_image(np.tensordot(np.linalg.inv(matrix), POSITIONS - translation[:, None, None, None], 1))
    terms = build_terms(1 - image if invert_contrast else image, similarity)
    warp = register_affine(terms, IDENTITY, max_evaluations=40, strain_weight=0.01)
    assert compute_max_error_mm(warp, CENTERS @ matrix.T + translation) < 0.6


def test_register_locally_affine_moves_regions_independently_without_folding():
    centers = CENTERS + np.array([[-4, 3, 0], [4, 0, 4], [0, -4, -3]])
    terms = build_terms(generate_image(centers=centers))
    regions = AffineRegions(LEVEL, [[1], [2], [3], [9]])
    warp = register_locally_affine(terms, IDENTITY, regions, max_evaluations=25, strain_weight=0.1)
    assert compute_max_error_mm(warp, centers) < 1.2
    assert warp.compute_jacobian_determinants().min() > 0

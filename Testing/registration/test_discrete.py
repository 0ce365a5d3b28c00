import numpy as np

from heartfit.geometry.grid import build_aligned_grid
from heartfit.image.volume import Volume
from heartfit.registration.discrete import compute_mind_descriptors, register_discrete
from heartfit.registration.objective import MaskedVolume
from Testing.registration.ellipsoids import (
    CENTERS,
    GRID,
    IDENTITY,
    LEVEL,
    build_level,
    compute_max_error_mm,
    generate_image,
)


def test_register_discrete_recovers_large_translation_with_inverted_contrast():
    centers = CENTERS + np.array([8, 0, -8])
    scan = MaskedVolume(Volume(1 - generate_image(centers=centers), GRID))
    descriptors = compute_mind_descriptors(Volume(LEVEL.image, GRID))
    coarse_level = build_level(build_aligned_grid(GRID, 4.0))
    warp = register_discrete(descriptors, coarse_level, scan, IDENTITY, search_radius_voxels=3)
    assert compute_max_error_mm(warp, centers) < 2.5
    assert warp.compute_jacobian_determinants().min() > 0

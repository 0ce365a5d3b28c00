import numpy as np
import pytest

from heartfit.geometry.grid import build_aligned_grid, build_box_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.registration.hough import find_hough_peaks
from heartfit.registration.objective import MaskedVolume
from Testing.registration.ellipsoids import GRID, build_level, generate_image


def allow_all_centers(centers, scale):
    return np.ones(centers.shape[1:], bool)


@pytest.mark.parametrize("scale", [0.6, 1.0, 1.4])
def test_find_hough_peaks_recovers_position_and_scale(scale):
    grid = build_box_grid(np.array([-90.0, -70, -100]), np.array([110.0, 80, 90]), 2.5)
    translation = np.array([30.0, 10, -25])
    image = generate_image((compute_voxel_positions_3xn(grid) - translation[:, None, None, None]) / scale)
    image += np.random.default_rng(0).normal(0, 0.05, grid.shape).astype(np.float32)
    level = build_level(build_aligned_grid(GRID, 4.0))
    peaks = find_hough_peaks(level, MaskedVolume(Volume(image, grid)), [0.6, 0.8, 1.0, 1.2, 1.4], allow_all_centers)
    assert peaks[0].scale == pytest.approx(scale, rel=0.15)
    assert peaks[0].center == pytest.approx(translation + scale * level.center, abs=4 * scale)

"""A small random cine on an oblique grid, for the tests of image files."""

import numpy as np
import SimpleITK as sitk

from heartfit.geometry.grid import Grid
from heartfit.io.images import to_sitk

OBLIQUE_AXES = np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3
GRID = Grid((5, 12, 9), np.array([-400.0, 25, 60]), OBLIQUE_AXES * [[10], [1.5], [2]])
CINE = np.random.default_rng(0).integers(0, 1000, (3, *GRID.shape)).astype(np.int16)


def write_sample(path, image=None):
    """Write `image`, by default the cine's first frame, and return `path`."""
    sitk.WriteImage(to_sitk(CINE[0], GRID) if image is None else image, str(path))
    return path


def create_frame_images():
    return [to_sitk(frame, GRID) for frame in CINE]


def assert_is_sample_grid(grid, atol=1e-4):
    assert grid.shape == GRID.shape
    np.testing.assert_allclose(grid.origin, GRID.origin, atol=atol)
    np.testing.assert_allclose(grid.steps, GRID.steps, atol=atol)

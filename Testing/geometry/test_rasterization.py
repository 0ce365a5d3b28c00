import numpy as np
import pytest

from heartfit.geometry.rasterization import rasterize_contours, slice_mesh
from Testing.geometry.shapes import build_sphere


def test_rasterize_contours_fills_disks_of_sphere():
    slice_positions = np.array([-30.0, -12, 0, 16])
    segments = slice_mesh(build_sphere(20), slice_positions)
    mask = rasterize_contours(segments.slice_indices, segments.endpoints[..., :2] + 25.3, (4, 50, 50))
    assert mask.sum(axis=(1, 2)) == pytest.approx(np.pi * np.maximum(400 - slice_positions**2, 0), rel=0.02)

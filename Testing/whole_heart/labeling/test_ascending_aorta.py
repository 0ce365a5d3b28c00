import numpy as np
import pytest

from heartfit.geometry.grid import build_box_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.structures import AORTA, ARCH, LV
from heartfit.whole_heart.labeling.ascending_aorta import extend_ascending_aorta
from Testing.measurement.test_vessels import measure_aorta_mm


def generate_aorta(top_mm):
    """Two vertical limbs at x = -35 and 35 mm, joined above z = 60 mm. The valve is at z = 0, the apex at 95 mm."""
    grid = build_box_grid(np.array([-60, -25, -30]), np.array([60, 25, top_mm]), 1.5)
    x, y, z = compute_voxel_positions_3xn(grid)
    radial_mm = np.hypot(np.hypot(x, np.maximum(z - 60, 0)) - 35, y)
    radius_mm = np.where((x < 0) & (z > 25), 18, 13)
    labels = np.select(
        [radial_mm > radius_mm, (x < 0) & (z < 0), (x < 0) & (z < 25)], [0, LV.label, AORTA.label], ARCH.label
    )
    return labels.astype(np.uint8), grid, x, z


def test_extend_ascending_aorta_includes_dilated_tubular_part_and_not_arch():
    labels, grid, x, z = generate_aorta(top_mm=120)
    is_vessel = labels >= AORTA.label
    extend_ascending_aorta(labels, grid)
    assert np.array_equal(labels >= AORTA.label, is_vessel)
    assert (labels[is_vessel & (x < 0) & (z < 68)] == AORTA.label).all()
    assert (labels[is_vessel & (x > -10)] == ARCH.label).all()
    assert measure_aorta_mm(labels, grid) == pytest.approx(36, abs=1)


def test_extend_ascending_aorta_reaches_border_of_truncated_scan():
    labels, grid, x, _ = generate_aorta(top_mm=55)
    extend_ascending_aorta(labels, grid)
    assert ARCH.label not in labels[x < 0]
    assert AORTA.label not in labels[x > 0]


def test_extend_ascending_aorta_requires_valve():
    labels, grid, _, _ = generate_aorta(top_mm=120)
    labels[labels == LV.label] = 0
    expected = labels.copy()
    extend_ascending_aorta(labels, grid)
    assert np.array_equal(labels, expected)

import numpy as np
import pytest

from heartfit.geometry.grid import Grid, build_aligned_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.structures import AORTA, ARCH, LV, RV
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles, split_substructures
from heartfit.training.whole_heart.datasets import HVSMR_LEFT_VEINS_NUMBER, read_hvsmr_shape
from Testing.training.whole_heart.vessels import measure_vessel_length_mm

GRID = Grid((50, 50, 80), np.array([-25.0, -25, -25]), np.eye(3))
X, Y, Z = compute_voxel_positions_3xn(GRID)
RADII = np.sqrt(X**2 + Y**2 + Z**2)
AXIS_DISTANCES = np.hypot(X, Y)
BALL = RADII < 18


def create_labels(*masks_and_structures):
    masks, structures = zip(*masks_and_structures, strict=True)
    return Volume(np.select(masks, [structure.label for structure in structures]).astype(np.uint8), GRID)


def test_close_ventricles_fills_a_papillary_muscle_but_no_other_chamber():
    rv_mask = BALL & (np.abs(Y - 10) < 1)
    closed = close_ventricles(create_labels((rv_mask, RV), (BALL & (AXIS_DISTANCES > 3), LV))).values
    assert closed[25, 25, 25] == LV.label
    assert np.array_equal(closed == RV.label, rv_mask)
    assert not closed[RADII > 19].any()


def test_centerline_of_a_straight_vessel_has_its_length():
    labels = create_labels((BALL & (Z < 0), LV), ((AXIS_DISTANCES < 10) & (Z >= 0) & (Z < 42), AORTA))
    assert measure_vessel_length_mm(labels, AORTA.label, LV.label) == pytest.approx(42, abs=2)


@pytest.mark.slow
def test_split_substructures_partitions_a_real_heart(data):
    shape = read_hvsmr_shape(data, HVSMR_LEFT_VEINS_NUMBER)
    grid = build_aligned_grid(shape.grid, 1.5)
    labels = Volume(shape.sample_nearest_3xn(compute_voxel_positions_3xn(grid)), grid)
    split_labels = split_substructures(labels)
    assert set(np.unique(split_labels.values)) == {0, 1, 2, 3, 4, 6, 7, *range(9, 15)}
    assert np.array_equal(np.isin(split_labels.values, (AORTA.label, ARCH.label)), labels.values == AORTA.label)
    assert 30 < measure_vessel_length_mm(split_labels, AORTA.label, LV.label) < 55

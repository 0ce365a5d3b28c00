import numpy as np
import pytest

from heartfit.geometry.grid import Grid
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import AORTA, LV, RV
from Testing.geometry.shapes import OBLIQUE_AXES
from Testing.helpers import get_values

GRID = Grid((90, 90, 90), np.full(3, -45.0), np.eye(3))


def compute_voxel_positions(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def measure_aorta_mm(labels, grid=GRID):
    frames = (Frame(0, labels.astype(np.uint8)),)
    result = Result(grid=grid, frames=frames, structures=(AORTA,), pipeline=Pipeline.LABELS)
    return get_values(result).get("aorta_diameter")


@pytest.fixture(scope="module")
def oblique_coordinates():
    return np.moveaxis(compute_voxel_positions(GRID) @ OBLIQUE_AXES.T, -1, 0)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 0.8, 0.8)])
def test_measure_diameter_ignores_oblique_cuts_by_other_labels(spacing):
    grid = Grid(tuple(int(100 / step) for step in spacing), np.full(3, -50.0), np.diag(spacing).astype(float))
    points = compute_voxel_positions(grid)
    in_tube = np.linalg.norm(np.cross(points, OBLIQUE_AXES[0]), axis=-1) < 15
    labels = np.select([~in_tube, np.abs(points[..., 0]) < 15], [0, AORTA.label], LV.label)
    assert measure_aorta_mm(labels, grid) == pytest.approx(30, abs=0.6)


def test_measure_diameter_follows_bend(oblique_coordinates):
    x, y, z = oblique_coordinates
    in_bend = (np.hypot(np.hypot(x + 40, y) - 45, z) < 12) & (np.abs(y) < 0.7 * (x + 40))
    assert measure_aorta_mm(np.where(in_bend, AORTA.label, 0)) == pytest.approx(24, abs=0.6)


def test_measure_diameter_rejects_sphere(oblique_coordinates):
    in_sphere = np.linalg.norm(oblique_coordinates, axis=0) < 15
    assert measure_aorta_mm(np.where(in_sphere, AORTA.label, 0)) is None


def test_measure_diameter_of_short_stump_is_correct_or_absent(oblique_coordinates):
    x, y, z = oblique_coordinates
    labels = np.select([np.hypot(x, y) >= 14, z < 0, z < 6], [0, RV.label, AORTA.label])
    assert measure_aorta_mm(labels) in (None, pytest.approx(28, abs=1))

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.label_surface import extract_mask_surface
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.structures import LV_WALL
from Testing import phantoms
from Testing.geometry.shapes import OBLIQUE_AXES


@pytest.mark.parametrize("steps", [phantoms.GRID.steps, phantoms.GRID.steps * [[-1], [1], [1]], 0.6 * OBLIQUE_AXES])
def test_extract_mask_surface_is_closed_and_matches_volume_and_centroid(steps):
    grid = replace(phantoms.GRID, steps=steps)
    mask = phantoms.build_frame().labels == LV_WALL.label
    surface = extract_mask_surface(mask, grid)
    assert surface.is_closed()
    assert surface.compute_volume() / 1000 == pytest.approx(mask.sum() * grid.voxel_volume_ml, rel=0.05)
    centroid = np.average(surface.points, axis=0, weights=surface.compute_vertex_areas())
    assert centroid == pytest.approx(grid.to_world(np.argwhere(mask).mean(axis=0)), abs=0.4)


def generate_sliced_ball(radius_mm=25.0):
    grid = Grid((24, 44, 44), np.array([-32.3, -32.1, -34.0]), np.array([[0, 0, 3], [0, 1.5, 0], [1.5, 0, 0]]))
    return np.linalg.norm(compute_voxel_positions_3xn(grid), axis=0) < radius_mm, grid


def measure_normal_error_degrees(surface):
    cosines = dot(surface.compute_vertex_normals(), normalize_vectors(surface.points))
    return np.degrees(np.sqrt(np.mean(np.arccos(np.minimum(cosines, 1)) ** 2)))


def sample_ball_probability(grid):
    return special.ndtr((25 - np.linalg.norm(compute_voxel_positions_3xn(grid), axis=0)) / 1.5).astype(np.float32)


def test_extract_mask_surface_has_no_terraces_with_interpolation_or_probability():
    mask, grid = generate_sliced_ball()
    slabs = extract_mask_surface(mask, grid)
    interpolated = extract_mask_surface(mask, grid, interpolate_slices=True)
    refined = extract_mask_surface(mask, grid, interpolate_slices=True, sample_probability=sample_ball_probability)
    assert measure_normal_error_degrees(slabs) > 8
    assert measure_normal_error_degrees(interpolated) < 6
    assert measure_normal_error_degrees(refined) < 3
    for surface in (interpolated, refined):
        assert surface.is_closed()
        assert surface.compute_volume() / 1000 == pytest.approx(mask.sum() * grid.voxel_volume_ml, rel=0.01)


def test_extract_mask_surface_follows_mask_where_probability_disagrees():
    mask, grid = generate_sliced_ball()
    mask[12:] = False
    surface = extract_mask_surface(mask, grid, interpolate_slices=True, sample_probability=sample_ball_probability)
    assert surface.is_closed()
    assert surface.points[:, 2].max() == pytest.approx(0.5, abs=0.7)
    assert surface.compute_volume() / 1000 == pytest.approx(mask.sum() * grid.voxel_volume_ml, rel=0.02)

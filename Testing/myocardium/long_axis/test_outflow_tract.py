"""A cylindrical outflow tract that becomes the pulmonary trunk at a known, moving depth."""

from dataclasses import replace

import numpy as np
import pytest

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.long_axis.basal_slices import BasalSlices
from heartfit.myocardium.long_axis.outflow_tract import find_outflow_tracts
from heartfit.myocardium.long_axis.window import BASAL_CLASS_COUNT, build_basal_window
from heartfit.result.valve_plane import OutflowTract
from heartfit.structures import RV, TRUNK

GRID = Grid((6, 100, 100), np.array([-60.0, -60, -20]), np.array([[0, 0, 10], [0, 1.5, 0], [1.5, 0, 0]]))
COORDINATE_SYSTEM = HeartCoordinateSystem(GRID, 0, np.zeros(3), np.eye(3))
FRAME_COUNT = 12
DESCENTS_MM = 14 * np.sin(np.pi * np.arange(FRAME_COUNT) / FRAME_COUNT) ** 2
TRACT_CENTER = np.array([28.0, 42.0])
TRACT_RADIUS_MM = 13.0
BASE_SLICE = 5


def draw_slices(valve_depths_mm):
    """The RV's inflow part, which the tract does not touch, lies in every slice."""
    window = build_basal_window(np.zeros(2), 85.0)
    points = window.compute_points()
    tract_mask = np.linalg.norm(points - TRACT_CENTER, axis=-1) < TRACT_RADIUS_MM
    offsets_mm = COORDINATE_SYSTEM.slice_positions_mm - valve_depths_mm[:, None]
    rv_fractions = np.clip(0.5 + offsets_mm / 8, 0, 1)[..., None, None]
    probabilities = np.zeros((*offsets_mm.shape, *window.shape, BASAL_CLASS_COUNT), np.float32)
    probabilities[..., RV.label] = rv_fractions * tract_mask + (np.linalg.norm(points - [45, -10], axis=-1) < 22)
    probabilities[..., TRUNK.label] = (1 - rv_fractions) * tract_mask
    return BasalSlices(COORDINATE_SYSTEM, window, np.arange(6), probabilities, np.outer(DESCENTS_MM, [0, 0, 1]))


def find_tracts(slices):
    return find_outflow_tracts(slices, slices.mitral_centers + np.array([45, -15, 5]), [BASE_SLICE] * FRAME_COUNT)


@pytest.mark.parametrize("diastolic_depth_mm", [-12, 0, 13])
def test_find_outflow_tracts_locates_valve_between_slices(diastolic_depth_mm):
    expected_depths_mm = diastolic_depth_mm + 0.6 * DESCENTS_MM
    tracts = find_tracts(draw_slices(expected_depths_mm))
    assert [tract.valve_point[2] for tract in tracts] == pytest.approx(expected_depths_mm, abs=1.5)
    assert max(tract.uncertain_volume_ml for tract in tracts) < 3


def test_find_outflow_tracts_labels_slabs_between_valve_and_model():
    tract = find_tracts(draw_slices(DESCENTS_MM))[0]
    indices = np.column_stack(np.unravel_index(tract.list_voxel_indices(), GRID.shape))
    area_pixels = np.pi * TRACT_RADIUS_MM**2 / 1.5**2
    assert np.bincount(indices[:, 0], minlength=6) == pytest.approx(
        area_pixels * np.array([0, 0, 1, 1, 1, 0]), rel=0.04
    )
    assert GRID.to_world(indices)[:, :2].mean(axis=0) == pytest.approx(TRACT_CENTER, abs=0.5)


def test_find_outflow_tracts_counts_slices_without_tract_as_uncertain():
    slices = draw_slices(DESCENTS_MM)
    tract = find_tracts(replace(slices, probabilities=0 * slices.probabilities))[0]
    assert not tract.voxel_runs.size
    assert tract.uncertain_volume_ml > 10


def test_encode_runs_merges_consecutive_indices():
    assert OutflowTract.encode_runs(np.array([9, 3, 4, 5])).tolist() == [[3, 6], [9, 10]]

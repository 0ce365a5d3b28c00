from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.io.serialization import deserialize, serialize
from heartfit.myocardium.outflow import open_outflow_tract, remove_open_wall_thickness
from heartfit.structures import LV, LV_WALL
from Testing.myocardium.helpers import compute_voxel_positions

OPENING_DEGREES = (10, 70)


def compute_angles_degrees(result, points):
    local_points = result.frames[0].state.parameters.build_coordinate_system(result.grid).to_local(points)
    return np.degrees(np.arctan2(local_points[..., 1], local_points[..., 0]))


@pytest.fixture(scope="module")
def opening_mask(phantom_result):
    """The anteroseptal wall of the most basal slice."""
    degrees = compute_angles_degrees(phantom_result, compute_voxel_positions(phantom_result.grid))
    mask = (phantom_result.frames[0].labels == LV_WALL.label) & (degrees > OPENING_DEGREES[0])
    mask &= degrees < OPENING_DEGREES[1]
    mask[1:] = False
    return mask


@pytest.mark.parametrize("evidence", ["image", "labels"])
def test_thickness_is_removed_across_opening_only(phantom, phantom_result, opening_mask, evidence):
    (frame,) = phantom_result.frames
    if evidence == "image":
        opened = open_outflow_tract(frame, phantom.grid, np.where(opening_mask, 1, phantom.voxels))
    else:
        labels = np.where(opening_mask, LV.label, frame.labels).astype(np.uint8)
        opened = remove_open_wall_thickness(replace(frame, labels=labels), phantom.grid)
    points = frame.medial.mesh.points
    degrees = compute_angles_degrees(phantom_result, points)
    is_basal = np.isfinite(frame.medial.thickness) & (phantom.grid.to_index(points)[:, 0] < 0.5)
    is_removed = np.isfinite(frame.medial.thickness) & np.isnan(opened.medial.thickness)
    is_central = is_basal & (np.abs(degrees - np.mean(OPENING_DEGREES)) < 25)
    assert is_central.any()
    assert is_removed[is_central].all()
    assert not is_removed[~is_basal | (np.abs(degrees - np.mean(OPENING_DEGREES)) > 50)].any()


def test_outflow_sectors_survive_serialization_and_refit(phantom, phantom_result, opening_mask):
    frame = open_outflow_tract(phantom_result.frames[0], phantom.grid, np.where(opening_mask, 1, phantom.voxels))
    result = deserialize(serialize(replace(phantom_result, frames=(frame,), scan=None)))
    (refitted,) = heartfit.refit_to_labels(result, 0, frame.labels).frames
    assert refitted.state.outflow_sectors.any()
    np.testing.assert_array_equal(refitted.state.outflow_sectors, frame.state.outflow_sectors)

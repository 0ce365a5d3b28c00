from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.io.serialization import deserialize, serialize
from heartfit.myocardium.carried_corrections import compute_carried_pins, list_stale_frames
from heartfit.myocardium.pins import sample_contour_handles
from heartfit.result.corrections import Corrections, Pin
from heartfit.structures import LV
from Testing.myocardium.helpers import assert_same_result

SLICE_INDEX = 3
# The size of the model in each frame. End diastole is frame 0.
SCALES = (1, 0.999, 0.95, 0.9, 0.85, 0.85, 0.9, 0.95, 0.96, 0.975)


@pytest.fixture(scope="module")
def result(phantom_result):
    """The phantom's model at `SCALES`. Correcting a frame without any correction rebuilds it from its model."""
    (frame,) = phantom_result.frames
    scan = replace(phantom_result.scan, voxels=phantom_result.scan.voxels.repeat(len(SCALES), axis=0))
    frames = []
    for index, scale in enumerate(SCALES):
        control_points = frame.state.parameters.control_points * [scale, scale, 1, scale]
        state = replace(frame.state, parameters=replace(frame.state.parameters, control_points=control_points))
        single_result = replace(phantom_result, frames=(replace(frame, index=index, state=state),), scan=scan)
        frames += heartfit.correct(single_result, scan, index, Corrections()).frames
    return replace(phantom_result, frames=tuple(frames), scan=scan)


@pytest.fixture(scope="module")
def pin(result):
    """It drags the LV's contour inward by 8 mm at end diastole."""
    handles = [handle for handle in sample_contour_handles(result.frames[0], result.grid) if handle.label == LV.label]
    points = np.array([handle.point for handle in handles])
    points = points[result.grid.to_index(points)[:, 0].round() == SLICE_INDEX]
    offset = points.mean(axis=0) - points[0]
    return Pin(LV.label, points[0] + 8 * offset / np.linalg.norm(offset), origin=points[0])


def count_lv_voxels(result):
    return np.array([frame.voxel_counts[LV.label] for frame in result.frames])


def test_pin_at_ed_carries_to_similar_frames_so_edv_follows(result, pin):
    corrected = heartfit.correct(result, result.scan, 0, Corrections(pins=(pin,)))
    changes = count_lv_voxels(corrected) - count_lv_voxels(result)
    assert changes[1] == pytest.approx(changes[0], rel=0.15)
    assert changes[0] < changes[9] < 0
    assert corrected.frames[3:8] == result.frames[3:8]
    assert count_lv_voxels(corrected).max() < count_lv_voxels(result).max() + 0.85 * changes[0]
    is_changed = corrected.frames[1].labels != result.frames[1].labels
    assert np.flatnonzero(is_changed.any(axis=(1, 2))).tolist() == [SLICE_INDEX]

    restored = deserialize(serialize(corrected))
    assert not list_stale_frames(restored)
    assert_same_result(heartfit.correct(restored, result.scan, 0, Corrections()), result)


def test_corrections_of_format_1_stay_in_their_frame(result, pin):
    frame = result.frames[0]
    state = replace(frame.state, corrections=Corrections((pin,), {LV.label: 1}))
    stored_result = result.with_frame(replace(frame, state=state))
    assert not any(compute_carried_pins(stored_result).values())
    assert not list_stale_frames(stored_result)

from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.diagnostics import WarningCode
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium.base import apply_valve_planes
from heartfit.myocardium.carried_bases import shift_depths_mm
from heartfit.result.corrections import Corrections
from heartfit.result.valve_plane import ValvePlane
from heartfit.structures import LV, RV
from Testing.myocardium.helpers import assert_same_result

# A cycle of the valves' depth below the basal face of the first slice.
DEPTHS_MM = np.array([1.0, 0, 1, 4, 8, 12, 16, 12, 8, 4])
BIVME_SLICE = 4


def compute_curve_ml(result, structure):
    return np.array([get_volume_ml(result, frame, structure) for frame in result.frames])


def assert_ventricle_is_unchanged(actual, expected, ventricle):
    assert compute_curve_ml(actual, ventricle) == pytest.approx(compute_curve_ml(expected, ventricle), abs=1e-9)
    for actual_frame, expected_frame in zip(actual.frames, expected.frames, strict=True):
        np.testing.assert_array_equal(actual_frame.labels == ventricle.label, expected_frame.labels == ventricle.label)


@pytest.fixture(scope="module")
def slices_result(phantom_result):
    """Ten copies of the phantom's frame."""
    frames = tuple(replace(phantom_result.frames[0], index=index) for index in range(len(DEPTHS_MM)))
    scan = replace(phantom_result.scan, voxels=phantom_result.scan.voxels.repeat(len(frames), axis=0))
    return replace(phantom_result, frames=frames, scan=scan)


@pytest.fixture(scope="module")
def result(slices_result):
    coordinate_system = slices_result.frames[0].state.parameters.build_coordinate_system(slices_result.grid)
    face_mm = coordinate_system.slice_positions_mm[0] - coordinate_system.slice_spacing_mm / 2
    planes = [
        ValvePlane(coordinate_system.to_world(np.array([0, 0, face_mm + depth_mm])), coordinate_system.axes[2])
        for depth_mm in DEPTHS_MM
    ]
    planes_by_frame = {index: dict.fromkeys((LV.label, RV.label), plane) for index, plane in enumerate(planes)}
    return apply_valve_planes(slices_result, planes_by_frame)


@pytest.mark.parametrize(
    ("targets_mm", "expected_mm"),
    [
        ({0: 4}, [4, 7, 10, 13, 16]),
        ({4: 8}, [0, 2, 4, 6, 8]),
        ({0: 20}, [20, 20, 20, 20, 20]),
        ({2: 10}, [0, 5, 10, 13, 16]),
        ({0: 4, 4: 24}, [4, 9, 14, 19, 24]),
    ],
)
def test_shift_depths_fades_toward_opposite_phase_and_keeps_order(targets_mm, expected_mm):
    assert shift_depths_mm(np.arange(0.0, 20, 4), targets_mm)[0] == pytest.approx(expected_mm)


@pytest.mark.parametrize(("ventricle", "other_ventricle"), [(LV, RV), (RV, LV)])
def test_base_removed_at_ed_carries_to_neighbors_and_leaves_other_ventricle(result, ventricle, other_ventricle):
    corrected = heartfit.with_base(result, 1, ventricle.label, 1)
    assert not any(ventricle.label in frame.labels[0] for frame in corrected.frames)
    old_curve_ml, new_curve_ml = (compute_curve_ml(each, ventricle) for each in (result, corrected))
    assert new_curve_ml.argmax() == old_curve_ml.argmax() == 1
    assert new_curve_ml[6] == pytest.approx(old_curve_ml[6])
    assert_ventricle_is_unchanged(corrected, result, other_ventricle)
    assert [bool(heartfit.corrections_of(frame).bases) for frame in corrected.frames].count(True) == 1


def test_base_added_at_es_carries_to_neighbors(result):
    changes_ml = compute_curve_ml(heartfit.with_base(result, 6, LV.label, 1), LV) - compute_curve_ml(result, LV)
    assert changes_ml[[1, 4, 5, 7]] / changes_ml[6] == pytest.approx([0, 0.5, 0.75, 0.75], abs=0.06)


def test_base_carries_without_planes_in_cine_only(slices_result):
    corrected = heartfit.with_base(slices_result, 0, RV.label, 1)
    assert not any(RV.label in frame.labels[0] for frame in corrected.frames)
    pair = replace(slices_result, frames=slices_result.frames[:2])
    assert heartfit.with_base(pair, 0, RV.label, 1).frames[1] is pair.frames[1]


def test_carried_base_keeps_painted_ventricle_only(result):
    labels = result.frame(2).labels.copy()
    labels[tuple(np.argwhere(labels == LV.label)[0])] = 0
    corrected = heartfit.with_labels(result, 2, labels)
    for ventricle in (LV, RV):
        corrected = heartfit.with_base(corrected, 1, ventricle.label, 1)
    np.testing.assert_array_equal(corrected.frame(2).labels[0] == LV.label, labels[0] == LV.label)
    assert RV.label not in corrected.frame(2).labels[0]


def test_reset_restores_all_frames_after_serialization(result):
    corrected = heartfit.with_base(result, 1, LV.label, 1)
    restored = deserialize(serialize(corrected))
    assert_same_result(restored, corrected)
    assert_same_result(heartfit.correct(restored, result.scan, 1, Corrections()), result)


@pytest.fixture(scope="module")
def bivme_result(data):
    return heartfit.segment_myocardium(data / "bivme")


def get_ejection_fraction(result, ventricle):
    return next(item.value for item in heartfit.measure(result) if item.key == f"{ventricle.key}_ejection_fraction")


@pytest.mark.slow
def test_lv_base_at_es_gives_pool_of_neighboring_frames(bivme_result):
    frame = bivme_result.phases[1]
    corrected = heartfit.with_base(bivme_result, frame.index, LV.label, BIVME_SLICE)

    def get_pool_ml(result, index):
        return np.sum(result.frame(index).labels[BIVME_SLICE] == LV.label) * result.grid.voxel_volume_ml

    neighbor_pools_ml = [get_pool_ml(bivme_result, frame.index + offset) for offset in (-1, 1)]
    assert min(neighbor_pools_ml) > 15
    assert get_pool_ml(corrected, frame.index) == pytest.approx(np.mean(neighbor_pools_ml), abs=4)


@pytest.mark.slow
def test_lv_base_at_es_keeps_warnings_and_rv_and_resets_exactly(bivme_result):
    frame = bivme_result.phases[1]
    corrected = heartfit.with_base(bivme_result, frame.index, LV.label, BIVME_SLICE)
    new_frame = corrected.frame(frame.index)
    doubts = {warning for warning in frame.warnings if warning.code is WarningCode.UNCERTAIN_SLICE}
    assert doubts <= set(new_frame.warnings)
    assert_ventricle_is_unchanged(corrected, bivme_result, RV)
    assert_same_result(heartfit.correct(corrected, bivme_result.scan, frame.index, Corrections()), bivme_result)


@pytest.mark.slow
def test_rv_base_at_es_excludes_atrium(bivme_result):
    """The study's own meshes give an RV EF of 53 %. With the atrium and the aortic root, it falls below 40 %."""
    frame = bivme_result.phases[1]
    corrected = heartfit.with_base(bivme_result, frame.index, RV.label, BIVME_SLICE)
    assert RV.label in corrected.frame(frame.index).labels[BIVME_SLICE]
    assert 53 < get_ejection_fraction(corrected, RV) <= get_ejection_fraction(bivme_result, RV)
    assert_ventricle_is_unchanged(corrected, bivme_result, LV)


@pytest.mark.slow
def test_one_correction_removes_basal_slice_from_real_cine(data):
    result = heartfit.segment_myocardium(data / "acdc/patient090/patient090_4d.nii.gz")
    ed_index = int(compute_curve_ml(result, RV).argmax())
    corrected = heartfit.with_base(result, ed_index, RV.label, 1)
    curve_ml = compute_curve_ml(corrected, RV)
    assert RV.label not in corrected.frame(int(curve_ml.argmax())).labels[0]
    assert curve_ml[ed_index] == pytest.approx(curve_ml.max(), rel=0.02)
    assert_ventricle_is_unchanged(corrected, result, LV)

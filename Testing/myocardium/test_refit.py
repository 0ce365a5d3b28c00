from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import heartfit
from heartfit.api.editing import correct, corrections_of, refit_to_labels
from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.errors import InputError, ModelError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.io.serialization import deserialize, serialize
from heartfit.myocardium.correction_checks import REASON_BY_IMAGE_CODE
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.pipeline import FITTER_BY_METHOD
from heartfit.myocardium.stored_fit import restore_fit
from heartfit.options import Pipeline, WholeHeartMethod
from heartfit.result.blank_slices import withhold_blank_frames
from heartfit.result.corrections import Corrections, Pin
from heartfit.result.metadata import ModelIdentity, ModelRole
from heartfit.structures import LV, LV_WALL, RV
from Testing.myocardium.helpers import assert_same_result

MIDDLE_SLICE = 3


def compute_shell_mask(labels, shell_label):
    return np.isin(labels, (LV.label, LV_WALL.label) if shell_label == LV_WALL.label else shell_label)


def create_offset_pin(result, label, direction, distance_mm):
    """Create a pin at `distance_mm` from a contour's extreme point along `direction`, in heart coordinates."""
    coordinate_system = HeartCoordinateSystem.from_landmarks(result.grid, result.landmarks)
    indices = np.argwhere(compute_shell_mask(result.frames[0].labels, label))
    points = coordinate_system.to_local(result.grid.to_world(indices[indices[:, 0] == MIDDLE_SLICE]))
    point = points[(points @ direction).argmax()] + distance_mm * np.array(direction)
    return Pin(label, tuple(coordinate_system.to_world(point).tolist()))


def measure_pin_distance_mm(result, pin):
    mask = compute_shell_mask(result.frames[0].labels[MIDDLE_SLICE], pin.label)
    contour_pixels = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    pin_pixel = result.grid.to_index(np.array(pin.point))[1:]
    return np.linalg.norm((contour_pixels - pin_pixel) * result.grid.spacing[1:], axis=1).min()


@pytest.mark.parametrize(
    ("label", "direction", "distance_mm"),
    [(LV.label, (-1, 0, 0), -7), (RV.label, (1, 0, 0), 9), (LV_WALL.label, (-1, 0, 0), 6)],
)
def test_correct_moves_boundary_to_pin_and_back(phantom_result, phantom_image, label, direction, distance_mm):
    pin = create_offset_pin(phantom_result, label, direction, distance_mm)
    corrections = Corrections(pins=(pin,))
    pinned = correct(phantom_result, phantom_image, 0, corrections)
    assert measure_pin_distance_mm(phantom_result, pin) > 4
    assert measure_pin_distance_mm(pinned, pin) < 2
    assert corrections_of(pinned.frames[0]) == corrections

    is_changed = pinned.frames[0].labels != phantom_result.frames[0].labels
    assert np.flatnonzero(is_changed.any(axis=(1, 2))).tolist() == [MIDDLE_SLICE]
    model_labels = restore_fit(pinned, pinned.frames[0], MedialModel.load()).compute_labels()
    assert measure_pin_distance_mm(pinned.with_labels(0, model_labels), pin) < abs(distance_mm) / 2
    assert_same_result(correct(pinned, phantom_image, 0, Corrections()), phantom_result)


def test_correct_runs_network_only_for_newly_excluded_slices(phantom_result, phantom_image, monkeypatch, tmp_path):
    excluded = correct(phantom_result, phantom_image, 0, Corrections(left_out=(5,)))
    monkeypatch.setitem(FITTER_BY_METHOD, phantom_result.method, None)
    start, end = (create_offset_pin(phantom_result, LV.label, (-1, y, 0), -2).point for y in (-0.5, 0.5))
    pins = (Pin(LV.label, start, path=(end,)), Pin(LV_WALL.label, start, origin=end))
    corrections = Corrections(pins[::-1], {RV.label: 1}, (5,), {RV.label: 4})
    heartfit.save(correct(excluded, phantom_image, 0, corrections), tmp_path / "result")
    loaded = heartfit.load(tmp_path / "result")
    assert corrections_of(loaded.frames[0]) == corrections == deserialize(serialize(corrections))
    assert_same_result(correct(loaded, phantom_image, 0, Corrections(left_out=(5,))), excluded)
    assert_same_result(correct(loaded, phantom_image, 0, Corrections()), phantom_result)


@pytest.mark.parametrize(("ventricle", "last_wall_slice"), [(LV, 5), (RV, None)])
def test_correct_removes_ventricle_beyond_chosen_apex(phantom_result, phantom_image, ventricle, last_wall_slice):
    (frame,) = correct(phantom_result, phantom_image, 0, Corrections(apexes={ventricle.label: 4})).frames
    old_labels = phantom_result.frames[0].labels
    np.testing.assert_array_equal(frame.labels[:5], old_labels[:5])
    assert ventricle.label in old_labels[5]
    assert ventricle.label not in frame.labels[5:]
    expected_slice = last_wall_slice or np.nonzero(old_labels == LV_WALL.label)[0].max()
    assert np.nonzero(frame.labels == LV_WALL.label)[0].max() == expected_slice


def test_added_basal_slice_has_warning_until_it_is_pinned(phantom_result, phantom_image):
    (frame,) = phantom_result.frames
    state = replace(frame.state, parameters=replace(frame.state.parameters, base_slices=np.full(3, 1)))
    state = replace(
        state, uncertain_volumes_ml=state.uncertain_volumes_ml + np.eye(*state.uncertain_volumes_ml.shape) * 20
    )
    result = replace(phantom_result, frames=(replace(frame, state=state),))
    corrections = Corrections(bases={LV.label: 0})
    pin = Pin(LV.label, result.grid.to_world(np.argwhere(frame.labels == LV.label)[0]))
    for pins, expected_codes in (((), {WarningCode.CONTOUR_COPIED, WarningCode.UNCERTAIN_SLICE}), ((pin,), set())):
        (corrected,) = correct(result, phantom_image, 0, replace(corrections, pins=pins)).frames
        assert {warning.code for warning in corrected.warnings if warning.slice_index == 0} == expected_codes


@pytest.mark.parametrize(("code", "reason"), REASON_BY_IMAGE_CODE.items())
def test_reason_from_image_is_lifted_only_by_painting_in_every_slice(phantom_result, code, reason):
    result = replace(phantom_result, scan_warnings=(QualityWarning(code, ""),))
    labels = result.frames[0].labels.copy()
    indices = np.argwhere(labels == LV.label)
    labels[tuple(indices[0])] = LV_WALL.label
    assert refit_to_labels(result, 0, labels).frames[0].unmeasured[LV.label] is reason
    labels[tuple(indices[np.unique(indices[:, 0], return_index=True)[1]].T)] = LV_WALL.label
    unmeasured = refit_to_labels(result, 0, labels).frames[0].unmeasured
    assert (unmeasured.get(LV.label), unmeasured.get(RV.label)) == (None, reason)


def test_blank_slice_stays_withheld_until_it_is_excluded(phantom_result):
    voxels = phantom_result.scan.voxels.copy()
    voxels[0, MIDDLE_SLICE] = 0
    scan = replace(phantom_result.scan, voxels=voxels)
    result = deserialize(serialize(withhold_blank_frames(replace(phantom_result, scan=None), scan)))
    labels = result.frames[0].labels.copy()
    labels[tuple(np.argwhere(labels == LV.label)[0])] = LV_WALL.label
    refitted = refit_to_labels(result, 0, labels)
    for corrected in (refitted, heartfit.with_base(result, 0, RV.label, 1)):
        assert corrected.frames[0].unmeasured[LV.label] is UnmeasuredReason.BLANK_SLICE
    (frame,) = correct(result, scan, 0, Corrections(left_out=(MIDDLE_SLICE,))).frames
    assert frame.unmeasured == phantom_result.frames[0].unmeasured


def test_correct_removes_and_restores_basal_slice(phantom_result, phantom_image):
    lowered = correct(phantom_result, phantom_image, 0, Corrections(bases={LV.label: 1}))
    assert not compute_shell_mask(lowered.frames[0].labels[0], LV_WALL.label).any()
    assert RV.label in lowered.frames[0].labels[0]
    restored = correct(lowered, phantom_image, 0, Corrections(bases={LV.label: 0}))
    np.testing.assert_array_equal(restored.frames[0].labels, phantom_result.frames[0].labels)
    assert_same_result(correct(lowered, phantom_image, 0, Corrections()), phantom_result)


@pytest.mark.parametrize("slice_index", [0, MIDDLE_SLICE])
def test_correct_interpolates_and_reports_excluded_slice(phantom_result, phantom_image, slice_index):
    (frame,) = correct(phantom_result, phantom_image, 0, Corrections(left_out=(slice_index,))).frames
    assert frame.voxel_counts[LV.label] == pytest.approx(phantom_result.frames[0].voxel_counts[LV.label], rel=0.03)
    assert (frame.warnings[0].code, frame.warnings[0].slice_index) == (WarningCode.SLICE_EXCLUDED, slice_index)


def test_refit_keeps_painted_labels_through_later_corrections(phantom_result, phantom_image):
    original_frame = phantom_result.frames[0]
    labels = original_frame.labels.copy()
    painted_mask = (labels == LV.label) & ~ndimage.binary_erosion(labels == LV.label, np.ones((1, 5, 5)))
    labels[painted_mask] = LV_WALL.label
    refitted = refit_to_labels(phantom_result, 0, labels)
    np.testing.assert_array_equal(refitted.frames[0].labels, labels)
    assert np.nanmedian(refitted.frames[0].medial.thickness) > np.nanmedian(original_frame.medial.thickness) + 2

    (frame,) = correct(refitted, phantom_image, 0, Corrections(bases={RV.label: 1})).frames
    assert np.all(frame.labels[painted_mask] == LV_WALL.label)
    assert RV.label not in frame.labels[0]
    expected_ml = frame.voxel_counts[LV.label] * phantom_result.grid.voxel_volume_ml
    assert frame.surfaces[LV.key].compute_volume() / 1000 == pytest.approx(expected_ml, rel=0.05)


def test_refit_reports_erased_slice_until_it_is_excluded(phantom_result, phantom_image):
    labels = phantom_result.frames[0].labels.copy()
    labels[MIDDLE_SLICE] = 0
    erased = refit_to_labels(phantom_result, 0, labels)
    warning = erased.frames[0].warnings[0]
    assert (warning.code, warning.label, warning.slice_index) == (WarningCode.LABEL_GAP, LV.label, MIDDLE_SLICE)
    (frame,) = correct(erased, phantom_image, 0, Corrections(left_out=(MIDDLE_SLICE,))).frames
    assert LV.label in frame.labels[MIDDLE_SLICE]
    assert WarningCode.LABEL_GAP not in {warning.code for warning in frame.warnings}


def test_correct_discards_painted_edits_above_chosen_base(phantom_result, phantom_image):
    labels = phantom_result.frames[0].labels.copy()
    labels[0][labels[0] == LV.label] = LV_WALL.label
    painted = heartfit.with_labels(phantom_result, 0, labels)
    (frame,) = correct(painted, phantom_image, 0, Corrections(bases={LV.label: 1})).frames
    assert not compute_shell_mask(frame.labels[0], LV_WALL.label).any()


def test_correct_keeps_erased_slice_when_another_is_corrected(phantom_result, phantom_image):
    labels = phantom_result.frames[0].labels.copy()
    labels[0][labels[0] == RV.label] = 0
    erased = heartfit.with_labels(phantom_result, 0, labels)
    (frame,) = correct(erased, phantom_image, 0, Corrections(left_out=(1,))).frames
    np.testing.assert_array_equal(frame.labels[0], labels[0])
    assert not frame.outdated


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        (Corrections(pins=(Pin(LV.label, (900, 0, 0)),)), "outside the image"),
        (Corrections(pins=(Pin(3, (0, 0, 0)),)), "pin has the label 3"),
        (Corrections(bases={LV_WALL.label: 0}), "`bases` has the label 5"),
        (Corrections(left_out=(40,)), "slice 40 lies outside the stack"),
        (Corrections(bases={RV.label: 10}), "fewer than two slices"),
        (Corrections(apexes={RV.label: 0}), "fewer than two slices"),
        (Corrections(apexes={LV_WALL.label: 4}), "`apexes` has the label 5"),
    ],
)
def test_correct_rejects_invalid_corrections(phantom_result, phantom_image, corrections, message):
    with pytest.raises(InputError, match=message):
        correct(phantom_result, phantom_image, 0, corrections)


def test_correct_rejects_other_image(phantom_result, phantom_image):
    for image in (phantom_image[:, 5:], phantom_image + 1):
        with pytest.raises(InputError, match="not made from this image"):
            correct(phantom_result, image, 0, Corrections())


def test_correct_rejects_other_model(phantom_result, phantom_image):
    result = phantom_result.with_model(ModelRole.PRIMARY, ModelIdentity("custom", "0", ""))
    with pytest.raises(ModelError, match="'custom'"):
        correct(result, phantom_image, 0, Corrections())


def test_correct_rejects_whole_heart_method_of_same_name(phantom_result, phantom_image):
    result = replace(phantom_result, pipeline=Pipeline.WHOLE_HEART, method=WholeHeartMethod.NETWORK)
    with pytest.raises(InputError, match="takes no pins"):
        correct(result, phantom_image, 0, Corrections())


def test_refit_to_labels_rejects_missing_ventricle(phantom_result):
    labels = phantom_result.frames[0].labels
    with pytest.raises(InputError, match="no RV cavity"):
        refit_to_labels(phantom_result, 0, np.where(labels == RV.label, 0, labels))

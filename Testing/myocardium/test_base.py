from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium.base import apply_valve_planes
from heartfit.report.slice_images import draw_slice_views, select_slice_views
from heartfit.result.basal_fractions import compute_slice_fractions
from heartfit.result.corrections import Corrections
from heartfit.result.valve_plane import OutflowTract, PlaneSource, ValvePlane
from heartfit.structures import LV, LV_WALL, RV
from Testing.myocardium.helpers import create_frame_scan

PADDING_SLICE_COUNT = 2


@pytest.fixture(scope="module", params=["base first", "apex first"])
def result(request, phantom):
    """The phantom, with empty slices beyond its base."""
    padding = phantom.voxels[[-1] * PADDING_SLICE_COUNT]
    padding += np.random.default_rng(0).normal(0, 0.02, padding.shape)
    voxels = np.concatenate([padding, phantom.voxels])
    steps = phantom.grid.steps
    grid = Grid(voxels.shape, phantom.grid.origin - PADDING_SLICE_COUNT * steps[0], steps)
    if request.param == "apex first":
        voxels = voxels[::-1]
        grid = Grid(voxels.shape, grid.to_world(np.array([len(voxels) - 1, 0, 0])), steps * [[-1], [1], [1]])
    return heartfit.segment_myocardium(create_frame_scan(voxels, grid), phantom.landmarks)


def get_coordinate_system(result):
    return result.frames[0].state.parameters.build_coordinate_system(result.grid)


def apply_plane(result, depth_mm, tilt_degrees=0.0, ventricle=LV, source=PlaneSource.STACK):
    """Cut at `depth_mm` below the basal face of the landmarks' slice."""
    coordinate_system = get_coordinate_system(result)
    tilt = np.radians(tilt_degrees)
    point = coordinate_system.to_world(np.array([0, 0, depth_mm - coordinate_system.slice_spacing_mm / 2]))
    plane = ValvePlane(point, np.array([np.sin(tilt), 0, np.cos(tilt)]) @ coordinate_system.axes, source)
    return apply_valve_planes(result, {0: {ventricle.label: plane}})


def get_frame_volume_ml(result, structure=LV):
    return get_volume_ml(result, result.frames[0], structure)


def compute_slice_volumes_ml(result, structure=LV):
    slices = get_coordinate_system(result).get_slices(result.frames[0].labels)
    return (slices == structure.label).sum(axis=(1, 2)) * result.grid.voxel_volume_ml


@pytest.mark.parametrize("depth_mm", [0, 3, 10, 14])
def test_apply_valve_planes_counts_slab_fractions(result, depth_mm):
    cut_result = apply_plane(result, depth_mm)
    for structure in (LV, LV_WALL):
        slice_volumes_ml = compute_slice_volumes_ml(result, structure)[PADDING_SLICE_COUNT:]
        fractions = np.clip(np.arange(len(slice_volumes_ml)) + 1 - depth_mm / 10, 0, 1)
        assert get_frame_volume_ml(cut_result, structure) == pytest.approx(slice_volumes_ml @ fractions)
    assert get_frame_volume_ml(cut_result, RV) == get_frame_volume_ml(result, RV)
    assert not cut_result.corrected


@pytest.mark.parametrize(("depth_mm", "tilt_degrees"), [(-3, 0), (-14, 0), (-26, 0), (4, 25), (-8, -30)])
def test_apply_valve_planes_agrees_with_capped_surface(result, depth_mm, tilt_degrees):
    """At -26 mm the plane lies beyond the stack."""
    cut_result = apply_plane(result, depth_mm, tilt_degrees)
    surface_change_mm3 = (
        cut_result.frames[0].surfaces[LV.key].compute_volume() - result.frames[0].surfaces[LV.key].compute_volume()
    )
    change_ml = get_frame_volume_ml(cut_result) - get_frame_volume_ml(result)
    assert change_ml == pytest.approx(surface_change_mm3 / 1000, abs=1)
    assert change_ml == pytest.approx(-depth_mm / 10 * compute_slice_volumes_ml(result).max(), rel=0.25)


def apply_tricuspid_plane(result, uncertain_volume_ml=0.0):
    """The tract is a square of 14 voxels in the slice above the RV's base, and the valve lies 4 mm into that slab."""
    coordinate_system = get_coordinate_system(result)
    corner = result.grid.to_index(coordinate_system.to_world(np.array([30, 55, -10]))).round().astype(int)
    mask = np.zeros(result.grid.shape, bool)
    mask[corner[0], corner[1] - 7 : corner[1] + 7, corner[2] - 7 : corner[2] + 7] = True
    tract = OutflowTract(
        edge_offset=20 * coordinate_system.axes[1],
        valve_point=coordinate_system.to_world(np.array([0, 0, -9])),
        voxel_runs=OutflowTract.encode_runs(np.flatnonzero(mask)),
        uncertain_volume_ml=uncertain_volume_ml,
    )
    point = coordinate_system.to_world(np.array([0, 0, 5]))
    plane = ValvePlane(point, coordinate_system.axes[2], PlaneSource.LONG_AXIS, tract)
    return apply_valve_planes(result, {0: {RV.label: plane}})


def test_apply_valve_planes_counts_outflow_tract_up_to_pulmonary_valve(result):
    tricuspid_result = apply_tricuspid_plane(result)
    coordinate_system = get_coordinate_system(result)
    basal_mask = coordinate_system.get_slices(result.frames[0].labels)[PADDING_SLICE_COUNT] == RV.label
    inflow_count = np.count_nonzero(coordinate_system.compute_mask_points(basal_mask)[:, 1] < 20)
    expected_ml = get_frame_volume_ml(result, RV) + (0.4 * 14**2 - inflow_count) * result.grid.voxel_volume_ml
    assert get_frame_volume_ml(tricuspid_result, RV) == pytest.approx(expected_ml, abs=0.2)
    assert tricuspid_result.frames[0].surfaces[RV.key].compute_volume() / 1000 == pytest.approx(expected_ml, rel=0.05)
    assert get_frame_volume_ml(deserialize(serialize(tricuspid_result)), RV) == pytest.approx(expected_ml, abs=0.2)
    assert RV.label not in tricuspid_result.frames[0].unmeasured


def test_rv_is_withheld_if_outflow_tract_is_uncertain(result):
    unmeasured = apply_tricuspid_plane(result, uncertain_volume_ml=20).frames[0].unmeasured
    assert unmeasured[RV.label] is UnmeasuredReason.OUTFLOW_TRACT_NOT_FOUND


def test_volume_follows_painting_in_cut_slice_and_beyond(result):
    cut_result = apply_plane(result, 4)
    basal_volume_ml = compute_slice_volumes_ml(result)[PADDING_SLICE_COUNT]
    labels = cut_result.frames[0].labels.copy()
    slices = get_coordinate_system(result).get_slices(labels)
    slices[PADDING_SLICE_COUNT - 1] = slices[PADDING_SLICE_COUNT]
    painted_result = cut_result.with_labels(0, labels)
    assert get_frame_volume_ml(painted_result) == pytest.approx(get_frame_volume_ml(result) + basal_volume_ml)

    refitted_result = heartfit.refit_to_labels(cut_result, 0, labels)
    assert get_frame_volume_ml(refitted_result) == get_frame_volume_ml(painted_result)
    surface_volume_ml = refitted_result.frames[0].surfaces[LV.key].compute_volume() / 1000
    assert surface_volume_ml == pytest.approx(get_frame_volume_ml(painted_result), rel=0.05)
    assert np.array_equal(apply_plane(painted_result, 2).frames[0].labels, labels)

    slices[: PADDING_SLICE_COUNT + 1] = 0
    erased_result = cut_result.with_labels(0, labels)
    assert get_frame_volume_ml(erased_result) == pytest.approx(get_frame_volume_ml(result) - basal_volume_ml)


def test_correct_keeps_plane_unless_base_is_chosen(result):
    cut_result = apply_plane(result, 4)
    base_slice = int(get_coordinate_system(result).slice_indices[PADDING_SLICE_COUNT])
    chosen_result = heartfit.correct(cut_result, result.scan, 0, Corrections(bases={LV.label: base_slice}))
    assert get_frame_volume_ml(chosen_result) == pytest.approx(get_frame_volume_ml(result), rel=0.02)
    restored_result = heartfit.correct(chosen_result, result.scan, 0, Corrections())
    assert get_frame_volume_ml(restored_result) == pytest.approx(get_frame_volume_ml(cut_result), rel=0.02)
    assert restored_result.frames[0].state.painted is None


def test_report_shows_fraction_on_cut_slice_only(result):
    cut_result = apply_plane(result, 4)
    views = select_slice_views(result, list(result.frames))
    images, cut_images = (draw_slice_views(each, each.frames[0], views) for each in (result, cut_result))
    corner = (0, 0, 100, 24)
    changed_slices = [
        view.index
        for view, image, cut_image in zip(views, images, cut_images, strict=True)
        if image.crop(corner) != cut_image.crop(corner)
    ]
    assert changed_slices == [get_coordinate_system(result).slice_indices[PADDING_SLICE_COUNT]]


def test_valve_planes_survive_saving_and_serialization(result, tmp_path):
    cut_result = apply_plane(apply_plane(result, 4), 7, 20, RV, PlaneSource.LONG_AXIS)
    heartfit.save(replace(cut_result, scan=None), tmp_path / "result")
    base_slice = get_coordinate_system(result).slice_indices[PADDING_SLICE_COUNT]
    for restored in (heartfit.load(tmp_path / "result"), deserialize(serialize(cut_result))):
        assert compute_slice_fractions(restored.frames[0], restored.grid)[LV.label] == {base_slice: pytest.approx(0.6)}
        assert get_frame_volume_ml(restored, RV) == get_frame_volume_ml(cut_result, RV)
        assert restored.frames[0].valve_planes[RV.label].source is PlaneSource.LONG_AXIS

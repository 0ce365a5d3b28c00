"""Simulated studies of a synthetic 3D heart, with known valve motion and breath-hold shifts."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.cli.main import main
from heartfit.diagnostics import WarningCode
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.io.serialization import deserialize, serialize
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.validity import find_violations
from heartfit.myocardium.long_axis.apex import find_apex
from heartfit.myocardium.long_axis.views import build_views
from heartfit.report.report import render_report
from heartfit.result.long_axis import Valve, ViewType
from heartfit.result.valve_plane import PlaneSource
from heartfit.structures import LV, LV_WALL, RV, TRUNK
from heartfit.training.myocardium.long_axis.hearts import SourceHeart
from heartfit.training.myocardium.long_axis.simulation import END_SYSTOLIC_PHASE, BeatingHeart, ViewPlan
from heartfit.whole_heart.phantom import generate_heart_phantom
from heartfit.worker import tasks
from Testing.helpers import get_values
from Testing.myocardium.helpers import find_warnings

pytestmark = pytest.mark.slow

FRAME_COUNT = 10
KEY_FRAME_INDICES = (0, 2, 5, 7)
PLANS = {
    ViewType.TWO_CHAMBER: ViewPlan(95, 15, shift_mm=(-4, 0)),
    ViewType.THREE_CHAMBER: ViewPlan(45, 10, shift_mm=(0, 6)),
    ViewType.FOUR_CHAMBER: ViewPlan(-20, 12, shift_mm=(4, -4)),
}
RV_TWO_CHAMBER_PLAN = ViewPlan(90, 10, offset_mm=-40)


@pytest.fixture(scope="module")
def heart():
    phantom = generate_heart_phantom("mri")
    return BeatingHeart(SourceHeart(Volume(phantom.labels, phantom.grid), Volume(phantom.voxels, phantom.grid)))


@pytest.fixture(scope="module")
def result(heart):
    return heartfit.segment_myocardium(heart.simulate_study([*PLANS.values(), RV_TWO_CHAMBER_PLAN], FRAME_COUNT))


def attach_cines(result, cines):
    scan = replace(result.scan, long_axis_cines=tuple(cines))
    coordinate_system = result.frames[0].state.parameters.build_coordinate_system(result.grid)
    views, warnings = build_views(scan, [result.frames[index] for index in KEY_FRAME_INDICES], coordinate_system)
    return replace(result, long_axis_views=views, scan_warnings=tuple(warnings))


def test_views_are_recognized_and_aligned(heart, result):
    assert [view.view_type for view in result.long_axis_views] == list(PLANS)
    assert not find_warnings(result, WarningCode.LONG_AXIS_VIEW_LEFT_OUT)
    for view, plan in zip(result.long_axis_views, PLANS.values(), strict=True):
        assert len(view.labels) == plan.frame_count
        assert np.linalg.norm(view.translation_mm + heart.compute_view_shift(plan)) < 2.5


def test_valve_planes_follow_known_motion(heart, result):
    for frame in result.frames:
        assert [frame.valve_planes[label].source for label in (LV.label, RV.label)] == [PlaneSource.LONG_AXIS] * 2
        error = frame.valve_planes[LV.label].point - heart.find_mitral_center(frame.index / FRAME_COUNT)
        assert abs(error @ heart.heart.axes[2]) < 3


def test_measurements_match_known_motion(heart, result):
    values = get_values(result)
    edv_ml, esv_ml = (heart.compute_volume_ml(LV.label, phase) for phase in (0, END_SYSTOLIC_PHASE))
    assert values["lv_edv"] == pytest.approx(edv_ml, rel=0.1)
    assert values["lv_ejection_fraction"] == pytest.approx(100 * (1 - esv_ml / edv_ml), abs=5)
    assert values["mapse"] == pytest.approx(heart.mitral_descent_mm, abs=2.5)
    assert values["tapse"] == pytest.approx(heart.tricuspid_descent_mm, abs=4)
    assert {"la_vmax", "ra_vmin", "lv_global_longitudinal_strain"} <= set(values)


def test_rv_ends_at_pulmonary_valve(heart, result):
    tract = result.frames[0].valve_planes[RV.label].outflow_tract
    assert abs((tract.valve_point - heart.heart.pulmonary_center) @ heart.heart.axes[2]) < 6
    expected_labels = [
        heart.sample_labels(result.grid, frame.index / FRAME_COUNT).flat[
            frame.valve_planes[RV.label].outflow_tract.list_voxel_indices()
        ]
        for frame in result.frames
    ]
    assert sum(map(len, expected_labels)) > 500
    assert np.isin(np.concatenate(expected_labels), (RV.label, TRUNK.label)).mean() > 0.85


def test_view_without_mitral_annulus_has_warning(heart, result):
    """The image is replaced by that of one level of the LV, from 15 mm below the valve to 15 mm above it."""
    assert not find_warnings(result, WarningCode.INDISTINCT_VALVE)
    cine = heart.simulate_view(ViewPlan(95, FRAME_COUNT))
    points = compute_voxel_positions_3xn(cine.grid)
    axis = heart.heart.axes[2]
    frames = []
    for frame_index, voxels in enumerate(cine.voxels):
        depths_mm = np.tensordot(axis, points, 1) - heart.find_mitral_center(frame_index / FRAME_COUNT) @ axis
        offsets_mm = np.where(np.abs(depths_mm) < 15, 15 - depths_mm, 0)
        frames.append(Volume(voxels, cine.grid).sample_nearest_3xn(points + np.multiply.outer(axis, offsets_mm)))
    (warning,) = find_warnings(
        attach_cines(result, [replace(cine, voxels=np.array(frames))]), WarningCode.INDISTINCT_VALVE
    )
    assert "2-chamber view" in warning.text


def test_segment_17_is_measured_if_fat_outlines_apex(result):
    intensities = np.full(7, 220, np.uint8)
    intensities[LV_WALL.label] = 60
    views = tuple(replace(view, images=intensities[view.labels]) for view in result.long_axis_views)
    assert 3 < get_values(replace(result, long_axis_views=views))["segment_17_thickness"] < 12


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (ViewPlan(95, 10, shift_mm=(0, 35)), "does not match"),
        (ViewPlan(95, 10, phase_offset=0.4), "in phase"),
    ],
)
def test_view_that_does_not_fit_is_left_out_and_named(heart, result, plan, cause):
    actual = attach_cines(result, [heart.simulate_view(plan), result.scan.long_axis_cines[2]])
    assert [view.view_type for view in actual.long_axis_views] == [ViewType.FOUR_CHAMBER]
    (warning,) = find_warnings(actual, WarningCode.LONG_AXIS_VIEW_LEFT_OUT)
    assert "2-chamber view" in warning.text
    assert cause in warning.text


@pytest.mark.parametrize("noise_sigma", [0, 100], ids=["blank", "noise"])
def test_earlier_cine_replaces_repeat_without_heart(result, noise_sigma):
    cine = result.scan.long_axis_cines[0]
    voxels = noise_sigma * np.random.default_rng(0).random(cine.voxels.shape, np.float32)
    repeat = replace(cine, voxels=voxels)
    assert not attach_cines(result, [repeat]).long_axis_views
    actual = attach_cines(result, [cine, repeat])
    assert [view.view_type for view in actual.long_axis_views] == [ViewType.TWO_CHAMBER]
    assert not find_warnings(actual, WarningCode.LONG_AXIS_VIEW_LEFT_OUT)


def test_model_is_valid_and_its_rim_follows_hinges(result, priors):
    for frame in result.frames:
        parameters = frame.state.parameters
        assert not find_violations(Atoms(priors.skeleton, parameters.control_points))
        coordinate_system = parameters.build_coordinate_system(result.grid)
        valve_depth_mm = coordinate_system.to_local(frame.valve_planes[LV.label].point)[2]
        base_depth_mm = coordinate_system.slice_positions_mm[
            coordinate_system.slice_indices[parameters.base_slices]
        ].min()
        rim_depth_mm = parameters.control_points[priors.skeleton.control_rim, 2].mean()
        assert rim_depth_mm == pytest.approx(min(valve_depth_mm, base_depth_mm - 2.5), abs=1)


def test_views_determine_tip_beyond_sparse_slices(heart):
    result = heartfit.segment_myocardium(heart.simulate_study(list(PLANS.values()), 1, 20, first_slice_mm=-3))
    labels = result.frames[0].labels
    last_index = np.flatnonzero((labels == LV.label).any(axis=(1, 2)))[-1]
    apex_index = result.grid.to_index(find_apex(result.long_axis_views, 0)[0])[0]
    assert last_index + 0.3 < apex_index < last_index + 0.7
    for index_offset in (-0.2, 0.2):
        offset = index_offset * result.grid.steps[0]
        views = tuple(replace(view, translation_mm=view.translation_mm + offset) for view in result.long_axis_views)
        refitted = heartfit.refit_to_labels(replace(result, long_axis_views=views), 0, labels)
        for version, expected_index in ((result, apex_index), (refitted, apex_index + index_offset)):
            tip_index = result.grid.to_index(version.frames[0].surfaces[LV.key].points)[:, 0].max()
            assert tip_index == pytest.approx(expected_index, abs=0.08)


def test_base_slices_keeps_views_without_planes(result):
    actual = heartfit.segment_myocardium(result.scan, result.landmarks, frame=0, base="slices")
    assert not actual.frames[0].valve_planes
    assert get_values(actual)["mapse"] == pytest.approx(get_values(result)["mapse"], abs=1)


def test_with_hinges_moves_planes_and_volumes_after_reloading(heart, result, tmp_path):
    heartfit.save(result, tmp_path / "result")
    corrected = heartfit.load(tmp_path / "result")
    assert get_values(corrected) == pytest.approx(get_values(result), abs=0.02)
    axis = heart.heart.axes[2]
    for view in result.long_axis_views:
        corrected = heartfit.with_hinges(corrected, view.view_type, view.hinges[Valve.MITRAL][0] + 6 * axis)
    assert corrected.corrected
    old_plane, new_plane = (version.frames[0].valve_planes[LV.label] for version in (result, corrected))
    assert (new_plane.point - old_plane.point) @ axis == pytest.approx(6, abs=0.2)
    old_values, new_values = get_values(result), get_values(corrected)
    assert new_values["lv_edv"] < old_values["lv_edv"] - 3
    assert new_values["la_vmin"] > old_values["la_vmin"] + 3

    reverted = deserialize(serialize(corrected))
    for view_type in PLANS:
        reverted = tasks.apply_hinges(result.scan, reverted, view_type, None, 0, "mitral", None)
    assert get_values(reverted)["lv_edv"] == pytest.approx(old_values["lv_edv"], abs=0.02)
    assert not reverted.corrected


def test_with_hinges_rejects_absent_view(result):
    with pytest.raises(heartfit.InvalidOptionError, match="`view='4ch'` is not among"):
        heartfit.with_hinges(replace(result, long_axis_views=result.long_axis_views[:2]), "4ch", np.zeros((2, 3)))


def test_report_shows_views_and_strain_curve(result):
    report = render_report(result)
    assert all(f"{view_type.display_name} at end systole" in report for view_type in PLANS)
    assert ">Longitudinal</text>" in report


def test_command_line_reads_views_with_real_study(data, tmp_path):
    """The expected points are model-labeled by biv-me. Frame 9 is near end systole."""
    assert main(["myocardium", str(data / "bivme" / "dicom"), "--frame", "9", "--out", str(tmp_path / "result")]) == 0
    result = heartfit.load(tmp_path / "result")
    assert [view.view_type for view in result.long_axis_views] == list(ViewType)
    with (data / "bivme" / "valve_points.csv").open(newline="") as file:
        points = [row[3:] for row in csv.reader(file) if (row[0], row[2]) == ("9", "mitral_valve")]
    plane = result.frames[0].valve_planes[LV.label]
    assert abs((np.array(points, float).mean(axis=0) - plane.point) @ plane.normal) < 3

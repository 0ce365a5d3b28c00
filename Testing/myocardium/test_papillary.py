import csv
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import heartfit
from heartfit.cli.main import main
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement.notes import PAPILLARY_NOTES
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium import phantom as phantom_module
from heartfit.myocardium.base import apply_valve_planes
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.stored_fit import restore_fit
from heartfit.myocardium.trabeculae import segment_trabeculae
from heartfit.options import PapillaryConvention
from heartfit.result.valve_plane import PlaneSource, ValvePlane
from heartfit.structures import LV, LV_WALL, SHORT_AXIS_MEASURED_STRUCTURES
from Testing.helpers import compute_dice, get_values
from Testing.myocardium.helpers import compute_voxel_positions

MASS_NOTE = PAPILLARY_NOTES[PapillaryConvention.MASS]
CAVITY_NOTE = PAPILLARY_NOTES[PapillaryConvention.CAVITY]


@pytest.fixture(scope="module")
def result(phantom, phantom_image):
    return heartfit.segment_myocardium(phantom_image, phantom.landmarks, papillary="mass")


@pytest.fixture(scope="module")
def muscle_mask(phantom):
    """The phantom's two papillary muscles."""
    points = compute_voxel_positions(phantom.grid) @ phantom_module.HEART_AXES.T
    distances_mm = np.linalg.norm(points[..., None, :2] - phantom_module.PAPILLARY_CENTERS_MM, axis=-1).min(axis=-1)
    min_depth_mm, max_depth_mm = phantom_module.PAPILLARY_DEPTH_RANGE_MM
    is_mid_cavity = (phantom.labels == LV.label) & (points[..., 2] >= min_depth_mm) & (points[..., 2] <= max_depth_mm)
    return is_mid_cavity & (distances_mm < phantom_module.PAPILLARY_RADIUS_MM)


def assert_muscle_is_mass(result, muscle_mask):
    assert result.papillary is PapillaryConvention.MASS
    assert np.mean(result.frames[0].labels[muscle_mask] == LV_WALL.label) > 0.75


def assert_surfaces_match_labels(result):
    (frame,) = result.frames
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        expected_ml = get_volume_ml(result, frame, structure)
        assert frame.surfaces[structure.key].compute_volume() / 1000 == pytest.approx(expected_ml, rel=0.03)


def test_papillary_mass_moves_muscle_from_cavity_to_mass(result, phantom_result, muscle_mask):
    assert phantom_result.papillary is PapillaryConvention.CAVITY
    is_moved = (phantom_result.frames[0].labels == LV.label) & (result.frames[0].labels == LV_WALL.label)
    assert compute_dice(is_moved, muscle_mask) > 0.8
    moved_ml = is_moved.sum() * result.grid.voxel_volume_ml
    actual, baseline = get_values(result), get_values(phantom_result)
    assert actual["lv_volume"] == pytest.approx(baseline["lv_volume"] - moved_ml, abs=0.02)
    assert actual["lv_mass"] == pytest.approx(baseline["lv_mass"] + 1.05 * moved_ml, abs=0.02)
    assert actual["lv_wall_thickness_mean"] == baseline["lv_wall_thickness_mean"]
    assert_surfaces_match_labels(result)


def test_correct_keeps_papillary_mass_and_interpolates_excluded_slice(result, phantom_image, muscle_mask):
    slice_index = int(np.median(np.flatnonzero(muscle_mask.any(axis=(1, 2)))))
    corrected = heartfit.correct(result, phantom_image, 0, heartfit.Corrections(left_out=(slice_index,)))
    assert_muscle_is_mass(corrected, muscle_mask)
    assert corrected.frames[0].state.painted is None


def test_refits_keep_painted_muscle(result, phantom_image, muscle_mask):
    labels = result.frames[0].labels.copy()
    first_slice = np.flatnonzero(muscle_mask.any(axis=(1, 2)))[0]
    labels[first_slice][muscle_mask[first_slice]] = LV.label
    refitted = heartfit.refit_to_labels(result, 0, labels)
    np.testing.assert_array_equal(refitted.frames[0].state.painted.mask, labels != result.frames[0].labels)
    assert_surfaces_match_labels(refitted)
    corrected = heartfit.correct(refitted, phantom_image, 0, heartfit.Corrections())
    np.testing.assert_array_equal(corrected.frames[0].labels[first_slice], labels[first_slice])
    muscle_mask = muscle_mask & (labels == LV_WALL.label)
    assert_muscle_is_mass(corrected, muscle_mask)


def test_refit_to_labels_excludes_trabeculae_from_wall_thickness(result):
    (frame,) = result.frames
    mask = ndimage.binary_dilation(frame.labels == LV_WALL.label, np.ones((1, 5, 5))) & (frame.labels == LV.label)
    frame = replace(frame, state=replace(frame.state, trabecular_mask=mask | frame.state.trabecular_mask))
    refitted = heartfit.refit_to_labels(result.with_frame(frame), 0, np.where(mask, LV_WALL.label, frame.labels))
    actual, baseline = get_values(refitted), get_values(result)
    assert actual["lv_mass"] > 1.15 * baseline["lv_mass"]
    assert actual["lv_wall_thickness_mean"] == pytest.approx(baseline["lv_wall_thickness_mean"], abs=0.3)


def test_apply_valve_planes_keeps_papillary_mass(result, muscle_mask):
    coordinate_system = result.frames[0].state.parameters.build_coordinate_system(result.grid)
    plane = ValvePlane(coordinate_system.origin, coordinate_system.axes[2], PlaneSource.STACK)
    cut_result = apply_valve_planes(result, {0: {LV.label: plane}})
    assert_muscle_is_mass(cut_result, muscle_mask)
    assert_surfaces_match_labels(cut_result)


@pytest.mark.parametrize(("base_distance_mm", "is_muscle_expected"), [(5, False), (12, True)])
def test_segment_trabeculae_includes_first_fitted_slice_far_from_valve_plane(
    result, phantom, muscle_mask, base_distance_mm, is_muscle_expected
):
    fit = restore_fit(result, result.frames[0], MedialModel.load())
    first_slice = int(np.flatnonzero(muscle_mask.any(axis=(1, 2)))[0])
    fit = replace(fit, extent=replace(fit.extent, first_slices=dict.fromkeys(fit.extent.first_slices, first_slice)))
    coordinate_system = fit.coordinate_system
    depth_mm = coordinate_system.slice_positions_mm[first_slice] - base_distance_mm
    point = coordinate_system.to_world(np.array([0, 0, depth_mm]))
    planes = {LV.label: ValvePlane(point, coordinate_system.axes[2], PlaneSource.STACK)}
    mask = segment_trabeculae(phantom.voxels, fit, planes, ())
    assert (mask & muscle_mask)[first_slice].any() == is_muscle_expected


def test_papillary_mass_round_trips(result, tmp_path):
    heartfit.save(result, tmp_path / "result")
    report = (tmp_path / "result" / "report.html").read_text(encoding="utf-8")
    assert MASS_NOTE in report
    assert CAVITY_NOTE not in report
    for restored in (heartfit.load(tmp_path / "result"), deserialize(serialize(result))):
        np.testing.assert_array_equal(restored.frames[0].state.trabecular_mask, result.frames[0].state.trabecular_mask)


def test_segment_myocardium_rejects_unknown_papillary_convention(phantom_image):
    with pytest.raises(heartfit.InvalidOptionError, match="cavity, mass"):
        heartfit.segment_myocardium(phantom_image, papillary="wall")


@pytest.mark.slow
def test_commands_apply_papillary_mass(phantom_image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "studies").mkdir()
    sitk.WriteImage(phantom_image, "studies/scan.nrrd")
    assert main(["myocardium", "studies/scan.nrrd", "--out", "result", "--papillary", "mass"]) == 0
    assert heartfit.load("result").papillary is PapillaryConvention.MASS
    batch_arguments = ["batch", "studies", "--out", "cohort", "--jobs", "1"]
    assert main([*batch_arguments, "--papillary", "mass"]) == 0
    page = (tmp_path / "cohort" / "index.html").read_text(encoding="utf-8")
    assert MASS_NOTE in page
    assert CAVITY_NOTE not in page
    (row,) = csv.DictReader((tmp_path / "cohort" / "cohort.csv").read_text(encoding="utf-8").splitlines())
    assert MASS_NOTE in row["notes"]
    assert main(batch_arguments) == 2

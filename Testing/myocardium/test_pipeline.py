from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import heartfit
from heartfit.diagnostics import WarningCode
from heartfit.errors import NoHeartError
from heartfit.geometry.grid import Grid
from heartfit.io.images import read_scan, to_sitk
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.skeleton import RV_SHEET
from heartfit.myocardium.cmrep.validity import find_violations
from heartfit.myocardium.landmarks.from_labels import derive_landmarks
from heartfit.myocardium.landmarks.validation import exchange_insertions
from heartfit.myocardium.phantom import HEART_AXES, simulate_bright_blood_image
from heartfit.myocardium.pipeline import build_initial_surfaces
from heartfit.options import MyocardiumMethod
from heartfit.structures import LV, LV_WALL, RV, RV_WALL, SHORT_AXIS_MEASURED_STRUCTURES, SHORT_AXIS_STRUCTURES
from Testing.helpers import get_values, get_warning_codes
from Testing.myocardium.helpers import (
    compute_structure_dice,
    compute_voxel_positions,
    create_frame_scan,
    load_acdc_cases,
)


def generate_ellipsoid_labels(grid):
    """Generate ventricles from half ellipsoids. Unlike the phantom, they do not depend on the model under test."""
    x, y, z = np.moveaxis(compute_voxel_positions(grid) @ HEART_AXES.T, -1, 0)
    z = z - z.min() + 5

    def create_mask(center_x, radius_mm, length_mm):
        return ((x - center_x) ** 2 + y**2) / radius_mm**2 + (z / length_mm) ** 2 < 1

    masks = [create_mask(0, 24, 78), create_mask(0, 32, 88), create_mask(22, 38, 72), create_mask(22, 41, 75)]
    return np.select(masks, [LV.label, LV_WALL.label, RV.label, RV_WALL.label]).astype(np.uint8)


def count_structure_voxels(label_maps):
    """Return (maps, 3) voxel counts of the LV, the RV and the LV wall."""
    label_values = [structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES]
    return np.array([np.bincount(labels.ravel())[label_values] for labels in label_maps])


@pytest.mark.parametrize("method", MyocardiumMethod)
def test_segment_myocardium_fits_valid_model_to_phantom(phantom, phantom_image, priors, method):
    result = heartfit.segment_myocardium(phantom_image, phantom.landmarks, method=method)
    (frame,) = result.frames
    assert result.method is method
    assert np.all(compute_structure_dice(frame.labels, phantom.labels) > [0.92, 0.85, 0.82])
    assert find_violations(Atoms(priors.skeleton, frame.state.parameters.control_points)) == []
    assert result.warnings == []


@pytest.mark.parametrize(("method", "min_dice"), [("network", [0.92, 0.945, 0.8]), ("adaboost", [0.94, 0.94, 0.835])])
def test_segment_myocardium_fits_ellipsoidal_ventricles(phantom, method, min_dice):
    expected = generate_ellipsoid_labels(phantom.grid)
    voxels = simulate_bright_blood_image(expected, phantom.grid, np.random.default_rng(0))
    landmarks = derive_landmarks(expected, phantom.grid, 0, HEART_AXES[1])
    (frame,) = heartfit.segment_myocardium(create_frame_scan(voxels, phantom.grid), landmarks, method=method).frames
    assert np.all(compute_structure_dice(frame.labels, expected) > min_dice)


def test_segment_myocardium_returns_closed_surfaces_that_match_labels(phantom_result):
    (frame,) = phantom_result.frames
    for structure in SHORT_AXIS_STRUCTURES:
        surface = frame.surfaces[structure.key]
        expected_ml = np.sum(frame.labels == structure.label) * phantom_result.grid.voxel_volume_ml
        tolerance = 0.05 if structure in SHORT_AXIS_MEASURED_STRUCTURES else 0.15
        assert surface.is_closed()
        assert surface.compute_volume() / 1000 == pytest.approx(expected_ml, rel=tolerance)


def test_segment_myocardium_withholds_assumed_rv_wall(phantom_result):
    medial = phantom_result.frames[0].medial
    assert np.isnan(medial.thickness[medial.sheet == RV_SHEET]).all()
    assert np.isfinite(medial.thickness[medial.sheet != RV_SHEET]).mean() > 0.6
    assert not [key for key in get_values(phantom_result) if RV_WALL.key in key]


@pytest.mark.parametrize("has_landmarks", [True, False])
def test_segment_myocardium_is_invariant_to_voxel_storage(phantom, has_landmarks):
    def segment_image(image):
        result = heartfit.segment_myocardium(image, phantom.landmarks if has_landmarks else None)
        return to_sitk(result.frames[0].labels, result.grid)

    image = to_sitk(np.round(phantom.voxels * 1000).astype(np.int16), phantom.grid)
    reordered_image = sitk.PermuteAxes(sitk.Flip(sitk.Cast(image, sitk.sitkFloat64), [True, False, True]), [2, 0, 1])
    expected = segment_image(image)
    actual = sitk.Resample(segment_image(reordered_image), expected, interpolator=sitk.sitkNearestNeighbor)
    assert np.all(compute_structure_dice(sitk.GetArrayFromImage(actual), sitk.GetArrayFromImage(expected)) > 0.998)


def test_segment_myocardium_mirrors_result_of_mirrored_heart(phantom, phantom_result):
    reflection = np.array([-1, 1, 1])
    grid = Grid(phantom.grid.shape, phantom.grid.origin * reflection, phantom.grid.steps * reflection)
    scan = create_frame_scan(phantom.voxels, grid, oriented=False)
    (frame,) = heartfit.segment_myocardium(scan, phantom.landmarks * reflection).frames
    assert np.all(compute_structure_dice(frame.labels, phantom_result.frames[0].labels) > 0.998)
    assert frame.surfaces[LV.key].compute_volume() > 0


def test_segment_myocardium_exchanges_and_reports_swapped_insertions(phantom, phantom_image):
    result = heartfit.segment_myocardium(phantom_image, exchange_insertions(phantom.landmarks))
    assert get_warning_codes(result) == {WarningCode.INSERTIONS_SWAPPED}
    np.testing.assert_allclose(result.landmarks, phantom.landmarks)


@pytest.mark.parametrize("oriented", [True, False])
def test_segment_myocardium_reports_axial_slices_only_if_oriented(phantom, oriented):
    grid = Grid(phantom.grid.shape, np.zeros(3), np.eye(3)[::-1] * phantom.grid.spacing[:, None])
    landmarks = grid.to_world(phantom.grid.to_index(phantom.landmarks))
    result = heartfit.segment_myocardium(create_frame_scan(phantom.voxels, grid, oriented), landmarks)
    assert (WarningCode.BODY_PLANE_SLICES in get_warning_codes(result)) == oriented


def test_build_initial_surfaces_matches_lv_volume_and_position(phantom):
    surface = build_initial_surfaces(phantom.grid, phantom.landmarks)[LV.key]
    lv_points = phantom.grid.to_world(np.argwhere(phantom.labels == LV.label))
    assert surface.compute_volume() / 1000 == pytest.approx(len(lv_points) * phantom.grid.voxel_volume_ml, rel=0.2)
    assert np.linalg.norm(surface.points.mean(axis=0) - lv_points.mean(axis=0)) < 12


@pytest.mark.parametrize("method", MyocardiumMethod)
@pytest.mark.parametrize("blur_sigmas", [(0, 0, 0), (1, 5, 5)], ids=["noise", "blobs"])
def test_segment_myocardium_rejects_image_without_heart(phantom, method, blur_sigmas):
    noise = np.random.default_rng(0).random(phantom.grid.shape, np.float32)
    image = to_sitk(ndimage.gaussian_filter(noise, blur_sigmas), phantom.grid)
    for landmarks in (phantom.landmarks, None):
        with pytest.raises(NoHeartError):
            heartfit.segment_myocardium(image, landmarks, method=method)


@pytest.mark.parametrize("missing_slices", [(3,), (3, 4)])
def test_segment_myocardium_interpolates_missing_slices(phantom, phantom_result, missing_slices):
    voxels = phantom.voxels.copy()
    voxels[list(missing_slices)] = 0
    scan = create_frame_scan(voxels, phantom.grid, missing_slices=missing_slices)
    result = heartfit.segment_myocardium(scan, phantom.landmarks)
    assert get_values(result)["lv_volume"] == pytest.approx(get_values(phantom_result)["lv_volume"], rel=0.03)


@cache
def segment_acdc_cases(data, method):
    """Return the predicted and the reference labels, with each patient's ED before its ES."""
    predictions, references = [], []
    for case in load_acdc_cases(data):
        scan = create_frame_scan(case.voxels, case.grid, oriented=False)
        predictions.append(heartfit.segment_myocardium(scan, case.landmarks, method=method).frames[0].labels)
        references.append(case.labels)
    return predictions, references


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "min_mean_dice", "min_structure_dice", "max_rv_ef_error"),
    [("network", 0.9, [0.92, 0.885, 0.89], 0.075), ("adaboost", 0.86, [0.9, 0.8, 0.875], 0.095)],
)
def test_segment_myocardium_matches_acdc_reference(data, method, min_mean_dice, min_structure_dice, max_rv_ef_error):
    predictions, references = segment_acdc_cases(data, method)
    scores = np.array(list(map(compute_structure_dice, predictions, references)))
    assert scores.mean() > min_mean_dice
    assert np.all(scores.mean(axis=0) > min_structure_dice)

    # Indexed by (patient, phase, structure).
    actual = count_structure_voxels(predictions).reshape(-1, 2, 3)
    expected = count_structure_voxels(references).reshape(-1, 2, 3)
    actual_ef = 1 - actual[:, 1] / actual[:, 0]
    expected_ef = 1 - expected[:, 1] / expected[:, 0]
    assert actual_ef[:, 0] == pytest.approx(expected_ef[:, 0], abs=0.105)
    assert actual_ef[:, 1] == pytest.approx(expected_ef[:, 1], abs=max_rv_ef_error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "max_error", "rank"),
    [
        pytest.param("network", 0.125, -1, marks=pytest.mark.xfail(strict=True, reason="Patient 85 is off by 12.9 %.")),
        ("network", 0.125, -2),
        ("adaboost", 0.16, -1),
    ],
)
def test_segment_myocardium_matches_acdc_mass(data, method, max_error, rank):
    """`rank` indexes the patients by ascending error."""
    actual, expected = (count_structure_voxels(labels)[::2, 2] for labels in segment_acdc_cases(data, method))
    assert np.sort(np.abs(actual / expected - 1))[rank] <= max_error


@pytest.mark.slow
def test_segment_myocardium_finds_infant_sized_heart(data):
    (case,) = load_acdc_cases(data, only="patient005_frame01")
    small_grid = replace(case.grid, steps=0.45 * case.grid.steps)
    (frame,) = heartfit.segment_myocardium(create_frame_scan(case.voxels, small_grid, oriented=False)).frames
    assert compute_structure_dice(frame.labels, case.labels).mean() > 0.9


@pytest.mark.slow
def test_segment_myocardium_fits_dicom_cine_without_landmarks(data):
    result = heartfit.segment_myocardium(read_scan(data / "sunnybrook"))
    assert len(result.frames) == 20
    assert len({frame.medial.mesh.points.shape for frame in result.frames}) == 1
    for frame in result.frames:
        # The stack extends into the atria, which must not be labeled.
        assert frame.labels.any(axis=(1, 2)).sum() < len(frame.labels)
        assert {LV.label, RV.label, LV_WALL.label} <= set(np.unique(frame.labels))
    lv_voxel_counts = np.array([np.sum(frame.labels == LV.label) for frame in result.frames])
    assert np.abs(np.diff(lv_voxel_counts)).max() < 0.2 * lv_voxel_counts.max()
    assert 4 <= lv_voxel_counts.argmin() <= 10

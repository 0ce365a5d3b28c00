import numpy as np
import pytest
from scipy import ndimage

from heartfit.api.segmentation import segment_myocardium
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.cmrep.validity import find_violations
from heartfit.myocardium.fitting.label_fit import fit_labels
from heartfit.myocardium.phantom import simulate_bright_blood_image
from heartfit.structures import LV, LV_WALL, RV_WALL
from Testing.myocardium.helpers import (
    compute_structure_dice,
    compute_voxel_positions,
    create_frame_scan,
    load_acdc_cases,
)

MIDDLE_SLICE = 3


def fit_valid_model(labels, case, priors):
    coordinate_system = HeartCoordinateSystem.from_landmarks(case.grid, case.landmarks)
    fit = fit_labels(labels, coordinate_system, case.landmarks, priors)
    assert find_violations(fit.atoms) == []
    return fit


def fit_to_evidence(labels, evidence, phantom, priors):
    """Fit to `labels` or to an image simulated from them. Return the fitted labels and the medial surface."""
    if evidence == "labels":
        fit = fit_valid_model(labels, phantom, priors)
        return fit.compute_labels(), fit.build_medial_surface()
    voxels = simulate_bright_blood_image(labels, phantom.grid, np.random.default_rng(0))
    (frame,) = segment_myocardium(create_frame_scan(voxels, phantom.grid), phantom.landmarks).frames
    return frame.labels, frame.medial


def locate_lesion(phantom, is_septal):
    """Return the middle of the septum or free wall in LPS mm, and each voxel's offset from it in heart coordinates."""
    coordinate_system = HeartCoordinateSystem.from_landmarks(phantom.grid, phantom.landmarks)
    positions = coordinate_system.to_local(compute_voxel_positions(phantom.grid))
    wall_points = positions[MIDDLE_SLICE][phantom.labels[MIDDLE_SLICE] == LV_WALL.label]
    midline_points = wall_points[np.abs(wall_points[:, 1] - wall_points[:, 1].mean()) < 2]
    center = midline_points[(midline_points[:, 0] > wall_points[:, 0].mean()) == is_septal].mean(axis=0)
    return coordinate_system.to_world(center), positions - center


def select_nearby_thickness_mm(medial, center):
    return medial.thickness[np.linalg.norm(medial.mesh.points - center, axis=1) < 8]


def test_fit_labels_recovers_slice_shift(phantom, priors):
    shifted_labels = phantom.labels.copy()
    shifted_labels[MIDDLE_SLICE] = np.roll(shifted_labels[MIDDLE_SLICE], 5, axis=1)
    original_fit = fit_valid_model(phantom.labels, phantom, priors)
    shifted_fit = fit_valid_model(shifted_labels, phantom, priors)
    assert np.all(compute_structure_dice(shifted_fit.compute_labels(), shifted_labels) > 0.95)
    changes_mm = shifted_fit.shifts - original_fit.shifts
    relative_shift_mm = changes_mm[MIDDLE_SLICE] - changes_mm[[MIDDLE_SLICE - 1, MIDDLE_SLICE + 1]].mean(axis=0)
    assert np.linalg.norm(relative_shift_mm) == pytest.approx(7, abs=1)


def test_fit_labels_allows_rv_base_three_slices_below_lv_base(phantom, priors):
    labels = phantom.labels.copy()
    labels[:3][~np.isin(labels[:3], (LV.label, LV_WALL.label))] = 0
    actual = fit_valid_model(labels, phantom, priors).compute_labels()
    assert set(np.unique(actual[:3])) == {0, LV.label, LV_WALL.label}
    assert np.all(compute_structure_dice(actual, labels) > 0.94)


@pytest.mark.slow
@pytest.mark.parametrize("evidence", ["labels", "image"])
def test_fit_preserves_thick_septum(phantom, priors, evidence):
    center, offsets_mm = locate_lesion(phantom, is_septal=True)
    labels = phantom.labels.copy()
    is_in_lesion = np.linalg.norm(offsets_mm / [15, 25, 28], axis=-1) < 1
    labels[is_in_lesion & (labels > 0) & (labels != RV_WALL.label)] = LV_WALL.label
    _, medial = fit_to_evidence(labels, evidence, phantom, priors)
    assert np.nanmax(select_nearby_thickness_mm(medial, center)) == pytest.approx(30, abs=1.5)


@pytest.mark.slow
@pytest.mark.parametrize(("evidence", "tolerance_mm"), [("labels", 1), ("image", 2)])
def test_fit_preserves_thin_scar(phantom, priors, evidence, tolerance_mm):
    center, offsets_mm = locate_lesion(phantom, is_septal=False)
    labels = phantom.labels.copy()
    epicardial_masks = np.isin(labels, (LV.label, LV_WALL.label))
    depths_mm = np.array([ndimage.distance_transform_edt(mask, phantom.grid.spacing[1:]) for mask in epicardial_masks])
    labels[(depths_mm > 3.35) & (np.linalg.norm(offsets_mm, axis=-1) < 20)] = LV.label
    _, medial = fit_to_evidence(labels, evidence, phantom, priors)
    assert np.nanmin(select_nearby_thickness_mm(medial, center)) == pytest.approx(3, abs=tolerance_mm)


@pytest.mark.slow
@pytest.mark.parametrize("evidence", ["labels", "image"])
def test_fit_preserves_obliterated_cavity(phantom, priors, evidence):
    first_closed_slice = MIDDLE_SLICE + 2
    labels = phantom.labels.copy()
    apical_labels = labels[first_closed_slice:]
    apical_labels[apical_labels == LV.label] = LV_WALL.label
    actual, _ = fit_to_evidence(labels, evidence, phantom, priors)
    assert LV.label not in actual[first_closed_slice:]
    assert LV_WALL.label in actual[first_closed_slice]


@pytest.mark.slow
def test_fit_labels_represents_real_hearts(data, priors):
    scores = [
        compute_structure_dice(fit_valid_model(case.labels, case, priors).compute_labels(), case.labels)
        for case in load_acdc_cases(data)
    ]
    assert np.all(np.mean(scores, axis=0) > [0.97, 0.96, 0.94])

"""Seeded tests of properties that must hold for any input."""

from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.errors import LandmarkError
from heartfit.geometry.grid import Grid
from heartfit.io.images import to_sitk
from heartfit.io.label_maps import reindex_labels
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.validity import find_violations
from heartfit.myocardium.landmarks.validation import check_landmarks
from heartfit.options import Modality, MyocardiumMethod
from heartfit.structures import LV
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.helpers import compute_dice

pytestmark = pytest.mark.slow
PIXEL_TYPES = (np.uint16, np.float32, np.int32, np.float64)
# AdaBoost searches only near the initial model, so it depends more on the landmarks.
MIN_LV_DICE = {MyocardiumMethod.NETWORK: 0.94, MyocardiumMethod.ADABOOST: 0.73}


def compute_dice_per_label(actual, expected):
    return [compute_dice(actual, expected, label) for label in range(1, 8) if label in expected]


def assert_invariant_to_storage(segment, voxels, grid, true_labels, seeds):
    """Store integer-valued `voxels` with a random axis order, flips, origin, pixel type and scale per seed."""
    expected = segment(to_sitk(voxels, grid)).frames[0].labels
    expected_dice = compute_dice_per_label(expected, true_labels)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        pixel_type = PIXEL_TYPES[seed % len(PIXEL_TYPES)]
        axis_order = rng.permutation(3)
        is_flipped = rng.random(3) < 0.5
        translation = rng.uniform(-2000, 2000, 3)
        scale = rng.integers(2, 20) if np.issubdtype(pixel_type, np.integer) else 10 ** rng.uniform(-4, 3)
        transposed = grid.transpose(tuple(axis_order))
        origin = transposed.to_world(np.where(is_flipped, np.array(transposed.shape) - 1, 0)) + translation
        stored_grid = Grid(transposed.shape, origin, transposed.steps * np.where(is_flipped, -1, 1)[:, None])
        values = (scale * np.flip(voxels.transpose(axis_order), np.flatnonzero(is_flipped))).astype(pixel_type)

        (frame,) = segment(to_sitk(values, stored_grid)).frames

        actual = reindex_labels(frame.labels, replace(stored_grid, origin=origin - translation), grid, "")
        assert compute_dice_per_label(actual, true_labels) == pytest.approx(expected_dice, abs=0.005)
        assert min(compute_dice_per_label(actual, expected)) > 0.99
        assert all(surface.compute_volume() > 0 for surface in frame.surfaces.values())


def sample_accepted_landmarks(phantom, rng):
    """Displace the true landmarks at random, by about 15 voxels in plane, until `check_landmarks` accepts them."""
    for _ in range(10_000):
        displacements = np.column_stack([np.zeros(6), rng.normal(0, 15, (6, 2))])
        displacements[:5, 0] = rng.integers(5)
        displacements[5, 0] = -rng.integers(5)
        landmarks = phantom.landmarks + displacements @ phantom.grid.steps
        try:
            check_landmarks(landmarks, phantom.grid)
        except LandmarkError:
            continue
        return landmarks
    pytest.fail("check_landmarks rejected every sample")


def test_segment_myocardium_is_invariant_to_storage(phantom):
    voxels = np.rint(1000 * phantom.voxels)
    assert_invariant_to_storage(heartfit.segment_myocardium, voxels, phantom.grid, phantom.labels, range(4))


def test_segment_whole_heart_is_invariant_to_storage():
    scan = generate_heart_phantom(Modality.MRI, step_mm=2.0)
    assert_invariant_to_storage(heartfit.segment_whole_heart, scan.voxels, scan.grid, scan.labels, range(2))


@pytest.mark.parametrize(("seed", "method"), list(enumerate([MyocardiumMethod.NETWORK, MyocardiumMethod.ADABOOST] * 2)))
def test_segment_myocardium_fits_valid_model_from_any_accepted_landmarks(phantom, phantom_image, priors, seed, method):
    landmarks = sample_accepted_landmarks(phantom, np.random.default_rng(seed))
    (frame,) = heartfit.segment_myocardium(phantom_image, landmarks, method=method).frames
    assert find_violations(Atoms(priors.skeleton, frame.state.parameters.control_points)) == []
    assert all(surface.is_closed() for surface in frame.surfaces.values())
    assert compute_dice(frame.labels, phantom.labels, LV.label) > MIN_LV_DICE[method]

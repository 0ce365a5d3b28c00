import numpy as np
import pytest
from scipy import ndimage

from heartfit.myocardium.trabeculae import assign_trabeculae, restore_cavities, segment_cavity_muscle
from heartfit.structures import LV, LV_WALL, RV, RV_WALL
from Testing.helpers import compute_dice

ROWS, COLUMNS = np.indices((64, 64)) - 32
RADII = np.hypot(ROWS, COLUMNS)
LABELS = np.tile(np.select([RADII < 20, RADII < 27], [LV.label, LV_WALL.label]), (5, 1, 1))
# A free papillary muscle, and a trabecula on the wall.
MUSCLE_MASK = ((np.hypot(ROWS - 8, COLUMNS) < 4) | (np.hypot(ROWS, COLUMNS + 18) < 4)) & (RADII < 20)


def simulate_images(blood_radius=20):
    image = np.where((blood_radius > RADII) & ~MUSCLE_MASK, 1.0, 0.2)
    return np.tile(ndimage.gaussian_filter(image, 0.6), (len(LABELS), 1, 1))


def test_segment_cavity_muscle_finds_muscle_from_first_slice():
    masks = segment_cavity_muscle(simulate_images(), LABELS, LV.label, first_slice=1)
    assert not masks[0].any()
    assert all(compute_dice(mask, MUSCLE_MASK) > 0.9 for mask in masks[1:])


def test_segment_cavity_muscle_ignores_compact_wall_in_outermost_pixels():
    masks = segment_cavity_muscle(simulate_images(blood_radius=19), LABELS, LV.label)
    assert not masks[:, COLUMNS > 5].any()


def test_segment_cavity_muscle_corrects_coil_shading():
    images = simulate_images()
    shaded_images = 500 * (0.2 + (images - 0.2) * (1 + COLUMNS / 32)) - 300
    assert compute_dice(segment_cavity_muscle(shaded_images, LABELS, LV.label)[2], MUSCLE_MASK) > 0.9


@pytest.mark.parametrize("is_declared_missing", [True, False])
def test_segment_cavity_muscle_interpolates_slice_without_image(is_declared_missing):
    images = simulate_images()
    images[2] = images[2].T if is_declared_missing else 0
    masks = segment_cavity_muscle(images, LABELS, LV.label, missing_slices=[2] if is_declared_missing else [])
    assert compute_dice(masks[2], MUSCLE_MASK) > 0.85


@pytest.mark.parametrize("cavity_label", [LV.label, RV.label])
def test_segment_cavity_muscle_finds_nothing_in_blank_frame(cavity_label):
    assert not segment_cavity_muscle(np.zeros(LABELS.shape), LABELS, cavity_label).any()


def test_restore_cavities_inverts_assign_trabeculae():
    labels = np.array([LV.label, LV.label, RV.label, LV_WALL.label, 0])
    mask = np.array([True, False, True, False, True])
    assigned_labels = assign_trabeculae(labels, mask)
    assert assigned_labels.tolist() == [LV_WALL.label, LV.label, RV_WALL.label, LV_WALL.label, 0]
    np.testing.assert_array_equal(restore_cavities(assigned_labels, mask), labels)

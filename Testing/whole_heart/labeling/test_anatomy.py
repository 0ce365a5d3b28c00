import numpy as np
import pytest
from scipy import ndimage

from heartfit.geometry.grid import build_aligned_grid, build_box_grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import AORTA, APPENDAGE, ARCH, LA, LV, TRUNK, VEINS
from heartfit.whole_heart.labeling.anatomy import refine_anatomy
from heartfit.whole_heart.labeling.substructures import ADULT_VOXEL_MM
from Testing.helpers import compute_dice

BLOOD_HU = 250
FAT_HU = -80
ATRIUM_RADIUS_MM = 23
# The left superior vein runs beside the appendage, beyond a ridge of 2.5 mm.
VEIN_DIRECTIONS = [(0.75, 0.3, 0.6), (0.6, 0.75, -0.3), (-0.85, 0, 0.5), (-0.8, 0.55, -0.25)]
APPENDAGE_DIRECTION = (0.7, -0.5, 0.5)


def build_points(lower_mm, upper_mm, spacing_mm=1.5):
    grid = build_box_grid(np.array(lower_mm), np.array(upper_mm), spacing_mm).transpose((2, 1, 0))
    return grid, np.moveaxis(compute_voxel_positions_3xn(grid), 0, -1)


def build_capsule(points, start, end, radius_mm):
    start, axis = np.array(start), np.subtract(end, start)
    fractions = np.clip((points - start) @ axis / (axis @ axis), 0, 1)
    return np.linalg.norm(points - start - fractions[..., None] * axis, axis=-1) < radius_mm


def refine_labels(intensities, labels, grid, modality=Modality.CT, scale=1.0):
    noise = np.random.default_rng(0).normal(0, 8, grid.shape)
    image = Volume(apply_gaussian_filter(intensities, 0.5) + noise.astype(np.float32), grid)
    labels = Volume(labels.astype(np.uint8), grid)
    coarse_labels = labels.resample_nearest(build_aligned_grid(grid, scale * ADULT_VOXEL_MM))
    refine_anatomy(image, labels, coarse_labels, modality, extend=True)
    return labels.values, coarse_labels


def generate_atrium(blood_hu=BLOOD_HU):
    """Return intensities, labels with only 5 mm of each branch as atrium, the true labels, and the points."""
    grid, points = build_points([-65, -65, -50], [65, 55, 50])
    radii_mm = np.linalg.norm(points, axis=-1)
    directions = [np.array(direction) / np.linalg.norm(direction) for direction in VEIN_DIRECTIONS]
    vein_mask = np.any([build_capsule(points, (0, 0, 0), 48 * direction, 7) for direction in directions], axis=0)
    bend = 36 * np.array(APPENDAGE_DIRECTION)
    appendage_mask = build_capsule(points, (0, 0, 0), bend, 8) | build_capsule(
        points, bend, np.add(bend, (2, -18, 0)), 7
    )
    ventricle_mask = build_capsule(points, (10, -15, -22), (30, -45, -22), 18)
    trunk_mask = build_capsule(points, (5, -50, 28), (0, -28, 36), 11)
    masks = [radii_mm < ATRIUM_RADIUS_MM, ventricle_mask, trunk_mask, appendage_mask, vein_mask]
    expected = np.select(masks, [structure.label for structure in (LA, LV, TRUNK, APPENDAGE, VEINS)])
    labels = np.where(expected >= VEINS.label, LA.label * (radii_mm < ATRIUM_RADIUS_MM + 5), expected)
    return np.where(expected > 0, blood_hu, FAT_HU), labels, expected, grid, points


def test_refine_anatomy_follows_appendage_and_veins_and_cuts_each_in_a_plane():
    intensities, labels, expected, grid, points = generate_atrium()
    actual, coarse_labels = refine_labels(intensities, labels, grid)
    assert compute_dice(actual, expected, LA.label) > 0.96
    assert compute_dice(actual, expected, APPENDAGE.label) > 0.8
    assert compute_dice(actual, expected, VEINS.label) > 0.8
    assert APPENDAGE.label in coarse_labels.values
    for structure, ostium_count in ((APPENDAGE, 1), (VEINS, 4)):
        contact_mask = (actual == structure.label) & ndimage.binary_dilation(actual == LA.label)
        contacts, contact_count = ndimage.label(contact_mask, np.ones((3, 3, 3)))
        assert contact_count == ostium_count
        for index in range(1, contact_count + 1):
            contact_points = points[contacts == index]
            assert np.linalg.norm(contact_points.mean(axis=0)) == pytest.approx(ATRIUM_RADIUS_MM, abs=2.5)
            assert np.sqrt(np.linalg.eigvalsh(np.cov(contact_points.T))[0]) < 0.7


@pytest.mark.parametrize(("blood_hu", "modality"), [(45, Modality.CT), (BLOOD_HU, Modality.MRI)])
def test_refine_anatomy_keeps_atrium_without_enhanced_ct(blood_hu, modality):
    intensities, labels, _, grid, _ = generate_atrium(blood_hu)
    assert np.array_equal(refine_labels(intensities, labels, grid, modality)[0], labels)


def generate_aorta(branch_x_mm=None, ascending_radius_mm=15):
    """Two limbs at x = -35 and 35 mm, joined above z = 60 mm. The valve is at z = 0, and the label ends at -25 mm."""
    grid, points = build_points([-72, -36, -100], [66, 36, 140])
    x, y, z = np.moveaxis(points, -1, 0)
    # Below the label's end, the descending limb drifts forward.
    offsets_mm = np.hypot(x, np.maximum(z - 60, 0)) - 35, y - 0.25 * np.minimum(z + 25, 0)
    radii_mm = 13 + (ascending_radius_mm - 13) * (x < 0) * np.exp(-(((z - 45) / 28) ** 2))
    vessel_mask = (np.hypot(*offsets_mm) < radii_mm) & ((x > 0) | (z > -25))
    labels = np.select(
        [~vessel_mask | (z < -25), (x < 0) & (z < 0), (x < 0) & (z < 25)], [0, LV.label, AORTA.label], ARCH.label
    )
    blood_mask = vessel_mask.copy()
    if branch_x_mm is not None:
        root = (branch_x_mm, 0, 60 + np.sqrt(35**2 - branch_x_mm**2))
        blood_mask |= build_capsule(points, root, (1.6 * branch_x_mm, 0, 140), 6)
    return np.where(blood_mask, BLOOD_HU, FAT_HU), labels, vessel_mask & (labels != LV.label), grid, (x, y, z)


@pytest.mark.parametrize("modality", Modality)
@pytest.mark.parametrize(("branch_x_mm", "expected_degrees"), [(-28, 36), (-8, 66)])
def test_refine_anatomy_ends_ascending_aorta_at_first_branch(branch_x_mm, expected_degrees, modality):
    intensities, labels, _, grid, (x, _, z) = generate_aorta(branch_x_mm)
    actual, _ = refine_labels(intensities - FAT_HU * (modality is Modality.MRI), labels, grid, modality)
    # The angle around the arch, at which the branch's proximal edge meets the outer wall.
    angles_degrees = np.degrees(np.arctan2(z - 60, -x))[(actual == AORTA.label) & (z > 60)]
    assert np.percentile(angles_degrees, 99) == pytest.approx(expected_degrees, abs=7)


def test_refine_anatomy_follows_descending_aorta_to_border_of_scan():
    intensities, labels, expected, grid, (_, _, z) = generate_aorta()
    actual, _ = refine_labels(intensities, labels, grid)
    assert compute_dice((actual == ARCH.label) & (z < -30), expected & (z < -30)) > 0.93
    assert np.array_equal(actual[z > 0] > 0, labels[z > 0] > 0)


def test_refine_anatomy_stops_where_descending_aorta_is_lost():
    intensities, labels, _, grid, (_, _, z) = generate_aorta()
    actual, _ = refine_labels(np.where(z < -50, FAT_HU, intensities), labels, grid)
    assert actual[z < -45].any()
    assert not actual[z < -56].any()


@pytest.mark.parametrize("false_lumen_hu", [BLOOD_HU, 130, 50], ids=["aneurysm", "perfused", "thrombosed"])
def test_refine_anatomy_labels_dilated_and_dissected_aorta_whole(false_lumen_hu):
    intensities, labels, expected, grid, (_, y, z) = generate_aorta(ascending_radius_mm=27)
    is_missed = expected & (y > 4) & (z > 20)
    actual, _ = refine_labels(np.where(is_missed, false_lumen_hu, intensities), labels * ~is_missed, grid)
    is_aorta = np.isin(actual, (AORTA.label, ARCH.label))
    assert is_aorta[is_missed].mean() > 0.88
    assert compute_dice(is_aorta, expected) > 0.96


def test_refine_anatomy_leaves_thin_crescent_outside_aorta():
    intensities, labels, vessel_mask, grid, (x, y, z) = generate_aorta(ascending_radius_mm=20)
    is_recess = vessel_mask & (x < 0) & (y > 9) & (z > 25) & (z < 65)
    actual, _ = refine_labels(np.where(is_recess, 30, intensities), labels * ~is_recess, grid)
    assert not actual[is_recess].any()

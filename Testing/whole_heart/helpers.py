"""Helpers that the whole-heart tests share."""

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_mesh import MESH_STRUCTURES
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL, RV
from heartfit.whole_heart.atlas.propagation import AtlasRegistration, build_initial_warp
from heartfit.whole_heart.mesh.label_fit import attach_heart_mesh
from heartfit.whole_heart.mesh.untangling import find_self_intersections
from Testing.helpers import compute_dice

MAIN_LABELS = [structure.label for structure in MESH_STRUCTURES]


def compute_mean_dice(actual, expected):
    """Return the mean Dice coefficient of the seven main structures."""
    return np.mean([compute_dice(actual, expected, label) for label in MAIN_LABELS])


def exchange_labels(labels, *structure_pairs):
    """Return a copy of `labels` in which the structures of each pair have each other's value."""
    lookup = np.arange(256, dtype=np.uint8)
    for first, second in structure_pairs:
        lookup[[first.label, second.label]] = second.label, first.label
    return lookup[labels]


def add_septal_defect(phantom, radius_mm=9):
    """Return the phantom's labels with a cylindrical opening between the ventricles, half of it in each."""
    points = np.moveaxis(compute_voxel_positions_3xn(phantom.grid), 0, -1)
    lv_center, rv_center = (points[phantom.labels == ventricle.label].mean(axis=0) for ventricle in (LV, RV))
    length_mm = np.linalg.norm(rv_center - lv_center)
    direction = (rv_center - lv_center) / length_mm
    axial_mm = (points - lv_center) @ direction
    radial_mm = np.linalg.norm(points - lv_center - axial_mm[..., None] * direction, axis=-1)
    is_septum = np.isin(phantom.labels, (0, LV_WALL.label)) & (axial_mm > 0) & (axial_mm < length_mm)
    defect_mask = is_septum & (radial_mm < radius_mm)
    labels = phantom.labels.copy()
    labels[defect_mask] = np.where(axial_mm[defect_mask] < axial_mm[defect_mask].mean(), LV.label, RV.label)
    return labels


def generate_image_without_heart(kind):
    """Return the voxels and the grid of "noise", "smooth_noise", a "ball" in CT, or "air" in CT."""
    grid = Grid((50, 50, 50), np.full(3, 10.0), 4 * np.eye(3))
    noise = np.random.default_rng(0).random(grid.shape, np.float32)
    ball_mask = np.linalg.norm(compute_voxel_positions_3xn(grid) - 110, axis=0) < 60
    images = {
        "noise": noise,
        "smooth_noise": apply_gaussian_filter(noise, 2.0),
        "ball": np.where(ball_mask, 40, -1000) + noise,
        "air": noise - 1000,
    }
    return images[kind].astype(np.float32), grid


def build_translated_registration(atlas, translation_mm=0):
    """Return a registration that moves the atlas by `translation_mm` along each axis."""
    warp = build_initial_warp(atlas, atlas.center + translation_mm, atlas.size_mm)
    return AtlasRegistration(atlas, warp, similarity=1, coverage_fraction=1)


def flip_first_axis(grid):
    """Return the grid of `array[::-1]`."""
    return Grid(grid.shape, grid.to_world(np.array([grid.shape[0] - 1, 0, 0])), grid.steps * [[-1], [1], [1]])


def fit_frame(labels, grid):
    """Return a frame of `labels` with its mesh."""
    return attach_heart_mesh(Frame(0, labels), grid)


def assert_valid_mesh(heart):
    assert not len(find_self_intersections(heart.mesh, heart.face_labels))
    for label in MAIN_LABELS:
        surface = heart.surface([label])
        assert surface.is_closed()
        assert surface.compute_volume() > 0


def compute_max_landmark_distance_mm(first, second):
    return max(np.linalg.norm(point - second.landmarks[name]) for name, point in first.landmarks.items())


def generate_head_phantom():
    """An MRI of scalp, skull, and a brain with folds and ventricles."""
    grid = Grid((64, 76, 64), np.array([-94.0, -112, -94]), 3 * np.eye(3))
    points, rng = compute_voxel_positions_3xn(grid), np.random.default_rng(0)
    radius = np.linalg.norm(points / np.reshape([75, 98, 80], (3, 1, 1, 1)), axis=0)
    ventricles = np.hypot(np.hypot((np.abs(points[0]) - 12) / 7, points[1] / 35), points[2] / 12) < 1
    folds = ndimage.gaussian_filter(rng.normal(size=grid.shape), 1.2) > 0
    masks = [radius > 1.08, radius > 1, radius > 0.92, ventricles, folds]
    values = np.select(masks, (0, 300, 20, 400, 160), 110) + rng.normal(0, 6, grid.shape)
    return Volume(ndimage.gaussian_filter(values, 0.6).astype(np.float32), grid)

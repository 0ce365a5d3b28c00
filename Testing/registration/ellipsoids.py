"""A synthetic atlas of three different ellipsoids, for the registration tests."""

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import build_box_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.registration.objective import MaskedVolume, PyramidLevel, SimilarityTerm
from heartfit.registration.similarity import build_local_correlation_cost
from heartfit.registration.warp import Warp

GRID = build_box_grid(np.full(3, -40.0), np.full(3, 40.0), 2.0)
POSITIONS = compute_voxel_positions_3xn(GRID)
CENTERS = np.array([[-16.0, 0, 4], [15, 6, -5], [0, -18, -14]])
RADII_MM = np.array([[11.0, 14, 16], [10, 12, 9], [8, 6, 7]])
INTENSITIES = (1.0, 0.7, 0.85)
IDENTITY = Warp.from_affine(np.eye(3), np.zeros(3), GRID)


def compute_normalized_radii(points_3xn, centers):
    return np.linalg.norm((np.moveaxis(points_3xn, 0, -1)[..., None, :] - centers) / RADII_MM, axis=-1)


def generate_image(points_3xn=POSITIONS, centers=CENTERS):
    radii = compute_normalized_radii(points_3xn, centers)
    return ((1 - np.tanh(8 * (radii - 1))) / 2 @ INTENSITIES).astype(np.float32)


def build_level(grid):
    points = compute_voxel_positions_3xn(grid)
    radii = compute_normalized_radii(points, CENTERS)
    labels = np.where(radii.min(axis=-1) < 1, radii.argmin(axis=-1) + 1, 0).astype(np.uint8)
    weights = ndimage.maximum_filter(labels > 0, 7).astype(np.float32)
    return PyramidLevel(generate_image(points), weights, labels, grid)


LEVEL = build_level(GRID)


def build_terms(moving_image, similarity=build_local_correlation_cost):
    return [SimilarityTerm(LEVEL.image, LEVEL.weights, MaskedVolume(Volume(moving_image, GRID)), similarity)]


def compute_max_error_mm(warp, expected_centers):
    return np.linalg.norm(warp.transform_points(CENTERS) - expected_centers, axis=1).max()

"""Initializes an atlas's deformation from detected control points, projected on shape modes (Zheng et al., 2008).

The control points are the centers of the valves, of the vessels' ends and of the chambers, and the two apices.
"""

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import build_box_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.learning.steerable import SteerableFeatures
from heartfit.registration.warp import Warp
from heartfit.structures import AORTA, ARCH, BRANCHES, CHAMBERS, IVC, LA, LV, RA, RV, SVC, TRUNK
from heartfit.whole_heart.atlas.atlas import Atlas, resample_antialiased
from heartfit.whole_heart.localization.detectors import MarginalSpaceDetectors
from heartfit.whole_heart.localization.marginal_space import HeartPose

# The first two are the inlets of the LV and the RV.
JUNCTIONS = ((LV, LA), (RV, RA), (LV, AORTA), (RV, TRUNK), (AORTA, ARCH), (TRUNK, BRANCHES), (RA, SVC), (RA, IVC))
# The apex is the centroid of this fraction of a ventricle that is farthest from its inlet.
APEX_FRACTION = 0.03
DETECTION_VOXELS_PER_HEART_SIZE = 26
SHAPE_MODE_COUNT = 25
AVERAGED_CANDIDATE_COUNT = 8
REWEIGHTING_COUNT = 4
STRAIN_SIGMA = 0.08

# Lengths, as fractions of the heart's size.
PATTERN_RADIUS = 0.45
SEARCH_RADIUS = 0.2
SEARCH_STEP = 0.04
IMAGE_RADIUS = 1.3
DETECTION_ERROR = 0.05


def compute_control_points(atlas: Atlas) -> np.ndarray | None:
    """Return the atlas's (N, 3) control points in mm, or None if it lacks the structures of one."""
    level = atlas.get_level(1.0)
    positions = np.moveaxis(compute_voxel_positions_3xn(level.grid), 0, -1)
    masks = [
        (level.labels == first.label) & ndimage.maximum_filter(level.labels == second.label, 3)
        for first, second in JUNCTIONS
    ]
    masks += [level.labels == chamber.label for chamber in CHAMBERS]
    if not all(mask.any() for mask in masks):
        return None
    points = [positions[mask].mean(axis=0) for mask in masks]
    for inlet, ventricle in zip(points[:2], (LV, RV), strict=True):
        cavity_positions = positions[level.labels == ventricle.label]
        distances_mm = np.linalg.norm(cavity_positions - inlet, axis=1)
        points.append(cavity_positions[distances_mm >= np.quantile(distances_mm, 1 - APEX_FRACTION)].mean(axis=0))
    return np.array(points, float)


def build_similarity_warp(atlas: Atlas, pose: HeartPose) -> Warp:
    """Return the rotation, scaling and translation that give the atlas this pose."""
    matrix = pose.axes.T / atlas.size_mm
    return Warp.from_affine(matrix, pose.center - matrix @ atlas.center, atlas.build_grid(2.0))


def initialize_from_control_points(
    atlas: Atlas, detectors: MarginalSpaceDetectors, image: Volume, pose: HeartPose
) -> Warp:
    """Return a warp that fits the control points detected near `pose` in a normalized image.

    An atlas without displacement fields has no shape modes, and gets the similarity warp of `pose`.
    """
    warp = build_similarity_warp(atlas, pose)
    atlas_points = compute_control_points(atlas) if atlas.displacement_fields else None
    if atlas_points is None:
        return warp
    detected_points = _detect_control_points(detectors, image, pose, warp.transform_points(atlas_points))
    is_visible = image.contains_points_3xn(detected_points.T)
    return project_on_shape_modes(atlas, warp, atlas_points, detected_points, is_visible)


def project_on_shape_modes(
    atlas: Atlas, warp: Warp, atlas_points: np.ndarray, detected_points: np.ndarray, is_visible: np.ndarray
) -> Warp:
    """Fit an affine update and the atlas's shape modes to detected points, by iteratively reweighted least squares.

    Args:
        atlas: A mean atlas, whose displacement fields span the shape modes.
        warp: The initial affine warp.
        atlas_points: (N, 3) control points in the atlas, in mm.
        detected_points: (N, 3) the same points in the scan. Those with large residuals are weighted down.
        is_visible: (N,) False for the points to ignore.

    Returns:
        The maximum a posteriori warp, without folding.
    """
    field_count = len(atlas.displacement_fields)
    fields = Volume(np.array([field.values for field in atlas.displacement_fields]), atlas.displacement_fields[0].grid)
    heart_mask = atlas.labels.sample_nearest_3xn(compute_voxel_positions_3xn(fields.grid)) > 0
    samples = fields.values[..., heart_mask].reshape(field_count, -1)
    _, eigenvectors = np.linalg.eigh(samples @ samples.T)
    mode_coefficients = eigenvectors[:, -SHAPE_MODE_COUNT:] / np.sqrt(field_count)

    # Each column is the points' displacement, in the atlas's mm, for one standard deviation of a parameter:
    # nine of strain, three of translation, and then the shape modes.
    affine_design = np.column_stack(
        [STRAIN_SIGMA * (atlas_points - atlas.center), np.full(len(atlas_points), atlas.size_mm)]
    )
    mode_basis = fields.interpolate_3xn(atlas_points.T).T.reshape(atlas_points.size, -1) @ mode_coefficients
    basis = np.hstack([np.kron(affine_design, np.eye(3)), mode_basis])
    displacements = (np.linalg.solve(warp.matrix, (detected_points - warp.translation).T).T - atlas_points).ravel()

    error_mm = DETECTION_ERROR * atlas.size_mm
    residuals = np.zeros_like(atlas_points)
    for _ in range(REWEIGHTING_COUNT):
        weights = np.where(is_visible, 1 / (error_mm**2 + (residuals**2).mean(axis=1)), 0)
        weighted_basis = basis.T * np.repeat(weights, 3)
        parameters = np.linalg.solve(weighted_basis @ basis + np.eye(basis.shape[1]), weighted_basis @ displacements)
        residuals = (basis @ parameters - displacements).reshape(-1, 3)

    strain = STRAIN_SIGMA * parameters[:9].reshape(3, 3).T
    atlas_translation = atlas.size_mm * parameters[9:12]
    field_values = np.tensordot((mode_coefficients @ parameters[12:]).astype(np.float32), fields.values, 1)
    translation = warp.translation + warp.matrix @ (atlas_translation - strain @ atlas.center)
    return Warp(warp.matrix @ (np.eye(3) + strain), translation, Volume(field_values, fields.grid)).remove_folding()


def _detect_control_points(
    detectors: MarginalSpaceDetectors, image: Volume, pose: HeartPose, expected_points: np.ndarray
) -> np.ndarray:
    """Return (N, 3) points, each the mean of the best candidates in a ball around its expected position."""
    radius_mm = IMAGE_RADIUS * pose.size_mm
    step_mm = pose.size_mm / DETECTION_VOXELS_PER_HEART_SIZE
    grid = build_box_grid(pose.center - radius_mm, pose.center + radius_mm, step_mm)
    features = SteerableFeatures(resample_antialiased(image, grid), grid)

    offset_grid = build_box_grid(np.full(3, -SEARCH_RADIUS), np.full(3, SEARCH_RADIUS), SEARCH_STEP)
    offsets = compute_voxel_positions_3xn(offset_grid).reshape(3, -1).T
    offsets_mm = pose.size_mm * offsets[np.linalg.norm(offsets, axis=1) < SEARCH_RADIUS + SEARCH_STEP / 2]
    axes = np.broadcast_to(PATTERN_RADIUS * pose.axes, (len(offsets_mm), 3, 3))
    detected_points = []
    for index, point in enumerate(expected_points):
        classifier = detectors.control_points[np.array(index)]
        scores = detectors.compute_log_odds(classifier, features, point + offsets_mm, axes)
        best_indices = np.argsort(-scores, kind="stable")[:AVERAGED_CANDIDATE_COUNT]
        detected_points.append(point + offsets_mm[best_indices].mean(axis=0))
    return np.array(detected_points)

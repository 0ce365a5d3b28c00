"""Derives the six landmarks from a short-axis label map."""

import numpy as np
from scipy import ndimage

from heartfit.errors import NoHeartError
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.landmarks import ANTERIOR, INFERIOR
from heartfit.myocardium.landmarks.orientation import compute_apex_score
from heartfit.myocardium.landmarks.validation import exchange_insertions
from heartfit.structures import LV, LV_WALL, RV

RAY_COUNT = 72
RAY_DISTANCES_MM = np.arange(0.0, 130.0, 0.5)
MIN_RING_FRACTION = 0.9
RV_CONTACT_MM = 4.0
MIN_SEPTUM_DEGREES = 40
RV_WALL_MM = 3.0


def find_coarsest_axis(grid: Grid) -> int:
    """Return a stack's slice axis: the one with the largest spacing or, among equal ones, with the fewest voxels."""
    return int(np.lexsort((np.array(grid.shape), -grid.spacing.round(2)))[0])


def derive_landmarks(
    labels: np.ndarray,
    grid: Grid,
    slice_axis: int,
    anterior_direction: np.ndarray | None = None,
    oriented: bool = False,
) -> np.ndarray:
    """Place the landmarks in the most basal slice with a closed LV ring next to the RV, and at the apex.

    Args:
        labels: HeartFit's label values on `grid`.
        grid: The grid of a short-axis stack.
        slice_axis: The array axis that indexes the slices.
        anterior_direction: (3,) LPS vector roughly toward the anterior wall. If None, the RV's shape determines it.
        oriented: Whether `grid` has the true patient orientation, which helps to tell the apex from the base.

    Returns:
        (6, 3) landmarks in LPS mm.

    Raises:
        NoHeartError: There is no such slice.
    """
    axes = (slice_axis, *(axis for axis in range(3) if axis != slice_axis))
    labels = labels.transpose(axes)
    grid = grid.transpose(axes)
    epicardial_mask = np.isin(labels, (LV.label, LV_WALL.label))
    slice_indices = np.flatnonzero(epicardial_mask.any(axis=(1, 2)))
    if compute_apex_score(labels, normalize_vectors(grid.steps[0]) if oriented else None) < 0:
        slice_indices = slice_indices[::-1]
    for base_slice in slice_indices[:-2]:
        basal_pixels = find_basal_landmarks(labels[base_slice], grid.spacing[1:])
        if basal_pixels is not None:
            break
    else:
        raise NoHeartError(
            "No short-axis stack of both ventricles was found: no slice shows an LV ring with the RV against it. "
            "Check that this is such a stack, or place the landmarks yourself."
        )
    basal_indices = np.column_stack([np.full(len(basal_pixels), base_slice), basal_pixels])
    apex_index = (slice_indices[-1], *ndimage.center_of_mass(epicardial_mask[slice_indices[-1]]))
    landmarks = grid.to_world(np.vstack([basal_indices, apex_index]))
    if anterior_direction is None:
        anterior_direction = _estimate_outflow_direction(labels, epicardial_mask, grid, slice_indices)
    if (landmarks[ANTERIOR] - landmarks[INFERIOR]) @ anterior_direction > 0:
        return landmarks
    return exchange_insertions(landmarks)


def find_basal_landmarks(labels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray | None:
    """Cast rays from the LV's centroid in one slice.

    Returns:
        (5, 2) continuous (row, column) indices, with the insertions in either order; None if the slice has no closed
        LV ring next to the RV.
    """
    if LV.label not in labels:
        return None
    centroid = np.array(ndimage.center_of_mass(labels == LV.label))
    angles = 2 * np.pi * np.arange(RAY_COUNT) / RAY_COUNT
    pixels_per_mm = np.column_stack([np.cos(angles), np.sin(angles)]) / spacing_mm
    ray_pixels = centroid[:, None, None] + pixels_per_mm.T[..., None] * RAY_DISTANCES_MM
    ray_labels = ndimage.map_coordinates(labels, ray_pixels, order=0)

    def find_max_distances(*label_values: int) -> np.ndarray:
        return np.where(np.isin(ray_labels, label_values), RAY_DISTANCES_MM, 0).max(axis=1)

    inner_radii_mm = find_max_distances(LV.label)
    outer_radii_mm = find_max_distances(LV.label, LV_WALL.label)
    is_near_lv = outer_radii_mm[:, None] + RV_CONTACT_MM > RAY_DISTANCES_MM
    touches_rv = ((ray_labels == RV.label) & is_near_lv).any(axis=1)
    if np.mean(outer_radii_mm > inner_radii_mm) < MIN_RING_FRACTION or 360 * touches_rv.mean() < MIN_SEPTUM_DEGREES:
        return None

    # The septum is the complement of the longest run of rays that do not touch the RV.
    septal_rays = np.flatnonzero(touches_rv)
    gaps = np.diff(septal_rays, append=septal_rays[0] + RAY_COUNT)
    last_ray = septal_rays[gaps.argmax()]
    first_ray = last_ray + gaps.max() - RAY_COUNT
    middle_ray = (first_ray + last_ray) // 2
    landmark_rays = np.array([first_ray, last_ray, middle_ray, middle_ray + RAY_COUNT // 2, middle_ray]) % RAY_COUNT
    radii_mm = (inner_radii_mm + outer_radii_mm)[landmark_rays] / 2
    rv_radius_mm = max(find_max_distances(RV.label)[middle_ray], outer_radii_mm[middle_ray] + RV_CONTACT_MM)
    radii_mm[-1] = rv_radius_mm + RV_WALL_MM / 2
    return centroid + radii_mm[:, None] * pixels_per_mm[landmark_rays]


def _estimate_outflow_direction(
    labels: np.ndarray, epicardial_mask: np.ndarray, grid: Grid, slice_indices: np.ndarray
) -> np.ndarray:
    """Estimate the anterior direction: toward the base, the RV rotates around the LV to the side of its outflow."""
    rv_slices = [index for index in slice_indices if RV.label in labels[index]]
    offsets = [
        np.subtract(ndimage.center_of_mass(labels[index] == RV.label), ndimage.center_of_mass(epicardial_mask[index]))
        for index in rv_slices
    ]
    directions = normalize_vectors(np.array(offsets) @ grid.steps[1:])
    areas = np.array([np.sum(labels[index] == RV.label) for index in rv_slices])
    levels = np.arange(len(rv_slices))
    return (areas * (np.average(levels, weights=areas) - levels)) @ directions

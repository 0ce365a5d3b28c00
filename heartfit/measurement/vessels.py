"""The cross section of a vessel, normal to its axis and halfway along its label."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.geometry.morphology import dilate_mask
from heartfit.image.filters import apply_separable_filter

logger = logging.getLogger(__name__)

SMOOTHING_SIGMA_MM = 1.5
MIN_SMOOTHING_SIGMA_VOXELS = 0.5
MARGIN_VOXELS = 4
# The axis is estimated from the wall within this distance of the section. A symmetric bend cancels out.
AXIS_HALF_LENGTH_MM = 10.0
ITERATION_COUNT = 3
SECTION_PIXEL_MM = 0.5
SECTION_HALF_WIDTH_MM = 50.0
# In a tube, the wall's normals vary less along the axis than in any other direction. This limits that ratio.
MAX_AXIAL_SPREAD = 0.75
MIN_ROUNDNESS = 0.7  # A more elongated section runs along a short stump, not across a tube.
MIN_WALL_VOXELS = 30


@dataclass(frozen=True, eq=False)
class MiddleSection:
    """A vessel's section, with its (3,) `center` in LPS mm and its (3,) unit `normal`."""

    center: np.ndarray
    normal: np.ndarray
    area_mm2: float


def find_middle_section(labels: np.ndarray, grid: Grid, label: int) -> MiddleSection | None:
    """Find the vessel's direction halfway along its label, and measure the smoothed label across it.

    The axis is estimated from the boundary with the background only, since boundaries with other labels may cut
    the vessel at any angle.

    Args:
        labels: A label map, or any crop of one.
        grid: The grid of `labels`.
        label: The vessel's label value.

    Returns:
        The section, or None if the label is absent or not tubular enough to have an axis.
    """
    box = compute_bounding_box(labels == label, MARGIN_VOXELS)
    if box is None:
        return None
    labels = labels[box]
    inside = labels == label
    wall_indices = np.nonzero(inside & dilate_mask(labels == 0, 1) & ~dilate_mask((labels > 0) & ~inside, 1))
    if min(labels.shape) < 2 or len(wall_indices[0]) < MIN_WALL_VOXELS:
        logger.debug("No section for label %d: it has %d wall voxels", label, len(wall_indices[0]))
        return None
    field = _smooth_mask(inside, grid.spacing)
    wall_points = np.transpose(wall_indices) * grid.spacing
    normals = np.column_stack([component[wall_indices] for component in np.gradient(field, *grid.spacing.tolist())])
    lumen_points = np.argwhere(inside) * grid.spacing

    center = lumen_points.mean(axis=0)
    is_near = np.ones(len(wall_points), bool)
    for _ in range(ITERATION_COUNT):
        eigenvalues, eigenvectors = np.linalg.eigh(normals[is_near].T @ normals[is_near])
        axis = eigenvectors[:, 0]
        center = center + (np.median(lumen_points @ axis) - center @ axis) * axis
        section = _sample_cross_section(field, grid.spacing, center, eigenvectors[:, 1:].T)
        is_near = np.abs((wall_points - center) @ axis) < AXIS_HALF_LENGTH_MM
        has_axis = eigenvalues[0] < MAX_AXIAL_SPREAD * eigenvalues[1]
        if not has_axis or not len(section) or np.count_nonzero(is_near) < MIN_WALL_VOXELS:
            logger.debug("No section for label %d: its wall defines no axis", label)
            return None
        center = section.mean(axis=0)
    _, minor_deviation, major_deviation = np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(section.T, bias=True))))
    if minor_deviation < MIN_ROUNDNESS * major_deviation:
        logger.debug(
            "No section for label %d: its section has roundness %.2f", label, minor_deviation / major_deviation
        )
        return None
    world_center = crop_grid(grid, box).to_world(center / grid.spacing)
    return MiddleSection(world_center, (axis / grid.spacing) @ grid.steps, len(section) * SECTION_PIXEL_MM**2)


def _smooth_mask(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    sigmas_voxels = np.maximum(SMOOTHING_SIGMA_MM / spacing_mm, MIN_SMOOTHING_SIGMA_VOXELS)
    matrices = [
        ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), sigma, axis=0)
        for size, sigma in zip(mask.shape, sigmas_voxels, strict=True)
    ]
    return apply_separable_filter(mask.astype(np.float32), matrices)


def _sample_cross_section(
    field: np.ndarray, spacing_mm: np.ndarray, center: np.ndarray, plane_axes: np.ndarray
) -> np.ndarray:
    """Return the (N, 3) sample points of a plane that lie in its largest connected intersection with the vessel."""
    offsets = np.arange(-SECTION_HALF_WIDTH_MM, SECTION_HALF_WIDTH_MM, SECTION_PIXEL_MM)
    first_axis, second_axis = plane_axes[..., None, None]
    points = center[:, None, None] + offsets[:, None] * first_axis + offsets * second_axis
    inside = ndimage.map_coordinates(field, points / spacing_mm[:, None, None], order=1) > 0.5
    components, _ = ndimage.label(inside)
    largest_component = np.bincount(components.ravel(), minlength=2)[1:].argmax() + 1
    return points[:, components == largest_component].T

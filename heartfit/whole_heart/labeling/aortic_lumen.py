"""Completes the aorta's label in an enhanced CT, by a Hough transform for circles in its cross sections.

The outer wall stays round in an aneurysm and in a dissection, whose flap is not. The same circles follow the
descending aorta beyond the end of its label. Lengths are in the patch's voxels, about 2 mm in an adult.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from heartfit.geometry.arrays import build_ray_directions, normalize_vectors
from heartfit.geometry.grid import crop_grid
from heartfit.geometry.morphology import dilate_mask, open_mask, select_connected_voxels
from heartfit.image.volume import Volume
from heartfit.structures import ARCH
from heartfit.whole_heart.labeling.ascending_aorta import AORTIC_LABELS
from heartfit.whole_heart.labeling.patch import LabelPatch, relabel_positive_region, select_labels
from heartfit.whole_heart.normalization import FAT_HU, TISSUE_HU

ANGLE_COUNT = 24
TANGENTIAL_PENALTY = 0.7

# The edge of a thrombus against fat counts as much as that of the blood.
EDGE_RANGE_HU = (10, 60)
MIN_RADIUS_VOXELS = 4
MAX_RADIUS_VOXELS = 20
MAX_OFFSET_VOXELS = 6
SECTION_SIGMA = 1.5
MIN_WALL_SCORE = 0.55
# Of two circles with about the same score, the larger is the outer wall.
RADIUS_REWARD_PER_VOXEL = 0.02
# Fat or lung within a circle shows that it spans more than one vessel.
MAX_FAT_FRACTION = 0.02
MIN_LUMEN_HU = -10
# A pericardial recess or a motion artifact beside a normal aorta can fill a fifth of a circle.
MIN_MISSING_FRACTION = 0.25
MIN_RUN_SECTION_COUNT = 4
END_SECTION_COUNT = 6

TRACKING_STEP_VOXELS = 1.5
TRACKING_OFFSET_PIXELS = 2
TRACKING_RADIUS_FACTORS = (0.8, 0.9, 1.0, 1.1, 1.2)
# The weights of a new section in the running direction and radius.
DIRECTION_RATE = 0.3
RADIUS_RATE = 0.3
# The edge that counts fully, relative to the contrast of blood and fat.
TRACKING_EDGE_FRACTION = 0.35
MIN_TRACKING_SCORE = 0.25
MIN_RADIUS_FRACTION = 0.55
MAX_MISS_COUNT = 3


@dataclass(frozen=True, eq=False)
class Tube:
    """A vessel with circular sections.

    Attributes:
        centers: (N, 3) LPS points, a few millimeters apart.
        radii_mm: (N,) the radius at each.
    """

    centers: np.ndarray
    radii_mm: np.ndarray


def fill_aortic_wall(patch: LabelPatch, centerline: np.ndarray, blood_hu: float) -> None:
    """Label as arch the unlabeled part of each cross section within a round outer wall, in the patch and the scan.

    Args:
        patch: The aorta and its surroundings.
        centerline: (N, 3) LPS points within the labeled lumen, from the valve on.
        blood_hu: The lumen's intensity.
    """
    voxel_mm = patch.grid.spacing[0]
    aorta_mask = select_labels(patch.labels, AORTIC_LABELS)
    image = np.clip(patch.image, FAT_HU, blood_hu)
    image[(patch.labels > 0) & ~aorta_mask] = FAT_HU
    tangents = normalize_vectors(np.gradient(ndimage.gaussian_filter1d(centerline, 2, axis=0, mode="nearest"), axis=0))
    # The normal of the arch's plane keeps the axes of adjacent sections parallel.
    lateral = np.linalg.eigh(tangents.T @ tangents)[1][:, 0]
    first_axes = normalize_vectors(np.cross(tangents, lateral))
    axes = voxel_mm * np.stack([first_axes, np.cross(tangents, first_axes)], axis=1)
    half_width = MAX_RADIUS_VOXELS + MAX_OFFSET_VOXELS
    points = _build_section_points_3xn(centerline, axes, half_width)
    sections = Volume(image, patch.grid).interpolate_3xn(points)
    radii = np.arange(MIN_RADIUS_VOXELS, MAX_RADIUS_VOXELS + 1)
    scores = _score_circles(sections, radii, MAX_OFFSET_VOXELS, EDGE_RANGE_HU)
    scores = ndimage.gaussian_filter1d(scores, SECTION_SIGMA, axis=0, mode="nearest")
    offsets = _list_offsets(MAX_OFFSET_VOXELS)
    rewards = np.where(np.linalg.norm(offsets, axis=1) < 0.7 * radii[:, None], RADIUS_REWARD_PER_VOXEL, -1)
    best = (scores + rewards * radii[:, None]).reshape(len(scores), -1).argmax(axis=1)
    radius_indices, offset_indices = np.divmod(best, len(offsets))
    radii, offsets = radii[radius_indices], offsets[offset_indices]

    rows, columns = np.ogrid[-half_width : half_width + 1, -half_width : half_width + 1]
    distances = np.hypot(rows - offsets[:, :1, None], columns - offsets[:, 1:, None])
    is_interior = distances <= radii[:, None, None] - 1
    is_unlabeled = ~Volume(aorta_mask, patch.grid).sample_nearest_3xn(points)
    areas = is_interior.sum(axis=(1, 2))
    is_wall = scores.reshape(len(scores), -1)[np.arange(len(scores)), best] > MIN_WALL_SCORE
    is_wall &= (is_interior & (sections < MIN_LUMEN_HU)).sum(axis=(1, 2)) < MAX_FAT_FRACTION * areas
    is_incomplete = is_wall & ((is_interior & is_unlabeled).sum(axis=(1, 2)) > MIN_MISSING_FRACTION * areas)
    # The label's last sections are incomplete wherever it ends obliquely.
    is_incomplete[-END_SECTION_COUNT:] = False
    is_filled = ndimage.binary_opening(is_incomplete, np.ones(MIN_RUN_SECTION_COUNT))
    is_filled = ndimage.binary_dilation(is_filled, iterations=MIN_RUN_SECTION_COUNT)
    if not is_filled.any():
        return
    centers = centerline + np.einsum("ni,nij->nj", offsets, axes)
    # The sections without a wall of their own take that of their neighbors.
    indices, wall_indices = np.flatnonzero(is_filled), np.flatnonzero(is_wall)
    displacements = [np.interp(indices, wall_indices, values[is_wall]) for values in (centers - centerline).T]
    radii_mm = voxel_mm * np.interp(indices, wall_indices, radii[is_wall])
    field = _compute_tube_field(Tube(centerline[indices] + np.transpose(displacements), radii_mm), patch)
    inside = np.zeros(aorta_mask.shape, bool)
    start = np.rint(patch.grid.to_index(field.grid.origin)).astype(int)
    inside[tuple(map(slice, start, start + field.grid.shape))] = field.values > 0
    missing_mask = inside & (patch.labels == 0) & (patch.image > MIN_LUMEN_HU)
    missing_mask &= select_connected_voxels(open_mask(missing_mask | aorta_mask, 2), aorta_mask)
    patch.labels[missing_mask] = ARCH.label
    patch.relabel(missing_mask | aorta_mask & dilate_mask(missing_mask, 2), [0], ARCH.label)


def follow_aorta(
    patch: LabelPatch, start: np.ndarray, direction: np.ndarray, radius_mm: float, max_length_mm: float
) -> None:
    """Label as arch the vessel that continues from a point, until its wall is lost or the patch ends.

    Args:
        start: (3,) LPS point on the axis of the labeled vessel.
        direction: (3,) unit vector along that axis.
        radius_mm: The vessel's radius there.
        max_length_mm: The greatest length to follow.
    """
    voxel_mm = patch.grid.spacing[0]
    blood_hu = float(Volume(patch.image, patch.grid).interpolate_3xn(start[:, None])[0])
    image = Volume(np.clip(patch.image, FAT_HU, blood_hu), patch.grid)
    min_lumen_hu = (blood_hu + TISSUE_HU) / 2
    offsets = _list_offsets(TRACKING_OFFSET_PIXELS)
    centers, radii = [start], [radius_mm / voxel_mm]
    valid_count = 1
    for _ in range(int(max_length_mm / voxel_mm / TRACKING_STEP_VOXELS)):
        predicted = centers[-1] + TRACKING_STEP_VOXELS * voxel_mm * direction
        if not image.contains_points_3xn(predicted[:, None])[0] or len(centers) - valid_count > MAX_MISS_COUNT:
            break
        # Sections are sampled at twice the resolution, since the vessel may be only a few voxels wide.
        axes = voxel_mm / 2 * build_ray_directions(direction, 4)[:2]
        candidates = 2 * radii[-1] * np.array(TRACKING_RADIUS_FACTORS)
        half_width = int(candidates[-1]) + TRACKING_OFFSET_PIXELS + 1
        section = image.interpolate_3xn(_build_section_points_3xn(predicted[None], axes[None], half_width))
        (scores,) = _score_circles(
            section, candidates, TRACKING_OFFSET_PIXELS, (0, TRACKING_EDGE_FRACTION * (blood_hu - FAT_HU))
        )
        radius_index, offset_index = np.unravel_index(scores.argmax(), scores.shape)
        center = predicted + offsets[offset_index] @ axes
        direction = normalize_vectors(
            direction + DIRECTION_RATE * (normalize_vectors(center - centers[-1]) - direction)
        )
        centers.append(center)
        radii.append(radii[-1] + RADIUS_RATE * (candidates[radius_index] / 2 - radii[-1]))
        is_lumen = image.interpolate_3xn(center[:, None])[0] > min_lumen_hu
        is_wide = radii[-1] > MIN_RADIUS_FRACTION * radii[0]
        if is_lumen and is_wide and scores[radius_index, offset_index] > MIN_TRACKING_SCORE:
            valid_count = len(centers)
    if valid_count < len(centers):
        # The tube's round end must not pass the last section with a wall.
        valid_count -= int(radii[valid_count - 1] / TRACKING_STEP_VOXELS)
    if valid_count > 1:
        smoothed = ndimage.gaussian_filter1d(np.column_stack([centers, radii])[:valid_count], 1, axis=0, mode="nearest")
        field = _compute_tube_field(Tube(smoothed[:, :3], voxel_mm * smoothed[:, 3]), patch)
        relabel_positive_region(patch.scan_labels, field, [0], ARCH.label)


def _build_section_points_3xn(centers: np.ndarray, axes: np.ndarray, half_width: int) -> np.ndarray:
    """Return (3, N, rows, columns) positions around centers (N, 3), along their two pixel steps (N, 2, 3)."""
    steps = np.arange(-half_width, half_width + 1, dtype=np.float32)
    row_steps, column_steps = axes.transpose(1, 2, 0)[..., None, None].astype(np.float32)
    return centers.T[..., None, None].astype(np.float32) + row_steps * steps[:, None] + column_steps * steps


@cache
def _list_offsets(max_offset: int) -> np.ndarray:
    """Return the (M, 2) integer offsets of a square."""
    return np.indices((2 * max_offset + 1,) * 2).reshape(2, -1).T - max_offset


def _score_circles(
    sections: np.ndarray, radii: np.ndarray, max_offset: int, edge_range: tuple[float, float]
) -> np.ndarray:
    """Return (N, radii, offsets) the fraction of each circle that lies on an outward fall of the intensity.

    Args:
        sections: (N, S, S) intensities, where S is odd and each circle fits.
        radii: In pixels.
        max_offset: The circles' centers are `_list_offsets(max_offset)` from the middle.
        edge_range: The falls across two pixels at which a point counts as 0 and as 1.
    """
    size = sections.shape[-1]
    falls = -2 * np.stack(np.gradient(sections, axis=(1, 2)), axis=1).reshape(len(sections), 2, -1)
    angles = np.linspace(0, 2 * np.pi, ANGLE_COUNT, endpoint=False)
    radial = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    tangential = np.float32(TANGENTIAL_PENALTY) * np.roll(radial, ANGLE_COUNT // 4, axis=0)
    # Each circle's pixel at each angle, as an index into an array of shape (angles, S, S).
    shifts = np.rint(radii[:, None, None] * radial).astype(int) @ [size, 1] + size**2 * np.arange(ANGLE_COUNT)
    indices = shifts.T[..., None] + (_list_offsets(max_offset) + size // 2) @ [size, 1]
    min_fall, max_fall = edge_range
    sums = [
        np.clip(radial @ fall - np.abs(tangential @ fall), min_fall, max_fall).take(indices).sum(axis=0)
        for fall in falls
    ]
    return (np.array(sums) / ANGLE_COUNT - min_fall) / (max_fall - min_fall)


def _compute_tube_field(tube: Tube, patch: LabelPatch) -> Volume:
    """Return the depth within a tube in mm, on the part of the patch that contains it. Its ends are round."""
    voxel_mm = patch.grid.spacing[0]
    margin_mm = tube.radii_mm.max() + 2 * voxel_mm
    indices = patch.grid.to_index(tube.centers)
    starts = np.clip(indices.min(axis=0) - margin_mm / voxel_mm, 0, np.array(patch.grid.shape) - 1).astype(int)
    stops = np.clip(indices.max(axis=0) + margin_mm / voxel_mm + 1, starts + 1, patch.grid.shape).astype(int)
    grid = crop_grid(patch.grid, tuple(map(slice, starts, stops)))
    field = np.full(grid.shape, -2 * voxel_mm, np.float32)
    for center, radius_mm in zip(indices - starts, tube.radii_mm, strict=True):
        half_width = radius_mm / voxel_mm + 2
        box = tuple(slice(max(int(index - half_width), 0), max(int(index + half_width) + 1, 0)) for index in center)
        squares = [
            (np.arange(size)[extent] - index) ** 2 for size, extent, index in zip(grid.shape, box, center, strict=True)
        ]
        np.maximum(field[box], radius_mm - voxel_mm * np.sqrt(sum(np.ix_(*squares))), out=field[box])
    return Volume(field, grid)

"""Detects the origin of the aortic arch's first branch, where the blood is bright.

A branch is a column of blood with the aorta's intensity that rises from the aorta's wall. The brachiocephalic vein,
which crosses in front of it, has another intensity or lies beyond a wall.
"""

import numpy as np
from scipy.spatial import KDTree

from heartfit.geometry.arrays import build_ray_directions, normalize_vectors
from heartfit.geometry.morphology import erode_mask
from heartfit.image.volume import Volume
from heartfit.whole_heart.labeling.ascending_aorta import AORTIC_LABELS, SUPERIOR_AXIS
from heartfit.whole_heart.labeling.patch import LabelPatch, select_labels

# Lengths are in the patch's voxels, about 2 mm in an adult.
BRANCH_LENGTH_VOXELS = 10
# The rays start on the wall where the centerline has made this fraction of its rise from the valve.
MIN_RISE_FRACTION = 0.55
TILT_ANGLES_DEGREES = (20, 40)
TILT_DIRECTION_COUNT = 8
# A ray must leave the aorta at least this steeply, as the cosine of its angle with the wall's normal.
MIN_EXIT_COSINE = 0.3
# The deviation of a branch's intensity from the aorta's, relative to the contrast of blood and muscle.
INTENSITY_TOLERANCE = 0.45
MIN_ORIGIN_VOXEL_COUNT = 4
# The erosion of the blood, and the slant of the rays, hide this much of a branch's proximal edge.
EDGE_OFFSET_VOXELS = 1.0


def find_first_arch_branch(
    patch: LabelPatch, centerline: np.ndarray, blood_level: float, tissue_level: float
) -> int | None:
    """Return the index of the centerline's point at the proximal edge of the first branch, or None if none shows.

    Args:
        patch: The aorta and its surroundings, with the first axis superior.
        centerline: (N, 3) LPS points from the valve on.
        blood_level: The intensity of the aorta's lumen.
        tissue_level: That of muscle.
    """
    aorta_mask = select_labels(patch.labels, AORTIC_LABELS)
    roof_indices = np.argwhere(aorta_mask[:-1] & (patch.labels[1:] == 0))
    roof_points = patch.grid.to_world(roof_indices)
    _, nearest_indices = KDTree(centerline).query(roof_points)
    heights_mm = centerline[:, SUPERIOR_AXIS] - centerline[0, SUPERIOR_AXIS]
    is_candidate = (heights_mm >= MIN_RISE_FRACTION * heights_mm.max())[nearest_indices]
    is_candidate &= nearest_indices <= heights_mm.argmax()
    if not is_candidate.any():
        return None
    roof_points, nearest_indices = roof_points[is_candidate], nearest_indices[is_candidate]

    is_blood = np.abs(patch.image - blood_level) < INTENSITY_TOLERANCE * (blood_level - tissue_level)
    column_mask = erode_mask(is_blood, 1) & (aorta_mask | (patch.labels == 0))
    superior = np.eye(3)[SUPERIOR_AXIS]
    sideways = build_ray_directions(superior, TILT_DIRECTION_COUNT)
    tilted = [np.cos(tilt) * superior + np.sin(tilt) * sideways for tilt in np.radians(TILT_ANGLES_DEGREES)]
    directions = np.vstack([superior, *tilted])
    voxel_mm = patch.grid.spacing[0]
    steps_mm = voxel_mm * np.arange(-2, BRANCH_LENGTH_VOXELS + 1)
    rays = np.moveaxis(roof_points[:, None, None] + directions[:, None] * steps_mm[:, None], -1, 0)
    is_branch = Volume(column_mask, patch.grid).sample_nearest_3xn(rays).all(axis=-1)
    is_branch &= normalize_vectors(roof_points - centerline[nearest_indices]) @ directions.T > MIN_EXIT_COSINE
    is_branch &= ~Volume(aorta_mask, patch.grid).sample_nearest_3xn(rays[..., -1])
    origin_indices = np.sort(nearest_indices[is_branch.any(axis=1)])
    if len(origin_indices) < MIN_ORIGIN_VOXEL_COUNT:
        return None
    arc_lengths_mm = np.append(0, np.linalg.norm(np.diff(centerline, axis=0), axis=1).cumsum())
    edge_mm = arc_lengths_mm[origin_indices[MIN_ORIGIN_VOXEL_COUNT // 2]] - EDGE_OFFSET_VOXELS * voxel_mm
    return int(np.abs(arc_lengths_mm - edge_mm).argmin())

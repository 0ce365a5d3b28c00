"""Opens the ventricular septum where the image shows blood in it. A network's prior closes such a defect."""

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import compute_bounding_box

# In normalized intensities, in which blood is near 1: the LV's contrast with its wall.
MIN_CONTRAST = 0.2
# The intensity of a defect, as a fraction of the way from the wall's to the LV's.
MIN_BLOOD_FRACTION = 0.8
# A defect must have room for a cube of this many voxels per side, which a partial volume or a streak has not.
MIN_WIDTH_VOXELS = 2
# It must touch each ventricle with this many voxels.
MIN_CONTACT_COUNT = 12


def open_septal_defects(
    probabilities: np.ndarray, lv_channel: int, rv_channel: int, wall_channel: int, image: np.ndarray
) -> None:
    """Assign to the nearer ventricle, in place, each piece of wall that is as bright as blood and joins the two.

    Args:
        probabilities: (channels, *shape).
        image: Normalized intensities, of `shape`.
    """
    box = compute_bounding_box(probabilities[wall_channel] > 0.5, MIN_WIDTH_VOXELS)
    if not box:
        return
    region, intensities = probabilities[:, *box], image[box]
    lv_mask, rv_mask = region[lv_channel] > 0.5, region[rv_channel] > 0.5
    if not lv_mask.any() or not rv_mask.any():
        return
    wall_level, lv_level = np.median(intensities[region[wall_channel] > 0.5]), np.median(intensities[lv_mask])
    if lv_level - wall_level < MIN_CONTRAST:
        return
    is_between = region[[lv_channel, rv_channel, wall_channel]].sum(axis=0) > 0.5
    is_blood = is_between & (intensities > wall_level + MIN_BLOOD_FRACTION * (lv_level - wall_level))
    is_blood = ndimage.binary_opening(is_blood, np.ones((MIN_WIDTH_VOXELS,) * 3))
    components, component_count = ndimage.label(is_blood & ~lv_mask & ~rv_mask)
    contact_counts = [
        np.bincount(components[ndimage.binary_dilation(mask)], minlength=component_count + 1)
        for mask in (lv_mask, rv_mask)
    ]
    is_defect = np.minimum(*contact_counts) >= MIN_CONTACT_COUNT
    is_defect[0] = False
    if is_defect.any():
        defect_mask = is_defect[components]
        is_nearer_lv = ndimage.distance_transform_edt(~lv_mask) < ndimage.distance_transform_edt(~rv_mask)
        region[:, defect_mask] = 0
        region[lv_channel, defect_mask & is_nearer_lv] = 1
        region[rv_channel, defect_mask & ~is_nearer_lv] = 1

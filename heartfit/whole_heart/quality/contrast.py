"""Finds the structures whose boundaries a scan does not show, because blood and muscle have the same intensity."""

import numpy as np
from scipy import ndimage

from heartfit.options import Modality
from heartfit.structures import AORTA, APPENDAGE, CHAMBERS, LA, LV, LV_WALL, TRUNK, Structure

# The difference between the medians of a cavity and of the LV wall. Unenhanced scans have up to 10 HU.
MIN_CONTRAST_HU = 30
# The same relative to the cavity, in bright-blood MRI. It also rejects a CT without negative values.
MIN_RELATIVE_CONTRAST = 0.25
# Unenhanced blood measures 30 to 60 HU.
MIN_ENHANCED_HU = 80
WALL_SHELL_VOXELS = 3
BLOOD_POOLS = (*CHAMBERS, AORTA, TRUNK)
# The structures that are delineated by the blood of another.
DEPENDENT_STRUCTURES = {LV: LV_WALL, LA: APPENDAGE}


def find_structures_without_contrast(values: np.ndarray, labels: np.ndarray, modality: Modality) -> set[Structure]:
    """Return the chambers and arteries that lack contrast, and the structures that depend on them.

    If the LV is no brighter than its wall, each is compared with that wall. Otherwise the wall may itself be
    enhanced, and one lacks contrast only if it has the Hounsfield units of unenhanced blood.

    Args:
        values: Hounsfield units for CT; for MRI, intensities that are 0 where there is no signal.
        labels: The label values of the same voxels.
    """
    levels = {pool: np.median(values[labels == pool.label]) for pool in BLOOD_POOLS if pool.label in labels}
    is_ct = modality == Modality.CT
    pools = {pool for pool, level in levels.items() if is_ct and level < MIN_ENHANCED_HU}
    if LV in levels and (wall_mask := _get_wall_mask(labels)).any():
        wall_level = np.median(values[wall_mask])
        min_level = wall_level + MIN_CONTRAST_HU if is_ct else wall_level / (1 - MIN_RELATIVE_CONTRAST)
        if levels[LV] < min_level:
            pools |= {pool for pool, level in levels.items() if level < min_level}
    return pools | {dependent for pool, dependent in DEPENDENT_STRUCTURES.items() if pool in pools}


def _get_wall_mask(labels: np.ndarray) -> np.ndarray:
    """Return the LV wall or, for an atlas of blood pools only, the background around the cavity."""
    if LV_WALL.label in labels:
        return labels == LV_WALL.label
    return ndimage.maximum_filter(labels == LV.label, 2 * WALL_SHELL_VOXELS + 1) & (labels == 0)

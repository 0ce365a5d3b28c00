"""Masks that tests paint with, and points that they click."""

import numpy as np
from scipy import ndimage

from heartfit.structures import LV

MIDDLE_SLICE = 4


def compute_rim_mask(labels, structure, slices=slice(MIDDLE_SLICE, MIDDLE_SLICE + 1)):
    """Return the mask of a structure's outermost pixels in `slices`."""
    mask = labels == structure.label
    rim_mask = np.zeros(labels.shape, bool)
    rim_mask[slices] = (mask & ~ndimage.binary_erosion(mask, np.ones((1, 3, 3))))[slices]
    return rim_mask


def find_point_inside_lv(user, depth_pixels=4):
    """A point some way inside the endocardium."""
    distance = ndimage.distance_transform_edt(user.case.frame.labels[MIDDLE_SLICE] == LV.label)
    return user.case.grid.to_world(np.array([MIDDLE_SLICE, *np.argwhere(np.abs(distance - depth_pixels) < 0.3)[0]]))

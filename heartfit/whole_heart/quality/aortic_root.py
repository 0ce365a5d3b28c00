"""Checks that a CT shows the aortic root's label as one evenly enhanced lumen.

Motion doubles the root in an ungated scan, and streaks blur its wall. The label then covers tissue that is not lumen.
"""

import numpy as np
from scipy import ndimage

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.geometry.grid import Grid, compute_bounding_box
from heartfit.result.frame import Frame
from heartfit.structures import AORTA, ARCH, LV, LV_WALL

# Finer scans are subsampled to about this spacing. It is also the sigma of the filter that removes their noise.
SAMPLING_MM = 1.5
# Voxels nearer to the label's boundary are partly wall, as is its outermost layer of any thickness.
MIN_DEPTH_MM = 3.0
# The distance from the LV within which label 6 is root, relative to its largest radius.
ROOT_LENGTH_RADII = 1.5
MIN_VOXEL_COUNT = 100
MAX_ROOT_SPREAD = 0.3
INDISTINCT_ROOT_WARNING = QualityWarning(
    WarningCode.INDISTINCT_ROOT,
    "The aortic root's label is not evenly enhanced, as with motion, streaks or a dissection, so the root's cross "
    "sections are withheld. Draw them if the image shows them.",
    AORTA.label,
)


def check_aortic_root(frame: Frame, hounsfield_units: np.ndarray, grid: Grid) -> tuple[QualityWarning, ...]:
    """Return a warning if the root's spread exceeds `MAX_ROOT_SPREAD`. `hounsfield_units` lie on `grid`."""
    spread = compute_root_spread(frame, hounsfield_units, grid)
    return (INDISTINCT_ROOT_WARNING,) if spread is not None and spread > MAX_ROOT_SPREAD else ()


def compute_root_spread(frame: Frame, hounsfield_units: np.ndarray, grid: Grid) -> float | None:
    """Return the interquartile range within the root, relative to its upper quartile's contrast with the LV wall.

    Returns None if the root lacks contrast or labels, for which its cross sections are withheld anyway.
    """
    if UnmeasuredReason.NO_CONTRAST in (frame.unmeasured.get(AORTA.label), frame.unmeasured.get(LV.label)):
        return None
    strides = np.maximum(np.rint(SAMPLING_MM / grid.spacing), 1).astype(int)
    spacing_mm = grid.spacing * strides
    selection = tuple(slice(None, None, stride) for stride in strides)
    labels, values = (array[frame.bounding_box][selection] for array in (frame.labels, hounsfield_units))
    wall_values = values[labels == LV_WALL.label]
    box = compute_bounding_box(labels == AORTA.label, 2)
    if box is None or not wall_values.size or LV.label not in labels[box]:
        return None
    labels, values = labels[box], ndimage.gaussian_filter(values[box], SAMPLING_MM / spacing_mm, output=np.float32)
    is_aorta = labels == AORTA.label
    is_lumen = np.isin(labels, (AORTA.label, ARCH.label, LV.label))
    depths_mm = ndimage.distance_transform_edt(is_lumen, spacing_mm)
    is_interior = (depths_mm >= MIN_DEPTH_MM) & ndimage.binary_erosion(is_lumen)
    lv_distances_mm = ndimage.distance_transform_edt(labels != LV.label, spacing_mm)
    is_root = is_aorta & is_interior & (lv_distances_mm < ROOT_LENGTH_RADII * depths_mm[is_aorta].max())
    if np.count_nonzero(is_root) < MIN_VOXEL_COUNT:
        return None
    lower, upper = np.percentile(values[is_root], (25, 75))
    contrast = upper - np.median(wall_values)
    return float((upper - lower) / contrast) if contrast > 0 else None

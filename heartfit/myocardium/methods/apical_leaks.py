"""Removes the slices beyond the apex in which a network labels another structure as the LV.

The network sees one slice at a time, so a round structure in a dark surrounding can look like the LV. In the stack, it
is recognized because a ventricle that has tapered does not widen again.
"""

import numpy as np

from heartfit.myocardium.fitting.postprocessing import ShellProbabilities
from heartfit.structures import LV, LV_WALL

# Two slices with at most this fraction of the largest epicardial area are apical. One alone may be corrupted.
MAX_APICAL_AREA_FRACTION = 0.6
# The next slice is a leak if its area exceeds both by this factor.
MAX_AREA_RATIO = 1.25


def remove_apical_leaks(shell_probabilities: ShellProbabilities) -> ShellProbabilities:
    """Return (slices, rows, columns) probabilities in which the LV's shells are 0 from the first leak to the end."""
    areas = np.count_nonzero(shell_probabilities[LV_WALL.label] > 0.5, axis=(1, 2))
    widest_slice = areas.argmax()
    slice_indices = widest_slice + np.flatnonzero(areas[widest_slice:])
    for position in range(2, len(slice_indices)):
        previous_area = areas[slice_indices[position - 2 : position]].max()
        is_apical = previous_area <= MAX_APICAL_AREA_FRACTION * areas.max()
        if is_apical and areas[slice_indices[position]] > MAX_AREA_RATIO * previous_area:
            is_kept = np.arange(len(areas))[:, None, None] < slice_indices[position]
            lv_shells = {label: shell_probabilities[label] * is_kept for label in (LV.label, LV_WALL.label)}
            return shell_probabilities | lv_shells
    return shell_probabilities

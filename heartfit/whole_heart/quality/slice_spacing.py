"""Withholds the volumes of the structures that a scan's slices sample too sparsely."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.image.scan import Scan
from heartfit.result.frame import Frame
from heartfit.structures import CHAMBERS, Structure
from heartfit.whole_heart.quality.checks import build_withheld_volume_warnings

# In CTs averaged to thicker slices, chambers stay within 5 % up to 9 mm; the LV wall does so only up to 6 mm.
MAX_CHAMBER_SPACING_MM = 10.5
MAX_THIN_STRUCTURE_SPACING_MM = 7.5
# The distance between the acquired slices on both sides of a run of missing ones.
MAX_GAP_MM = 20.0


def withhold_undersampled_structures(frame: Frame, scan: Scan, structures: Sequence[Structure]) -> Frame:
    """Mark the structures for which the slices are too far apart, throughout the scan or across missing slices."""
    gap_labels = frame.labels[_find_gap_slices(scan)]
    reasons = {}
    for structure in structures:
        max_spacing_mm = MAX_CHAMBER_SPACING_MM if structure in CHAMBERS else MAX_THIN_STRUCTURE_SPACING_MM
        is_undersampled = scan.grid.spacing.max() > max_spacing_mm or structure.label in gap_labels
        if is_undersampled and structure.label not in frame.unmeasured:
            reasons[structure.label] = UnmeasuredReason.SPARSE_SLICES
    warnings = (*frame.warnings, *build_withheld_volume_warnings(reasons, structures))
    return replace(frame, unmeasured={**frame.unmeasured, **reasons}, warnings=warnings)


def _find_gap_slices(scan: Scan) -> np.ndarray:
    """Return the indices of the missing slices that lie in a gap of more than `MAX_GAP_MM`."""
    indices = np.array(sorted(scan.missing_slices), int)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    return np.array([index for run in runs if (len(run) + 1) * scan.grid.spacing[0] > MAX_GAP_MM for index in run], int)

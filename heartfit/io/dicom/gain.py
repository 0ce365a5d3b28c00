"""Equalizes the intensity scale of series with different protocols that were joined into one stack."""

from collections import defaultdict

import numpy as np

from heartfit.io.dicom.layout import StackLayout
from heartfit.io.dicom.stacks import get_first_frames, have_same_contrast

BRIGHT_PERCENTILE = 98
MAX_NATURAL_RATIO = 1.25  # Between the bright percentiles of adjacent slices of one series.


def equalize_series_gains(voxels: np.ndarray, layout: StackLayout) -> None:
    """Scale, in place, each joined series of (frames, *grid.shape) voxels to the adjacent slice of the main series.

    MRI has no absolute scale, and the pipelines normalize a stack as a whole.
    """
    if layout.is_volume:
        return
    frames = get_first_frames(layout.acquisitions)
    reference = max(frames, key=lambda frame: sum(have_same_contrast(frame, other) for other in frames))
    reference_indices = []
    indices_by_series = defaultdict(list)
    for frame, slice_index in zip(frames, np.rint(layout.slice_indices).astype(int), strict=True):
        if have_same_contrast(frame, reference):
            reference_indices.append(slice_index)
        else:
            indices_by_series[frame.series_uid].append(slice_index)
    for indices in indices_by_series.values():
        pairs = ((index, reference_index) for index in indices for reference_index in reference_indices)
        nearest_pair = min(pairs, key=lambda pair: abs(pair[0] - pair[1]))
        level, reference_level = (np.percentile(voxels[:, index], BRIGHT_PERCENTILE) for index in nearest_pair)
        if (
            min(level, reference_level) > 0
            and max(level / reference_level, reference_level / level) > MAX_NATURAL_RATIO
        ):
            voxels[:, indices] *= reference_level / level

"""Measures vessels in label maps, for the tests of the atlases' anatomy."""

import numpy as np

from heartfit.training.whole_heart.atlas.anatomy import SEGMENT_LENGTH_MM, compute_centerline, compute_valve_distances


def measure_vessel_length_mm(labels, vessel_label, ventricle_label):
    """Return the length of a vessel's centerline, from its valve to its distal end."""
    distances_mm = compute_valve_distances(labels.values, vessel_label, ventricle_label, labels.grid.spacing)
    centerline = compute_centerline(distances_mm, labels.grid.spacing)
    voxel_counts = np.bincount((distances_mm[np.isfinite(distances_mm)] / SEGMENT_LENGTH_MM).astype(int))
    # The cutting plane truncates the last segments.
    last_complete_index = np.flatnonzero(voxel_counts > np.median(voxel_counts) / 2)[-1]
    steps = np.diff(centerline[: last_complete_index + 1], axis=0)
    return float(np.linalg.norm(steps, axis=1).sum() + SEGMENT_LENGTH_MM)

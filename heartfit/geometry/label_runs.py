"""Statistics of a label map from its runs of equal values, which are far fewer than its voxels."""

import numpy as np


def count_label_voxels(labels: np.ndarray) -> np.ndarray:
    """Return the (256,) number of voxels of each value of a 3D uint8 array. The value 0 is not counted."""
    starts = _find_run_starts(labels)
    run_labels = labels[np.unravel_index(starts, labels.shape)]
    lengths = np.diff(starts, append=labels.size) * (run_labels > 0)
    return np.bincount(run_labels, lengths, np.iinfo(np.uint8).max + 1).astype(int)


def find_label_boxes(labels: np.ndarray) -> dict[int, tuple[slice, ...]]:
    """Return the bounding box of each nonzero value of a 3D array that is not empty."""
    starts = _find_run_starts(labels)
    first_indices = np.array(np.unravel_index(starts, labels.shape))
    last_indices = np.array(np.unravel_index(np.append(starts[1:], labels.size) - 1, labels.shape))
    run_labels = labels[tuple(first_indices)]
    boxes = {}
    for label in np.unique(run_labels[run_labels > 0]).tolist():
        runs = np.flatnonzero(run_labels == label)
        boxes[label] = tuple(map(slice, first_indices[:, runs].min(axis=1), last_indices[:, runs].max(axis=1) + 1))
    return boxes


def _find_run_starts(labels: np.ndarray) -> np.ndarray:
    """Return the flat index of the first voxel of each run along the last axis."""
    is_run_start = np.ones(labels.shape, bool)
    np.not_equal(labels[..., 1:], labels[..., :-1], out=is_run_start[..., 1:])
    return np.flatnonzero(is_run_start)

"""A part of a scan on cubic voxels that scale with the heart, on which one structure is relabeled."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from heartfit.geometry.grid import Grid, compute_bounding_box, compute_covering_box, crop_grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume

MASK_SIGMA_VOXELS = 0.6
MARGIN_VOXELS = 2


@dataclass(frozen=True, eq=False)
class LabelPatch:
    """A resampled part of a scan and of its labels.

    Attributes:
        grid: Cubic voxels along the scan's axes, within the scan.
        image: float32 stored intensities on `grid`.
        labels: The nearest label values on `grid`.
        scan_labels: The scan's labels, which `relabel` modifies.
    """

    grid: Grid
    image: np.ndarray
    labels: np.ndarray
    scan_labels: Volume

    @classmethod
    def extract(cls, image: Volume, labels: Volume, points: np.ndarray, margin_mm: float, voxel_mm: float) -> Self:
        """Resample the bounding box of (N, 3) LPS `points` with a margin. `image` and `labels` share a grid."""
        scan_grid = labels.grid
        indices = scan_grid.to_index(points)
        margins = margin_mm / scan_grid.spacing
        lower = np.maximum(indices.min(axis=0) - margins, 0)
        upper = np.minimum(indices.max(axis=0) + margins, np.array(scan_grid.shape) - 1)
        strides = voxel_mm / scan_grid.spacing
        shape = tuple(np.maximum((upper - lower) / strides + 1, 2).astype(int).tolist())
        grid = Grid(shape, scan_grid.to_world(lower), scan_grid.steps * strides[:, None])
        return cls(grid, image.resample(grid).values, labels.resample_nearest(grid).values, labels)

    def crop_scan_labels(self, mask: np.ndarray) -> Volume:
        """Return a view of the scan's labels that covers a mask on `grid`, or the whole patch if that is empty."""
        mask_box = compute_bounding_box(mask, MARGIN_VOXELS)
        box = compute_covering_box(self.scan_labels.grid, crop_grid(self.grid, mask_box) if mask_box else self.grid)
        return Volume(self.scan_labels.values[box], crop_grid(self.scan_labels.grid, box))

    def relabel(self, mask: np.ndarray, source_labels: Collection[int], label: int) -> None:
        """Give `label` to the scan's voxels that have one of `source_labels` and lie in a mask on `grid`."""
        box = compute_bounding_box(mask, MARGIN_VOXELS)
        if box is None:
            return
        field = Volume(apply_gaussian_filter(mask[box], MASK_SIGMA_VOXELS) - 0.5, crop_grid(self.grid, box))
        relabel_positive_region(self.scan_labels, field, source_labels, label)


def relabel_positive_region(labels: Volume, field: Volume, source_labels: Collection[int], label: int) -> None:
    """Give `label`, in place, to the voxels with one of `source_labels` at which the interpolated field is positive.

    The field's axes are parallel to those of the labels, and it is extrapolated by up to two of their voxels.
    """
    box = compute_covering_box(labels.grid, field.grid)
    values = labels.values[box]
    is_inside = field.resample(crop_grid(labels.grid, box)).values > 0
    np.copyto(values, label, where=is_inside & select_labels(values, source_labels))


def select_labels(labels: np.ndarray, label_values: Collection[int]) -> np.ndarray:
    """Return the mask of the voxels with one of a few `label_values`. This is faster than `np.isin`."""
    mask = np.zeros(labels.shape, bool)
    for label in label_values:
        mask |= labels == label
    return mask

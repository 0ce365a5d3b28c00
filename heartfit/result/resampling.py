"""A result's image and labels on another grid."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.result.result import Result

# Every fourth voxel suffices to find the background value.
BACKGROUND_SAMPLE = (slice(None, None, 4),) * 3


@dataclass(frozen=True, eq=False)
class Resliced:
    """An image and its labels on one grid.

    Attributes:
        voxels: (frames, slices, rows, columns), with the top row and the left column first.
        labels: uint8 label values of the same shape.
    """

    voxels: np.ndarray
    labels: np.ndarray
    grid: Grid


def resample_result(result: Result, grid: Grid) -> Resliced:
    """Resample every frame onto `grid`: the image linearly, and the labels by nearest neighbor."""
    if result.scan is None:
        raise InputError("The result has no image. Restore its image.nrrd, or segment the scan again.")
    matrix = (grid.steps @ np.linalg.inv(result.grid.steps)).T
    offset = result.grid.to_index(grid.origin)
    voxels, labels = [], []
    for frame in result.frames:
        image = result.scan.voxels[frame.index]
        background = image[BACKGROUND_SAMPLE].min()
        voxels.append(ndimage.affine_transform(image, matrix, offset, grid.shape, order=1, cval=background))
        labels.append(ndimage.affine_transform(frame.labels, matrix, offset, grid.shape, order=0))
    return Resliced(np.array(voxels), np.array(labels), grid)

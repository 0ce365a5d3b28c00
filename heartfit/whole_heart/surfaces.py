"""Surfaces that follow a frame's labels, and the probabilities of its structures within each voxel."""

from collections.abc import Mapping, Sequence

import numpy as np

from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.geometry.label_surface import extract_label_surfaces
from heartfit.geometry.mesh import Mesh
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.structures import Structure

PROBABILITY_SIGMA_VOXELS = 0.65
MIN_PROBABILITY = 0.25
MARGIN_VOXELS = 4


def crop_probabilities(probabilities: Volume, label_values: Sequence[int], origin: np.ndarray) -> dict[int, Volume]:
    """Return each structure's smoothed probability within its bounding box, by label value.

    Args:
        probabilities: The background, and then one channel per label value.
        origin: (3,) the LPS position in mm to add to their grid.
    """
    grid = Grid(probabilities.grid.shape, probabilities.grid.origin + origin, probabilities.grid.steps)
    return {
        label: Volume(apply_gaussian_filter(channel[box], PROBABILITY_SIGMA_VOXELS), crop_grid(grid, box))
        for label, channel in zip(label_values, probabilities.values[1:], strict=True)
        if (box := compute_bounding_box(channel > MIN_PROBABILITY, MARGIN_VOXELS))
    }


def extract_probability_surfaces(
    labels: np.ndarray, grid: Grid, structures: Sequence[Structure], probabilities: Mapping[int, Volume]
) -> dict[str, Mesh]:
    """Return a surface in LPS mm by structure key, with the volume of its labels.

    Where the labels depart from `probabilities`, or a structure has none, they are interpolated between slices.
    """

    def sample_probability(label: int, cell_grid: Grid) -> np.ndarray:
        if label not in probabilities:
            return np.zeros(cell_grid.shape, np.float32)
        return probabilities[label].resample(cell_grid).values

    return extract_label_surfaces(
        labels, grid, structures, interpolate_slices=True, sample_probability=sample_probability
    )

"""A 3D U-Net that classifies each voxel of the crop, with coarser labels as a prior: an atlas's or a network's.

It distinguishes tissues. The parts of one vessel, which no image edge separates, are split by `substructures`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.learning.unet import BLOCK_SIZE, Weights, count_levels, predict_probabilities
from heartfit.options import Modality
from heartfit.structures import AORTA, APPENDAGE, ARCH, BRANCHES, IVC, LA, LV, LV_WALL, RA, RV, SVC, TRUNK, VEINS
from heartfit.whole_heart.atlas.atlas import LABEL_VALUE_COUNT
from heartfit.whole_heart.atlas.propagation import AtlasRegistration

# The structures of each class, from class 1 on. The first of each is its main structure.
NETWORK_CLASSES = (
    (LV,),
    (RV,),
    (LA, VEINS, APPENDAGE),
    (RA,),
    (LV_WALL,),
    (AORTA, ARCH),
    (TRUNK, BRANCHES),
    (SVC,),
    (IVC,),
)
PRIOR_SIGMA_BLOCKS = 0.6

# Returns the uint8 class indices of a prior on a grid.
type ClassSampler = Callable[[Grid], np.ndarray]


def _build_class_lookup() -> np.ndarray:
    lookup = np.zeros(LABEL_VALUE_COUNT, np.uint8)
    for class_index, structures in enumerate(NETWORK_CLASSES, start=1):
        lookup[[structure.label for structure in structures]] = class_index
    return lookup


LABEL_TO_CLASS = _build_class_lookup()


def predict_class_probabilities(
    weights: Weights, image: Volume, priors: Sequence[ClassSampler], modality: Modality
) -> Volume:
    """Return (1 + classes, *shape) probabilities on the grid of a normalized image, with the background first."""
    shape = image.grid.shape
    size_multiple = BLOCK_SIZE * 2 ** (count_levels(weights) - 1)
    padded = np.pad(image.values, [(0, -size % size_multiple) for size in shape], mode="edge")
    block_grid = build_block_grid(replace(image.grid, shape=padded.shape))
    context = build_context_channels([sample_classes(block_grid) for sample_classes in priors], modality)
    probabilities = predict_probabilities(weights, scale_network_input(padded), context)
    return Volume(probabilities[:, : shape[0], : shape[1], : shape[2]], image.grid)


def sample_atlas_classes(registration: AtlasRegistration, grid: Grid) -> np.ndarray:
    """Return the class indices of a registered atlas on `grid`."""
    return LABEL_TO_CLASS[registration.sample_labels(grid)]


def scale_network_input(image: np.ndarray) -> np.ndarray:
    """Scale normalized intensities, so that 0 lies between muscle and blood."""
    return 3 * (image - np.float32(0.6))


def build_context_channels(atlas_classes: Sequence[np.ndarray], modality: Modality) -> np.ndarray:
    """Build the network's second input from each atlas's class indices on the block grid.

    Returns:
        (*block_shape, classes + 1) the smoothed fraction of atlases with each class, and then 1 for CT or 0 for MRI.
    """
    class_indices = np.arange(1, len(NETWORK_CLASSES) + 1).reshape(-1, 1, 1, 1)
    fractions = np.array([classes == class_indices for classes in atlas_classes]).mean(axis=0, dtype=np.float32)
    fractions = apply_gaussian_filter(fractions, PRIOR_SIGMA_BLOCKS)
    return np.stack([*fractions, np.full_like(fractions[0], modality == Modality.CT)], axis=-1)


def build_block_grid(grid: Grid) -> Grid:
    """Return the grid of the centers of the network's blocks of `BLOCK_SIZE` voxels per axis."""
    first_center = grid.to_world(np.full(3, (BLOCK_SIZE - 1) / 2))
    return Grid(tuple(size // BLOCK_SIZE for size in grid.shape), first_center, BLOCK_SIZE * grid.steps)

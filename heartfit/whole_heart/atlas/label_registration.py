"""Registers an atlas by its labels instead of its image, which is independent of the scan's modality."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from heartfit.image.volume import Volume
from heartfit.registration.objective import MaskedVolume, PyramidLevel, SimilarityTerm
from heartfit.registration.similarity import build_squared_difference_cost
from heartfit.whole_heart.atlas.propagation import TermFactory

LABEL_BLUR_VOXELS = 1.3
LABEL_TERM_WEIGHT = 4.0
IGNORED_WINDOW_VOXELS = 3


def build_channel_terms(fixed: Volume, moving: Volume, ignored_labels: Sequence[int] = ()) -> TermFactory:
    """Build the similarity term between two encodings of labels.

    Args:
        fixed: (channels, *shape) values from 0 to 1, in the atlas's space.
        moving: The same channels in the scan's space.
        ignored_labels: The atlas's labels in and around which the term has no weight.
    """

    def build_terms(level: PyramidLevel, spacing_mm: float) -> list[SimilarityTerm]:
        is_ignored = ndimage.maximum_filter(np.isin(level.labels, ignored_labels), IGNORED_WINDOW_VOXELS)
        weights = ((level.weights > 0) & ~is_ignored).astype(np.float32)
        moving_level = MaskedVolume(moving.downsample(spacing_mm, LABEL_BLUR_VOXELS))
        fixed_level = fixed.resample(level.grid, LABEL_BLUR_VOXELS).values
        return [SimilarityTerm(fixed_level, weights, moving_level, build_squared_difference_cost, LABEL_TERM_WEIGHT)]

    return build_terms

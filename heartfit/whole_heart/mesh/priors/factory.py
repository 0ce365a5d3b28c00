"""Builds the shape prior of each `ShapePriorType`."""

from dataclasses import replace
from functools import lru_cache
from typing import Protocol

import numpy as np

from heartfit.options import ShapePriorType
from heartfit.whole_heart.mesh.model import MeshModel
from heartfit.whole_heart.mesh.priors.enlargement import enlarge_shape_model
from heartfit.whole_heart.mesh.priors.pca import PcaPrior


class ShapeProjector(Protocol):
    """A shape prior."""

    def __call__(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the plausible (N, 3) shape that is nearest to `points`, in any pose.

        Args:
            points: (N, 3) vertices in mm.
            weights: (N,) from 0, where no boundary was detected, to 1.
        """


def build_shape_prior(prior_type: ShapePriorType, model: MeshModel) -> ShapeProjector:
    """Build a prior from the model's training shapes."""
    if prior_type == ShapePriorType.PCA:
        return PcaPrior(model)
    if prior_type == ShapePriorType.SPARSE:
        # Imported on demand: the default path does not load sparse shape composition.
        from heartfit.whole_heart.mesh.priors.sparse import SparseCompositionPrior

        return SparseCompositionPrior(model)
    shape = enlarge_shape_model(model.shape.mean, model.training_shapes, model.template, prior_type)
    return PcaPrior(replace(model, shape=shape))


@lru_cache(maxsize=4)
def get_shape_prior(prior_type: ShapePriorType, model: MeshModel) -> ShapeProjector:
    """Return the cached result of `build_shape_prior`."""
    return build_shape_prior(prior_type, model)

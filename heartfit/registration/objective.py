"""The inputs of a registration at one resolution, and its cost as a function of an additional displacement."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.interpolation import compute_voxel_positions_3xn, interpolate_with_gradient_3xn
from heartfit.image.volume import Volume
from heartfit.registration.similarity import CostFactory, CostFunction
from heartfit.registration.warp import Warp


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """An atlas at one resolution. All arrays have the grid's shape.

    Attributes:
        image: Normalized intensities.
        weights: The weight of each voxel in the similarity measure.
        labels: The label map.
        grid: Cubic voxels along the LPS axes.
    """

    image: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    grid: Grid

    @property
    def spacing_mm(self) -> float:
        """The voxel size."""
        return float(self.grid.spacing[0])

    @cached_property
    def boundaries(self) -> np.ndarray:
        """A mask of the voxels whose next neighbor along some axis has a different label."""
        is_boundary = np.zeros(self.grid.shape, bool)
        for axis in range(3):
            is_boundary |= np.diff(self.labels, axis=axis, append=self.labels.take([-1], axis)) != 0
        return is_boundary

    @cached_property
    def center(self) -> np.ndarray:
        """(3,) LPS centroid of the labeled voxels."""
        return compute_voxel_positions_3xn(self.grid)[:, self.labels > 0].mean(axis=1, dtype=float)


@dataclass(frozen=True, eq=False)
class MaskedVolume:
    """A scan with an optional mask of its invalid voxels.

    Attributes:
        image: The intensities.
        padding: True where the grid holds no measurement, as outside a CT's reconstruction circle.
    """

    image: Volume
    padding: Volume | None = None

    def contains_points_3xn(self, points: np.ndarray) -> np.ndarray:
        """Return a mask (...) of the LPS positions (3, ...) that lie inside the image and outside its padding."""
        is_inside = self.image.contains_points_3xn(points)
        if self.padding is None:
            return is_inside
        return is_inside & ~self.padding.sample_nearest_3xn(points)


@dataclass(frozen=True, eq=False)
class SimilarityTerm:
    """One image of the atlas with its counterpart in the scan. A registration minimizes a sum of such terms.

    Attributes:
        fixed: (*channels, *shape) atlas image, on the grid of the warp's field.
        weights: (*shape) weight of each voxel.
        moving: The scan's image, with the same channels.
        similarity: Builds the cost function from `fixed` and the weights.
        term_weight: The factor of this term in the sum.
    """

    fixed: np.ndarray
    weights: np.ndarray
    moving: MaskedVolume
    similarity: CostFactory
    term_weight: float = 1.0


class _WarpedTerm(NamedTuple):
    moving: np.ndarray
    cost_function: CostFunction
    term_weight: float


class RegistrationObjective:
    """The sum of similarity terms, as a function of displacements that are applied before a warp.

    The scan is resampled through the warp once. Each evaluation then interpolates within the atlas's grid.

    Attributes:
        shape: The shape of the atlas's grid.
        weights: The sum of the terms' voxel weights, which is 0 outside the scan.
        active_voxels: (N,) flat indices of the voxels with a nonzero weight. Only these contribute.
        indices: (3, N) float32 array indices of those voxels.
    """

    def __init__(self, terms: Sequence[SimilarityTerm], warp: Warp) -> None:
        points = warp.transform_voxels_3xn()
        self.shape = warp.field.grid.shape
        self.weights = np.zeros(self.shape, np.float32)
        self._terms = []
        for term in terms:
            weights = term.weights * term.moving.contains_points_3xn(points)
            moving = term.moving.image.interpolate_3xn(points)
            self._terms.append(_WarpedTerm(moving, term.similarity(term.fixed, weights), term.term_weight))
            self.weights += weights
        self.active_voxels = np.flatnonzero(self.weights)
        self.indices = np.array(np.unravel_index(self.active_voxels, self.shape), np.float32)

    def evaluate_at_identity(self) -> float:
        """Return the cost of the warp itself, without further displacement."""
        return sum(term.term_weight * term.cost_function(term.moving)[0] for term in self._terms)

    def evaluate(self, displacements: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the cost and its (3, N) gradient, for `displacements` (3, N) of the active voxels, in voxels."""
        total_cost = 0.0
        total_gradient = np.zeros_like(displacements)
        for term in self._terms:
            channels = term.moving.reshape(-1, *self.shape)
            values, gradient = interpolate_with_gradient_3xn(channels, self.indices + displacements)
            cost, cost_gradient = term.cost_function(self.scatter_to_grid(values).reshape(term.moving.shape))
            gradient *= term.term_weight * cost_gradient.reshape(len(channels), -1).take(self.active_voxels, axis=1)
            total_cost += term.term_weight * cost
            total_gradient += gradient.sum(axis=1)
        return total_cost, total_gradient

    def scatter_to_grid(self, values: np.ndarray) -> np.ndarray:
        """Convert values (channels, N) of the active voxels to (channels, *shape), with zeros elsewhere."""
        dense = np.zeros((len(values), *self.shape), np.float32)
        for dense_channel, channel in zip(dense, values, strict=True):
            dense_channel.reshape(-1)[self.active_voxels] = channel
        return dense

"""Boundary search: finds the position along each triangle's normal that a detector scores highest."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.mesh import Mesh


@dataclass(frozen=True, eq=False)
class BoundaryProbes:
    """N search lines, along the normals of some triangles.

    Attributes:
        triangle_indices: (N,) the probed triangles.
        centers: (N, 3) their centroids, in mm.
        normals: (N, 3) their outward unit normals.
        step_mm: The distance between candidates, already multiplied by `scale`.
        search_radius: The number of candidates on either side of a centroid.
        scale: The heart's size relative to the mean heart.
    """

    triangle_indices: np.ndarray
    centers: np.ndarray
    normals: np.ndarray
    step_mm: float
    search_radius: int
    scale: float

    @classmethod
    def from_mesh(
        cls, mesh: Mesh, triangle_indices: np.ndarray, step_mm: float, search_radius: int, scale: float
    ) -> Self:
        """Build the probes of some triangles. `step_mm` applies to a heart of the mean size."""
        submesh = Mesh(mesh.points, mesh.triangles[triangle_indices])
        return cls(
            triangle_indices=triangle_indices,
            centers=submesh.compute_centroids(),
            normals=normalize_vectors(submesh.compute_area_vectors()),
            step_mm=step_mm * scale,
            search_radius=search_radius,
            scale=scale,
        )

    @property
    def candidate_count(self) -> int:
        """The number of candidates of each probe."""
        return 2 * self.search_radius + 1

    def compute_points(self, steps: np.ndarray) -> np.ndarray:
        """Return (3, N, len(steps)) float32 positions, each that many steps outward."""
        centers = self.centers.T.astype(np.float32)[..., None]
        normals = self.normals.T.astype(np.float32)[..., None]
        return centers + normals * (steps * self.step_mm).astype(np.float32)


class BoundaryScorer(Protocol):
    """A boundary detector."""

    def __call__(self, probes: BoundaryProbes) -> np.ndarray:
        """Return (N, candidate_count) scores, innermost first: positive at a boundary, and 1 if it is certain."""


@dataclass(frozen=True, eq=False)
class BoundaryTargets:
    """The boundary that each probe detected.

    Attributes:
        targets: (N, 3) a point of the plane that attracts each triangle, in mm.
        weights: (N,) confidences from 0 to 1.
    """

    probes: BoundaryProbes
    targets: np.ndarray
    weights: np.ndarray


def search_boundaries(probes: BoundaryProbes, detector: BoundaryScorer, distance_penalty: float) -> BoundaryTargets:
    """Select each probe's best candidate, with a quadratic penalty that reaches `distance_penalty` at its ends."""
    steps = np.arange(-probes.search_radius, probes.search_radius + 1)
    scores = detector(probes)
    penalized_scores = scores - np.float32(distance_penalty) * (steps / probes.search_radius).astype(np.float32) ** 2
    rows = np.arange(len(scores))
    best_indices = penalized_scores.argmax(axis=1)

    # The vertex of a parabola through the best score and its two neighbors gives a sub-step offset.
    inner, peak, outer = (scores[rows, np.clip(best_indices + offset, 0, len(steps) - 1)] for offset in (-1, 0, 1))
    offsets = np.clip((outer - inner) / (2 * np.maximum(2 * peak - inner - outer, 1e-6)), -0.5, 0.5)
    targets = probes.centers + ((steps[best_indices] + offsets) * probes.step_mm)[:, None] * probes.normals
    return BoundaryTargets(probes, targets, np.clip(penalized_scores[rows, best_indices], 0, 1).astype(float))

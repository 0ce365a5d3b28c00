"""Evidence from boosted boundary detectors: the local search of Sun et al., MICCAI 2010, section 2.5.

Each boundary vertex has its own detector. It is evaluated where the surface near that vertex intersects a slice, so
that the search runs along the chord's projection onto the slice, through acquired pixels.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, softmax

from heartfit.geometry.arrays import dot
from heartfit.geometry.mesh import build_adjacency_matrix
from heartfit.learning.boosting import StumpEnsemble
from heartfit.learning.texture import TextureFeatures
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.probes import BoundaryTargets, Probes, build_targets, sample_probes

CANDIDATE_COUNT = 17
NEIGHBOR_RADIUS_MM = 6.0
# A posterior with this standard deviation halves a target's confidence.
POSTERIOR_DEVIATION_MM = 1.5
# A candidate at the search radius needs log odds higher by this amount than one on the current boundary.
DISTANCE_COST = 1.5


@dataclass(frozen=True, eq=False)
class Chords:
    """The search lines through N probes.

    Attributes:
        probes: The points on the boundary.
        detector_indices: (N,) the boundary vertex whose detector each probe uses.
        signs: (N,) 1 where the probe's direction points out of the wall, and otherwise -1.
    """

    probes: Probes
    detector_indices: np.ndarray
    signs: np.ndarray

    @property
    def axes(self) -> np.ndarray:
        """(N, 2) in-plane unit vectors that point out of the wall."""
        return self.signs[:, None] * self.probes.directions

    def compute_points(self, offsets_mm: np.ndarray) -> np.ndarray:
        """Return (N, M, 2) points at (M,) or (N, M) offsets along the probes' directions."""
        return self.probes.points[:, None] + offsets_mm[..., None] * self.probes.directions[:, None]


def sample_chords(
    atoms: Atoms, shifts: np.ndarray, slice_positions_mm: np.ndarray, label: int, slice_indices: np.ndarray
) -> Chords:
    """Sample chords on the shell `label`. The other arguments are those of `sample_probes`.

    The strip between the RV wall and the LV wall is omitted, because it lies inside muscle and has no visible edge.
    """
    probes = sample_probes(atoms.get_shell(label), shifts, slice_positions_mm, slice_indices)
    is_on_one_surface = np.ptp(atoms.skeleton.boundary_surfaces[probes.vertex_indices], axis=1) == 0
    probes = probes[is_on_one_surface]
    nearest_corners = probes.barycentric_weights.argmax(axis=1)
    nearest_vertices = probes.vertex_indices[np.arange(len(nearest_corners)), nearest_corners]
    signs = np.where(dot(probes.normals, atoms.normals[nearest_vertices]) > 0, 1, -1)
    return Chords(probes, nearest_vertices, signs)


def sample_observed_chords(fit: MedialFit, label: int) -> Chords:
    """Sample chords in every observed slice of a fit's shell `label`."""
    extent = fit.extent
    return sample_chords(fit.atoms, fit.shifts, extent.slice_positions_mm, label, extent.get_observed_slices(label))


@dataclass(frozen=True, eq=False)
class DetectorEvidence:
    """`Evidence` from the posterior mean of the boundary's position along each chord.

    Attributes:
        texture: The features of one frame.
        detectors: One classifier per boundary vertex.
        extent: The slices to search.
    """

    texture: TextureFeatures
    detectors: StumpEnsemble
    extent: SliceExtent

    def __call__(self, atoms: Atoms, shifts: np.ndarray, search_radius_mm: float) -> list[BoundaryTargets]:
        extent = self.extent
        offsets_mm = np.linspace(-search_radius_mm, search_radius_mm, CANDIDATE_COUNT)
        target_groups = []
        for label in extent.first_slices:
            chords = sample_chords(atoms, shifts, extent.slice_positions_mm, label, extent.get_observed_slices(label))
            log_odds = self.compute_log_odds(chords, offsets_mm)
            posterior = softmax(log_odds - DISTANCE_COST * (offsets_mm / search_radius_mm) ** 2, axis=1)
            means_mm = posterior @ offsets_mm
            variances_mm2 = posterior @ offsets_mm**2 - means_mm**2
            certainties = expit(log_odds.max(axis=1)) / (1 + variances_mm2 / POSTERIOR_DEVIATION_MM**2)
            areas_mm2 = certainties * chords.probes.lengths_mm * extent.slice_spacing_mm
            target_groups.append(build_targets(label, chords.probes, extent.slice_positions_mm, means_mm, areas_mm2))
        return target_groups

    def compute_log_odds(self, chords: Chords, offsets_mm: np.ndarray) -> np.ndarray:
        """Return the (chords, offsets) log odds of the boundary, averaged over neighbors along the contour."""
        probes = chords.probes
        detectors = self.detectors[chords.detector_indices]
        points = chords.compute_points(offsets_mm)
        features = self.texture.compute_features(probes.slice_indices, points, chords.axes, detectors.features)
        log_odds = detectors.predict_log_odds(features)
        # The extra coordinates restrict neighbors to the same slice and a similar direction.
        coordinates = np.column_stack(
            [2 * NEIGHBOR_RADIUS_MM * probes.slice_indices, probes.points, NEIGHBOR_RADIUS_MM * probes.directions]
        )
        pairs = KDTree(coordinates).query_pairs(NEIGHBOR_RADIUS_MM, output_type="ndarray")
        adjacency = build_adjacency_matrix(pairs, len(coordinates))
        return (log_odds + adjacency @ log_odds) / (1 + adjacency.sum(axis=1))[:, None]

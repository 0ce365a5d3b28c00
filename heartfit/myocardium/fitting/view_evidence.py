"""The likelihood of contours in long-axis views, which show the wall between the slices and beyond them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from heartfit.geometry.arrays import dot
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.solver import EnergyTerm, Residuals
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.myocardium.fitting.outlines import DIRECTION_SCALE_MM
from heartfit.myocardium.fitting.probes import AREA_PER_UNIT_WEIGHT_MM2
from heartfit.structures import LV_WALL

# The width of the strip of surface that a view's contour represents: the arc between two of three views.
STRIP_WIDTH_MM = 20.0
# A view is shifted through its plane by an unknown distance, so a slice overrules it within about this distance.
SLICE_INFLUENCE_MM = 6.0
# A contour that is farther from the model than this, and than the search radius, loses weight.
MIN_OUTLIER_DISTANCE_MM = 3.0


@dataclass(frozen=True, eq=False)
class ViewContours:
    """N points on one shell's contours in all views, in heart coordinates.

    Attributes:
        points: (N, 3) in mm, corrected for the views' breath-hold shifts.
        directions: (N, 3) outward unit normals within each view's plane.
        lengths_mm: (N,) the length of contour that each point represents.
    """

    points: np.ndarray
    directions: np.ndarray
    lengths_mm: np.ndarray


@dataclass(frozen=True, eq=False)
class ViewEvidence:
    """What the long-axis views show at the phase of one frame.

    Attributes:
        contours: By shell label.
        mitral_depth_mm: The mean z of the mitral hinges.
        apex_depths_mm: z of the tip of each of the LV's shells.
    """

    contours: Mapping[int, ViewContours]
    mitral_depth_mm: float
    apex_depths_mm: Mapping[int, float]

    def build_term(self, initial_atoms: Atoms, extent: SliceExtent, search_radius_mm: float) -> EnergyTerm:
        """Build the weighted sum of squared distances from the contours to the nearest vertices' tangent planes."""
        outlier_distance_mm = max(search_radius_mm, MIN_OUTLIER_DISTANCE_MM)
        matches = [self._match_shell(label, initial_atoms, extent, outlier_distance_mm) for label in self.contours]
        vertices, points, scaled_normals = map(np.concatenate, zip(*matches, strict=True))

        def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
            return Residuals(
                dot(atoms.boundary[vertices] - points, scaled_normals),
                lambda: atoms.compute_boundary_jacobian(vertices[:, None], scaled_normals[:, None]),
            )

        return compute_residuals

    def _match_shell(
        self, label: int, atoms: Atoms, extent: SliceExtent, outlier_distance_mm: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (N,) vertices, their (N, 3) mean contour points, and their normals times the root of their weights."""
        contours = self.contours[label]
        is_below_rim = contours.points[:, 2] > extent.rim_depth
        points, directions = contours.points[is_below_rim], contours.directions[is_below_rim]
        shell_vertices = atoms.skeleton.shell_vertices[label]
        # The normals of `atoms` point out of the wall, and therefore into a cavity.
        normals = atoms.normals[shell_vertices] * (1 if label == LV_WALL.label else -1)
        tree = KDTree(np.hstack([atoms.boundary[shell_vertices], DIRECTION_SCALE_MM * normals]), balanced_tree=False)
        _, nearest = tree.query(np.hstack([points, DIRECTION_SCALE_MM * directions]))
        vertices, normals = shell_vertices[nearest], normals[nearest]

        gaps = points - atoms.boundary[vertices]
        slice_positions_mm = extent.slice_positions_mm[extent.get_observed_slices(label)]
        slice_distances_mm = np.abs(points[:, 2:] - slice_positions_mm).min(axis=1, initial=np.inf)
        weights = contours.lengths_mm[is_below_rim] * STRIP_WIDTH_MM / AREA_PER_UNIT_WEIGHT_MM2
        weights *= 1 - np.exp(-((slice_distances_mm / SLICE_INFLUENCE_MM) ** 2))
        weights *= np.maximum(dot(normals, directions), 0) / (1 + dot(gaps, gaps) / outlier_distance_mm**2)

        # The points of one vertex share its normal, so their weighted mean gives the same gradient with fewer rows.
        _, first_indices, groups = np.unique(vertices, return_index=True, return_inverse=True)
        total_weights = np.bincount(groups, weights) + np.finfo(float).tiny
        mean_points = np.column_stack([np.bincount(groups, weights * values) / total_weights for values in points.T])
        return vertices[first_indices], mean_points, np.sqrt(total_weights)[:, None] * normals[first_indices]

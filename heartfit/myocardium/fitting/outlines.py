"""Evidence from class maps, which are a label map or a network's probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.heart_coordinates import SamplingGrid2D
from heartfit.geometry.mesh import Mesh
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.myocardium.fitting.probes import AREA_PER_UNIT_WEIGHT_MM2, BoundaryTargets, build_targets, sample_probes

# Matching two points with opposite normals costs as much as twice this distance.
DIRECTION_SCALE_MM = 4.0
# The cost of matching points of adjacent slices.
SLICE_SCALE_MM = 1000.0
# The relative weight of an outline in a slice that the shell does not intersect.
UNCOVERED_SLICE_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class Outline:
    """N points on the contours of one shell.

    Attributes:
        slice_indices: (N,) the slice of each, indexed from the base.
        points: (N, 2) x and y in mm.
        directions: (N, 2) outward unit normals.
        spacing_mm: The length of contour that each point represents.
        tree: Indexes the points by slice, position and direction.
    """

    slice_indices: np.ndarray
    points: np.ndarray
    directions: np.ndarray
    spacing_mm: float
    tree: KDTree


def trace_outline(probabilities: np.ndarray, window: SamplingGrid2D) -> Outline:
    """Find where (slices, rows, columns) `probabilities` on `window` cross 0.5 between adjacent pixel centers."""
    levels = probabilities - 0.5
    is_inside = levels > 0
    slice_groups, point_groups, direction_groups = [], [], []
    for row_step, column_step in ((1, 0), (0, 1)):
        row_count = levels.shape[1] - row_step
        column_count = levels.shape[2] - column_step
        is_crossing = is_inside[:, :row_count, :column_count] != is_inside[:, row_step:, column_step:]
        slices, rows, columns = np.unravel_index(np.flatnonzero(is_crossing), is_crossing.shape)
        start = (slices, rows, columns)
        end = (slices, rows + row_step, columns + column_step)
        fractions = (levels[start] / (levels[start] - levels[end]))[:, None]
        pixels = np.column_stack([columns, rows]) + fractions * [column_step, row_step]
        slice_groups.append(slices)
        point_groups.append(window.origin_mm + window.pixel_mm * pixels)
        gradients = (1 - fractions) * _sample_gradients(levels, *start) + fractions * _sample_gradients(levels, *end)
        direction_groups.append(-normalize_vectors(gradients))
    slice_indices = np.concatenate(slice_groups)
    points = np.vstack(point_groups)
    directions = np.vstack(direction_groups)
    # A smooth contour crosses 4 / pi grid lines per pixel of its length.
    spacing_mm = np.pi / 4 * window.pixel_mm
    tree = KDTree(_build_match_coordinates(slice_indices, points, directions))
    return Outline(slice_indices, points, directions, spacing_mm, tree)


@dataclass(frozen=True, eq=False)
class OutlineEvidence:
    """`Evidence` from closest points in both directions: from the model to the outlines, and back.

    Attributes:
        outlines: By shell label.
        extent: The slices that the shells cover.
    """

    outlines: dict[int, Outline]
    extent: SliceExtent

    def __call__(self, atoms: Atoms, shifts: np.ndarray, search_radius_mm: float) -> list[BoundaryTargets]:
        target_groups = []
        for label in self.outlines:
            target_groups += self._match_shell(label, atoms.get_shell(label), shifts, search_radius_mm)
        return target_groups

    def _match_shell(
        self, label: int, shell: Mesh, shifts: np.ndarray, search_radius_mm: float
    ) -> list[BoundaryTargets]:
        outline = self.outlines[label]
        extent = self.extent
        probes = sample_probes(shell, shifts, extent.slice_positions_mm, np.unique(outline.slice_indices))
        directions = probes.directions
        probe_coordinates = _build_match_coordinates(probes.slice_indices, probes.points, directions)
        is_covered = np.isin(outline.slice_indices, probes.slice_indices)

        # The pairs are each probe with its nearest outline point, then each outline point with its nearest probe.
        nearest_probes = KDTree(probe_coordinates, balanced_tree=False).query(outline.tree.data[is_covered])[1]
        nearest_points = outline.tree.query(probe_coordinates)[1]
        probe_indices = np.concatenate([np.arange(len(probe_coordinates)), nearest_probes])
        point_indices = np.concatenate([nearest_points, np.flatnonzero(is_covered)])
        lengths_mm = np.concatenate([probes.lengths_mm, np.full(is_covered.sum(), outline.spacing_mm)])
        gaps = outline.points[point_indices] - probes.points[probe_indices]
        weights = lengths_mm * extent.slice_spacing_mm / 2 / np.sqrt(1 + dot(gaps, gaps) / search_radius_mm**2)
        areas_mm2 = np.bincount(probe_indices, weights) + np.finfo(float).tiny
        offsets_mm = np.bincount(probe_indices, weights * dot(gaps, directions[probe_indices])) / areas_mm2

        target_groups = [build_targets(label, probes, extent.slice_positions_mm, offsets_mm, areas_mm2)]
        if not is_covered.all():
            target_groups.append(self._match_uncovered_slices(label, ~is_covered, shell, shifts))
        return target_groups

    def _match_uncovered_slices(
        self, label: int, is_uncovered: np.ndarray, shell: Mesh, shifts: np.ndarray
    ) -> BoundaryTargets:
        """Attract the nearest vertices of a shell to the outline points in slices that it does not intersect yet."""
        outline = self.outlines[label]
        slice_indices = outline.slice_indices[is_uncovered]
        target_points = np.column_stack([outline.points[is_uncovered], self.extent.slice_positions_mm[slice_indices]])
        unshifted_points = target_points - np.pad(shifts[slice_indices], ((0, 0), (0, 1)))
        vertices = np.unique(shell.triangles)
        nearest_vertices = vertices[KDTree(shell.points[vertices]).query(unshifted_points)[1]]
        normals = normalize_vectors(unshifted_points - shell.points[nearest_vertices])
        weight = UNCOVERED_SLICE_WEIGHT * outline.spacing_mm * self.extent.slice_spacing_mm / AREA_PER_UNIT_WEIGHT_MM2
        vertex_indices = nearest_vertices[:, None].repeat(3, axis=1)
        return BoundaryTargets(
            label=label,
            slice_indices=slice_indices,
            vertex_indices=vertex_indices,
            barycentric_weights=np.full(vertex_indices.shape, 1 / 3),
            normals=normals,
            plane_offsets=dot(target_points, normals),
            confidence=np.full(len(target_points), weight),
        )


def _sample_gradients(values: np.ndarray, slices: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the (N, 2) differences along x and y at N pixels of `values`: central, and one-sided at the edges."""
    top, bottom = np.maximum(rows - 1, 0), np.minimum(rows + 1, values.shape[1] - 1)
    left, right = np.maximum(columns - 1, 0), np.minimum(columns + 1, values.shape[2] - 1)
    return np.column_stack(
        [
            (values[slices, rows, right] - values[slices, rows, left]) / (right - left),
            (values[slices, bottom, columns] - values[slices, top, columns]) / (bottom - top),
        ]
    )


def _build_match_coordinates(slice_indices: np.ndarray, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return (N, 5) coordinates whose Euclidean distance is the cost of matching two points."""
    return np.column_stack([SLICE_SCALE_MM * slice_indices, points, DIRECTION_SCALE_MM * directions])

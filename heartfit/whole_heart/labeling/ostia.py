"""Finds the tubular branches of a chamber, and the plane in which each one opens into it.

Least-cost paths from the chamber's center follow the centerlines of its branches. An ostium is the section at which a
branch starts to widen quickly toward the chamber. Lengths are in voxels of `VOXEL_MM` in an adult.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from heartfit.geometry.arrays import build_ray_directions, normalize_vectors
from heartfit.geometry.morphology import compute_distances
from heartfit.geometry.path_tree import PathTree

VOXEL_MM = 1.4
MAX_CHAMBER_DEPTH_VOXELS = 22
MAX_BRANCH_DEPTH_VOXELS = 11
# Fractions of the radius of the largest inscribed ball: the depth of the paths' sources, and the radius of the opening
# that gives the chamber's body.
SOURCE_DEPTH_FRACTION = 0.9
BODY_RADIUS_FRACTION = 0.65
BODY_MARGIN_VOXELS = 1.5
# A path's cost per voxel is its distance from the wall to this power.
DEPTH_EXPONENT = -3.0
# Paths avoid a ridge strength above 1, as if it had this depth, and sections end at `WALL_RIDGE_STRENGTH`.
RIDGE_DEPTH_VOXELS = 0.8
WALL_RIDGE_STRENGTH = 2.0
# A branch's centerline is traced, and its position is taken, within this distance of the body.
TRACED_LENGTH_VOXELS = 20
MIN_BRANCH_VOXEL_COUNT = 60
CENTERLINE_SIGMA_VOXELS = 2.0
# How far inside and outside the body an ostium may lie.
MAX_OSTIUM_INSET_VOXELS = 3
MAX_OSTIUM_OFFSET_VOXELS = 4
OSTIUM_DIAMETER_RANGE_VOXELS = (4, 23)
TILT_ANGLES_DEGREES = (15, 30, 45)
TILT_DIRECTION_COUNT = 8
RAY_COUNT = 16
RAY_LENGTH_VOXELS = 20
RIM_MARGIN_VOXELS = 2.0
# A shorter protrusion may be a part of the adjacent branch's wall.
MIN_NEIGHBOR_LENGTH_VOXELS = 18
# A path has passed a neck where its depth exceeds the smallest one so far by this factor and one voxel.
NECK_WIDENING_FACTOR = 1.3


@dataclass(frozen=True, eq=False)
class Ostium:
    """A planar section, in voxel indices.

    Attributes:
        center: (3,) the point of the centerline.
        normal: (3,) unit vector away from the chamber.
        spokes: (RAY_COUNT, 3) vectors from the center to the wall.
    """

    center: np.ndarray
    normal: np.ndarray
    spokes: np.ndarray

    def is_within_rim(self, indices: np.ndarray) -> np.ndarray:
        """Return whether the projections of the points (N, 3) onto the plane lie within the rim and its margin."""
        projections = (indices - self.center) @ normalize_vectors(self.spokes).T
        radii = np.linalg.norm(self.spokes, axis=1)
        return projections.max(axis=1) <= radii[projections.argmax(axis=1)] + RIM_MARGIN_VOXELS


@dataclass(frozen=True, eq=False)
class Protrusion:
    """The nodes of a `BranchTree` whose paths leave the chamber's body at the same voxel.

    Attributes:
        nodes: Those within `TRACED_LENGTH_VOXELS` of the body.
        centroid: (3,) their mean voxel index.
    """

    nodes: np.ndarray
    centroid: np.ndarray


@dataclass(frozen=True, eq=False)
class Branch:
    """The nodes of a `BranchTree` beyond an ostium.

    Attributes:
        nodes: (N,) node numbers.
        distances: (N,) the length of each node's path from the ostium.
        is_beyond_neck: (N,) whether that path has widened again after a constriction, as into an adjacent vessel.
    """

    ostium: Ostium
    nodes: np.ndarray
    distances: np.ndarray
    is_beyond_neck: np.ndarray


@dataclass(frozen=True, eq=False)
class BranchTree:
    """The paths from a chamber's center to each of the N voxels of its lumen.

    Attributes:
        section_mask: The voxels through which a section may extend.
        depths: (N,) the distance from the wall.
        body_distances: (N,) the signed distance from the chamber's body, up to its margin.
        path_lengths: (N,) the length of each path.
        outside_lengths: (N,) the part of that length outside the body.
    """

    paths: PathTree
    section_mask: np.ndarray
    depths: np.ndarray
    body_distances: np.ndarray
    path_lengths: np.ndarray
    outside_lengths: np.ndarray

    @classmethod
    def from_masks(
        cls, lumen_mask: np.ndarray, chamber_mask: np.ndarray, outlet_mask: np.ndarray, ridge_strengths: np.ndarray
    ) -> Self:
        """Build the tree.

        Args:
            lumen_mask: The blood of the chamber and of its branches.
            chamber_mask: A non-empty part of it, which has the chamber's body.
            outlet_mask: The blood beyond the chamber's valve, whose boundary with the lumen is not a wall.
            ridge_strengths: The evidence for a thin wall within the lumen, where 1 is the limit of the noise.
        """
        chamber_depths = compute_distances(~(chamber_mask | outlet_mask), MAX_CHAMBER_DEPTH_VOXELS) * chamber_mask
        max_depth = float(chamber_depths.max())
        body_radius = BODY_RADIUS_FRACTION * max_depth
        limit_voxels = int(body_radius + BODY_MARGIN_VOXELS) + 1
        body_distances = compute_distances(chamber_depths >= body_radius, limit_voxels) - body_radius
        ridge_strengths = ridge_strengths * (body_distances > -BODY_MARGIN_VOXELS)
        section_mask = lumen_mask & (ridge_strengths < WALL_RIDGE_STRENGTH) | outlet_mask
        path_mask = lumen_mask & (ridge_strengths < 1) | outlet_mask
        path_depths = np.maximum(compute_distances(~path_mask, MAX_BRANCH_DEPTH_VOXELS)[lumen_mask], RIDGE_DEPTH_VOXELS)
        is_source = chamber_depths[lumen_mask] >= SOURCE_DEPTH_FRACTION * max_depth
        paths = PathTree.from_costs(lumen_mask, path_depths**DEPTH_EXPONENT, is_source)
        step_lengths = paths.compute_step_lengths()
        return cls(
            paths=paths,
            section_mask=section_mask,
            depths=compute_distances(~section_mask, MAX_BRANCH_DEPTH_VOXELS)[lumen_mask],
            body_distances=body_distances[lumen_mask],
            path_lengths=paths.accumulate(step_lengths),
            outside_lengths=paths.accumulate(step_lengths * (body_distances[lumen_mask] > BODY_MARGIN_VOXELS)),
        )

    def find_protrusions(self) -> list[Protrusion]:
        """Return the protrusions with at least `MIN_BRANCH_VOXEL_COUNT` voxels, largest first."""
        is_outside = self.outside_lengths > 0
        nodes = np.flatnonzero(is_outside & (self.outside_lengths < TRACED_LENGTH_VOXELS))
        exits = self.paths.find_ancestors(is_outside & ~is_outside[self.paths.parents])[nodes]
        groups = [nodes[exits == node] for node in np.flatnonzero(np.bincount(exits) >= MIN_BRANCH_VOXEL_COUNT)]
        groups.sort(key=len, reverse=True)
        return [Protrusion(group, self.paths.indices[group].mean(axis=0)) for group in groups]

    def cut_branch(
        self, protrusion: Protrusion, neighbors: Sequence[Protrusion], is_free: np.ndarray, flare_slope: float
    ) -> Branch | None:
        """Find the ostium on a protrusion's centerline, and the nodes beyond it.

        Args:
            neighbors: Protrusions that belong to another structure. A section ends at them, as at a wall.
            is_free: (N,) the nodes that no other branch has.
            flare_slope: The ostium minimizes the diameter plus this multiple of the distance along the centerline.

        Returns:
            None if no section on the centerline has a diameter within `OSTIUM_DIAMETER_RANGE_VOXELS`.
        """
        is_neighbor = np.zeros(len(is_free), bool)
        for neighbor in neighbors:
            is_neighbor[neighbor.nodes] = self.outside_lengths[neighbor.nodes].max() > MIN_NEIGHBOR_LENGTH_VOXELS
        section_mask = self.section_mask.copy()
        section_mask[tuple(self.paths.indices[is_neighbor].T)] = False
        nodes = protrusion.nodes
        path = self.paths.trace_path(nodes[np.argmax(self.outside_lengths[nodes] * self.depths[nodes])])
        is_candidate = self.body_distances[path] > -MAX_OSTIUM_INSET_VOXELS
        is_candidate &= self.outside_lengths[path] <= MAX_OSTIUM_OFFSET_VOXELS
        ostium = _find_ostium(section_mask, self.paths.indices[path], is_candidate, flare_slope)
        if ostium is None:
            return None

        # A node is beyond the ostium if its path's last crossing of that section is outward.
        is_above = (self.paths.indices - ostium.center) @ ostium.normal > 0
        is_crossing = is_above != is_above[self.paths.parents]
        is_crossing[is_crossing] = ostium.is_within_rim(self.paths.indices[is_crossing])
        crossings = self.paths.find_ancestors(is_crossing | is_neighbor)
        nodes = np.flatnonzero((is_crossing & is_above & ~is_neighbor)[crossings] & is_free)
        subtree, depths = self.paths.select_nodes(nodes), self.depths[nodes]
        is_widened = depths > NECK_WIDENING_FACTOR * subtree.accumulate(depths, np.minimum) + 1
        distances = self.path_lengths[nodes] - self.path_lengths[crossings[nodes]]
        return Branch(ostium, nodes, distances, subtree.accumulate(is_widened, np.logical_or))


def _find_ostium(mask: np.ndarray, path: np.ndarray, is_candidate: np.ndarray, flare_slope: float) -> Ostium | None:
    """Search the candidates among the (N, 3) points of a path, in planes tilted from its normal sections."""
    if len(path) < 2 or not is_candidate.any():
        return None
    centerline = ndimage.gaussian_filter1d(path.astype(float), CENTERLINE_SIGMA_VOXELS, axis=0, mode="nearest")
    velocities = np.gradient(centerline, axis=0)
    arc_lengths = np.linalg.norm(velocities, axis=1).cumsum()[is_candidate]
    centers = centerline[is_candidate]
    tangents = normalize_vectors(velocities[is_candidate])[:, None]
    sideways = build_ray_directions(tangents[:, 0], TILT_DIRECTION_COUNT)
    tilted = [np.cos(tilt) * tangents + np.sin(tilt) * sideways for tilt in np.radians(TILT_ANGLES_DEGREES)]
    normals = np.hstack([tangents, *tilted])
    rays = build_ray_directions(normals, RAY_COUNT)
    radii = _cast_rays(mask, centers[:, None, None], rays)
    diameters = 2 * np.sqrt(np.mean(radii**2, axis=-1))
    min_diameter, max_diameter = OSTIUM_DIAMETER_RANGE_VOXELS
    is_valid = (diameters >= min_diameter) & (diameters <= max_diameter)
    if not is_valid.any():
        return None
    costs = np.where(is_valid, diameters + flare_slope * arc_lengths[:, None], np.inf)
    best = np.unravel_index(costs.argmin(), costs.shape)
    return Ostium(centers[best[0]], normals[best], radii[best][:, None] * rays[best])


def _cast_rays(mask: np.ndarray, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the distance (...) at which each ray (..., 3) first leaves the mask."""
    steps = np.arange(1, RAY_LENGTH_VOXELS + 1, dtype=np.float32)
    origins, directions = (origins + 0.5).astype(np.float32), directions.astype(np.float32)
    indices = [(origins[..., axis, None] + directions[..., axis, None] * steps).astype(int) for axis in range(3)]
    is_inside = mask.take(np.ravel_multi_index(indices, mask.shape, mode="clip"))
    is_inside[..., -1] = False
    return is_inside.argmin(axis=-1) + 0.5

"""Finds the free ends of a vessel, as the prominent maxima of the geodesic distance from its inlet."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.morphology import compute_distances, filter_cube, select_connected_voxels
from heartfit.geometry.path_tree import PathTree

# A side branch counts if it is at least this long. A shorter one is a bulge of the wall.
MIN_BRANCH_LENGTH_MM = 12.0
MIN_VESSEL_LENGTH_MM = 3.0
MAX_RADIUS_VOXELS = 11
# The cut lies this many radii before the tip, where a rounded or oblique end has its full width.
CUT_DEPTH_RADII = 1.0
MIN_CUT_DEPTH_MM = 3.0
BAND_VOXELS = 2.5
MAX_DETOUR_RADII = 1.3


@dataclass(frozen=True, eq=False)
class VesselEnd:
    """A plane across a vessel, near one of its tips.

    Attributes:
        center: (3,) LPS point on the vessel's axis.
        normal: (3,) unit vector toward the tip.
        points: (N, 3) LPS centers of the vessel's voxels from a little before the plane to the tip.
    """

    center: np.ndarray
    normal: np.ndarray
    points: np.ndarray


def find_vessel_ends(mask: np.ndarray, inlet_mask: np.ndarray, grid: Grid) -> list[VesselEnd]:
    """Return the ends of each connected vessel of `mask`, on cubic voxels. One without an inlet has at least two."""
    depths_mm = compute_distances(~np.pad(mask, 1), MAX_RADIUS_VOXELS)[1:-1, 1:-1, 1:-1] * grid.spacing[0]
    components, _ = ndimage.label(mask)
    ends = []
    for index, box in enumerate(ndimage.find_objects(components), start=1):
        vessel_mask = components[box] == index
        vessel_grid = Grid(vessel_mask.shape, grid.to_world(np.array([extent.start for extent in box])), grid.steps)
        is_inlet = inlet_mask[box][vessel_mask]
        if is_inlet.any():
            distances_mm = _compute_geodesic_distances(vessel_mask, is_inlet, vessel_grid)
        else:
            # The voxel that is farthest from any other lies at an end, which then serves as the inlet.
            nodes = np.arange(len(is_inlet))
            reverse_mm = _compute_geodesic_distances(
                vessel_mask, nodes == depths_mm[box][vessel_mask].argmax(), vessel_grid
            )
            ends += _find_tips(reverse_mm, depths_mm[box], vessel_grid)[:1]
            distances_mm = _compute_geodesic_distances(
                vessel_mask, nodes == reverse_mm[vessel_mask].argmax(), vessel_grid
            )
        ends += _find_tips(distances_mm, depths_mm[box], vessel_grid)
    return ends


def _compute_geodesic_distances(mask: np.ndarray, is_source: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the distances in mm within `mask` from some of its (N,) voxels, and 0 outside it."""
    tree = PathTree.from_costs(mask, np.ones(len(is_source)), is_source)
    distances_mm = np.zeros(mask.shape)
    distances_mm[mask] = tree.accumulate(tree.compute_step_lengths()) * grid.spacing[0]
    return distances_mm


def _find_tips(distances_mm: np.ndarray, depths_mm: np.ndarray, grid: Grid) -> list[VesselEnd]:
    """Return an end for each prominent maximum of one vessel's distances, farthest first."""
    band_mm = BAND_VOXELS * grid.spacing[0]
    is_candidate = (distances_mm == filter_cube(distances_mm, 2)) & (distances_mm >= MIN_VESSEL_LENGTH_MM)
    ends = []
    is_visited = np.zeros(distances_mm.shape, bool)
    for index in np.argwhere(is_candidate)[np.argsort(-distances_mm[is_candidate], kind="stable")]:
        if is_visited[*index]:
            continue
        length_mm = distances_mm[*index]
        seed_mask = np.zeros(distances_mm.shape, bool)
        seed_mask[*index] = True
        tip_mask = select_connected_voxels(distances_mm > max(length_mm - MIN_BRANCH_LENGTH_MM, 0), seed_mask)
        is_prominent = not (tip_mask & is_visited).any()
        is_visited |= tip_mask
        if not is_prominent:
            continue
        radius_mm = depths_mm[tip_mask].max()
        cut_depth_mm = max(CUT_DEPTH_RADII * radius_mm, MIN_CUT_DEPTH_MM)
        cut_mm = length_mm - min(cut_depth_mm, length_mm / 2)
        end_mask = select_connected_voxels(distances_mm > max(cut_mm - 2 * band_mm, 0), seed_mask)
        points, distances = grid.to_world(np.argwhere(end_mask)), distances_mm[end_mask]
        # Beyond a nearby bifurcation, the other branch is about as far from the inlet, but far from this tip.
        detours_mm = np.linalg.norm(points - grid.to_world(index), axis=1) - (length_mm - distances)
        is_same_branch = detours_mm < MAX_DETOUR_RADII * radius_mm + band_mm
        points, distances = points[is_same_branch], distances[is_same_branch]
        is_in_band = np.abs(distances - cut_mm) <= band_mm
        center = points[is_in_band].mean(axis=0)
        gradient = np.linalg.lstsq(points - points.mean(axis=0), distances - distances.mean(), rcond=None)[0]
        ends.append(VesselEnd(center, normalize_vectors(gradient), points))
    return ends

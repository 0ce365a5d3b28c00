"""Annuli and ostia: the rims of the voxel faces that two labels share, projected onto their planes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.contour import CONTOUR_ANGLES, build_plane_axes, build_radial_directions, smooth_radii
from heartfit.geometry.grid import compute_bounding_box, crop_grid
from heartfit.image.volume import Volume
from heartfit.measurement.lumen import RAY_STEP_MM, cast_rays
from heartfit.measurement.outline import Outline, OutlineOrReason

HARMONIC_COUNT = 4
MIN_FACE_COUNT = 12
# A face needs both of its voxels inside the lumen, so an oblique patch ends short of the wall, and rays give the rim.
# They overshoot a waist between two slices, however. There the rim is a weighted mean of both.
WAIST_RAY_WEIGHT = 2 / 3
# The root mean square distance of the faces from their plane, relative to the radius of a disk of their area.
MAX_RELATIVE_DEPTH = 0.35
# The shortest radius relative to the longest. Below it, the interface is a crescent, or two orifices that touch.
MIN_RADIUS_RATIO = 0.35
# With less of its rim at the wall, an ostium is a boundary that runs through the blood.
MIN_WALL_FRACTION = 0.5
SPLIT_ITERATION_COUNT = 8


@dataclass(frozen=True, eq=False)
class Interface:
    """A connected patch of N voxel faces between two labels.

    Attributes:
        label_values: The labels on both sides.
        points: (N, 3) centers of the faces, in LPS mm.
        vector_areas: (N, 3) normals toward the second label, whose lengths are the faces' areas in mm².
    """

    label_values: tuple[int, int]
    points: np.ndarray
    vector_areas: np.ndarray

    @property
    def area_mm2(self) -> float:
        """The area of the patch's largest projection. It depends on the rim alone, so the staircase adds nothing."""
        return float(np.linalg.norm(self.vector_areas.sum(axis=0)))

    @property
    def normal(self) -> np.ndarray:
        """(3,) unit direction of that projection."""
        return normalize_vectors(self.vector_areas.sum(axis=0))

    @property
    def center(self) -> np.ndarray:
        """(3,) centroid of the faces, weighted by their projected areas."""
        return np.average(self.points, axis=0, weights=self.vector_areas @ self.normal)


def crop_to_label(labels: Volume, label: int) -> Volume | None:
    """Return the bounding box of one label with its neighboring voxels, or None if the label is absent."""
    box = compute_bounding_box(labels.values == label, 1)
    return Volume(labels.values[box], crop_grid(labels.grid, box)) if box else None


def find_interfaces(labels: Volume, first_label: int, second_label: int) -> list[Interface]:
    """Return the patches in which two labels touch, largest first. Those of only a few faces are left out."""
    is_first, is_second = labels.values == first_label, labels.values == second_label
    grid = labels.grid
    face_indices, second_indices, vector_areas = [], [], []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        lower, upper = ((*[slice(None)] * axis, extent) for extent in (slice(None, -1), slice(1, None)))
        vector_area = grid.steps[axis] * grid.spacing.prod() / grid.spacing[axis] ** 2
        for sign, mask in ((1, is_first[lower] & is_second[upper]), (-1, is_second[lower] & is_first[upper])):
            indices = np.transpose(np.unravel_index(np.flatnonzero(mask), mask.shape))
            face_indices.append(indices + step / 2)
            second_indices.append(indices + step * max(sign, 0))
            vector_areas.append(np.tile(sign * vector_area, (len(indices), 1)))
    points = grid.to_world(np.vstack(face_indices))
    if not len(points):
        return []
    patch_ids = _label_connected_voxels(np.vstack(second_indices))
    interfaces = [
        Interface((first_label, second_label), points[patch_ids == index], np.vstack(vector_areas)[patch_ids == index])
        for index in np.flatnonzero(np.bincount(patch_ids) >= MIN_FACE_COUNT)
    ]
    # An island of one label within the other has no rim, and so no area.
    min_area_mm2 = grid.spacing.min() ** 2
    return sorted((patch for patch in interfaces if patch.area_mm2 > min_area_mm2), key=lambda patch: -patch.area_mm2)


def trace_rim(labels: Volume, interface: Interface, *, is_waist: bool) -> OutlineOrReason:
    """Return the outline of an interface in its plane, or why it has none.

    Args:
        labels: A contiguous label map, whose edges count as those of the field of view.
        interface: One of its interfaces.
        is_waist: Whether the lumen widens on both sides, as at a valve.
    """
    center, normal = interface.center, interface.normal
    plane_axes = build_plane_axes(normal)
    directions = build_radial_directions(plane_axes)
    radii_mm = _compute_projected_radii(interface, plane_axes)

    # The plane's position is known to half a voxel, so a waist lies in the narrowest of three planes.
    half_voxel_mm = np.abs(labels.grid.steps @ normal).max() / 2
    origins = center + np.outer([0, -half_voxel_mm, half_voxel_mm] if is_waist else [0], normal)
    hits = cast_rays(labels, interface.label_values, origins[:, None], np.tile(directions, (len(origins), 1, 1)))
    tolerances_mm = np.abs(directions @ labels.grid.steps.T).sum(axis=1) / 2 + RAY_STEP_MM
    if (~hits.is_covered & (hits.distances_mm < radii_mm + tolerances_mm)).any() or _touches_border(labels, interface):
        return UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
    # A ray that ends near the rim has found the wall. Any other has run on through one of the chambers.
    is_at_wall = np.abs(hits.distances_mm - radii_mm) < tolerances_mm
    ray_radii_mm = np.where(is_at_wall, hits.distances_mm, radii_mm)
    narrowest_radii_mm = ray_radii_mm[(ray_radii_mm**2).sum(axis=1).argmin()]
    ray_weight = WAIST_RAY_WEIGHT if is_waist else 1
    radii_mm = smooth_radii(radii_mm + ray_weight * (narrowest_radii_mm - radii_mm), HARMONIC_COUNT)

    depths_mm = (interface.points - center) @ normal
    depth_mm = np.sqrt(np.average(depths_mm**2, weights=np.linalg.norm(interface.vector_areas, axis=1)))
    is_flat = depth_mm < MAX_RELATIVE_DEPTH * np.sqrt(interface.area_mm2 / np.pi)
    is_enclosed = is_waist or is_at_wall.mean() >= MIN_WALL_FRACTION
    if not (is_flat and is_enclosed) or radii_mm.min() < MIN_RADIUS_RATIO * radii_mm.max():
        return UnmeasuredReason.IRREGULAR_OUTLINE
    return Outline(center + radii_mm[:, None] * directions, normal)


def split_interface(interface: Interface) -> list[Interface]:
    """Divide a patch into two disks that touch, at the plane through their circles' intersection.

    Returns:
        The two parts, or an empty list if one would have too few faces.
    """
    offsets = interface.points - interface.points.mean(axis=0)
    is_first = offsets @ np.linalg.eigh(offsets.T @ offsets).eigenvectors[:, -1] > 0
    for _ in range(SPLIT_ITERATION_COUNT):
        parts = [
            Interface(interface.label_values, interface.points[mask], interface.vector_areas[mask])
            for mask in (is_first, ~is_first)
        ]
        if any(len(part.points) < MIN_FACE_COUNT or not part.area_mm2 for part in parts):
            return []
        powers = [((interface.points - part.center) ** 2).sum(axis=1) - part.area_mm2 / np.pi for part in parts]
        is_first = powers[0] < powers[1]
    return parts


def _label_connected_voxels(indices: np.ndarray) -> np.ndarray:
    """Return the (N,) number of the 26-connected component of each voxel index (N, 3)."""
    local_indices = tuple((indices - indices.min(axis=0)).T)
    mask = np.zeros(np.ptp(indices, axis=0) + 1, bool)
    mask[local_indices] = True
    components, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return components[local_indices]


def _compute_projected_radii(interface: Interface, plane_axes: np.ndarray) -> np.ndarray:
    """Return the rim's radii at `CONTOUR_ANGLES`. The projected area per radian is half the squared radius."""
    x, y = plane_axes @ (interface.points - interface.center).T
    harmonics = np.arange(1, HARMONIC_COUNT + 1)[:, None]
    areas_mm2 = interface.vector_areas @ interface.normal
    coefficients = np.exp(-1j * harmonics * np.arctan2(y, x)) @ areas_mm2
    squared_radii = (areas_mm2.sum() + 2 * (coefficients @ np.exp(1j * harmonics * CONTOUR_ANGLES)).real) / np.pi
    return np.sqrt(np.maximum(squared_radii, 0))


def _touches_border(labels: Volume, interface: Interface) -> bool:
    indices = labels.grid.to_index(interface.points)
    # Face centers have whole or half indices.
    return bool(((indices < 0.25) | (indices > np.array(labels.grid.shape) - 1.25)).any())

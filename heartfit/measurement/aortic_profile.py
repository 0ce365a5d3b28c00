"""The aorta's cross sections, normal to its centerline, at even intervals from the valve on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.centerline import trace_centerline
from heartfit.geometry.contour import (
    CONTOUR_POINT_COUNT,
    build_plane_axes,
    build_radial_directions,
    smooth_radii,
)
from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.image.volume import Volume
from heartfit.measurement.lumen import RayHits, cast_rays, subsample_volume
from heartfit.measurement.orifices import Interface
from heartfit.structures import AORTA, ARCH

AORTIC_LABELS = (AORTA.label, ARCH.label)
# The centerline is traced on voxels of about this fraction of the edge of a cube with the aorta's volume.
TRACING_STEP_FRACTION = 0.045
MIN_PIECE_FRACTION = 0.05
SECTION_INTERVAL_MM = 1.0
CENTERING_INTERVAL_MM = 2.5
CENTERING_ITERATION_COUNT = 2
# The width of the window in which the centerline is taken to be straight, relative to the local radius. In a narrower
# one, the centering diverges.
AXIS_SIGMA_RADII = 0.65
INITIAL_AXIS_SIGMA_MM = 5.0
# The centerline's curvature times the radius. It reaches 1 in a giant aneurysm; far beyond, the line has a kink.
MAX_RELATIVE_CURVATURE = 1.5
INCOMPLETE_SECTION_WEIGHT = 1e-3
MIN_SECTION_COUNT = 3
# The radii and the centers' offsets are averaged along the centerline over these distances.
RADIUS_SIGMA_RADII = 0.11
OFFSET_SIGMA_RADII = 0.4
HARMONIC_COUNT = 4
# More rays than this end in the ventricle if the valve cuts the section.
MAX_VALVE_RAY_FRACTION = 0.1
# A more elongated section runs along the vessel or a branch. A saccular aneurysm must pass.
MIN_ROUNDNESS = 0.5
# A label tapers where it ends within the scan, so this length is left out, relative to the local radius.
END_MARGIN_RADII = 1.0


@dataclass(frozen=True, eq=False)
class AorticProfile:
    """N cross sections of one connected piece of the aorta, in the direction of flow.

    Attributes:
        starts_at_valve: Whether the piece starts at a ventricle.
        positions_mm: (N,) distance along the centerline from the piece's start.
        centers: (N, 3) points of the centerline, in LPS mm.
        tangents: (N, 3) its unit directions.
        contours: (N, CONTOUR_POINT_COUNT, 3) outlines of the lumen, in LPS mm.
        diameters_mm: (N,) longest diameters; NaN where the section is incomplete, oblique or not round.
        equivalent_diameters_mm: (N,) diameters of circles with the sections' areas; NaN likewise.
        min_diameters_mm: (N,) lower bounds of the longest diameters, also where those are NaN.
        labels: (N,) the label value of each section, 6 or 11.
        is_covered: (N,) False where the field of view cuts the section.
    """

    starts_at_valve: bool
    positions_mm: np.ndarray
    centers: np.ndarray
    tangents: np.ndarray
    contours: np.ndarray
    diameters_mm: np.ndarray
    equivalent_diameters_mm: np.ndarray
    min_diameters_mm: np.ndarray
    labels: np.ndarray
    is_covered: np.ndarray

    @property
    def measured_length_mm(self) -> float:
        """The length of the centerline along which the sections have diameters."""
        return float(np.diff(self.positions_mm)[np.isfinite(self.diameters_mm[1:])].sum())

    def without_sections(self, mask: np.ndarray) -> Self:
        """Return a copy in which the sections in `mask` (N,) have no diameters."""
        return replace(
            self,
            diameters_mm=np.where(mask, np.nan, self.diameters_mm),
            equivalent_diameters_mm=np.where(mask, np.nan, self.equivalent_diameters_mm),
            min_diameters_mm=np.where(mask, 0, self.min_diameters_mm),
        )


def compute_aortic_profiles(labels: Volume, valve: Interface | None, superior: np.ndarray) -> list[AorticProfile]:
    """Return a profile for each piece of labels 6 and 11, with the ascending aorta's first.

    A scan that ends below the arch has two pieces.

    Args:
        labels: A contiguous label map, whose edges count as those of the field of view.
        valve: The interface from a ventricle to label 6, if there is one.
        superior: (3,) unit vector toward the head, which orients a piece without the valve.
    """
    coarse = _subsample_aorta(labels)
    if coarse is None:
        return []
    is_ascending = coarse.values == AORTA.label
    components, _ = ndimage.label(is_ascending | (coarse.values == ARCH.label), np.ones((3, 3, 3)))
    sizes = np.bincount(components.ravel())[1:]
    masks = [components == index + 1 for index in np.flatnonzero(sizes >= MIN_PIECE_FRACTION * sizes.sum())]
    masks.sort(key=lambda mask: -np.count_nonzero(mask & is_ascending))
    profiles = []
    for index, mask in enumerate(masks):
        ascending_mask = mask & is_ascending
        piece_valve = valve if index == 0 and ascending_mask.any() else None
        if piece_valve:
            inlet_mask = _select_valve_voxels(ascending_mask, coarse.grid, piece_valve)
        elif ascending_mask.any():
            inlet_mask = _select_end_voxels(ascending_mask, coarse.grid, -superior)
        else:
            inlet_mask = _select_end_voxels(mask, coarse.grid, superior)
        if profile := _compute_profile(labels, trace_centerline(mask, inlet_mask, coarse.grid), piece_valve):
            profiles.append(profile)
    return profiles


def _select_valve_voxels(mask: np.ndarray, grid: Grid, valve: Interface) -> np.ndarray:
    """Return the voxels of `mask` that are nearest to the valve's faces."""
    indices = np.argwhere(mask)
    _, nearest = KDTree(grid.to_world(indices)).query(valve.points)
    valve_mask = np.zeros_like(mask)
    valve_mask[tuple(indices[nearest].T)] = True
    return valve_mask


def _subsample_aorta(labels: Volume) -> Volume | None:
    """Return the aorta's bounding box on a coarse grid, or None if it has no voxels."""
    mask = (labels.values == AORTA.label) | (labels.values == ARCH.label)
    step_mm = TRACING_STEP_FRACTION * np.cbrt(np.count_nonzero(mask) * labels.grid.spacing.prod())
    strides = np.maximum(np.rint(step_mm / labels.grid.spacing), 1).astype(int)
    coarse = subsample_volume(labels, strides)
    box = compute_bounding_box(np.isin(coarse.values, AORTIC_LABELS), 1)
    return Volume(coarse.values[box], crop_grid(coarse.grid, box)) if box else None


def _select_end_voxels(mask: np.ndarray, grid: Grid, direction: np.ndarray) -> np.ndarray:
    """Return the layer of `mask` that lies farthest along `direction` (3,)."""
    heights_mm = grid.to_world(np.argwhere(mask)) @ direction
    end_mask = np.zeros_like(mask)
    end_mask[mask] = heights_mm > heights_mm.max() - grid.spacing.max() / 2
    return end_mask


def _compute_profile(labels: Volume, centerline: np.ndarray, valve: Interface | None) -> AorticProfile | None:
    """Cut the sections along an approximate `centerline` (N, 3). Returns None if too few are complete."""
    if _compute_arc_lengths(centerline)[-1] < 2 * CENTERING_INTERVAL_MM:
        return None
    centers, tangents = _fit_centerline(centerline, 1.0, INITIAL_AXIS_SIGMA_MM, CENTERING_INTERVAL_MM)
    # The traced line stops short of both ends of the label.
    end_directions = np.array([-tangents[0], tangents[-1]])
    end_hits = cast_rays(labels, AORTIC_LABELS, centers[[0, -1]], end_directions)
    start, end = centers[[0, -1]] + end_hits.distances_mm[:, None] * end_directions
    centerline = np.vstack([valve.center if valve else start, centers, end])

    weights: np.ndarray | float = 1.0
    sigmas_mm: np.ndarray | float = INITIAL_AXIS_SIGMA_MM
    for interval_mm in (*[CENTERING_INTERVAL_MM] * CENTERING_ITERATION_COUNT, SECTION_INTERVAL_MM):
        centers, tangents = _fit_centerline(centerline, weights, sigmas_mm, interval_mm)
        directions = build_radial_directions(_transport_plane_axes(tangents))
        hits = cast_rays(labels, AORTIC_LABELS, centers[:, None], directions)
        is_complete = _find_complete_sections(hits, valve)
        if np.count_nonzero(is_complete) < MIN_SECTION_COUNT:
            return None
        positions_mm = _compute_arc_lengths(centers)
        local_radii_mm = _estimate_local_radii(hits, is_complete, positions_mm)
        sigmas_mm = np.maximum(AXIS_SIGMA_RADII * local_radii_mm, CENTERING_INTERVAL_MM)
        # The first harmonic of the radii is the offset of the lumen's center.
        offsets = 2 * (hits.distances_mm[..., None] * directions).mean(axis=1)
        centerline = centers + np.where(is_complete[:, None], offsets, 0)
        weights = np.where(is_complete, 1, INCOMPLETE_SECTION_WEIGHT)
        if valve:
            centerline[0], weights[0] = valve.center, 1

    median_radius_mm = float(np.median(hits.distances_mm[is_complete]))
    radii_mm = _average_along_axis(hits.distances_mm, is_complete, RADIUS_SIGMA_RADII * median_radius_mm)
    radii_mm = smooth_radii(radii_mm, HARMONIC_COUNT)
    contours = centers[:, None] + radii_mm[..., None] * directions
    # The widths between parallel tangents, the largest of which is the longest chord.
    widths_mm = np.ptp(contours @ directions[:, : CONTOUR_POINT_COUNT // 2].swapaxes(1, 2), axis=1)
    is_round = widths_mm.min(axis=1) >= MIN_ROUNDNESS * widths_mm.max(axis=1)
    curvatures = np.linalg.norm(np.gradient(tangents, positions_mm, axis=0), axis=1)
    is_normal = is_complete & (curvatures * radii_mm.mean(axis=1) < MAX_RELATIVE_CURVATURE)
    # The valve is no end of the label, whereas the field of view is one only at the sections that it cuts.
    is_covered = hits.is_covered.all(axis=1)
    is_interior = np.ones(len(centers), bool)
    for index in (-1,) if valve else (0, -1):
        is_covered[index] &= end_hits.is_covered[index]
        if end_hits.is_covered[index]:
            is_interior &= np.abs(positions_mm - positions_mm[index]) >= END_MARGIN_RADII * local_radii_mm
    is_valid = is_normal & is_round & is_interior
    # The fitted line cuts the corner of a bend, so distances are taken along the lumen's own centers.
    centers = centers + _average_along_axis(offsets, is_complete, OFFSET_SIGMA_RADII * median_radius_mm)
    # A vote of many voxels locates the end of label 6 between thick slices.
    ring_labels = labels.sample_nearest_3xn(np.moveaxis((centers[:, None] + contours) / 2, -1, 0))
    is_arch = (ring_labels == ARCH.label).sum(axis=1) > (ring_labels == AORTA.label).sum(axis=1)
    # A section outside the labels, as where the arch leaves the scan, belongs to label 11 if an earlier one does.
    is_arch = np.logical_or.accumulate(is_arch) & (is_arch | (ring_labels != AORTA.label).all(axis=1))
    return AorticProfile(
        starts_at_valve=valve is not None,
        positions_mm=_compute_arc_lengths(centers),
        centers=centers,
        tangents=tangents,
        contours=contours,
        diameters_mm=np.where(is_valid, widths_mm.max(axis=1), np.nan),
        equivalent_diameters_mm=np.where(is_valid, 2 * np.sqrt((radii_mm**2).mean(axis=1)), np.nan),
        min_diameters_mm=np.where(is_normal & is_interior, widths_mm.max(axis=1), _measure_shortest_chords(hits)),
        labels=np.where(is_arch, ARCH.label, AORTA.label),
        is_covered=is_covered,
    )


def _estimate_local_radii(hits: RayHits, is_complete: np.ndarray, positions_mm: np.ndarray) -> np.ndarray:
    """Return for each section the largest mean radius of the complete sections that lie within their radius of it."""
    radii_mm = np.interp(positions_mm, positions_mm[is_complete], hits.distances_mm[is_complete].mean(axis=1))
    return np.where(np.abs(positions_mm - positions_mm[:, None]) <= radii_mm, radii_mm, 0).max(axis=1)


def _compute_arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())


def _fit_centerline(
    points: np.ndarray, weights: np.ndarray | float, sigmas_mm: np.ndarray | float, interval_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (M, 3) points and unit tangents at even intervals, by locally weighted linear regression.

    `weights` and `sigmas_mm` are scalars, or have a value for each of the (N, 3) `points`. Unlike a convolution,
    this does not shorten the line at its ends.
    """
    positions_mm = _compute_arc_lengths(points)
    targets_mm = np.linspace(0, positions_mm[-1], round(positions_mm[-1] / interval_mm) + 1)
    offsets_mm = positions_mm - targets_mm[:, None]
    target_sigmas_mm = np.interp(targets_mm, positions_mm, np.broadcast_to(sigmas_mm, len(points)))[:, None]
    kernel = weights * np.exp(-((offsets_mm / target_sigmas_mm) ** 2) / 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    mean_offsets_mm = dot(kernel, offsets_mm)[:, None]
    deviations_mm = offsets_mm - mean_offsets_mm
    tangents = normalize_vectors((kernel * deviations_mm) @ points)
    return kernel @ points - mean_offsets_mm * tangents, tangents


def _transport_plane_axes(tangents: np.ndarray) -> np.ndarray:
    """Return (N, 2, 3) axes normal to the tangents that do not twist, so that neighboring rays are parallel."""
    first_axes = np.empty_like(tangents)
    axis = build_plane_axes(tangents[0])[0]
    for index, tangent in enumerate(tangents):
        axis = first_axes[index] = normalize_vectors(axis - tangent * (axis @ tangent))
    return np.stack([first_axes, np.cross(tangents, first_axes)], axis=1)


def _find_complete_sections(hits: RayHits, valve: Interface | None) -> np.ndarray:
    is_complete = hits.is_covered.all(axis=1) & (hits.distances_mm > 0).all(axis=1)
    if valve:
        is_complete &= (hits.labels == valve.label_values[0]).mean(axis=1) <= MAX_VALVE_RAY_FRACTION
    return is_complete


def _measure_shortest_chords(hits: RayHits) -> np.ndarray:
    """Return the shortest chord through each center that lies within the field of view, or 0 if none does.

    An oblique plane lengthens all chords but the shortest.
    """
    chords_mm = np.add(*np.hsplit(np.where(hits.is_covered, hits.distances_mm, np.inf), 2)).min(axis=1)
    return np.where(np.isfinite(chords_mm), chords_mm, 0)


def _average_along_axis(values: np.ndarray, is_complete: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Smooth (N, K) values over neighboring complete sections. Far from any, they fade to 0."""
    sums, totals = (
        ndimage.gaussian_filter1d(is_complete[:, None] * terms, sigma_mm / SECTION_INTERVAL_MM, axis=0)
        for terms in (values, 1.0)
    )
    return sums / np.maximum(totals, INCOMPLETE_SECTION_WEIGHT)

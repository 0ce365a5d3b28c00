"""The initial model of a fit: from the template and six landmarks, or from previous fits."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.landmarks import APEX
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.extent import MIN_RIM_CLEARANCE_SLICES, SliceExtent
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.structures import LV_WALL

# Five landmarks in a small basal slice can imply a flattened heart. A ridge penalty of this scale regularizes the
# affine transform toward a similarity transform.
SIMILARITY_RIDGE_MM = 40.0


def compute_landmark_extent(coordinate_system: HeartCoordinateSystem, landmarks: np.ndarray) -> SliceExtent:
    """Return the extent from the slice of the basal landmarks to that of the apex, for (6, 3) LPS `landmarks`."""
    slice_positions_mm = coordinate_system.slice_positions_mm
    apex_depth_mm = coordinate_system.to_local(landmarks)[APEX, 2]
    base_slice = int(np.abs(slice_positions_mm).argmin())
    apex_slice = int(np.abs(slice_positions_mm - apex_depth_mm).argmin())
    return SliceExtent(slice_positions_mm, dict.fromkeys(SHELLS, base_slice), dict.fromkeys(SHELLS, apex_slice))


def initialize_from_landmarks(
    priors: MedialPriors, coordinate_system: HeartCoordinateSystem, landmarks: np.ndarray, extent: SliceExtent
) -> MedialFit:
    """Transform the template affinely onto (6, 3) LPS `landmarks`.

    Along z, `extent` determines the transform: it maps the rim to the base and the apex to the last slice.
    """
    local_landmarks = coordinate_system.to_local(landmarks)
    source = priors.landmarks[:APEX, :2]
    target = local_landmarks[:APEX, :2]
    centered_source = source - source.mean(axis=0)
    centered_target = target - target.mean(axis=0)
    scale = np.linalg.norm(centered_target) / np.linalg.norm(centered_source)
    ridge = SIMILARITY_RIDGE_MM**2 * np.eye(2)
    matrix = np.linalg.solve(
        centered_source.T @ centered_source + ridge, centered_source.T @ centered_target + scale * ridge
    )

    def transform_in_plane(points: np.ndarray) -> np.ndarray:
        return (points[..., :2] - source.mean(axis=0)) @ matrix + target.mean(axis=0)

    template = priors.template
    template_rim_depth_mm = template[priors.skeleton.control_rim, 2].mean()
    template_apex = priors.landmarks[APEX]
    depth_fractions = (template[:, 2] - template_rim_depth_mm) / (template_apex[2] - template_rim_depth_mm)
    apex_offset = local_landmarks[APEX, :2] - transform_in_plane(template_apex)
    apex_depth_mm = extent.slice_positions_mm[extent.last_slices[LV_WALL.label]]
    control_points = np.column_stack(
        [
            transform_in_plane(template) + np.outer(depth_fractions, apex_offset),
            extent.rim_depth + depth_fractions * (apex_depth_mm - extent.rim_depth),
            template[:, 3] * min(scale, 1),
        ]
    )
    shifts = np.zeros((len(extent.slice_positions_mm), 2))
    return MedialFit(coordinate_system, Atoms(priors.skeleton, control_points), shifts, extent)


def initialize_from_fit(fit: MedialFit, extent: SliceExtent) -> MedialFit:
    """Scale a previous fit along z, so that its rim lies at the base of `extent`. Missing slices get no shift."""
    control_points = fit.atoms.control_points.copy()
    tip_depth_mm = control_points[:, 2].max()
    old_length_mm = tip_depth_mm - control_points[fit.atoms.skeleton.control_rim, 2].mean()
    new_length_mm = tip_depth_mm - extent.rim_depth
    control_points[:, 2] = tip_depth_mm + (control_points[:, 2] - tip_depth_mm) * new_length_mm / old_length_mm
    shifts = fit.shifts.copy()
    shifts[list(extent.missing_slices)] = 0
    return MedialFit(fit.coordinate_system, Atoms(fit.atoms.skeleton, control_points), shifts, extent)


def interpolate_rim(fits_by_offset: Mapping[int, MedialFit], extent: SliceExtent) -> SliceExtent:
    """Move the rim of `extent`, by up to a quarter of a slice spacing, toward its depth in two near frames.

    The base then moves gradually, and not by a whole slice between two frames.
    """
    depths_mm = [fit.extent.rim_depth for fit in fits_by_offset.values()]
    depth_mm = np.average(depths_mm, weights=1 / np.abs(list(fits_by_offset)))
    min_depth_mm = extent.rim_depth - MIN_RIM_CLEARANCE_SLICES * extent.slice_spacing_mm
    return replace(extent, valve_depth_mm=float(max(depth_mm, min_depth_mm)))


def interpolate_fits(fits_by_offset: Mapping[int, MedialFit], extent: SliceExtent) -> MedialFit:
    """Interpolate linearly in time between two fits, by their signed frame offsets, after scaling them to `extent`."""
    fits = [initialize_from_fit(fit, extent) for fit in fits_by_offset.values()]
    weights = 1 / np.abs(list(fits_by_offset))
    control_points = np.average([fit.atoms.control_points for fit in fits], axis=0, weights=weights)
    return replace(fits[0], atoms=Atoms(fits[0].atoms.skeleton, control_points))

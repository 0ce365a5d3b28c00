"""Circumferential and radial strain, and the diameter of the LV, from the labels of a short-axis stack.

Strain is Lagrangian, relative to end diastole. As in Bai et al., Nature Medicine 26:1654, 2020, it is measured in the
slice plane, and circumferential strain is the mean of endocardium and epicardium. Tissue moves through the slices, so
it is not measured in fixed slices: the epicardial apex is taken to rest, and the wall to shorten evenly between it and
the base. The endocardium is that of the compact wall, also if trabeculae count as mass.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from heartfit.measurement.definitions import build_measurement
from heartfit.measurement.phases import find_chamber_phases
from heartfit.measurement.volumes import is_measurable
from heartfit.measurement.wall import find_cavity_extent, get_heart_coordinates
from heartfit.myocardium.trabeculae import restore_cavities
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result
from heartfit.structures import LV, LV_WALL

# Levels, as fractions of the cavity's length from the base. Those of strain apply to end diastole.
STRAIN_LEVELS = np.linspace(0.25, 0.75, 5)
DIAMETER_LEVEL = 1 / 3
MIN_SLICE_COUNT = 3


@dataclass(frozen=True, eq=False)
class LvProfile:
    """The LV's cross-section in each of the N slices of a frame, from base to apex.

    Attributes:
        positions_mm: (N,) z of each slice, in heart coordinates.
        cavity_extent_mm: z of the cavity's base and apex.
        areas_mm2: (2, N) the areas within the endocardium and the epicardium.
        perimeters_mm: (2, N) the lengths of these contours, as ellipses with the same area and second moments.
    """

    positions_mm: np.ndarray
    cavity_extent_mm: tuple[float, float]
    areas_mm2: np.ndarray
    perimeters_mm: np.ndarray

    def interpolate(self, values: np.ndarray, depths_mm: np.ndarray) -> np.ndarray:
        """Interpolate the (2, N) `values` of both contours linearly at (M,) values of z. Returns (2, M)."""
        return np.array([np.interp(depths_mm, self.positions_mm, contour_values) for contour_values in values])


@dataclass(frozen=True)
class Strain:
    """The LV's mean strain in one frame, in %. Shortening is negative."""

    circumferential: float
    radial: float


_profiles_by_frame: WeakKeyDictionary[Frame, LvProfile | None] = WeakKeyDictionary()


def measure_lv_deformation(result: Result) -> Iterator[Measurement]:
    """Yield the LV's diameters at ED and ES, and its strains at ES, as far as `find_chamber_phases` allows."""
    if not result.phases:
        return
    phases = find_chamber_phases(result, LV)
    for key, frame in (("lv_end_diastolic_diameter", phases.largest), ("lv_end_systolic_diameter", phases.smallest)):
        if frame and (profile := _get_profile(result, frame)):
            depth_mm = np.interp(DIAMETER_LEVEL, (0, 1), profile.cavity_extent_mm)
            area_mm2 = np.interp(depth_mm, profile.positions_mm, profile.areas_mm2[0])
            yield build_measurement(key, 2 * np.sqrt(area_mm2 / np.pi), frame)
    if phases.smallest and (strain := compute_strains(result).get(phases.smallest)):
        yield build_measurement("lv_global_circumferential_strain", strain.circumferential)
        yield build_measurement("lv_global_radial_strain", strain.radial)


def measure_short_axis_strain_curves(result: Result) -> Iterator[Measurement]:
    """Yield both strains in each frame of `compute_strains`."""
    for frame, strain in compute_strains(result).items():
        yield build_measurement("lv_circumferential_strain", strain.circumferential, frame)
        yield build_measurement("lv_radial_strain", strain.radial, frame)


def compute_strains(result: Result) -> dict[Frame, Strain]:
    """Return the strain of each frame whose LV wall is measurable; none unless ED and ES are such frames."""
    if not result.phases:
        return {}
    phases = find_chamber_phases(result, LV)
    profiles = {frame: profile for frame in result.frames if (profile := _get_wall_profile(result, frame))}
    if not (phases.largest in profiles and phases.smallest in profiles):
        return {}
    reference = profiles[phases.largest]
    depths_mm = np.interp(STRAIN_LEVELS, (0, 1), reference.cavity_extent_mm)
    apex_depth_mm = reference.positions_mm[np.flatnonzero(reference.areas_mm2[1])[-1]]
    apex_depth_mm = max(apex_depth_mm, reference.cavity_extent_mm[1])
    levels = np.interp(depths_mm, (reference.cavity_extent_mm[0], apex_depth_mm), (0, 1))
    reference_perimeters_mm, reference_thicknesses_mm = _measure_rings(reference, depths_mm)
    strains = {}
    for frame, profile in profiles.items():
        depths_mm = np.interp(levels, (0, 1), (profile.cavity_extent_mm[0], apex_depth_mm))
        perimeters_mm, thicknesses_mm = _measure_rings(profile, depths_mm)
        strains[frame] = Strain(
            circumferential=float(100 * np.mean(perimeters_mm / reference_perimeters_mm - 1)),
            radial=float(100 * np.mean(thicknesses_mm / reference_thicknesses_mm - 1)),
        )
    return strains


def describe_lv_deformation(result: Result) -> Iterator[str]:
    """Yield the note on strain: its convention, or why it is absent. Withheld function has a note already."""
    if not result.phases or find_chamber_phases(result, LV).withheld_reason:
        return
    if compute_strains(result):
        yield (
            "Circumferential and radial strain are those at end systole, over the middle half of the LV's length; "
            "circumferential strain is the mean of endocardium and epicardium. "
            "An LV diameter is that of a circle with the cavity's area, a third of the way from base to apex."
        )
    elif any(get_heart_coordinates(frame, result.grid) for frame in result.frames):
        yield (
            "Circumferential and radial strain are not measured: at end diastole and end systole, they need the LV "
            f"cavity and myocardium in at least {MIN_SLICE_COUNT} consecutive slices."
        )


def _measure_rings(profile: LvProfile, depths_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, M) perimeters and (M,) mean thicknesses of the rings of tissue at (M,) values of z."""
    # Toward the apex, a cross-section's area is more nearly linear in z than its perimeter.
    perimeters_mm = np.sqrt(profile.interpolate(profile.perimeters_mm**2, depths_mm))
    cavity_areas_mm2, epicardial_areas_mm2 = profile.interpolate(profile.areas_mm2, depths_mm)
    return perimeters_mm, (epicardial_areas_mm2 - cavity_areas_mm2) / perimeters_mm.mean(axis=0)


def _get_wall_profile(result: Result, frame: Frame) -> LvProfile | None:
    """Return the frame's profile if the wall is measurable, and labeled in every slice of the cavity but its ends."""
    profile = _get_profile(result, frame) if is_measurable(result, frame, LV_WALL) else None
    if profile is None:
        return None
    cavity_areas_mm2, epicardial_areas_mm2 = profile.areas_mm2
    has_wall = (epicardial_areas_mm2 > cavity_areas_mm2)[cavity_areas_mm2 > 0]
    return profile if has_wall[1:-1].all() else None


def _get_profile(result: Result, frame: Frame) -> LvProfile | None:
    if not is_measurable(result, frame, LV):
        return None
    if frame not in _profiles_by_frame:
        _profiles_by_frame[frame] = _compute_profile(result, frame)
    return _profiles_by_frame[frame]


def _compute_profile(result: Result, frame: Frame) -> LvProfile | None:
    """Returns None unless the frame has heart coordinates, and its cavity has enough slices and no gap."""
    coordinates = get_heart_coordinates(frame, result.grid)
    if coordinates is None:
        return None
    box = frame.bounding_box
    slice_range = box[coordinates.slice_axis]
    is_in_box = (coordinates.slice_indices >= slice_range.start) & (coordinates.slice_indices < slice_range.stop)
    # The empty slices at the apex let the contours close there.
    padding = ((is_in_box.argmax(), is_in_box[::-1].argmax()), (0, 0), (0, 0))
    trabecular_mask = frame.state.trabecular_mask if isinstance(frame.state, MedialFitState) else None
    labels = np.pad(coordinates.get_slices(restore_cavities(frame.labels, trabecular_mask)[box]), padding)
    is_cavity, is_wall = labels == LV.label, labels == LV_WALL.label
    cavity_slices = np.flatnonzero(is_cavity.any(axis=(1, 2)))
    if len(cavity_slices) < MIN_SLICE_COUNT or np.any(np.diff(cavity_slices) > 1):
        return None
    pixel_size_mm = np.delete(result.grid.spacing, coordinates.slice_axis)
    masks = np.stack([is_cavity, is_cavity | is_wall])
    return LvProfile(
        positions_mm=coordinates.slice_positions_mm,
        cavity_extent_mm=find_cavity_extent(frame, coordinates),
        areas_mm2=masks.sum(axis=(2, 3)) * pixel_size_mm.prod(),
        perimeters_mm=np.array([[_compute_perimeter_mm(mask, pixel_size_mm) for mask in stack] for stack in masks]),
    )


def _compute_perimeter_mm(mask: np.ndarray, pixel_size_mm: np.ndarray) -> float:
    """Return the perimeter of the ellipse with a 2D mask's area and axis ratio, by Ramanujan's approximation.

    Unlike the length of a contour along the pixels, it does not depend on their size or on the trabeculae.
    """
    points_mm = np.argwhere(mask) * pixel_size_mm
    if not len(points_mm):
        return 0.0
    offsets_mm = points_mm - points_mm.mean(axis=0)
    axes = np.sqrt(np.linalg.eigvalsh(offsets_mm.T @ offsets_mm / len(points_mm) + np.diag(pixel_size_mm**2 / 12)))
    minor_mm, major_mm = axes * np.sqrt(len(points_mm) * pixel_size_mm.prod() / (np.pi * axes.prod()))
    return np.pi * (3 * (minor_mm + major_mm) - np.sqrt((3 * minor_mm + major_mm) * (minor_mm + 3 * major_mm)))

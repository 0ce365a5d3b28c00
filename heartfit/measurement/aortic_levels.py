"""Finds the standard levels of the aorta in its profiles.

The levels are those of the 2022 ACC/AHA guideline for aortic disease. Lengths are relative to the vessel's own
diameter, so that they hold at any age.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.measurement.aortic_profile import SECTION_INTERVAL_MM, AorticProfile
from heartfit.measurement.outline import Outline, OutlineOrReason
from heartfit.result.adjustments import Site
from heartfit.structures import AORTA, ARCH

# Distances from the annulus, relative to the diameter of the sinuses.
MAX_SINUS_HEIGHT = 0.6
JUNCTION_HEIGHT_RANGE = (0.4, 1.2)
TYPICAL_JUNCTION_HEIGHT = 0.7
# The junction is where the diameter stops falling faster than this, in mm per mm.
MIN_TAPER = 0.05
MIN_WAIST_DEPTH_MM = 0.5
# The distance from the junction to the middle of the ascending aorta, relative to the junction's diameter.
TYPICAL_MIDDLE_DISTANCE = 1.1
# Label 6 reaches the arch if it includes this fraction of the centerline's rise from the valve.
MIN_ASCENDING_RISE_FRACTION = 0.55
# A level whose own section is unusable takes the nearest one within this distance.
MAX_LEVEL_SHIFT_MM = 3.0


@dataclass(frozen=True)
class AorticLevels:
    """The levels of one frame.

    Attributes:
        outlines: The sinus, the junction, and the middle of the ascending and of the descending aorta.
        root_length_mm: The distance from the annulus to the junction, or to its typical position if it is effaced.
        is_middle_assumed: Whether label 6 ends before the arch, so that the middle is at its typical distance.
    """

    outlines: dict[Site, OutlineOrReason]
    root_length_mm: float = 0.0
    is_middle_assumed: bool = False


def find_aortic_levels(
    profiles: Sequence[AorticProfile], valve_center: np.ndarray | None, superior: np.ndarray, is_cut: bool
) -> AorticLevels:
    """Find the levels, all of which are defined from the valve.

    Args:
        profiles: The aorta's pieces, with the ascending aorta's first.
        valve_center: (3,) center of the aortic annulus, if there is one.
        superior: (3,) unit vector toward the head.
        is_cut: Whether label 6 reaches the edge of the field of view.
    """
    sites = (Site.AORTA_SINUS, Site.AORTA_JUNCTION, Site.AORTA_ASCENDING, Site.AORTA_DESCENDING)
    if valve_center is None:
        return AorticLevels(dict.fromkeys(sites, UnmeasuredReason.NO_AORTIC_VALVE))
    descending = _find_descending_level(profiles, valve_center, superior)
    descending_only = AorticLevels(
        {**dict.fromkeys(sites, get_absence_reason(is_cut)), Site.AORTA_DESCENDING: descending}
    )
    if not profiles or not profiles[0].starts_at_valve:
        return descending_only
    profile = profiles[0]
    positions_mm = profile.positions_mm
    is_ascending = profile.labels == AORTA.label
    is_sinus = positions_mm <= MAX_SINUS_HEIGHT * profile.equivalent_diameters_mm
    if not is_sinus.any():
        return descending_only

    junction_index = _find_junction(profile, is_sinus)
    junction: OutlineOrReason
    if junction_index is None:
        root_diameter_mm = float(np.median(profile.equivalent_diameters_mm[is_sinus]))
        root_length_mm = TYPICAL_JUNCTION_HEIGHT * root_diameter_mm
        junction = UnmeasuredReason.EFFACED_JUNCTION
    else:
        root_diameter_mm = profile.equivalent_diameters_mm[junction_index]
        root_length_mm = positions_mm[junction_index]
        junction = get_profile_outline(profile, junction_index)
        is_sinus = (positions_mm < root_length_mm) & np.isfinite(profile.diameters_mm)
    sinus_index = int(np.where(is_sinus, profile.diameters_mm, 0).argmax())
    sinus: OutlineOrReason = get_profile_outline(profile, sinus_index)

    # An extreme at the last usable section shows only where the label or the scan ends.
    last_position_mm = positions_mm[np.isfinite(profile.diameters_mm) & is_ascending].max(initial=0)
    if last_position_mm < root_length_mm + MAX_LEVEL_SHIFT_MM:
        junction = get_absence_reason(is_cut)
    if last_position_mm < positions_mm[sinus_index] + MAX_LEVEL_SHIFT_MM:
        sinus = get_absence_reason(is_cut)

    typical_middle_mm = root_length_mm + TYPICAL_MIDDLE_DISTANCE * root_diameter_mm
    reaches_arch = not is_cut and _has_whole_ascending_label(profile, superior)
    end_mm = positions_mm[is_ascending].max(initial=0) + SECTION_INTERVAL_MM / 2
    middle_mm = (root_length_mm + end_mm) / 2 if reaches_arch else typical_middle_mm
    ascending = _interpolate_section(profile, middle_mm) or get_absence_reason(is_cut)
    outlines = dict(zip(sites, (sinus, junction, ascending, descending), strict=True))
    return AorticLevels(outlines, float(root_length_mm), not reaches_arch)


def get_profile_outline(profile: AorticProfile, index: int) -> Outline:
    """Return one section of a profile."""
    return Outline(profile.contours[index], profile.tangents[index])


def get_absence_reason(is_cut: bool) -> UnmeasuredReason:
    """Return why a section has no diameter, given whether the field of view cuts it."""
    return UnmeasuredReason.CUT_BY_FIELD_OF_VIEW if is_cut else UnmeasuredReason.IRREGULAR_OUTLINE


def _find_junction(profile: AorticProfile, is_sinus: np.ndarray) -> int | None:
    """Return the index of the waist that is deepest relative to a sinus section before it; None if there is none."""
    sinus_diameters_mm = profile.equivalent_diameters_mm[is_sinus, None]
    positions_mm = profile.positions_mm
    distances_mm = positions_mm - positions_mm[is_sinus, None]
    heights = positions_mm / sinus_diameters_mm
    depths_mm = sinus_diameters_mm - profile.equivalent_diameters_mm
    min_height, max_height = JUNCTION_HEIGHT_RANGE
    is_waist = (distances_mm > 0) & (heights >= min_height) & (heights <= max_height) & (depths_mm > MIN_WAIST_DEPTH_MM)
    scores = np.where(is_waist, depths_mm - MIN_TAPER * distances_mm, 0).max(axis=0)
    return int(scores.argmax()) if scores.max() > 0 else None


def _interpolate_section(profile: AorticProfile, position_mm: float) -> Outline | None:
    """Blend the sections on both sides of a position, since an aneurysm can widen by more than 1 mm in each."""
    indices = np.flatnonzero(np.isfinite(profile.diameters_mm))
    shifts_mm = np.abs(profile.positions_mm[indices] - position_mm)
    if shifts_mm.min(initial=np.inf) > MAX_LEVEL_SHIFT_MM:
        return None
    nearest = get_profile_outline(profile, int(indices[shifts_mm.argmin()]))
    index, fraction = divmod(np.interp(position_mm, profile.positions_mm, range(len(profile.positions_mm))), 1)
    if not np.isin([index, index + 1], indices).all():
        return nearest
    first, second = profile.contours[int(index) : int(index) + 2]
    return Outline(first + fraction * (second - first), nearest.normal)


def _has_whole_ascending_label(profile: AorticProfile, superior: np.ndarray) -> bool:
    """Return whether label 6 runs on to the arch. In format 1 results and in some atlases, it ends above the root."""
    arch_indices = np.flatnonzero(profile.labels == ARCH.label)
    heights_mm = (profile.centers - profile.centers[0]) @ superior
    return bool(len(arch_indices) and heights_mm[arch_indices[0]] >= MIN_ASCENDING_RISE_FRACTION * heights_mm.max())


def _find_descending_level(
    profiles: Sequence[AorticProfile], valve_center: np.ndarray, superior: np.ndarray
) -> OutlineOrReason:
    """Return the section of label 11 at the height of the valve, which depends on neither end of the label.

    The descending aorta tapers slowly, so a section up to one diameter above or below that height will do.
    """
    for profile in profiles:
        heights_mm = np.abs((profile.centers - valve_center) @ superior)
        is_candidate = (profile.labels == ARCH.label) & (profile.tangents @ superior < 0)
        is_candidate &= heights_mm <= profile.diameters_mm
        if is_candidate.any():
            return get_profile_outline(profile, int(np.where(is_candidate, heights_mm, np.inf).argmin()))
    return get_absence_reason(bool(profiles) and not profiles[-1].is_covered[-1])

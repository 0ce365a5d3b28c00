"""A whole heart's cross sections with their values: from the labels where those are reliable, or from the user."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.contour import (
    build_plane_axes,
    compute_perimeter,
    compute_vector_area,
    find_longest_chord,
    interpolate_closed_spline,
)
from heartfit.measurement.aortic_levels import get_absence_reason, get_profile_outline
from heartfit.measurement.aortic_profile import AorticProfile
from heartfit.measurement.definitions import build_measurement
from heartfit.measurement.outline import Outline, OutlineOrReason
from heartfit.measurement.site_reliability import find_site_reason
from heartfit.measurement.site_search import SiteSearch, search_sites
from heartfit.measurement.sites import MAX_POSITION_KEY, SITE_DEFINITIONS, Quantity, format_site_key, get_site_title
from heartfit.result.adjustments import Site
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result
from heartfit.structures import AORTA, ARCH

ADJUSTED_SUFFIX = " (adjusted)"
# Every nth point of a contour is a control point of its curve.
CONTROL_POINT_STRIDE = 3
AORTIC_LEVELS = (Site.AORTA_SINUS, Site.AORTA_JUNCTION, Site.AORTA_ASCENDING, Site.AORTA_DESCENDING)
# The user's diameter at a level overrules the labels' within this distance along the centerline.
ADJUSTMENT_RANGE_MM = 10.0
# The largest diameter is withheld if a section without a diameter is wider by more than this.
MAX_UNMEASURED_EXCESS_MM = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossSection:
    """The line or closed curve by which one site is measured. All positions are LPS mm.

    Attributes:
        points: What the user can adjust: the (2, 3) ends of a diameter, or (N, 3) control points of a closed curve.
        contour: (M, 3) points around the lumen; None for a diameter that the user has drawn.
        normal: (3,) unit normal of the section's plane.
        is_adjusted: Whether `points` are the user's.
    """

    site: Site
    frame_index: int
    points: np.ndarray
    contour: np.ndarray | None
    normal: np.ndarray
    is_adjusted: bool = False

    @property
    def center(self) -> np.ndarray:
        """(3,) center of the lumen."""
        return (self.points if self.contour is None else self.contour).mean(axis=0)

    @property
    def longest_diameter_mm(self) -> float:
        """The length of the line, or of the curve's longest chord."""
        if self.contour is None or SITE_DEFINITIONS[self.site].is_line:
            start, end = self.points
        else:
            start, end = find_longest_chord(self.contour)
        return float(np.linalg.norm(end - start))

    @property
    def values(self) -> dict[Quantity, float]:
        """The site's quantities, in mm or mm²."""
        return {quantity: self._measure(quantity) for quantity in SITE_DEFINITIONS[self.site].quantities}

    def _measure(self, quantity: Quantity) -> float:
        if quantity in (Quantity.LINE_LENGTH, Quantity.LONGEST_DIAMETER):
            return self.longest_diameter_mm
        assert self.contour is not None
        area_mm2 = float(np.linalg.norm(compute_vector_area(self.contour)))
        match quantity:
            case Quantity.AREA:
                return area_mm2
            case Quantity.EQUIVALENT_DIAMETER:
                return 2 * (area_mm2 / np.pi) ** 0.5
        return compute_perimeter(self.contour - np.outer(self.contour @ self.normal, self.normal))


@dataclass(frozen=True, eq=False)
class CrossSections:
    """The sites of one frame, each in the order of `Site`.

    Attributes:
        measured: The sections that have values.
        withheld: Why each other site has none.
        profiles: The aorta's pieces, without the diameters of unreliable labels.
        is_middle_assumed: Whether the mid-ascending level is at a typical distance, since label 6 ends early.
    """

    measured: Mapping[Site, CrossSection]
    withheld: Mapping[Site, UnmeasuredReason]
    profiles: tuple[AorticProfile, ...] = ()
    is_middle_assumed: bool = False

    def locate_on_aorta(self, site: Site) -> tuple[AorticProfile, int] | None:
        """Return the profile, and the index of its section that is nearest to a measured site."""
        return _locate_point(self.profiles, self.measured[site].center) if site in self.measured else None


def compute_cross_sections(result: Result, frame: int | None = None) -> CrossSections:
    """Return the cross sections of the frame with the index `frame`; if None, of end diastole or the only frame."""
    return _compute_frame_sections(result, result.get_frame_or_ed(frame))


def _compute_frame_sections(result: Result, frame: Frame) -> CrossSections:
    sites = [site for site, definition in SITE_DEFINITIONS.items() if definition.structures[0] in result.structures]
    if not sites:
        return CrossSections({}, {})
    search = search_sites(frame, result.grid)
    profiles = tuple(_mask_unreliable_sections(result, frame, search))
    adjustments = {item.site: item.points for item in result.adjustments if item.frame_index == frame.index}
    outcomes: dict[Site, CrossSection | UnmeasuredReason] = {}
    for site in sites:
        if site in adjustments:
            outcomes[site] = _build_adjusted_section(site, frame, adjustments[site], profiles)
        elif site is Site.AORTA_MAX:
            outcomes[site] = _find_largest_section(result, frame, profiles, outcomes)
        elif site in search.outlines:
            outcomes[site] = find_site_reason(result, frame, site) or _build_section(site, frame, search.outlines[site])
    return CrossSections(
        measured={site: outcome for site, outcome in outcomes.items() if isinstance(outcome, CrossSection)},
        withheld={site: outcome for site, outcome in outcomes.items() if isinstance(outcome, UnmeasuredReason)},
        profiles=profiles,
        is_middle_assumed=search.levels.is_middle_assumed and Site.AORTA_ASCENDING not in adjustments,
    )


def measure_cross_sections(result: Result) -> Iterator[Measurement]:
    """Yield the values of each measured site. The name of an adjusted one ends with `ADJUSTED_SUFFIX`."""
    frame = result.get_frame_or_ed()
    sections = compute_cross_sections(result)
    for site, section in sections.measured.items():
        values = {format_site_key(site, quantity): value for quantity, value in section.values.items()}
        if site is Site.AORTA_MAX and (position_mm := _get_max_position_mm(sections)) is not None:
            values[MAX_POSITION_KEY] = position_mm
        for key, value in values.items():
            measurement = build_measurement(key, value, frame)
            yield replace(measurement, name=measurement.name + ADJUSTED_SUFFIX) if section.is_adjusted else measurement


def describe_cross_sections(result: Result) -> Iterator[str]:
    """Yield notes on the extent of the aortic measurements, on adjusted sites, and on those without a value."""
    sections = compute_cross_sections(result)
    if location := sections.locate_on_aorta(Site.AORTA_MAX):
        profile, index = location
        region = "ascending aorta or its root" if profile.labels[index] == AORTA.label else "arch or descending aorta"
        length_mm = sum(piece.measured_length_mm for piece in sections.profiles)
        yield f"The largest aortic diameter, in the {region}, is that of the {length_mm:.0f} mm that could be measured."
        if np.isnan(np.append(profile.diameters_mm, np.nan)[max(index - 1, 0) : index + 2]).any():
            yield "The aorta is widest where its measured part ends, and may be wider beyond."
    if sections.is_middle_assumed and Site.AORTA_ASCENDING in sections.measured:
        yield "The ascending aorta's label ends before the arch, so its middle is taken at the typical height."
    if titles := [get_site_title(site) for site, section in sections.measured.items() if section.is_adjusted]:
        yield f"Adjusted by the user, and so independent of the labels: {', '.join(titles)}."
    for reason in dict.fromkeys(sections.withheld.values()):
        titles = [get_site_title(site) for site, other in sections.withheld.items() if other is reason]
        yield f"No cross section: {', '.join(titles)}; {reason.description}."


def _locate_point(profiles: tuple[AorticProfile, ...], point: np.ndarray) -> tuple[AorticProfile, int] | None:
    if not profiles:
        return None
    distances_by_profile = {profile: np.linalg.norm(profile.centers - point, axis=1) for profile in profiles}
    profile = min(profiles, key=lambda candidate: distances_by_profile[candidate].min())
    return profile, int(distances_by_profile[profile].argmin())


def _get_max_position_mm(sections: CrossSections) -> float | None:
    """Return the largest diameter's distance from the annulus, unless the centerline leaves the scan before it."""
    location = sections.locate_on_aorta(Site.AORTA_MAX)
    if location is None:
        return None
    profile, index = location
    return float(profile.positions_mm[index]) if profile.starts_at_valve and profile.is_covered[:index].all() else None


def _mask_unreliable_sections(result: Result, frame: Frame, search: SiteSearch) -> Iterator[AorticProfile]:
    """Each part of the aorta is as reliable as the level that lies in it."""
    is_root_unreliable, is_ascending_unreliable, is_descending_unreliable = (
        find_site_reason(result, frame, site) is not None
        for site in (Site.AORTA_SINUS, Site.AORTA_ASCENDING, Site.AORTA_DESCENDING)
    )
    for profile in search.profiles:
        is_masked = np.where(profile.labels == ARCH.label, is_descending_unreliable, is_ascending_unreliable)
        if profile.starts_at_valve and is_root_unreliable:
            is_masked |= profile.positions_mm < search.levels.root_length_mm
        yield profile.without_sections(is_masked)


def _build_section(site: Site, frame: Frame, outline: OutlineOrReason) -> CrossSection | UnmeasuredReason:
    if not isinstance(outline, Outline):
        return outline
    contour = outline.contour
    if SITE_DEFINITIONS[site].is_line:
        points = find_longest_chord(contour)
    else:
        # The values are those of the curve that the user sees, so that they do not jump when a point is first moved.
        points = contour[::CONTROL_POINT_STRIDE]
        contour = interpolate_closed_spline(points)
    return CrossSection(site=site, frame_index=frame.index, points=points, contour=contour, normal=outline.normal)


def _build_adjusted_section(
    site: Site, frame: Frame, points: np.ndarray, profiles: tuple[AorticProfile, ...]
) -> CrossSection:
    """A curve defines its own plane. A line's is the one through it that is most nearly normal to the aorta."""
    contour = None
    if SITE_DEFINITIONS[site].is_line:
        plane_axes = build_plane_axes(normalize_vectors(points[1] - points[0]))
        normal = plane_axes[0]
        if location := _locate_point(profiles, points.mean(axis=0)):
            profile, index = location
            if (components := plane_axes @ profile.tangents[index]).any():
                normal = normalize_vectors(components @ plane_axes)
    else:
        contour = interpolate_closed_spline(points)
        normal = normalize_vectors(compute_vector_area(contour))
    return CrossSection(
        site=site, frame_index=frame.index, points=points, contour=contour, normal=normal, is_adjusted=True
    )


def _find_largest_section(
    result: Result,
    frame: Frame,
    profiles: tuple[AorticProfile, ...],
    outcomes: Mapping[Site, CrossSection | UnmeasuredReason],
) -> CrossSection | UnmeasuredReason:
    """Return the largest of the levels in `outcomes` and of the profiles' sections that no adjustment overrules."""
    levels = [outcome for site in AORTIC_LEVELS if isinstance(outcome := outcomes.get(site), CrossSection)]
    locations = [_locate_point(profiles, level.center) for level in levels if level.is_adjusted]
    candidates = [replace(level, site=Site.AORTA_MAX) for level in levels]
    remaining_profiles = []
    for profile in profiles:
        positions_mm = [profile.positions_mm[index] for other, index in filter(None, locations) if other is profile]
        distances_mm = np.abs(profile.positions_mm[:, None] - positions_mm)
        remaining_profiles.append(profile.without_sections((distances_mm <= ADJUSTMENT_RANGE_MM).any(axis=1)))
    for profile in remaining_profiles:
        diameters_mm = np.nan_to_num(profile.diameters_mm)
        if diameters_mm.any():
            section = _build_section(Site.AORTA_MAX, frame, get_profile_outline(profile, int(diameters_mm.argmax())))
            assert isinstance(section, CrossSection)
            candidates.append(section)
    if not candidates:
        return find_site_reason(result, frame, Site.AORTA_MAX) or UnmeasuredReason.IRREGULAR_OUTLINE
    largest = max(candidates, key=lambda candidate: candidate.longest_diameter_mm)
    for profile in remaining_profiles:
        index = profile.min_diameters_mm.argmax()
        if profile.min_diameters_mm[index] > largest.longest_diameter_mm + MAX_UNMEASURED_EXCESS_MM:
            return get_absence_reason(not profile.is_covered[index])
    if outcomes.get(Site.AORTA_SINUS) is UnmeasuredReason.INDISTINCT_ROOT:
        # The root may be as wide as its label.
        sinus = _build_section(Site.AORTA_SINUS, frame, search_sites(frame, result.grid).outlines[Site.AORTA_SINUS])
        if isinstance(sinus, CrossSection) and sinus.longest_diameter_mm > largest.longest_diameter_mm:
            return UnmeasuredReason.INDISTINCT_ROOT
    return largest

"""Finds the outline at every site in one frame's labels, whether or not those labels are reliable."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.contour import build_plane_axes, build_radial_directions, smooth_radii
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.reorientation import reorient_array
from heartfit.image.volume import Volume, standardize_orientation
from heartfit.measurement.aortic_levels import AorticLevels, find_aortic_levels
from heartfit.measurement.aortic_profile import HARMONIC_COUNT, AorticProfile, compute_aortic_profiles
from heartfit.measurement.lumen import cast_rays, subsample_volume
from heartfit.measurement.orifices import Interface, crop_to_label, find_interfaces, split_interface, trace_rim
from heartfit.measurement.outline import Outline, OutlineOrReason
from heartfit.measurement.sites import LEFT_VEIN_SITES, RIGHT_VEIN_SITES
from heartfit.measurement.vessels import MARGIN_VOXELS, find_middle_section
from heartfit.result.adjustments import Site
from heartfit.result.frame import Frame
from heartfit.structures import AORTA, APPENDAGE, LA, LV, RV, TRUNK, VEINS, Structure

# A fine scan is subsampled to voxels of up to this fraction of the labels' size: about 1 mm in an adult.
MAX_VOXEL_FRACTION = 0.0065
# A contact of label 6 with a ventricle is the valve only within these limits: its area relative to the other
# ventricle's contact, and its diameter and tilt relative to the vessel one such diameter on.
MIN_VALVE_AREA_FRACTION = 0.3
MIN_VALVE_DIAMETER_RATIO = 0.3
MAX_VALVE_TILT_DEGREES = 60
# A smaller patch is a vein that passes the atrium's wall. The area is relative to the largest ostium's.
MIN_OSTIUM_AREA_FRACTION = 0.1
TYPICAL_VEINS_PER_SIDE = 2


@dataclass(frozen=True, eq=False)
class SiteSearch:
    """What the labels of one frame show.

    Attributes:
        outlines: By site, except for the largest aortic diameter. Of the veins' sites, only those that apply.
        profiles: The aorta's pieces.
        levels: The aorta's standard levels.
    """

    outlines: dict[Site, OutlineOrReason]
    profiles: list[AorticProfile]
    levels: AorticLevels


@lru_cache(2)  # The measurements, the notes and the report all need it.
def search_sites(frame: Frame, grid: Grid) -> SiteSearch:
    """Search the labels of a frame on `grid`."""
    labels = _crop_to_heart(frame, grid)
    pose = frame.whole_heart_state.pose
    leftward, _, superior = np.eye(3) if pose is None else pose.T

    aortic_valve, profiles = _trace_aorta(labels, superior)
    valve_center = aortic_valve.center if aortic_valve else None
    is_aorta_cut = any(AORTA.label in labels.values.take([0, -1], axis) for axis in range(3))
    levels = find_aortic_levels(profiles, valve_center, superior, is_aorta_cut)
    atrium = crop_to_label(labels, LA.label)
    outlines = {
        **levels.outlines,
        Site.AORTA: _trace_ascending_aorta(labels, levels, is_aorta_cut),
        Site.TRUNK: _trace_middle_section(labels, TRUNK),
        Site.AORTIC_ANNULUS: _trace_orifice(labels, aortic_valve),
        Site.MITRAL_ANNULUS: _trace_orifice(labels, _find_largest_interface(atrium, LA, LV)),
        Site.LAA_OSTIUM: _trace_orifice(labels, _find_largest_interface(atrium, LA, APPENDAGE)),
    }
    for site, interface in _name_vein_interfaces(labels, atrium, leftward, superior).items():
        outlines[site] = _trace_orifice(labels, interface)
    return SiteSearch(outlines, profiles, levels)


def _crop_to_heart(frame: Frame, grid: Grid) -> Volume:
    """Return all labels in a standard storage order. Only a label at the scan's border touches an edge."""
    size_mm = np.cbrt(np.prod([extent.stop - extent.start for extent in frame.bounding_box] * grid.spacing))
    strides = np.maximum(MAX_VOXEL_FRACTION * size_mm // grid.spacing, 1).astype(int)
    box = tuple(
        slice(max(extent.start - margin, 0), min(extent.stop + margin, size))
        for extent, size, margin in zip(frame.bounding_box, grid.shape, MARGIN_VOXELS * strides, strict=True)
    )
    # The subsampled voxels start at the same side of the patient in any storage order.
    dominant_components = grid.steps[range(3), np.abs(grid.steps).argmax(axis=1)]
    flipped = reorient_array(frame.labels[box], crop_grid(grid, box), grid.steps / dominant_components[:, None])
    assert flipped  # The directions are the grid's own axes.
    labels, origin = standardize_orientation(subsample_volume(Volume(*flipped), strides))
    return Volume(labels.values, Grid(labels.grid.shape, origin, labels.grid.steps))


def _trace_aorta(labels: Volume, superior: np.ndarray) -> tuple[Interface | None, list[AorticProfile]]:
    """Return the aortic valve, if there is one, and the profiles. In a malformed heart the aorta may leave the RV."""
    aorta = crop_to_label(labels, AORTA.label)
    contacts = list(filter(None, (_find_largest_interface(aorta, ventricle, AORTA) for ventricle in (LV, RV))))
    for contact in contacts:
        if contact.area_mm2 >= MIN_VALVE_AREA_FRACTION * max(other.area_mm2 for other in contacts):
            profiles = compute_aortic_profiles(labels, contact, superior)
            if not (profiles and profiles[0].starts_at_valve) or _is_inlet(contact, profiles[0]):
                return contact, profiles
    return None, compute_aortic_profiles(labels, None, superior)


def _is_inlet(contact: Interface, profile: AorticProfile) -> bool:
    """Return whether the vessel leads away from a contact, and does not pass it sideways."""
    diameter_mm = np.sqrt(4 * contact.area_mm2 / np.pi)
    index = np.abs(profile.positions_mm - diameter_mm).argmin()
    is_aligned = profile.tangents[index] @ contact.normal > np.cos(np.radians(MAX_VALVE_TILT_DEGREES))
    return bool(is_aligned and diameter_mm >= MIN_VALVE_DIAMETER_RATIO * profile.min_diameters_mm[index])


def _find_largest_interface(labels: Volume | None, first: Structure, second: Structure) -> Interface | None:
    return next(iter(find_interfaces(labels, first.label, second.label)), None) if labels else None


def _trace_orifice(labels: Volume, interface: Interface | None) -> OutlineOrReason:
    if interface is None:
        return UnmeasuredReason.NOT_FOUND
    return trace_rim(labels, interface, is_waist=not {LV.label, RV.label}.isdisjoint(interface.label_values))


def _trace_ascending_aorta(labels: Volume, levels: AorticLevels, is_cut: bool) -> OutlineOrReason:
    """The middle of a label that the field of view cuts lies too near the root, so prefer the mid-ascending level."""
    outline = levels.outlines[Site.AORTA_ASCENDING]
    return outline if is_cut and isinstance(outline, Outline) else _trace_middle_section(labels, AORTA)


def _trace_middle_section(labels: Volume, vessel: Structure) -> OutlineOrReason:
    section = find_middle_section(labels.values, labels.grid, vessel.label)
    if section is None:
        return UnmeasuredReason.IRREGULAR_OUTLINE
    center, normal = section.center, section.normal
    directions = build_radial_directions(build_plane_axes(normal))
    hits = cast_rays(labels, [vessel.label], center, directions)
    if not hits.is_covered.all():
        return UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
    if not hits.distances_mm.all():
        return UnmeasuredReason.IRREGULAR_OUTLINE
    radii_mm = smooth_radii(hits.distances_mm, HARMONIC_COUNT)
    # The rays give the shape only. The area is that of the smoothed label, as in stored results.
    radii_mm *= np.sqrt(section.area_mm2 / np.pi / np.mean(radii_mm**2))
    return Outline(center + radii_mm[:, None] * directions, normal)


def _find_vein_interfaces(labels: Volume, atrium: Volume) -> list[Interface]:
    """Return the veins' patches, largest first. An irregular one is split if that gives two regular ostia."""
    interfaces = []
    for interface in find_interfaces(atrium, LA.label, VEINS.label):
        is_irregular = _trace_orifice(labels, interface) is UnmeasuredReason.IRREGULAR_OUTLINE
        parts = split_interface(interface) if is_irregular else []
        is_pair = parts and all(isinstance(_trace_orifice(labels, part), Outline) for part in parts)
        interfaces += parts if is_pair else [interface]
    interfaces.sort(key=lambda patch: -patch.area_mm2)
    return [patch for patch in interfaces if patch.area_mm2 >= MIN_OSTIUM_AREA_FRACTION * interfaces[0].area_mm2]


def _name_vein_interfaces(
    labels: Volume, atrium: Volume | None, leftward: np.ndarray, superior: np.ndarray
) -> dict[Site, Interface | None]:
    """Name the veins' ostia by their side of the atrium and their order. A side without any gets the usual two."""
    right_patches: list[Interface] = []
    left_patches: list[Interface] = []
    if atrium:
        center = atrium.grid.to_world(np.argwhere(atrium.values == LA.label).mean(axis=0))
        for patch in _find_vein_interfaces(labels, atrium):
            # An ostium in the roof lies on neither side, but its vein leads to one.
            direction = normalize_vectors(patch.center - center) + patch.normal
            (left_patches if direction @ leftward > 0 else right_patches).append(patch)
    named: dict[Site, Interface | None] = {}
    for sites_by_count, patches in ((RIGHT_VEIN_SITES, right_patches), (LEFT_VEIN_SITES, left_patches)):
        ordered = sorted(patches[:TYPICAL_VEINS_PER_SIDE], key=lambda patch: -patch.center @ superior)
        ordered += patches[TYPICAL_VEINS_PER_SIDE : max(sites_by_count)]
        if ordered:
            named |= dict(zip(sites_by_count[len(ordered)], ordered, strict=True))
        else:
            named |= dict.fromkeys(sites_by_count[TYPICAL_VEINS_PER_SIDE])
    return named

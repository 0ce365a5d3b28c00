"""Compares the connections between a frame's labels with those of a normal heart, which the mesh represents."""

from dataclasses import replace

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.label_runs import count_label_voxels
from heartfit.image.volume import Volume
from heartfit.result.frame import Frame
from heartfit.structures import AORTA, CHAMBERS, LA, LV, RA, RV, TRUNK, Structure
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS, NETWORK_CLASSES

CONNECTION_CODES = frozenset({WarningCode.UNUSUAL_CONNECTION, WarningCode.ABSENT_CHAMBER})
# Areas are those of the shared voxel faces, relative to the four chambers' volume to the power of 2/3, which is
# about 50 cm2 in an adult. A normal valve has 0.1 to 0.4.
MIN_VALVE_AREA = 0.02
VALVES = ((LA, LV), (LV, AORTA), (RA, RV), (RV, TRUNK))
# Labels also touch across a wall that is too thin for the scan. These limits lie above such contacts in normal
# hearts, whose atria share up to 0.21 even in experts' labels.
MAX_CONTACT_AREAS = {
    (LV, RV): 0.03,
    (LA, RA): 0.25,
    (RA, LV): 0.06,
    (LA, RV): 0.06,
    (RV, AORTA): 0.07,
    (LV, TRUNK): 0.05,
}
# A contact between the ventricles from this area, about 7 mm wide, is named even though the mesh is kept.
MIN_SEPTAL_OPENING_AREA = 0.008
# These walls are thinner than a voxel of the coarse network.
THIN_WALLS = ((LA, RA), (RV, AORTA))
# Its other contacts are up to this much larger than at the final resolution.
COARSE_AREA_FACTOR = 2.0
# Relative to the four chambers' volume.
MIN_CHAMBER_FRACTION = 0.02
# With these, the scan cannot show what a structure is connected to.
_UNSEEN_REASONS = (UnmeasuredReason.NO_CONTRAST, UnmeasuredReason.SPARSE_SLICES)
_CLASS_COUNT = len(NETWORK_CLASSES) + 1
_IDENTITY = np.arange(_CLASS_COUNT)


def measure_contact_areas(volume: Volume, value_to_class: np.ndarray = _IDENTITY) -> np.ndarray:
    """Return the symmetric (classes, classes) relative areas between different classes of the network.

    Args:
        value_to_class: The class of each value in `volume`. Only the boundary voxels are looked up.
    """
    spacing_mm = volume.grid.spacing
    values = volume.values
    areas_mm2 = np.zeros(_CLASS_COUNT**2)
    for axis in range(3):
        upper, lower = (values[(slice(None),) * axis + (extent,)] for extent in (slice(1, None), slice(-1)))
        indices = np.unravel_index(np.flatnonzero(upper != lower), upper.shape)
        pairs = value_to_class[upper[indices]] * _CLASS_COUNT + value_to_class[lower[indices]]
        areas_mm2 += np.bincount(pairs, minlength=_CLASS_COUNT**2) * spacing_mm.prod() / spacing_mm[axis]
    chamber_values = np.flatnonzero(np.isin(value_to_class, [_get_class(chamber) for chamber in CHAMBERS]))
    chamber_count = count_label_voxels(values)[chamber_values].sum()
    areas = areas_mm2.reshape(_CLASS_COUNT, _CLASS_COUNT) / (max(chamber_count, 1) * spacing_mm.prod()) ** (2 / 3)
    return areas + areas.T


def has_unusual_contacts(classes: Volume, ignore_septum: bool = False) -> bool:
    """Return whether two of the coarse network's classes touch where a normal heart has a wall that it resolves."""
    ignored_pairs = (*THIN_WALLS, (LV, RV)) if ignore_septum else THIN_WALLS
    return any(
        pair not in ignored_pairs
        for pair in _find_unusual_contacts(measure_contact_areas(classes) / COARSE_AREA_FACTOR)
    )


def has_unusual_connections(frame: Frame) -> bool:
    """Return whether the frame has a warning of an unusual connection or an absent chamber."""
    return any(warning.code in CONNECTION_CODES for warning in frame.warnings)


def check_connections(frame: Frame, grid: Grid) -> Frame:
    """Return the frame with a warning for each unusual connection and absent chamber, and no mesh if there is one."""
    box = frame.bounding_box
    warnings = []
    if frame.voxel_counts.any():
        areas = measure_contact_areas(Volume(frame.labels[box], crop_grid(grid, box)), LABEL_TO_CLASS)
        warnings = _build_warnings(frame, areas)
    is_unusual = any(warning.code in CONNECTION_CODES for warning in warnings)
    outdated_codes = {*CONNECTION_CODES, WarningCode.SEPTAL_OPENING}
    if is_unusual:
        outdated_codes.add(WarningCode.MESH_MISMATCH)
    other_warnings = [warning for warning in frame.warnings if warning.code not in outdated_codes]
    return replace(frame, warnings=(*warnings, *other_warnings), heart=None if is_unusual else frame.heart)


def _build_warnings(frame: Frame, areas: np.ndarray) -> list[QualityWarning]:
    def is_seen(*structures: Structure) -> bool:
        return not any(frame.unmeasured.get(structure.label) in _UNSEEN_REASONS for structure in structures)

    def is_whole(*structures: Structure) -> bool:
        reasons = [frame.unmeasured.get(structure.label) for structure in structures]
        return is_seen(*structures) and UnmeasuredReason.CUT_BY_FIELD_OF_VIEW not in reasons

    min_count = MIN_CHAMBER_FRACTION * sum(frame.voxel_counts[chamber.label] for chamber in CHAMBERS)
    absent = [chamber for chamber in CHAMBERS if frame.voxel_counts[chamber.label] < min_count and is_whole(chamber)]
    clauses = [("{} touches {}", pair) for pair in _find_unusual_contacts(areas) if is_seen(*pair)]
    clauses += [
        ("{} does not open into {}", pair)
        for pair in VALVES
        if _get_area(areas, pair) < MIN_VALVE_AREA and is_whole(*pair) and not set(pair) & set(absent)
    ]
    advice = "The result has no mesh. Check which chamber is which before you use the volumes."
    warnings = [
        QualityWarning(WarningCode.ABSENT_CHAMBER, f"{chamber.name} is absent or rudimentary. {advice}", chamber.label)
        for chamber in absent
    ]
    if clauses:
        findings = "; ".join(template.format(first.name, second.name) for template, (first, second) in clauses)
        _, (first_structure, _) = clauses[0]
        text = f"The labels are not connected as in a normal heart: {findings}. {advice}"
        warnings.append(QualityWarning(WarningCode.UNUSUAL_CONNECTION, text, first_structure.label))
    if not warnings and is_seen(LV, RV) and _get_area(areas, (LV, RV)) > MIN_SEPTAL_OPENING_AREA:
        text = (
            "The ventricles' labels touch through a small opening. Check in the image whether it is a septal defect "
            "or an unresolved membranous septum."
        )
        warnings.append(QualityWarning(WarningCode.SEPTAL_OPENING, text, LV.label))
    return warnings


def _find_unusual_contacts(areas: np.ndarray) -> list[tuple[Structure, Structure]]:
    return [pair for pair, max_area in MAX_CONTACT_AREAS.items() if _get_area(areas, pair) > max_area]


def _get_class(structure: Structure) -> int:
    return int(LABEL_TO_CLASS[structure.label])


def _get_area(areas: np.ndarray, pair: tuple[Structure, Structure]) -> float:
    return float(areas[_get_class(pair[0]), _get_class(pair[1])])

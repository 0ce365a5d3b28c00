"""The notes that accompany a result's measurements: their conventions, and why some values are absent."""

from collections.abc import Iterator

from heartfit.diagnostics import UnmeasuredReason
from heartfit.measurement.cross_sections import describe_cross_sections
from heartfit.measurement.definitions import VENTRICLES
from heartfit.measurement.long_axis import describe_long_axis, describe_withheld_long_axis_values
from heartfit.measurement.measurements import (
    MYOCARDIUM_G_PER_ML,
    compute_body_surface_area_m2,
)
from heartfit.measurement.phases import find_chamber_phases
from heartfit.measurement.strain import describe_lv_deformation
from heartfit.measurement.volumes import find_unmeasured_reason, is_measurable
from heartfit.measurement.wall import get_heart_coordinates, get_named_phases, measure_wall
from heartfit.options import PapillaryConvention
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import CHAMBERS, LV_WALL, RV_WALL, Structure

PAPILLARY_NOTES: dict[PapillaryConvention | None, str] = {
    PapillaryConvention.CAVITY: "Papillary muscles and trabeculae count as cavity, not as mass.",
    PapillaryConvention.MASS: "Papillary muscles and trabeculae count as mass, not as cavity, in both ventricles.",
    None: "Papillary muscles and trabeculae count as they were labelled; HeartFit's own labels make them cavity.",
}


def build_notes(result: Result) -> list[str]:
    """Return the notes as sentences. Those about a frame concern end diastole, or the only frame."""
    frame = result.get_frame_or_ed()
    return [
        *_describe_conventions(result),
        *_describe_fit(result, frame),
        *_describe_absent_values(result),
        *_describe_withheld_thickness(result),
        *describe_cross_sections(result),
        *_describe_withheld_function(result),
        *describe_lv_deformation(result),
        *describe_long_axis(result),
    ]


def describe_withheld_values(result: Result) -> list[str]:
    """Return those of the notes that name a withheld value and its cause, except for values that no scan would give."""
    structures = [
        structure
        for structure in result.structures
        if structure != RV_WALL
        and find_unmeasured_reason(result, result.frames[0], structure) is not UnmeasuredReason.EXTENT_FROM_PRIOR
    ]
    notes = [note for structure in structures for note in _describe_unmeasured_frames(result, structure)]
    return [
        *notes,
        *_describe_withheld_thickness(result),
        *_describe_withheld_function(result),
        *describe_withheld_long_axis_values(result),
    ]


def _describe_conventions(result: Result) -> Iterator[str]:
    yield PAPILLARY_NOTES[result.papillary]
    if result.papillary is PapillaryConvention.MASS:
        yield "Wall thickness is that of the compact wall, without papillary muscles and trabeculae."
    if LV_WALL in result.structures:
        yield f"Mass is the LV myocardium at {MYOCARDIUM_G_PER_ML} g/mL."
    if names := ", ".join(dict.fromkeys(segment.name for segment in result.user_segments)):
        yield f"The user's own segments ({names}) are not measured; a structure's voxels under them still count."
    if compute_body_surface_area_m2(result.metadata):
        yield "Indexed values are per body surface area, by Mosteller's formula."
    else:
        yield "Values are not indexed, since height or weight is unknown."


def _describe_fit(result: Result, frame: Frame) -> Iterator[str]:
    if coordinates := get_heart_coordinates(frame, result.grid):
        basal_slice = coordinates.get_slices(frame.labels)[0]
        names = " and ".join(ventricle.key.upper() for ventricle in VENTRICLES if ventricle.label in basal_slice)
        if frame.valve_planes:
            yield "A basal voxel counts by the fraction of its slab on the ventricle's side of the valve plane."
        elif names:
            yield f"The stack's most basal slice still shows the {names}; any part beyond it is not counted."
    elif frame.medial:
        yield (
            "Wall thickness is that of a medial model fitted to the labels, from the first short-axis slice in which "
            f"the wall encloses the LV. Licence: {result.license_text}."
        )
        if not result.phases:
            yield (
                "Wall thickness is that of the scanned phase, which is arbitrary in an ungated scan. The wall thickens "
                "in systole, and limits for hypertrophy, such as 15 mm, apply only at end diastole."
            )
    elif LV_WALL in result.structures:
        yield "Wall thickness is not measured: outside short-axis stacks, it is measured on request only."


def _describe_absent_values(result: Result) -> Iterator[str]:
    for structure in result.structures:
        if structure == RV_WALL:
            yield "The RV free wall is assumed, and not measured."
            continue
        yield from _describe_unmeasured_frames(result, structure)


def _describe_unmeasured_frames(result: Result, structure: Structure) -> Iterator[str]:
    indices_by_reason: dict[UnmeasuredReason, list[int]] = {}
    for frame in result.frames:
        if reason := find_unmeasured_reason(result, frame, structure):
            indices_by_reason.setdefault(reason, []).append(frame.index)
    for reason, indices in indices_by_reason.items():
        scope = "" if len(indices) == len(result.frames) else f" in frame {', '.join(map(str, indices))}"
        yield f"Not measured{scope}: {structure.name}; {reason.description}."


def _describe_withheld_thickness(result: Result) -> Iterator[str]:
    for phase_name, frame in get_named_phases(result).items():
        if (wall := measure_wall(result, frame)) and wall.papillary_segments:
            yield (
                f"Not measured at {phase_name}: the largest wall thickness, and segment "
                f"{', '.join(map(str, wall.papillary_segments))}; the free wall is thicker there than the septum, and "
                "its label may include a papillary muscle, as the mean thickness and the mass then do."
            )


def _describe_withheld_function(result: Result) -> Iterator[str]:
    """A chamber that no frame measures has a note already."""
    for chamber in CHAMBERS if result.phases else ():
        is_ever_measured = any(is_measurable(result, frame, chamber) for frame in result.frames)
        if is_ever_measured and (reason := find_chamber_phases(result, chamber).withheld_reason):
            yield f"Function is not measured: {chamber.name}; {reason.description}."

"""The table of all measurement keys, with the name, unit and kind of each.

Code that treats measurements differently looks up their definitions here, and never parses a key. To add a
measurement, define it in this module and compute it in `heartfit.measurement.measurements`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from heartfit.measurement.sites import MAX_POSITION_KEY, SITE_DEFINITIONS, format_site_key
from heartfit.measurement.wall import MOTION, SEGMENT_NAMES, THICKENING, THICKNESS, SegmentQuantity
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.structures import CHAMBERS, LA, LV, RA, RV, get_structure

VENTRICLES = (LV, RV)
ATRIA = (LA, RA)
DECIMAL_COUNT = 2
_LABEL_VALUES = range(1, 256)


class MeasurementKind(Enum):
    """How a measurement relates to the frames of a result."""

    # One value for the result.
    SUMMARY = auto()
    # One value for each frame.
    FRAME_VOLUME = auto()
    FRAME_THICKNESS = auto()
    FRAME_STRAIN = auto()
    # Another measurement, divided by body surface area.
    INDEXED = auto()


@dataclass(frozen=True)
class MeasurementDefinition:
    """What a measurement key means.

    Attributes:
        key: The stable identifier in result files.
        name: The display name, without the phase.
        unit: The unit, in ASCII.
        kind: How it relates to the frames.
        is_indexable: Whether it is also reported per body surface area.
        segment: The AHA segment that it describes, if any.
    """

    key: str
    name: str
    unit: str
    kind: MeasurementKind = MeasurementKind.SUMMARY
    is_indexable: bool = False
    segment: int | None = None

    @property
    def indexed_key(self) -> str:
        """The key of this measurement per body surface area."""
        return f"{self.key}_indexed"


def format_segment_key(segment: int, quantity: SegmentQuantity) -> str:
    """Return the key of a quantity in one AHA segment, which counts from 1."""
    return f"segment_{segment:02d}_{quantity.key}"


def _define_volumes() -> Iterator[MeasurementDefinition]:
    # A user's atlas may contain any label value.
    for structure in map(get_structure, _LABEL_VALUES):
        yield MeasurementDefinition(
            f"{structure.key}_volume",
            f"{structure.name} volume",
            "mL",
            kind=MeasurementKind.FRAME_VOLUME,
            is_indexable=structure in CHAMBERS,
        )


def _define_function() -> Iterator[MeasurementDefinition]:
    for ventricle in VENTRICLES:
        key, name = ventricle.key, ventricle.key.upper()
        yield MeasurementDefinition(f"{key}_edv", f"{name} end-diastolic volume", "mL", is_indexable=True)
        yield MeasurementDefinition(f"{key}_esv", f"{name} end-systolic volume", "mL", is_indexable=True)
        yield MeasurementDefinition(f"{key}_stroke_volume", f"{name} stroke volume", "mL", is_indexable=True)
        yield MeasurementDefinition(f"{key}_ejection_fraction", f"{name} ejection fraction", "%")
        yield MeasurementDefinition(f"{key}_cardiac_output", f"{name} cardiac output", "L/min", is_indexable=True)
        yield MeasurementDefinition(f"{key}_peak_ejection_rate", f"{name} peak ejection rate", "mL/s")
        yield MeasurementDefinition(f"{key}_peak_filling_rate", f"{name} peak filling rate", "mL/s")
    for atrium in ATRIA:
        key, name = atrium.key, atrium.key.upper()
        yield MeasurementDefinition(f"{key}_vmax", f"{name} largest volume", "mL", is_indexable=True)
        yield MeasurementDefinition(f"{key}_vmin", f"{name} smallest volume", "mL", is_indexable=True)
        yield MeasurementDefinition(f"{key}_emptying_fraction", f"{name} emptying fraction", "%")


def _define_wall() -> Iterator[MeasurementDefinition]:
    thickness_kind = MeasurementKind.FRAME_THICKNESS
    yield MeasurementDefinition("lv_mass", "LV mass", "g", is_indexable=True)
    yield MeasurementDefinition("lv_wall_thickness_mean", "Mean LV wall thickness", "mm", kind=thickness_kind)
    yield MeasurementDefinition("lv_wall_thickness_max", "Largest LV wall thickness", "mm", kind=thickness_kind)
    for quantity in (THICKNESS, THICKENING, MOTION):
        segment_names = (*SEGMENT_NAMES, "apex") if quantity is THICKNESS else SEGMENT_NAMES
        for segment, segment_name in enumerate(segment_names, start=1):
            yield MeasurementDefinition(
                format_segment_key(segment, quantity),
                f"Segment {segment}, {segment_name}: {quantity.name}",
                quantity.unit,
                kind=thickness_kind if quantity is THICKNESS else MeasurementKind.SUMMARY,
                segment=segment,
            )


def _define_deformation() -> Iterator[MeasurementDefinition]:
    yield MeasurementDefinition("lv_end_diastolic_diameter", "LV end-diastolic diameter", "mm")
    yield MeasurementDefinition("lv_end_systolic_diameter", "LV end-systolic diameter", "mm")
    for direction in ("longitudinal", "circumferential", "radial"):
        yield MeasurementDefinition(f"lv_global_{direction}_strain", f"LV global {direction} strain", "%")
        yield MeasurementDefinition(
            f"lv_{direction}_strain", f"LV {direction} strain", "%", MeasurementKind.FRAME_STRAIN
        )


def _define_cross_sections() -> Iterator[MeasurementDefinition]:
    for site, definition in SITE_DEFINITIONS.items():
        for quantity in definition.quantities:
            name = f"{definition.name} {quantity.noun}"
            yield MeasurementDefinition(format_site_key(site, quantity), name, quantity.unit)
    yield MeasurementDefinition(MAX_POSITION_KEY, "Largest aortic diameter's distance from the annulus", "mm")


def _build_definitions() -> dict[str, MeasurementDefinition]:
    definitions = [
        *_define_volumes(),
        *_define_function(),
        *_define_wall(),
        MeasurementDefinition("mapse", "Mitral annular excursion (MAPSE)", "mm"),
        MeasurementDefinition("tapse", "Tricuspid annular excursion (TAPSE)", "mm"),
        *_define_deformation(),
        *_define_cross_sections(),
        MeasurementDefinition("heart_rate", "Heart rate", "/min"),
        MeasurementDefinition("height", "Height", "cm"),
        MeasurementDefinition("weight", "Weight", "kg"),
        MeasurementDefinition("body_surface_area", "Body surface area (Mosteller)", "m2"),
    ]
    indexed_definitions = [
        MeasurementDefinition(
            source.indexed_key, f"{source.name}, indexed", f"{source.unit}/m2", MeasurementKind.INDEXED
        )
        for source in definitions
        if source.is_indexable
    ]
    return {definition.key: definition for definition in (*definitions, *indexed_definitions)}


DEFINITIONS = _build_definitions()


def build_measurement(key: str, value: float, frame: Frame | None = None, phase_name: str | None = None) -> Measurement:
    """Return the rounded measurement of a defined key. `phase_name` is appended to its name."""
    definition = DEFINITIONS[key]
    return Measurement(
        key=key,
        name=f"{definition.name} at {phase_name}" if phase_name else definition.name,
        value=round(float(value), DECIMAL_COUNT),
        unit=definition.unit,
        frame=frame.index if frame else None,
    )

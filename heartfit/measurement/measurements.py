"""Volumes, mass, function, wall thickness and diameters of a result. Volumes always come from the labels."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from heartfit.measurement.cross_sections import measure_cross_sections
from heartfit.measurement.definitions import (
    DECIMAL_COUNT,
    DEFINITIONS,
    build_measurement,
    format_segment_key,
)
from heartfit.measurement.function import measure_function
from heartfit.measurement.intervals import attach_intervals
from heartfit.measurement.long_axis import measure_long_axis_function, measure_strain_curve
from heartfit.measurement.strain import measure_lv_deformation, measure_short_axis_strain_curves
from heartfit.measurement.volumes import get_volume_ml, is_measurable
from heartfit.measurement.wall import compute_segment_maps, get_named_phases, measure_wall
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.result.metadata import CaseMetadata
from heartfit.result.result import Result
from heartfit.structures import LV_WALL

MYOCARDIUM_G_PER_ML = 1.05


def measure(result: Result) -> list[Measurement]:
    """Return the summary, then each AHA segment's values and, for a cine, each frame's.

    Each pair of key and frame occurs once.
    """
    return add_detailed_measurements(result, measure_summary(result))


def add_detailed_measurements(result: Result, summary: list[Measurement]) -> list[Measurement]:
    """Return what `measure` does, given the values of `measure_summary`."""
    measurements = [*summary, *_measure_segments(result)]
    if result.phases:
        for frame in result.frames:
            measurements += _measure_volumes(result, frame)
            measurements += _measure_wall_thickness(result, frame)
        measurements += measure_strain_curve(result)
        measurements += measure_short_axis_strain_curves(result)
    unique_measurements: dict[tuple[str, int | None], Measurement] = {}
    for measurement in measurements:
        unique_measurements.setdefault((measurement.key, measurement.frame), measurement)
    return list(unique_measurements.values())


def measure_summary(result: Result) -> list[Measurement]:
    """Return the values of the whole cycle, or of the only frame.

    If height and weight are known, each indexable value is followed by its value per body surface area.
    """
    phases = get_named_phases(result)
    measurements = attach_intervals(result, measure_volumetry(result))
    measurements += measure_lv_deformation(result)
    measurements += measure_long_axis_function(result)
    measurements += measure_cross_sections(result)
    for name, phase_frame in phases.items():
        measurements += _measure_wall_thickness(result, phase_frame, name)
    if body_surface_area_m2 := compute_body_surface_area_m2(result.metadata):
        measurements = list(_insert_indexed_values(measurements, body_surface_area_m2))
    return [*measurements, *_list_body_measurements(result.metadata)]


def measure_volumetry(result: Result) -> list[Measurement]:
    """Return the summary's values that follow from the volumes of the labels, without intervals."""
    phase_name, frame = next(iter(get_named_phases(result).items()))
    measurements = list(measure_function(result) if result.phases else _measure_volumes(result, frame, phase_name))
    if is_measurable(result, frame, LV_WALL):
        mass_g = MYOCARDIUM_G_PER_ML * get_volume_ml(result, frame, LV_WALL)
        measurements.append(build_measurement("lv_mass", mass_g, frame, phase_name))
    return measurements


def record_automatic_values(result: Result) -> Result:
    """Fill `automatic_values` of an uncorrected result of either pipeline, unless it has them."""
    if result.automatic_values or result.corrected or result.pipeline is Pipeline.LABELS:
        return result
    return replace(result, automatic_values=compute_comparable_values(result))


def compute_comparable_values(result: Result) -> dict[str, float]:
    """Return the current values of the kind that `Result.automatic_values` holds."""
    # Cardiac output also depends on the heart rate, which the user can change.
    measurements = measure_volumetry(replace(result, metadata=replace(result.metadata, heart_rate_bpm=None)))
    return {measurement.key: measurement.value for measurement in measurements}


def compute_body_surface_area_m2(metadata: CaseMetadata) -> float | None:
    """Apply Mosteller's formula (N Engl J Med 317:1098, 1987). Returns None if height or weight is unknown."""
    if not (metadata.height_cm and metadata.weight_kg):
        return None
    return math.sqrt(metadata.height_cm * metadata.weight_kg / 3600)


def _measure_volumes(result: Result, frame: Frame, phase_name: str | None = None) -> Iterator[Measurement]:
    for structure in result.structures:
        if is_measurable(result, frame, structure):
            volume_ml = get_volume_ml(result, frame, structure)
            yield build_measurement(f"{structure.key}_volume", volume_ml, frame, phase_name)


def _measure_wall_thickness(result: Result, frame: Frame, phase_name: str | None = None) -> Iterator[Measurement]:
    if wall := measure_wall(result, frame):
        yield build_measurement("lv_wall_thickness_mean", wall.mean_thickness_mm, frame, phase_name)
        if wall.caliper:
            yield build_measurement("lv_wall_thickness_max", wall.caliper.thickness_mm, frame, phase_name)


def _measure_segments(result: Result) -> Iterator[Measurement]:
    for segment_map in compute_segment_maps(result):
        for segment, value in enumerate((*segment_map.values, segment_map.apex_value), start=1):
            if np.isfinite(value):
                key = format_segment_key(segment, segment_map.quantity)
                yield build_measurement(key, value, segment_map.frame, segment_map.phase_name)


def _list_body_measurements(metadata: CaseMetadata) -> list[Measurement]:
    values = {
        "heart_rate": metadata.heart_rate_bpm,
        "height": metadata.height_cm,
        "weight": metadata.weight_kg,
        "body_surface_area": compute_body_surface_area_m2(metadata),
    }
    return [build_measurement(key, value) for key, value in values.items() if value]


def _insert_indexed_values(measurements: list[Measurement], body_surface_area_m2: float) -> Iterator[Measurement]:
    def divide_bound(bound: float | None) -> float | None:
        return None if bound is None else round(bound / body_surface_area_m2, DECIMAL_COUNT)

    for measurement in measurements:
        yield measurement
        definition = DEFINITIONS[measurement.key]
        if definition.is_indexable:
            yield Measurement(
                key=definition.indexed_key,
                name=f"{measurement.name}, indexed",
                value=round(measurement.value / body_surface_area_m2, DECIMAL_COUNT),
                unit=DEFINITIONS[definition.indexed_key].unit,
                frame=measurement.frame,
                lower=divide_bound(measurement.lower),
                upper=divide_bound(measurement.upper),
            )

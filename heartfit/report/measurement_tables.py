"""The report's tables of values, with their intervals and reference ranges."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from heartfit.measurement.definitions import DEFINITIONS, VENTRICLES, MeasurementKind
from heartfit.measurement.display import format_interval, format_number, format_reference_range, format_unit
from heartfit.measurement.reference_ranges import ReferenceRange, find_reference_range
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result
from heartfit.structures import Structure

# These values describe the patient, and stand in the report's header.
BODY_KEYS = ("heart_rate", "height", "weight", "body_surface_area")
_VENTRICLE_BY_KEY: Mapping[str, Structure] = {
    f"{ventricle.key}_{name}": ventricle
    for ventricle in VENTRICLES
    for name in ("edv", "esv", "stroke_volume", "ejection_fraction", "cardiac_output", "mass")
}

# A measurement, followed by its indexed value if it has one.
type RowGroup = list[Measurement]


def render_measurement_tables(result: Result, measurements: Sequence[Measurement]) -> str:
    """Return the function of the two ventricles side by side, above the other values of `measure_summary`."""
    groups: list[RowGroup] = []
    for measurement in measurements:
        if DEFINITIONS[measurement.key].kind is MeasurementKind.INDEXED:
            groups[-1].append(measurement)
        elif measurement.key not in BODY_KEYS:
            groups.append([measurement])
    keys = list(DEFINITIONS)
    groups.sort(key=lambda group: keys.index(group[0].key))
    ventricle_tables = [
        [group for group in groups if _VENTRICLE_BY_KEY.get(group[0].key) == ventricle] for ventricle in VENTRICLES
    ]
    if not all(ventricle_tables):
        return _render_tables(result, _split_groups(groups))
    other_groups = [group for group in groups if group[0].key not in _VENTRICLE_BY_KEY]
    return _render_tables(result, ventricle_tables) + _render_tables(result, _split_groups(other_groups))


def _split_groups(groups: list[RowGroup]) -> list[list[RowGroup]]:
    """Split into two tables of about the same number of rows."""
    row_count = math.ceil(sum(map(len, groups)) / 2)
    split_index = next(index for index in range(len(groups) + 1) if sum(map(len, groups[:index])) >= row_count)
    return [groups[:split_index], groups[split_index:]]


def _render_tables(result: Result, tables: list[list[RowGroup]]) -> str:
    measurement_lists = [[measurement for group in groups for measurement in group] for groups in tables if groups]
    if not measurement_lists:
        return ""
    return f'<div class="halves">{"".join(_render_table(result, rows) for rows in measurement_lists)}</div>'


def _render_table(result: Result, measurements: list[Measurement]) -> str:
    """Omit a column that would be empty."""
    ranges = [find_reference_range(result, measurement.key) for measurement in measurements]
    cells_by_title = {
        "90 % interval": [format_interval(measurement) for measurement in measurements],
        "Reference": [format_reference_range(limits) for limits in ranges],
    }
    cells_by_title = {title: cells for title, cells in cells_by_title.items() if any(cells)}
    header = "".join(f'<th class="bounds">{title}</th>' for title in cells_by_title)
    rows = [
        _render_row(measurement, limits, cells)
        for measurement, limits, *cells in zip(measurements, ranges, *cells_by_title.values(), strict=True)
    ]
    head = f'<thead><tr><td></td><th class="number">Value</th><td></td>{header}</tr></thead>'
    return f'<table class="values">{head}<tbody>{"".join(rows)}</tbody></table>'


def _render_row(measurement: Measurement, reference_range: ReferenceRange | None, cells: Sequence[str]) -> str:
    is_indexed = DEFINITIONS[measurement.key].kind is MeasurementKind.INDEXED
    name = '<th scope="row" class="indexed">indexed' if is_indexed else f'<th scope="row">{escape(measurement.name)}'
    value = format_number(measurement.value, measurement.unit)
    row_attribute = ""
    if reference_range and not reference_range.contains(measurement.value):
        value = f"{'▲' if measurement.value > reference_range.upper else '▼'} {value}"
        row_attribute = ' class="outside"'
    bounds = "".join(f'<td class="bounds">{cell}</td>' for cell in cells)
    unit = format_unit(measurement.unit)
    return f'<tr{row_attribute}>{name}</th><td class="number">{value}</td><td class="unit">{unit}</td>{bounds}</tr>'

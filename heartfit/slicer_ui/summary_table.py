"""The main values as a table in Qt's rich text, with the left and the right heart side by side."""

from collections.abc import Mapping, Sequence
from html import escape

from slicer.i18n import tr as _

from heartfit.measurement.definitions import DEFINITIONS
from heartfit.measurement.display import format_interval, format_number, format_reference_range, format_unit
from heartfit.measurement.reference_ranges import find_reference_range
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result

WITHHELD_TEXT = "\N{EN DASH}"
# These colors are legible in Slicer's light and dark styles.
SECONDARY_COLOR = "#808080"
OUT_OF_RANGE_COLOR = "#e0452f"

# A row's title, and the measurement keys of the left and the right side.
type Row = tuple[str, str, str | None]


def render_summary_table(result: Result, measurements: Sequence[Measurement]) -> str:
    """Return each side's values with their intervals, their indexed values and their reference ranges.

    A range applies to the number on its left. A column that would be empty is omitted.
    """
    measurements_by_key = {measurement.key: measurement for measurement in measurements}
    table = [["", *_render_header(_("LV")), *_render_header(_("RV"))]]
    for title, *keys in _list_rows(result, measurements_by_key):
        unit = format_unit(DEFINITIONS[str(keys[0])].unit)
        cells = [cell for key in keys for cell in _render_cells(result, measurements_by_key, key)]
        table.append([f"{escape(title)} {_render_secondary(unit)}", *cells])
    columns = [index for index in range(len(table[0])) if any(row[index] for row in table[1:])]
    rows = (
        "".join(
            f'<td valign="middle" align="{"right" if index else "left"}"><nobr>{row[index]}</nobr></td>'
            for index in columns
        )
        for row in table
    )
    content = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table width="100%" cellspacing="0" cellpadding="1">{content}</table>'


def _list_rows(result: Result, measurements: Mapping[str, Measurement]) -> list[Row]:
    """Return the rows that are shown even if their values are withheld, and the others that have a value."""
    mass_row: Row = (_("Mass"), "lv_mass", None)
    if result.phases:
        rows: list[Row] = [
            (_("EDV"), "lv_edv", "rv_edv"),
            (_("ESV"), "lv_esv", "rv_esv"),
            (_("SV"), "lv_stroke_volume", "rv_stroke_volume"),
            (_("EF"), "lv_ejection_fraction", "rv_ejection_fraction"),
            mass_row,
        ]
        atrial_row: Row = (_("Atrium, max"), "la_vmax", "ra_vmax")
    else:
        rows = [(_("Volume"), "lv_volume", "rv_volume"), mass_row]
        atrial_row = (_("Atrium"), "la_volume", "ra_volume")
    return [*rows, atrial_row] if measurements.keys() & set(atrial_row[1:]) else rows


def _render_header(side: str) -> list[str]:
    return [f"<b>{escape(side)}</b>", *map(_render_secondary, (_("90 %"), _("/m²"), _("normal")))]


def _render_cells(result: Result, measurements: Mapping[str, Measurement], key: str | None) -> list[str]:
    """Return the value, the interval, the indexed value and the reference range of one measurement."""
    if key is None or key not in measurements:
        return [WITHHELD_TEXT if key else "", "", "", ""]
    measurement = measurements[key]
    indexed = measurements.get(DEFINITIONS[key].indexed_key)
    compared = indexed or measurement
    reference_range = find_reference_range(result, compared.key)

    def render_value(item: Measurement) -> str:
        text = format_number(item.value, item.unit)
        if item is not compared or reference_range is None or reference_range.contains(item.value):
            return text
        arrow = "↓" if item.value < reference_range.lower else "↑"
        return f'<font color="{OUT_OF_RANGE_COLOR}">{arrow}{text}</font>'

    return [
        f"<b>{render_value(measurement)}</b>",
        _render_secondary(format_interval(measurement)),
        render_value(indexed) if indexed else "",
        _render_secondary(format_reference_range(reference_range)),
    ]


def _render_secondary(text: str) -> str:
    return f'<font color="{SECONDARY_COLOR}"><small>{escape(text)}</small></font>' if text else ""

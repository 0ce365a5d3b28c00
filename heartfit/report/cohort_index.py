"""A cohort's `index.html`: one row for each study, with a link to its report."""

from collections.abc import Sequence
from html import escape
from urllib.parse import quote

from heartfit.io.filenames import CASES_DIRECTORY, COHORT_TABLE_FILENAME, REPORT_FILENAME, THUMBNAIL_FILENAME
from heartfit.measurement.definitions import VENTRICLES
from heartfit.measurement.display import format_number
from heartfit.measurement.notes import PAPILLARY_NOTES
from heartfit.measurement.volumes import MIN_CURVE_FRAMES
from heartfit.report.cohort_table import (
    WITHHELD_VALUE_EFFECT,
    CohortEntry,
    format_cohort_summary,
    sort_by_review_priority,
)
from heartfit.report.curves import LinearScale
from heartfit.report.html import render_list, render_page

# The columns of the cohort table that the page shows, if any study has them.
COLUMN_TITLES = {
    "lv_edv_ml": "LV EDV (mL)",
    "lv_esv_ml": "LV ESV (mL)",
    "lv_ejection_fraction_percent": "LV EF (%)",
    "rv_edv_ml": "RV EDV (mL)",
    "rv_esv_ml": "RV ESV (mL)",
    "rv_ejection_fraction_percent": "RV EF (%)",
    "lv_volume_ml": "LV at the scanned phase (mL)",
    "rv_volume_ml": "RV at the scanned phase (mL)",
    "lv_mass_g": "LV mass (g)",
}
CURVE_WIDTH = 130
CURVE_HEIGHT = 80
CURVE_MARGIN = 2
STYLE = """<style>
body { max-width: 1400px }
.cohort { width: 100%; font-size: 13px }
.cohort th, .cohort td { padding: 3px 6px }
.cohort img { display: block; width: 270px }
.cohort svg { display: block; width: 130px; margin-top: 4px }
.cohort ul { padding-left: 16px; font-size: 12px }
.flagged { background: #fff4e0 }
</style>"""


def render_cohort_index(entries: Sequence[CohortEntry]) -> str:
    """Return the HTML document, with the studies in the order of `sort_by_review_priority`."""
    column_names = [name for name in COLUMN_TITLES if any(name in entry.columns for entry in entries)]
    titles = [
        "Case",
        "Contours (ED above ES)",
        "Status, questions and warnings",
        *(COLUMN_TITLES[name] for name in column_names),
    ]
    header = "".join(f"<th>{title}</th>" for title in titles)
    rows = "\n".join(_render_row(entry, column_names) for entry in sort_by_review_priority(entries))
    table_link = f'<a href="{COHORT_TABLE_FILENAME}">{COHORT_TABLE_FILENAME}</a>'
    fragments = [
        STYLE,
        f"<p>{format_cohort_summary(entries)} The cases with the most at stake come first. Below a value is its 90 % "
        f"interval. All values: {table_link}.</p>",
        f'<table class="cohort"><thead><tr>{header}</tr></thead><tbody>\n{rows}</tbody></table>',
        *(f'<p class="small">{escape(text)}</p>' for text in _describe_papillary_conventions(entries)),
    ]
    return render_page("HeartFit cohort", fragments, (entry.license for entry in entries))


def _describe_papillary_conventions(entries: Sequence[CohortEntry]) -> list[str]:
    """Return one sentence for each convention in use. If there are several, each names its studies."""
    ids_by_note: dict[str, list[str]] = {}
    for entry in entries:
        if entry.has_result:
            ids_by_note.setdefault(PAPILLARY_NOTES[entry.papillary], []).append(entry.id)
    if len(ids_by_note) == 1:
        return list(ids_by_note)
    return [f"{note} Studies: {', '.join(ids)}." for note, ids in ids_by_note.items()]


def _render_row(entry: CohortEntry, column_names: list[str]) -> str:
    name = escape(entry.id)
    thumbnail = ""
    if entry.has_result:
        directory_url = f"{CASES_DIRECTORY}/{quote(entry.directory.name)}"
        report_url = f"{directory_url}/{REPORT_FILENAME}"
        image = f'<img src="{directory_url}/{THUMBNAIL_FILENAME}" alt="{name}" loading="lazy">'
        thumbnail = f'<a href="{report_url}">{image}</a>'
        name = f'<a href="{report_url}">{name}</a>'
    messages = [entry.error] if entry.error else list(entry.review_messages)
    if entry.max_effect == WITHHELD_VALUE_EFFECT:
        messages.insert(0, "A value of the ventricles is withheld. The report gives the cause.")
    message_list = render_list(messages) if messages else ""
    row_class = "flagged" if messages and not entry.is_accepted else ""
    value_cells = "".join(f'<td class="number">{_render_value(entry, name)}</td>' for name in column_names)
    return (
        f'<tr class="{row_class}"><th scope="row">{name}{_render_volume_curves(entry)}</th><td>{thumbnail}</td>'
        f"<td><b>{escape(entry.status)}</b>{message_list}</td>{value_cells}</tr>"
    )


def _render_value(entry: CohortEntry, column_name: str) -> str:
    cells = (entry.columns.get(column_name + suffix) for suffix in ("", "_lower", "_upper"))
    value, lower, upper = (format_number(cell, "") if isinstance(cell, int | float) else "" for cell in cells)
    return f'{value}<div class="small">{lower}\N{EN DASH}{upper}</div>' if lower else value


def _render_volume_curves(entry: CohortEntry) -> str:
    """Return a plot of both ventricles' volumes over the frames, whose vertical axis starts at 0 mL."""
    ventricle_by_key = {f"{ventricle.key}_volume": ventricle for ventricle in VENTRICLES}
    points = [point for point in entry.curve_points if point.key in ventricle_by_key and point.value > 0]
    frames = {point.frame for point in points}
    if len(frames) < MIN_CURVE_FRAMES:
        return ""
    x_scale = LinearScale((0, max(frames)), (0, CURVE_WIDTH))
    y_scale = LinearScale((0, max(point.value for point in points)), (CURVE_HEIGHT, CURVE_MARGIN))
    lines = []
    for key, ventricle in ventricle_by_key.items():
        coordinates = " ".join(
            f"{x_scale.to_chart(point.frame)},{y_scale.to_chart(point.value)}" for point in points if point.key == key
        )
        lines.append(f'<polyline points="{coordinates}" stroke="rgb{ventricle.color}"/>')
    return (
        f'<svg viewBox="0 0 {CURVE_WIDTH} {CURVE_HEIGHT}" role="img" fill="none" stroke-width="1.5">'
        f'<title>LV and RV volume</title><path d="M0 0V{CURVE_HEIGHT}H{CURVE_WIDTH}" stroke="#999"/>'
        f"{''.join(lines)}</svg>"
    )

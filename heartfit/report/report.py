"""`report.html`: one self-contained page, rendered without a network, display or GPU."""

import math
from collections.abc import Sequence
from dataclasses import replace
from html import escape

import numpy as np
from PIL import Image
from scipy import ndimage

from heartfit.geometry.grid import Grid
from heartfit.image.interpolation import compute_indices_3xn, compute_voxel_positions_3xn
from heartfit.image.scan import Scan
from heartfit.measurement.notes import describe_withheld_values
from heartfit.measurement.reference_ranges import describe_reference_ranges, find_reference_range
from heartfit.measurement.summary import ResultSummary
from heartfit.measurement.wall import get_heart_coordinates, get_named_phases, get_resliced_frame, measure_wall
from heartfit.parallel import call_in_threads
from heartfit.report.bullseye import draw_bullseyes
from heartfit.report.case_details import render_case_details, render_sign_off, render_status
from heartfit.report.corrections import describe_corrections
from heartfit.report.cross_sections import CROSS_SECTION_FOOTNOTE, render_cross_sections
from heartfit.report.curves import render_strain_curves, render_volume_curves
from heartfit.report.html import render_figure, render_figure_grid, render_list, render_page
from heartfit.report.layout import render_section, render_style
from heartfit.report.long_axis import (
    LONG_AXIS_APEX_FOOTNOTE,
    LONG_AXIS_FOOTNOTE,
    render_long_axis_views,
)
from heartfit.report.measurement_tables import render_measurement_tables
from heartfit.report.slice_images import (
    ANATOMICAL_SCREEN_AXES,
    SLICE_QUANTILES,
    SliceView,
    draw_slice_views,
    select_slice_views,
)
from heartfit.report.surface_images import draw_surfaces
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.result.metadata import PatientIdentity
from heartfit.result.result import Result
from heartfit.structures import RV_WALL

SHORT_AXIS_COLUMN_COUNT = 5
ORTHOGONAL_COLUMN_COUNT = 3
FIGURE_COLUMN_COUNT = 4
# Short-axis slices per printed row. Long-axis views leave them less of the page.
MIN_PRINT_COLUMN_COUNT = 6
MIN_PRINT_COLUMN_COUNT_WITH_LONG_AXIS = 9
THUMBNAIL_SIZE_PIXELS = 140
# The positions of the slices to show, as fractions of the way from base to apex.
THUMBNAIL_SLICE_FRACTIONS = (0.25, 0.5, 0.75)
RESLICED_SLICE_FRACTIONS = (0.12, 0.28, 0.44, 0.6, 0.76)
SURFACE_TILT_DEGREES = 30  # Makes the base visible.
MAX_PAGE_FOOTER_LENGTH = 100
RESLICED_FOOTNOTE = "From base to apex, with the RV on the left and the anterior wall at the top."
SHORT_AXIS_FOOTNOTE = f"{RESLICED_FOOTNOTE} Slices count from 1 at the base."
INTERVAL_FOOTNOTE = "An interval is calibrated, on one hospital's scans, to contain an expert's value in 9 of 10."
OUTSIDE_RANGE_FOOTNOTE = "▲ and ▼ mark a value outside its range."


def render_report(result: Result, identity: PatientIdentity | None = None) -> str:
    """Return the report as an HTML document. It names the patient only if `identity` is given."""
    document, _ = render_report_with_thumbnail(ResultSummary(result), identity)
    return document


def render_report_with_thumbnail(
    summary: ResultSummary, identity: PatientIdentity | None = None
) -> tuple[str, Image.Image]:
    """Return the HTML document, and three of its slice images per phase for a cohort's index."""
    result = summary.result
    phases = get_named_phases(result)
    frames = list(phases.values())
    views = select_slice_views(result, frames)
    is_short_axis = get_heart_coordinates(frames[0], result.grid) is not None
    cross_sections, surfaces, slice_images = call_in_threads(
        lambda: render_cross_sections(result),
        lambda: _render_surfaces(result, phases),
        lambda: {frame: draw_slice_views(result, frame, views) for frame in frames},
    )
    apex_footnote = LONG_AXIS_APEX_FOOTNOTE if result.long_axis_views else "The apical cap is not measured."
    withheld_notes = describe_withheld_values(result)
    notes = " ".join(note for note in summary.notes if note not in withheld_notes)
    notes_section = render_section("Notes", f'<p class="small">{escape(notes)}</p>')
    corrections = describe_corrections(result)
    case_names = [result.metadata.label, *((identity.name, identity.patient_id) if identity else ())]
    fragments = [
        render_style(", ".join(filter(None, case_names))[:MAX_PAGE_FOOTER_LENGTH]),
        render_case_details(result, summary.measurements, identity),
        render_status(result),
        _render_findings(summary),
        _render_measurements(result, summary.measurements, withheld_notes),
        _render_curves(result),
        render_section("Corrections", render_list(corrections) if corrections else ""),
        render_sign_off(result),
        # The notes go on the page that has room for them.
        "" if is_short_axis else notes_section,
        render_section("LV wall by AHA segment", _render_bullseyes(result), apex_footnote),
        render_section("Long-axis views", render_long_axis_views(result), LONG_AXIS_FOOTNOTE),
        # Beside the contours of every slice, the surfaces add nothing that is worth a third page.
        render_section("Surfaces", surfaces, css_class="screen-only" if is_short_axis else "unbroken"),
    ]
    for phase_name, frame in phases.items():
        contours = _render_slice_images(result, slice_images[frame], views, is_short_axis)
        if frame is frames[-1]:
            contours += _render_legend(result, SHORT_AXIS_FOOTNOTE if is_short_axis else "")
        fragments.append(render_section(_format_contour_title(result, phase_name, frame), contours))
        resliced = _render_resliced_wall(result, frame)
        fragments.append(render_section(f"Where the wall was measured at {phase_name}", resliced, RESLICED_FOOTNOTE))
    fragments.append(
        render_section("Vessels, annuli and ostia", cross_sections, CROSS_SECTION_FOOTNOTE, "unbroken vessels")
    )
    fragments.append(notes_section if is_short_axis else "")
    page_title = f"HeartFit report: {result.metadata.label}" if result.metadata.label else "HeartFit report"
    document = render_page(page_title, fragments, [result.license_text])
    return document, _draw_thumbnail(list(slice_images.values()), is_short_axis)


def _render_findings(summary: ResultSummary) -> str:
    texts_by_title = {"Warnings": summary.warnings, "Open questions": [question.text for question in summary.questions]}
    content = "".join(f"<h2>{title}</h2>{render_list(texts)}" for title, texts in texts_by_title.items() if texts)
    return f'<section class="warnings">{content}</section>' if content else ""


def _render_measurements(result: Result, summary: Sequence[Measurement], withheld_notes: list[str]) -> str:
    footnotes = [*withheld_notes, describe_reference_ranges(result)]
    if any(find_reference_range(result, measurement.key) for measurement in summary):
        footnotes.append(OUTSIDE_RANGE_FOOTNOTE)
    if any(measurement.lower is not None for measurement in summary):
        footnotes.append(INTERVAL_FOOTNOTE)
    tables = render_measurement_tables(result, summary) or "<p>No value is measured.</p>"
    return render_section("Measurements", tables, " ".join(footnotes), css_class="")


def _render_curves(result: Result) -> str:
    charts = {"Volume curves": render_volume_curves(result), "Strain curves": render_strain_curves(result)}
    content = "".join(render_section(title, chart) for title, chart in charts.items())
    return f'<div class="halves">{content}</div>' if content else ""


def _format_contour_title(result: Result, phase_name: str, frame: Frame) -> str:
    title = f"Contours at {phase_name}"
    if result.phases or frame.index:
        title += f", frame {frame.index}"
        if result.frame_times_ms:
            title += f" ({result.frame_times_ms[frame.index]:.0f} ms)"
    return title


def _render_bullseyes(result: Result) -> str:
    figures = [render_figure(image, title, show_caption=False) for title, image in draw_bullseyes(result).items()]
    return render_figure_grid(figures, FIGURE_COLUMN_COUNT) if figures else ""


def _render_legend(result: Result, footnote: str) -> str:
    entries = (
        f'<span class="key"><i style="background: rgb{structure.color}"></i>{structure.name}</span>'
        for structure in result.structures
        if structure != RV_WALL
    )
    return f'<p class="small">{" ".join(entries)} {footnote}</p>'


def _render_slice_images(result: Result, images: list[Image.Image], views: list[SliceView], is_short_axis: bool) -> str:
    """On paper, the images fill at most two rows."""
    figures = (render_figure(image, view.title) for image, view in zip(images, views, strict=True))
    column_count, print_column_count = ORTHOGONAL_COLUMN_COUNT, math.ceil(len(views) / 2)
    if is_short_axis:
        min_count = MIN_PRINT_COLUMN_COUNT_WITH_LONG_AXIS if result.long_axis_views else MIN_PRINT_COLUMN_COUNT
        column_count = SHORT_AXIS_COLUMN_COUNT
        print_column_count = max(print_column_count, min(min_count, len(views)), SHORT_AXIS_COLUMN_COUNT)
    return f'<div class="slices">{render_figure_grid(figures, column_count, print_column_count)}</div>'


def _render_resliced_wall(result: Result, frame: Frame) -> str:
    """Show evenly spaced short-axis slices of a whole heart, including the one with the caliper."""
    resliced = None if frame.outdated else get_resliced_frame(frame)
    if resliced is None:
        return ""
    resliced_frame, grid = resliced
    resliced_frame = replace(resliced_frame, index=0)
    scan = _resample_scan_frame(result, frame.index, grid)
    resliced_result = replace(result, grid=grid, frames=(resliced_frame,), scan=scan)
    views = select_slice_views(resliced_result, [resliced_frame])
    slice_indices = {views[int(fraction * len(views))].index for fraction in RESLICED_SLICE_FRACTIONS}
    wall = measure_wall(resliced_result, resliced_frame)
    if wall and wall.caliper and (caliper_index := wall.caliper.slice_index) is not None:
        slice_indices.remove(min(slice_indices, key=lambda index: abs(index - caliper_index)))
        slice_indices.add(caliper_index)
    images = draw_slice_views(resliced_result, resliced_frame, [view for view in views if view.index in slice_indices])
    figures = (render_figure(image, "Short axis", show_caption=False) for image in images)
    return render_figure_grid(figures, SHORT_AXIS_COLUMN_COUNT)


def _resample_scan_frame(result: Result, frame_index: int, grid: Grid) -> Scan | None:
    scan = result.scan
    if scan is None:
        return None
    indices = compute_indices_3xn(result.grid, compute_voxel_positions_3xn(grid))
    voxels = ndimage.map_coordinates(scan.voxels[frame_index], indices, np.float32, order=1, mode="nearest")
    return Scan(voxels[None], grid, scan.oriented)


def _render_surfaces(result: Result, phases: dict[str, Frame]) -> str:
    """Draw the surfaces of all phases at one scale."""
    structures = [structure for structure in result.structures if structure != RV_WALL]
    surfaces_by_phase = {
        phase_name: {
            structure: mesh
            for structure in structures
            if (mesh := frame.surfaces.get(structure.key)) and len(mesh.triangles)
        }
        for phase_name, frame in phases.items()
    }
    point_arrays = [mesh.points for surfaces in surfaces_by_phase.values() for mesh in surfaces.values()]
    if not point_arrays:
        return ""
    bounding_points = np.vstack(point_arrays)
    figures = []
    for phase_name, frame in phases.items():
        surfaces = surfaces_by_phase[phase_name]
        if not surfaces:
            continue
        for caption_suffix, screen_axes in _select_surface_views(frame, result.grid).items():
            caption = f"At {phase_name}{caption_suffix}"
            if frame.outdated:
                caption += ": outdated by an edit"
            figures.append(render_figure(draw_surfaces(surfaces, screen_axes, bounding_points), caption))
    return render_figure_grid(
        figures, FIGURE_COLUMN_COUNT if result.phases else ORTHOGONAL_COLUMN_COUNT, SHORT_AXIS_COLUMN_COUNT
    )


def _select_surface_views(frame: Frame, grid: Grid) -> dict[str, np.ndarray]:
    """Return (2, 3) screen axes, right and down, by the text that ends the caption."""
    coordinates = get_heart_coordinates(frame, grid)
    if coordinates is None:
        right, down = ANATOMICAL_SCREEN_AXES["Coronal"]
        return {", from the front": np.array([right, down]), ", from behind": np.array([-right, down])}
    toward_rv, _, toward_apex = coordinates.axes
    tilt = np.radians(SURFACE_TILT_DEGREES)
    down = np.cos(tilt) * toward_apex + np.sin(tilt) * np.cross(toward_rv, toward_apex)
    return {"": np.array([-toward_rv, down])}


def _draw_thumbnail(images_by_phase: list[list[Image.Image]], is_short_axis: bool) -> Image.Image:
    size = THUMBNAIL_SIZE_PIXELS
    thumbnail = Image.new("RGB", (len(THUMBNAIL_SLICE_FRACTIONS) * size, len(images_by_phase) * size))
    for row, images in enumerate(images_by_phase):
        if is_short_axis:
            tiles = [images[int(fraction * len(images))] for fraction in THUMBNAIL_SLICE_FRACTIONS]
        else:
            # The middle slice of each anatomical plane.
            slices_per_plane = len(SLICE_QUANTILES)
            tiles = images[slices_per_plane // 2 :: slices_per_plane]
        for column, tile in enumerate(tiles):
            thumbnail.paste(tile.resize((size, size), Image.Resampling.BOX), (column * size, row * size))
    return thumbnail

"""The report's section on vessels, annuli and ostia: the aorta's diameter along its length, and each cross section."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw
from scipy import linalg, ndimage

from heartfit.geometry.contour import find_longest_chord
from heartfit.image.interpolation import compute_indices_3xn, is_in_bounds_3xn
from heartfit.measurement.aortic_profile import AorticProfile
from heartfit.measurement.cross_sections import (
    ADJUSTED_SUFFIX,
    CrossSection,
    CrossSections,
    compute_cross_sections,
)
from heartfit.measurement.display import format_number, format_unit
from heartfit.measurement.sites import SITE_DEFINITIONS, Quantity, get_site_title
from heartfit.parallel import map_in_threads
from heartfit.report import curves
from heartfit.report.html import render_figure, render_figure_grid
from heartfit.report.slice_images import ANATOMICAL_SCREEN_AXES, BLACK_PERCENTILE, CALIPER_COLOR, CT_BLACK_LEVEL_HU
from heartfit.result.adjustments import Site
from heartfit.result.result import Result

CROSS_SECTION_FOOTNOTE = (
    "Each image is normal to its vessel, or in the plane of its orifice. The bar is 10 mm. Yellow lines come from the "
    "labels, and blue ones were adjusted by the user. Check that each follows the lumen."
)
COLUMN_COUNT = 6
SIZE_PIXELS = 200
# Lines are drawn at this multiple of the size, since Pillow does not antialias them.
OVERSAMPLING_FACTOR = 2
FIELD_OF_VIEW_DIAMETERS = 1.9
SCALE_BAR_MM = 10
# The median of the image's center gets this brightness.
LUMEN_PIXELS = slice(SIZE_PIXELS * 2 // 5, SIZE_PIXELS * 3 // 5)
LUMEN_BRIGHTNESS = 0.62
ADJUSTED_COLOR = (70, 200, 255)
# The space on the chart between the pieces of an aorta that leaves the scan.
PIECE_GAP_MM = 15.0
PROFILE_COLOR = "#0072b2"
# The chart's label of each level, and its vertical offset in SVG user units.
LEVEL_LABELS = {
    Site.AORTA_SINUS: ("Sinus", -10),
    Site.AORTA_JUNCTION: ("Junction", 22),
    Site.AORTA_ASCENDING: ("Mid-ascending", -10),
    Site.AORTA_DESCENDING: ("Mid-descending", -10),
    Site.AORTA_MAX: ("Largest", -26),
}


def render_cross_sections(result: Result) -> str:
    """Return the chart and the images as HTML, or "" if no site is measured."""
    sections = compute_cross_sections(result)
    if not sections.measured:
        return ""
    figures = [
        render_figure(image, f"{get_site_title(site)}: {format_section_values(sections.measured[site])}")
        for site, image in draw_cross_sections(result, sections).items()
    ]
    return _render_profile_chart(sections) + render_figure_grid(figures, COLUMN_COUNT)


def format_section_values(section: CrossSection) -> str:
    """Return a section's values with their units, marked if they are adjusted."""
    texts = [
        f"{format_number(value, quantity.unit)} {format_unit(quantity.unit)}"
        + {Quantity.PERIMETER: " around", Quantity.EQUIVALENT_DIAMETER: " by area"}.get(quantity, "")
        for quantity, value in section.values.items()
    ]
    return ", ".join(texts) + (ADJUSTED_SUFFIX if section.is_adjusted else "")


def compute_screen_axes(normal: np.ndarray) -> np.ndarray:
    """Return the (2, 3) unit vectors in a plane that point right and down, as in the most similar body plane."""
    axes = max(ANATOMICAL_SCREEN_AXES.values(), key=lambda candidate: abs(np.cross(*candidate) @ normal))
    in_plane_axes, _ = linalg.polar(axes - np.outer(axes @ normal, normal))
    return in_plane_axes


def draw_cross_sections(result: Result, sections: CrossSections) -> dict[Site, Image.Image]:
    """Draw an RGB image of each measured site of the reported frame. Without a scan, the labels are the background."""
    frame = result.get_frame_or_ed()

    def draw_section(section: CrossSection) -> Image.Image:
        width_mm = FIELD_OF_VIEW_DIAMETERS * section.longest_diameter_mm
        steps = compute_screen_axes(section.normal) * width_mm / SIZE_PIXELS
        offsets = np.indices((SIZE_PIXELS, SIZE_PIXELS))[::-1] - (SIZE_PIXELS - 1) / 2
        points = section.center[:, None, None] + np.tensordot(steps.T, offsets, 1)
        indices = compute_indices_3xn(result.grid, points)
        if result.scan:
            values = ndimage.map_coordinates(
                result.scan.voxels[frame.index], indices, np.float32, order=1, mode="nearest"
            )
            brightness = _apply_display_window(values)
        else:
            labels = ndimage.map_coordinates(frame.labels, indices, order=0, mode="nearest")
            site_labels = [structure.label for structure in SITE_DEFINITIONS[section.site].structures]
            brightness = np.select([np.isin(labels, site_labels), labels > 0], [0.5, 0.25])
        gray = (255 * brightness * is_in_bounds_3xn(result.grid.shape, indices)).astype(np.uint8)
        return _draw_annotations(Image.fromarray(gray).convert("RGB"), section, steps)

    return dict(zip(sections.measured, map_in_threads(draw_section, sections.measured.values()), strict=True))


def _apply_display_window(values: np.ndarray) -> np.ndarray:
    """Return brightness from 0 to 1. Each image has its own window, since contrast differs widely between vessels."""
    lumen_level = np.median(values[LUMEN_PIXELS, LUMEN_PIXELS])
    black_level = max(np.percentile(values, BLACK_PERCENTILE), CT_BLACK_LEVEL_HU)
    return np.clip(LUMEN_BRIGHTNESS * (values - black_level) / max(lumen_level - black_level, 1e-6), 0, 1)


def _draw_annotations(image: Image.Image, section: CrossSection, steps: np.ndarray) -> Image.Image:
    """Draw the contour, the diameter and the scale bar. `steps` (2, 3) lead to the next pixel right and down."""
    size = OVERSAMPLING_FACTOR * SIZE_PIXELS
    to_pixels = OVERSAMPLING_FACTOR * np.linalg.pinv(steps)
    mask = Image.new("L", (size, size))
    draw = ImageDraw.Draw(mask)

    def draw_line(points: np.ndarray, width: int) -> None:
        draw.line(((points - section.center) @ to_pixels + (size - 1) / 2).ravel().tolist(), 255, width)

    definition = SITE_DEFINITIONS[section.site]
    if section.contour is not None:
        draw_line(np.vstack([section.contour, section.contour[0]]), 1 if definition.is_line else 3)
        if Quantity.LONGEST_DIAMETER in definition.quantities:
            draw_line(find_longest_chord(section.contour), 2)
    if definition.is_line:
        draw_line(section.points, 3)
    image.paste(ADJUSTED_COLOR if section.is_adjusted else CALIPER_COLOR, mask=mask.reduce(OVERSAMPLING_FACTOR))
    bar_pixels = SCALE_BAR_MM / float(np.linalg.norm(steps[0]))
    ImageDraw.Draw(image).rectangle((5, SIZE_PIXELS - 10, 6 + bar_pixels, SIZE_PIXELS - 6), "white", "black")
    return image


def _render_profile_chart(sections: CrossSections) -> str:
    """Return an `<svg>` element with the aorta's pieces side by side, or "" if none has a diameter."""
    profiles = [profile for profile in sections.profiles if profile.measured_length_mm]
    if not profiles:
        return ""
    ends_mm = np.cumsum([profile.positions_mm[-1] + PIECE_GAP_MM for profile in profiles])
    starts_mm = dict(zip(profiles, (0, *ends_mm), strict=False))
    levels = list(_locate_levels(sections, starts_mm))
    diameters_mm = np.concatenate([*(profile.diameters_mm for profile in profiles), [y for _, _, y in levels]])
    # The margins leave room for the levels' labels.
    margin_mm = max(0.3 * float(np.nanmax(diameters_mm) - np.nanmin(diameters_mm)), 3)
    ticks = curves.compute_ticks(np.nanmax(diameters_mm) + margin_mm, max(np.nanmin(diameters_mm) - margin_mm / 2, 0))
    x_scale = curves.LinearScale((0, ends_mm[-1]), (curves.PLOT_LEFT, curves.CHART_WIDTH))
    y_scale = curves.LinearScale((ticks[0], ticks[-1]), (curves.PLOT_BOTTOM, curves.PLOT_TOP))

    x_label = f"Distance along the centerline from {'the annulus' if profiles[0].starts_at_valve else 'its start'} (mm)"
    if len(profiles) > 1:
        x_label += "; each separate piece starts at 0"
    elements = [
        curves.render_text(curves.CHART_WIDTH / 2, curves.CHART_HEIGHT - 6, x_label),
        curves.render_text(0, curves.PLOT_TOP - 10, "Longest aortic diameter (mm)", anchor="start"),
    ]
    for tick in ticks:
        y = y_scale.to_chart(tick)
        elements.append(f'<path d="M{curves.PLOT_LEFT} {y}H{curves.CHART_WIDTH}" stroke="#ddd"/>')
        elements.append(curves.render_text(curves.PLOT_LEFT - 8, y + 4, f"{tick:g}", anchor="end"))
    for profile, start_mm in starts_mm.items():
        for tick in curves.compute_ticks(ends_mm[-1] - PIECE_GAP_MM):
            if tick <= profile.positions_mm[-1]:
                x = x_scale.to_chart(start_mm + tick)
                elements.append(curves.render_text(x, curves.PLOT_BOTTOM + 18, f"{tick:g}"))
        path = _format_path(start_mm + profile.positions_mm, profile.diameters_mm, x_scale, y_scale)
        elements.append(f'<path d="{path}" fill="none" stroke="{PROFILE_COLOR}" stroke-width="2"/>')
    for site, position_mm, diameter_mm in levels:
        x, y = x_scale.to_chart(position_mm), y_scale.to_chart(diameter_mm)
        text, offset = LEVEL_LABELS[site]
        elements.append(f'<circle cx="{x}" cy="{y}" r="4"/>{curves.render_text(x, y + offset, text)}')
    view_box = f"0 0 {curves.CHART_WIDTH} {curves.CHART_HEIGHT}"
    return f'<svg viewBox="{view_box}" role="img" aria-label="Diameter along the aorta">{"".join(elements)}</svg>'


def _locate_levels(
    sections: CrossSections, starts_mm: dict[AorticProfile, float]
) -> Iterator[tuple[Site, float, float]]:
    """Yield each measured level with its position on the chart's axis and its diameter, in mm."""
    for site in LEVEL_LABELS:
        if (location := sections.locate_on_aorta(site)) and location[0] in starts_mm:
            profile, index = location
            yield site, starts_mm[profile] + profile.positions_mm[index], sections.measured[site].longest_diameter_mm


def _format_path(
    x_values: np.ndarray, y_values: np.ndarray, x_scale: curves.LinearScale, y_scale: curves.LinearScale
) -> str:
    """Return SVG path data that is interrupted at each NaN of `y_values`."""
    return "".join(
        f"{'L' if index and np.isfinite(y_values[index - 1]) else 'M'}"
        f"{x_scale.to_chart(x_values[index])} {y_scale.to_chart(y_values[index])}"
        for index in np.flatnonzero(np.isfinite(y_values))
    )

"""Bullseye plots: the LV seen from its apex, with the anterior wall at the top and the septum on the left."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from heartfit.measurement.wall import RINGS, SegmentMap, compute_segment_maps
from heartfit.report.style import COLORMAP_RANGES, MISSING_VALUE_COLOR, apply_colormap, load_font
from heartfit.result.result import Result

WIDTH_PIXELS = 440
HEIGHT_PIXELS = 500
CENTER_PIXELS = np.array([220.0, 244.0])
RADII_PIXELS = (186, 138, 90, 40)  # The ring boundaries, from base to apex.
COLORBAR_BOX = (70, 456, 370, 468)
APEX_SEGMENT = 17
INSERTION_DEGREES = 120  # The anterior insertion, counterclockwise from the right.
TEXT_COLOR = (30, 30, 30)
LUMINANCE_WEIGHTS = (0.3, 0.6, 0.1)
MIN_LUMINANCE_FOR_DARK_TEXT = 125


def draw_bullseyes(result: Result) -> dict[str, Image.Image]:
    """Draw one plot for each segment map, by title. A frame whose thickness is outdated or unmeasured has none."""
    return {_format_title(segment_map): _draw_bullseye(segment_map) for segment_map in compute_segment_maps(result)}


def _format_title(segment_map: SegmentMap) -> str:
    phase = f" at {segment_map.phase_name}" if segment_map.phase_name else ""
    return f"{segment_map.quantity.name.capitalize()}{phase} ({segment_map.quantity.unit})"


def _draw_bullseye(segment_map: SegmentMap) -> Image.Image:
    minimum, maximum = COLORMAP_RANGES[segment_map.quantity.key]
    values = np.append(segment_map.values, segment_map.apex_value)
    colors = apply_colormap((values - minimum) / (maximum - minimum))
    segment_numbers, alpha = _rasterize_segments()
    palette = np.vstack([MISSING_VALUE_COLOR, colors]).astype(np.uint8)
    image = Image.new("RGB", (WIDTH_PIXELS, HEIGHT_PIXELS), "white")
    image.paste(Image.fromarray(palette.take(segment_numbers, axis=0)), mask=alpha)
    _draw_segment_values(image, segment_map, colors)
    _draw_colorbar(image, minimum, maximum)
    draw = ImageDraw.Draw(image)
    center_x, center_y = CENTER_PIXELS
    radius = RADII_PIXELS[0]
    draw.text((center_x, 6), _format_title(segment_map), TEXT_COLOR, load_font(20), anchor="mt")
    draw.text((center_x, center_y - radius - 4), "anterior", TEXT_COLOR, load_font(15), anchor="mb")
    draw.text((center_x, center_y + radius + 4), "inferior", TEXT_COLOR, load_font(15), anchor="mt")
    draw.text((center_x - radius - 5, center_y), "RV", TEXT_COLOR, load_font(15), anchor="rm")
    return image


def _draw_segment_values(image: Image.Image, segment_map: SegmentMap, colors: np.ndarray) -> None:
    draw = ImageDraw.Draw(image)
    decimals = 0 if segment_map.quantity.unit == "%" else 1

    def draw_value(position: np.ndarray, value: float, color: np.ndarray) -> None:
        text = f"{value:z.{decimals}f}" if np.isfinite(value) else "-"
        is_dark = color @ LUMINANCE_WEIGHTS < MIN_LUMINANCE_FOR_DARK_TEXT
        draw.text(tuple(position), text, "white" if is_dark else TEXT_COLOR, load_font(18), anchor="mm")

    for ring_index, ring in enumerate(RINGS):
        radius = (RADII_PIXELS[ring_index] + RADII_PIXELS[ring_index + 1]) / 2
        for offset in range(ring.segment_count):
            angle = np.radians(INSERTION_DEGREES + ring.start_degrees + (offset + 0.5) * 360 / ring.segment_count)
            position = CENTER_PIXELS + radius * np.array([np.cos(angle), -np.sin(angle)])
            segment_index = ring.first_segment + offset - 1
            draw_value(position, segment_map.values[segment_index], colors[segment_index])
    if np.isfinite(segment_map.apex_value):
        draw_value(CENTER_PIXELS, segment_map.apex_value, colors[-1])


def _draw_colorbar(image: Image.Image, minimum: float, maximum: float) -> None:
    left, top, right, bottom = COLORBAR_BOX
    colors = apply_colormap(np.linspace(0, 1, right - left))[None].repeat(bottom - top, axis=0)
    image.paste(Image.fromarray(colors.astype(np.uint8)), (left, top))
    draw = ImageDraw.Draw(image)
    for fraction in (0, 0.5, 1):
        position = (left + fraction * (right - left), bottom + 4)
        draw.text(position, f"{minimum + fraction * (maximum - minimum):g}", TEXT_COLOR, load_font(15), anchor="mt")


@cache
def _rasterize_segments() -> tuple[np.ndarray, Image.Image]:
    """Return each pixel's segment number, and an antialiased alpha mask that leaves out the dividing lines."""
    rows, columns = np.indices((HEIGHT_PIXELS, WIDTH_PIXELS), np.float32)
    x = columns - np.float32(CENTER_PIXELS[0])
    y = np.float32(CENTER_PIXELS[1]) - rows
    radii = np.sqrt(x * x + y * y)
    degrees = np.degrees(np.arctan2(y, x))
    segment_numbers = (radii < RADII_PIXELS[-1]) * np.uint8(APEX_SEGMENT)
    border_distance = RADII_PIXELS[-1] - radii
    for ring_index, ring in enumerate(RINGS):
        outer_radius, inner_radius = RADII_PIXELS[ring_index : ring_index + 2]
        in_ring = (radii < outer_radius) & (radii >= inner_radius)
        ring_radii = radii[in_ring]
        offsets = (degrees[in_ring] - INSERTION_DEGREES - ring.start_degrees) * ring.segment_count / 360
        segment_numbers[in_ring] = ring.first_segment + np.floor(offsets).astype(int) % ring.segment_count
        arc_distance = np.abs(offsets - np.rint(offsets)) * (2 * np.pi / ring.segment_count) * ring_radii
        radial_distance = np.minimum(outer_radius - ring_radii, ring_radii - inner_radius)
        border_distance[in_ring] = np.minimum(arc_distance, radial_distance)
    return segment_numbers, Image.fromarray((255 * np.clip(border_distance - 0.5, 0, 1)).astype(np.uint8))

"""The long-axis views with their contours and hinges."""

import numpy as np
from PIL import Image, ImageDraw

from heartfit.measurement.wall import get_named_phases
from heartfit.report.html import render_figure, render_figure_grid
from heartfit.report.slice_images import CALIPER_COLOR, find_contour_pixels
from heartfit.result.long_axis import LongAxisView, Valve, ViewType
from heartfit.result.result import Result
from heartfit.structures import LA, LV, LV_WALL, RA, RV

IMAGE_SIZE_PIXELS = 384
PRINT_COLUMN_COUNT = 6
HINGE_RADIUS_PIXELS = 4
USER_HINGE_COLOR = (255, 90, 255)
LONG_AXIS_APEX_FOOTNOTE = "The apical cap's thickness is measured in the long-axis views, if they show both its edges."
LONG_AXIS_FOOTNOTE = (
    "The apex is at the bottom. Valve hinges are yellow where they were detected, and magenta where a user placed them."
)


def render_long_axis_views(result: Result) -> str:
    """Return each view at each named phase, or "" if the result has none."""
    phases = get_named_phases(result)
    figures = [
        render_figure(
            draw_long_axis_view(view, view.find_view_frame(frame.index)),
            f"{view.view_type.display_name} at {phase_name}; "
            f"shift corrected by {np.linalg.norm(view.translation_mm):.1f} mm",
        )
        for phase_name, frame in phases.items()
        for view in result.long_axis_views
    ]
    return render_figure_grid(figures, len(ViewType), PRINT_COLUMN_COUNT) if figures else ""


def draw_long_axis_view(view: LongAxisView, frame_index: int) -> Image.Image:
    """Draw one of a view's own frames as an RGB image, with its contours and hinges."""
    size = (IMAGE_SIZE_PIXELS, IMAGE_SIZE_PIXELS)
    image = Image.fromarray(view.images[frame_index]).resize(size, Image.Resampling.BICUBIC).convert("RGB")
    right_heart = (RV, RA) if view.view_type is ViewType.FOUR_CHAMBER else ()
    for structure in (LV_WALL, *right_heart, LA, LV):
        mask = Image.fromarray((view.labels[frame_index] == structure.label) * np.uint8(255))
        inside = np.asarray(mask.resize(size, Image.Resampling.BICUBIC)) > 127
        image.paste(structure.color, mask=Image.fromarray(find_contour_pixels(inside)))
    draw = ImageDraw.Draw(image)
    corrected_valves = {correction.valve for correction in view.user_hinges}
    for valve in (valve for valve in Valve if valve in view.hinges):
        color = USER_HINGE_COLOR if valve in corrected_valves else CALIPER_COLOR
        points = (view.to_pixels(view.hinges[valve][frame_index])[:, ::-1] + 0.5) * size / view.labels.shape[:0:-1]
        draw.line(points.ravel().tolist(), color, width=1)
        for point in points:
            draw.ellipse([*(point - HINGE_RADIUS_PIXELS), *(point + HINGE_RADIUS_PIXELS)], color)
    return image

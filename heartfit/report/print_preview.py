"""An image of a printable model from four sides, with its size."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from heartfit.geometry.mesh import Mesh
from heartfit.report.style import load_font
from heartfit.report.surface_images import BACKGROUND_COLOR, SIZE_PIXELS, draw_surfaces
from heartfit.structures import LV

# The renderer takes its colors from structures.
MATERIAL = replace(LV, color=(235, 215, 185))
# The LPS directions that point right and down in each view.
VIEW_AXES = {
    "Anterior": ((1, 0, 0), (0, 0, -1)),
    "Left": ((0, 1, 0), (0, 0, -1)),
    "Posterior": ((-1, 0, 0), (0, 0, -1)),
    "Superior": ((-1, 0, 0), (0, 1, 0)),
}
CAPTION_PIXELS = 24
FONT_PIXELS = 14


def draw_print_preview(mesh: Mesh) -> Image.Image:
    """Draw an outward-facing mesh in LPS mm. Each view's caption gives its width and height."""
    image = Image.new("RGB", (len(VIEW_AXES) * SIZE_PIXELS, SIZE_PIXELS + CAPTION_PIXELS), BACKGROUND_COLOR)
    for index, (name, axes) in enumerate(VIEW_AXES.items()):
        screen_axes = np.array(axes, float)
        image.paste(draw_surfaces({MATERIAL: mesh}, screen_axes, mesh.points), (index * SIZE_PIXELS, 0))
        width_mm, height_mm = np.ptp(mesh.points @ screen_axes.T, axis=0)
        position = ((index + 0.5) * SIZE_PIXELS, SIZE_PIXELS + CAPTION_PIXELS / 2)
        caption = f"{name}: {width_mm:.0f} x {height_mm:.0f} mm"
        ImageDraw.Draw(image).text(position, caption, fill="black", anchor="mm", font=load_font(FONT_PIXELS))
    return image

"""The font of all drawn images, and the colormap that the report and Slicer's surfaces share."""

from functools import cache

import numpy as np
from PIL import ImageFont

# The values at both ends of the colormap, by quantity: thickness and motion in mm, thickening in %. They are
# fixed, so that a color has the same meaning in every report.
COLORMAP_RANGES = {"thickness": (0, 20), "thickening": (0, 120), "motion": (0, 12)}
COLORMAP_RGB = np.array([[38, 24, 84], [44, 94, 150], [40, 156, 140], [150, 206, 90], [252, 238, 130]])
MISSING_VALUE_COLOR = (226, 226, 226)


def apply_colormap(fractions: np.ndarray) -> np.ndarray:
    """Return (N, 3) RGB from 0 to 255 for `fractions` (N,), clipped to 0 to 1. NaN gives `MISSING_VALUE_COLOR`."""
    stops = np.linspace(0, 1, len(COLORMAP_RGB))
    colors = np.column_stack([np.interp(fractions, stops, channel) for channel in COLORMAP_RGB.T])
    return np.where(np.isfinite(fractions)[:, None], colors, MISSING_VALUE_COLOR)


@cache
def load_font(size_pixels: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Load Pillow's bundled font."""
    return ImageFont.load_default(size_pixels)

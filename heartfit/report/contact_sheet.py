"""All slice images of a result's report, tiled into one image."""

import math

from PIL import Image, ImageDraw

from heartfit.report.slice_images import draw_slice_views, select_slice_views
from heartfit.report.style import load_font
from heartfit.result.result import Result

COLUMN_COUNT = 5
FONT_SIZE_PIXELS = 16
HEADER_HEIGHT_PIXELS = 2 * FONT_SIZE_PIXELS


def draw_contact_sheet(result: Result, caption: str) -> Image.Image:
    """Draw the contours of the result's first frame, below a one-line caption."""
    frame = result.frames[0]
    views = select_slice_views(result, [frame])
    tile_size = views[0].size_pixels
    row_count = math.ceil(len(views) / COLUMN_COUNT)
    sheet = Image.new("RGB", (COLUMN_COUNT * tile_size, row_count * tile_size + HEADER_HEIGHT_PIXELS))
    draw = ImageDraw.Draw(sheet)
    font = load_font(FONT_SIZE_PIXELS)
    for index, (view, tile) in enumerate(zip(views, draw_slice_views(result, frame, views), strict=True)):
        row, column = divmod(index, COLUMN_COUNT)
        left = column * tile_size
        top = row * tile_size + HEADER_HEIGHT_PIXELS
        sheet.paste(tile, (left, top))
        draw.text((left + 4, top + 2), view.title, "white", font, stroke_width=1, stroke_fill="black")
    draw.text((4, FONT_SIZE_PIXELS // 2), caption, "white", font)
    return sheet

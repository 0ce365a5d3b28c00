import numpy as np

from heartfit.report.bullseye import CENTER_PIXELS, draw_bullseyes
from Testing import phantoms


def test_draw_bullseyes_shows_anterior_wall_on_top():
    frame = phantoms.build_frame(wall=lambda degrees, _: np.where(np.abs(degrees - 90) < 28, 19.0, 6.0))
    [image] = draw_bullseyes(phantoms.build_result(frame)).values()
    luminance = np.asarray(image.convert("L")).astype(int)
    column, row = CENTER_PIXELS.astype(int)
    assert luminance[row - 160, column + 40] > luminance[row + 160, column + 40] + 100

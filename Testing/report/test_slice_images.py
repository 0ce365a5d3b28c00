import numpy as np
import pytest

from heartfit.report.slice_images import draw_slice_views, select_slice_views
from heartfit.structures import LV, LV_WALL, RV
from Testing import phantoms


def test_draw_slice_views_shows_rv_left_and_anterior_wall_on_top():
    frame = phantoms.build_frame(wall=lambda degrees, _: np.where(np.abs(degrees - 90) < 28, 19.0, 6.0))
    result = phantoms.build_result(frame)
    views = select_slice_views(result, [frame])
    pixels = np.asarray(draw_slice_views(result, frame, views)[5])
    lv, rv, wall = (np.argwhere((pixels == structure.color).all(axis=-1)) for structure in (LV, RV, LV_WALL))
    pixel_mm = np.linalg.norm(views[5].steps[0])
    assert np.ptp(lv, axis=0) * pixel_mm == pytest.approx([50, 50], abs=1.5)
    assert rv[:, 1].mean() < lv[:, 1].min()
    assert (lv[:, 0].min() - wall[:, 0].min()) * pixel_mm == pytest.approx(19, abs=1.5)

import numpy as np
import pytest

from heartfit.geometry.polydata import clip_and_cap
from Testing.geometry.shapes import build_sphere


def test_clip_and_cap_gives_closed_hemisphere():
    hemisphere = clip_and_cap(build_sphere(10), 0.0)
    assert hemisphere.is_closed()
    assert hemisphere.compute_volume() == pytest.approx(2000 / 3 * np.pi, rel=0.01)

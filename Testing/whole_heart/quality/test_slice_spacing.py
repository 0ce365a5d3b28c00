import numpy as np
import pytest

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL
from heartfit.whole_heart.quality.slice_spacing import withhold_undersampled_structures


@pytest.mark.parametrize(
    ("spacing_mm", "missing_slices", "expected"),
    [(6, (), []), (9, (), [LV_WALL]), (12, (), [LV, LV_WALL]), (5, (1, 2, 4, 5), []), (5, (1, 2, 3, 4), [LV])],
)
def test_withhold_undersampled_structures(spacing_mm, missing_slices, expected):
    labels = np.repeat(np.array([LV.label, LV_WALL.label], np.uint8), 40).reshape(20, 2, 2)
    grid = Grid(labels.shape, np.zeros(3), np.diag([spacing_mm, 1.0, 1.0]))
    scan = Scan(np.zeros((1, *grid.shape), np.float32), grid, oriented=True, missing_slices=missing_slices)
    frame = withhold_undersampled_structures(Frame(0, labels), scan, (LV, LV_WALL))
    assert frame.unmeasured == {structure.label: UnmeasuredReason.SPARSE_SLICES for structure in expected}
    assert len(frame.warnings) == bool(expected)

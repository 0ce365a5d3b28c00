import numpy as np
import pytest

from heartfit.myocardium.methods.apical_leaks import remove_apical_leaks
from heartfit.structures import LV, LV_WALL, RV


@pytest.mark.parametrize(
    ("areas", "expected"),
    [
        ([90, 100, 70, 43, 28, 68, 10], [90, 100, 70, 43, 28, 0, 0]),
        ([10, 20, 100, 70, 43, 28, 30], [10, 20, 100, 70, 43, 28, 30]),
        ([100, 90, 70, 5, 43, 28], [100, 90, 70, 5, 43, 28]),
        ([100, 90, 0, 0, 43, 28], [100, 90, 0, 0, 43, 28]),
    ],
    ids=["leak", "narrow-base", "corrupted-slice", "missing-slices"],
)
def test_remove_apical_leaks_removes_only_lv_that_widens_after_tapering(areas, expected):
    probabilities = (np.arange(100) < np.reshape(areas, (-1, 1, 1))).astype(np.float32)
    actual = remove_apical_leaks(dict.fromkeys((LV.label, RV.label, LV_WALL.label), probabilities))
    actual_areas = {label: values.sum(axis=(1, 2)).tolist() for label, values in actual.items()}
    assert actual_areas == {LV.label: expected, RV.label: areas, LV_WALL.label: expected}

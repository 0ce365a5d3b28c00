import numpy as np
import pytest

from heartfit.whole_heart.labeling.septal_defects import open_septal_defects


@pytest.mark.parametrize(
    ("box", "intensity", "is_opened"),
    [
        pytest.param(np.s_[8:12, 5:10, 5:10], 1.0, True, id="defect"),
        pytest.param(np.s_[8:12, 5:10, 5:10], 0.8, False, id="partial_volume"),
        pytest.param(np.s_[8:11, 5:10, 5:10], 1.0, False, id="crypt"),
        pytest.param(np.s_[8:12, :, 7], 1.0, False, id="streak"),
    ],
)
def test_open_septal_defects_requires_wide_bright_passage(box, intensity, is_opened):
    labels = np.broadcast_to(np.repeat([1, 3, 2], [8, 4, 8])[:, None, None], (20, 16, 16))
    image = np.where(labels == 3, 0.5, 1.0)
    image[box] = intensity
    probabilities = np.moveaxis(np.eye(4, dtype=np.float32)[labels], -1, 0)
    open_septal_defects(probabilities, 1, 2, 3, image)
    expected = labels.copy()
    if is_opened:
        expected[box] = np.array([1, 1, 2, 2])[:, None, None]
    assert np.array_equal(probabilities.argmax(axis=0), expected)

import numpy as np
import pytest
from scipy import ndimage

from heartfit.geometry.label_runs import count_label_voxels, find_label_boxes

LABELS = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 7, 255]), (4, 3, 5)).repeat(3, axis=2)


@pytest.mark.parametrize("labels", [LABELS, LABELS.T[::-1], LABELS[:0, :0, :0]], ids=["contiguous", "view", "empty"])
def test_count_label_voxels_matches_bincount(labels):
    np.testing.assert_array_equal(count_label_voxels(labels), np.bincount(labels[labels > 0], minlength=256))


def test_find_label_boxes_matches_find_objects():
    labels = np.pad(LABELS, 2)
    assert find_label_boxes(labels) == {label: box for label, box in enumerate(ndimage.find_objects(labels), 1) if box}

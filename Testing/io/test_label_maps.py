from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.errors import InputError
from heartfit.geometry.grid import crop_grid
from heartfit.io.images import read_labels, to_sitk
from heartfit.io.label_maps import read_segmentation, reindex_labels
from heartfit.io.seg_nrrd import write_segmentation
from heartfit.structures import LV, RV
from Testing.io.sample_images import CINE, GRID

BOX = (slice(1, 4), slice(2, 9), slice(3, 8))
LABELS = np.zeros(GRID.shape, np.uint8)
LABELS[BOX] = CINE[0][BOX] % 3


@pytest.mark.parametrize("is_cropped", [False, True])
def test_reindex_labels_undoes_permutation_flip_and_crop(is_cropped):
    image = to_sitk(LABELS[BOX], crop_grid(GRID, BOX)) if is_cropped else to_sitk(LABELS, GRID)
    labels, grid = read_labels(sitk.PermuteAxes(sitk.Flip(image, [True, False, True]), [2, 0, 1]))
    np.testing.assert_array_equal(reindex_labels(labels, grid, GRID, "labels"), LABELS)


@pytest.mark.parametrize(
    "target",
    [
        replace(GRID, origin=GRID.origin + GRID.steps[1] / 2),
        replace(GRID, steps=GRID.steps * 1.01),
        replace(GRID, shape=(2, 12, 9)),
    ],
    ids=["half-voxel offset", "other spacing", "labels outside"],
)
def test_reindex_labels_rejects_incompatible_grid(target):
    with pytest.raises(InputError, match="same voxels"):
        reindex_labels(LABELS, GRID, target, "labels")


def test_read_segmentation_restores_renumbered_and_cropped_segments(tmp_path):
    path = tmp_path / "labels.seg.nrrd"
    swapped_labels = np.array([0, RV.label, LV.label], np.uint8)[LABELS[BOX]]
    swapped_structures = [replace(LV, label=RV.label), replace(RV, label=LV.label)]
    write_segmentation(path, swapped_labels, crop_grid(GRID, BOX), swapped_structures)
    np.testing.assert_array_equal(read_segmentation(path, GRID), LABELS)

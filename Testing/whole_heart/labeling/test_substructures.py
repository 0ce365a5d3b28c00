import numpy as np

from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.structures import AORTA, ARCH, BRANCHES, LA, RA, TRUNK, VEINS
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS, NETWORK_CLASSES
from heartfit.whole_heart.labeling.substructures import split_into_substructures
from Testing.helpers import compute_dice


def test_split_into_substructures_labels_new_vein_and_removes_unsupported_component(mri_model):
    (atlas,) = mri_model.atlases
    grid = atlas.build_grid(0.65)
    points = compute_voxel_positions_3xn(grid)
    expected = atlas.labels.sample_nearest_3xn(points)
    offsets = points - points[:, expected == LA.label].mean(axis=1).reshape(3, 1, 1, 1)
    radial_mm = np.hypot(offsets[0], offsets[2])
    vein_mask = (radial_mm < 5) & (offsets[1] > 0) & (offsets[1] < 42) & (expected == 0)
    classes = np.where(vein_mask, LABEL_TO_CLASS[LA.label], LABEL_TO_CLASS[expected])
    classes[:20, :20, :20] = LABEL_TO_CLASS[RA.label]
    one_hot = classes == np.arange(len(NETWORK_CLASSES) + 1).reshape(-1, 1, 1, 1)

    probabilities = split_into_substructures(
        Volume(apply_gaussian_filter(one_hot, 0.5), grid), expected, atlas.label_values
    )
    actual = np.array([0, *atlas.label_values])[probabilities.argmax(axis=0)]
    assert not actual[:18, :18, :18].any()
    assert np.mean(actual[vein_mask & (radial_mm < 3)] == VEINS.label) > 0.6
    for structure in (LA, AORTA, ARCH, TRUNK, BRANCHES):
        assert compute_dice(actual, expected, structure.label) > 0.9

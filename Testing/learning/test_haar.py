import numpy as np

from heartfit.learning.haar import STRIDE_VOXELS, HaarFeatures, sample_box_pairs


def test_compute_feature_map_matches_compute_at_voxels():
    rng = np.random.default_rng(0)
    features = HaarFeatures(rng.random((12, 15, 10), np.float32))
    box_pairs = sample_box_pairs(20, rng)
    feature_maps = np.stack([features.compute_feature_map(box_pair) for box_pair in box_pairs], axis=-1)
    voxel_indices = STRIDE_VOXELS * np.indices(feature_maps.shape[:3]).reshape(3, -1).T
    np.testing.assert_array_equal(features.compute_at_voxels(voxel_indices, box_pairs), feature_maps.reshape(-1, 20))

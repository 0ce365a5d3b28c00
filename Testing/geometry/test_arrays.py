import numpy as np

from heartfit.geometry.arrays import expand_ranges, normalize_vectors


def test_expand_ranges_matches_range():
    range_indices, values = expand_ranges(np.array([2, 5, -1]), np.array([4, 5, 2]))
    assert range_indices.tolist() == [0, 0, 2, 2, 2]
    assert values.tolist() == [2, 3, -1, 0, 1]


def test_normalize_vectors_keeps_zero_vector():
    np.testing.assert_allclose(normalize_vectors(np.array([[3.0, 0, 4], [0, 0, 0]])), [[0.6, 0, 0.8], [0, 0, 0]])

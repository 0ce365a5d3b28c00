import numpy as np

from heartfit.geometry.path_tree import PathTree


def test_path_tree_avoids_costly_voxels_and_accumulates_along_paths():
    mask = np.ones((1, 2, 7), bool)
    costs = np.array([1.0] * 7 + [0.1] * 7)
    tree = PathTree.from_costs(mask, costs, np.arange(14) == 0)
    assert tree.trace_path(6).tolist() == [0, 7, 8, 9, 10, 11, 12, 6]
    np.testing.assert_allclose(tree.accumulate(tree.compute_step_lengths())[6], 6 + np.sqrt(2))
    assert tree.find_ancestors(np.isin(np.arange(14), [9, 11]))[[6, 10, 8]].tolist() == [11, 9, 0]
    assert tree.select_nodes(np.array([10, 11, 12])).accumulate(np.array([2, 5, 3]), np.minimum).tolist() == [2, 2, 2]

"""The tree of least-cost paths from a source through the voxels of a mask."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

_NEIGHBOR_OFFSETS = np.array([offset for offset in itertools.product((-1, 0, 1), repeat=3) if any(offset)])


@dataclass(frozen=True, eq=False)
class PathTree:
    """One node per voxel of a mask, in the order of `array[mask]`.

    Attributes:
        indices: (N, 3) the nodes' voxel indices.
        parents: (N,) the next node toward the source. A source or an unreachable node is its own parent.
    """

    indices: np.ndarray
    parents: np.ndarray

    @classmethod
    def from_costs(cls, mask: np.ndarray, costs: np.ndarray, is_source: np.ndarray) -> Self:
        """Build the tree in the 26-neighborhood, from each node's (N,) cost per voxel of length and source flag."""
        indices = np.argwhere(mask)
        node_ids = np.full(np.add(mask.shape, 2), -1, np.int32)
        node_ids[1:-1, 1:-1, 1:-1][mask] = np.arange(len(indices))
        flat_offsets = _NEIGHBOR_OFFSETS @ node_ids.strides // node_ids.itemsize
        neighbor_ids = node_ids.take(np.flatnonzero(node_ids >= 0)[:, None] + flat_offsets)
        is_edge = neighbor_ids >= 0
        weights = costs[:, None] * np.linalg.norm(_NEIGHBOR_OFFSETS, axis=1)
        row_starts = np.append(0, is_edge.sum(axis=1).cumsum()).astype(np.int32)
        graph = sparse.csr_array((weights[is_edge], neighbor_ids[is_edge], row_starts), (len(indices),) * 2)
        _, parents, _ = csgraph.dijkstra(
            graph, indices=np.flatnonzero(is_source), return_predecessors=True, min_only=True
        )
        return cls(indices, np.where(parents < 0, np.arange(len(indices)), parents))

    def find_ancestors(self, is_marked: np.ndarray) -> np.ndarray:
        """Return (N,) the first marked node on each node's path to its root, or that root if none is marked."""
        ancestors = np.where(is_marked, np.arange(len(self.parents)), self.parents)
        while not np.array_equal(next_ancestors := ancestors[ancestors], ancestors):
            ancestors = next_ancestors
        return ancestors

    def accumulate(self, values: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        """Reduce the (N,) `values` over each node's path. With `np.add`, a root's value must be 0."""
        ancestors = self.parents
        while not np.array_equal(next_ancestors := ancestors[ancestors], ancestors):
            values = operation(values, values[ancestors])
            ancestors = next_ancestors
        return operation(values, values[ancestors])

    def select_nodes(self, nodes: np.ndarray) -> Self:
        """Return the forest of some nodes, in their order. A node whose parent is not among them becomes a root."""
        new_numbers = np.full(len(self.parents), -1)
        new_numbers[nodes] = np.arange(len(nodes))
        parents = new_numbers[self.parents[nodes]]
        return type(self)(self.indices[nodes], np.where(parents < 0, np.arange(len(nodes)), parents))

    def compute_step_lengths(self) -> np.ndarray:
        """Return (N,) the distance from each node to its parent, in voxels."""
        return np.linalg.norm(self.indices - self.indices[self.parents], axis=1)

    def trace_path(self, node: int) -> np.ndarray:
        """Return the nodes from the root to `node`."""
        path = [node]
        while self.parents[path[-1]] != path[-1]:
            path.append(self.parents[path[-1]])
        return np.array(path[::-1])

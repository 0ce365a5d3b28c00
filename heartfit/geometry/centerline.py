"""The centerline of an unbranched vessel, as the centroids of the level sets of a geodesic distance."""

import itertools

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from heartfit.geometry.grid import Grid

# The distance between level sets, relative to the largest spacing, so that each holds a whole layer of voxels.
LEVEL_STEP_VOXELS = 1.5
SMOOTHING_SIGMA_LEVELS = 1.5
# One of each pair of opposite offsets in the 26-neighborhood.
_NEIGHBOR_OFFSETS = np.array([offset for offset in itertools.product((-1, 0, 1), repeat=3) if offset > (0, 0, 0)])


def trace_centerline(mask: np.ndarray, inlet_mask: np.ndarray, grid: Grid) -> np.ndarray:
    """Trace the part of `mask` that is connected to `inlet_mask`, a non-empty subset of it.

    Returns:
        (N, 3) points in LPS mm, from the inlet on.
    """
    indices = np.argwhere(mask)
    node_ids = np.full(np.add(mask.shape, 2), -1, np.int32)
    node_ids[tuple(indices.T + 1)] = np.arange(len(indices))
    flat_offsets = _NEIGHBOR_OFFSETS @ node_ids.strides // node_ids.itemsize
    neighbor_ids = node_ids.take(np.flatnonzero(node_ids >= 0)[:, None] + flat_offsets)
    sources, offset_indices = np.nonzero(neighbor_ids >= 0)
    lengths_mm = np.linalg.norm(_NEIGHBOR_OFFSETS * grid.spacing, axis=1)[offset_indices]
    edges = (sources.astype(np.int32), neighbor_ids[sources, offset_indices])
    graph = sparse.csr_array((lengths_mm, edges), (len(indices), len(indices)))
    distances_mm = csgraph.dijkstra(graph, directed=False, indices=np.flatnonzero(inlet_mask[mask]), min_only=True)

    is_connected = np.isfinite(distances_mm)
    levels = (distances_mm[is_connected] / (LEVEL_STEP_VOXELS * grid.spacing.max())).astype(int)
    counts = np.bincount(levels)
    sums = np.column_stack([np.bincount(levels, coordinates) for coordinates in indices[is_connected].T])
    centroids = grid.to_world(sums[counts > 0] / counts[counts > 0, None])
    return ndimage.gaussian_filter1d(centroids, SMOOTHING_SIGMA_LEVELS, axis=0, mode="nearest")

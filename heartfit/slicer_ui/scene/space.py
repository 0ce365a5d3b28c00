"""Converts between HeartFit's LPS grids and Slicer's RAS matrices.

A result is in its volume's local coordinates, and its nodes are under the volume's parent transform. Arrays are
indexed (k, j, i), in the reverse of VTK's order.
"""

import numpy as np
import slicer
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from heartfit.geometry.grid import Grid
from heartfit.geometry.reorientation import reorient_to_grid
from heartfit.slicer_ui.scene.nodes import Node

# A factor for each coordinate. It also converts RAS to LPS.
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])
RIGID_TOLERANCE = 1e-4


def build_grid(ijk_to_ras: vtkMatrix4x4, dimensions: tuple[int, ...]) -> Grid:
    """Return the grid of a VTK image whose `dimensions` are in (i, j, k) order."""
    matrix = slicer.util.arrayFromVTKMatrix(ijk_to_ras)
    return Grid(dimensions[::-1], matrix[:3, 3] * LPS_TO_RAS, matrix[:3, 2::-1].T * LPS_TO_RAS)


def build_vtk_matrix(axes: np.ndarray, origin: np.ndarray) -> vtkMatrix4x4:
    """Return the matrix that maps a point p to `origin + p @ axes`, for `axes` (3, 3) and `origin` (3,)."""
    matrix = np.eye(4)
    matrix[:3] = np.vstack([axes, origin]).T
    return slicer.util.vtkMatrixFromArray(matrix)


def build_ijk_to_ras(grid: Grid) -> vtkMatrix4x4:
    """Return the matrix from VTK voxel indices to RAS mm."""
    return build_vtk_matrix(grid.steps[::-1] * LPS_TO_RAS, grid.origin * LPS_TO_RAS)


def have_same_voxels(grid: Grid, other: Grid) -> bool:
    """Return whether two grids differ at most in storage order. Slicer flips some volumes when it loads them."""
    return reorient_to_grid(np.broadcast_to(0, grid.shape), grid, other) is not None


def to_world(node: Node, points: np.ndarray) -> np.ndarray:
    """Convert (..., 3) points from the node's local LPS coordinates to world RAS."""
    matrix = _get_to_world_matrix(node)
    return (points * LPS_TO_RAS) @ matrix[:3, :3].T + matrix[:3, 3]


def from_world(node: Node, points: np.ndarray) -> np.ndarray:
    """Convert (..., 3) points from world RAS to the node's local LPS coordinates."""
    matrix = np.linalg.inv(_get_to_world_matrix(node))
    return (points @ matrix[:3, :3].T + matrix[:3, 3]) * LPS_TO_RAS


def is_rigid(node: Node) -> bool:
    """Return whether the parent transform preserves lengths and handedness, so that local measurements are valid."""
    transform_node = node.GetParentTransformNode()
    if transform_node is not None and not transform_node.IsTransformToWorldLinear():
        return False
    linear_part = _get_to_world_matrix(node)[:3, :3]
    return is_orthonormal(linear_part) and np.linalg.det(linear_part) > 0


def is_orthonormal(axes: np.ndarray) -> bool:
    """Return whether the rows of `axes` (3, 3) are orthonormal within `RIGID_TOLERANCE`."""
    return bool(np.allclose(axes @ axes.T, np.eye(3), atol=RIGID_TOLERANCE))


def _get_to_world_matrix(node: Node) -> np.ndarray:
    """Return the (4, 4) parent transform, or the identity if there is none or it is nonlinear."""
    matrix = vtkMatrix4x4()
    transform_node = node.GetParentTransformNode()
    if transform_node is not None and transform_node.IsTransformToWorldLinear():
        transform_node.GetMatrixTransformToWorld(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)

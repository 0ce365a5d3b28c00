"""Builds the polygon that displays each valve plane. It accesses no node."""

import numpy as np
from scipy.linalg import null_space
from scipy.spatial import ConvexHull, QhullError
from vtkmodules.vtkCommonDataModel import vtkPolyData

from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.mesh import Mesh
from heartfit.result.basal_fractions import select_active_planes
from heartfit.result.frame import Frame
from heartfit.result.valve_plane import ValvePlane
from heartfit.slicer_ui.scene import surfaces


def build_plane_polydata(frame: Frame, grid: Grid) -> vtkPolyData:
    """Return a polygon in RAS mm for each plane that cuts the frame's volumes."""
    planes = select_active_planes(frame, grid)
    meshes = {str(label): _build_polygon(frame, grid, label, plane) for label, plane in planes.items()}
    return surfaces.build_merged_polydata(meshes)


def _build_polygon(frame: Frame, grid: Grid, label: int, plane: ValvePlane) -> Mesh:
    """Return the convex hull of the cavity's basal voxels, projected onto the plane. It is empty without a cavity."""
    cropped_grid = crop_grid(grid, frame.bounding_box)
    mask = (frame.labels[frame.bounding_box] == label) & ~plane.compute_outflow_mask(cropped_grid)
    offsets = cropped_grid.to_world(np.argwhere(mask)) - plane.point
    depths_mm = offsets @ plane.normal
    is_basal = depths_mm < max(depths_mm.min(initial=np.inf), 0) + grid.spacing.max()
    axes = null_space(plane.normal[None])
    try:
        hull = ConvexHull(offsets[is_basal] @ axes)
    except (QhullError, ValueError):
        return Mesh(np.zeros((0, 3)), np.zeros((0, 3), int))
    indices = np.arange(1, len(hull.vertices) - 1)
    triangles = np.column_stack([np.zeros_like(indices), indices, indices + 1])
    return Mesh(plane.point + hull.points[hull.vertices] @ axes.T, triangles)

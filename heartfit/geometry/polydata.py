"""Conversion between `Mesh` and `vtkPolyData`, and the VTK filters that produce meshes."""

import numpy as np
from numpy.typing import ArrayLike
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkImageData, vtkPlane, vtkPlaneCollection, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D
from vtkmodules.vtkFiltersGeneral import vtkClipClosedSurface

from heartfit.geometry.mesh import Mesh, remove_unused_points


def convert_to_polydata(mesh: Mesh) -> vtkPolyData:
    """Copy a mesh into a new `vtkPolyData`."""
    points = vtkPoints()
    points.SetData(numpy_to_vtk(mesh.points, deep=True))
    cells = vtkCellArray()
    cells.SetData(3, numpy_to_vtkIdTypeArray(mesh.triangles.astype(np.int64).ravel(), deep=True))
    polydata = vtkPolyData()
    polydata.SetPoints(points)
    polydata.SetPolys(cells)
    return polydata


def convert_from_polydata(polydata: vtkPolyData) -> Mesh:
    """Copy a `vtkPolyData` whose polygons are all triangles. Points that no triangle uses are dropped."""
    triangles = vtk_to_numpy(polydata.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    points = vtk_to_numpy(polydata.GetPoints().GetData()).astype(float)
    return remove_unused_points(Mesh(points, triangles))


def clip_and_cap(mesh: Mesh, min_z: float, normal: ArrayLike = (0, 0, 1)) -> Mesh:
    """Return the part of a mesh above the plane through (0, 0, `min_z`) with the (3,) `normal`, closed by a flat cap.

    The mesh may be open only below that plane.
    """
    plane = vtkPlane()
    plane.SetOrigin(0, 0, min_z)
    plane.SetNormal(*np.asarray(normal, float))
    planes = vtkPlaneCollection()
    planes.AddItem(plane)
    clipper = vtkClipClosedSurface()
    clipper.SetClippingPlanes(planes)
    clipper.SetInputData(convert_to_polydata(mesh))
    clipper.Update()
    return convert_from_polydata(clipper.GetOutput())


def clip_at_plane(mesh: Mesh, point: np.ndarray, normal: np.ndarray) -> Mesh:
    """Return the capped part of a closed mesh on the `normal` side of the plane through `point`; both are (3,)."""
    clipped_mesh = clip_and_cap(Mesh(mesh.points - point, mesh.triangles), 0.0, normal)
    return Mesh(clipped_mesh.points + point, clipped_mesh.triangles)


def extract_isosurface(field: np.ndarray, level: float, spacing: tuple[float, ...] = (1.0, 1.0, 1.0)) -> Mesh:
    """Contour a 3D scalar field with the flying edges algorithm.

    Args:
        field: Values indexed (z, y, x).
        level: The value to contour.
        spacing: Voxel size in (x, y, z) order, the reverse of the index order.

    Returns:
        A mesh with (x, y, z) points, whose origin is the center of the first voxel.
    """
    image = vtkImageData()
    image.SetDimensions(*field.shape[::-1])
    image.SetSpacing(*spacing)
    image.GetPointData().SetScalars(numpy_to_vtk(field.ravel(), deep=True))
    contour = vtkFlyingEdges3D()
    contour.SetInputData(image)
    contour.SetValue(0, level)
    contour.ComputeNormalsOff()
    contour.Update()
    return convert_from_polydata(contour.GetOutput())

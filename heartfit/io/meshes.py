"""Reads and writes triangle meshes in LPS millimeters: VTK's XML format, and STL, PLY and OBJ for export."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkCommand, vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkFieldData
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLPolyDataWriter

from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.polydata import convert_to_polydata

# Slicer and others search a header for SPACE=. An STL header must not begin with "solid", which marks a text file.
SURFACE_HEADER = "HeartFit surface in millimetres. SPACE=LPS"

_STL_HEADER_BYTES = 84
_STL_TRIANGLE_BYTES = 50
_PLY_POINT_BYTES = 12
_PLY_TRIANGLE_BYTES = 13


def write_mesh(
    path: Path,
    mesh: Mesh,
    point_values: Mapping[str, np.ndarray] | None = None,
    triangle_values: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write a `.vtp` file with float32 points, and optional named arrays with one row per point or per triangle."""
    polydata = convert_to_polydata(Mesh(mesh.points.astype(np.float32), mesh.triangles))
    polydata.GetPolys().ConvertTo32BitStorage()
    _add_arrays(polydata.GetPointData(), point_values or {})
    _add_arrays(polydata.GetCellData(), triangle_values or {})
    coordinate_system = vtkStringArray()  # Slicer reads this field.
    coordinate_system.SetName("SPACE")
    coordinate_system.InsertNextValue("LPS")
    polydata.GetFieldData().AddArray(coordinate_system)
    writer = vtkXMLPolyDataWriter()
    writer.SetInputData(polydata)
    writer.SetCompressionLevel(1)
    writer.WriteToOutputStringOn()
    writer.Write()
    path.write_text(writer.GetOutputString(), encoding="ascii")


def write_heart_mesh(path: Path, heart: HeartMesh, point_values: Mapping[str, np.ndarray] | None = None) -> None:
    """Write a `.vtp` file whose triangle arrays `inside` and `outside` hold the labels on both sides."""
    write_mesh(path, heart.mesh, point_values, {"inside": heart.face_labels[:, 0], "outside": heart.face_labels[:, 1]})


def read_mesh(path: Path) -> tuple[Mesh, dict[str, np.ndarray]]:
    """Read a file from `write_mesh`.

    Returns:
        The mesh, and its point arrays and triangle arrays by name.

    Raises:
        ValueError: The file is damaged.
    """
    reader = vtkXMLPolyDataReader()
    error_events: list[str] = []
    for subject in (reader, reader.GetExecutive()):
        subject.AddObserver(vtkCommand.ErrorEvent, lambda _, event: error_events.append(event))
    reader.ReadFromInputStringOn()
    reader.SetInputString(path.read_text(encoding="ascii"))
    reader.Update()
    if error_events:
        raise ValueError(f"{path.name} is damaged")
    polydata = reader.GetOutput()
    if not polydata.GetNumberOfPoints():
        return Mesh(np.empty((0, 3)), np.empty((0, 3), int)), {}
    points = vtk_to_numpy(polydata.GetPoints().GetData()).astype(float)
    triangles = vtk_to_numpy(polydata.GetPolys().GetConnectivityArray()).astype(int).reshape(-1, 3)
    return Mesh(points, triangles), _copy_arrays(polydata.GetPointData()) | _copy_arrays(polydata.GetCellData())


def write_stl(path: Path, mesh: Mesh) -> None:
    """Write a binary STL file. Raises `OSError` if it is incomplete."""
    from vtkmodules.vtkIOGeometry import vtkSTLWriter  # Deferred: only exports need this library.

    writer = vtkSTLWriter()
    writer.SetHeader(SURFACE_HEADER)
    _run_binary_writer(writer, path, mesh)
    if path.stat().st_size != _STL_HEADER_BYTES + _STL_TRIANGLE_BYTES * len(mesh.triangles):
        raise OSError(f"{path.name} was not written completely")


def write_ply(path: Path, mesh: Mesh) -> None:
    """Write a binary PLY file. Raises `OSError` if it is incomplete."""
    from vtkmodules.vtkIOPLY import vtkPLYWriter  # Deferred: only exports need this library.

    writer = vtkPLYWriter()
    writer.AddComment(SURFACE_HEADER)
    _run_binary_writer(writer, path, mesh)
    _, header_end, data = path.read_bytes().partition(b"end_header\n")
    expected_data_bytes = _PLY_POINT_BYTES * len(mesh.points) + _PLY_TRIANGLE_BYTES * len(mesh.triangles)
    if not header_end or len(data) != expected_data_bytes:
        raise OSError(f"{path.name} was not written completely")


def write_obj(path: Path, mesh: Mesh) -> None:
    """Write an OBJ file. VTK's writer is not used, because it has no comment field for `SURFACE_HEADER`."""
    template = f"# {SURFACE_HEADER}\n" + "v %.4f %.4f %.4f\n" * len(mesh.points) + "f %d %d %d\n" * len(mesh.triangles)
    values = (*mesh.points.ravel().tolist(), *(mesh.triangles + 1).ravel().tolist())
    path.write_bytes((template % values).encode())


SURFACE_WRITERS: Mapping[str, Callable[[Path, Mesh], None]] = {
    ".stl": write_stl,
    ".obj": write_obj,
    ".ply": write_ply,
    ".vtp": write_mesh,
}


def _run_binary_writer(writer: Any, path: Path, mesh: Mesh) -> None:
    """Run VTK's STL or PLY writer. They raise nothing for a full disk, so the caller must check the file's size."""
    path.open("wb").close()  # Unlike VTK, the operating system reports why a file cannot be opened.
    writer.AddObserver(vtkCommand.ErrorEvent, lambda *_: None)  # Keeps VTK from printing.
    writer.SetInputData(convert_to_polydata(mesh))
    writer.SetFileName(os.fsencode(path))
    writer.SetFileTypeToBinary()
    writer.Write()


def _add_arrays(field_data: vtkFieldData, arrays: Mapping[str, np.ndarray]) -> None:
    for name, values in arrays.items():
        array = numpy_to_vtk(values, deep=True)
        array.SetName(name)
        field_data.AddArray(array)


def _copy_arrays(field_data: vtkFieldData) -> dict[str, np.ndarray]:
    arrays = [field_data.GetArray(index) for index in range(field_data.GetNumberOfArrays())]
    return {array.GetName(): vtk_to_numpy(array).copy() for array in arrays}

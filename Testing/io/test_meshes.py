import numpy as np
import pytest
from vtkmodules.vtkIOGeometry import vtkOBJReader, vtkSTLReader
from vtkmodules.vtkIOPLY import vtkPLYReader

from heartfit.geometry.mesh import Mesh
from heartfit.geometry.polydata import convert_from_polydata
from heartfit.io.meshes import SURFACE_WRITERS, read_mesh, write_mesh

TETRAHEDRON = Mesh(
    np.array([[0, 0, 0], [2, 0, 0], [0, 3, 0], [0, 0, 4]]) - 10.25,
    np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]),
)
READERS = {".stl": vtkSTLReader, ".ply": vtkPLYReader, ".obj": vtkOBJReader}


@pytest.mark.parametrize("suffix", READERS)
def test_surface_writers_keep_triangles_and_state_lps(tmp_path, suffix):
    path = tmp_path / f"Herz ü{suffix}"
    SURFACE_WRITERS[suffix](path, TETRAHEDRON)
    reader = READERS[suffix]()
    reader.SetFileName(str(path))
    reader.Update()
    mesh = convert_from_polydata(reader.GetOutput())
    np.testing.assert_array_equal(mesh.points[mesh.triangles], TETRAHEDRON.points[TETRAHEDRON.triangles])
    assert b"SPACE=LPS" in path.read_bytes()
    assert not path.read_bytes().startswith(b"solid")


@pytest.mark.parametrize("suffix", SURFACE_WRITERS)
def test_surface_writers_accept_empty_mesh(tmp_path, suffix):
    path = tmp_path / f"empty{suffix}"
    SURFACE_WRITERS[suffix](path, Mesh(np.empty((0, 3)), np.empty((0, 3), int)))
    assert path.stat().st_size > 0


@pytest.mark.parametrize("suffix", SURFACE_WRITERS)
def test_surface_writers_raise_for_unwritable_path(tmp_path, suffix):
    with pytest.raises(OSError):
        SURFACE_WRITERS[suffix](tmp_path / "absent" / f"a{suffix}", TETRAHEDRON)


def test_write_mesh_round_trips_point_and_triangle_arrays(tmp_path):
    write_mesh(tmp_path / "a.vtp", TETRAHEDRON, {"thickness": np.arange(4.0)}, {"sheet": np.array([3, 1, 2, 0])})
    mesh, arrays = read_mesh(tmp_path / "a.vtp")
    np.testing.assert_array_equal(mesh.points, TETRAHEDRON.points)
    np.testing.assert_array_equal(mesh.triangles, TETRAHEDRON.triangles)
    assert (arrays["thickness"].tolist(), arrays["sheet"].tolist()) == ([0, 1, 2, 3], [3, 1, 2, 0])

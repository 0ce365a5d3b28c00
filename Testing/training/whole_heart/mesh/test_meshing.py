import numpy as np
import pytest

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_mesh import extract_enclosing_surface, find_interface_triangles, voxelize_on_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.training.whole_heart.mesh.meshing import mesh_label_map


@pytest.mark.parametrize("handedness", [1, -1])
def test_mesh_label_map_gives_two_hemispheres_one_interface(handedness):
    grid = Grid((44, 44, 44), np.array([-21.5 * handedness, -21.5, -21.5]), np.diag([handedness, 1.0, 1.0]))
    positions = compute_voxel_positions_3xn(grid)
    labels = np.where(positions[2] > 0, 1, 2).astype(np.uint8)
    labels[np.linalg.norm(positions, axis=0) >= 20] = 0
    mesh, face_labels = mesh_label_map(Volume(labels, grid), 4.0)
    interface_area_vectors = mesh.compute_area_vectors()[find_interface_triangles(face_labels, 1, 2)]
    assert np.linalg.norm(interface_area_vectors, axis=1).sum() == pytest.approx(1257, rel=0.05)
    for inside_labels, volume_fraction in (([1], 0.5), ([2], 0.5), ([1, 2], 1)):
        surface = extract_enclosing_surface(mesh, face_labels, inside_labels)
        assert surface.is_closed()
        assert surface.compute_volume() == pytest.approx(volume_fraction * 33510, rel=0.04)
    assert np.mean(voxelize_on_grid(mesh, face_labels, grid) == labels) > 0.985

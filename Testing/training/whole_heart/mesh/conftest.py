import pytest

from heartfit.geometry.grid import build_box_grid
from heartfit.geometry.heart_mesh import voxelize_on_grid
from heartfit.geometry.mesh import Mesh
from heartfit.image.volume import Volume
from heartfit.whole_heart.mesh.model import load_shipped_mesh_model


@pytest.fixture(scope="session")
def mean_heart():
    """The shipped mesh model, its mean mesh, and that mesh's label map."""
    model = load_shipped_mesh_model()
    mesh = Mesh(model.shape.mean, model.template.triangles)
    grid = build_box_grid(mesh.points.min(axis=0) - 10, mesh.points.max(axis=0) + 10, 1.5)
    return model, mesh, Volume(voxelize_on_grid(mesh, model.template.face_labels, grid), grid)

from dataclasses import replace

import numpy as np
import pytest

from heartfit.geometry.arrays import dot
from heartfit.geometry.grid import build_box_grid
from heartfit.geometry.heart_mesh import voxelize_on_grid
from heartfit.geometry.mesh import Mesh
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import LV, LV_WALL, RV
from heartfit.training.whole_heart.mesh.detectors import TrainingSample
from heartfit.training.whole_heart.mesh.simulated_search import select_boundary_functions
from heartfit.whole_heart.atlas.propagation import MovingImage
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes, search_boundaries
from heartfit.whole_heart.mesh.detectors.simulated_search import SimulatedSearchDetector
from heartfit.whole_heart.mesh.model import load_shipped_mesh_model

# By label value. Outward, the intensity falls at the endocardium, rises at the epicardium, and falls less at the RV.
INTENSITIES = np.array([0.6, 1, 1, 1, 1, 0.25, 1, 1], np.float32)
STEP_MM = 2.4


def render_training_shape(model, shape_index):
    points = model.training_shapes[shape_index]
    grid = build_box_grid(points.min(axis=0) - 25, points.max(axis=0) + 25, 1.8)
    labels = voxelize_on_grid(Mesh(points, model.template.triangles), model.template.face_labels, grid)
    noise = np.random.default_rng(shape_index).normal(0, 0.02, grid.shape).astype(np.float32)
    image = Volume(apply_gaussian_filter(INTENSITIES[labels], 0.6) + noise, grid)
    return TrainingSample(image, points, np.ones(len(model.template.triangles), bool))


@pytest.fixture(scope="module")
def trained_model():
    model = load_shipped_mesh_model().core
    samples = [render_training_shape(model, shape_index) for shape_index in (12, 13)]
    return replace(model, arrays={**model.arrays, **select_boundary_functions(model, Modality.MRI, samples)})


@pytest.mark.parametrize("face_labels", [(LV.label, LV_WALL.label), (LV_WALL.label, 0), (RV.label, 0)])
def test_simulated_search_detector_finds_boundary_in_held_out_shape(trained_model, face_labels):
    template = trained_model.template
    sample = render_training_shape(trained_model, 14)
    triangle_indices = np.arange(len(template.triangles))
    expected = BoundaryProbes.from_mesh(
        Mesh(sample.points, template.triangles), triangle_indices, STEP_MM, search_radius=5, scale=1.0
    )
    offsets_mm = np.random.default_rng(0).choice([-7.0, 7.0], (len(triangle_indices), 1))
    probes = replace(expected, centers=expected.centers + offsets_mm * expected.normals)
    detector = SimulatedSearchDetector(trained_model, Modality.MRI, MovingImage(sample.image))
    boundaries = search_boundaries(probes, detector, distance_penalty=0.4)
    is_correct = np.abs(dot(boundaries.targets - expected.centers, expected.normals)) < STEP_MM
    assert is_correct[(template.face_labels == face_labels).all(axis=1)].mean() > 0.8

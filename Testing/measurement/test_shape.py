from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from heartfit.api.segmentation import segment_myocardium
from heartfit.geometry.grid import Grid
from heartfit.io.images import to_sitk
from heartfit.measurement.shape import extract_shape
from heartfit.measurement.shape_analysis import analyze_points
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL, RV
from heartfit.whole_heart.mesh.model import load_shipped_mesh_model

MIRROR = np.diag([-1.0, 1.0, 1.0])


def test_mirrored_stack_gives_same_shape(phantom, phantom_result):
    grid = Grid(phantom.grid.shape, phantom.grid.origin @ MIRROR, phantom.grid.steps @ MIRROR)
    mirrored_result = segment_myocardium(to_sitk(phantom.voxels, grid), phantom.landmarks @ MIRROR)
    shape, mirrored_shape = (extract_shape(result.frames[0]) for result in (phantom_result, mirrored_result))
    np.testing.assert_array_equal(mirrored_shape.mesh.triangles, shape.mesh.triangles)
    assert np.linalg.norm(mirrored_shape.mesh.points - shape.mesh.points, axis=1).mean() < 0.5


def test_shape_of_stack_has_endocardium_within_epicardium(phantom_result):
    shape = extract_shape(phantom_result.frames[0])
    endocardium, epicardium = shape.surface([LV.label]), shape.surface([LV.label, LV_WALL.label])
    assert (np.ptp(endocardium.points, axis=0) < np.ptp(epicardium.points, axis=0)).all()
    offsets = endocardium.compute_centroids() - endocardium.points.mean(axis=0)
    assert (np.sum(offsets * endocardium.compute_area_vectors(), axis=1) > 0).mean() > 0.95
    assert shape.surface([RV.label]).points[:, 0].mean() > endocardium.points[:, 0].mean() + 20
    assert extract_shape(replace(phantom_result.frames[0], outdated=True)) is None


@pytest.mark.parametrize("reflection", [np.eye(3), MIRROR])
def test_shape_of_whole_heart_is_independent_of_pose(reflection):
    model = load_shipped_mesh_model()
    heart = model.template.build_heart_mesh(model.shape.mean)
    moved_heart = heart.transform(reflection @ Rotation.from_rotvec([0.3, 1, -2]).as_matrix())
    shape, moved_shape = (extract_shape(Frame(0, np.zeros((1, 1, 1)), heart=item)) for item in (heart, moved_heart))
    np.testing.assert_allclose(moved_shape.mesh.points, shape.mesh.points, atol=1e-3)
    np.testing.assert_array_equal(moved_shape.mesh.triangles, heart.mesh.triangles)


@pytest.mark.parametrize("normalize_size", [False, True])
def test_analyze_points_recovers_mode_from_posed_cases(normalize_size):
    generator = np.random.default_rng(0)
    template = generator.normal(0, 30, (200, 3))
    contraction_factors = generator.uniform(0.5, 0.9, 12)
    sizes = generator.uniform(0.8, 1.2, 12) if normalize_size else np.ones(12)
    points = [
        size * np.array([template, factor * template]) @ Rotation.random(random_state=generator).as_matrix()
        + generator.normal(0, 50, 3)
        for size, factor in zip(sizes, contraction_factors, strict=True)
    ]
    analysis = analyze_points(np.array(points), normalize_size)
    assert analysis.variance_fractions == pytest.approx([1])
    expected_scores = (contraction_factors - contraction_factors.mean()) / contraction_factors.std(ddof=1)
    np.testing.assert_allclose(analysis.scores[:, 0], expected_scores, atol=1e-6)

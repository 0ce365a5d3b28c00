from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from heartfit.api.segmentation import segment_whole_heart
from heartfit.errors import ModelError
from heartfit.geometry.grid import build_box_grid
from heartfit.image.volume import Volume
from heartfit.io.images import to_sitk
from heartfit.io.models import SHIPPED_MODELS_DIRECTORY
from heartfit.learning.haar import STRIDE_VOXELS, HaarFeatures, sample_box_pairs
from heartfit.options import LocalizerType, Modality, ignore_progress
from heartfit.structures import LV
from heartfit.training.whole_heart.localizer import LocalizerExample, LocalizerTrainingConfig, train_localizer_detectors
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.atlas.propagation import MovingImage
from heartfit.whole_heart.localization.control_points import (
    build_similarity_warp,
    compute_control_points,
    initialize_from_control_points,
    project_on_shape_modes,
)
from heartfit.whole_heart.localization.detectors import MarginalSpaceDetectors
from heartfit.whole_heart.localization.hint import LocationHint
from heartfit.whole_heart.localization.marginal_space import HeartPose, detect_poses
from heartfit.whole_heart.localization.search import localize_atlas
from heartfit.whole_heart.normalization import normalize_intensities
from heartfit.whole_heart.phantom import generate_heart_phantom
from heartfit.whole_heart.settings import DEFAULT_SETTINGS
from Testing.helpers import compute_dice

POSE = HeartPose(np.array([30.0, -20.0, 10.0]), 70.0, Rotation.from_rotvec([0.3, -0.3, 0.25]).as_matrix())


def render_atlas(modality, field_index=None):
    """Return the atlas, its image at `POSE` and off center in a larger field, and its control points there."""
    atlas = load_shipped_atlas_model(modality).atlases[0]
    warp = build_similarity_warp(atlas, POSE)
    if field_index is not None:
        warp = replace(warp, field=atlas.displacement_fields[field_index])
    grid = build_box_grid(np.full(3, -110.0), np.full(3, 130.0), 3.0)
    points = warp.invert_on_grid_3xn(grid)
    values = np.where(atlas.image.contains_points_3xn(points), atlas.image.interpolate_3xn(points), 0)
    return atlas, Volume(values, grid), warp.transform_points(compute_control_points(atlas))


def assert_pose_detected(detectors, image):
    pose = detect_poses(detectors, image, (45, 125), LocationHint().allows_centers)[0]
    assert np.linalg.norm(pose.center - POSE.center) < 7
    assert pose.size_mm == pytest.approx(POSE.size_mm, rel=0.12)
    assert np.degrees(Rotation.from_matrix(pose.rotation @ POSE.rotation.T).magnitude()) < 14


def compute_point_errors_mm(warp, atlas_points, expected_points):
    return np.linalg.norm(warp.transform_points(atlas_points) - expected_points, axis=1)


def test_haar_features_at_voxels_match_feature_maps():
    rng = np.random.default_rng(0)
    features = HaarFeatures(rng.random((9, 12, 7), np.float32))
    boxes = sample_box_pairs(30, rng)
    values = features.compute_at_voxels(np.array([[2, 5, 3]]) * STRIDE_VOXELS, boxes)[0]
    assert values.tolist() == [features.compute_feature_map(box_pair)[2, 5, 3] for box_pair in boxes]
    assert values.std() > 2


@pytest.mark.parametrize("modality", Modality)
def test_detect_poses_finds_position_orientation_and_scale(modality):
    _, image, _ = render_atlas(modality)
    assert_pose_detected(MarginalSpaceDetectors.load(modality), image)


@pytest.mark.parametrize("modality", Modality)
def test_initialize_from_control_points_improves_on_similarity_warp(modality):
    atlas, image, expected_points = render_atlas(modality, field_index=3)
    atlas_points = compute_control_points(atlas)
    pose = replace(POSE, center=POSE.center + 3)
    warp = initialize_from_control_points(atlas, MarginalSpaceDetectors.load(modality), image, pose)
    initial_errors_mm = compute_point_errors_mm(build_similarity_warp(atlas, pose), atlas_points, expected_points)
    assert compute_point_errors_mm(warp, atlas_points, expected_points).mean() < 0.6 * initial_errors_mm.mean()


def test_project_on_shape_modes_follows_real_shape_and_ignores_outlier(mri_model):
    (atlas,) = mri_model.atlases
    atlas_points = compute_control_points(atlas)
    initial_warp = build_similarity_warp(atlas, POSE)
    expected_points = replace(initial_warp, field=atlas.displacement_fields[-1]).transform_points(atlas_points)
    outlier_index = 2
    detected_points = expected_points.astype(float)
    detected_points[outlier_index] += 60
    warp = project_on_shape_modes(atlas, initial_warp, atlas_points, detected_points, np.ones(len(atlas_points), bool))
    errors_mm = compute_point_errors_mm(warp, atlas_points, expected_points)
    assert errors_mm.mean() < 0.6 * compute_point_errors_mm(initial_warp, atlas_points, expected_points).mean()
    assert errors_mm[outlier_index] < 6
    assert warp.compute_jacobian_determinants().min() > 0


def test_localize_atlas_selects_one_of_two_hearts_by_point():
    atlas, image, _ = render_atlas(Modality.MRI)
    doubled = MovingImage(Volume(np.concatenate([image.values] * 2), replace(image.grid, shape=(162, 81, 81))))
    for center in (POSE.center, POSE.center + 81 * image.grid.steps[0]):
        hint = LocationHint(point=center + 15)
        registration = localize_atlas(atlas, doubled, Modality.MRI, hint, DEFAULT_SETTINGS, LocalizerType.MSL)
        assert np.linalg.norm(registration.center - center) < 5


@pytest.mark.slow
def test_trained_detectors_find_rotated_heart():
    atlas, image, _ = render_atlas(Modality.CT)
    example = LocalizerExample(
        atlas.image, HeartPose(atlas.center, atlas.size_mm, np.eye(3)), compute_control_points(atlas)
    )
    config = LocalizerTrainingConfig(
        view_count=50,
        haar_feature_count=400,
        pattern_point_count=80,
        stump_count=100,
        control_point_stump_count=2,
        candidate_feature_count=30,
    )
    assert_pose_detected(train_localizer_detectors([example], ignore_progress, config), image)


def test_localize_atlas_with_msl_initializes_shape_modes():
    phantom = generate_heart_phantom(Modality.CT, step_mm=3.0)
    atlas = load_shipped_atlas_model(Modality.CT).atlases[0]
    image = MovingImage(normalize_intensities(Volume(phantom.voxels, phantom.grid), Modality.CT))
    hough, msl = (
        localize_atlas(atlas, image, Modality.CT, LocationHint(), DEFAULT_SETTINGS, localizer)
        for localizer in (LocalizerType.HOUGH, LocalizerType.MSL)
    )
    assert msl.similarity > hough.similarity
    assert msl.warp.field.values.any()
    result = segment_whole_heart(to_sitk(phantom.voxels, phantom.grid), method="saps", localiser="msl")
    assert compute_dice(result.frames[0].labels, phantom.labels, LV.label) > 0.9


@pytest.mark.parametrize(
    ("directory", "message"),
    [(SHIPPED_MODELS_DIRECTORY / "localiser-mri", "not trained on CT"), (SHIPPED_MODELS_DIRECTORY, "not a complete")],
)
def test_localizer_rejects_wrong_model_directory(directory, message):
    phantom = generate_heart_phantom(Modality.CT, step_mm=4.0)
    with pytest.raises(ModelError, match=message):
        segment_whole_heart(to_sitk(phantom.voxels, phantom.grid), localiser=directory)

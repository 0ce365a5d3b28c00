import numpy as np
import pytest

from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import LA, LV, LV_WALL, RV
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.atlas.propagation import AtlasRegistration
from heartfit.whole_heart.atlas_free.prediction import CoarsePrediction, predict_coarse_classes
from heartfit.whole_heart.atlas_free.propagation import register_to_prediction
from heartfit.whole_heart.atlas_free.window import HeartPose
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS, sample_atlas_classes
from heartfit.whole_heart.quality.confidence import find_uncertain_structures
from Testing.helpers import compute_dice


@pytest.fixture(scope="module")
def model():
    return load_shipped_atlas_model(Modality.CT)


@pytest.fixture(scope="module")
def classes(ct_phantom):
    return Volume(LABEL_TO_CLASS[ct_phantom.labels], ct_phantom.grid)


@pytest.fixture(scope="module")
def exact_probabilities(classes):
    grid = classes.downsample(3.0).grid
    values = classes.sample_nearest_3xn(compute_voxel_positions_3xn(grid))
    return Volume(np.moveaxis(np.eye(10, dtype=np.float32)[values], -1, 0), grid)


@pytest.mark.parametrize("size_factor", [0.75, 1.3])
def test_predict_coarse_classes_corrects_wrong_pose(ct_phantom, model, classes, size_factor):
    expected = HeartPose.from_classes(classes)
    initial = HeartPose(expected.center + np.array([15, -15, 15]), size_factor * expected.size_mm)
    scan = Volume(ct_phantom.voxels, ct_phantom.grid)
    prediction = predict_coarse_classes(model.coarse_network, scan, Modality.CT, initial)
    assert np.linalg.norm(prediction.pose.center - expected.center) < 4
    assert prediction.pose.size_mm == pytest.approx(expected.size_mm, rel=0.06)
    actual = prediction.sample_classes(ct_phantom.grid)
    assert min(compute_dice(actual, classes.values, class_index) for class_index in (1, 2, 3, 4)) > 0.8


def test_predict_coarse_classes_finds_nothing_in_air(ct_phantom, model, classes):
    scan = Volume(np.full_like(ct_phantom.voxels, -1000), ct_phantom.grid)
    assert predict_coarse_classes(model.coarse_network, scan, Modality.CT, HeartPose.from_classes(classes)) is None


def test_register_to_prediction_aligns_atlas_without_image(model, exact_probabilities):
    prediction = CoarsePrediction(exact_probabilities)
    (atlas,) = model.atlases
    registration = AtlasRegistration(atlas, register_to_prediction(atlas, prediction), 1, 1)
    actual = sample_atlas_classes(registration, prediction.classes.grid)
    assert np.mean([compute_dice(actual, prediction.classes.values, index) for index in range(1, 8)]) > 0.88


@pytest.mark.parametrize(("confused_fraction", "is_all_uncertain"), [(0.25, False), (0.45, True)])
def test_find_uncertain_structures_reports_confused_ventricles(
    exact_probabilities, confused_fraction, is_all_uncertain
):
    assert not find_uncertain_structures(CoarsePrediction(exact_probabilities))
    values = exact_probabilities.values.copy()
    values[[1, 2]] += confused_fraction * (values[[2, 1]] - values[[1, 2]])
    uncertain = set(find_uncertain_structures(CoarsePrediction(Volume(values, exact_probabilities.grid))))
    assert uncertain >= {LV, RV, LV_WALL}
    assert (LA in uncertain) == is_all_uncertain

from functools import partial

from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.options import Modality
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS, predict_class_probabilities, sample_atlas_classes
from Testing.whole_heart.helpers import build_translated_registration, compute_mean_dice


def test_predict_class_probabilities_corrects_misregistered_atlas(mri_model):
    (atlas,) = mri_model.atlases
    translation_mm = 2.5
    image = atlas.image.resample(atlas.build_grid(0.65))
    points = compute_voxel_positions_3xn(image.grid)
    expected = LABEL_TO_CLASS[atlas.labels.sample_nearest_3xn(points)]
    atlas_classes = LABEL_TO_CLASS[atlas.labels.sample_nearest_3xn(points - translation_mm)]
    prior = partial(sample_atlas_classes, build_translated_registration(atlas, translation_mm))
    actual = predict_class_probabilities(mri_model.network, image, [prior], Modality.MRI).values.argmax(axis=0)
    assert compute_mean_dice(actual, expected) > max(compute_mean_dice(atlas_classes, expected) + 0.04, 0.84)

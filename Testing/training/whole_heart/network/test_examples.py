import numpy as np

from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import LA, LV
from heartfit.training.whole_heart.network.examples import (
    ALL_CLASS_BITS,
    BACKGROUND_BIT,
    LA_BIT,
    create_labeled_example,
    encode_class_bits,
)
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS


def test_create_labeled_example_does_not_treat_unlabeled_structures_as_background(identity_registration):
    atlas = identity_registration.atlas
    is_atrium = LABEL_TO_CLASS[atlas.labels.values] == LABEL_TO_CLASS[LA.label]
    labels = Volume(np.where(is_atrium, LA.label, 0).astype(np.uint8), atlas.labels.grid)
    example = create_labeled_example(atlas.image, labels, Modality.MRI, identity_registration)
    allowed_in_lv = example.allowed_classes[example.atlas_classes == LABEL_TO_CLASS[LV.label]]
    allowed_in_la = example.allowed_classes[example.atlas_classes == LABEL_TO_CLASS[LA.label]]
    assert np.mean(allowed_in_lv & encode_class_bits(LABEL_TO_CLASS[LV.label]) > 0) > 0.99
    assert np.mean(allowed_in_lv & LA_BIT > 0) < 0.01
    assert np.mean(allowed_in_la == LA_BIT) > 0.95
    assert example.allowed_classes[2, 2, 2] in (BACKGROUND_BIT, ALL_CLASS_BITS)

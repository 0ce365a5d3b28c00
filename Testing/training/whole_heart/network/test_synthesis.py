import numpy as np
import pytest

from heartfit.options import Modality
from heartfit.structures import LV
from heartfit.training.whole_heart.atlas.matching import remap_labels
from heartfit.training.whole_heart.datasets import TO_HVSMR_LABELS
from heartfit.training.whole_heart.network.examples import LV_WALL_BIT, encode_class_bits
from heartfit.training.whole_heart.network.synthesis import extract_background_images, synthesize_examples
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS


@pytest.mark.slow
def test_synthesize_examples_matches_labels_and_varies_the_wall(identity_registration):
    atlas = identity_registration.atlas
    backgrounds = extract_background_images([(atlas.image, identity_registration)], Modality.CT)
    examples = synthesize_examples(
        remap_labels(atlas.labels, TO_HVSMR_LABELS), [backgrounds], 3, np.random.default_rng(0)
    )
    lv_bit = encode_class_bits(LABEL_TO_CLASS[LV.label])
    for example in examples:
        blood_intensity = np.median(example.image[example.allowed_classes == lv_bit])
        muscle_intensity = np.median(example.image[example.allowed_classes == LV_WALL_BIT])
        assert blood_intensity > muscle_intensity + 0.08
    wall_voxel_counts = [np.sum(example.allowed_classes == LV_WALL_BIT) for example in examples]
    assert max(wall_voxel_counts) > 1.1 * min(wall_voxel_counts)

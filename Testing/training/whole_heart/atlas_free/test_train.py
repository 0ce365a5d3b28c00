import numpy as np
import pytest

pytest.importorskip("torch")

from heartfit.image.volume import Volume
from heartfit.options import Modality, ignore_progress
from heartfit.training.optimization import TrainingSchedule
from heartfit.training.whole_heart.atlas.matching import remap_labels
from heartfit.training.whole_heart.atlas_free.corpus import list_hvsmr_training_cases
from heartfit.training.whole_heart.atlas_free.examples import (
    create_hvsmr_example,
    create_model_labeled_example,
    create_shape_example,
)
from heartfit.training.whole_heart.atlas_free.sampling import ExampleGroup, WindowSampler
from heartfit.training.whole_heart.atlas_free.train import WINDOW_CONFIG, train_coarse_network
from heartfit.training.whole_heart.datasets import TO_HVSMR_LABELS
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.phantom import generate_heart_phantom


@pytest.mark.slow
def test_train_coarse_network_on_aligned_windows_gives_shipped_layers():
    phantom = generate_heart_phantom("mri", step_mm=3.0)
    image, labels = Volume(phantom.voxels, phantom.grid), Volume(phantom.labels, phantom.grid)
    lumen = remap_labels(labels, TO_HVSMR_LABELS)
    examples = [
        create_hvsmr_example(image, lumen),
        create_model_labeled_example(image, labels, Modality.MRI),
        create_shape_example(lumen, 1, 0),
    ]
    groups = [ExampleGroup([example], Modality.MRI, 1.0, 0.5) for example in examples]
    images, allowed_classes = WindowSampler(groups, WINDOW_CONFIG, 0).sample_batch(3)
    for window, class_bits in zip(images.numpy(), allowed_classes.numpy(), strict=True):
        assert np.median(window[class_bits == 1 << 1]) > 1.15 * np.median(window[class_bits == 1 << 5])

    weights = train_coarse_network(groups, ignore_progress, TrainingSchedule(step_count=1))
    expected = load_shipped_atlas_model(Modality.MRI).coarse_network
    assert {name: weights[name].shape for name in weights} == {name: expected[name].shape for name in expected}


def test_list_hvsmr_training_cases_excludes_validation_hearts(data):
    severe_names = list_hvsmr_training_cases(data, "severe")
    mild_names = list_hvsmr_training_cases(data, "mild", "moderate")
    assert (len(severe_names), len(mild_names)) == (31, 18)
    assert not {f"pat{number}" for number in (2, 6, 9, 24, 28, 40, 44, 48, 55)} & {*severe_names, *mild_names}

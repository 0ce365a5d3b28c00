import numpy as np
import pytest

from heartfit.learning.unet import predict_probabilities, predict_slices
from heartfit.myocardium.model import MedialModel


@pytest.mark.parametrize(
    ("widths", "shape", "context_channel_count"), [((8, 12, 16, 20), (32, 48), 0), ((8, 12, 16), (40, 16, 24), 3)]
)
def test_predict_probabilities_matches_pytorch(widths, shape, context_channel_count):
    torch = pytest.importorskip("torch")
    from heartfit.training.unet import UNet, split_tensor_into_blocks

    torch.manual_seed(0)
    network = UNet(widths, 4, len(shape), context_channel_count)
    images = torch.rand(2, *shape)
    context = torch.rand(2, *(size // 2 for size in shape), context_channel_count)
    # Forward passes update the running statistics of batch normalization.
    for _ in range(30):
        network(images, context)
    weights = network.export_weights()
    actual = torch.from_numpy(predict_probabilities(weights, images[0].numpy(), context[0].numpy()))
    for reference_network in (network, UNet.from_weights(weights)):
        expected = reference_network(images, context)[0].softmax(dim=-2).movedim(-2, 0).detach()
        assert expected.std() > 0.02
        np.testing.assert_allclose(split_tensor_into_blocks(actual, len(shape)), expected, atol=1e-5)


def test_predict_slices_matches_prediction_of_single_slices():
    weights = MedialModel.load().labeler
    images = np.random.default_rng(0).random((4, 48, 32), np.float32)
    expected = np.moveaxis([predict_probabilities(weights, image) for image in images], 1, -1)
    np.testing.assert_allclose(predict_slices(weights, images), expected, atol=1e-5)

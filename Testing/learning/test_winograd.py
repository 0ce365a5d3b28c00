import numpy as np
import pytest
from scipy import ndimage

from heartfit.learning import winograd


@pytest.mark.parametrize("shape", [(7, 8), (14, 17), (1, 1), (40, 12)])
def test_convolve_tiles_matches_direct_correlation(shape, monkeypatch):
    monkeypatch.setattr(winograd, "STRIP_VALUE_COUNT", 2000)
    rng = np.random.default_rng(0)
    features = rng.random((*shape, 2, 3), np.float32)
    kernel = rng.normal(size=(3, 3, 3, 4)).astype(np.float32)
    bias = rng.normal(size=4).astype(np.float32)
    expected = np.stack(
        [
            ndimage.correlate(features, kernel[:, :, None, :, channel], mode="constant")[..., 1] + bias[channel]
            for channel in range(4)
        ],
        axis=-1,
    )
    actual = winograd.convolve_tiles(features, winograd.transform_kernel(kernel), bias)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(7, 8, 5), (14, 3, 6), (1, 1, 1)])
def test_convolve_tiles_matches_direct_correlation_of_volume(shape, monkeypatch):
    monkeypatch.setattr(winograd, "STRIP_VALUE_COUNT", 200)
    rng = np.random.default_rng(0)
    features = rng.random((*shape, 3), np.float32)
    kernel = rng.normal(size=(3, 3, 3, 3, 2)).astype(np.float32)
    bias = rng.normal(size=2).astype(np.float32)
    expected = [ndimage.correlate(features, kernel[..., channel], mode="constant")[..., 1] for channel in range(2)]
    actual = winograd.convolve_tiles(features, winograd.transform_kernel(kernel), bias)
    np.testing.assert_allclose(actual, np.stack(expected, axis=-1) + bias, atol=1e-4)

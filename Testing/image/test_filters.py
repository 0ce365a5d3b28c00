import numpy as np
import pytest
from scipy import ndimage

from heartfit.image.filters import apply_gaussian_filter


@pytest.mark.parametrize("shape", [(20, 24, 22), (60, 64, 62)], ids=["dense", "banded"])
def test_apply_gaussian_filter_matches_scipy_away_from_edges(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    interior = (slice(6, -6),) * 3
    expected = ndimage.gaussian_filter(values, 1.5, truncate=3.5)
    np.testing.assert_allclose(apply_gaussian_filter(values, 1.5)[interior], expected[interior], atol=1e-5)


def test_apply_gaussian_filter_in_slabs_matches_one_pass(monkeypatch):
    values = np.random.default_rng(0).random((2, 35, 24, 22), np.float32)
    expected = apply_gaussian_filter(values, 1.5)
    monkeypatch.setattr("heartfit.image.filters._MAX_SERIAL_SIZE", 1000)
    np.testing.assert_allclose(apply_gaussian_filter(values, 1.5), expected, atol=1e-6)

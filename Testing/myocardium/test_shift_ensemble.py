from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.io.images import read_scan
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium.methods import shift_ensemble
from heartfit.structures import LV


def test_refine_uncertain_slices_keeps_output_of_equivariant_network(monkeypatch):
    def predict_pixelwise(weights, images):
        return np.stack([1 - images, images], axis=-1)

    monkeypatch.setattr(shift_ensemble, "predict_slices", predict_pixelwise)
    images = np.random.default_rng(0).random((5, 16, 32), np.float32)
    expected = predict_pixelwise({}, images)
    np.testing.assert_allclose(shift_ensemble.refine_uncertain_slices({}, images, expected), expected, atol=1e-6)


@pytest.mark.slow
def test_single_phase_keeps_basal_slice_that_it_has_in_cine(data):
    """Within the cine, whole slices give 132 mL. Without the basal slice it is 118 mL."""
    cine = read_scan(data / "sunnybrook/SCD0000101")
    result = heartfit.segment_myocardium(replace(cine, voxels=cine.voxels[7:8], frame_times_ms=None))
    assert get_volume_ml(result, result.frames[0], LV) == pytest.approx(132, rel=0.03)

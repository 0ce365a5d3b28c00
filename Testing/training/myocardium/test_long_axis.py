from dataclasses import replace

import numpy as np
import pytest

from heartfit.cli.main import main
from heartfit.image.volume import Volume
from heartfit.io.models import read_model
from heartfit.myocardium.long_axis.window import LV_LENGTH_PIXELS, MITRAL_PIXEL
from heartfit.options import Modality
from heartfit.structures import LA, LV
from heartfit.training.myocardium.long_axis.examples import MARGIN_PIXELS, create_example
from heartfit.training.myocardium.long_axis.hearts import SourceHeart
from heartfit.whole_heart.phantom import generate_heart_phantom


@pytest.fixture(scope="module")
def hearts():
    phantom = generate_heart_phantom("mri", step_mm=2.5)
    labels = Volume(phantom.labels, phantom.grid)
    return [SourceHeart(labels, Volume(phantom.voxels, phantom.grid), Modality.MRI), SourceHeart(labels)]


def test_create_example_puts_heart_in_standard_window(hearts):
    rng = np.random.default_rng(0)
    valve_row = MITRAL_PIXEL[0] + MARGIN_PIXELS
    for _ in range(6):
        example = create_example(hearts, rng)
        lv_mask, atrium_mask = (example.allowed_classes == 1 << chamber.label for chamber in (LV, LA))
        assert np.nonzero(atrium_mask)[0].mean() < valve_row
        assert np.nonzero(lv_mask)[0].mean() == pytest.approx(valve_row + 0.4 * LV_LENGTH_PIXELS, abs=8)
        assert np.median(example.image[lv_mask]) == pytest.approx(1, abs=0.25)


@pytest.mark.slow
def test_train_command_writes_model_with_layers_of_shipped_one(hearts, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from heartfit.training.myocardium.long_axis import train

    monkeypatch.setattr("heartfit.training.myocardium.long_axis.hearts.read_source_hearts", lambda *_: hearts)
    for name in ("VIEW_CONFIG", "BASAL_CONFIG"):
        monkeypatch.setattr(train, name, replace(getattr(train, name), example_count=4, step_count=2))
    assert main(["train", "long-axis", str(tmp_path), "--out", str(tmp_path / "model")]) == 0
    actual, expected = (read_model("long-axis", directory)[1] for directory in (tmp_path / "model", None))
    assert {name: actual[name].shape for name in actual} == {name: expected[name].shape for name in expected}

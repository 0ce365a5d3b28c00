import json

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.api.segmentation import segment_whole_heart
from heartfit.cli.main import main
from heartfit.io.images import to_sitk
from heartfit.options import Modality
from heartfit.structures import LV, LV_WALL, STRUCTURES
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.helpers import compute_dice


@pytest.mark.slow
def test_fine_tune_network_learns_another_labeling_convention(tmp_path):
    """The reference counts the whole LV wall as cavity."""
    phantom = generate_heart_phantom(Modality.MRI, step_mm=2.0)
    reference = np.where(phantom.labels == LV_WALL.label, np.uint8(LV.label), phantom.labels)
    # One voxel of wall marks that class as labeled, so that no wall is assumed around the cavity.
    reference[0, 0, 0] = LV_WALL.label
    image = to_sitk(phantom.voxels, phantom.grid)
    sitk.WriteImage(image, tmp_path / "case_image.nrrd")
    sitk.WriteImage(to_sitk(reference, phantom.grid), tmp_path / "case_label.nrrd")
    model_directory = tmp_path / "model"
    # Labels without a wall around the cavity are accepted only with an explicit mapping.
    mapping = ",".join(f"{structure.key}={structure.label}" for structure in STRUCTURES)
    flags = ["--labels", mapping, "--steps", "16", "--out", str(model_directory)]
    assert main(["train", "whole-heart-network", str(tmp_path), *flags]) == 0
    assert "CC-BY-SA" in json.loads((model_directory / "manifest.json").read_bytes())["licence"]
    shipped_labels = segment_whole_heart(image).frames[0].labels
    tuned_labels = segment_whole_heart(image, model=model_directory).frames[0].labels
    assert compute_dice(tuned_labels, reference, LV.label) > compute_dice(shipped_labels, reference, LV.label) + 0.02

import numpy as np
import pytest

from heartfit.options import Modality
from heartfit.structures import AORTA, APPENDAGE, CHAMBERS, LA, LV, LV_WALL, RA, RV, TRUNK
from heartfit.whole_heart.quality.contrast import find_structures_without_contrast

ALL_STRUCTURES = {*CHAMBERS, LV_WALL, APPENDAGE}


@pytest.mark.parametrize("has_wall_label", [True, False])
@pytest.mark.parametrize(
    ("modality", "levels", "expected"),
    [
        pytest.param(Modality.CT, (110, 85, 115, 80, 65), set(), id="venous_phase"),
        pytest.param(Modality.CT, (245, 140, 270, 125, 115), set(), id="enhanced_wall"),
        pytest.param(Modality.CT, (400, 50, 400, 50, 110), {RV, RA}, id="saline_flush"),
        pytest.param(Modality.CT, (60, 350, 70, 350, 45), {LV, LV_WALL, LA, APPENDAGE}, id="pulmonary_phase"),
        pytest.param(Modality.CT, (100, 105, 105, 105, 80), ALL_STRUCTURES, id="weak_contrast"),
        pytest.param(Modality.CT, (140, 145, 130, 135, 135), ALL_STRUCTURES, id="offset_unenhanced"),
        pytest.param(Modality.MRI, (0.9, 0.8, 0.9, 0.8, 0.55), set(), id="bright_blood"),
        pytest.param(Modality.MRI, (0.9, 0.9, 0.9, 0.9, 0.85), ALL_STRUCTURES, id="non_negative_ct"),
    ],
)
def test_find_structures_without_contrast(modality, levels, expected, has_wall_label):
    labels = np.array([LV_WALL.label, LV.label, LV_WALL.label, RV.label, RA.label, LA.label]).reshape(-1, 1, 1)
    values = np.array([0, *levels])[labels]
    if not has_wall_label:
        labels[labels == LV_WALL.label] = 0
    assert find_structures_without_contrast(values, labels, modality) == expected


def test_find_structures_without_contrast_includes_unenhanced_artery():
    labels = np.array([LV_WALL.label, LV.label, AORTA.label, TRUNK.label]).reshape(-1, 1, 1)
    values = np.array([100, 400, 400, 50]).reshape(-1, 1, 1)
    assert find_structures_without_contrast(values, labels, Modality.CT) == {TRUNK}

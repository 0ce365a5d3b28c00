import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.errors import InputError
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.io.images import to_sitk
from heartfit.structures import AORTA, LV, LV_WALL
from heartfit.whole_heart.atlas.cases import load_case


def test_load_case_rejects_aorta_stored_as_lv_wall_unless_mapped(ct_phantom, tmp_path):
    stored_values = np.where(ct_phantom.labels == LV_WALL.label, 0, ct_phantom.labels)
    stored_values[stored_values == AORTA.label] = LV_WALL.label
    path = tmp_path / "case_label.nrrd"
    sitk.WriteImage(to_sitk(stored_values, ct_phantom.grid), path)
    with pytest.raises(InputError, match=r"does not line.*`mapping`"):
        load_case(LabeledCase("case", None, path))
    case = load_case(LabeledCase("case", None, path, mapping={LV.label: LV.label, LV_WALL.label: AORTA.label}))
    assert np.array_equal(case.labels.values == AORTA.label, ct_phantom.labels == AORTA.label)

import numpy as np
import pytest

import heartfit
from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.errors import NoHeartError
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.io.images import to_sitk
from heartfit.structures import AORTA, LV, LV_WALL, RV
from heartfit.training.whole_heart.datasets import get_hvsmr_case, read_case_labels
from heartfit.training.whole_heart.evaluation import score_labels
from heartfit.whole_heart.atlas_free.prediction import CoarsePrediction
from Testing.helpers import get_values, get_warning_codes
from Testing.whole_heart.helpers import add_septal_defect, generate_head_phantom, generate_image_without_heart


@pytest.mark.slow
def test_pipeline_keeps_septal_defect_open_and_omits_mesh(ct_phantom, tmp_path):
    defect_mask = add_septal_defect(ct_phantom, radius_mm=11) != ct_phantom.labels
    blood_hu = np.median(ct_phantom.voxels[ct_phantom.labels == LV.label])
    voxels = ct_phantom.voxels + apply_gaussian_filter(defect_mask, 0.5) * (blood_hu - ct_phantom.voxels)
    result = heartfit.segment_whole_heart(to_sitk(voxels, ct_phantom.grid))
    (frame,) = result.frames
    assert np.isin(frame.labels[defect_mask], (LV.label, RV.label)).mean() > 0.7
    assert frame.heart is None
    (warning,) = (warning for warning in frame.warnings if warning.code is WarningCode.UNUSUAL_CONNECTION)
    assert f"{LV.name} touches {RV.name}" in warning.text
    expected_ml = np.sum(ct_phantom.labels == LV.label) * ct_phantom.grid.voxel_volume_ml
    assert get_values(result)["lv_volume"] == pytest.approx(expected_ml, rel=0.1)
    heartfit.save(result, tmp_path / "result")
    assert heartfit.load(tmp_path / "result").frames[0].warnings == frame.warnings


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["noise", "smooth_noise", "ball"])
def test_pipeline_with_networks_rejects_image_without_heart(kind):
    with pytest.raises(NoHeartError):
        heartfit.segment_whole_heart(to_sitk(*generate_image_without_heart(kind)))


@pytest.mark.slow
def test_pipeline_rejects_head_at_any_confidence(monkeypatch):
    monkeypatch.setattr(CoarsePrediction, "chamber_confidence", 1.0)
    head = generate_head_phantom()
    with pytest.raises(NoHeartError):
        heartfit.segment_whole_heart(to_sitk(head.values, head.grid))


@pytest.mark.slow
def test_pipeline_keeps_faint_septum_of_real_normal_ct(data):
    result = heartfit.segment_whole_heart(data / "ct" / "TCGA-BC-A3KF.nii.gz")
    assert result.frames[0].heart is not None
    assert not get_warning_codes(result) & {WarningCode.UNUSUAL_CONNECTION, WarningCode.POOR_ATLAS_MATCH}


@pytest.mark.slow
def test_pipeline_labels_and_flags_real_heart_with_common_atrium(data):
    case = get_hvsmr_case(data, "pat20")
    result = heartfit.segment_whole_heart(case.image_path)
    (frame,) = result.frames
    scores = score_labels(Volume(frame.labels, result.grid), read_case_labels(case), True, with_surface_errors=False)
    assert np.mean([score["dice"] for score in scores.values()]) > 0.75
    expected_codes = {WarningCode.POOR_ATLAS_MATCH, WarningCode.UNUSUAL_CONNECTION, WarningCode.ABSENT_CHAMBER}
    assert expected_codes <= get_warning_codes(result)
    assert frame.heart is None
    assert frame.unmeasured[LV_WALL.label] is UnmeasuredReason.UNCERTAIN_LABELS
    assert AORTA.label in frame.unmeasured
    assert get_values(result).keys() & {"lv_volume", "rv_volume", "ra_volume"} == {"lv_volume", "rv_volume"}

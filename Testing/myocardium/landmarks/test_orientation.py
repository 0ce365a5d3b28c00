from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.diagnostics import WarningCode
from heartfit.geometry.landmarks import APEX, SEPTUM
from heartfit.io.images import read_scan
from heartfit.myocardium.landmarks.orientation import TYPICAL_APEX_DIRECTION, compute_apex_score
from heartfit.myocardium.landmarks.validation import exchange_insertions
from Testing.helpers import get_warning_codes
from Testing.myocardium.helpers import create_frame_scan


def test_compute_apex_score_uses_header_only_without_clear_taper(phantom):
    assert compute_apex_score(phantom.labels, -TYPICAL_APEX_DIRECTION) > 0
    assert compute_apex_score(phantom.labels[::-1], TYPICAL_APEX_DIRECTION) < 0
    cylinder = phantom.labels[[2] * 5]
    assert (
        compute_apex_score(cylinder, -TYPICAL_APEX_DIRECTION) < 0 < compute_apex_score(cylinder, TYPICAL_APEX_DIRECTION)
    )


@pytest.mark.parametrize("oriented", [True, False])
@pytest.mark.parametrize("name", ["SCD0004501_ED", "SCD0004501_ES", "SCD0002701_ES"])
def test_propose_landmarks_finds_apex_of_weakly_tapering_heart(data, name, oriented):
    scan = replace(read_scan(data / f"sunnybrook/pairs/{name}.nii.gz"), oriented=oriented)
    slice_indices = scan.grid.to_index(heartfit.propose_landmarks(scan))[:, 0]
    assert slice_indices[APEX] > slice_indices[SEPTUM]


def test_segment_myocardium_corrects_swapped_insertions_by_image(phantom):
    scan = create_frame_scan(phantom.voxels, phantom.grid, oriented=False)
    swapped_result = heartfit.segment_myocardium(scan, exchange_insertions(phantom.landmarks))
    np.testing.assert_array_equal(swapped_result.landmarks, phantom.landmarks)
    assert WarningCode.INSERTIONS_SWAPPED in get_warning_codes(swapped_result)
    assert WarningCode.INSERTIONS_SWAPPED not in get_warning_codes(heartfit.segment_myocardium(scan, phantom.landmarks))

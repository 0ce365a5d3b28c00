from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.image.scan import Scan
from heartfit.measurement.cross_sections import compute_cross_sections
from heartfit.result.adjustments import Site
from heartfit.result.frame import Frame
from heartfit.structures import AORTA, LV, LV_WALL
from heartfit.whole_heart.quality.aortic_root import INDISTINCT_ROOT_WARNING, check_aortic_root
from Testing.helpers import get_values, get_warning_codes
from Testing.measurement.vessel_phantom import VesselPhantom

PHANTOM = VesselPhantom()
ROOT_SITES = (Site.AORTA_SINUS, Site.AORTA_JUNCTION, Site.AORTIC_ANNULUS)


def generate_ct(is_root_doubled):
    """Return a frame and its noisy image. If the root is doubled, one side of its label has half the contrast."""
    labels, grid = PHANTOM.result.frames[0].labels.copy(), PHANTOM.result.grid
    labels[:3, :3, :3] = LV_WALL.label
    values = np.where(np.isin(labels, (0, LV_WALL.label)), 100.0, 300.0)
    if is_root_doubled:
        offsets_mm = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - PHANTOM.to_scan(np.zeros(3))
        values[(labels == AORTA.label) & (offsets_mm[..., 1] > 3)] = 200
    return Frame(0, labels), values + np.random.default_rng(0).normal(0, 40, grid.shape)


def add_root_warning(result):
    return replace(result, frames=(replace(result.frames[0], warnings=(INDISTINCT_ROOT_WARNING,)),))


def test_check_aortic_root_tells_doubled_root_from_noise():
    grid = PHANTOM.result.grid
    assert not check_aortic_root(*generate_ct(is_root_doubled=False), grid)
    frame, values = generate_ct(is_root_doubled=True)
    assert check_aortic_root(frame, values, grid) == (INDISTINCT_ROOT_WARNING,)
    assert not check_aortic_root(replace(frame, unmeasured={LV.label: UnmeasuredReason.NO_CONTRAST}), values, grid)


def test_indistinct_root_withholds_its_sections_but_not_a_wider_aneurysm():
    result = add_root_warning(PHANTOM.result)
    assert compute_cross_sections(result).withheld == dict.fromkeys(ROOT_SITES, UnmeasuredReason.INDISTINCT_ROOT)
    expected_mm = PHANTOM.expected_values["aorta_max_diameter"]
    assert get_values(result, 0)["aorta_max_diameter"] == pytest.approx(expected_mm, abs=1)


def test_indistinct_root_withholds_largest_diameter_until_sinus_is_drawn():
    result = add_root_warning(VesselPhantom(sinus_diameter_mm=44, aneurysm_diameter_mm=36).result)
    assert compute_cross_sections(result).withheld[Site.AORTA_MAX] is UnmeasuredReason.INDISTINCT_ROOT
    drawn = heartfit.with_cross_section(result, "aorta_sinus", [(-20, 0, 12), (20, 0, 12)])
    assert get_values(drawn, 0)["aorta_max_diameter"] == 40


@pytest.mark.slow
def test_segment_whole_heart_checks_root_in_ct(ct_phantom, monkeypatch):
    monkeypatch.setattr("heartfit.whole_heart.quality.aortic_root.MAX_ROOT_SPREAD", 0)
    result = heartfit.segment_whole_heart(Scan(ct_phantom.voxels[None], ct_phantom.grid, oriented=True))
    assert WarningCode.INDISTINCT_ROOT in get_warning_codes(result)
    assert "aorta_sinus_diameter" not in get_values(result, 0)

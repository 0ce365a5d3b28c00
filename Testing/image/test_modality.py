from dataclasses import replace

import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from heartfit.image.modality import PADDING_HU, restore_hounsfield_units, validate_modality
from heartfit.image.scan import Scan
from heartfit.io.images import read_scan
from heartfit.options import Modality
from heartfit.whole_heart.phantom import generate_heart_phantom


def rescale_to_uint8(voxels):
    return np.rint((voxels - voxels.min()) / np.ptp(voxels) * 255)


@pytest.fixture(scope="module")
def ct_scan(data):
    return read_scan(data / "ct" / "QIN-LSC-0003.nii.gz")


@pytest.mark.parametrize("offset", [1000, 1024])
def test_restore_hounsfield_units_subtracts_lost_intercept(ct_scan, offset):
    restored = restore_hounsfield_units(replace(ct_scan, voxels=ct_scan.voxels + offset))
    np.testing.assert_array_equal(restored.voxels, ct_scan.voxels + offset - 1024)
    assert validate_modality(restored.voxels[0]) is Modality.CT
    assert [warning.code for warning in restored.warnings] == [WarningCode.HOUNSFIELD_OFFSET]


def test_restore_hounsfield_units_undoes_doubled_intercept(ct_scan):
    restored = restore_hounsfield_units(replace(ct_scan, voxels=ct_scan.voxels - 1024))
    np.testing.assert_array_equal(restored.voxels, ct_scan.voxels)
    assert [warning.code for warning in restored.warnings] == [WarningCode.HOUNSFIELD_OFFSET]


def test_restore_hounsfield_units_keeps_valid_ct(ct_scan):
    assert restore_hounsfield_units(ct_scan) is ct_scan


@pytest.mark.parametrize(
    ("rescale", "expected_message"),
    [
        (rescale_to_uint8, "no longer in Hounsfield"),
        (lambda voxels: voxels + 32768, "no longer in Hounsfield"),
        (lambda voxels: (voxels - voxels.mean()) / voxels.std(), "no longer in Hounsfield"),
        (lambda voxels: rescale_to_uint8(voxels.clip(-160, 240)), "display window"),
    ],
)
def test_validate_modality_rejects_rescaled_ct(ct_scan, rescale, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_modality(rescale(ct_scan.voxels[0]))


@pytest.mark.parametrize("case_name", ["decathlon/la_003", "hvsmr/pat1"])
def test_validate_modality_accepts_mri_on_any_scale(data, case_name):
    scan = read_scan(data / f"{case_name}_image.nii.gz")
    for slope, intercept in [(1, 0), (9, 0), (0.02, -1), (257, -32768)]:
        rescaled = replace(scan, voxels=scan.voxels * slope + intercept)
        assert restore_hounsfield_units(rescaled) is rescaled
        assert validate_modality(rescaled.voxels[0]) is Modality.MRI


def test_restore_hounsfield_units_pads_outside_reconstruction_circle():
    phantom = generate_heart_phantom(Modality.CT, 0, 3.0)
    voxels = phantom.voxels[:, :50, :50]
    is_outside = np.hypot(*(np.indices((50, 50)) - 24.5)) > 25
    grid = replace(phantom.grid, shape=voxels.shape)
    scan = Scan(np.where(is_outside, np.float32(-1024), voxels)[None], grid, oriented=True)
    np.testing.assert_array_equal(restore_hounsfield_units(scan).voxels[0], np.where(is_outside, PADDING_HU, voxels))

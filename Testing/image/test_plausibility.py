from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from heartfit.diagnostics import UnmeasuredReason
from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.grid import Grid
from heartfit.image.plausibility import check_padding_is_unlabeled, check_scan_plausibility
from heartfit.image.scan import Scan
from heartfit.io.images import read_scan
from heartfit.options import ScanType
from heartfit.result.blank_slices import withhold_blank_frames
from heartfit.structures import LV
from Testing import phantoms
from Testing.helpers import get_values


def generate_cine(phase_count=6, slice_count=8):
    """Return (phases, slices, 96, 96) voxels: anatomy that changes along the stack, and independent noise."""
    rng = np.random.default_rng(0)
    anatomy = ndimage.gaussian_filter(rng.normal(size=(slice_count, 96, 96)), (0.7, 2, 2))
    return (anatomy + rng.normal(0, 0.003, (phase_count, *anatomy.shape))).astype(np.float32)


def check_voxels(voxels, spacing=(10, 1.5, 1.5), origin=(0, 0, 0), scan_type=ScanType.STACK, confirm_spacing=False):
    grid = Grid(voxels.shape[1:], np.array(origin, float), np.diag(spacing)[:, ::-1].astype(float))
    check_scan_plausibility(Scan(voxels, grid, oriented=False), scan_type, confirm_spacing)


def test_unit_spacing_needs_origin_or_confirmation():
    voxels = generate_cine()
    with pytest.raises(InvalidOptionError) as raised:
        check_voxels(voxels, (10, 1, 1))
    assert raised.value.parameter == "confirm_spacing"
    check_voxels(voxels, (10, 1, 1), confirm_spacing=True)
    check_voxels(voxels, (10, 1, 1), origin=(-40, 3, 7))


@pytest.mark.parametrize("scale", [1e-3, 0.1, 1e3], ids=["m", "cm", "um"])
def test_spacing_in_other_unit_is_rejected(scale):
    with pytest.raises(InputError, match="spacing"):
        check_voxels(generate_cine(), np.multiply((10, 1.5, 1.5), scale))


@pytest.mark.parametrize(
    ("rearrange", "scan_type", "message"),
    [
        (lambda cine: cine[:, [0, 1, 2, 2, 3, 4]], ScanType.STACK, "Slices 2 and 3"),
        (lambda cine: cine.swapaxes(0, 1), ScanType.STACK, "axis is time"),
        (lambda cine: cine.reshape(1, -1, 96, 96), ScanType.VOLUME, "phases of a few slices"),
        (lambda cine: cine.swapaxes(0, 1).reshape(1, -1, 96, 96), ScanType.STACK, "phases of a few slices"),
    ],
)
def test_misordered_slices_are_rejected(rearrange, scan_type, message):
    check_voxels(generate_cine(), scan_type=scan_type)
    with pytest.raises(InputError, match=message):
        check_voxels(rearrange(generate_cine()), scan_type=scan_type)


def test_copies_of_end_slice_are_rejected_only_if_labeled():
    voxels = generate_cine()[:, [0, 1, 2, 3, 4, 5, 5, 5]]
    check_voxels(voxels)
    scan = Scan(voxels, Grid(voxels.shape[1:], np.zeros(3), np.diag([10, 1.5, 1.5])), oriented=False)
    check_padding_is_unlabeled(scan, np.s_[0:6, 20:60, 20:60])
    with pytest.raises(InputError, match="Slices 5 and 6"):
        check_padding_is_unlabeled(scan, np.s_[0:7, 20:60, 20:60])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "scan_type"),
    [
        ("acdc/*/*_frame01.nii.gz", ScanType.STACK),
        ("sunnybrook/cines/*.nii.gz", ScanType.STACK),
        ("hvsmr/*_image.nii.gz", ScanType.VOLUME),
        ("decathlon/*_image.nii.gz", ScanType.VOLUME),
        ("ct/*.nii.gz", ScanType.VOLUME),
    ],
)
def test_real_scans_are_plausible(data, pattern, scan_type):
    paths = sorted(data.glob(pattern))
    assert len(paths) >= 5
    for path in paths:
        check_scan_plausibility(read_scan(path), scan_type, confirm_spacing=False)


def test_blank_slice_withholds_its_frame_and_what_depends_on_it():
    result = phantoms.build_cine_result()
    assert withhold_blank_frames(result, result.scan) is result
    voxels = result.scan.voxels.copy()
    voxels[2, 1] = 0
    result = withhold_blank_frames(result, replace(result.scan, voxels=voxels))
    assert [frame.unmeasured.get(LV.label) for frame in result.frames] == [None, None, UnmeasuredReason.BLANK_SLICE]
    assert not {"lv_esv", "lv_ejection_fraction"} & set(get_values(result))

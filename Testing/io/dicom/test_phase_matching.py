import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from heartfit.io.dicom.phase_matching import check_slice_synchrony
from heartfit.io.images import read_scan
from Testing.io.dicom_files import ROUNDING_TOLERANCE, assert_is_phantom, compute_expected_voxels, create_cine

FRAME_COUNT = 20
ED_AND_ES = [0, 8]


def create_partial_cine(phases_by_slice, **options):
    """Create 6 slices of `FRAME_COUNT` phases. Slices in `phases_by_slice` have only the given ones."""
    return [
        dataset
        for index, dataset in enumerate(create_cine(frame_count=FRAME_COUNT, **options))
        if index % FRAME_COUNT in phases_by_slice.get(index // FRAME_COUNT, range(FRAME_COUNT))
    ]


def compute_phase_indices(scan):
    """Return the (frames, slices) source phase of each image, from the phantom's 100 per phase."""
    return np.rint((scan.voxels - compute_expected_voxels(scan)[0]).mean(axis=(2, 3)) / 100)


@pytest.mark.parametrize(
    ("sparse_slices", "series_per_slice"),
    [((0, 1, 4, 5), False), ((0, 1, 2, 3, 5), True), ((0, 1), True), ((0,), False)],
)
def test_partial_export_keeps_phases_that_all_slices_have(save_and_read, sparse_slices, series_per_slice):
    datasets = create_partial_cine(dict.fromkeys(sparse_slices, ED_AND_ES), series_per_slice=series_per_slice)
    scan = save_and_read(datasets)
    np.testing.assert_allclose(compute_phase_indices(scan), np.transpose([ED_AND_ES] * 6), atol=1)
    assert [warning.code for warning in scan.warnings] == [WarningCode.UNEQUAL_FRAME_COUNTS]
    assert scan.cycle_defect is None


def test_single_phase_export_matches_whole_slices_by_time(save_and_read):
    scan = save_and_read(create_partial_cine({index: [0] for index in (0, 1, 2, 5)}))
    assert_is_phantom(scan, frame_count=1, warning_code=WarningCode.UNEQUAL_FRAME_COUNTS)


@pytest.mark.parametrize("phases", [range(0, 20, 2), range(15), [0, 1, 3, 4, 6, 7, 9, 10, 11, 13, 14, 16, 17, 19]])
def test_slice_with_fewer_phases_uses_nearest_in_time(save_and_read, phases):
    scan = save_and_read(create_partial_cine({3: phases}))
    np.testing.assert_allclose(compute_phase_indices(scan)[:15, 3], range(15), atol=1)
    assert [(warning.code, warning.slice_index) for warning in scan.warnings] == [(WarningCode.UNEQUAL_FRAME_COUNTS, 3)]


@pytest.mark.parametrize("options", [{}, {"series_per_slice": True}, {"TriggerTime": None}])
@pytest.mark.parametrize("phase_count", [1, 7])
def test_end_slice_without_systole_is_left_out_and_named(save_and_read, tmp_path, phase_count, options):
    scan = save_and_read(create_partial_cine({5: range(phase_count)}, **options))
    assert_is_phantom(scan, FRAME_COUNT, slice_count=5, warning_code=WarningCode.FILES_SKIPPED)
    assert ("instances 101-107: IM" if phase_count > 1 else "instance 101: IM") in scan.warnings[0].text
    assert tmp_path.name not in scan.warnings[0].text


@pytest.mark.parametrize("phases", [range(4), range(10, 20), ED_AND_ES, [*range(5), *range(11, 20)]])
def test_inner_slice_without_systole_is_missing(save_and_read, phases):
    scan = save_and_read(create_partial_cine({2: phases}))
    assert scan.missing_slices == (2,)
    residuals = np.delete(scan.voxels - compute_expected_voxels(scan), 2, axis=1)
    np.testing.assert_allclose(residuals, np.zeros((FRAME_COUNT, 5, *scan.grid.shape[1:])), atol=ROUNDING_TOLERANCE)


@pytest.mark.parametrize(
    "phases_by_slice",
    [{index: range(5) for index in range(3)}, {index: range(10) if index < 3 else range(10, 20) for index in range(6)}],
)
def test_many_slices_with_other_phases_are_refused(save_and_read, phases_by_slice):
    with pytest.raises(InputError, match="3 of the DICOM stack's 6 slices lack cardiac phases"):
        save_and_read(create_partial_cine(phases_by_slice))


def test_single_frame_that_mixes_diastole_and_systole_is_refused(save_and_read):
    datasets = create_partial_cine({index: [0] if index < 3 else [8] for index in range(6)}, NominalInterval=800)
    with pytest.raises(InputError, match="at other times"):
        save_and_read(datasets)


def test_one_shuffled_slice_without_trigger_times_is_refused(save_and_read):
    datasets = create_cine(frame_count=FRAME_COUNT)
    for dataset, index in zip(datasets, np.random.default_rng(0).permutation(FRAME_COUNT), strict=False):
        dataset.TriggerTime, dataset.InstanceNumber = None, int(index) + 1
    with pytest.raises(InputError, match="do not move together"):
        save_and_read(datasets)


def test_aborted_acquisition_in_same_series_is_not_mixed_with_its_repeat(save_and_read):
    aborted = create_cine([20], 7, first_instance=1, intensity_offset=500, frame_interval_ms=39)
    scan = save_and_read(aborted + create_cine(frame_count=FRAME_COUNT, first_instance=10))
    assert_is_phantom(scan, FRAME_COUNT, warning_code=WarningCode.REPEATED_SLICES)


def test_frames_without_ordering_attribute_are_refused(save_and_read):
    datasets = create_cine(TriggerTime=None)
    for dataset in datasets:
        dataset.InstanceNumber = None
    with pytest.raises(InputError, match="instance number that orders them"):
        save_and_read(datasets)


def test_shuffled_instance_numbers_without_trigger_times_are_refused(save_and_read):
    datasets = create_cine(frame_count=FRAME_COUNT, TriggerTime=None)
    for dataset, index in zip(datasets, np.random.default_rng(0).permutation(len(datasets)), strict=True):
        dataset.InstanceNumber = int(index) + 1
    with pytest.raises(InputError, match="do not move together"):
        save_and_read(datasets)


@pytest.mark.parametrize("study", ["sunnybrook/SCD0000101", "bivme"])
def test_check_slice_synchrony_separates_real_cine_from_ungated_one(data, study):
    voxels = read_scan(data / study).voxels
    check_slice_synchrony(voxels)
    check_slice_synchrony(voxels[::4])
    offsets = np.random.default_rng(0).integers(len(voxels), size=voxels.shape[1])
    ungated = np.stack([np.roll(voxels[:, index], offset, axis=0) for index, offset in enumerate(offsets)], axis=1)
    with pytest.raises(InputError, match="do not move together"):
        check_slice_synchrony(ungated)

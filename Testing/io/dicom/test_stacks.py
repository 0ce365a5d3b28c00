import pydicom
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import AmbiguousSeriesError
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    CT_OPTIONS,
    assert_is_phantom,
    create_cine,
    create_image,
    save_datasets,
)


def test_find_stacks_merges_interleaved_series(save_and_read):
    assert_is_phantom(
        save_and_read(create_cine([0, 20, 40], series_number=1) + create_cine([10, 30, 50], series_number=2))
    )


def test_find_stacks_separates_repeat_with_other_trigger_times(save_and_read):
    first_attempt = create_cine([20], intensity_offset=500, first_instance=0)
    for dataset in first_attempt:
        dataset.TriggerTime += 3
    scan = save_and_read(first_attempt + create_cine(first_instance=10))
    assert_is_phantom(scan, warning_code=WarningCode.REPEATED_SLICES)
    assert scan.warnings[0].slice_index == 2


def test_find_stacks_separates_phase_images_from_magnitude_images(save_and_read):
    datasets = create_cine() + create_cine(
        ImageType=["ORIGINAL", "PRIMARY", "P"], first_instance=100, intensity_offset=500
    )
    assert_is_phantom(save_and_read(datasets))


@pytest.mark.parametrize("second_acquisition", [1, 2])
def test_find_stacks_separates_two_passes_in_one_ct_series(tmp_path, second_acquisition):
    arterial = create_cine(range(6), frame_count=1, AcquisitionNumber=1, intensity_offset=500, **CT_OPTIONS)
    save_datasets(
        tmp_path,
        arterial
        + create_cine(range(6), frame_count=1, AcquisitionNumber=second_acquisition, first_instance=7, **CT_OPTIONS),
    )
    with pytest.raises(AmbiguousSeriesError) as error:
        read_scan(tmp_path)
    assert [candidate.selector for candidate in error.value.candidates] == ["1.1", "1.2"]
    assert all(candidate.description.startswith("6 axial") for candidate in error.value.candidates)
    assert_is_phantom(read_scan(tmp_path, "1.2"), frame_count=1, step_mm=1)


@pytest.mark.parametrize(
    "slabs",
    [[range(8), range(6, 14)], [range(8), [6.5, 8, 9, 10, 11, 12, 13]], [[position_mm] for position_mm in range(14)]],
)
def test_find_stacks_merges_ct_slabs_without_overlap(save_and_read, slabs):
    datasets = [
        dataset
        for index, slab in enumerate(slabs)
        for dataset in create_cine(slab, frame_count=1, AcquisitionNumber=index, **CT_OPTIONS)
    ]
    assert_is_phantom(save_and_read(datasets), frame_count=1, slice_count=14, step_mm=1)


def test_find_stacks_merges_one_series_per_phase(save_and_read):
    datasets = [
        create_image(position_mm, frame_index, SeriesNumber=9 - frame_index)
        for frame_index in range(4)
        for position_mm in range(0, 60, 10)
    ]
    scan = save_and_read(datasets)
    assert_is_phantom(scan)
    assert scan.frame_times_ms == pytest.approx([0, 212.5, 425, 637.5])


def test_find_stacks_merges_files_with_distinct_series_uids(save_and_read):
    datasets = create_cine()
    for dataset in datasets:
        dataset.SeriesInstanceUID = pydicom.uid.generate_uid()
    assert_is_phantom(save_and_read(datasets))


def test_find_stacks_separates_tagging_mapping_and_perfusion(save_and_read):
    options = {"intensity_offset": 500, "series_per_slice": True}
    tagging = create_cine([10, 30], series_number=20, FlipAngle=12, **options)
    mapping = create_cine(frame_count=8, series_number=30, TriggerTime=600, **options)
    perfusion = create_cine([-10, 15], frame_count=9, series_number=40, **options)
    for dataset in perfusion:
        dataset.TriggerTime = 900 * dataset.InstanceNumber
    assert_is_phantom(save_and_read(create_cine(series_per_slice=True, FlipAngle=55) + tagging + mapping + perfusion))

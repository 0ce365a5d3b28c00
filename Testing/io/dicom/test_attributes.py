import numpy as np
import pytest

from heartfit.errors import InputError
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    CT_OPTIONS,
    assert_is_phantom,
    create_cine,
    create_dataset,
    create_enhanced_image,
    save_datasets,
)


def create_legacy_multi_frame(datasets, **attributes):
    first = datasets[0]
    first.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    first.update(create_dataset(NumberOfFrames=len(datasets), **attributes))
    return first


def test_enhanced_file_is_sorted_by_position_and_time(tmp_path):
    datasets = create_cine()
    (path,) = save_datasets(
        tmp_path,
        [create_enhanced_image([datasets[index] for index in np.random.default_rng(1).permutation(len(datasets))])],
    )
    assert_is_phantom(read_scan(tmp_path))
    assert_is_phantom(read_scan(path))


def test_enhanced_file_per_slice_holds_frames(tmp_path):
    paths = save_datasets(
        tmp_path, [create_enhanced_image(create_cine([10 * index], series_number=index)) for index in range(6)]
    )
    assert_is_phantom(read_scan(tmp_path))
    with pytest.raises(InputError, match="only one slice"):
        read_scan(paths[0])


@pytest.mark.parametrize("timing_attributes", [{"FrameTime": 200}, {"FrameTimeVector": [0, 200, 200, 200]}, {}])
def test_legacy_multi_frame_mri_holds_frames(tmp_path, timing_attributes):
    datasets = [
        create_legacy_multi_frame(create_cine([position_mm]), SpacingBetweenSlices=10, **timing_attributes)
        for position_mm in range(0, 60, 10)
    ]
    paths = save_datasets(tmp_path, datasets)
    scan = read_scan(tmp_path)
    assert_is_phantom(scan)
    assert scan.frame_times_ms == ((0, 200, 400, 600) if timing_attributes else None)
    with pytest.raises(InputError, match="only one slice"):
        read_scan(paths[0])


@pytest.mark.parametrize(
    "position_attributes", [{"SpacingBetweenSlices": 1}, {"SliceLocationVector": list(range(7, 13))}]
)
def test_legacy_multi_frame_ct_holds_slices(save_and_read, position_attributes):
    assert_is_phantom(
        save_and_read(
            [create_legacy_multi_frame(create_cine(range(6), frame_count=1, **CT_OPTIONS), **position_attributes)]
        ),
        frame_count=1,
        step_mm=1,
    )


def test_converted_enhanced_file_keeps_trigger_times(save_and_read):
    datasets = create_cine()[::-1]
    merged = create_enhanced_image(datasets)
    for dataset, groups in zip(datasets, merged.PerFrameFunctionalGroupsSequence, strict=True):
        del groups.CardiacSynchronizationSequence
        groups.UnassignedPerFrameConvertedAttributesSequence = [create_dataset(TriggerTime=dataset.TriggerTime)]
    assert_is_phantom(save_and_read([merged]))


def test_header_numbers_accept_decimal_commas(tmp_path):
    for path in save_datasets(tmp_path, create_cine()):
        content = path.read_bytes()
        start, end = content.index(b"\x18\x00\x50\x00DS"), content.index(b"\xe0\x7f\x10\x00")
        path.write_bytes(content[:start] + content[start:end].replace(b".", b",") + content[end:])
    assert_is_phantom(read_scan(tmp_path))

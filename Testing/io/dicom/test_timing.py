"""The order of frames, and the ways in which scanners mark cardiac phases."""

import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import AmbiguousSeriesError, InvalidOptionError
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    CT_OPTIONS,
    assert_is_phantom,
    create_cine,
    create_image,
    save_datasets,
)


def create_private_marker(tag, representation, text):
    return lambda dataset, percent: dataset.add_new(tag, representation, text.format(percent))


def create_standard_marker(keyword, format_percent):
    return lambda dataset, percent: setattr(dataset, keyword, format_percent(percent))


PHASE_MARKERS = {
    "GE": create_standard_marker("NominalPercentageOfCardiacPhase", float),
    "Siemens": create_standard_marker("ScanOptions", lambda percent: ["XOP", f"TP{percent}PC0649", "RSER000001"]),
    "Siemens in ms": create_standard_marker(
        "ScanOptions", lambda percent: ["XOP", f"TP{9 * percent}MS", "A4TP000016MS00"]
    ),
    "Philips": create_private_marker(0x01F11041, "LO", "{:.1f}%"),
    "Canon": create_private_marker(0x70051004, "SH", "{}%"),
}
COMMENT_MARKER = create_standard_marker("ImageComments", lambda percent: f"62bpm, {percent}%, 75ms")


def create_ct_phases(mark_phase, series_per_phase=False, percents=(0, 25, 50, 75), slice_count=6):
    """Create a multi-phase CT whose acquisition times, series numbers and instance numbers are out of order."""
    rng = np.random.default_rng(0)
    datasets = []
    for frame_index, percent in enumerate(percents):
        series_offset = (frame_index + 1) % len(percents) if series_per_phase else 0
        for position_mm in range(slice_count):
            dataset = create_image(position_mm, frame_index, SeriesNumber=1 + series_offset, **CT_OPTIONS)
            dataset.AcquisitionTime = f"1200{rng.integers(10, 60)}"
            dataset.InstanceNumber = int(rng.integers(999))
            dataset.AcquisitionNumber = position_mm // 3
            mark_phase(dataset, percent)
            datasets.append(dataset)
    return datasets


def test_frame_order_prefers_trigger_times_to_instance_numbers(save_and_read):
    datasets = create_cine()
    for index, dataset in enumerate(reversed(datasets)):
        dataset.InstanceNumber = index
    assert_is_phantom(save_and_read(datasets))


def test_frame_order_falls_back_to_instance_numbers(save_and_read):
    scan = save_and_read(create_cine(TriggerTime=None))
    assert_is_phantom(scan)
    assert scan.frame_times_ms is None


@pytest.mark.parametrize("series_per_phase", [False, True])
@pytest.mark.parametrize("vendor", PHASE_MARKERS)
def test_ct_phases_are_ordered_by_each_vendors_attribute(save_and_read, vendor, series_per_phase):
    assert_is_phantom(save_and_read(create_ct_phases(PHASE_MARKERS[vendor], series_per_phase)), step_mm=1)


def test_free_text_percentage_orders_phases_but_merges_series_only_on_request(tmp_path):
    save_datasets(tmp_path / "one", create_ct_phases(COMMENT_MARKER))
    assert_is_phantom(read_scan(tmp_path / "one"), step_mm=1)
    save_datasets(tmp_path / "four", create_ct_phases(COMMENT_MARKER, series_per_phase=True))
    with pytest.raises(AmbiguousSeriesError, match="named together") as error:
        read_scan(tmp_path / "four")
    descriptions = {candidate.selector: candidate.description for candidate in error.value.candidates}
    assert descriptions["3"].endswith("at 25 %")
    assert_is_phantom(read_scan(tmp_path / "four", "1-4"), step_mm=1)


def test_two_ct_phases_are_ambiguous_and_warn_when_merged(tmp_path):
    save_datasets(tmp_path, create_ct_phases(PHASE_MARKERS["GE"], series_per_phase=True, percents=(35, 75)))
    with pytest.raises(AmbiguousSeriesError, match="at 75 %"):
        read_scan(tmp_path)
    assert_is_phantom(read_scan(tmp_path, "2"), frame_count=1, step_mm=1)
    scan = read_scan(tmp_path, "1,2")
    assert_is_phantom(scan, frame_count=2, step_mm=1, warning_code=WarningCode.PARTIAL_CYCLE)
    assert "from 35 to 75 %" in scan.warnings[0].text


def test_unmarked_ct_phases_follow_instance_numbers_with_warning(save_and_read):
    datasets = create_ct_phases(lambda dataset, percent: None)
    for index, dataset in enumerate(datasets):
        dataset.InstanceNumber = index
    assert_is_phantom(save_and_read(datasets), step_mm=1, warning_code=WarningCode.UNMARKED_PHASES)


def test_frames_seconds_apart_give_unmarked_phases_warning(save_and_read):
    datasets = create_cine()
    for dataset in datasets:
        dataset.TriggerTime *= 5
    assert_is_phantom(save_and_read(datasets), warning_code=WarningCode.UNMARKED_PHASES)


@pytest.mark.parametrize("series_per_phase", [False, True])
def test_ct_phases_of_unequal_extent_keep_shared_slices(save_and_read, series_per_phase):
    assert_is_phantom(
        save_and_read(create_ct_phases(PHASE_MARKERS["GE"], series_per_phase, slice_count=44)[:-2]),
        slice_count=42,
        step_mm=1,
    )


def test_series_with_frame_index_reads_one_phase(tmp_path):
    save_datasets(tmp_path, create_ct_phases(PHASE_MARKERS["GE"]))
    all_phases, single_phase = read_scan(tmp_path), read_scan(tmp_path, "1:2")
    np.testing.assert_array_equal(single_phase.voxels, all_phases.voxels[2:3])
    assert [warning.code for warning in single_phase.warnings] == [WarningCode.SINGLE_PHASE_READ]
    assert "frame 2" in single_phase.warnings[0].text
    with pytest.raises(InvalidOptionError, match="from 0 to 3"):
        read_scan(tmp_path, "1:4")


def test_ct_phase_that_varies_between_slices_is_one_frame(save_and_read):
    datasets = create_cine(range(6), frame_count=1, **CT_OPTIONS)
    for dataset, percent in zip(datasets, (72, 72, 74, 74, 72, 75), strict=True):
        PHASE_MARKERS["Siemens"](dataset, percent)
    assert_is_phantom(save_and_read(datasets), frame_count=1, step_mm=1)

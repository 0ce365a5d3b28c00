import numpy as np
import pytest

from heartfit.diagnostics import UnmeasuredReason
from heartfit.io.images import read_scan
from Testing.io.dicom_files import CT_OPTIONS, create_cine, create_image, save_datasets

PARTIAL, NOT_GATED = UnmeasuredReason.PARTIAL_CYCLE, UnmeasuredReason.NOT_GATED


def create_timed_stack(keyword, values, **attributes):
    return [
        create_image(position_mm, frame_index, **({keyword: value} | attributes))
        for position_mm in (0, 10)
        for frame_index, value in enumerate(values)
    ]


@pytest.mark.parametrize("interval_ms", [500, 750, 1200])
@pytest.mark.parametrize(
    ("phase_indices", "expected"),
    [
        (range(20), None),
        (range(15), None),
        (range(0, 20, 4), None),
        (range(0, 20, 5), None),
        (range(3), PARTIAL),
        (range(10), PARTIAL),
        (range(4, 17), PARTIAL),
        (range(13, 20, 2), PARTIAL),
        ([0, 1, 2, 13, 14, 15, 16, 17, 18, 19], PARTIAL),
        (range(0, 44, 2), NOT_GATED),
    ],
)
def test_cycle_defect_follows_trigger_times(save_and_read, phase_indices, expected, interval_ms):
    times_ms = [(index + 0.5) * interval_ms / 20 for index in phase_indices]
    scan = save_and_read(create_timed_stack("TriggerTime", times_ms, NominalInterval=interval_ms))
    assert scan.cycle_defect is expected
    assert len(scan.warnings) == (expected is not None)


@pytest.mark.parametrize(
    ("times_ms", "expected"),
    [
        ([0, 300], None),
        ([0, 150], PARTIAL),
        ([0, 600], PARTIAL),
        ([300, 600], PARTIAL),
        ([0, 40, 80], PARTIAL),
        ([500, 580, 660, 740], PARTIAL),
        (np.arange(0, 380, 20), None),
        (np.arange(0, 5000, 200), NOT_GATED),
    ],
)
def test_cycle_defect_without_stated_interval(save_and_read, times_ms, expected):
    assert save_and_read(create_timed_stack("TriggerTime", list(map(float, times_ms)))).cycle_defect is expected


@pytest.mark.parametrize(
    ("percents", "expected"),
    [
        (range(0, 100, 10), None),
        (range(10, 100, 10), None),
        ([0, 40], None),
        (range(30, 85, 10), PARTIAL),
        (range(0, 50, 10), PARTIAL),
        ([40, 75], PARTIAL),
    ],
)
def test_cycle_defect_follows_ct_percentages(save_and_read, percents, expected):
    datasets = create_timed_stack("NominalPercentageOfCardiacPhase", percents, **CT_OPTIONS)
    assert save_and_read(datasets).cycle_defect is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Cardiac {}%", None), ("Gated, {}.0%", NOT_GATED), ("Resp 3.0 Br40 {}% Ex", NOT_GATED)],
)
def test_free_text_percentage_needs_evidence_of_cardiac_gating(save_and_read, text, expected):
    descriptions = [text.format(percent) for percent in range(0, 100, 20)]
    assert save_and_read(create_timed_stack("SeriesDescription", descriptions, **CT_OPTIONS)).cycle_defect is expected


def test_stack_that_states_no_synchronization_is_not_gated(save_and_read):
    assert (
        save_and_read(create_cine(TriggerTime=None, CardiacSynchronizationTechnique="NONE")).cycle_defect is NOT_GATED
    )


@pytest.mark.parametrize("series", ["1.1,1.2,1.3,1.4,1.5", "1.1-1.5"])
def test_unmarked_ct_passes_are_joined_on_request_and_not_gated(tmp_path, series):
    datasets = [
        create_image(position_mm, index, AcquisitionNumber=index, **CT_OPTIONS)
        for index in range(5)
        for position_mm in range(6)
    ]
    save_datasets(tmp_path, datasets)
    scan = read_scan(tmp_path, series)
    np.testing.assert_allclose(np.diff(scan.voxels, axis=0), np.full((4, *scan.grid.shape), 100), atol=1)
    assert scan.cycle_defect is NOT_GATED
    assert read_scan(tmp_path, f"{series}:2").cycle_defect is None

import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import AmbiguousSeriesError
from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    ANATOMICAL_SHORT_AXIS,
    AXIAL,
    CT_OPTIONS,
    LONG_AXIS,
    PATIENT_IDENTITY,
    assert_is_phantom,
    create_cine,
    create_image,
    save_datasets,
)

FOUR_CHAMBER = ANATOMICAL_SHORT_AXIS[[2, 0, 1]]
DERIVED_IMAGE_TYPE = ["DERIVED", "SECONDARY", "M"]


def create_other_views():
    return [
        *create_cine([0], series_number=40, axes=LONG_AXIS),
        *create_cine([0, 10, 20], series_number=41, axes=LONG_AXIS[[2, 0, 1]]),
        *create_cine(range(0, 100, 10), frame_count=1, series_number=42, axes=AXIAL),
        *create_cine([3, 18, 33], frame_count=1, series_number=43),
        create_image(0, 0, SeriesNumber=44, ImagePositionPatient=None),
    ]


@pytest.mark.parametrize("series_per_slice", [False, True])
def test_select_stack_ignores_long_axis_views_and_scouts(save_and_read, series_per_slice):
    assert_is_phantom(
        save_and_read(
            create_cine(range(50, -10, -10), series_number=5, series_per_slice=series_per_slice) + create_other_views()
        )
    )


@pytest.mark.parametrize(
    ("series_per_slice", "first_selector", "second_selector"), [(False, "1", "11"), (True, "1-6", "11-16")]
)
def test_select_stack_lists_candidates_and_accepts_their_selectors(
    tmp_path, series_per_slice, first_selector, second_selector
):
    save_datasets(
        tmp_path,
        create_cine(series_per_slice=series_per_slice, intensity_offset=500)
        + create_cine(series_number=11, series_per_slice=series_per_slice),
    )
    with pytest.raises(AmbiguousSeriesError) as error:
        read_scan(tmp_path)
    candidates = error.value.candidates
    assert [candidate.selector for candidate in candidates] == [first_selector, second_selector]
    assert {candidate.description for candidate in candidates} == {"6 oblique slices of 8 x 10, 4 frames, 8 mm thick"}
    assert_is_phantom(read_scan(tmp_path, second_selector))
    assert_is_phantom(read_scan(tmp_path, "11"))
    for invalid_selector in ("99", "cine", ""):
        with pytest.raises(AmbiguousSeriesError, match="names no stack") as error:
            read_scan(tmp_path, invalid_selector)
        assert error.value.candidates == candidates


def test_select_stack_reads_subset_of_series(save_and_read):
    assert_is_phantom(save_and_read(create_cine(series_per_slice=True), "1-3, 4"), slice_count=4)


def test_select_stack_separates_patients_without_naming_them(tmp_path):
    save_datasets(tmp_path, create_cine() + create_cine([60, 70], PatientID="PID0815", first_instance=100))
    with pytest.raises(AmbiguousSeriesError, match="several patients or studies") as error:
        read_scan(tmp_path)
    scan = read_scan(tmp_path, "1.1")
    assert_is_phantom(scan)
    for identifier in (*PATIENT_IDENTITY.values(), "Doe", "PID0815", "1.2.3"):
        assert identifier not in str(error.value) + repr(scan)


def test_select_stack_prefers_ct_to_its_reformats(save_and_read):
    coronal = create_cine(
        range(45),
        frame_count=1,
        series_number=2,
        ImageType=DERIVED_IMAGE_TYPE,
        **(CT_OPTIONS | {"axes": AXIAL[[0, 2, 1]]}),
    )
    scan = save_and_read(create_cine(range(41), frame_count=1, **CT_OPTIONS) + coronal)
    assert_is_phantom(scan, frame_count=1, slice_count=41, step_mm=1, warning_code=WarningCode.OTHER_SERIES_AVAILABLE)
    assert "series 1 was read, and not 2" in scan.warnings[0].text


def test_select_stack_prefers_requested_scan_type(tmp_path):
    save_datasets(
        tmp_path,
        create_cine(axes=ANATOMICAL_SHORT_AXIS) + create_cine(range(41), frame_count=1, series_number=2, axes=AXIAL),
    )
    assert_is_phantom(read_scan(tmp_path, wanted="stack"))
    assert_is_phantom(read_scan(tmp_path, wanted="volume"), frame_count=1, slice_count=41, step_mm=1)
    with pytest.raises(AmbiguousSeriesError, match="several stacks"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    "alternative_options",
    [
        {"axes": FOUR_CHAMBER},
        {"axes": AXIAL},
        {"axes": ANATOMICAL_SHORT_AXIS, "ImageType": DERIVED_IMAGE_TYPE},
        {"axes": ANATOMICAL_SHORT_AXIS, "ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"]},
    ],
)
def test_select_stack_prefers_original_short_axis_and_names_alternative(save_and_read, alternative_options):
    datasets = create_cine(axes=ANATOMICAL_SHORT_AXIS, series_per_slice=True) + create_cine(
        series_number=20, intensity_offset=500, **alternative_options
    )
    scan = save_and_read(datasets)
    assert_is_phantom(scan, warning_code=WarningCode.OTHER_SERIES_AVAILABLE)
    assert "series 1-6 was read, and not 20" in scan.warnings[0].text

from pathlib import Path

import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from heartfit.io.dicom.file_names import list_file_names
from heartfit.io.images import read_scan
from Testing.io.dicom_files import CT_OPTIONS, assert_is_phantom, create_cine, save_datasets


@pytest.mark.parametrize("series_number", [1, 2])
@pytest.mark.parametrize(
    "attributes",
    [{"ImagePositionPatient": None}, {"PixelSpacing": None}, {"ImageOrientationPatient": [0] * 6}],
)
def test_end_slice_without_geometry_is_refused(save_and_read, attributes, series_number):
    unlocated = create_cine([60], series_number=series_number, first_instance=25, **attributes)
    with pytest.raises(InputError, match=f"series {series_number}, instances 25-28.*no valid position"):
        save_and_read(create_cine() + unlocated)


def test_series_without_geometry_is_ignored_only_if_selector_excludes_it(tmp_path):
    save_datasets(tmp_path, create_cine() + create_cine([60], series_number=2, PixelSpacing=None))
    assert_is_phantom(read_scan(tmp_path, "1"))
    with pytest.raises(InputError, match="no valid position"):
        read_scan(tmp_path, "1-2")


def test_end_slice_without_position_is_refused_if_each_file_has_its_own_series_uid(save_and_read):
    datasets = create_cine() + create_cine([60], first_instance=25, ImagePositionPatient=None)
    for dataset in datasets:
        dataset.SeriesInstanceUID = dataset.SOPInstanceUID
    with pytest.raises(InputError, match="no valid position"):
        save_and_read(datasets)


def test_inner_slice_without_position_is_missing(save_and_read):
    datasets = create_cine()
    for dataset in datasets[8:12]:
        del dataset.ImagePositionPatient
    scan = save_and_read(datasets)
    assert scan.missing_slices == (2,)
    assert [warning.code for warning in scan.warnings] == [WarningCode.MISSING_SLICES, WarningCode.FILES_SKIPPED]


@pytest.mark.parametrize("length", [0, 140, 500, -200])
def test_damaged_end_slice_is_refused(tmp_path, length):
    for path in save_datasets(tmp_path, create_cine())[-4:]:
        path.write_bytes(path.read_bytes()[:length])
        path.rename(path.with_suffix(".dcm"))
    with pytest.raises(InputError, match="truncated"):
        read_scan(tmp_path)


@pytest.mark.parametrize("length", [140, 500])
def test_damaged_end_slice_of_volume_gives_warning(tmp_path, length):
    path = save_datasets(tmp_path, create_cine(range(43), frame_count=1, **CT_OPTIONS))[-1]
    path.write_bytes(path.read_bytes()[:length])
    scan = read_scan(tmp_path)
    assert_is_phantom(scan, frame_count=1, slice_count=42, step_mm=1, warning_code=WarningCode.FILES_SKIPPED)
    assert path.name in scan.warnings[0].text
    assert str(tmp_path) not in scan.warnings[0].text


@pytest.mark.parametrize(
    ("name", "is_listed"),
    [
        ("00220.dcm", True),
        ("IM000012", True),
        ("IM-0003-0012.dcm", True),
        ("DOE_JANE.MR.CARDIAC.0005.0001.IMA", False),
        ("20200317.dcm", False),
        ("2020-03-17.dcm", False),
        ("1.2.840.113619.2.5.dcm", False),
        ("4711_01.dcm", False),
    ],
)
def test_list_file_names_lists_only_counters(name, is_listed):
    assert list_file_names([Path("Doe", name)], patient_id="4711") == (name if is_listed else "")

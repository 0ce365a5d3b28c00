import pytest

from heartfit.io.images import read_scan
from Testing.io import dicom_files


@pytest.mark.parametrize(
    ("size", "weight", "expected"),
    [(1.8, 80, (180, 80)), (180, 80, (180, 80)), (0, 80, (None, 80)), (0.7, 180, (None, None))],
)
def test_scan_has_median_heart_rate_and_only_plausible_body_size(tmp_path, size, weight, expected):
    datasets = dicom_files.create_cine(PatientSize=size, PatientWeight=weight)
    for index, dataset in enumerate(datasets):
        dataset.HeartRate = (0, 58, 60, 62, 64, 140)[index // 4]
    dicom_files.save_datasets(tmp_path, datasets)
    scan = read_scan(tmp_path)
    assert scan.heart_rate_bpm == 62
    assert (scan.height_cm, scan.weight_kg) == expected

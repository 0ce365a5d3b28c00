import pytest

from heartfit.io.images import read_scan
from Testing.io.dicom_files import save_datasets


@pytest.fixture
def save_and_read(tmp_path):
    """A function that writes DICOM datasets to `tmp_path` and reads them as a scan."""

    def save_and_read_datasets(datasets, series=None):
        save_datasets(tmp_path, datasets)
        return read_scan(tmp_path, series)

    return save_and_read_datasets

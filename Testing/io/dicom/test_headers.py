import shutil

import pydicom
import pytest

from heartfit.io.images import read_scan
from Testing.io.dicom_files import (
    CT_OPTIONS,
    assert_is_phantom,
    create_cine,
    create_image,
    save_datasets,
)


def test_read_frame_headers_searches_subdirectories_and_ignores_copies(tmp_path):
    directory, datasets = tmp_path / "Müller 心臓", create_cine()
    save_datasets(directory / "a", datasets[:9])
    save_datasets(directory / "b" / "c", datasets[9:])
    shutil.copytree(directory / "a", directory / "a - Copy")
    (directory / "notes.txt").write_text("not DICOM")
    (directory / "empty").touch()
    dicomdir = create_image(0, 0, SOPClassUID=pydicom.uid.MediaStorageDirectoryStorage, DirectoryRecordSequence=[])
    del dicomdir[0x00280000:]
    save_datasets(directory, [dicomdir])[0].rename(directory / "DICOMDIR")
    assert_is_phantom(read_scan(directory))
    assert_is_phantom(read_scan(directory / "DICOMDIR"))


@pytest.mark.parametrize(
    ("syntax", "first_tag"),
    [
        (pydicom.uid.ImplicitVRLittleEndian, b"\x08\x00\x08\x00"),
        (pydicom.uid.ImplicitVRLittleEndian, b"\x02\x00\x00\x00"),
        (pydicom.uid.ExplicitVRLittleEndian, b"\x02\x00\x00\x00"),
        (pydicom.uid.ExplicitVRLittleEndian, b"\x02\x00\x01\x00"),
        (pydicom.uid.ExplicitVRLittleEndian, b"\x08\x00\x08\x00"),
    ],
)
def test_read_frame_headers_accepts_files_without_preamble(tmp_path, syntax, first_tag):
    datasets = create_cine()
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
    for path in save_datasets(tmp_path, datasets):
        content = path.read_bytes()
        path.write_bytes(content[content.index(first_tag) :])
    assert_is_phantom(read_scan(tmp_path))


def test_read_frame_headers_ignores_copy_with_new_uids(save_and_read):
    assert_is_phantom(
        save_and_read(
            create_cine(range(6), frame_count=1, **CT_OPTIONS) + create_cine(range(6), frame_count=1, **CT_OPTIONS)
        ),
        frame_count=1,
        step_mm=1,
    )

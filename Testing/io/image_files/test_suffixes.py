import pytest

from heartfit.io.image_files.suffixes import IMAGE_SUFFIXES, is_image_file, split_label_filename, strip_image_suffix


@pytest.mark.parametrize("suffix", [*IMAGE_SUFFIXES, ".NII.GZ"])
def test_image_suffix_is_recognized_and_stripped(tmp_path, suffix):
    assert is_image_file(tmp_path / f"a.b{suffix}")
    assert strip_image_suffix(f"a.b{suffix}") == "a.b"


def test_is_image_file_rejects_directory_and_other_suffixes(tmp_path):
    (tmp_path / "a.nii").mkdir()
    assert not is_image_file(tmp_path / "a.nii")
    assert not is_image_file(tmp_path / "a.tar.gz")


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("a_gt.nii.gz", ("a", "_gt")),
        ("a_b_label.seg.nrrd", ("a_b", "_label")),
        ("A_Labels.NHDR", ("A", "_labels")),
        ("a_mask.mha", ("a", "_mask")),
        ("a.seg.nrrd", ("a", ".seg")),
        ("a_image.nii", None),
        ("a_gt.txt", None),
    ],
)
def test_split_label_filename_returns_case_name_and_tag(filename, expected):
    assert split_label_filename(filename) == expected

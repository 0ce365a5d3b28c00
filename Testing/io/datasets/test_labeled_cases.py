import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.errors import InputError, InvalidOptionError
from heartfit.io.datasets.acdc import ACDC_MAPPING
from heartfit.io.datasets.hvsmr import HVSMR_MAPPING
from heartfit.io.datasets.labeled_cases import LabeledCase, find_labeled_cases, read_labeled_scan
from heartfit.io.images import to_sitk
from heartfit.options import CaseSelection
from Testing.io.sample_images import CINE, GRID, create_frame_images, write_sample


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def create_cases(directory, *names):
    for name in names:
        create_files(directory, f"{name}.nii.gz", f"{name}_gt.nii.gz")


def find_names(directory, **selection):
    return [case.name for case in find_labeled_cases(directory, CaseSelection(**selection))]


def test_find_labeled_cases_pairs_label_maps_with_images(tmp_path):
    create_files(tmp_path, "a.nii.gz", "a_gt.nii.gz", "a_mask.nii.gz", "._a_gt.nii.gz")
    create_files(tmp_path, "b_image.nhdr", "b_label.nhdr", "c.mha", "c_seg.mha")
    create_files(tmp_path, "d_labels.seg.nrrd", "d.seg.nrrd", "e_mask.nii", "site/d.nii")
    cases = find_labeled_cases(tmp_path)
    assert [(case.name, case.image_path, case.labels_path.name) for case in cases] == [
        ("a", tmp_path / "a.nii.gz", "a_gt.nii.gz"),
        ("b", tmp_path / "b_image.nhdr", "b_label.nhdr"),
        ("c", tmp_path / "c.mha", "c_seg.mha"),
        ("d", None, "d_labels.seg.nrrd"),
    ]
    assert {case.mapping for case in cases} == {None}


def test_find_labeled_cases_filters_names(tmp_path):
    create_cases(tmp_path, "ct1", "ct2", "mri1")
    assert find_names(tmp_path, only="ct", skip="2$") == ["ct1"]
    with pytest.raises(InputError, match="No labeled case"):
        find_names(tmp_path, only="pet")
    with pytest.raises(InvalidOptionError) as error:
        find_names(tmp_path, skip="*")
    assert error.value.parameter == "skip"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_find_labeled_cases_filters_by_table_in_any_column_order(tmp_path, encoding):
    create_cases(tmp_path, "01", "02", "03")
    table = "Our cases;;\r\nAge;Case;Diagnosis\r\n2;1;VSD\r\n40;2; Normal\r\n1;3;normal\r\n"
    (tmp_path / "cases.csv").write_bytes(table.encode(encoding))
    assert find_names(tmp_path, where=("diagnosis=normal",)) == ["02", "03"]
    assert find_names(tmp_path, where=("Diagnosis=VSD, normal", "age=2,40")) == ["01", "02"]
    with pytest.raises(InvalidOptionError, match="Age, Case, Diagnosis"):
        find_names(tmp_path, where=("sex=f",))


def test_find_labeled_cases_recognizes_hvsmr(tmp_path):
    create_cases(tmp_path, "pat0", "pat1")
    (tmp_path / "clinical.csv").write_text("Pat,Age,Category\n0,1,severe\n1,0,mild\n")
    (case,) = find_labeled_cases(tmp_path, CaseSelection(where=("category=mild",)))
    assert (case.name, case.mapping) == ("pat1", HVSMR_MAPPING)


def test_find_labeled_cases_recognizes_acdc_unless_mapping_is_given(tmp_path):
    create_cases(tmp_path, "p/p_frame01", "p/p_frame12")
    (tmp_path / "p/Info.cfg").write_text("ED: 1\nES: 12\nGroup: DCM\n")
    actual = [(case.phase, case.cohort, case.mapping) for case in find_labeled_cases(tmp_path)]
    assert actual == [("ED", "DCM", ACDC_MAPPING), ("ES", "DCM", ACDC_MAPPING)]
    assert find_labeled_cases(tmp_path, CaseSelection(mapping={7: 1}))[0].mapping == {7: 1}


def test_read_labeled_scan_maps_labels_onto_image_grid(tmp_path):
    stored = (CINE[0] % 2).astype(np.uint8)
    labels_path = write_sample(tmp_path / "a_gt.nrrd", sitk.Flip(to_sitk(stored, GRID), [True, False, False]))
    scan, labels = read_labeled_scan(LabeledCase("a", write_sample(tmp_path / "a.nrrd"), labels_path, {1: 5}))
    np.testing.assert_array_equal(scan.voxels, CINE[:1])
    np.testing.assert_array_equal(labels, 5 * stored)

    cine_path = write_sample(tmp_path / "cine.nrrd", sitk.JoinSeries(create_frame_images()))
    for image_path, message in [(cine_path, "is a cine"), (None, "no image")]:
        with pytest.raises(InputError, match=message):
            read_labeled_scan(LabeledCase("a", image_path, labels_path))

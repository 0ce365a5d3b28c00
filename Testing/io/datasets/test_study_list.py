import pytest

from heartfit.errors import InputError
from heartfit.io.datasets.study_list import find_studies

EXPECTED_STUDIES = [
    ("007", ("scans/a, b.nii.gz",), None, {"height_cm": 172.5, "weight_kg": 80, "ed": 0, "es": 9}),
    ("scans/Müller series 5", ("scans/Müller",), "5", {}),
]


def read_list(tmp_path, content):
    path = tmp_path / "list.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return find_studies(path)[0]


@pytest.mark.parametrize(
    "text",
    [
        'path,id,series,height,weight,ed,es\n"scans/a, b.nii.gz",007,,172.5,80,0,9\nscans/Müller,,5,,,,\n',
        "\ufeffsep=;\r\nOur cohort;;\r\n;;\r\nID;Path;Height (cm);Weight [kg];ED frame;ES frame;Series;Notes;\r\n"
        "007;scans\\a, b.nii.gz;172,5;80,0;0;9;;é;\r\n;;;;\r\n;scans\\Müller;#N/A;-;;;5;;\r\n",
        'path\t id \theight\tweight\tED\tES\tseries\r"""scans/a, b.nii.gz"""\t007\t172.5 cm\t 80 kg\t0.0\t9.0\r'
        "scans/Müller\t\tNA\tNaN\t\t\t5.0",
    ],
)
def test_find_studies_reads_all_spreadsheet_dialects(tmp_path, text):
    studies = read_list(tmp_path, text)
    assert [(study.id, study.paths, study.series, study.metadata) for study in studies] == EXPECTED_STUDIES
    assert [(study.root, study.error) for study in studies] == [(tmp_path, "")] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,5'9,", "'5'9' is not a height"),
        ("b,170,1.5", "'1.5' under FRAME"),
        ("b,172,5,3", "more cells"),
        (",170", "no path"),
    ],
)
def test_find_studies_records_error_of_invalid_row_only(tmp_path, row, message):
    valid_study, invalid_study = read_list(tmp_path, f"path,height,frame\na,170,1\n\n{row}\n")
    assert (valid_study.error, valid_study.frame) == ("", 1)
    assert invalid_study.error.startswith("Line 4")
    assert message in invalid_study.error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.nii\nb.nii\n", "no column named 'path'"),
        ("path\n", "no study"),
        ("path,weight (lb)\na,150\n", "unit of 'weight"),
        ("path,file\na,b\n", "mean the same"),
        ("path,id\na,P1\nb,p1\n", "names 2 studies"),
        ("path\nMüller\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_find_studies_rejects_ambiguous_list(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_list(tmp_path, content)


def test_find_studies_finds_files_dicom_directories_and_acdc_pairs(tmp_path):
    names = ["a.nii.gz", "a_gt.nii.gz", "._a.nii.gz", "notes.txt", "site/b.nrrd", "c/series1/IM1", "c/series2/IM1"]
    names += ["c/lv_mask.nii.gz", "d/IM1", "d/converted.nii"]
    names += ["out/cohort.json", "out/cases/a/image.nrrd", "p/p_4d.nii.gz", "p/p_frame01_gt.nii.gz"]
    for name in [*names, "p/p_frame01.nii.gz", "p/p_frame12.nii.gz"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "d/IM1").write_bytes(bytes(128) + b"DICM")
    (tmp_path / "p/Info.cfg").write_text("ED: 1\nES: 12\nGroup: DCM\nHeight: 184.0\nWeight: 95.0\n")
    studies = {study.id: study for study in find_studies(tmp_path)[0]}
    pair = ("p/p_frame01.nii.gz", "p/p_frame12.nii.gz")
    expected = {"a": ("a.nii.gz",), "c": ("c",), "d": ("d",), "p": pair, "site/b": ("site/b.nrrd",)}
    assert {name: study.paths for name, study in studies.items()} == expected
    assert studies["p"].metadata == {"ed": 0, "es": 1, "height_cm": 184, "weight_kg": 95}
    assert studies["p"].list_columns == {"group": "DCM"}
    assert read_list(tmp_path, "path,ed,es\np,p_frame01.nii.gz,p_frame12.nii.gz")[0].paths == pair


@pytest.mark.parametrize("last_comment", ["ok", '6" wide'])
def test_find_studies_rejects_unclosed_quote(tmp_path, last_comment):
    with pytest.raises(InputError, match="line 2"):
        read_list(tmp_path, f'path,id,comment\na.nii,A,"dilated\nb.nii,B,ok\nc.nii,C,{last_comment}\n')


def test_find_studies_keeps_row_with_unknown_home_directory(tmp_path):
    studies = read_list(tmp_path, 'path,id,comment\n~no_such_user/a.nii,A,"two\nlines"\nb.nii,B,\n')
    assert [study.id for study in studies] == ["A", "B"]


def test_find_studies_keeps_own_columns_except_identifying_and_undecodable_ones(tmp_path):
    path = tmp_path / "list.csv"
    rows = ["path,Group,Age,Sex,Patient's name,DOB,site,Group", "a,DCM,61,F,X,1960,Zürich,x", "b,NOR,40-49,1"]
    path.write_bytes("\n".join(rows).encode("cp1252"))
    studies, omitted_columns = find_studies(path)
    assert list(omitted_columns) == ["Patient's name", "DOB", "site"]
    assert [(study.list_columns, study.metadata, study.error) for study in studies] == [
        ({"Group": "DCM", "Age": "61", "Sex": "F", "Group_8": "x"}, {"age_years": 61, "sex": "female"}, ""),
        ({"Group": "NOR", "Age": "40-49", "Sex": "1", "Group_8": ""}, {}, ""),
    ]


def test_find_studies_asks_to_save_spreadsheet_as_csv(tmp_path):
    (tmp_path / "list.XLSX").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="Save it as 'CSV UTF-8'"):
        find_studies(tmp_path / "list.XLSX")

import json

import numpy as np
import pytest

from heartfit.errors import LandmarkError
from heartfit.geometry.landmarks import LANDMARK_NAMES
from heartfit.io.landmarks import read_landmarks, write_landmarks

POINTS = np.random.default_rng(0).normal(0, 100, (6, 3))
RAS_POINTS = POINTS * [-1, -1, 1]
COLUMNS_LINE = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"


@pytest.fixture
def write_edited_markup(tmp_path):
    def write_markup(edit_markup, points=POINTS):
        path = tmp_path / "Müller 心臓.mrk.json"
        write_landmarks(path, points)
        document = json.loads(path.read_text())
        edit_markup(document["markups"][0])
        path.write_text(json.dumps(document))
        return path

    return write_markup


def write_fcsv(tmp_path, system, points, row_suffix=",2,0", newline="\n"):
    header = ["# Markups fiducial file version = 5.10", f"# CoordinateSystem = {system}", COLUMNS_LINE]
    rows = [
        f'{name[0]},{x},{y},{z},0,0,0,1,1,1,0,{name},"basal, in the wall",{row_suffix}'
        for name, (x, y, z) in zip(LANDMARK_NAMES, points, strict=True)
    ]
    path = tmp_path / "points.fcsv"
    path.write_bytes(newline.join([*header, *rows[::-1], ""]).encode("utf-8-sig"))
    return path


def test_write_landmarks_round_trips_exactly(tmp_path):
    write_landmarks(tmp_path / "a.mrk.json", POINTS)
    np.testing.assert_array_equal(read_landmarks(tmp_path / "a.mrk.json"), POINTS)
    document = json.loads((tmp_path / "a.mrk.json").read_text())
    assert "markups-schema-v1" in document["@schema"]
    assert (document["markups"][0]["type"], document["markups"][0]["coordinateSystem"]) == ("Fiducial", "LPS")


def test_read_landmarks_converts_ras_and_ignores_order_spelling_and_extra_points(write_edited_markup):
    def edit_markup(markup):
        markup["coordinateSystem"] = "RAS"
        points = markup["controlPoints"]
        points[0]["label"], points[3]["label"], points[5]["label"] = (
            "anterior_insertion",
            "LV  Free-Wall",
            " APEX ",
        )
        points.reverse()
        points.append({"label": "F-7", "position": "", "positionStatus": "undefined"})

    np.testing.assert_array_equal(read_landmarks(write_edited_markup(edit_markup, RAS_POINTS)), POINTS)


@pytest.mark.parametrize(("system", "points"), [("LPS", POINTS), ("1", POINTS), ("RAS", RAS_POINTS), ("0", RAS_POINTS)])
@pytest.mark.parametrize(("row_suffix", "newline"), [("", "\n"), (",2,0", "\r\n")])
def test_read_landmarks_reads_old_and_new_fcsv(tmp_path, system, points, row_suffix, newline):
    np.testing.assert_array_equal(read_landmarks(write_fcsv(tmp_path, system, points, row_suffix, newline)), POINTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "F-3"}, "no landmark 'Septum'"),
        ({"position": "", "positionStatus": "undefined"}, "'Septum'.*not been placed"),
        ({"positionStatus": "missing"}, "'Septum'.*not been placed"),
        ({"position": [1, float("nan"), 3]}, "'Septum'.*finite"),
        ({"position": [1, None, 3]}, "'Septum'.*finite"),
        ({"position": [1, 2]}, "'Septum'.*three"),
        ({"position": ["1,5", 2, 3]}, "'Septum'.*numbers"),
    ],
)
def test_read_landmarks_names_invalid_landmark(write_edited_markup, change, message):
    with pytest.raises(LandmarkError, match=message):
        read_landmarks(write_edited_markup(lambda markup: markup["controlPoints"][2].update(change)))


def test_read_landmarks_names_duplicate_landmark(write_edited_markup):
    path = write_edited_markup(lambda markup: markup["controlPoints"].append({"label": "apex", "position": [1, 2, 3]}))
    with pytest.raises(LandmarkError, match=r"'Apex'.*2 times"):
        read_landmarks(path)


@pytest.mark.parametrize(("delimiter", "decimal_mark"), [(";", "."), (";", ","), ("\t", ",")])
def test_read_landmarks_reads_fcsv_from_spreadsheet(tmp_path, delimiter, decimal_mark):
    path = write_fcsv(tmp_path, "LPS", POINTS)
    path.write_bytes(path.read_bytes().replace(b",", delimiter.encode()).replace(b".", decimal_mark.encode()))
    np.testing.assert_array_equal(read_landmarks(path), POINTS)


@pytest.mark.parametrize("row_suffix", [",0,0", "\r,0,0"])
def test_read_landmarks_rejects_unplaced_fcsv_point(tmp_path, row_suffix):
    with pytest.raises(LandmarkError, match="not been placed"):
        read_landmarks(write_fcsv(tmp_path, "LPS", POINTS, row_suffix))


def test_read_landmarks_rejects_other_coordinate_systems_and_units(tmp_path, write_edited_markup):
    with pytest.raises(LandmarkError, match="LPS or RAS"):
        read_landmarks(write_fcsv(tmp_path, "IJK", POINTS))
    with pytest.raises(LandmarkError, match="not mm"):
        read_landmarks(write_edited_markup(lambda markup: markup.update(coordinateUnits="um")))


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[]", pytest.param(b"[" * 200_000, id="nested"), b'{"markups": [3]}', b"\xff\xfe\x00\x01", None],
)
@pytest.mark.parametrize("name", ["a.mrk.json", "a.fcsv", "a.txt"])
def test_read_landmarks_rejects_other_files(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(LandmarkError, match=name):
        read_landmarks(tmp_path / name)


def test_read_landmarks_reads_acdc_file(data):
    points = read_landmarks(data / "acdc" / "patient001" / "patient001_frame01.mrk.json")
    assert points[:, 2].tolist() == [10, 10, 10, 10, 10, 90]

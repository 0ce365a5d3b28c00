import json
import shutil
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.api.results import accept, load, save, with_details, with_labels
from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.io.filenames import RESULT_FORMAT_VERSION
from heartfit.io.images import read_scan
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement import summary
from heartfit.measurement.measurements import measure, record_automatic_values
from heartfit.options import Pipeline
from heartfit.result.corrections import Corrections, Pin
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.user_segments import UserSegment
from heartfit.structures import LV, get_structure
from Testing import phantoms


@pytest.fixture(scope="module")
def cine_result():
    result = phantoms.build_cine_result(frame_times_ms=(0.0, 300.0, 600.0), heart_rate_bpm=66.0, missing_slices=(4,))
    return record_automatic_values(result)


def assert_deep_equal(actual, expected):
    if is_dataclass(actual):
        for field in fields(actual):
            assert_deep_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(actual, dict):
        assert actual.keys() == expected.keys()
        assert_deep_equal(tuple(actual.values()), tuple(expected[key] for key in actual))
    elif isinstance(actual, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_deep_equal(*pair)
    elif isinstance(actual, np.ndarray):
        assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    else:
        assert actual == expected


def get_values_by_frame(result):
    return {(value.key, value.frame): value.value for value in measure(result)}


def erase_slice(result, index=1):
    labels = result.frame(index).labels.copy()
    labels[1] = 0
    return with_labels(result, index, labels)


def test_load_restores_saved_result(cine_result, tmp_path):
    pinned = replace(
        cine_result.frames[0],
        state=replace(cine_result.frames[0].state, corrections=Corrections((Pin(1, (1, 2, 3)),), {2: 1}, (4,))),
        warnings=(QualityWarning(WarningCode.UNCERTAIN_SLICE, "Uncertain.", LV.label, 3),),
    )
    result = replace(erase_slice(cine_result.with_frame(pinned)), landmarks=np.arange(18.0).reshape(6, 3))
    result = accept(
        with_details(
            replace(result, scan_warnings=(QualityWarning(WarningCode.MISSING_SLICES, "A gap."),)),
            label="Müller 心",
            es=np.int64(0),
        ),
        "AB",
    )
    save(result, tmp_path / "größe 心")
    assert_deep_equal(result, load(tmp_path / "größe 心"))
    assert_deep_equal(result, deserialize(serialize(result)))


def test_save_keeps_frame_index_and_exact_voxels(cine_result, tmp_path):
    scan = replace(cine_result.scan, voxels=cine_result.scan.voxels / 7)
    save(replace(cine_result, frames=cine_result.frames[2:], scan=scan), tmp_path / "out")
    loaded = load(tmp_path / "out")
    assert [frame.index for frame in loaded.frames] == [2]
    assert np.array_equal(loaded.scan.voxels, scan.voxels)
    (tmp_path / "out/image.nrrd").unlink()
    assert load(tmp_path / "out").scan is None


def test_save_keeps_label_of_user_atlas(tmp_path):
    frame = phantoms.build_frame()
    frame.labels[0, :3] = 15
    result = phantoms.build_result()
    save(replace(result, frames=(frame,), structures=(*result.structures, get_structure(15))), tmp_path)
    assert get_values_by_frame(load(tmp_path))["label_15_volume", 0] == pytest.approx(3.6)


def test_load_rejects_newer_damaged_and_absent_results(tmp_path):
    with pytest.raises(InputError, match="not a HeartFit result"):
        load(tmp_path)
    save(phantoms.build_result(), tmp_path)
    for name in ("medial.vtp", "fit.npz", "labels.seg.nrrd", "result.json"):
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content[: len(content) // 2])
        with pytest.raises(InputError, match="damaged"):
            load(tmp_path)
        (tmp_path / name).write_bytes(content)
    for height in ("NaN", '"n/a"'):
        (tmp_path / "result.json").write_text(content.decode().replace('"height_cm": null', f'"height_cm": {height}'))
        with pytest.raises(InputError, match=r"result\.json.*[Hh]eight"):
            load(tmp_path)
    (tmp_path / "result.json").write_text(json.dumps({"format_version": RESULT_FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="newer"):
        load(tmp_path)


def test_with_labels_updates_volumes_and_outdates_thickness(cine_result, tmp_path):
    accepted = accept(cine_result, "AB")
    assert (cine_result.status, accepted.status) == ("automatic", "accepted")
    assert with_labels(accepted, 1, accepted.frame(1).labels.copy()) is accepted
    painted = erase_slice(accepted)
    assert (painted.status, painted.acceptance) == ("corrected", None)
    assert get_values_by_frame(painted)["lv_edv", 1] == pytest.approx(
        get_values_by_frame(cine_result)["lv_edv", 1] * 8 / 9, abs=0.01
    )
    assert {frame for key, frame in get_values_by_frame(painted) if "thick" in key} == {0, 2}
    assert painted.warnings[0].startswith("Frame 1: The labels were edited")
    save(painted, tmp_path)
    assert (tmp_path / "surfaces/lv_001.outdated.vtp").exists()
    assert not (tmp_path / "medial_001.vtp").exists()
    refitted = painted.with_frame(cine_result.frame(1))
    assert (refitted.status, refitted.warnings) == ("corrected", [])


def test_load_detects_edit_in_cropped_renumbered_label_file(tmp_path):
    result = accept(phantoms.build_result(), "AB")
    save(result, tmp_path)
    path = tmp_path / "labels.seg.nrrd"
    stored = sitk.ReadImage(path)

    def save_like_slicer(image):
        for key in stored.GetMetaDataKeys():
            value = stored.GetMetaData(key)
            image.SetMetaData(key, str(2 * int(value)) if key.endswith("LabelValue") else value)
        sitk.WriteImage(image, path)

    save_like_slicer(stored[5:, 3:, 1:] * 2)
    assert load(tmp_path).status == "accepted"
    save_like_slicer(stored[5:, 3:, 2:] * 2)
    assert load(tmp_path).status == "corrected"
    assert get_values_by_frame(load(tmp_path)) == get_values_by_frame(erase_slice(result, 0))


def test_replacement_keeps_user_segment(tmp_path):
    output_directory = tmp_path / "out"
    save(phantoms.build_result(), output_directory)
    image = sitk.ReadImage(output_directory / "labels.seg.nrrd")
    image[0, 0, 0] = 20
    image["Segment4_Name"], image["Segment4_LabelValue"] = "Scar", "20"
    sitk.WriteImage(image, output_directory / "labels.seg.nrrd")
    save(accept(load(output_directory), "AB"), output_directory, replace=True)
    [copy_path] = output_directory.glob("with-other-segments-*")
    assert sitk.ReadImage(copy_path)[0, 0, 0] == 20


def test_replacement_keeps_label_edit_made_after_loading(tmp_path):
    output_directory = tmp_path / "out"
    save(phantoms.build_result(), output_directory)
    stale_result = load(output_directory)
    image = sitk.ReadImage(output_directory / "labels.seg.nrrd")
    image[0, 0, 0] = LV.label
    sitk.WriteImage(image, output_directory / "labels.seg.nrrd")
    edited_result = load(output_directory)
    shutil.copytree(output_directory, tmp_path / "copy")

    save(stale_result, output_directory, replace=True)
    [copy_path] = output_directory.glob("edited-elsewhere-*")
    assert sitk.ReadImage(copy_path)[0, 0, 0] == LV.label
    save(edited_result, tmp_path / "copy", replace=True)
    assert not list((tmp_path / "copy").glob("edited-elsewhere-*"))


def test_save_stores_only_region_around_whole_heart(tmp_path):
    grid = Grid((60, 40, 40), np.zeros(3), 5 * np.eye(3))
    labels = np.zeros(grid.shape, np.uint8)
    labels[10:20, 15:25, 2:12] = LV.label
    voxels = np.random.default_rng(0).integers(1, 100, (1, *grid.shape)).astype(np.float32)
    result = Result(grid=grid, frames=(Frame(0, labels),), structures=(LV,), pipeline=Pipeline.LABELS)
    save(result.with_scan(Scan(voxels, grid, oriented=True)), tmp_path)

    region = np.s_[:, 4:26, 9:31, 0:18]
    stored_scan = read_scan(tmp_path / "image.nrrd")
    assert np.array_equal(stored_scan.voxels, voxels[region])
    assert stored_scan.grid.origin == pytest.approx([20, 45, 0])
    loaded_voxels = load(tmp_path).scan.voxels
    assert loaded_voxels.shape == voxels.shape
    assert np.array_equal(loaded_voxels[region], voxels[region])


def test_with_details_overrides_phases(cine_result):
    def get_phase_indices(**overrides):
        return [frame.index for frame in with_details(cine_result, **overrides).phases]

    assert [get_phase_indices(), get_phase_indices(ed=0), get_phase_indices(es=0), get_phase_indices(ed=2, es=0)] == [
        [1, 2],
        [0, 2],
        [1, 0],
        [2, 0],
    ]
    assert get_values_by_frame(with_details(cine_result, ed=0))["lv_edv", 0] == pytest.approx(
        phantoms.compute_tube_volume_ml(22), rel=0.01
    )
    assert "no larger at end diastole" in with_details(cine_result, ed=2).warnings[0]
    assert with_details(accept(cine_result, "AB"), ed=0).status == "automatic"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ed": 3}, "no frame 3"),
        ({"ed": 1, "es": 1}, "both frame 1"),
        ({"height_cm": 5.9}, "centimet"),
        ({"weight_kg": float("nan")}, "kilograms"),
        ({"height_cm": 70, "weight_kg": 175}, "swapped"),
        ({"heart_rate_bpm": 0}, "beats per minute"),
    ],
)
def test_with_details_rejects_invalid_values(cine_result, changes, message):
    with pytest.raises(InputError, match=message):
        with_details(cine_result, **changes)


def test_save_replaces_only_a_result_on_request(cine_result, tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    (output_directory / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        save(cine_result, output_directory, replace=True)
    (output_directory / "notes.txt").unlink()
    save(cine_result, output_directory)
    (output_directory / "surfaces/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        save(cine_result, output_directory)
    for _ in range(2):
        save(erase_slice(cine_result), output_directory, replace=True)
    assert load(output_directory).status == "corrected"
    assert (output_directory / "surfaces/notes.txt").read_text() == "mine"
    assert not (output_directory / "medial_001.vtp").exists()
    assert list(tmp_path.iterdir()) == [output_directory]


def test_save_fills_working_directory_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(phantoms.build_result(), ".")
    assert Path("report.html").exists()
    assert not list(Path().glob(".*"))


def test_failed_replacement_keeps_old_result(cine_result, tmp_path, monkeypatch):
    save(cine_result, tmp_path / "out")
    rename = Path.rename

    def fail_to_rename_staged(self, target):
        if self.name == "staged":
            raise OSError("no space")
        return rename(self, target)

    monkeypatch.setattr(Path, "rename", fail_to_rename_staged)
    with pytest.raises(InputError, match="cannot be written"):
        save(erase_slice(cine_result), tmp_path / "out", replace=True)
    assert_deep_equal(cine_result, load(tmp_path / "out"))


def test_save_keeps_user_segment_that_was_edited_after_loading(tmp_path):
    segment = UserSegment(key="fat", name="Fat", frame_index=0, mask=np.ones((2, 2, 2), bool))
    result = phantoms.build_result().with_user_segments(0, [segment])
    save(result, tmp_path)
    save(result, tmp_path, replace=True)
    assert not list(tmp_path.glob("edited-elsewhere-*"))
    (path,) = tmp_path.glob("segments/*")
    sitk.WriteImage(1 - sitk.ReadImage(path), path)
    edited_content = path.read_bytes()
    save(result, tmp_path, replace=True)
    assert [copy.read_bytes() for copy in tmp_path.glob("edited-elsewhere-*")] == [edited_content]


@pytest.mark.slow
def test_save_computes_each_part_of_the_summary_once(phantom_result, tmp_path, monkeypatch):
    called_names = []

    def record_calls(function):
        return lambda *arguments: called_names.append(function.__name__) or function(*arguments)

    names = ["build_notes", "find_questions", "list_display_warnings", "measure_summary"]
    for name in names:
        monkeypatch.setattr(summary, name, record_calls(getattr(summary, name)))
    save(phantom_result, tmp_path / "result")
    assert sorted(called_names) == names

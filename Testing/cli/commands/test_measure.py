import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.api.labels import from_labels
from heartfit.api.results import load, save
from heartfit.api.segmentation import segment_myocardium
from heartfit.cli.main import main
from heartfit.diagnostics import WarningCode
from heartfit.io.datasets.acdc import ACDC_MAPPING
from heartfit.io.images import read_labels, to_sitk
from heartfit.measurement.wall import SEGMENT_NAMES, compute_segment_maps, compute_wall_geometry
from heartfit.structures import LV, LV_WALL, RV
from Testing import phantoms
from Testing.phantoms import GRID, compute_tube_volume_ml

ED_RADIUS_MM = 25
ES_RADIUS_MM = 17
EJECTION_FRACTION_PERCENT = 100 * (1 - (ES_RADIUS_MM / ED_RADIUS_MM) ** 2)


def write_labels(path, labels, grid=GRID):
    sitk.WriteImage(to_sitk(labels, grid), path)
    return path


def run_measure(output_directory, *argv):
    """Return the content of measurements.json, and the first value of each key."""
    assert main(["measure", *map(str, argv), "--out", str(output_directory)]) == 0
    document = json.loads((output_directory / "measurements.json").read_bytes())
    return document, {record["key"]: record["value"] for record in reversed(document["measurements"])}


def build_lv_labels(radius_mm):
    labels = phantoms.build_frame(radius=radius_mm).labels
    return np.where(labels == RV.label, 0, labels)


def test_measure_accepts_phases_in_any_order_and_storage(tmp_path):
    es_path = write_labels(tmp_path / "es.nii.gz", build_lv_labels(ES_RADIUS_MM))
    ed_path = tmp_path / "ed.mha"
    ed_image = to_sitk(build_lv_labels(ED_RADIUS_MM).astype(np.float32), GRID)
    sitk.WriteImage(sitk.Flip(ed_image[4:, 7:], [True, False, True]), ed_path)
    flags = ("--height", "1,80", "--weight", 80, "--case", "A 1")
    document, values = run_measure(tmp_path / "out", es_path, ed_path, *flags)
    assert (document["ed_frame"], document["es_frame"], document["case"]["label"]) == (1, 0, "A 1")
    assert values["lv_ejection_fraction"] == pytest.approx(EJECTION_FRACTION_PERCENT, abs=0.5)
    assert values["lv_edv_indexed"] == pytest.approx(compute_tube_volume_ml(ED_RADIUS_MM) / 2, rel=0.01)
    assert "rv_edv" not in values

    cine_path = tmp_path / "cine.nii.gz"
    images = [to_sitk(build_lv_labels(radius_mm), GRID) for radius_mm in (ES_RADIUS_MM, ED_RADIUS_MM)]
    sitk.WriteImage(sitk.JoinSeries(images), cine_path)
    _, cine_values = run_measure(tmp_path / "cine", cine_path)
    assert cine_values["lv_stroke_volume"] == values["lv_stroke_volume"]
    _, remeasured_values = run_measure(tmp_path / "again", tmp_path / "out")
    assert remeasured_values == values


def test_measure_omits_unlabeled_frames_and_structures(tmp_path, capsys):
    empty_labels = np.zeros(GRID.shape, np.uint8)
    rv_labels = np.where(phantoms.build_frame().labels == RV.label, RV.label, empty_labels)
    frames = (empty_labels, build_lv_labels(ED_RADIUS_MM), rv_labels, build_lv_labels(ES_RADIUS_MM))
    fine_grid = replace(GRID, steps=GRID.steps / 3)
    cine_path = tmp_path / "cine.nii.gz"
    sitk.WriteImage(sitk.JoinSeries([to_sitk(labels, fine_grid) for labels in frames]), cine_path)
    document, values = run_measure(tmp_path / "out", cine_path)
    assert (document["frames"], document["ed_frame"], document["es_frame"]) == ([1, 2, 3], 1, 3)
    assert values["lv_ejection_fraction"] == pytest.approx(EJECTION_FRACTION_PERCENT, abs=0.5)
    assert "rv_ejection_fraction" not in values
    assert "Wall thickness is not measured" in capsys.readouterr().out

    assert main(["measure", str(tmp_path / "out"), "--image", "absent.nii", "--out", str(tmp_path / "again")]) == 2
    assert "does not exist" in capsys.readouterr().err


@pytest.mark.parametrize("with_rv", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_from_labels_warns_of_empty_inner_slice(phantom, with_rv):
    structures = (LV, LV_WALL, RV) if with_rv else (LV, LV_WALL)
    labels = np.where(np.isin(phantom.labels, [structure.label for structure in structures]), phantom.labels, 0)
    labels[5] = 0
    warnings = from_labels(to_sitk(labels, phantom.grid)).frames[0].warnings
    locations = [(warning.label, warning.slice_index) for warning in warnings if warning.code is WarningCode.LABEL_GAP]
    assert (LV.label, 5) in locations


def test_measure_requires_mapping_for_foreign_label_values(tmp_path, capsys):
    acdc_values = np.uint8([0, 3, 0, 0, 0, 2])
    path = write_labels(tmp_path / "gt.nii.gz", acdc_values[phantoms.build_frame().labels])
    assert main(["measure", str(path), "--out", str(tmp_path / "out")]) == 2
    message = capsys.readouterr().err
    assert "--labels" in message
    assert "lv=3,rv=1,lv_wall=2" in message

    document, values = run_measure(tmp_path / "out", path, "--labels", "lv=3,lv_wall=2,rv=1")
    assert values["lv_volume"] == pytest.approx(compute_tube_volume_ml(ED_RADIUS_MM), rel=0.01)
    (summary,) = load(tmp_path / "out").warning_summaries
    assert summary.warning.code is WarningCode.EMPTY_STRUCTURE
    assert RV.name in summary.text
    assert document["warnings"] == [summary.text]


def test_measure_warns_of_ventricle_cut_by_image_edge(tmp_path):
    cropped_grid = replace(GRID, shape=(6, *GRID.shape[1:]))
    run_measure(tmp_path / "out", write_labels(tmp_path / "cut.nrrd", build_lv_labels(ED_RADIUS_MM)[:6], cropped_grid))
    warning = load(tmp_path / "out").warning_summaries[0].warning
    assert (warning.code, warning.label) == (WarningCode.CUT_BY_IMAGE_EDGE, LV.label)


def test_measure_rejects_label_maps_on_different_grids(tmp_path, capsys):
    ed_path = write_labels(tmp_path / "a.nrrd", build_lv_labels(ED_RADIUS_MM))
    es_path = write_labels(tmp_path / "b.nrrd", build_lv_labels(ES_RADIUS_MM), replace(GRID, steps=GRID.steps * 1.1))
    assert main(["measure", str(ed_path), str(es_path), "--out", str(tmp_path / "out")]) == 2
    assert "same voxels" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_from_labels_gives_same_bullseye_for_mirrored_heart(data, tmp_path):
    labels, grid = read_labels(data / "acdc/patient021/patient021_frame01_gt.nii.gz", ACDC_MAPPING)
    result = from_labels(to_sitk(labels, grid))
    mirrored_result = from_labels(to_sitk(labels[:, :, ::-1].copy(), grid))
    thickness_mm = compute_segment_maps(result)[0].values
    assert compute_segment_maps(mirrored_result)[0].values == pytest.approx(thickness_mm, abs=0.5)
    # This patient has asymmetric septal hypertrophy.
    assert "septal" in SEGMENT_NAMES[thickness_mm.argmax()]
    save(result, tmp_path)
    assert np.array_equal(load(tmp_path).frames[0].labels, labels)


@pytest.mark.slow
def test_wall_segments_match_their_anatomical_names(data):
    result = segment_myocardium(data / "sunnybrook/SCD0000101", frame=0)
    wall = compute_wall_geometry(result.frames[0], result.grid)
    centroids = {
        name: wall.endocardium[wall.segments == segment].mean(axis=0) for segment, name in enumerate(SEGMENT_NAMES, 1)
    }
    left, posterior, superior = np.eye(3)
    for level in ("basal", "mid", "apical"):
        assert (centroids[f"{level} anterior"] - centroids[f"{level} inferior"]) @ superior > 10
    assert (centroids["mid inferolateral"] - centroids["mid anteroseptal"]) @ posterior > 15
    assert (centroids["mid anterolateral"] - centroids["mid inferoseptal"]) @ left > 15
    assert (centroids["apical anterior"] - centroids["basal anterior"]) @ left > 15

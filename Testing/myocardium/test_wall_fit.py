import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import heartfit
from heartfit.cli.main import main
from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.io.images import to_sitk
from heartfit.io.results.measurements import build_measurements_document
from heartfit.measurement.notes import describe_withheld_values
from heartfit.myocardium.phantom import HEART_AXES
from heartfit.options import Pipeline, WholeHeartMethod
from heartfit.report.cohort_table import build_cohort_entry
from heartfit.result.fit_state import AtlasMatch, WholeHeartFitState
from heartfit.result.frame import Frame
from heartfit.result.metadata import ModelIdentity, ModelRole
from heartfit.result.result import Result
from heartfit.structures import LA, LV, LV_WALL, RV, STRUCTURES, TRUNK
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.helpers import get_values, get_warning_codes
from Testing.myocardium.helpers import compute_voxel_positions

SPACING_MM = 1.3
GRID = Grid((128,) * 3, np.full(3, -64 * SPACING_MM) + [20, 0, 25] @ HEART_AXES, SPACING_MM * np.eye(3)[::-1])
TUBE_LENGTH_MM = 50


def generate_labels(lv_radius_mm=24.0, wall_mm=8.0, anterior_bulge_mm=0.0):
    """Generate an LV that is an oblique tube with a hemispherical end, so that its thickness is known everywhere."""
    x, y, z = np.moveaxis(compute_voxel_positions(GRID) @ HEART_AXES.T, -1, 0)
    axis_distances_mm = np.sqrt(x**2 + y**2 + np.maximum(z - TUBE_LENGTH_MM, 0) ** 2)
    bulge_mm = anterior_bulge_mm * np.exp(-(((np.arctan2(y, x) - np.radians(95)) / 0.6) ** 2))
    masks = {
        LV.label: (z > 0) & (axis_distances_mm < lv_radius_mm),
        LV_WALL.label: (z > 0) & (axis_distances_mm < lv_radius_mm + wall_mm + bulge_mm),
        RV.label: (z > 0) & (((x - 24) / 38) ** 2 + (y / 38) ** 2 + (z / 72) ** 2 < 1),
        LA.label: x**2 + y**2 + (z + 5) ** 2 < (lv_radius_mm - 2) ** 2,
        TRUNK.label: (x - 30) ** 2 + (y - 28) ** 2 + (z + 8) ** 2 < 11**2,
    }
    return np.select(list(masks.values()), list(masks)).astype(np.uint8)


def build_result(*label_maps, **frame_fields):
    result = Result(
        grid=GRID,
        frames=tuple(Frame(index, labels, **frame_fields) for index, labels in enumerate(label_maps)),
        structures=(LV, RV, LA, LV_WALL, TRUNK),
        pipeline=Pipeline.WHOLE_HEART,
        method=WholeHeartMethod.SAPS,
        models={ModelRole.PRIMARY: ModelIdentity("phantom", "0" * 64, "CC BY 4.0")},
    )
    return result.with_scan(Scan(np.array(label_maps, np.int16) * 50, GRID, True))


def get_values_by_key_and_frame(result):
    return {(measurement.key, measurement.frame): measurement.value for measurement in heartfit.measure(result)}


def get_segment_values(result, quantity, frame):
    values = get_values(result, frame)
    return np.array([values[f"segment_{segment:02d}_{quantity}"] for segment in range(1, 17)])


@pytest.fixture(scope="module")
def cine_result():
    return build_result(generate_labels(), generate_labels(lv_radius_mm=18, wall_mm=12))


@pytest.fixture(scope="module")
def measured_result(cine_result):
    return heartfit.with_wall_thickness(cine_result)


def test_with_wall_thickness_measures_known_wall_in_every_segment_and_phase(cine_result, measured_result):
    assert get_segment_values(measured_result, "thickness", 0) == pytest.approx(8, abs=0.5)
    assert get_segment_values(measured_result, "thickness", 1) == pytest.approx(12, abs=0.7)
    assert get_segment_values(measured_result, "thickening", None) == pytest.approx(50, abs=10)
    assert get_segment_values(measured_result, "motion", None) == pytest.approx(6, abs=1)
    assert not measured_result.warnings
    assert get_values_by_key_and_frame(cine_result).items() <= get_values_by_key_and_frame(measured_result).items()
    assert heartfit.with_wall_thickness(measured_result).frames == measured_result.frames


def test_save_keeps_requested_thickness_and_both_licenses(cine_result, measured_result, tmp_path):
    assert not any("thickness" in key for key in get_values(cine_result))
    directory = tmp_path / "result"
    heartfit.save(measured_result, directory)
    assert get_values_by_key_and_frame(heartfit.load(directory)) == get_values_by_key_and_frame(measured_result)
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert "LV wall by AHA segment" in report
    assert "Where the wall was measured at end systole" in report
    license_text = json.loads((directory / "measurements.json").read_text())["model"]["licence"]
    for text in (license_text, report.partition("<footer>")[2]):
        assert "CC BY 4.0" in text
        assert "CC BY-NC-SA 4.0" in text


def test_measure_command_finds_anterior_bulge_in_rotated_heart(tmp_path):
    rotation = Rotation.from_euler("z", 25, degrees=True).as_matrix()
    rotated_grid = Grid(GRID.shape, GRID.origin, GRID.steps @ rotation)
    labels_path = tmp_path / "labels.nrrd"
    directory = tmp_path / "result"
    sitk.WriteImage(to_sitk(generate_labels(anterior_bulge_mm=7), rotated_grid), labels_path)
    assert main(["measure", str(labels_path), "--wall-thickness", f"--out={directory}"]) == 0
    result = heartfit.load(directory)
    thickest_segments = np.argsort(get_segment_values(result, "thickness", 0))[-3:] + 1
    assert set(thickest_segments) == {1, 7, 13}
    assert get_values(result, 0)["lv_wall_thickness_max"] == pytest.approx(15, abs=1)
    assert "CC BY-NC-SA 4.0" in result.models[ModelRole.WALL_THICKNESS].license


def test_measure_withholds_free_wall_that_may_include_papillary_muscle():
    match = AtlasMatch(similarity=0.9, appearance_residual=0, center=np.zeros(3), size_mm=80)
    result = build_result(generate_labels(anterior_bulge_mm=7), state=WholeHeartFitState(match=match))
    result = heartfit.with_wall_thickness(result)
    values = get_values(result, 0)
    assert not values.keys() & {"lv_wall_thickness_max", "segment_01_thickness", "segment_07_thickness"}
    assert values["segment_10_thickness"] == pytest.approx(8, abs=0.5)
    assert any("papillary muscle" in note for note in describe_withheld_values(result))


def test_cohort_entry_has_function_columns_only_for_several_phases(cine_result):
    def build_columns(result):
        document = build_measurements_document(result, heartfit.measure(result), [], (None, None))
        return build_cohort_entry("id", None, document).columns

    def compute_lv_volume_ml(radius_mm):
        return np.pi * radius_mm**2 * (TUBE_LENGTH_MM + 2 / 3 * radius_mm) / 1000

    cine_columns = build_columns(cine_result)
    single_phase_columns = build_columns(replace(cine_result, frames=cine_result.frames[1:]))
    edv_ml = compute_lv_volume_ml(24)
    esv_ml = compute_lv_volume_ml(18)
    assert cine_columns["lv_edv_ml"] == pytest.approx(edv_ml, rel=0.01)
    assert cine_columns["lv_esv_ml"] == pytest.approx(esv_ml, rel=0.01)
    assert single_phase_columns["lv_volume_ml"] == pytest.approx(esv_ml, rel=0.01)
    assert cine_columns["lv_ejection_fraction_percent"] == pytest.approx(100 * (1 - esv_ml / edv_ml), abs=0.5)
    assert cine_columns["la_vmin_ml"] == single_phase_columns["la_volume_ml"] < cine_columns["la_vmax_ml"]
    assert not [key for key in single_phase_columns if "edv" in key or "fraction" in key or "vmax" in key]


def test_with_labels_outdates_wall_thickness(measured_result):
    edited = heartfit.with_labels(measured_result, 0, measured_result.frames[1].labels)
    assert "lv_wall_thickness_mean" not in get_values(edited, 0)
    with pytest.raises(heartfit.InputError, match="Refit"):
        heartfit.with_wall_thickness(edited)


@pytest.mark.parametrize(
    ("wall_column_count", "unmeasured", "cause"),
    [
        (GRID.shape[2], {LV_WALL.label: UnmeasuredReason.NO_CONTRAST}, UnmeasuredReason.NO_CONTRAST.description),
        (0, {}, "no labels"),
        (50, {}, "LV ring"),
    ],
)
def test_with_wall_thickness_warns_once_and_records_no_model_on_failure(
    cine_result, wall_column_count, unmeasured, cause
):
    labels = cine_result.frames[0].labels.copy()
    erased_columns = labels[..., wall_column_count:]
    erased_columns[erased_columns == LV_WALL.label] = 0
    result = build_result(labels, unmeasured=unmeasured)
    attempted = heartfit.with_wall_thickness(heartfit.with_wall_thickness(result))
    (warning,) = attempted.frames[0].warnings
    assert warning.code is WarningCode.WALL_THICKNESS_NOT_MEASURED
    assert cause in warning.text
    assert attempted.warnings == [warning.text]
    assert attempted.models == result.models
    assert not attempted.frames[0].medial


def test_refit_to_labels_retries_wall_fit_only_after_earlier_success():
    heart = generate_heart_phantom("ct", step_mm=2.5)
    complete_labels = np.where(heart.labels <= TRUNK.label, heart.labels, 0)
    labels_without_rv = np.where(complete_labels == RV.label, 0, complete_labels)
    result = Result(
        grid=heart.grid,
        frames=(Frame(0, labels_without_rv),),
        structures=STRUCTURES[: TRUNK.label],
        pipeline=Pipeline.WHOLE_HEART,
        method=WholeHeartMethod.SAPS,
    )

    never_measured = heartfit.with_wall_thickness(result)
    assert WarningCode.WALL_THICKNESS_NOT_MEASURED in get_warning_codes(never_measured)
    painted = heartfit.refit_to_labels(never_measured, 0, complete_labels)
    assert not painted.warnings
    assert not painted.frames[0].medial

    erased = heartfit.refit_to_labels(heartfit.with_wall_thickness(painted), 0, labels_without_rv)
    assert not erased.frames[0].medial
    restored = heartfit.refit_to_labels(erased, 0, complete_labels)
    assert restored.frames[0].medial
    assert WarningCode.WALL_THICKNESS_NOT_MEASURED not in get_warning_codes(restored)


def test_with_wall_thickness_withholds_values_below_min_dice(cine_result, monkeypatch):
    monkeypatch.setattr("heartfit.myocardium.wall_fit.MIN_WALL_DICE", 1.0)
    attempted = heartfit.with_wall_thickness(replace(cine_result, frames=cine_result.frames[:1]))
    assert get_warning_codes(attempted) == {WarningCode.WALL_THICKNESS_NOT_MEASURED}
    assert "lv_wall_thickness_max" not in get_values(attempted)

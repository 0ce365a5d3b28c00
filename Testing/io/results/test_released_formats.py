"""Results, cohorts and models that a release wrote open whole, give the same values, and can be refitted."""

import json
import shutil

import numpy as np
import pytest

import heartfit
from heartfit.api.cohort import rebuild
from heartfit.diagnostics import UnmeasuredReason
from heartfit.io.filenames import MEASUREMENTS_FILENAME, RESULT_FORMAT_VERSION
from heartfit.io.models import MODEL_FORMAT_VERSION
from heartfit.options import Pipeline
from heartfit.result.metadata import ModelRole
from heartfit.structures import LV, RV_WALL
from Testing.helpers import compute_dice, get_values
from Testing.io.results.archive_formats import ARCHIVE_DIRECTORY


@pytest.fixture(scope="module", params=sorted(ARCHIVE_DIRECTORY.glob("results-*.zip")), ids=lambda path: path.stem)
def archive(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    shutil.unpack_archive(request.param, directory)
    return directory


@pytest.fixture
def cohort(tmp_path):
    """A format 1 cohort of synthetic scans: a pinned and painted stack, a CT with wall thickness, and a failure."""
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "cohort-1.zip", tmp_path)
    return tmp_path / "cohort"


def read_measurements_document(directory):
    return json.loads((directory / MEASUREMENTS_FILENAME).read_text())


def assert_stored_values_unchanged(directory):
    document = read_measurements_document(directory)
    result = heartfit.load(directory)
    expected = {measurement["key"]: measurement["value"] for measurement in document["measurements"]}
    actual = get_values(result)
    assert len(expected) >= 3
    assert {key: actual.get(key) for key in expected} == pytest.approx(expected, abs=0.02)
    assert result.warnings == document["warnings"]
    assert result.license_text == document["model"]["licence"]


def test_current_formats_are_archived():
    assert (ARCHIVE_DIRECTORY / f"results-{RESULT_FORMAT_VERSION}-models-{MODEL_FORMAT_VERSION}.zip").exists()


@pytest.mark.parametrize("pipeline", [Pipeline.MYOCARDIUM, Pipeline.WHOLE_HEART])
def test_archived_result_loads_and_saves_with_its_values(archive, tmp_path, pipeline):
    result = heartfit.load(archive / pipeline)
    (frame,) = result.frames
    assert result.pipeline is pipeline
    assert (result.metadata.label, result.acceptance.by, frame.outdated) == ("kept", "AB", False)
    assert frame.medial or frame.heart
    assert_stored_values_unchanged(archive / pipeline)
    heartfit.save(result, tmp_path / "copy")
    assert get_values(heartfit.load(tmp_path / "copy")) == get_values(result)


def test_format_1_cohort_rebuilds_with_its_columns(cohort):
    expected_header = (cohort / "cohort.csv").read_text("utf-8-sig").splitlines()[0].split(",")
    statuses = {entry.id: entry.status for entry in rebuild(cohort)}
    assert statuses == {"stack": "accepted", "volume": "automatic", "invalid": "failed"}
    assert set(expected_header) <= set((cohort / "cohort.csv").read_text("utf-8-sig").splitlines()[0].split(","))


def test_format_1_corrections_load_and_survive_refit(cohort):
    assert_stored_values_unchanged(cohort / "cases/stack")
    result = heartfit.load(cohort / "cases/stack")
    frame = result.frames[0]
    corrections = heartfit.corrections_of(frame)
    assert (len(corrections.pins), len(corrections.left_out), frame.state.painted.mask.sum()) == (1, 1, 4)
    assert frame.unmeasured[RV_WALL.label] is UnmeasuredReason.ASSUMED_THICKNESS

    refitted = heartfit.correct(result, result.scan, 0, corrections).frames[0]
    assert np.array_equal(refitted.labels[frame.state.painted.mask], frame.labels[frame.state.painted.mask])
    assert compute_dice(refitted.labels, frame.labels, LV.label) > 0.95


@pytest.mark.slow
def test_format_1_wall_thickness_loads_and_survives_refit(cohort):
    assert_stored_values_unchanged(cohort / "cases/volume")
    result = heartfit.load(cohort / "cases/volume")
    assert result.models[ModelRole.WALL_THICKNESS].license == "CC BY-NC-SA 4.0"

    labels = result.frames[0].labels.copy()
    labels[tuple(np.argwhere(labels == LV.label)[0])] = 0
    refitted = heartfit.refit_to_labels(result, 0, labels)
    key = "lv_wall_thickness_mean"
    assert get_values(refitted)[key] == pytest.approx(get_values(result)[key], abs=0.1)
    assert len(refitted.warnings) == len(result.warnings)


@pytest.mark.slow
def test_archived_models_reproduce_archived_results(archive):
    stack_result = heartfit.load(archive / "myocardium")
    fitted = heartfit.from_labels(archive / "myocardium" / "labels.seg.nrrd", model=archive / "myocardium-model")
    expected_thickness = np.nanmean(stack_result.frames[0].medial.thickness)
    assert fitted.primary_model.name == "kept"
    assert np.nanmean(fitted.frames[0].medial.thickness) == pytest.approx(expected_thickness, abs=1)

    volume_result = heartfit.load(archive / "whole-heart")
    segmented = heartfit.segment_whole_heart(volume_result.scan, model=archive / "whole-heart-model")
    assert segmented.primary_model.name == "kept"
    assert compute_dice(segmented.frames[0].labels, volume_result.frames[0].labels, LV.label) > 0.88

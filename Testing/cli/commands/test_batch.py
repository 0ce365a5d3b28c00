import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import SimpleITK as sitk

from heartfit.api import cohort
from heartfit.api.batch import STAGING_DIRECTORY, BatchOptions, run_batch
from heartfit.api.results import accept, load, save, with_details, with_labels
from heartfit.cli.main import main
from heartfit.diagnostics import UnmeasuredReason
from heartfit.errors import InvalidOptionError, OutputExistsError
from heartfit.io.datasets.study_list import Study
from heartfit.io.images import to_sitk
from heartfit.io.models import SHIPPED_MODELS_DIRECTORY
from heartfit.io.results.cohort_registry import CaseRecord, write_registry
from heartfit.options import Pipeline, WholeHeartMethod
from heartfit.structures import LA
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing import phantoms
from Testing.helpers import compute_dice

# Needs escaping in a spreadsheet, in HTML and in a file name.
SPECIAL_ID = "=A1 <i>&/ü"


def read_cohort_rows(directory):
    with (directory / "cohort.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def run_phantom_batch(directory, study_ids, interrupt_after=None, path="scan", export=()):
    """Run a batch that saves a phantom for each study except "bad", and return the IDs that it ran."""
    run_ids = []

    def run_jobs(jobs):
        for job in jobs:
            if len(run_ids) == interrupt_after:
                raise KeyboardInterrupt
            run_ids.append(job.study.id)
            if job.study.id == "bad":
                yield job, "No heart."
            else:
                save(phantoms.build_result(), job.directory)
                yield job, ""

    studies = [Study(study_id, directory, (path,)) for study_id in study_ids]
    run_batch(studies, directory, BatchOptions.parse(export=export), run_jobs, lambda *_: None)
    return run_ids


def test_run_batch_resumes_only_unfinished_studies(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_phantom_batch(tmp_path, ["a", "bad", "c"], interrupt_after=2)
    assert [row["status"] for row in read_cohort_rows(tmp_path).values()] == ["automatic", "failed", "pending"]
    assert run_phantom_batch(tmp_path, ["a", "bad", "c"]) == ["bad", "c"]
    assert run_phantom_batch(tmp_path, ["d"]) == ["d"]
    assert set(read_cohort_rows(tmp_path)) == {"a", "c", "d"}
    with pytest.raises(OutputExistsError):
        run_phantom_batch(tmp_path / "cases", ["a"])


@pytest.mark.parametrize(
    ("flags", "digest"),
    [
        ("", "6423e30e7f75fa75"),
        ("--base slices", "6423e30e7f75fa75"),
        ("--localiser ./loc/ --mesh-model loc/ --wall-thickness", "811ae0ac28eecea2"),
        ("--kind myocardium --fusion vote", "85c2e24dce06c601"),
        ("--method mesh --shape-prior sparse --thickness-prior pca", "bd00455d673dbf5c"),
    ],
)
def test_batch_resumes_cohort_of_first_release_only_with_its_models(tmp_path, monkeypatch, flags, digest):
    """The first release computed these digests. They also depend on every byte of its models' manifests."""
    models_directory = shutil.copytree(Path(__file__).with_name("first_release_models"), tmp_path / "models")
    monkeypatch.setattr("heartfit.api.batch.SHIPPED_MODELS_DIRECTORY", models_directory)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.csv").write_text("path,id\narchived.nii,a\n")
    save(phantoms.build_result(), tmp_path / "out/cases/a")
    write_registry(tmp_path / "out", [CaseRecord("a", "a", "", digest)])
    arguments = ["batch", "list.csv", "--out", "out", *flags.split()]
    assert main(arguments) == 0
    assert main([*arguments, "--papillary", "mass"]) == 2
    shutil.copy(SHIPPED_MODELS_DIRECTORY / "long-axis/manifest.json", models_directory / "myocardium")
    assert main(arguments) == 2


def test_batch_options_resolve_model_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = BatchOptions.parse(localizer="msl", mesh_model="mesh").pipeline_options[Pipeline.WHOLE_HEART]
    assert (options.localizer, options.mesh_model) == ("msl", tmp_path.resolve() / "mesh")


def test_cohort_table_has_no_thickness_at_undetermined_phase(tmp_path):
    result = phantoms.build_cine_result(cycle_defect=UnmeasuredReason.PARTIAL_CYCLE)
    save(with_details(result, ed=1), tmp_path / "cases/a")
    save(result, tmp_path / "cases/b")
    write_registry(tmp_path, [CaseRecord(name, name, "", "") for name in "ab"])
    cohort.rebuild(tmp_path)
    rows = read_cohort_rows(tmp_path)
    assert [(row["ed_frame"], row["es_frame"]) for row in rows.values()] == [("1", ""), ("", "")]
    assert [bool(row["lv_wall_thickness_mean_ed_mm"]) for row in rows.values()] == [True, False]
    assert not {"lv_wall_thickness_mean_es_mm", "lv_wall_thickness_mean_mm", "lv_volume_ml"} & set(rows["a"])


def test_batch_updates_list_columns_and_writes_curves(tmp_path):
    def run_jobs(jobs):
        for job in jobs:
            assert not job.study.list_columns
            save(phantoms.build_cine_result(frame_times_ms=(0.0, 40.0, 80.0)), job.directory)
            yield job, ""

    for list_columns in ({"group": "A"}, {"group": "=B", "change": "-1.50"}):
        study = Study("a", tmp_path, ("scan",), list_columns=list_columns)
        run_batch([study], tmp_path, BatchOptions.parse(), run_jobs, lambda *_: None)
    cohort.rebuild(tmp_path)
    row = read_cohort_rows(tmp_path)["a"]
    assert (row["group"], row["change"], row["model"]) == ("'=B", "-1.50", "phantom")
    assert float(row["slice_spacing_mm"]) == phantoms.GRID.spacing[0]
    with (tmp_path / "curves.csv").open(newline="") as file:
        points = [row for row in csv.DictReader(file) if row["key"] == "lv_volume"]
    assert [float(point["time_ms"]) for point in points] == [0, 40, 80]
    expected_ml = [phantoms.compute_tube_volume_ml(radius) for radius in (22, 25, 17)]
    assert [float(point["value"]) for point in points] == pytest.approx(expected_ml, rel=0.02)
    assert "<polyline" in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_run_batch_identifies_scans_by_content(tmp_path):
    directory = tmp_path / "out"
    scan_path = tmp_path / "p1.nii"
    scan_path.write_bytes(b"baseline")
    assert run_phantom_batch(directory, ["p1"], path=scan_path) == ["p1"]
    moved_path = scan_path.rename(tmp_path / "moved.nii")
    assert run_phantom_batch(directory, ["p1"], path=scan_path) == []
    assert run_phantom_batch(directory, ["p1"], path=moved_path) == []
    scan_path.write_bytes(b"followup")
    with pytest.raises(OutputExistsError, match="from another scan"):
        run_phantom_batch(directory, ["p1"], path=scan_path)
    with pytest.raises(OutputExistsError, match="exports"):
        run_phantom_batch(directory, ["p1"], path=moved_path, export=("stl",))
    assert "Papillary" in read_cohort_rows(directory)["p1"]["notes"]


def test_batch_rebuilds_table_and_index_from_corrections(tmp_path):
    run_phantom_batch(tmp_path, ["a", "b", "bad", SPECIAL_ID])
    directories = {entry.id: entry.directory for entry in cohort.cases(tmp_path)}
    result = load(directories["a"])
    labels = result.frames[0].labels.copy()
    labels[1:4] = 0
    save(accept(with_labels(result, 0, labels), "AB"), directories["a"], replace=True)
    edited_path = directories["b"] / "labels.seg.nrrd"
    sitk.WriteImage(sitk.ReadImage(directories["a"] / "labels.seg.nrrd"), edited_path)
    # A copy or a clone of the cohort loses the order of modification times.
    os.utime(edited_path, (0, 0))

    assert main(["batch", str(tmp_path), "--out", str(tmp_path)]) == 0
    rows = read_cohort_rows(tmp_path)
    assert [row["status"] for row in rows.values()] == ["accepted", "corrected", "failed", "automatic"]
    for study_id, fraction in (("a", 6 / 9), ("b", 6 / 9), (f"'{SPECIAL_ID}", 1)):
        expected_ml = fraction * phantoms.compute_tube_volume_ml(25)
        assert float(rows[study_id]["lv_volume_ml"]) == pytest.approx(expected_ml, rel=0.01)
    assert [row["corrected"] for row in rows.values()] == ["yes", "yes", "", "no"]
    assert float(rows["a"]["lv_volume_ml_automatic"]) == pytest.approx(phantoms.compute_tube_volume_ml(25), rel=0.01)
    assert (rows["a"]["accepted_by"], rows["bad"]["error"]) == ("AB", "No heart.")
    assert [entry.id for entry in cohort.cases(tmp_path)] == ["b", "bad", SPECIAL_ID, "a"]
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "<i>" not in html
    assert html.index("cases/b/thumbnail.jpg") < html.index("&lt;i&gt;&amp;/ü") < html.index("cases/a/report.html")
    assert directories[SPECIAL_ID].parent == tmp_path / "cases"


def test_rebuild_follows_edited_manifest(tmp_path):
    run_phantom_batch(tmp_path, ["a"])
    manifest_path = tmp_path / "cases/a/result.json"
    manifest_path.write_text(manifest_path.read_text().replace('"weight_kg": null', '"weight_kg": 70'))
    cohort.rebuild(tmp_path)
    assert read_cohort_rows(tmp_path)["a"]["weight_kg"] == "70.0"


def test_rebuild_keeps_copy_of_edited_table(tmp_path):
    run_phantom_batch(tmp_path, ["a"])
    run_phantom_batch(tmp_path, ["b"])
    assert not list(tmp_path.glob("cohort-edited-*"))
    edited_content = (tmp_path / "cohort.csv").read_bytes().replace(b"id,", b"group,id,", 1)
    (tmp_path / "cohort.csv").write_bytes(edited_content)
    run_phantom_batch(tmp_path, ["c"])
    assert [path.read_bytes() for path in tmp_path.glob("cohort-edited-*.csv")] == [edited_content]


def test_run_batch_rejects_concurrent_batch(tmp_path):
    def run_second_batch(jobs):
        with pytest.raises(OutputExistsError, match="Another batch"):
            run_phantom_batch(tmp_path, ["b"])
        yield jobs[0], "Failed."

    run_batch([Study("a", tmp_path, ("scan",))], tmp_path, BatchOptions.parse(), run_second_batch, lambda *_: None)
    assert list(read_cohort_rows(tmp_path)) == ["a"]
    assert run_phantom_batch(tmp_path, ["b"]) == ["b"]


@pytest.mark.slow
def test_batch_reports_lost_scheduler_in_one_message(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "list.csv").write_text("path\nscan.nii\n")
    cluster = distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    command = [sys.executable, "-m", "heartfit", "batch", tmp_path / "list.csv", "--out", tmp_path / "out"]
    with subprocess.Popen(
        [*command, "--scheduler", cluster.scheduler_address], stderr=subprocess.PIPE, text=True
    ) as batch:
        with cluster:
            while not cluster.scheduler.tasks and batch.poll() is None:
                time.sleep(0.05)
        output = batch.communicate(timeout=120)[1]
    assert batch.returncode == 2
    assert "scheduler was lost" in output
    assert "Traceback" not in output


def test_batch_rejects_invalid_options_before_any_study(tmp_path, capsys):
    assert main(["batch", str(tmp_path), "--out", str(tmp_path / "out"), "--shape-prior", "pca"]) == 2
    assert "--shape-prior pca requires --method mesh" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    with pytest.raises(InvalidOptionError) as raised:
        BatchOptions.parse(fusion="x")
    assert raised.value.parameter == "fusion"


@pytest.mark.slow
def test_batch_runs_list_of_real_studies(data, tmp_path, capsys):
    list_path = tmp_path / "list.csv"
    directory = tmp_path / "out"
    list_path.write_text(f"id;path;weight\nP1;{data / 'acdc/patient001'};81,5\nP2;absent.nii.gz;\n")
    assert main(["batch", str(list_path), "--out", str(directory), "--export", "nifti"]) == 0
    assert "2 of 2" in capsys.readouterr().err
    succeeded, failed = read_cohort_rows(directory).values()
    # The value of ACDC's reference labels.
    assert float(succeeded["lv_ejection_fraction_percent"]) == pytest.approx(23.7, abs=6)
    assert (succeeded["height_cm"], succeeded["weight_kg"]) == ("184.0", "81.5")
    assert "does not exist" in failed["error"]
    assert (directory / "cases/P1/export/labels_001.nii.gz").exists()
    filenames = {path.name for path in directory.glob("[!.]*")}
    assert filenames == {"cases", "cohort.csv", "cohort.json", "curves.csv", "index.html"}
    assert not (directory / STAGING_DIRECTORY).exists()
    assert load(directory / "cases/P1").metadata.label == "P1"


@pytest.mark.slow
def test_batch_selects_whole_heart_pipeline_for_3d_scan(tmp_path):
    phantom = generate_heart_phantom("ct")
    (tmp_path / "studies").mkdir()
    sitk.WriteImage(to_sitk(phantom.voxels, phantom.grid), tmp_path / "studies/ct.nrrd")
    flags = ["--method", "saps", "--fusion", "vote", "--thickness-prior", "pca", "--wall-thickness"]
    assert main(["batch", str(tmp_path / "studies"), "--out", str(tmp_path / "out"), *flags]) == 0
    result = load(tmp_path / "out/cases/ct")
    assert result.method is WholeHeartMethod.SAPS
    assert result.frames[0].medial
    assert result.metadata.label == "", "an ID from the path must not enter the result"
    assert compute_dice(result.frames[0].labels, phantom.labels, LA.label) > 0.7


@pytest.mark.slow
def test_batch_on_cluster_survives_killed_worker(data, tmp_path):
    distributed = pytest.importorskip("distributed")
    list_path = tmp_path / "list.csv"
    directory = tmp_path / "out"
    scan_path = data / "acdc/patient001/patient001_frame01.nii.gz"
    list_path.write_text("id,path\n" + "".join(f"P{index},{scan_path}\n" for index in range(3)))
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", local_directory=tmp_path
    )
    with cluster, distributed.Client(cluster) as client, ThreadPoolExecutor(1) as pool:
        worker_address, process_id = client.run(os.getpid).popitem()
        argv = ["batch", str(list_path), "--out", str(directory), "--scheduler", cluster.scheduler_address]
        exit_code = pool.submit(main, argv)
        while not client.processing()[worker_address]:
            assert not exit_code.done()
            time.sleep(0.05)
        # On Windows, every signal ends a process at once.
        os.kill(process_id, getattr(signal, "SIGKILL", signal.SIGTERM))
        assert exit_code.result() == 0
        assert worker_address not in client.nthreads()
    rows = list(read_cohort_rows(directory).values())
    assert [row["status"] for row in rows] == ["automatic"] * 3
    assert len({row["lv_volume_ml"] for row in rows}) == 1

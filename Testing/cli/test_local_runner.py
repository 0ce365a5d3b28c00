import os
import time

from heartfit.api.batch import BatchJob, BatchOptions
from heartfit.cli.local_runner import KILLED_MESSAGE, format_timeout_message, run_locally
from heartfit.io.datasets.study_list import Study


class ExitOnUnpickle:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (1,)


class HangOnIteration:
    """Blocks the job that iterates over it."""

    def __iter__(self):
        time.sleep(600)


def test_run_locally_fails_job_that_exceeds_timeout(tmp_path):
    jobs = [
        BatchJob(Study(study_id, tmp_path, paths), tmp_path / study_id, BatchOptions.parse())
        for study_id, paths in {"hung": HangOnIteration(), "last": ("absent.nii",)}.items()
    ]
    errors_by_id = {job.study.id: error for job, error in run_locally(1, 2, jobs)}
    assert errors_by_id["hung"] == format_timeout_message(2)
    assert "does not exist" in errors_by_id["last"]


def test_run_locally_fails_only_job_that_kills_its_process(tmp_path):
    paths_by_id = {"first": ("absent.nii",), "fatal": ExitOnUnpickle(), "last": ("absent.nii",)}
    jobs = [
        BatchJob(Study(study_id, tmp_path, paths), tmp_path / study_id, BatchOptions.parse())
        for study_id, paths in paths_by_id.items()
    ]
    errors_by_id = {job.study.id: error for job, error in run_locally(2, 600, jobs)}
    assert errors_by_id["fatal"] == KILLED_MESSAGE
    assert "does not exist" in errors_by_id["first"]
    assert "does not exist" in errors_by_id["last"]

import inspect
from dataclasses import replace

import numpy as np

import heartfit
from heartfit.io.datasets.labeled_cases import find_labeled_cases, read_labeled_scan
from heartfit.io.landmarks import read_landmarks
from heartfit.worker.protocol import ImagePayload, Task
from heartfit.worker.tasks import TASK_HANDLERS, add_training_case, build_scan, render_report, save_result
from Testing import phantoms


def test_every_task_has_matching_handler():
    for task in Task:
        handler = TASK_HANDLERS[task]
        assert handler.function.__name__ == task
        assert handler.reports_progress == ("progress" in inspect.signature(handler.function).parameters)


def test_build_scan_drops_frame_times_of_wrong_length(phantom):
    frames = [phantom.voxels] * 2
    assert build_scan(ImagePayload(frames, phantom.grid, frame_times_ms=(0.0, 40.0))).frame_times_ms == (0.0, 40.0)
    assert build_scan(ImagePayload(frames, phantom.grid, frame_times_ms=(0.0,))).frame_times_ms is None


def test_add_training_case_writes_discoverable_case_under_unused_name(phantom_result, tmp_path):
    (tmp_path / "case001.txt").touch()
    assert add_training_case(phantom_result.scan, phantom_result, 0, tmp_path) == "case002"
    (case,) = find_labeled_cases(tmp_path)
    scan, labels = read_labeled_scan(case)
    np.testing.assert_array_equal(scan.voxels, phantom_result.scan.voxels)
    np.testing.assert_array_equal(labels, phantom_result.frames[0].labels)
    assert read_landmarks(tmp_path / "case002.mrk.json").shape == (6, 3)
    assert not list(tmp_path.glob(".*"))


def test_outputs_omit_header_details_that_user_has_cleared(tmp_path):
    result = phantoms.build_cine_result(age_years=67, heart_rate_bpm=72)
    cleared = replace(heartfit.with_details(result, age_years=None, heart_rate_bpm=None), scan=None)
    save_result(result.scan, cleared, tmp_path / "out", overwrite=False)
    assert heartfit.load(tmp_path / "out").metadata == cleared.metadata
    assert "67 years" not in render_report(result.scan, cleared)

import errno
import os
import resource
import signal
import sys

import pytest

from heartfit.io.image_files.writer import write_scan
from heartfit.slicer_ui.self_tests import wait_until
from heartfit.slicer_ui.worker_client import process
from heartfit.slicer_ui.worker_client.jobs import get_worker_client


def test_worker_reads_unicode_path_in_ascii_locale(user, phantom_scan, monkeypatch, tmp_path):
    write_scan(tmp_path / "Müller 心臓.nrrd", phantom_scan)
    get_worker_client().stop_if_idle()
    for name, value in (("LC_ALL", "C"), ("PYTHONUTF8", "0"), ("PYTHONCOERCECLOCALE", "0")):
        monkeypatch.setenv(name, value)
    user.click("fileButton", tmp_path / "Müller 心臓.nrrd")
    assert "proposed" in user.message


def test_full_disk_is_reported_and_leaves_no_partial_output(user, phantom_scan, phantom_result, monkeypatch, tmp_path):
    def raise_disk_full(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    user.load_scan(phantom_scan, phantom_result)
    with monkeypatch.context() as patch:
        patch.setattr(process, "write_image", raise_disk_full)
        user.click("exportButton", tmp_path)
    assert "No space left" in user.message
    assert "free space" in user.message

    process_id = get_worker_client().process.process_id
    original_limits = resource.prlimit(process_id, resource.RLIMIT_FSIZE)
    resource.prlimit(process_id, resource.RLIMIT_FSIZE, (100_000, original_limits[1]))
    user.click("exportButton", tmp_path)
    resource.prlimit(process_id, resource.RLIMIT_FSIZE, original_limits)
    assert "free space" in user.message
    assert not list(tmp_path.iterdir())
    user.click("exportButton", tmp_path)
    assert "Saved" in user.message


def test_cancel_ends_process_and_next_run_succeeds(user, phantom_scan):
    user.load_scan(phantom_scan)
    user.click("runButton", wait=False)
    canceled_process = get_worker_client().process
    assert not user.get_widget("runButton").isEnabled()
    user.click("cancelButton")
    wait_until(lambda: not canceled_process.is_running)
    assert user.case.result is None
    assert not canceled_process.exchange_directory.exists()
    user.click("runButton")
    assert user.case.result is not None


def test_killed_worker_is_reported_and_replaced(user, phantom_scan):
    user.load_scan(phantom_scan)
    user.click("runButton", wait=False)
    process = get_worker_client().process
    wait_until(lambda: process.process_id)
    os.kill(process.process_id, signal.SIGTERM)
    user.wait_until_idle()
    assert "computation stopped" in user.message
    assert not process.exchange_directory.exists()
    user.click("proposeButton")
    assert "proposed" in user.message


def test_missing_interpreter_is_reported(user, phantom_scan, monkeypatch, tmp_path):
    user.load_scan(phantom_scan)
    get_worker_client().stop_if_idle()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python-absent"))
    user.click("runButton")
    assert "computation stopped" in user.message


@pytest.mark.parametrize("is_on_path", [True, False])
def test_find_interpreter_prefers_launcher_to_application(is_on_path, monkeypatch, tmp_path):
    launcher = tmp_path / "PythonSlicer"
    launcher.touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path if is_on_path else tmp_path / "other"))
    monkeypatch.setattr(sys, "executable", str(tmp_path / ("other" if is_on_path else "") / "SlicerApp-real"))
    assert process.find_interpreter() == str(launcher)


def test_startup_module_never_starts_application(user, phantom_scan, monkeypatch, tmp_path):
    user.load_scan(phantom_scan)
    get_worker_client().stop_if_idle()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "SlicerApp-real"))
    user.panel.enter()
    assert get_worker_client().process is None
    user.click("runButton")
    assert "PythonSlicer" in user.message

import errno
import stat
import sys
from pathlib import Path

import pytest

from heartfit.errors import InputError, OutputExistsError
from heartfit.io.atomic import check_directory_empty, create_directory_atomically


def write_three_files(directory, interruption=None):
    with create_directory_atomically(directory) as staged:
        for name in "abc":
            (staged / name).write_text(name)
        if interruption:
            raise interruption


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_create_directory_atomically_fills_empty_directory_in_one_step_and_keeps_mode(tmp_path, monkeypatch):
    output_directory = tmp_path / "out"
    rename = Path.rename
    prematurely_visible = []
    output_directory.mkdir(mode=0o750)
    expected_mode = stat.S_IMODE(output_directory.stat().st_mode)

    def rename_and_record(source, target):
        prematurely_visible.extend(output_directory.glob("[abc]"))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_and_record)
    write_three_files(output_directory)
    assert (prematurely_visible, list_names(output_directory), list_names(tmp_path)) == ([], list("abc"), ["out"])
    assert stat.S_IMODE(output_directory.stat().st_mode) == expected_mode


def test_create_directory_atomically_rejects_files_of_killed_run(tmp_path):
    (tmp_path / "out" / ".heartfit-killed").mkdir(parents=True)
    with pytest.raises(OutputExistsError, match="heartfit-killed"):
        write_three_files(tmp_path / "out")


@pytest.mark.skipif(sys.platform == "win32", reason="a symbolic link needs a privilege on Windows")
def test_check_directory_empty_rejects_unusable_path(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    for name in ("loop", "x" * 300):
        with pytest.raises(InputError, match="cannot be written"):
            check_directory_empty(tmp_path / name)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("interruption", "expected_error"),
    [(OSError(errno.ENOSPC, "No space left on device"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_create_directory_atomically_leaves_nothing_after_full_disk_or_interrupt(
    tmp_path, exists, interruption, expected_error
):
    if exists:
        (tmp_path / "out").mkdir()
    with pytest.raises(expected_error):
        write_three_files(tmp_path / "out", interruption)
    assert [path.name for path in tmp_path.rglob("*")] == (["out"] if exists else [])

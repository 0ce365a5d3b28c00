"""Preserves the user's files when a result directory is replaced."""

import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heartfit.errors import OutputExistsError
from heartfit.io.filenames import (
    DICOM_SR_FILENAME,
    EXPORT_DIRECTORY,
    MEASUREMENTS_FILENAME,
    OUTDATED_EXPORT_DIRECTORY,
    RESULT_MANIFEST_FILENAME,
)
from heartfit.io.label_maps import read_segment_mapping
from heartfit.io.results.changes import read_label_checksum
from heartfit.io.results.manifest import list_files, read_manifest


def copy_user_files(old_directory: Path, new_directory: Path) -> None:
    """Copy the exports, the edited label files and every file that HeartFit did not write into the new result."""
    old_manifest = read_manifest(old_directory)
    new_checksums = _get_checksums(read_manifest(new_directory))
    labels_changed = _get_checksums(old_manifest) != new_checksums
    for entry in old_manifest["frames"]:
        path = old_directory / entry["labels"]
        if not path.exists():
            continue
        # An edit by another program is lost unless the new result was loaded after it.
        known_checksums = (entry["labels_crc32"], new_checksums.get(entry["index"]))
        checksum = read_label_checksum(old_directory, old_manifest, entry)
        if checksum is not None and read_segment_mapping(path)[1]:
            _copy_label_file(path, new_directory, "with-other-segments")
        elif checksum is None or checksum not in known_checksums:
            _copy_label_file(path, new_directory, "edited-elsewhere")
    for entry in old_manifest.get("user_segments", ()):
        path = old_directory / entry["labels"]
        if path.exists() and zlib.crc32(path.read_bytes()) != entry.get("file_crc32"):
            _copy_label_file(path, new_directory, "edited-elsewhere")

    user_files = set(list_files(old_directory)) - {RESULT_MANIFEST_FILENAME, *old_manifest["files"]}
    exports = {name for name in user_files if Path(name).is_relative_to(EXPORT_DIRECTORY)}
    for name in sorted(user_files - exports):
        if (new_directory / name).exists():
            raise OutputExistsError(
                f"'{old_directory / name}' is not HeartFit's and would be overwritten. Move or rename it."
            )
        _copy_file(old_directory / name, new_directory / name)
    # The latest exports come last, since they replace outdated exports of the same name.
    for name in sorted(exports):
        is_report = Path(name).name == DICOM_SR_FILENAME
        if labels_changed or (is_report and not _have_same_measurements(old_directory, new_directory)):
            target = new_directory / OUTDATED_EXPORT_DIRECTORY / Path(name).relative_to(EXPORT_DIRECTORY)
            _copy_file(old_directory / name, target)
        elif not (new_directory / name).exists():
            _copy_file(old_directory / name, new_directory / name)


def _have_same_measurements(old_directory: Path, new_directory: Path) -> bool:
    """The file also holds the case's details and the acceptance, which change a DICOM SR without changing a label."""
    old_path, new_path = old_directory / MEASUREMENTS_FILENAME, new_directory / MEASUREMENTS_FILENAME
    return old_path.is_file() and old_path.read_bytes() == new_path.read_bytes()


def _get_checksums(manifest: Mapping[str, Any]) -> dict[int, int]:
    return {entry["index"]: entry["labels_crc32"] for entry in manifest["frames"]}


def _copy_label_file(path: Path, new_directory: Path, prefix: str) -> None:
    content = path.read_bytes()
    (new_directory / f"{prefix}-{zlib.crc32(content):08x}-{path.name}").write_bytes(content)


def _copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)

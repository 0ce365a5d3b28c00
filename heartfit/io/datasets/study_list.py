"""Finds the studies of a cohort in a directory or in a CSV list."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heartfit.errors import InputError
from heartfit.io.datasets import acdc
from heartfit.io.datasets.csv_table import read_table, validate_cell_encoding
from heartfit.io.datasets.list_columns import normalize_title, parse_age_and_sex, select_own_columns
from heartfit.io.decimals import parse_decimal
from heartfit.io.dicom.headers import is_dicom
from heartfit.io.filenames import COHORT_REGISTRY_FILENAME, RESULT_MANIFEST_FILENAME
from heartfit.io.image_files.suffixes import has_image_suffix, is_image_file, is_label_file, strip_image_suffix

# The accepted titles of each column, as `normalize_title` returns them.
COLUMN_ALIASES = {
    "path": ("path", "file", "filepath", "filename", "folder", "image", "imagepath"),
    "id": ("id", "case", "caseid", "studyid", "subject", "subjectid", "patientid"),
    "series": ("series", "seriesnumber"),
    "height_cm": ("height", "heightcm", "heightm"),
    "weight_kg": ("weight", "weightkg"),
    "heart_rate_bpm": ("heartrate", "heartratebpm"),
    "frame": ("frame",),
    "ed": ("ed", "edframe"),
    "es": ("es", "esframe"),
}
MISSING_VALUE_MARKERS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

_COLUMN_BY_ALIAS = {alias: column for column, aliases in COLUMN_ALIASES.items() for alias in aliases}
_FRAME_COLUMNS = ("frame", "ed", "es")
# The name of each quantity, and the units that may follow a number. Error messages recommend the first unit.
_QUANTITY_COLUMNS = {
    "height_cm": ("height", ("cm", "m")),
    "weight_kg": ("weight", ("kg",)),
    "heart_rate_bpm": ("heart rate", ("bpm",)),
}


@dataclass(frozen=True)
class Study:
    """One study of a cohort.

    Attributes:
        id: Its name, which is unique in the cohort.
        root: The directory to which `paths` are relative.
        paths: One scan, or the images of ED and ES.
        series: The DICOM series to read.
        metadata: Any of `height_cm`, `weight_kg`, `heart_rate_bpm`, `age_years`, `sex`, `ed` and `es`.
        frame: The index of the one frame to segment. If None, all frames.
        error: Why the study cannot be run; empty if it can.
        has_explicit_id: Whether the user gave the ID, as opposed to its being derived from the path.
        list_columns: Its cells of the list's own columns, by title.
    """

    id: str
    root: Path
    paths: tuple[str, ...]
    series: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    frame: int | None = None
    error: str = ""
    has_explicit_id: bool = False
    list_columns: Mapping[str, str] = field(default_factory=dict)


def find_studies(source: Path) -> tuple[list[Study], dict[str, str]]:
    """Find the studies in a directory or a CSV list.

    Returns:
        The studies, and why each omitted column of the list is omitted, by title. An invalid row gives a study with
        an `error`.

    Raises:
        InputError: `source` cannot be read, holds no study, or holds two with the same ID.
    """
    omitted_columns: dict[str, str] = {}
    try:
        if source.is_dir():
            root = source.resolve()
            studies = list(_find_studies_in_directory(root, root))
        else:
            studies, omitted_columns = _read_study_list(source)
    except OSError as error:
        raise InputError(
            f"'{error.filename}' cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None
    if not studies:
        raise InputError(
            f"'{source}' holds no study. Give a directory of images or DICOM directories, or a CSV list of them."
        )
    for study_id, count in Counter(study.id.casefold() for study in studies).items():
        if count > 1:
            raise InputError(
                f"'{study_id}' names {count} studies in '{source}'. Give a CSV list with a different ID for each."
            )
    return studies, omitted_columns


def _find_studies_in_directory(directory: Path, root: Path) -> Iterator[Study]:
    """Yield a study per image file, and per topmost subdirectory that holds DICOM files itself or no image file."""
    relative_path = directory.relative_to(root).as_posix()
    directory_study = Study(root.name if directory == root else relative_path, root, (relative_path,))
    if acdc.is_acdc_patient(directory):
        yield _resolve_acdc_phases(directory_study)
    elif directory != root and (_contains_dicom(directory) or not any(map(_is_scan_file, directory.rglob("*")))):
        yield directory_study
    elif _contains_dicom(directory):
        raise InputError(f"'{root}' holds DICOM files itself. Put each study in a directory of its own.")
    else:
        for path in sorted(directory.iterdir()):
            if path.name.startswith((".", "__MACOSX")):
                continue
            if path.is_dir() and not _is_output_directory(path):
                yield from _find_studies_in_directory(path, root)
            elif _is_scan_file(path):
                name = path.relative_to(root).as_posix()
                yield Study(strip_image_suffix(name), root, (name,))


def _is_output_directory(directory: Path) -> bool:
    return (directory / COHORT_REGISTRY_FILENAME).exists() or (directory / RESULT_MANIFEST_FILENAME).exists()


def _is_scan_file(path: Path) -> bool:
    return is_image_file(path) and not path.name.startswith(".") and not is_label_file(path)


def _contains_dicom(directory: Path) -> bool:
    """Return False for an unreadable directory, which then fails later as a single study."""
    try:
        paths = (path for path in directory.iterdir() if path.is_file() and path.name.upper() != "DICOMDIR")
        return any(is_dicom(path) for path in paths if not is_image_file(path) and path.suffix != ".raw")
    except OSError:
        return False


def _resolve_acdc_phases(study: Study) -> Study:
    """Replace an ACDC patient's directory by its ED and ES files, and add the height, weight and diagnosis."""
    directory = study.root / study.paths[0]
    info = acdc.read_info(directory)
    filenames = []
    for phase in acdc.PHASES:
        paths = sorted(directory.glob(f"[!.]*_{acdc.get_frame_suffix(info, phase)}.nii*"))
        if not paths:
            message = f"The ED and ES files that {acdc.INFO_FILENAME} names are missing. Copy the case again."
            return replace(study, error=message)
        filenames.append(paths[0].name)
    body_size = {}
    for column, key in (("height_cm", "Height"), ("weight_kg", "Weight")):
        with suppress(ValueError):
            body_size[column] = _parse_quantity(info.get(key, ""), column)
    if "Group" in info and "group" not in map(normalize_title, study.list_columns):
        study = replace(study, list_columns={**study.list_columns, "group": info["Group"]})
    return _set_phase_files(replace(study, metadata={**body_size, **study.metadata}), filenames)


def _set_phase_files(study: Study, filenames: list[str]) -> Study:
    """Replace the study's directory by the ED and ES files in it."""
    paths = tuple(Path(study.paths[0], filename).as_posix() for filename in filenames)
    return replace(study, paths=paths, metadata={"ed": 0, "es": 1, **study.metadata})


def _read_study_list(path: Path) -> tuple[list[Study], dict[str, str]]:
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise InputError(f"'{path}' is a spreadsheet. Save it as 'CSV UTF-8', and give that file.")
    table = read_table(path, lambda cells: any(_get_column(cell) == "path" for cell in cells))
    if not table:
        raise InputError(
            f"'{path}' has no column named 'path'. Give a CSV list that begins like: path,id,height,weight"
        )
    (_, header), *rows = table
    columns = [_get_column(title) for title in header]
    for title, column in zip(header, columns, strict=True):
        if column and columns.count(column) > 1:
            duplicates = " and ".join(f"'{other}'" for other in header if _get_column(other) == column)
            raise InputError(f"The columns {duplicates} in '{path}' mean the same. Keep one, or rename the other.")
        if not column and normalize_title(title).startswith(("height", "weight")):
            raise InputError(f"The unit of '{title}' in '{path}' is unknown. Give 'height' in cm and 'weight' in kg.")
    root = path.resolve().parent
    own_indices = [index for index, column in enumerate(columns) if not column]
    own_titles, omitted_columns = select_own_columns(header, [cells for _, cells in rows], own_indices)
    studies = [_parse_row(line_number, cells, columns, own_titles, root) for line_number, cells in rows]
    for study in studies:
        validate_cell_encoding("".join((study.id, *study.paths)), path)
    return studies, omitted_columns


def _parse_row(
    line_number: int, cells: list[str], columns: list[str | None], own_titles: Mapping[int, str], root: Path
) -> Study:
    """Record a fault in `Study.error` instead of raising it, so that the other rows still run."""
    values = {
        column: cell
        for column, cell in zip(columns, cells, strict=False)
        if column and cell and (column == "id" or cell.casefold() not in MISSING_VALUE_MARKERS)
    }
    path = values.get("path", "").strip('"').replace("\\", "/")
    series = values["series"].removesuffix(".0") if "series" in values else None
    default_id = strip_image_suffix(path).rstrip("/") + (f" series {series}" if series else "")
    study_id = values.get("id") or default_id or f"line {line_number}"
    # Unlike Path.expanduser, this leaves the home of an unknown user as it is, so that only this row fails.
    study = Study(study_id, root, (os.path.expanduser(path),), series, has_explicit_id="id" in values)  # noqa: PTH111
    list_columns = {title: cells[index] if index < len(cells) else "" for index, title in own_titles.items()}
    study = replace(study, list_columns=list_columns)
    try:
        if any(cells[len(columns) :]):
            raise ValueError("it has more cells than the header. Quote any cell that contains the delimiter")
        if not path:
            raise ValueError("it has no path. Add one, or remove the row")
        phase_filenames = [values.pop(phase) for phase in ("ed", "es") if has_image_suffix(values.get(phase, ""))]
        if len(phase_filenames) == 1:
            raise ValueError("only one of ED and ES is a file. Give two files, or frame numbers")
        quantities = {key: _parse_quantity(values[key], key) for key in _QUANTITY_COLUMNS if key in values}
        frame_indices = {key: _parse_frame_index(values[key], key) for key in _FRAME_COLUMNS if key in values}
    except ValueError as error:
        return replace(study, error=f"Line {line_number} of the list: {error}.")
    frame = frame_indices.pop("frame", None)
    study = replace(study, metadata={**quantities, **frame_indices, **parse_age_and_sex(list_columns)}, frame=frame)
    if phase_filenames:
        return _set_phase_files(study, phase_filenames)
    return _resolve_acdc_phases(study) if acdc.is_acdc_patient(root / study.paths[0]) else study


def _parse_frame_index(cell: str, column: str) -> int:
    cell = unicodedata.normalize("NFKC", cell)
    if match := re.fullmatch(r"\+?(\d+)([.,]0+)?", cell):
        return int(match[1])
    raise ValueError(f"'{cell}' under {column.upper()} is not a frame. Give a whole number from 0")


def _parse_quantity(cell: str, column: str) -> float:
    cell = unicodedata.normalize("NFKC", cell)
    name, units = _QUANTITY_COLUMNS[column]
    if match := re.fullmatch(rf"\+?(\d+(?:[.,]\d*)?(?:e[+-]?\d+)?)\s*(?:{'|'.join(units)})?", cell, re.IGNORECASE):
        return parse_decimal(match[1])
    raise ValueError(f"'{cell}' is not a {name}. Give a number in {units[0]}, or leave it empty")


def _get_column(title: str) -> str | None:
    return _COLUMN_BY_ALIAS.get(normalize_title(title))

"""Finds and reads labeled cases, for atlases, training and evaluation in both pipelines."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from heartfit.errors import InputError, InvalidOptionError
from heartfit.image.scan import Scan
from heartfit.io.datasets import acdc
from heartfit.io.datasets.csv_table import normalize_cell, read_table, validate_cell_encoding
from heartfit.io.datasets.hvsmr import HVSMR_CASE_PREFIX, HVSMR_MAPPING, HVSMR_TABLE_FILENAME, is_hvsmr
from heartfit.io.image_files.suffixes import (
    GENERIC_LABEL_TAGS,
    SPECIFIC_LABEL_TAGS,
    has_image_suffix,
    split_label_filename,
    strip_image_suffix,
)
from heartfit.io.images import read_labels, read_scan
from heartfit.io.label_maps import reindex_labels
from heartfit.options import CaseSelection

logger = logging.getLogger(__name__)

CASE_TABLE_FILENAME = "cases.csv"


@dataclass(frozen=True)
class LabeledCase:
    """The files of one labeled case.

    Attributes:
        name: The label map's file name without its tag and suffix.
        image_path: None if the case has only a label map.
        labels_path: The label map.
        mapping: Stored label values to HeartFit's. If None, the stored values are HeartFit's.
        phase: "ED" or "ES" in ACDC's layout; otherwise empty.
        cohort: The diagnostic group in ACDC's layout; otherwise empty.
    """

    name: str
    image_path: Path | None
    labels_path: Path
    mapping: Mapping[int, int] | None = None
    phase: str = ""
    cohort: str = ""


def find_labeled_cases(directory: Path, selection: CaseSelection | None = None) -> list[LabeledCase]:
    """Find the selected cases at any depth below `directory`, sorted by path.

    A case is a label map `NAME_label`, `NAME_labels` or `NAME_gt`, with the image `NAME` or `NAME_image` if the same
    directory has one. `NAME_seg` or `NAME_mask` serves for an image that has no other label map. Without a mapping
    in `selection`, cases in the layouts of ACDC and HVSMR get those data sets' mappings.

    Raises:
        InputError: No selected case has an image.
    """
    selection = selection or CaseSelection()
    cases = _list_cases(directory)
    if selection.where:
        names = _select_names_by_table(directory, selection.where, [case.name for case in cases])
        cases = [case for case in cases if case.name in names]
    if selection.only:
        pattern = _compile_pattern("only", selection.only)
        cases = [case for case in cases if pattern.search(case.name)]
    if selection.skip:
        pattern = _compile_pattern("skip", selection.skip)
        cases = [case for case in cases if not pattern.search(case.name)]
    if not any(case.image_path for case in cases):
        raise InputError(
            f"No labeled case was found in '{directory}'. Put each image NAME.nii.gz or NAME_image.nii.gz beside its "
            "NAME_label.nii.gz, and check the names against `only`, `skip` and `where`."
        )
    logger.info("Found %d labeled cases", len(cases))
    mapping = selection.mapping or (HVSMR_MAPPING if is_hvsmr(directory) else None)
    return [_add_acdc_metadata(replace(case, mapping=mapping)) for case in cases]


def read_labeled_scan(case: LabeledCase) -> tuple[Scan, np.ndarray]:
    """Read a case's single-frame scan, and its uint8 labels with HeartFit's values on `scan.grid`."""
    if case.image_path is None:
        raise InputError(
            f"'{case.labels_path}' has no image beside it. Name the image {case.name} or {case.name}_image."
        )
    scan = read_scan(case.image_path)
    labels, grid = read_labels(case.labels_path, case.mapping)
    if len(scan.voxels) > 1:
        raise InputError(f"The image of {case.name} is a cine. Save the labeled frame on its own.")
    return scan, reindex_labels(labels, grid, scan.grid, f"The label map '{case.labels_path.name}'")


def _list_cases(directory: Path) -> list[LabeledCase]:
    image_paths: dict[tuple[Path, str], Path] = {}
    label_files: list[tuple[Path, str, str]] = []
    for path in sorted(directory.rglob("[!.]*")):
        if has_image_suffix(path.name):
            image_paths.setdefault((path.parent, strip_image_suffix(path.name)), path)
        if name_and_tag := split_label_filename(path.name):
            label_files.append((path, *name_and_tag))

    labeled_names = {(path.parent, name) for path, name, tag in label_files if tag in SPECIFIC_LABEL_TAGS}
    cases = []
    for path, name, tag in label_files:
        image_path = image_paths.get((path.parent, name)) or image_paths.get((path.parent, f"{name}_image"))
        is_fallback = tag in GENERIC_LABEL_TAGS and image_path and (path.parent, name) not in labeled_names
        if tag in SPECIFIC_LABEL_TAGS or is_fallback:
            cases.append(LabeledCase(name, image_path, path))
            labeled_names.add((path.parent, name))
    return cases


def _compile_pattern(parameter: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        message = f"`{parameter}='{pattern}'` is not a regular expression: {error}."
        raise InvalidOptionError(message, parameter) from None


def _add_acdc_metadata(case: LabeledCase) -> LabeledCase:
    directory = case.labels_path.parent
    if not acdc.is_acdc_patient(directory):
        return case
    info = acdc.read_info(directory)
    phase = next((phase for phase in acdc.PHASES if case.name.endswith(acdc.get_frame_suffix(info, phase))), "")
    return replace(case, mapping=case.mapping or acdc.ACDC_MAPPING, phase=phase, cohort=info.get("Group", ""))


def _select_names_by_table(directory: Path, conditions: Sequence[str], names: Sequence[str]) -> set[str]:
    """Return the `names` whose row in the directory's table meets all COLUMN=VALUE,... `conditions`."""
    if is_hvsmr(directory):
        path, name_prefix = directory / HVSMR_TABLE_FILENAME, HVSMR_CASE_PREFIX
    else:
        path, name_prefix = directory / CASE_TABLE_FILENAME, ""
    header, rows = _read_case_table(path, expected_title=conditions[0].partition("=")[0])
    titles = [normalize_cell(title) for title in header]
    name_by_cell = {normalize_cell(name.removeprefix(name_prefix)): name for name in names}
    # The columns may be in any order, and ages or counts can equal the names of numbered cases. So the name column
    # is the first of those that contain the most names.
    name_column = max(range(len(header)), key=lambda column: len({row[column] for row in rows} & name_by_cell.keys()))
    for condition in conditions:
        title, separator, values = condition.partition("=")
        if not separator or normalize_cell(title) not in titles:
            message = f"`where='{condition}'` is not COLUMN=VALUE with a column of {path.name}: {', '.join(header)}."
            raise InvalidOptionError(message, "where")
        column = titles.index(normalize_cell(title))
        accepted_values = {normalize_cell(value) for value in values.split(",")}
        rows = [row for row in rows if validate_cell_encoding(row[column], path) in accepted_values]
    name_cells = [validate_cell_encoding(row[name_column], path) for row in rows]
    # HVSMR's table also lists the cases that a partial download lacks.
    unknown_cells = [cell for cell in name_cells if cell not in name_by_cell]
    if unknown_cells and not is_hvsmr(directory):
        message = f"The row '{unknown_cells[0]}' of '{path}' meets `where`, but names no case. Correct or remove it."
        raise InvalidOptionError(message, "where")
    return {name_by_cell[cell] for cell in name_cells if cell in name_by_cell}


def _read_case_table(path: Path, expected_title: str) -> tuple[list[str], list[list[str]]]:
    """Return the header, and the normalized rows padded to at least its length."""
    try:
        table = read_table(path, lambda cells: normalize_cell(expected_title) in map(normalize_cell, cells))
        # Without that title, any row of several cells is the header, so that the error can list the columns.
        (_, header), *rows = table or read_table(path, lambda cells: sum(map(bool, cells)) > 1)
    except (OSError, ValueError):
        message = f"`where` needs '{path}', with a row of column names and a row for each case."
        raise InvalidOptionError(message, "where") from None
    padding = [""] * len(header)
    return header, [[*map(normalize_cell, cells), *padding] for _, cells in rows]

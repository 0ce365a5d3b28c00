"""Arguments that several commands share, and the functions that parse their values.

An argument's `dest` is the Python keyword that it sets, so that `heartfit.cli.flags` can translate messages.
"""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from heartfit.io.decimals import parse_decimal
from heartfit.options import CaseSelection, ExportFormat, parse_choice
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES, STRUCTURES, Structure

type Subparsers = argparse._SubParsersAction[ArgumentParser]
# A parser, or a group of its arguments.
type ArgumentContainer = argparse._ActionsContainer


def add_command(
    subparsers: Subparsers, name: str, run_command: Callable[[Namespace], None], summary: str
) -> ArgumentParser:
    """Add a command with `--verbose`. Its parsed arguments have `run_command`, and the command's own `parser`."""
    parser = subparsers.add_parser(name, help=summary)
    parser.set_defaults(run_command=run_command, parser=parser)
    parser.add_argument("--verbose", action="store_true", help="write a debug log to standard error")
    return parser


def add_command_group(subparsers: Subparsers, name: str, summary: str) -> Subparsers:
    """Add a command whose next word selects a subcommand."""
    return subparsers.add_parser(name, help=summary).add_subparsers(required=True, metavar="KIND")


def add_image_arguments(parser: ArgumentParser) -> None:
    """Add IMAGE and `--series`."""
    parser.add_argument("image", metavar="IMAGE", help="a NIfTI, NRRD or MetaImage file, or a DICOM directory")
    add_series_argument(parser)


def add_series_argument(parser: ArgumentParser) -> None:
    """Add `--series`."""
    parser.add_argument("--series", metavar="NAME", help="the stack to read, if a DICOM directory has several")


def add_output_argument(parser: ArgumentParser, description: str, required: bool = True) -> None:
    """Add `--out` as `output_directory`, with `description` as its help text."""
    parser.add_argument("--out", dest="output_directory", type=Path, required=required, metavar="DIR", help=description)


def add_model_argument(parser: ArgumentParser, description: str = "a model directory") -> None:
    """Add `--model`, whose default is the shipped model."""
    parser.add_argument("--model", type=Path, metavar="PATH", help=f"{description} (default: the shipped model)")


def add_jobs_argument(parser: ArgumentParser, default: int | None = None) -> None:
    """Add `--jobs` as `process_count`."""
    parser.add_argument(
        "--jobs",
        dest="process_count",
        type=parse_positive_int,
        default=default,
        metavar="N",
        help=f"the number of processes (default: {default or 'one per core'})",
    )


def add_export_argument(parser: ArgumentParser) -> None:
    """Add `--export`, a comma-separated list of formats that may be repeated."""
    parser.add_argument(
        "--export",
        type=lambda text: [name.strip().lower() for name in text.split(",")],
        action="extend",
        default=[],
        metavar="FORMATS",
        help=f"also write any of {','.join(ExportFormat)}",
    )


def get_export_formats(arguments: Namespace) -> list[ExportFormat]:
    """Return the validated formats of `add_export_argument`."""
    return [parse_choice("export", name, ExportFormat) for name in arguments.export]


def add_mapping_argument(parser: ArgumentContainer, structures: Sequence[Structure]) -> None:
    """Add `--labels`, which accepts the keys of `structures`."""
    parser.add_argument(
        "--labels",
        dest="mapping",
        type=partial(parse_label_mapping, structures),
        metavar="MAP",
        help="the stored label values, as in lv=3,rv=1,lv_wall=2",
    )


def add_short_axis_case_arguments(parser: ArgumentParser) -> None:
    """Add CASES, and the arguments of `build_case_selection` except `--where`."""
    parser.add_argument(
        "case_directory", type=Path, metavar="CASES", help="ACDC's layout, or NAME and NAME_label files"
    )
    _add_selection_group(parser, "case selection", SHORT_AXIS_MEASURED_STRUCTURES)
    parser.set_defaults(where=None)


def add_whole_heart_case_arguments(parser: ArgumentParser) -> None:
    """Add CASES, and the arguments of `build_case_selection`."""
    description = "NAME_image and NAME_label files, or HVSMR's directory"
    parser.add_argument("case_directory", type=Path, metavar="CASES", help=description)
    add_selection_arguments(parser, "case selection")


def add_selection_arguments(parser: ArgumentParser, title: str) -> None:
    """Add the arguments of `build_case_selection` for whole hearts, as a group named `title`."""
    group = _add_selection_group(parser, title, STRUCTURES)
    description = "use only cases with this value in the directory's cases.csv; may be repeated"
    group.add_argument("--where", action="append", metavar="COLUMN=VALUE", help=description)


def build_case_selection(arguments: Namespace) -> CaseSelection:
    """Collect `--labels`, `--only`, `--skip` and `--where`."""
    return CaseSelection(arguments.mapping, arguments.only, arguments.skip, tuple(arguments.where or ()))


def parse_pattern(text: str) -> str:
    """Return `text` if it is a valid regular expression."""
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ArgumentTypeError(f"'{text}' is not a regular expression: {error}") from None


def parse_nonnegative_float(text: str) -> float:
    """Parse an unsigned number, with a decimal point or a decimal comma."""
    if not re.fullmatch(r"\d*[.,]?\d+", text.strip()):
        raise ArgumentTypeError(f"expected a number without a sign or unit, such as 72 or 0.5, got '{text}'")
    return parse_decimal(text)


def parse_positive_int(text: str) -> int:
    """Parse an integer of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected an integer of at least 1, got '{text}'")
    return int(text)


def parse_label_mapping(structures: Sequence[Structure], text: str) -> dict[int, int]:
    """Parse "lv=3,rv=1" as a mapping from stored label values to those of `structures`."""
    labels_by_key = {structure.key: structure.label for structure in structures} | {"background": 0}
    try:
        items = [item.split("=") for item in text.split(",")]
        pairs = {(int(value), labels_by_key[key.strip().lower()]) for key, value in items}
    except (KeyError, ValueError):
        message = f"expected NAME=VALUE separated by commas, got '{text}'; the names are {', '.join(labels_by_key)}"
        raise ArgumentTypeError(message) from None
    mapping = dict(pairs)
    if duplicates := pairs - set(mapping.items()):
        raise ArgumentTypeError(f"'{text}' assigns the value {min(duplicates)[0]} twice; give each value one name")
    return mapping


def add_confirm_spacing_argument(parser: ArgumentParser) -> None:
    """Add `--confirm-spacing`."""
    description = "accept a spacing of 1 mm in a header without an origin, which otherwise counts as lost"
    parser.add_argument("--confirm-spacing", action="store_true", help=description)


def _add_selection_group(parser: ArgumentParser, title: str, structures: Sequence[Structure]) -> ArgumentContainer:
    group = parser.add_argument_group(title)
    add_mapping_argument(group, structures)
    group.add_argument("--only", type=parse_pattern, metavar="REGEX", help="use only cases whose name matches")
    group.add_argument("--skip", type=parse_pattern, metavar="REGEX", help="omit cases whose name matches")
    return group

"""`heartfit measure`"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_confirm_spacing_argument,
    add_mapping_argument,
    add_model_argument,
    add_output_argument,
    add_series_argument,
)
from heartfit.cli.console import print_progress
from heartfit.cli.pipeline_arguments import add_wall_thickness_argument
from heartfit.cli.results import add_result_arguments, check_result_arguments, get_dicom_path, save_and_print_result
from heartfit.errors import InputError, InvalidOptionError
from heartfit.structures import STRUCTURES

if TYPE_CHECKING:
    from heartfit.image.scan import Scan
    from heartfit.result.result import Result


def register_command(subparsers: Subparsers) -> None:
    """Add the command `measure` and its arguments."""
    parser = add_command(subparsers, "measure", _run_command, "measure and report label maps made anywhere")
    parser.add_argument(
        "label_paths",
        nargs="+",
        type=Path,
        metavar="LABELS",
        help="a label map, one for each frame (such as ED and ES), or a result directory",
    )
    add_output_argument(parser, "a new directory for the result")
    add_mapping_argument(parser, STRUCTURES)
    parser.add_argument(
        "--image",
        nargs="+",
        type=Path,
        default=[],
        metavar="IMAGE",
        help="the scan that was labeled, or one for each frame, for the report's images and DICOM SEG",
    )
    add_series_argument(parser)
    add_confirm_spacing_argument(parser)
    add_model_argument(parser, "a short-axis model, for wall thickness")
    add_wall_thickness_argument(parser)
    add_result_arguments(parser)


def _run_command(arguments: Namespace) -> None:
    from heartfit.api.labels import from_labels
    from heartfit.io.images import read_phases

    image_paths = arguments.image
    dicom_path = get_dicom_path(image_paths[0]) if len(image_paths) == 1 else None
    check_result_arguments(arguments, dicom_path)
    scan = read_phases(image_paths, arguments.series) if image_paths else None
    if any(path.is_dir() for path in arguments.label_paths):
        result = _load_result(arguments, scan)
    else:
        result = from_labels(
            *arguments.label_paths,
            mapping=arguments.mapping,
            image=scan,
            confirm_spacing=arguments.confirm_spacing,
            model=arguments.model,
            progress=print_progress,
        )
    if arguments.wall_thickness:
        from heartfit.api.editing import with_wall_thickness

        result = with_wall_thickness(result, arguments.model, print_progress)
    save_and_print_result(result, arguments, dicom_path)


def _load_result(arguments: Namespace, scan: "Scan | None") -> "Result":
    """Load a result directory, and attach `scan` if the directory has no image."""
    from heartfit.api.results import load

    has_unused_model = arguments.model and not arguments.wall_thickness
    if len(arguments.label_paths) > 1 or arguments.mapping or has_unused_model:
        raise InputError("A result directory is measured as it is. Give it alone, without --labels or --model.")
    result = load(arguments.label_paths[0])
    if scan is None:
        return result
    if not scan.grid.matches(result.grid) or len(scan.voxels) <= result.frames[-1].index:
        message = f"The result was not made from --image '{arguments.image[0]}'. Give the scan that was segmented."
        raise InvalidOptionError(message, "image")
    return result if result.scan else replace(result, scan=scan)

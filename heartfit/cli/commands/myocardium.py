"""`heartfit myocardium`"""

from argparse import Namespace

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_confirm_spacing_argument,
    add_image_arguments,
    add_output_argument,
)
from heartfit.cli.console import print_progress
from heartfit.cli.pipeline_arguments import add_myocardium_arguments, add_papillary_argument
from heartfit.cli.results import add_result_arguments, check_result_arguments, get_dicom_path, save_and_print_result
from heartfit.options import MyocardiumOptions


def register_command(subparsers: Subparsers) -> None:
    """Add the command `myocardium` and its arguments."""
    parser = add_command(subparsers, "myocardium", _run_command, "fit both ventricles in short-axis MRI")
    add_image_arguments(parser)
    add_output_argument(parser, "a new directory for the result")
    description = "six points in a .mrk.json or .fcsv file (default: detected)"
    parser.add_argument("--landmarks", metavar="FILE", help=description)
    parser.add_argument("--frame", type=int, metavar="N", help="one frame of a cine, from 0 (default: all)")
    add_myocardium_arguments(parser)
    add_papillary_argument(parser)
    add_confirm_spacing_argument(parser)
    add_result_arguments(parser)


def _run_command(arguments: Namespace) -> None:
    from heartfit.api.segmentation import segment_scan
    from heartfit.io.images import read_scan
    from heartfit.io.landmarks import read_landmarks

    dicom_path = get_dicom_path(arguments.image)
    check_result_arguments(arguments, dicom_path)
    options = MyocardiumOptions.parse(
        landmarks=None if arguments.landmarks is None else read_landmarks(arguments.landmarks),
        frame=arguments.frame,
        confirm_spacing=arguments.confirm_spacing,
        model=arguments.model,
        method=arguments.method,
        thickness_prior=arguments.thickness_prior,
        base=arguments.base,
        papillary=arguments.papillary,
    )
    scan = read_scan(arguments.image, arguments.series, options.scan_type)
    save_and_print_result(segment_scan(scan, options, print_progress), arguments, dicom_path)

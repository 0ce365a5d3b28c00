"""`heartfit whole-heart`"""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_confirm_spacing_argument,
    add_image_arguments,
    add_output_argument,
    add_selection_arguments,
    build_case_selection,
)
from heartfit.cli.console import print_progress
from heartfit.cli.pipeline_arguments import (
    add_wall_thickness_argument,
    add_whole_heart_arguments,
    get_whole_heart_values,
)
from heartfit.cli.process import accelerate_imports
from heartfit.cli.results import add_result_arguments, check_result_arguments, get_dicom_path, save_and_print_result
from heartfit.options import WholeHeartOptions

if TYPE_CHECKING:
    from heartfit.image.scan import Scan

PRELOADED_MODULES = ("heartfit.whole_heart.pipeline", "heartfit.api.segmentation", "heartfit.api.results")


def register_command(subparsers: Subparsers) -> None:
    """Add the command `whole-heart` and its arguments."""
    parser = add_command(subparsers, "whole-heart", _run_command, "label the whole heart in 3D MRI or CT")
    add_image_arguments(parser)
    add_output_argument(parser, "a new directory for the result")
    add_whole_heart_arguments(parser)
    parser.add_argument("--frame", type=int, metavar="N", help="the phase to label, from 0 (default: all)")
    location = parser.add_argument_group("if the heart is not found (LPS millimeters)").add_mutually_exclusive_group()
    axis_names = ("L", "P", "S")
    location.add_argument("--point", type=float, nargs=3, metavar=axis_names, help="a point in the heart")
    location.add_argument(
        "--box", type=float, nargs=6, metavar=axis_names * 2, help="opposite corners of a box around the heart"
    )
    add_selection_arguments(parser, "if the model is a directory of cases")
    add_wall_thickness_argument(parser)
    add_confirm_spacing_argument(parser)
    add_result_arguments(parser)


def _run_command(arguments: Namespace) -> None:
    dicom_path = get_dicom_path(arguments.image)
    check_result_arguments(arguments, dicom_path)
    options = WholeHeartOptions.parse(
        frame=arguments.frame,
        confirm_spacing=arguments.confirm_spacing,
        point=arguments.point,
        box=arguments.box,
        cases=build_case_selection(arguments),
        **get_whole_heart_values(arguments),
    )
    scan = _read_scan_during_imports(arguments, options, is_dicom=dicom_path is not None)
    from heartfit.api.segmentation import segment_scan

    result = segment_scan(scan, options, print_progress)
    if arguments.wall_thickness:
        from heartfit.api.editing import with_wall_thickness

        result = with_wall_thickness(result, progress=print_progress)
    save_and_print_result(result, arguments, dicom_path)


def _read_scan_during_imports(arguments: Namespace, options: WholeHeartOptions, is_dicom: bool) -> "Scan":
    """Read an image file, and then its shipped model, in a thread. Unlike imports, both mostly release the GIL."""
    with ThreadPoolExecutor(max_workers=1) as pool, accelerate_imports():
        from heartfit.io.images import read_scan

        # The DICOM reader imports modules itself, which is not safe in two threads at once.
        scan_future = None if is_dicom else pool.submit(read_scan, arguments.image, arguments.series)
        from heartfit.image.modality import detect_modality
        from heartfit.whole_heart.atlas.model import load_shipped_atlas_model

        if scan_future and not options.model:
            # This only fills a cache. The pipeline reports any error when it loads the model itself.
            pool.submit(lambda: load_shipped_atlas_model(detect_modality(scan_future.result().voxels[0])))
        for module_name in PRELOADED_MODULES:
            import_module(module_name)
    return scan_future.result() if scan_future else read_scan(arguments.image, arguments.series, options.scan_type)

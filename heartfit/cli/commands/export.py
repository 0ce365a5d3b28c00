"""`heartfit export pool`, `heartfit export shell` and `heartfit export planes`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_command_group,
    add_output_argument,
    parse_nonnegative_float,
)
from heartfit.cli.console import print_warnings
from heartfit.io.atomic import check_directory_empty
from heartfit.options import DEFAULT_SMOOTHING_MM

DEFAULT_SHELL_MM = 2.0
DEFAULT_STEP_MM = 5.0
MM3_PER_ML = 1000


def register_command(subparsers: Subparsers) -> None:
    """Add the command `export` and its subcommands."""
    kinds = add_command_group(subparsers, "export", "make a model for printing, or the cardiac planes, from a result")

    pool = add_command(kinds, "pool", _export_cast, "selected structures as one watertight blood pool")
    _add_cast_arguments(pool)
    pool.set_defaults(shell_mm=None, partitions=None, open_ends=False)

    shell = add_command(kinds, "shell", _export_cast, "a hollow shell around that pool")
    _add_cast_arguments(shell)
    shell.add_argument(
        "--thickness",
        dest="shell_mm",
        type=parse_nonnegative_float,
        default=DEFAULT_SHELL_MM,
        metavar="MM",
        help="the shell's thickness (default: %(default)g)",
    )
    partitions = shell.add_mutually_exclusive_group()
    partitions.add_argument(
        "--close-septa",
        dest="partitions",
        action="store_const",
        const=True,
        help="also add partitions between the chambers, which hide a septal defect",
    )
    partitions.add_argument(
        "--no-partitions",
        dest="partitions",
        action="store_const",
        const=False,
        help="leave all adjacent labels open to each other",
    )
    shell.add_argument("--open-ends", action="store_true", help="cut off the caps at the ends of the vessels")

    summary = "scan and labels in the short-axis, two-, three- and four-chamber planes"
    planes = add_command(kinds, "planes", _export_planes, summary)
    _add_source_arguments(planes)
    add_output_argument(planes, "a new directory for the images")
    planes.add_argument(
        "--step",
        dest="step_mm",
        type=parse_nonnegative_float,
        default=DEFAULT_STEP_MM,
        metavar="MM",
        help="the spacing of the short-axis slices (default: %(default)g)",
    )


def _add_source_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "result_directory", type=Path, metavar="RESULT", help="a result directory, with any corrections"
    )
    parser.add_argument("--frame", type=int, metavar="N", help="a cine's frame, from 0 (default: end diastole)")


def _add_cast_arguments(parser: ArgumentParser) -> None:
    _add_source_arguments(parser)
    description = "a new .stl, .obj, .ply or .vtp file"
    parser.add_argument("--out", dest="path", type=Path, required=True, metavar="FILE", help=description)
    parser.add_argument("--structures", metavar="KEYS", help="as in lv,la,aorta (default: all that hold blood)")
    parser.add_argument(
        "--smoothing",
        dest="smoothing_mm",
        type=parse_nonnegative_float,
        default=DEFAULT_SMOOTHING_MM,
        metavar="MM",
        help="the scale of the smoothing, which keeps the volume (default: %(default)g)",
    )
    parser.add_argument("--preview", type=Path, metavar="FILE", help="a new .png or .jpg image of the model")


def _export_cast(arguments: Namespace) -> None:
    from heartfit.api import printing
    from heartfit.api.results import load
    from heartfit.io.results.exports import check_output_file, check_surface_file

    check_surface_file(arguments.path)
    if arguments.preview:
        check_output_file(arguments.preview, printing.PREVIEW_SUFFIXES)
    cast = printing.cast(
        load(arguments.result_directory),
        arguments.structures,
        shell_mm=arguments.shell_mm,
        partitions=arguments.partitions,
        smoothing_mm=arguments.smoothing_mm,
        open_ends=arguments.open_ends,
        frame=arguments.frame,
    )
    cast.save(arguments.path)
    if arguments.preview:
        cast.save_preview(arguments.preview)
    volume_ml = cast.mesh.compute_volume() / MM3_PER_ML
    print(f"{arguments.path}: {volume_ml:.1f} mL of material, {len(cast.mesh.triangles)} triangles")
    print_warnings(cast.warnings, arguments.parser)


def _export_planes(arguments: Namespace) -> None:
    from heartfit.api.reslicing import save_planes
    from heartfit.api.results import load

    directory = arguments.output_directory
    check_directory_empty(directory)
    save_planes(load(arguments.result_directory), directory, frame=arguments.frame, step_mm=arguments.step_mm)
    print(*sorted(directory.iterdir()), sep="\n")

"""`heartfit demo`"""

import itertools
from argparse import Namespace
from pathlib import Path

from heartfit.cli.arguments import Subparsers, add_command, add_output_argument
from heartfit.cli.console import print_progress, print_result
from heartfit.io.atomic import create_directory_atomically
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES

CAPTION = "HeartFit demo on a synthetic scan, rendered from the shipped model. It shows no real person."
CONTACT_SHEET_FILENAME = "result.png"


def register_command(subparsers: Subparsers) -> None:
    """Add the command `demo` and its arguments."""
    parser = add_command(subparsers, "demo", _run_command, "segment a synthetic scan and draw the result")
    add_output_argument(parser, "a new directory (default: demo, demo-2 and so on)", required=False)


def _run_command(arguments: Namespace) -> None:
    from heartfit.api.results import save
    from heartfit.api.segmentation import segment_myocardium
    from heartfit.geometry.metrics import compute_overlap
    from heartfit.io.images import to_sitk
    from heartfit.myocardium.model import MedialModel
    from heartfit.myocardium.phantom import generate_phantom
    from heartfit.report.contact_sheet import draw_contact_sheet

    output_directory = arguments.output_directory or _find_unused_directory()
    with create_directory_atomically(output_directory) as staging_directory:
        print(CAPTION)
        phantom = generate_phantom(MedialModel.load().priors)
        result = segment_myocardium(to_sitk(phantom.voxels, phantom.grid), phantom.landmarks, progress=print_progress)
        save(result, staging_directory)
        draw_contact_sheet(result, CAPTION).save(staging_directory / CONTACT_SHEET_FILENAME)
    print_result(result, arguments.parser)
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        dice = compute_overlap(result.frames[0].labels, phantom.labels, [structure.label])["dice"]
        print(f"Dice of the {structure.name} with the synthetic truth: {dice:.3f}")
    print(f"The contact sheet is {output_directory / CONTACT_SHEET_FILENAME}")


def _find_unused_directory() -> Path:
    names = itertools.chain(["demo"], (f"demo-{suffix}" for suffix in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())

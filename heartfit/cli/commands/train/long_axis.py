"""`heartfit train long-axis`, which rebuilds the shipped networks for long-axis cines."""

from argparse import Namespace
from pathlib import Path

from heartfit import __version__
from heartfit.cli.arguments import Subparsers, add_command, add_output_argument
from heartfit.cli.commands.train.common import add_cache_argument, check_torch_installed, open_cache_directory
from heartfit.cli.console import print_progress
from heartfit.io.atomic import create_directory_atomically


def register_commands(subparsers: Subparsers) -> None:
    """Add `train long-axis`."""
    parser = add_command(subparsers, "long-axis", _train_model, "the shipped long-axis model, from public 3D data")
    parser.add_argument("data_directory", type=Path, metavar="DATA", help="contains hvsmr, decathlon, ct and shapes")
    add_output_argument(parser, "a new directory for the model")
    add_cache_argument(parser, "keep the scans' labels for another run")


def _train_model(arguments: Namespace) -> None:
    check_torch_installed()
    from heartfit.io.models import write_model
    from heartfit.myocardium.long_axis.labeling import LONG_AXIS_MODEL_KIND
    from heartfit.training.myocardium.long_axis import hearts, train

    with (
        create_directory_atomically(arguments.output_directory) as staging_directory,
        open_cache_directory(arguments.cache_directory) as cache_directory,
    ):
        source_hearts = list(hearts.read_source_hearts(arguments.data_directory, cache_directory, print_progress))
        arrays = train.train_networks(source_hearts, print_progress)
        metadata = {
            "name": LONG_AXIS_MODEL_KIND,
            **hearts.MODEL_METADATA,
            "command": f"{arguments.parser.prog} DATA --out DIR",
            "program_version": __version__,
        }
        write_model(LONG_AXIS_MODEL_KIND, staging_directory, arrays, metadata)

"""`heartfit train`, with one module for each family of models."""

from heartfit.cli.arguments import Subparsers, add_command_group
from heartfit.cli.commands.train import long_axis, myocardium, shipped_models, unlabeled, whole_heart


def register_command(subparsers: Subparsers) -> None:
    """Add the command `train` and its subcommands."""
    kinds = add_command_group(subparsers, "train", "build a model from labeled cases")
    for module in (myocardium, long_axis, whole_heart, unlabeled, shipped_models):
        module.register_commands(kinds)

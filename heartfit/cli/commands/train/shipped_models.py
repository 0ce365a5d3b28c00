"""`heartfit train whole-heart-defaults` and `heartfit train whole-heart-mesh`, which rebuild shipped models."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from heartfit import __version__
from heartfit.cli.arguments import Subparsers, add_command, add_output_argument
from heartfit.cli.commands.train.common import add_cache_argument, check_torch_installed, open_cache_directory
from heartfit.cli.console import print_progress
from heartfit.io.atomic import create_directory_atomically
from heartfit.options import Modality


def register_commands(subparsers: Subparsers) -> None:
    """Add `train whole-heart-defaults` and `train whole-heart-mesh`."""
    summary = "the shipped MRI and CT models, from public data"
    defaults = add_command(subparsers, "whole-heart-defaults", _train_atlas_models, summary)
    _add_data_argument(defaults)
    add_output_argument(defaults, "a new directory for both models")
    add_cache_argument(defaults, "keep each finished step for another run")

    mesh = add_command(subparsers, "whole-heart-mesh", _train_mesh_model, "the shipped mesh model, from public data")
    _add_data_argument(mesh)
    add_output_argument(mesh, "a new directory for the model")
    add_cache_argument(mesh, "the cache of `train whole-heart-defaults`, to reuse its atlases")


def _add_data_argument(parser: ArgumentParser) -> None:
    parser.add_argument("data_directory", type=Path, metavar="DATA", help="contains hvsmr, decathlon, ct and shapes")


def _train_atlas_models(arguments: Namespace) -> None:
    check_torch_installed()
    from heartfit.io.models import write_model
    from heartfit.training.whole_heart.shipped_models import TrainingPipeline
    from heartfit.whole_heart.atlas.model import WHOLE_HEART_MODEL_KIND, serialize_atlas_model

    with (
        create_directory_atomically(arguments.output_directory) as staging_directory,
        open_cache_directory(arguments.cache_directory) as cache_directory,
    ):
        pipeline = TrainingPipeline(arguments.data_directory, cache_directory, print_progress)
        for modality in Modality:
            atlas = pipeline.build_atlas_model(modality).atlases[0]
            arrays = serialize_atlas_model(
                atlas, modality, network=pipeline.train_network(), coarse_network=pipeline.train_coarse_network()
            )
            name = f"{WHOLE_HEART_MODEL_KIND}-{modality}"
            (staging_directory / name).mkdir()
            write_model(WHOLE_HEART_MODEL_KIND, staging_directory / name, arrays, _build_manifest(arguments, name))


def _train_mesh_model(arguments: Namespace) -> None:
    from heartfit.io.models import write_model
    from heartfit.training.whole_heart.mesh.shipped_model import build_mesh_model
    from heartfit.training.whole_heart.shipped_models import TrainingPipeline
    from heartfit.whole_heart.mesh.model import MESH_MODEL_KIND

    with (
        create_directory_atomically(arguments.output_directory) as staging_directory,
        open_cache_directory(arguments.cache_directory) as cache_directory,
    ):
        arrays = build_mesh_model(TrainingPipeline(arguments.data_directory, cache_directory, print_progress))
        write_model(MESH_MODEL_KIND, staging_directory, arrays, _build_manifest(arguments, MESH_MODEL_KIND))


def _build_manifest(arguments: Namespace, name: str) -> dict[str, object]:
    """The recorded command has placeholders, so that a shipped model contains no local path."""
    from heartfit.training.whole_heart.atlas.shipped_atlases import SHIPPED_MODEL_METADATA

    command = f"{arguments.parser.prog} DATA --out DIR"
    return {"name": name, **SHIPPED_MODEL_METADATA, "command": command, "program_version": __version__}

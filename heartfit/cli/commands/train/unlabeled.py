"""`heartfit train localiser` and `heartfit train appearance`, which learn from an atlas's fits to unlabeled scans."""

import itertools
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from heartfit.cli.arguments import Subparsers, add_command, add_model_argument
from heartfit.cli.commands.train.common import add_manifest_arguments, build_manifest
from heartfit.cli.console import print_progress
from heartfit.io.atomic import create_directory_atomically

if TYPE_CHECKING:
    import numpy as np

    from heartfit.whole_heart.atlas_method import PropagationResult

# Trains a model on atlas fits, and returns its arrays.
type Trainer = Callable[[Iterable[PropagationResult]], dict[str, np.ndarray]]


def register_commands(subparsers: Subparsers) -> None:
    """Add `train localiser` and `train appearance`."""
    summary = "the detectors of marginal space learning, for whole-heart --localiser"
    _add_arguments(add_command(subparsers, "localiser", _train_localizer, summary))
    summary = "the model that checks a result, for whole-heart --appearance"
    _add_arguments(add_command(subparsers, "appearance", _train_appearance_model, summary))


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image_paths", type=Path, nargs="+", metavar="IMAGE", help="unlabeled 3D scans of one modality")
    add_model_argument(parser, "the atlas that labels them")
    add_manifest_arguments(parser)


def _train_localizer(arguments: Namespace) -> None:
    from heartfit.training.whole_heart.localizer import create_localizer_example, train_localizer_detectors
    from heartfit.whole_heart.localization.detectors import LOCALIZER_MODEL_KIND

    def train_arrays(propagations: "Iterable[PropagationResult]") -> "dict[str, np.ndarray]":
        examples = [create_localizer_example(propagation) for propagation in propagations]
        return train_localizer_detectors(examples, print_progress).to_arrays()

    _train_and_write_model(arguments, LOCALIZER_MODEL_KIND, train_arrays)


def _train_appearance_model(arguments: Namespace) -> None:
    from heartfit.training.whole_heart.appearance import train_appearance_model
    from heartfit.whole_heart.quality.appearance_model import APPEARANCE_MODEL_KIND

    _train_and_write_model(
        arguments, APPEARANCE_MODEL_KIND, lambda propagations: train_appearance_model(propagations).to_arrays()
    )


def _train_and_write_model(arguments: Namespace, kind: str, train_arrays: Trainer) -> None:
    import numpy as np

    from heartfit.io.models import write_model
    from heartfit.training.whole_heart.model_labeling import propagate_to_scans

    scan_count = len(arguments.image_paths)
    with create_directory_atomically(arguments.output_directory) as staging_directory:
        # An iterator, so that the scans are not all in memory at once.
        propagations = propagate_to_scans(arguments.image_paths, arguments.model, print_progress)
        first_propagation = next(propagations)
        arrays = {"modality": np.array(str(first_propagation.model.modality))}
        arrays |= train_arrays(itertools.chain([first_propagation], propagations))
        write_model(kind, staging_directory, arrays, build_manifest(arguments, scan_count))
    print(f"Trained on {scan_count} scans.")

"""The arguments, manifest and checks that the `train` commands share."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from heartfit import __version__
from heartfit.cli.arguments import add_output_argument
from heartfit.errors import InputError

NOT_STATED = "not stated"


def add_manifest_arguments(parser: ArgumentParser) -> None:
    """Add `--out`, `--data` and `--licence`, which `build_manifest` reads."""
    add_output_argument(parser, "a new directory for the model")
    parser.add_argument(
        "--data", dest="data_credit", default=NOT_STATED, metavar="TEXT", help="credit for the training data"
    )
    parser.add_argument("--licence", dest="license", default=NOT_STATED, metavar="TEXT", help="the model's license")


def build_manifest(arguments: Namespace, case_count: int) -> dict[str, object]:
    """Return the manifest entries that describe a new model and how it was trained."""
    return {
        "name": arguments.output_directory.resolve().name,
        "licence": arguments.license,
        "data": arguments.data_credit,
        "cases": case_count,
        "command": shlex.join(["heartfit", *arguments.argv]),
        "program_version": __version__,
    }


def add_cache_argument(parser: ArgumentParser, description: str) -> None:
    """Add `--cache` as `cache_directory`, with `description` as its help text."""
    parser.add_argument("--cache", dest="cache_directory", type=Path, metavar="DIR", help=description)


@contextmanager
def open_cache_directory(directory: Path | None) -> Iterator[Path]:
    """Yield `directory`, created for the owner only if it is missing; if it is None, a temporary directory."""
    if directory is None:
        with TemporaryDirectory() as name:
            yield Path(name)
    else:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield directory


def check_torch_installed() -> None:
    """Raise `InputError` unless PyTorch can be imported."""
    if not find_spec("torch"):
        raise InputError("Training the network needs PyTorch. Install it with: pip install 'heartfit[train]'")

"""`heartfit worker`"""

from argparse import Namespace
from pathlib import Path

from heartfit.cli.arguments import Subparsers, add_command


def register_command(subparsers: Subparsers) -> None:
    """Add the command `worker` and its arguments."""
    parser = add_command(subparsers, "worker", _run_command, "run tasks for the Slicer modules, which start it")
    parser.add_argument("exchange_directory", type=Path, metavar="DIR", help="a private directory for exchanged files")


def _run_command(arguments: Namespace) -> None:
    from heartfit.worker.server import serve_requests

    serve_requests(arguments.exchange_directory)

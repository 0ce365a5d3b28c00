"""Parses the command line, runs one command, and converts its outcome to an exit code."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import nullcontext

from heartfit import __version__
from heartfit.cli.commands import batch, demo, evaluate, export, measure, myocardium, shapes, train, whole_heart, worker
from heartfit.cli.console import enable_debug_logging
from heartfit.cli.flags import replace_keywords_with_flags
from heartfit.cli.process import configure_allocator
from heartfit.errors import InputError
from heartfit.parallel import set_default_blas_threads

logger = logging.getLogger(__name__)

EXIT_SUCCESS = 0
EXIT_INPUT_ERROR = 2
EXIT_INTERRUPTED = 130

COMMAND_MODULES = (demo, myocardium, whole_heart, measure, batch, shapes, export, train, evaluate, worker)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`), and return the exit code."""
    set_default_blas_threads()
    if argv is None:
        # With `argv`, the process belongs to a calling program.
        configure_allocator()
        argv = sys.argv[1:]
    arguments = build_parser().parse_args(argv, Namespace(argv=argv))
    with enable_debug_logging() if arguments.verbose else nullcontext():
        try:
            arguments.run_command(arguments)
        except InputError as error:
            logger.debug("The command raised %s", type(error).__name__, exc_info=True)
            print(f"heartfit: {replace_keywords_with_flags(str(error), arguments.parser)}", file=sys.stderr)
            return EXIT_INPUT_ERROR
        except KeyboardInterrupt:
            return EXIT_INTERRUPTED
    return EXIT_SUCCESS


def build_parser() -> ArgumentParser:
    """Return the parser of all commands."""
    parser = ArgumentParser(prog="heartfit", description="Segments the heart. For research; not a medical device.")
    parser.add_argument("--version", action="version", version=f"heartfit {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMAND_MODULES:
        module.register_command(subparsers)
    return parser

"""Console output. Results go to standard output; progress, warnings and the log go to standard error."""

import logging
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from heartfit.cli.flags import replace_keywords_with_flags

if TYPE_CHECKING:
    from heartfit.result.result import Result

BAR_WIDTH = 30
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
PACKAGE_LOGGER = logging.getLogger("heartfit")


@contextmanager
def enable_debug_logging() -> Iterator[None]:
    """Write HeartFit's log to standard error. Other libraries stay silent: pydicom would log header values."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    previous_level = PACKAGE_LOGGER.level
    PACKAGE_LOGGER.addHandler(handler)
    PACKAGE_LOGGER.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        PACKAGE_LOGGER.setLevel(previous_level)
        PACKAGE_LOGGER.removeHandler(handler)


def print_progress(message: str) -> None:
    """Print one line to standard error."""
    print(message, file=sys.stderr, flush=True)


def print_progress_bar(finished_count: int, total_count: int, message: str) -> None:
    """Print `message`, unless it is empty, and a bar. On a terminal the bar overwrites the previous one."""
    filled = "#" * (BAR_WIDTH * finished_count // total_count)
    bar = f"[{filled:-<{BAR_WIDTH}}] {finished_count} of {total_count}"
    if not sys.stderr.isatty():
        print_progress(f"{message}\n{bar}" if message else bar)
        return
    if message:
        print_progress(f"\r{message.ljust(len(bar))}")
    print(f"\r{bar}", end="" if finished_count < total_count else "\n", file=sys.stderr, flush=True)


def print_warnings(warnings: Iterable[str], parser: ArgumentParser) -> None:
    """Print warnings to standard error, with options named as the flags of `parser`."""
    for warning in warnings:
        print_progress(f"Warning: {replace_keywords_with_flags(warning, parser)}")


def print_result(result: "Result", parser: ArgumentParser) -> None:
    """Print a result's summary, notes and warnings. For a cine, the summary has only values of the whole cycle."""
    from heartfit.measurement.summary import ResultSummary

    summary = ResultSummary(result)
    for measurement in summary.measurements:
        suffix = f" (frame {measurement.frame})" if result.phases and measurement.frame is not None else ""
        if measurement.lower is not None:
            suffix += f"; 90 % interval {measurement.lower:.1f} to {measurement.upper:.1f}"
        print(f"{measurement.name}: {measurement.value:.1f} {measurement.unit}{suffix}")
    print(*(replace_keywords_with_flags(note, parser) for note in summary.notes), sep="\n")
    print_warnings(result.warnings, parser)
    for question in summary.questions:
        print_progress(f"Question (slice 1 is the most basal): {question.text}")


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print rows in aligned columns, under the keys of the first row."""
    lines = [list(rows[0]), *([_format_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _format_cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value or "-")

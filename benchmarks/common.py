"""Helpers that several benchmarks share. Imports no numerical library, so that a timing process stays small."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import heartfit

DEFAULT_CACHE_DIRECTORY = Path("build/whole-heart")


def create_parser(description):
    """Return an argument parser that displays a script's docstring unchanged."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def build_heartfit_command(*arguments):
    """Return the argument list that runs `heartfit` in a new process of this interpreter."""
    return [sys.executable, "-m", "heartfit", *arguments]


def run_measured_process(command):
    """Run a command to its end.

    Returns:
        Its exit status, the lines of its standard output and error, its CPU seconds, and its peak memory in MB.
    """
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        lines = process.stdout.read().strip().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    return status, lines, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def print_markdown_row(cells):
    """Print one row of a Markdown table at once."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_markdown_table(header, rows=()):
    """Print a Markdown table. More rows can follow through `print_markdown_row`."""
    for cells in (header, ["---"] * len(header), *rows):
        print_markdown_row(cells)


def get_measurement(result, key):
    """Return the first measured value of a result that has `key`."""
    return next(measurement.value for measurement in heartfit.measure(result) if measurement.key == key)

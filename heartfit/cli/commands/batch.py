"""`heartfit batch`"""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_confirm_spacing_argument,
    add_export_argument,
    add_jobs_argument,
    add_model_argument,
    add_output_argument,
    parse_positive_int,
)
from heartfit.cli.console import print_progress, print_progress_bar
from heartfit.cli.flags import replace_keywords_with_flags
from heartfit.cli.pipeline_arguments import (
    add_myocardium_stage_arguments,
    add_papillary_argument,
    add_wall_thickness_argument,
    add_whole_heart_stage_arguments,
    get_whole_heart_values,
)
from heartfit.errors import InputError
from heartfit.io.filenames import COHORT_INDEX_FILENAME, COHORT_REGISTRY_FILENAME, COHORT_TABLE_FILENAME
from heartfit.options import Pipeline

if TYPE_CHECKING:
    from heartfit.report.cohort_table import CohortEntry

DEFAULT_TIMEOUT_SECONDS = 900


def register_command(subparsers: Subparsers) -> None:
    """Add the command `batch` and its arguments."""
    parser = add_command(subparsers, "batch", _run_command, "segment and measure a cohort")
    parser.add_argument(
        "studies",
        type=Path,
        metavar="STUDIES",
        help="a directory of studies or a CSV list; or the --out directory itself, to rebuild its table",
    )
    add_output_argument(parser, "a new directory, or a batch to resume")
    parser.add_argument(
        "--kind",
        dest="pipeline",
        choices=(Pipeline.MYOCARDIUM.value, Pipeline.WHOLE_HEART.value),
        help="default: by each study's modality and slice count",
    )
    add_model_argument(parser)
    parser.add_argument("--method", metavar="NAME", help="as for one study")
    add_confirm_spacing_argument(parser)
    add_export_argument(parser)
    myocardium_group = parser.add_argument_group("for short-axis stacks")
    add_myocardium_stage_arguments(myocardium_group)
    add_papillary_argument(myocardium_group)
    whole_heart_group = parser.add_argument_group("for whole hearts")
    add_whole_heart_stage_arguments(whole_heart_group)
    add_wall_thickness_argument(whole_heart_group)
    add_jobs_argument(parser)
    parser.add_argument(
        "--timeout",
        dest="timeout_seconds",
        type=parse_positive_int,
        default=DEFAULT_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="the time after which a study fails (default: %(default)s)",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


def _run_command(arguments: Namespace) -> None:
    from heartfit.api.cohort import rebuild
    from heartfit.report.cohort_table import format_cohort_summary

    directory = arguments.output_directory
    is_rebuild = (
        os.path.realpath(arguments.studies) == os.path.realpath(directory)
        and (directory / COHORT_REGISTRY_FILENAME).exists()
    )
    entries = rebuild(directory) if is_rebuild else _segment_studies(arguments)
    if not any(entry.columns for entry in entries):
        raise InputError(f"No study could be segmented. The reasons are in '{directory / COHORT_TABLE_FILENAME}'.")
    print(format_cohort_summary(entries))
    print(f"The table is {directory / COHORT_TABLE_FILENAME}, and the page {directory / COHORT_INDEX_FILENAME}")


def _segment_studies(arguments: Namespace) -> "list[CohortEntry]":
    from heartfit.api.batch import BatchOptions, run_batch
    from heartfit.cli.cluster_runner import run_on_cluster
    from heartfit.cli.local_runner import run_locally
    from heartfit.io.datasets.study_list import find_studies
    from heartfit.io.results.exports import check_export_formats

    values = get_whole_heart_values(arguments)
    if arguments.model:
        values["model"] = Path(os.path.realpath(arguments.model))
    options = BatchOptions.parse(
        pipeline=arguments.pipeline,
        export=arguments.export,
        confirm_spacing=arguments.confirm_spacing,
        wall_thickness=arguments.wall_thickness,
        thickness_prior=arguments.thickness_prior,
        base=arguments.base,
        papillary=arguments.papillary,
        **values,
    )
    check_export_formats(options.export, arguments.studies)
    studies, omitted_columns = find_studies(arguments.studies)
    for title, cause in omitted_columns.items():
        print_progress(f"The column '{title}' is not copied to the cohort: {cause}.")
    if arguments.scheduler:
        runner = partial(run_on_cluster, arguments.scheduler, arguments.timeout_seconds)
    else:
        runner = partial(run_locally, arguments.process_count, arguments.timeout_seconds)

    def report_progress(finished_count: int, total_count: int, message: str) -> None:
        print_progress_bar(finished_count, total_count, replace_keywords_with_flags(message, arguments.parser))

    return run_batch(studies, arguments.output_directory, options, runner, report_progress)

"""`heartfit evaluate myocardium` and `heartfit evaluate whole-heart`"""

from argparse import Namespace
from collections.abc import Mapping, Sequence

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_command_group,
    add_jobs_argument,
    add_output_argument,
    add_short_axis_case_arguments,
    add_whole_heart_case_arguments,
    build_case_selection,
    parse_nonnegative_float,
)
from heartfit.cli.console import print_progress, print_table
from heartfit.cli.flags import replace_keywords_with_flags
from heartfit.cli.pipeline_arguments import add_myocardium_arguments, add_whole_heart_arguments, get_whole_heart_values
from heartfit.io.atomic import check_directory_empty, create_directory_atomically
from heartfit.options import Pipeline, WholeHeartOptions

CASES_FILENAME = "cases.csv"
SUMMARY_FILENAME = "summary.csv"
DEFAULT_NOISE_MM = 2.0

type Rows = Sequence[Mapping[str, object]]


def register_command(subparsers: Subparsers) -> None:
    """Add the command `evaluate` and its subcommands."""
    kinds = add_command_group(subparsers, "evaluate", "score a model against labeled cases")
    output_description = f"a new directory for {CASES_FILENAME} and {SUMMARY_FILENAME}"

    myocardium = add_command(kinds, "myocardium", _evaluate_myocardium, "a short-axis model")
    add_short_axis_case_arguments(myocardium)
    add_output_argument(myocardium, output_description, required=False)
    # This method fits the model to the reference labels, which gives the best score that the model can reach.
    add_myocardium_arguments(myocardium, extra_methods=[Pipeline.LABELS])
    add_jobs_argument(myocardium)
    landmark_group = myocardium.add_mutually_exclusive_group()
    landmark_group.add_argument(
        "--noise",
        dest="noise_mm",
        type=parse_nonnegative_float,
        default=DEFAULT_NOISE_MM,
        metavar="MM",
        help="the noise added to the reference landmarks (default: %(default)g)",
    )
    landmark_group.add_argument("--no-landmarks", action="store_true", help="let the model detect the landmarks")

    whole_heart = add_command(kinds, "whole-heart", _evaluate_whole_heart, "a whole-heart model, or a pool of atlases")
    add_whole_heart_case_arguments(whole_heart)
    add_output_argument(whole_heart, output_description, required=False)
    add_whole_heart_arguments(whole_heart)
    add_jobs_argument(whole_heart, default=1)
    description = "instead of a model, use the other cases as each case's atlases"
    whole_heart.add_argument("--leave-one-out", action="store_true", help=description)


def _evaluate_myocardium(arguments: Namespace) -> None:
    from heartfit.training.myocardium.cases import find_cases
    from heartfit.training.myocardium.evaluation import EvaluationConfig, evaluate_cases, summarize_scores

    if arguments.output_directory:
        check_directory_empty(arguments.output_directory)
    cases = find_cases(arguments.case_directory, arguments.mapping, arguments.only, arguments.skip)
    config = EvaluationConfig(
        model=arguments.model,
        method=arguments.method,
        noise_mm=None if arguments.no_landmarks else arguments.noise_mm,
        thickness_prior=arguments.thickness_prior,
        base=arguments.base,
    )
    rows = evaluate_cases(cases, config, arguments.process_count, print_progress)
    _write_and_print_scores(rows, summarize_scores(rows), arguments)


def _evaluate_whole_heart(arguments: Namespace) -> None:
    from heartfit.io.datasets.labeled_cases import find_labeled_cases
    from heartfit.training.whole_heart.evaluation import evaluate_whole_heart, summarize_whole_heart_scores

    if arguments.output_directory:
        check_directory_empty(arguments.output_directory)
    options = WholeHeartOptions.parse(**get_whole_heart_values(arguments))
    cases = find_labeled_cases(arguments.case_directory, build_case_selection(arguments))
    rows = evaluate_whole_heart(
        cases, options, print_progress, leave_one_out=arguments.leave_one_out, process_count=arguments.process_count
    )
    _write_and_print_scores(rows, summarize_whole_heart_scores(rows), arguments)


def _write_and_print_scores(rows: Rows, summary_rows: Rows, arguments: Namespace) -> None:
    from heartfit.io.formats import write_csv

    if arguments.output_directory:
        with create_directory_atomically(arguments.output_directory) as staging_directory:
            write_csv(staging_directory / CASES_FILENAME, rows)
            write_csv(staging_directory / SUMMARY_FILENAME, summary_rows)
    print_table(summary_rows)
    notes_by_case = {row["case"]: row["note"] for row in rows if row["note"]}
    for case_name, note in notes_by_case.items():
        print_progress(replace_keywords_with_flags(f"{case_name}: {note}", arguments.parser))

"""`heartfit shapes`"""

from argparse import Namespace
from pathlib import Path

from heartfit.cli.arguments import Subparsers, add_command, add_output_argument
from heartfit.cli.console import print_progress
from heartfit.io.filenames import COHORT_INDEX_FILENAME
from heartfit.options import Pipeline, ShapePhases


def register_command(subparsers: Subparsers) -> None:
    """Add `shapes`."""
    parser = add_command(subparsers, "shapes", _run_command, "find the mean and the modes of a cohort's shapes")
    parser.add_argument("cohort", type=Path, metavar="COHORT", help="a directory made by `heartfit batch`")
    add_output_argument(parser, "a new directory for the analysis")
    parser.add_argument(
        "--phases", choices=[str(choice) for choice in ShapePhases], help="default: both, if every study has both"
    )
    parser.add_argument(
        "--kind",
        dest="pipeline",
        choices=(Pipeline.MYOCARDIUM.value, Pipeline.WHOLE_HEART.value),
        help="for a cohort with results of both kinds",
    )
    parser.add_argument("--normalize-size", action="store_true", help="scale every heart to the mean size")
    parser.add_argument("--group", metavar="COLUMN", help="the list's column that colors the plot (default: group)")


def _run_command(arguments: Namespace) -> None:
    from heartfit.api.shapes import analyze_shapes

    outcome = analyze_shapes(
        arguments.cohort,
        arguments.output_directory,
        phases=arguments.phases,
        pipeline=arguments.pipeline,
        normalize_size=arguments.normalize_size,
        group=arguments.group,
    )
    for study_id, cause in outcome.excluded_causes.items():
        print_progress(f"Left out {study_id}: {cause}")
    print(f"Studies: {len(outcome.case_ids)}. Modes: {len(outcome.analysis.modes)}.")
    print(f"The page is {arguments.output_directory / COHORT_INDEX_FILENAME}")

"""The flags for the fields of `MyocardiumOptions` and `WholeHeartOptions` that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

from heartfit.cli.arguments import ArgumentContainer, add_model_argument
from heartfit.options import (
    AppearanceCheck,
    BaseConvention,
    FusionRule,
    LocalizerType,
    MeshDetectorType,
    MyocardiumMethod,
    PapillaryConvention,
    ShapePriorType,
    SimilarityMetric,
    ThicknessPriorType,
    WholeHeartMethod,
)

WHOLE_HEART_STAGE_KEYWORDS = (
    "fusion",
    "similarity",
    "localizer",
    "appearance",
    "mesh_model",
    "shape_prior",
    "detector",
)


def add_myocardium_arguments(parser: ArgumentParser, extra_methods: Iterable[str] = ()) -> None:
    """Add `--model`, `--method` and the arguments of `add_myocardium_stage_arguments`."""
    add_model_argument(parser)
    default = f"{MyocardiumMethod.NETWORK}, if the model has one"
    _add_choice_argument(parser, "--method", [*MyocardiumMethod, *extra_methods], f"default: {default}")
    add_myocardium_stage_arguments(parser)


def add_myocardium_stage_arguments(parser: ArgumentContainer) -> None:
    """Add `--base` and `--thickness-prior`."""
    description = (
        "count basal voxels by their fraction below the valve plane, or as whole slices "
        f"(default: {BaseConvention.PLANE} for 10 frames or more, or with long-axis cines)"
    )
    _add_choice_argument(parser, "--base", BaseConvention, description)
    _add_choice_argument(parser, "--thickness-prior", ThicknessPriorType, f"default: {ThicknessPriorType.MARKOV}")


def add_papillary_argument(parser: ArgumentContainer) -> None:
    """Add `--papillary`."""
    description = f"what papillary muscles and trabeculae count as (default: {PapillaryConvention.CAVITY})"
    _add_choice_argument(parser, "--papillary", PapillaryConvention, description)


def add_whole_heart_arguments(parser: ArgumentParser) -> None:
    """Add `--model`, `--method` and the arguments of `add_whole_heart_stage_arguments`."""
    add_model_argument(parser, "a model directory, or a directory of labeled cases")
    description = (
        f"default: {WholeHeartMethod.NETWORK}; {WholeHeartMethod.SAPS} for a model without one, "
        f"and {WholeHeartMethod.MAPS} for a directory of cases"
    )
    _add_choice_argument(parser, "--method", WholeHeartMethod, description)
    add_whole_heart_stage_arguments(parser)


def add_whole_heart_stage_arguments(parser: ArgumentContainer) -> None:
    """Add one flag for each of `WHOLE_HEART_STAGE_KEYWORDS`."""
    _add_choice_argument(parser, "--fusion", FusionRule, f"default: {FusionRule.JOINT}")
    _add_choice_argument(parser, "--similarity", SimilarityMetric, f"default: {SimilarityMetric.CORRELATION}")
    parser.add_argument(
        "--localiser",
        dest="localizer",
        metavar="NAME",
        help=f"{LocalizerType.HOUGH} (default), {LocalizerType.MSL}, or a directory made by `train localiser`",
    )
    parser.add_argument(
        "--appearance",
        metavar="NAME",
        help=f"checks the labels: {AppearanceCheck.SHIPPED} (default), {AppearanceCheck.NONE}, "
        "or a directory made by `train appearance`",
    )
    parser.add_argument("--mesh-model", metavar="PATH", help="a mesh model directory (default: the shipped model)")
    for_mesh = f"for --method {WholeHeartMethod.MESH}"
    _add_choice_argument(parser, "--shape-prior", ShapePriorType, f"{for_mesh} (default: {ShapePriorType.VIBRATION})")
    _add_choice_argument(parser, "--detector", MeshDetectorType, f"{for_mesh} (default: {MeshDetectorType.BOOSTED})")


def get_whole_heart_values(arguments: Namespace) -> dict[str, Any]:
    """Return the model, the method and the stages as keywords of `WholeHeartOptions.parse`."""
    return {keyword: getattr(arguments, keyword) for keyword in ("model", "method", *WHOLE_HEART_STAGE_KEYWORDS)}


def add_wall_thickness_argument(parser: ArgumentContainer) -> None:
    """Add `--wall-thickness`."""
    description = "also measure a whole heart's LV wall, with the short-axis model, which is for non-commercial use"
    parser.add_argument("--wall-thickness", action="store_true", help=description)


def _add_choice_argument(parser: ArgumentContainer, flag: str, choices: Iterable[str], description: str) -> None:
    # As plain strings, because argparse in Python 3.12 prints the `repr` of each choice.
    parser.add_argument(flag, choices=[str(choice) for choice in choices], help=description)

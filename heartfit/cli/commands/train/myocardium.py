"""`heartfit train myocardium`"""

from argparse import Namespace
from pathlib import Path

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_jobs_argument,
    add_model_argument,
    add_short_axis_case_arguments,
    parse_nonnegative_float,
    parse_positive_int,
)
from heartfit.cli.commands.train.common import (
    add_cache_argument,
    add_manifest_arguments,
    build_manifest,
    check_torch_installed,
    open_cache_directory,
)
from heartfit.cli.console import print_progress
from heartfit.errors import InputError
from heartfit.io.atomic import create_directory_atomically


def register_commands(subparsers: Subparsers) -> None:
    """Add `train myocardium`."""
    parser = add_command(subparsers, "myocardium", _run_command, "a short-axis model")
    add_short_axis_case_arguments(parser)
    add_manifest_arguments(parser)
    add_jobs_argument(parser)
    parser.add_argument(
        "--networks",
        dest="network_step_factor",
        type=parse_nonnegative_float,
        nargs="?",
        const=1.0,
        default=0.0,
        metavar="LENGTH",
        help="also train the networks (needs PyTorch), for LENGTH times the default step count",
    )
    parser.add_argument(
        "--whole-hearts",
        dest="whole_heart_directory",
        type=Path,
        metavar="DIR",
        help="3D MRI in HVSMR's layout, for the networks",
    )
    add_cache_argument(parser, "keep fits, features and networks for another run")
    parser.add_argument(
        "--fine-tune",
        dest="fine_tuning_step_count",
        type=parse_positive_int,
        metavar="STEPS",
        help="only continue the training of a model's slice network (needs PyTorch), for STEPS steps",
    )
    add_model_argument(parser, "the model to fine-tune")
    parser.add_argument(
        "--partial-labels",
        dest="partial_label_directory",
        type=Path,
        metavar="DIR",
        help="stacks in which only the LV (1) and optionally its wall (5) is labeled, for fine-tuning",
    )


def _run_command(arguments: Namespace) -> None:
    if arguments.fine_tuning_step_count:
        if arguments.network_step_factor:
            raise InputError("--networks trains a new model, and --fine-tune an existing one. Run them in turn.")
        _fine_tune_model(arguments)
    elif arguments.model or arguments.partial_label_directory:
        raise InputError("--model and --partial-labels are for fine-tuning only. Add --fine-tune, or omit them.")
    else:
        _train_model(arguments)


def _fine_tune_model(arguments: Namespace) -> None:
    check_torch_installed()
    from heartfit.io.models import write_model
    from heartfit.myocardium.model import MODEL_KIND, MedialModel
    from heartfit.training.myocardium.cases import find_cases
    from heartfit.training.myocardium.fine_tuning import FineTuningData, fine_tune_model
    from heartfit.training.myocardium.slices import find_whole_heart_pairs

    partial_directory = arguments.partial_label_directory
    data = FineTuningData(
        cases=find_cases(arguments.case_directory, arguments.mapping, arguments.only, arguments.skip),
        partial_cases=find_cases(partial_directory, skip=arguments.skip) if partial_directory else (),
        whole_heart_pairs=find_whole_heart_pairs(arguments.whole_heart_directory, arguments.skip),
    )
    base_model = MedialModel.load(arguments.model)
    base = base_model.identity
    case_count = len(data.cases) + len(data.partial_cases)
    manifest = build_manifest(arguments, case_count) | {"derived_from": {"name": base.name, "sha256": base.sha256}}
    if arguments.license != base.license:
        manifest["licence"] = f"{arguments.license}; derived from {base.name} ({base.license})"
    with create_directory_atomically(arguments.output_directory) as staging_directory:
        arrays = fine_tune_model(base_model, data, arguments.fine_tuning_step_count, print_progress)
        write_model(MODEL_KIND, staging_directory, arrays, manifest)
    print(f"Fine-tuned on {case_count} cases.")


def _train_model(arguments: Namespace) -> None:
    from heartfit.io.models import write_model
    from heartfit.myocardium.model import MODEL_KIND
    from heartfit.training.myocardium.cases import find_cases
    from heartfit.training.myocardium.train import MyocardiumTrainingConfig, train_myocardium

    cases = find_cases(arguments.case_directory, arguments.mapping, arguments.only, arguments.skip)
    with (
        create_directory_atomically(arguments.output_directory) as staging_directory,
        open_cache_directory(arguments.cache_directory) as cache_directory,
    ):
        config = MyocardiumTrainingConfig(
            cache_directory=cache_directory,
            progress=print_progress,
            process_count=arguments.process_count,
            network_step_factor=arguments.network_step_factor,
            whole_heart_directory=arguments.whole_heart_directory,
        )
        arrays = train_myocardium(cases, config)
        write_model(MODEL_KIND, staging_directory, arrays, build_manifest(arguments, len(cases)))
    print(f"Trained on {len(cases)} cases.")

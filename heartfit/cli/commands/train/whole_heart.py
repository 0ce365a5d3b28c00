"""`heartfit train whole-heart` and `heartfit train whole-heart-network`"""

from argparse import Namespace

from heartfit.cli.arguments import (
    Subparsers,
    add_command,
    add_model_argument,
    add_whole_heart_case_arguments,
    build_case_selection,
    parse_positive_int,
)
from heartfit.cli.commands.train.common import add_manifest_arguments, build_manifest, check_torch_installed
from heartfit.cli.console import print_progress
from heartfit.io.atomic import create_directory_atomically
from heartfit.options import CaseSelection

DEFAULT_STEP_COUNT = 400


def register_commands(subparsers: Subparsers) -> None:
    """Add `train whole-heart` and `train whole-heart-network`."""
    atlas = add_command(subparsers, "whole-heart", _train_atlas, "a mean atlas with its displacement fields")
    add_whole_heart_case_arguments(atlas)
    add_manifest_arguments(atlas)

    summary = "fine-tune the 3D network (needs PyTorch)"
    network = add_command(subparsers, "whole-heart-network", _fine_tune_network, summary)
    add_whole_heart_case_arguments(network)
    add_manifest_arguments(network)
    add_model_argument(network, "the model to start from")
    network.add_argument(
        "--steps",
        dest="step_count",
        type=parse_positive_int,
        default=DEFAULT_STEP_COUNT,
        metavar="N",
        help="the number of training steps (default: %(default)s)",
    )


def _train_atlas(arguments: Namespace) -> None:
    from heartfit.io.datasets.labeled_cases import find_labeled_cases
    from heartfit.io.models import write_model
    from heartfit.training.whole_heart.atlas.mean_atlas import train_atlas
    from heartfit.whole_heart.atlas.cases import get_common_modality, load_case
    from heartfit.whole_heart.atlas.model import WHOLE_HEART_MODEL_KIND, get_dataset_notes, serialize_atlas_model

    selection = build_case_selection(arguments)
    with create_directory_atomically(arguments.output_directory) as staging_directory:
        cases = [load_case(case) for case in find_labeled_cases(arguments.case_directory, selection)]
        modality = get_common_modality(cases)
        notes = get_dataset_notes(arguments.case_directory, selection)
        arrays = serialize_atlas_model(train_atlas(cases, print_progress), modality, notes)
        write_model(WHOLE_HEART_MODEL_KIND, staging_directory, arrays, build_manifest(arguments, len(cases)))
    image_count = sum(case.image is not None for case in cases)
    print(f"Trained on {len(cases)} cases, {image_count} of them with an image.")


def _fine_tune_network(arguments: Namespace) -> None:
    check_torch_installed()
    from heartfit.io.datasets.labeled_cases import find_labeled_cases
    from heartfit.io.models import write_model
    from heartfit.training.whole_heart.network.fine_tuning import fine_tune_network
    from heartfit.whole_heart.atlas.cases import get_common_modality, load_case
    from heartfit.whole_heart.atlas.model import (
        WHOLE_HEART_MODEL_KIND,
        load_atlas_model,
        load_shipped_atlas_model,
        serialize_atlas_model,
    )

    with create_directory_atomically(arguments.output_directory) as staging_directory:
        selected_cases = find_labeled_cases(arguments.case_directory, build_case_selection(arguments))
        cases = [case for case in selected_cases if case.image_path]
        if arguments.model:
            base_model = load_atlas_model(arguments.model, CaseSelection())
        else:
            base_model = load_shipped_atlas_model(get_common_modality([load_case(cases[0])]))
        model = fine_tune_network(base_model, cases, arguments.step_count, print_progress)
        arrays = serialize_atlas_model(
            model.atlases[0], model.modality, model.notes, model.network, model.coarse_network
        )
        manifest = build_manifest(arguments, len(cases))
        base = base_model.identity
        manifest["licence"] = f"{arguments.license}; derived from {base.name} ({base.license})"
        write_model(WHOLE_HEART_MODEL_KIND, staging_directory, arrays, manifest)
    print(f"Fine-tuned on {len(cases)} cases.")

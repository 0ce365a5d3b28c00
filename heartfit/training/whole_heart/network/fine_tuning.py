"""Fine-tunes a whole-heart network on a user's labeled cases."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from heartfit.errors import InputError, ModelError, NoHeartError
from heartfit.image.modality import restore_hounsfield_units
from heartfit.image.volume import Volume
from heartfit.io.datasets.hvsmr import HVSMR_MAPPING
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.io.images import read_scan
from heartfit.options import ProgressCallback
from heartfit.parallel import map_in_threads
from heartfit.structures import CHAMBERS
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles
from heartfit.training.whole_heart.model_labeling import fit_atlas_to_scan
from heartfit.training.whole_heart.network.examples import NetworkExample, create_labeled_example
from heartfit.training.whole_heart.network.train import FINE_TUNING_SCHEDULE, train_labeling_network
from heartfit.whole_heart.atlas.cases import load_case
from heartfit.whole_heart.atlas.model import WholeHeartModel
from heartfit.whole_heart.atlas.propagation import AtlasRegistration
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS
from heartfit.whole_heart.localization.cropping import extract_frame_volume
from heartfit.whole_heart.settings import DEFAULT_SETTINGS

logger = logging.getLogger(__name__)

# Labels with fewer chambers cannot replace the prediction of an atlas that fails to register.
MIN_CHAMBER_COUNT = 3


def fine_tune_network(
    model: WholeHeartModel, cases: Sequence[LabeledCase], step_count: int, progress: ProgressCallback
) -> WholeHeartModel:
    """Return `model` with its network trained for `step_count` more steps. Cases without an image are skipped."""
    if not model.network:
        raise ModelError("The model has no network to fine-tune. Omit `model` to start from the shipped one.")
    progress("Fitting the atlas to the cases")
    examples = map_in_threads(partial(_create_example, model), [case for case in cases if case.image_path])
    schedule = replace(FINE_TUNING_SCHEDULE, step_count=step_count)
    return replace(model, network=train_labeling_network([(examples, 1.0)], schedule, progress, model.network))


def _create_example(model: WholeHeartModel, case: LabeledCase) -> NetworkExample:
    loaded_case = load_case(case)
    if loaded_case.modality != model.modality:
        raise InputError(
            f"Case {case.name} has modality '{loaded_case.modality}', but the model has '{model.modality}'. "
            "Train CT and MRI separately."
        )
    if not LABEL_TO_CLASS[loaded_case.labels.values].any():
        raise InputError(f"Case {case.name} has none of HeartFit's label values. Define its values with `mapping`.")
    scan = extract_frame_volume(restore_hounsfield_units(read_scan(str(case.image_path))), 0)
    labels = close_ventricles(loaded_case.labels) if case.mapping == HVSMR_MAPPING else loaded_case.labels
    registration = _register_atlas(model, scan)
    if registration is None:
        chamber_count = sum((labels.values == chamber.label).any() for chamber in CHAMBERS)
        if chamber_count < MIN_CHAMBER_COUNT:
            raise NoHeartError(
                f"No heart was found in case {case.name}, and its labels have {chamber_count} chambers, where "
                f"{MIN_CHAMBER_COUNT} are needed to locate it. Exclude the case with `skip`."
            )
        logger.info("The atlas does not fit case %s; simulating its prediction from the labels", case.name)
    return create_labeled_example(scan, labels, model.modality, registration)


def _register_atlas(model: WholeHeartModel, scan: Volume) -> AtlasRegistration | None:
    """Return None if no heart is found, or if the similarity is too low."""
    try:
        _, registration = fit_atlas_to_scan(model.atlases[0], model.modality, scan)
    except NoHeartError:
        return None
    return registration if registration.similarity >= DEFAULT_SETTINGS.min_similarity[model.modality] else None

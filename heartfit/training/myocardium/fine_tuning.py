"""Continues the training of a model's labeler, with partial labels and synthetic thick walls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel

from heartfit.errors import InvalidOptionError
from heartfit.io.datasets.labeled_cases import LabeledCase, read_labeled_scan
from heartfit.learning.unet import Weights
from heartfit.myocardium.fitting.postprocessing import RV_CLASS
from heartfit.myocardium.methods.normalization import HEART_WINDOW
from heartfit.myocardium.model import LABELER_NAME, MedialModel, serialize_network
from heartfit.options import ProgressCallback
from heartfit.training.myocardium.cases import load_case, prefix_errors_with_case_name
from heartfit.training.myocardium.network import NETWORK_CONFIGS, compute_batch_loss
from heartfit.training.myocardium.partial_labels import extract_partially_labeled_slices
from heartfit.training.myocardium.slices import (
    END_SLICE_WEIGHT,
    LabeledSlice,
    extract_short_axis_slices,
    extract_whole_heart_slices,
)
from heartfit.training.myocardium.thick_walls import synthesize_thick_walls
from heartfit.training.optimization import TrainingSchedule, build_optimizers, run_training_loop
from heartfit.training.unet import UNet

WARMUP_STEP_COUNT = 128
LEARNING_RATE = 6e-4
# The result is a mean of the weights in which step n counts as n to this power, so the rate needs no decay.
AVERAGING_EXPONENT = 2
SEED = 1
# The probability of drawing a slice from each source, relative to the labeled cases.
THICK_WALL_WEIGHT = 0.17
PARTIAL_LABEL_WEIGHT = 0.18
WHOLE_HEART_WEIGHT = 0.1


@dataclass(frozen=True)
class FineTuningData:
    """The sources of the training slices.

    Attributes:
        cases: Fully labeled stacks, which are also the source of the thick walls.
        partial_cases: Stacks in which only the LV cavity, and optionally its wall, is labeled.
        whole_heart_pairs: The image and label paths of 3D scans, with HVSMR's label values.
    """

    cases: Sequence[LabeledCase]
    partial_cases: Sequence[LabeledCase] = ()
    whole_heart_pairs: Sequence[tuple[Path, Path]] = ()


def fine_tune_model(
    model: MedialModel, data: FineTuningData, step_count: int, progress: ProgressCallback
) -> dict[str, np.ndarray]:
    """Return the arrays of `model` by stored key, with its labeler trained for `step_count` more steps."""
    if not model.has_networks:
        message = f"The model '{model.identity.name}' has no networks to fine-tune. Choose another `model`."
        raise InvalidOptionError(message, "model")
    labeler = fine_tune_labeler(model.labeler, collect_fine_tuning_slices(model, data), step_count, progress)
    return {**model.arrays, **serialize_network(LABELER_NAME, labeler)}


def collect_fine_tuning_slices(model: MedialModel, data: FineTuningData) -> list[LabeledSlice]:
    """Return the weighted slices of all sources. `model` completes the partial labels."""
    labeled_slices = []
    for case in data.cases:
        stack = extract_short_axis_slices(load_case(case), HEART_WINDOW, split_wall=False)
        # With the weight of the slices without the RV, so that the decision between them is not biased.
        rv_base = next(index for index, labeled_slice in enumerate(stack) if RV_CLASS in labeled_slice.classes)
        stack[rv_base] = replace(stack[rv_base], weight=END_SLICE_WEIGHT)
        labeled_slices += stack
    partial_slices = []
    for partial_case in data.partial_cases:
        scan, labels = read_labeled_scan(partial_case)
        with prefix_errors_with_case_name(partial_case):
            partial_slices += extract_partially_labeled_slices(scan, labels, model)
    whole_heart_slices = [item for pair in data.whole_heart_pairs for item in extract_whole_heart_slices(*pair)]
    return [
        *_scale_weights(labeled_slices, 1.0),
        *_scale_weights(synthesize_thick_walls(labeled_slices, np.random.default_rng(SEED)), THICK_WALL_WEIGHT),
        *_scale_weights(partial_slices, PARTIAL_LABEL_WEIGHT),
        *_scale_weights(whole_heart_slices, WHOLE_HEART_WEIGHT),
    ]


def fine_tune_labeler(
    weights: Weights, slices: Sequence[LabeledSlice], step_count: int, progress: ProgressCallback
) -> dict[str, np.ndarray]:
    """Train the labeler from `weights` at a constant rate, and return the running mean of its weights."""
    network = UNet.from_weights(weights)
    averaged_network = AveragedModel(network, avg_fn=_update_running_mean)
    optimizers = build_optimizers(network)
    optimizers[-1].register_step_post_hook(lambda *_: averaged_network.update_parameters(network))
    schedule = TrainingSchedule(
        step_count, LEARNING_RATE, warmup_fraction=WARMUP_STEP_COUNT / step_count, final_rate_fraction=1.0
    )
    rng = np.random.default_rng(SEED)
    compute_loss = partial(compute_batch_loss, network, slices, NETWORK_CONFIGS[LABELER_NAME], rng)
    run_training_loop(compute_loss, optimizers, schedule, progress)
    network.load_state_dict(averaged_network.module.state_dict())
    return network.export_weights()


def _scale_weights(slices: Sequence[LabeledSlice], total_weight: float) -> list[LabeledSlice]:
    current_total = sum(labeled_slice.weight for labeled_slice in slices)
    return [replace(item, weight=item.weight * total_weight / current_total) for item in slices]


def _update_running_mean(mean: torch.Tensor, value: torch.Tensor, count: torch.Tensor | int) -> torch.Tensor:
    return mean.lerp(value, (AVERAGING_EXPONENT + 1) / (int(count) + AVERAGING_EXPONENT + 1))

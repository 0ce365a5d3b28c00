"""Trains the two networks of a short-axis model: the locator finds the heart, and the labeler segments it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from heartfit.geometry.heart_coordinates import SamplingGrid2D
from heartfit.myocardium.methods.normalization import CHEST_WINDOW, HEART_WINDOW
from heartfit.myocardium.model import LABELER_NAME, LOCATOR_NAME
from heartfit.options import ProgressCallback
from heartfit.training.myocardium.augmentation import SliceAugmentationConfig, sample_batch
from heartfit.training.myocardium.cases import LoadedCase
from heartfit.training.myocardium.slices import LabeledSlice, extract_short_axis_slices, extract_whole_heart_slices
from heartfit.training.optimization import TrainingSchedule, run_training_loop
from heartfit.training.unet import UNet, split_tensor_into_blocks

# The class fractions of a pixel sum to 1, up to rounding.
MAX_FRACTION_TOTAL = 1.001


@dataclass(frozen=True)
class NetworkTrainingConfig:
    """The architecture and training of one network. `widths` are the channel counts of the U-Net's levels."""

    widths: tuple[int, ...]
    class_count: int
    step_count: int
    augmentation: SliceAugmentationConfig
    batch_size: int = 8
    seed: int = 0


NETWORK_CONFIGS = {
    LABELER_NAME: NetworkTrainingConfig(
        widths=(32, 64, 96, 128),
        class_count=4,
        step_count=22_000,
        augmentation=SliceAugmentationConfig(
            SamplingGrid2D(shape=(112, 128), pixel_mm=1.25, center_mm=(15.0, 0.0)),
            rotation_degrees=15,
            translation_mm=7,
            mirror_probability=0.2,
        ),
    ),
    LOCATOR_NAME: NetworkTrainingConfig(
        widths=(16, 32, 48, 64),
        class_count=5,
        step_count=8_000,
        augmentation=SliceAugmentationConfig(
            SamplingGrid2D(shape=(80, 80), pixel_mm=2.5),
            rotation_degrees=720,
            translation_mm=35,
            mirror_probability=0.5,
            scale=0.18,
            gain=0.25,
        ),
    ),
}


def train_named_network(
    name: str,
    cases: Sequence[LoadedCase],
    whole_heart_pairs: Sequence[tuple[Path, Path]],
    step_factor: float,
    progress: ProgressCallback,
) -> dict[str, np.ndarray]:
    """Train one of the two networks, and return its weights.

    Args:
        name: A key of `NETWORK_CONFIGS`.
        cases: Labeled short-axis stacks.
        whole_heart_pairs: The image and label paths of additional 3D scans, with HVSMR's label values.
        step_factor: Multiplies the configured number of steps.
        progress: Receives the loss at intervals.
    """
    is_locator = name == LOCATOR_NAME
    normalization_window = CHEST_WINDOW if is_locator else HEART_WINDOW
    slices = []
    for case in cases:
        slices += extract_short_axis_slices(case, normalization_window, split_wall=is_locator)
    for image_path, labels_path in whole_heart_pairs:
        slices += extract_whole_heart_slices(image_path, labels_path)
    config = NETWORK_CONFIGS[name]
    step_count = max(2, round(config.step_count * step_factor))
    return train_network(slices, replace(config, step_count=step_count), progress)


def train_network(
    slices: Sequence[LabeledSlice], config: NetworkTrainingConfig, progress: ProgressCallback
) -> dict[str, np.ndarray]:
    """Train a 2D U-Net on augmented `slices`, and return its weights."""
    torch.manual_seed(config.seed)
    rng = np.random.default_rng(config.seed)
    network = UNet(config.widths, config.class_count)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    compute_loss = partial(compute_batch_loss, network, slices, config, rng)
    run_training_loop(compute_loss, [optimizer], TrainingSchedule(config.step_count), progress)
    return network.export_weights()


def compute_batch_loss(
    network: UNet, slices: Sequence[LabeledSlice], config: NetworkTrainingConfig, rng: np.random.Generator
) -> torch.Tensor:
    """Draw and augment a batch of `slices`, and return the network's scalar loss on it."""
    images, targets = sample_batch(slices, config.batch_size, config.class_count, config.augmentation, rng)
    # With the classes before the pixels in memory, the softmax is vectorized over the pixels.
    logits = network(images[:, 0]).movedim(-2, 1).contiguous()
    return compute_segmentation_loss(logits, split_tensor_into_blocks(targets, 2))


def compute_segmentation_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the cross entropy plus the batch's soft Dice loss.

    Args:
        logits: (batch, classes, *blocks, pixels_per_block).
        targets: Class fractions of the same shape. A pixel whose fractions sum to 0 is ignored. If they sum to more
            than 1, they are a set of allowed classes, and only the probability outside that set is penalized.
    """
    log_probabilities = functional.log_softmax(logits, dim=1)
    probabilities = log_probabilities.exp()
    totals = targets.sum(dim=1, keepdim=True)
    is_set = totals > MAX_FRACTION_TOTAL
    pixel_weights = totals * ~is_set
    fractions = targets * ~is_set
    set_log_probabilities = ((probabilities * targets).sum(dim=1, keepdim=True) + 1e-6).log()
    log_likelihood = (fractions * log_probabilities).sum() + (set_log_probabilities * is_set).sum()
    cross_entropy = -log_likelihood / (pixel_weights.sum() + is_set.sum())
    prediction = (probabilities * pixel_weights)[:, 1:]
    reference = fractions[:, 1:]
    pixel_axes = (0, 2, 3, 4)
    intersections = (prediction * reference).sum(dim=pixel_axes)
    dice = (2 * intersections + 1) / ((prediction**2 + reference**2).sum(dim=pixel_axes) + 1)
    return 2 * cross_entropy + 1 - dice.mean()

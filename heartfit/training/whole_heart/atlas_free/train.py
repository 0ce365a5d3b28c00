"""Trains the network of `heartfit.whole_heart.atlas_free.prediction`."""

from collections.abc import Sequence

import numpy as np
import torch

from heartfit.options import ProgressCallback
from heartfit.training.optimization import TrainingSchedule, build_optimizers, run_training_loop
from heartfit.training.unet import UNet, split_tensor_into_blocks
from heartfit.training.whole_heart.atlas_free.sampling import ExampleGroup, WindowConfig, WindowSampler
from heartfit.training.whole_heart.network.examples import CLASS_COUNT
from heartfit.training.whole_heart.network.train import compute_partial_label_loss
from heartfit.whole_heart.atlas_free.window import COARSE_VOXELS_PER_SIZE
from heartfit.whole_heart.labeling.network import scale_network_input

LEVEL_WIDTHS = (24, 48, 64, 96)
BATCH_SIZE = 3
SCHEDULE = TrainingSchedule(step_count=7700, warmup_fraction=0.02)
WINDOW_CONFIG = WindowConfig(
    shape=(48, 48, 48),
    voxels_per_size=COARSE_VOXELS_PER_SIZE,
    center_sigma=0.14,
    log_size_sigma=0.1,
    outlier_probability=0.2,
    empty_probability=0.03,
    rendering_probability=0.12,
)
STATISTICS_BATCH_COUNT = 40


def train_coarse_network(
    groups: Sequence[ExampleGroup], progress: ProgressCallback, schedule: TrainingSchedule = SCHEDULE
) -> dict[str, np.ndarray]:
    """Train from scratch, and return the weights for numpy inference."""
    torch.manual_seed(schedule.step_count)
    sampler = WindowSampler(groups, WINDOW_CONFIG, schedule.step_count)
    network = UNet(LEVEL_WIDTHS, CLASS_COUNT, dimension_count=3)

    def compute_batch_loss() -> torch.Tensor:
        images, allowed_classes = sampler.sample_batch(BATCH_SIZE)
        scores = network(torch.from_numpy(scale_network_input(images.numpy())))
        return compute_partial_label_loss(scores, split_tensor_into_blocks(allowed_classes, 3))

    run_training_loop(compute_batch_loss, build_optimizers(network), schedule, progress)
    # The running statistics of such small batches are noisy, so they are replaced by a longer average.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm3d):
            module.reset_running_stats()
            module.momentum = None
    with torch.no_grad():
        for _ in range(min(STATISTICS_BATCH_COUNT, schedule.step_count)):
            compute_batch_loss()
    return network.export_weights()

"""The training loop that all networks share, and the Muon optimizer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from heartfit.options import ProgressCallback
from heartfit.training.unet import UNet

PROGRESS_REPORT_COUNT = 50


@dataclass(frozen=True)
class TrainingSchedule:
    """A linear warmup of the learning rate, followed by a linear decay.

    Attributes:
        step_count: Number of optimizer steps.
        learning_rate: The rate at which the decay starts.
        weight_decay: Decoupled weight decay of every optimizer.
        warmup_fraction: Length of the warmup, as a fraction of `step_count`.
        final_rate_fraction: The rate at the end, as a fraction of `learning_rate`.
    """

    step_count: int
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    warmup_fraction: float = 0.03
    final_rate_fraction: float = 0.0

    def compute_rate_factor(self, step_index: int) -> float:
        """Return the multiplier of `learning_rate` at a step."""
        elapsed_fraction = (step_index + 0.5) / max(self.step_count, 1)
        warmup_factor = elapsed_fraction / self.warmup_fraction
        decay_factor = 1 - elapsed_fraction * (1 - self.final_rate_fraction)
        return min(warmup_factor, decay_factor)


def run_training_loop(
    compute_loss: Callable[[], torch.Tensor],
    optimizers: Sequence[torch.optim.Optimizer],
    schedule: TrainingSchedule,
    progress: ProgressCallback,
) -> list[float]:
    """Minimize a stochastic loss.

    Args:
        compute_loss: Draws a batch and returns its scalar loss.
        optimizers: Together they hold all parameters. `schedule` overrides their learning rate and weight decay.
        schedule: The number of steps and the learning rate of each.
        progress: Receives the recent mean loss, about `PROGRESS_REPORT_COUNT` times.

    Returns:
        The loss of each step.
    """
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group.update(lr=schedule.learning_rate, weight_decay=schedule.weight_decay)
    schedulers = [LambdaLR(optimizer, schedule.compute_rate_factor) for optimizer in optimizers]
    losses: list[float] = []
    reported_count = 0
    for step_index in range(schedule.step_count):
        loss = compute_loss()
        loss.backward()
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
        losses.append(loss.item())
        if len(losses) - reported_count >= schedule.step_count / PROGRESS_REPORT_COUNT:
            progress(f"Step {step_index + 1} of {schedule.step_count}: loss {np.mean(losses[reported_count:]):.4f}")
            reported_count = len(losses)
    return losses


def build_optimizers(network: UNet) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden layers' kernels, and AdamW for all other parameters."""
    kernels = [layer[0].weight for name, layer in network.layers.items() if name != "scores"]
    kernel_ids = {id(kernel) for kernel in kernels}
    other_parameters = [parameter for parameter in network.parameters() if id(parameter) not in kernel_ids]
    return [Muon(kernels), torch.optim.AdamW(other_parameters)]


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum (Jordan et al., 2024) for convolution kernels.

    `torch.optim.Muon` accepts only matrices and computes in bfloat16, which many processors emulate slowly.
    An update is scaled to the size of an Adam update, relative to the kernel's norm.
    `run_training_loop` sets the learning rate and the weight decay.
    """

    MOMENTUM = 0.9
    STEP_SIZE = 3.0

    def __init__(self, kernels: Iterable[nn.Parameter]) -> None:
        super().__init__(kernels, {})

    @torch.no_grad()
    def step(self) -> None:
        """Update every kernel from its gradient."""
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - self.MOMENTUM)
            direction = kernel.grad.lerp(momentum, self.MOMENTUM).flatten(1)
            eigenvalues, eigenvectors = torch.linalg.eigh(direction @ direction.T)
            inverse_singular_values = (eigenvalues.abs() + 1e-5 * eigenvalues[-1] + 1e-20).rsqrt()
            update = (eigenvectors * inverse_singular_values) @ eigenvectors.T @ direction
            update_scale = group["lr"] * self.STEP_SIZE * kernel.norm() / update.norm().clamp(1)
            kernel -= update.view(kernel.shape) * update_scale
            kernel *= 1 - group["lr"] * group["weight_decay"]

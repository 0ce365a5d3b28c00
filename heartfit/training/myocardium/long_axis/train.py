"""Trains the long-axis and the basal network on randomly warped examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from heartfit.myocardium.long_axis.labeling import BASAL_WEIGHTS_PREFIX, VIEW_WEIGHTS_PREFIX
from heartfit.myocardium.long_axis.window import (
    BASAL_CLASS_COUNT,
    BASAL_HEART_REGION,
    BASAL_WINDOW_SHAPE,
    CLASS_COUNT,
    HEART_REGION,
    LV_LENGTH_PIXELS,
    MITRAL_PIXEL,
    WINDOW_SHAPE,
    normalize_intensities,
)
from heartfit.options import ProgressCallback
from heartfit.structures import RV, TRUNK
from heartfit.training.myocardium.long_axis.examples import (
    MARGIN_PIXELS,
    PlaneExample,
    create_basal_example,
    create_example,
    generate_plane_noise,
)
from heartfit.training.myocardium.long_axis.hearts import SourceHeart
from heartfit.training.optimization import TrainingSchedule, build_optimizers, run_training_loop
from heartfit.training.unet import UNet, split_tensor_into_blocks

# The image, the allowed classes and the loss weights.
type TrainingWindow = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class NetworkConfig:
    """The size of a network and of its training."""

    level_widths: tuple[int, ...]
    class_count: int
    example_count: int
    batch_size: int
    step_count: int


VIEW_CONFIG = NetworkConfig((24, 40, 56, 72, 88), CLASS_COUNT, example_count=1800, batch_size=6, step_count=2400)
BASAL_CONFIG = NetworkConfig((16, 32, 48, 64), BASAL_CLASS_COUNT, example_count=2000, batch_size=10, step_count=2200)
OUTFLOW_LOSS_WEIGHT = 2.0
# Without a wide range the network learns the valve's row, and misses its systolic descent.
MAX_VALVE_OFFSET_PIXELS = 18.0
# Pixels within about this many rows of the mitral valve have a higher loss weight.
VALVE_BAND_PIXELS = 9.0


def train_networks(hearts: Sequence[SourceHeart], progress: ProgressCallback) -> dict[str, np.ndarray]:
    """Train both networks from scratch, and return the model's float16 arrays."""
    weights_by_prefix = {
        VIEW_WEIGHTS_PREFIX: train_view_network(hearts, progress),
        BASAL_WEIGHTS_PREFIX: train_basal_network(hearts, progress),
    }
    return {prefix + name: values for prefix, weights in weights_by_prefix.items() for name, values in weights.items()}


def train_view_network(hearts: Sequence[SourceHeart], progress: ProgressCallback) -> dict[str, np.ndarray]:
    """Train the network that labels long-axis views."""
    progress(f"Cutting {VIEW_CONFIG.example_count} long-axis planes from {len(hearts)} hearts")
    return _train_network(VIEW_CONFIG, partial(create_example, hearts), sample_window, progress)


def train_basal_network(hearts: Sequence[SourceHeart], progress: ProgressCallback) -> dict[str, np.ndarray]:
    """Train the network that labels basal short-axis slices, on the hearts that have a pulmonary trunk."""
    hearts = [heart for heart in hearts if TRUNK.label in heart.labels.values]
    progress(f"Cutting {BASAL_CONFIG.example_count} basal slices from {len(hearts)} hearts")
    return _train_network(BASAL_CONFIG, partial(create_basal_example, hearts), sample_basal_window, progress)


def _train_network(
    config: NetworkConfig,
    generate_example: Callable[[np.random.Generator], PlaneExample],
    augment_example: Callable[[PlaneExample, np.random.Generator], TrainingWindow],
    progress: ProgressCallback,
) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    examples = [generate_example(rng) for _ in range(config.example_count)]
    torch.manual_seed(0)
    rng = np.random.default_rng(1)
    network = UNet(config.level_widths, config.class_count)

    def compute_batch_loss() -> torch.Tensor:
        indices = rng.integers(len(examples), size=config.batch_size)
        windows = [augment_example(examples[index], rng) for index in indices]
        images, allowed_classes, weights = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*windows, strict=True))
        return _compute_loss(
            network(images), split_tensor_into_blocks(allowed_classes, 2), split_tensor_into_blocks(weights, 2)
        )

    run_training_loop(compute_batch_loss, build_optimizers(network), TrainingSchedule(config.step_count), progress)
    return {name: values.astype(np.float16) for name, values in network.export_weights().items()}


def sample_window(example: PlaneExample, rng: np.random.Generator) -> TrainingWindow:
    """Draw one augmented window of `WINDOW_SHAPE`."""
    offset = np.array([rng.uniform(-0.8, 1) * MAX_VALVE_OFFSET_PIXELS, rng.normal(0, 6)])
    angle = np.radians(rng.normal(0, 8))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = rotation * np.exp(rng.normal(0, 0.11) + rng.normal(0, 0.07, (2, 1)))
    pixels = np.indices(WINDOW_SHAPE) - (MITRAL_PIXEL + offset)[:, None, None]
    rows, columns = np.einsum("ij,j...->i...", matrix, pixels)
    # In systole the ventricles are shorter and the atria are longer.
    shortening = rng.uniform(-0.05, 0.27)
    ventricle_rows = np.clip(rows, 0, LV_LENGTH_PIXELS)
    rows = rows + shortening * ventricle_rows + rng.uniform(-0.2, 0.35) * np.clip(-rows, 0, 45)
    weights = 1 + 2 * np.exp(-((rows / VALVE_BAND_PIXELS) ** 2) / 2)
    # The right heart moves along the axis independently of the left.
    rows = rows + rng.normal(0, 4) * np.clip((columns - 15) / 35, 0, 1)
    warp = rng.uniform(0, 2) * np.array([generate_plane_noise(WINDOW_SHAPE, 20, rng) for _ in range(2)])
    coordinates = np.array([rows, columns]) + warp + (np.array(MITRAL_PIXEL) + MARGIN_PIXELS)[:, None, None]
    image, allowed_classes = _resample_example(example, coordinates, HEART_REGION, rng)
    return image, allowed_classes, weights.astype(np.float32)


def sample_basal_window(example: PlaneExample, rng: np.random.Generator) -> TrainingWindow:
    """Draw one augmented window of `BASAL_WINDOW_SHAPE`."""
    center = (np.array(BASAL_WINDOW_SHAPE)[:, None, None] - 1) / 2
    angle = np.radians(rng.normal(0, 15))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = rotation * np.exp(rng.normal(0.04, 0.13) + rng.normal(0, 0.07, (2, 1)))
    pixels = np.indices(BASAL_WINDOW_SHAPE) - center + rng.normal(0, 3.5, (2, 1, 1))
    warp = rng.uniform(0, 2.5) * np.array([generate_plane_noise(BASAL_WINDOW_SHAPE, 16, rng) for _ in range(2)])
    coordinates = np.einsum("ij,j...->i...", matrix, pixels) + warp + center + MARGIN_PIXELS
    image, allowed_classes = _resample_example(example, coordinates, BASAL_HEART_REGION, rng)
    is_outflow = allowed_classes & (1 << RV.label | 1 << TRUNK.label) > 0
    return image, allowed_classes, np.where(is_outflow, OUTFLOW_LOSS_WEIGHT, 1).astype(np.float32)


def _resample_example(
    example: PlaneExample, coordinates: np.ndarray, heart_region: tuple[slice, slice], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized image, with a random gamma, bias field, sharpness and noise, and the allowed classes."""
    image = ndimage.map_coordinates(example.image.astype(np.float32), coordinates, order=1, mode="nearest")
    allowed_classes = ndimage.map_coordinates(example.allowed_classes, coordinates, order=0, mode="nearest")
    image = np.maximum(image, 1e-3) ** np.exp(rng.normal(0.1, 0.28))
    image *= np.exp(rng.uniform(0, 0.25) * generate_plane_noise(image.shape, 45, rng))
    image += rng.uniform(-1, 0.8) * (ndimage.gaussian_filter(image, 1.0) - image)
    image += abs(rng.normal(0, 0.035)) * rng.standard_normal(image.shape, np.float32)
    return normalize_intensities(np.abs(image), heart_region).astype(np.float32), allowed_classes


def _compute_loss(scores: torch.Tensor, allowed_classes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return the weighted cross entropy of the sets of allowed classes."""
    class_indices = torch.arange(scores.shape[-2], dtype=torch.uint8)[:, None, None]
    # With the classes first, the softmax is vectorized over the pixels.
    probabilities = scores.flatten(0, -3).transpose(0, 1).contiguous().softmax(dim=0)
    is_allowed = allowed_classes.flatten(0, -2) >> class_indices & 1
    return -(weights.flatten(0, -2) * ((probabilities * is_allowed).sum(dim=0) + 1e-6).log()).mean()

"""Random geometric and intensity augmentation of labeled slices, so that a network generalizes to other scanners."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from heartfit.geometry.heart_coordinates import SamplingGrid2D
from heartfit.training.myocardium.slices import LabeledSlice


@dataclass(frozen=True)
class SliceAugmentationConfig:
    """Magnitudes are standard deviations. `scale`, `stretch`, `gamma`, `gain` and `bias_field` are natural logarithms.

    Attributes:
        window: The sampling grid of the augmented images.
        scale: Isotropic scaling.
        stretch: Additional scaling of each axis.
        warp_mm: A smooth random displacement field.
        bias_field: A smooth random gain.
        offset: Added to all intensities.
        degradation_probability: Of blurring and, independently, of adding noise.
        field_knot_count: The smooth fields have this many control points along each axis.
    """

    window: SamplingGrid2D
    rotation_degrees: float
    translation_mm: float
    mirror_probability: float
    scale: float = 0.13
    stretch: float = 0.05
    warp_mm: float = 2.5
    gamma: float = 0.25
    gain: float = 0.15
    bias_field: float = 0.2
    offset: float = 0.04
    blur_pixels: float = 0.9
    noise: float = 0.05
    degradation_probability: float = 0.25
    field_knot_count: int = 5


def sample_batch(
    slices: Sequence[LabeledSlice],
    batch_size: int,
    class_count: int,
    config: SliceAugmentationConfig,
    rng: np.random.Generator,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Draw slices in proportion to their weights, and augment them.

    Returns:
        (batch_size, 1, rows, columns) images, and (batch_size, class_count, rows, columns) class fractions. The
        fractions sum to 0 where the class is unknown, and to more than 1 where it is one of two.
    """
    weights = np.array([labeled_slice.weight for labeled_slice in slices])
    indices = rng.choice(len(slices), batch_size, p=weights / weights.sum())
    batch = torch.stack([_augment_slice(slices[index], class_count, config, rng) for index in indices])
    return batch[:, :1], batch[:, 1:]


def _augment_slice(
    labeled_slice: LabeledSlice, class_count: int, config: SliceAugmentationConfig, rng: np.random.Generator
) -> torch.Tensor:
    """Return (1 + class_count, rows, columns) channels: the image, followed by the class fractions."""
    # Three smooth fields: the displacements along x and y, and the bias field.
    knots = torch.from_numpy(rng.normal(size=(1, 3, config.field_knot_count, config.field_knot_count))).float()
    fields = functional.interpolate(knots, config.window.shape, mode="bicubic", align_corners=True)[0].numpy()

    angle = np.radians(rng.normal(0, config.rotation_degrees))
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    scales = np.exp(rng.normal(0, config.scale) + rng.normal(0, config.stretch, 2))
    if rng.random() < config.mirror_probability:
        scales[1] = -scales[1]
    points = config.window.compute_points() + config.warp_mm * rng.random() * np.moveaxis(fields[:2], 0, -1)
    points = (points * scales) @ rotation + rng.normal(0, config.translation_mm, 2)
    pixels = points @ labeled_slice.to_pixels[:2] + labeled_slice.to_pixels[2]
    # `grid_sample` takes (x, y) coordinates from -1 to 1.
    normalized_pixels = pixels / (np.array(labeled_slice.image.shape) - 1) * 2 - 1
    coordinates = torch.from_numpy(normalized_pixels[..., ::-1].astype(np.float32))

    class_indices = np.arange(class_count, dtype=np.uint8)[:, None, None]
    class_masks = labeled_slice.classes == class_indices
    if labeled_slice.alternative_classes is not None:
        class_masks |= labeled_slice.alternative_classes == class_indices
    channels = torch.from_numpy(np.concatenate([labeled_slice.image[None], class_masks]))
    augmented = functional.grid_sample(channels[None], coordinates[None], align_corners=True)[0]
    # Pixels outside the source image are background.
    augmented[1][coordinates.abs().amax(dim=-1) > 1] = 1
    augmented[0] = torch.from_numpy(_augment_intensity(augmented[0].numpy(), fields[2], config, rng))
    return augmented


def _augment_intensity(
    image: np.ndarray, bias_field: np.ndarray, config: SliceAugmentationConfig, rng: np.random.Generator
) -> np.ndarray:
    image = image ** np.exp(rng.normal(0, config.gamma))
    image = image * np.exp(rng.normal(0, config.gain) + config.bias_field * rng.random() * bias_field)
    if rng.random() < config.degradation_probability:
        image = ndimage.gaussian_filter(image, abs(rng.normal(0, config.blur_pixels)))
    if rng.random() < config.degradation_probability:
        noise_sigma = abs(rng.normal(0, config.noise))
        image = np.abs(image + rng.normal(0, noise_sigma, image.shape))
    return image + rng.normal(0, config.offset)

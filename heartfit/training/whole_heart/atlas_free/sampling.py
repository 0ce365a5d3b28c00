"""Draws augmented windows of real and synthetic scans.

Lengths are in heart sizes unless a name says otherwise. A sigma is a standard deviation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from heartfit.image.intensity import MAX_NORMALIZED_INTENSITY
from heartfit.options import Modality
from heartfit.training.whole_heart.atlas_free.examples import (
    EXPERT_VOXELS_PER_SIZE,
    MODEL_LABELED_VOXELS_PER_SIZE,
    ScanExample,
    ShapeExample,
)
from heartfit.training.whole_heart.network.examples import ALL_CLASS_BITS, BACKGROUND_BIT, CLASS_COUNT, LV_WALL_BIT
from heartfit.training.whole_heart.network.synthesis import BACKGROUND_TISSUE, MUSCLE_TISSUE, sample_tissue_intensities
from heartfit.whole_heart.atlas_free.window import OUTSIDE_INTENSITY, WINDOW_OFFSET

# The sigma of the triangle filter of `Volume.resample`, in its output voxels.
RESAMPLING_SIGMA_VOXELS = 0.41
MUSCLE_INTENSITY = {Modality.CT: 0.57, Modality.MRI: 0.45}


@dataclass(frozen=True, kw_only=True)
class WindowConfig:
    """The windows of a network, and the errors in the heart's pose that it must tolerate."""

    shape: tuple[int, int, int]
    voxels_per_size: float
    center_sigma: float
    log_size_sigma: float
    # Of a window with twice these sigmas, as the first guess of a pose may have, and of one without a heart.
    outlier_probability: float
    empty_probability: float
    # Of rendering a shape anew, which takes a CPU longer than a training step.
    rendering_probability: float


@dataclass(frozen=True, eq=False)
class ExampleGroup:
    """Examples that are drawn equally often.

    Attributes:
        modality: That of the scans, or the one that is synthesized from the shapes.
        weight: The group's relative number of windows.
        mirror_probability: Of exchanging left and right, as in situs inversus.
    """

    examples: Sequence[ScanExample] | Sequence[ShapeExample]
    modality: Modality
    weight: float
    mirror_probability: float


class WindowSampler:
    """Draws random windows from groups of examples."""

    def __init__(self, groups: Sequence[ExampleGroup], config: WindowConfig, seed: int) -> None:
        self.groups = groups
        self.config = config
        self.rng = np.random.default_rng(seed)
        self._antialiased_images: dict[int, torch.Tensor] = {}
        self._renderings: dict[tuple[int, Modality], tuple[int, torch.Tensor]] = {}
        self._relative_resolution = config.voxels_per_size / MODEL_LABELED_VOXELS_PER_SIZE
        axes = [(torch.arange(size) - size / 2) / config.voxels_per_size for size in config.shape]
        self._positions = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        scans = [example for group in groups for example in group.examples if isinstance(example, ScanExample)]
        self._backgrounds = {
            modality: [scan for scan in scans if scan.modality == modality and scan.background is not None]
            for modality in Modality
        }

    def sample_batch(self, batch_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return normalized intensities and the int16 bit masks of the allowed classes, both (batch, *shape)."""
        cumulative_weights = np.cumsum([group.weight for group in self.groups])
        # Stratified sampling of the groups stabilizes the batch statistics.
        strata = cumulative_weights[-1] * (np.arange(batch_size) + self.rng.random()) / batch_size
        windows = [self._sample_window(self.groups[index]) for index in np.searchsorted(cumulative_weights, strata)]
        images, allowed_classes = zip(*windows, strict=True)
        return torch.stack(images), torch.stack(allowed_classes)

    def _sample_window(self, group: ExampleGroup) -> tuple[torch.Tensor, torch.Tensor]:
        rng = self.rng
        example = group.examples[rng.integers(len(group.examples))]
        positions = self._sample_positions(group.mirror_probability)
        if isinstance(example, ShapeExample):
            image, allowed_classes = self._synthesize_scan(example, group.modality, positions)
        else:
            image, allowed_classes = self._sample_real_scan(example, positions)
        is_outside = allowed_classes == int(ALL_CLASS_BITS)
        if rng.random() < 0.35:
            # A field of view that is cropped to the heart, or cuts it.
            lower = _to_tensor(np.array([-1.1, -1.0, -0.85]) + rng.normal(-0.1, 0.25, 3))
            upper = _to_tensor(np.array([1.1, 1.3, 1.2]) + rng.normal(0.1, 0.3, 3))
            is_outside |= ((positions < lower) | (positions > upper)).any(dim=-1)
        image = self._augment_intensities(image, group.modality, positions)
        return image.masked_fill(is_outside, OUTSIDE_INTENSITY), allowed_classes.masked_fill(
            is_outside, int(ALL_CLASS_BITS)
        )

    def _sample_positions(self, mirror_probability: float) -> torch.Tensor:
        """Return (*shape, 3) randomly deformed positions relative to the heart's center."""
        rng, config = self.rng, self.config
        error_factor = 2 if rng.random() < config.outlier_probability else 1
        scales = np.exp(rng.normal(0, error_factor * config.log_size_sigma) + rng.normal(0, 0.08, 3))
        angles_degrees = rng.normal(0, rng.choice([9, 9, 20]), 3)
        matrix = Rotation.from_rotvec(angles_degrees, degrees=True).as_matrix() * scales
        if rng.random() < mirror_probability:
            matrix[:, 0] *= -1
        translation = WINDOW_OFFSET + rng.normal(0, error_factor * config.center_sigma, 3)
        displacements = self._generate_noise(config.shape, 0.6 * config.voxels_per_size, 3) * rng.uniform(0, 0.09)
        displacements += self._generate_noise(config.shape, 0.25 * config.voxels_per_size, 3) * rng.uniform(0, 0.025)
        positions = self._positions + displacements.movedim(0, -1)
        return (positions[..., None, :] * _to_tensor(matrix)).sum(dim=-1) + _to_tensor(translation)

    def _sample_real_scan(self, example: ScanExample, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        rng = self.rng
        grid = self._build_grid(positions, example.image.shape, example.center, example.voxels_per_size)
        image = _interpolate(self._get_antialiased(example.image, example.voxels_per_size)[None], grid)[0]
        allowed_classes = _sample_nearest(example.allowed_classes, grid, int(ALL_CLASS_BITS))
        is_outside = allowed_classes == int(ALL_CLASS_BITS)
        if rng.random() < 0.4:
            # Each blood pool gets its own contrast with muscle.
            is_unenhanced = example.modality == Modality.CT and rng.random() < 0.25
            class_gains = rng.normal(-0.1, 0.25, CLASS_COUNT).clip(-0.6, 0.4)
            if is_unenhanced:
                class_gains[:] = rng.uniform(-1, -0.5)
            is_blood_class = 1 << np.arange(CLASS_COUNT) & ~int(BACKGROUND_BIT | LV_WALL_BIT) != 0
            has_class = (np.arange(2**CLASS_COUNT)[:, None] >> np.arange(CLASS_COUNT) & 1) * is_blood_class
            mask_gains = has_class @ class_gains / has_class.sum(axis=1).clip(1)
            gains = _blur(_to_tensor(mask_gains)[allowed_classes.long()], self.config.voxels_per_size / 40)
            image = image + gains * (image - MUSCLE_INTENSITY[example.modality]).clamp(min=0)
        if example.background is None and rng.random() < 0.3:
            # The scan is cropped to the heart, which must not be a cue.
            image = torch.where(is_outside, self._sample_background(example.modality, positions), image)
            allowed_classes = allowed_classes.masked_fill(is_outside, int(BACKGROUND_BIT))
        return image, allowed_classes

    def _synthesize_scan(
        self, example: ShapeExample, modality: Modality, positions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rng = self.rng
        background = self._sample_background(modality, positions)
        if rng.random() < self.config.empty_probability:
            return background, torch.full_like(background, int(BACKGROUND_BIT), dtype=torch.int16)
        key = (id(example), modality)
        if key not in self._renderings or rng.random() < self.config.rendering_probability:
            anatomy_index = int(rng.integers(len(example.tissues)))
            tissues = torch.from_numpy(example.tissues[anatomy_index]).long()
            self._renderings[key] = anatomy_index, self._render_tissues(tissues, modality)
        anatomy_index, rendering = self._renderings[key]
        grid = self._build_grid(positions, rendering.shape[1:], example.center, EXPERT_VOXELS_PER_SIZE)
        heart, opacity = _interpolate(rendering, grid)
        noise = torch.randn_like(heart) * (rng.uniform(0.005, 0.04) * self._relative_resolution)
        allowed_classes = example.allowed_classes[anatomy_index]
        image = heart + opacity * noise + (1 - opacity) * background
        return image, _sample_nearest(allowed_classes, grid, int(BACKGROUND_BIT))

    def _render_tissues(self, tissues: torch.Tensor, modality: Modality) -> torch.Tensor:
        """Return (2, *shape): the heart's intensities multiplied by its opacity, and that opacity."""
        rng = self.rng
        means, sigmas = sample_tissue_intensities(modality, rng)
        if modality == Modality.CT and rng.random() < 0.2:
            means[1:MUSCLE_TISSUE] += (means[MUSCLE_TISSUE] - means[1:MUSCLE_TISSUE]) * rng.uniform(0.3, 1)
            sigmas[1:MUSCLE_TISSUE] = 0.02
        image = _to_tensor(means)[tissues]
        # Blur within the blood, since two pools that a valve joins have no edge between them.
        is_blood = tissues < MUSCLE_TISSUE
        blood_sums, blood_weights = _blur(torch.stack([image * is_blood, is_blood.float()]), 2.0)
        image = torch.where(is_blood, blood_sums / (blood_weights + 1e-4), image)
        image += _to_tensor(sigmas)[tissues] * self._generate_noise(tissues.shape, rng.uniform(3, 9))[0]
        opacity = (tissues != BACKGROUND_TISSUE).float()
        sigma_voxels = np.hypot(rng.uniform(0.5, 1.1), self._get_antialiasing_sigma(EXPERT_VOXELS_PER_SIZE))
        return _blur(torch.stack([image * opacity, opacity]), sigma_voxels).contiguous()

    def _sample_background(self, modality: Modality, positions: torch.Tensor) -> torch.Tensor:
        scan = self._backgrounds[modality][self.rng.integers(len(self._backgrounds[modality]))]
        assert scan.background is not None
        center = scan.center + self.rng.normal(0, 0.08 * scan.voxels_per_size, 3)
        scales = scan.voxels_per_size * self.rng.uniform(0.85, 1.2, 3) * [self.rng.choice([1, 1, 1, -1]), 1, 1]
        grid = self._build_grid(positions, scan.image.shape, center, scales)
        return _interpolate(self._get_antialiased(scan.background, scan.voxels_per_size)[None], grid, "reflection")[0]

    def _augment_intensities(self, image: torch.Tensor, modality: Modality, positions: torch.Tensor) -> torch.Tensor:
        """Apply a gamma, a gain and a bias field, and sometimes a signal void, blur, thick slices and noise."""
        rng, voxels_per_size = self.rng, self.config.voxels_per_size
        is_ct = modality == Modality.CT
        strength = 0.4 if is_ct else 1.0
        image = image.clamp(min=1e-3) ** float(np.exp(strength * rng.normal(0, 0.22)))
        log_bias_field = rng.uniform(0, 0.16) * self._generate_noise(image.shape, 0.7 * voxels_per_size)[0]
        image = image * torch.exp(strength * (log_bias_field + rng.normal(0, 0.12)))
        if not is_ct and rng.random() < 0.2:
            squared_distances = (positions - _to_tensor(WINDOW_OFFSET + rng.normal(0, 0.35, 3))).square().sum(-1)
            image = image * (1 - rng.uniform(0.4, 1) * torch.exp(-squared_distances / rng.uniform(0.06, 0.25) ** 2))
        if rng.random() < 0.25:
            image = _blur(image, rng.uniform(0.4, 1.0) * self._relative_resolution)
        if rng.random() < (0.4 if is_ct else 0.15):
            sigmas = np.zeros(3)
            sigmas[2 if is_ct else rng.integers(3)] = rng.uniform(0.6, 1.8) * self._relative_resolution
            image = _blur(image, sigmas)
        if rng.random() < 0.4:
            image = image + abs(rng.normal(0, 0.035)) * torch.randn_like(image)
        return image.clamp(0, MAX_NORMALIZED_INTENSITY)

    def _build_grid(
        self, positions: torch.Tensor, shape: Sequence[int], center: np.ndarray, voxels_per_size: float | np.ndarray
    ) -> torch.Tensor:
        """Convert positions to the coordinates of `grid_sample` in an array of `shape`."""
        sizes = np.array(shape)
        grid = positions * _to_tensor(2 * voxels_per_size / sizes) + _to_tensor((2 * center + 1) / sizes - 1)
        return grid.flip(-1)[None]

    def _generate_noise(self, shape: Sequence[int], knot_spacing_voxels: float, channel_count: int = 1) -> torch.Tensor:
        """Return (channel_count, *shape) smooth noise with a variance of about 1."""
        knot_shape = [int(size / knot_spacing_voxels) + 2 for size in shape]
        noise = torch.randn(channel_count, *knot_shape)
        for size, knot_count in zip(shape, knot_shape, strict=True):
            noise = torch.tensordot(noise, _build_noise_kernel(knot_count, size), dims=([1], [0]))
        return noise

    def _get_antialiasing_sigma(self, voxels_per_size: float) -> float:
        stride = voxels_per_size / self.config.voxels_per_size
        return RESAMPLING_SIGMA_VOXELS * float(np.sqrt(max(stride**2 - 1.6, 0)))

    def _get_antialiased(self, image: np.ndarray, voxels_per_size: float) -> torch.Tensor:
        if id(image) not in self._antialiased_images:
            self._antialiased_images[id(image)] = _blur(
                _to_tensor(image), self._get_antialiasing_sigma(voxels_per_size)
            )
        return self._antialiased_images[id(image)]


def _to_tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32))


def _interpolate(channels: torch.Tensor, grid: torch.Tensor, padding_mode: str = "border") -> torch.Tensor:
    return functional.grid_sample(channels[None], grid, padding_mode=padding_mode, align_corners=False)[0]


def _sample_nearest(class_bits: np.ndarray, grid: torch.Tensor, outside_bits: int) -> torch.Tensor:
    # No mask is 0, so that value marks the padding.
    sampled = functional.grid_sample(_to_tensor(class_bits)[None, None], grid, mode="nearest", align_corners=False)[
        0, 0
    ]
    return sampled.masked_fill(sampled == 0, outside_bits).to(torch.int16)


def _blur(values: torch.Tensor, sigmas_voxels: float | np.ndarray) -> torch.Tensor:
    """Apply a Gaussian filter to the last three axes."""
    for sigma in np.broadcast_to(sigmas_voxels, 3):
        kernel = _build_gaussian_kernel(values.shape[-3], round(float(sigma), 1))
        values = torch.tensordot(values, kernel, dims=([values.ndim - 3], [0]))
    return values


@cache
def _build_gaussian_kernel(size: int, sigma_voxels: float) -> torch.Tensor:
    indices = torch.arange(size)
    kernel = torch.exp(-0.5 * ((indices[:, None] - indices) / max(sigma_voxels, 0.01)) ** 2)
    # Denormal numbers are slow on a CPU.
    kernel = kernel.masked_fill(kernel < 1e-4, 0)
    return kernel / kernel.sum(dim=0)


@cache
def _build_noise_kernel(knot_count: int, size: int) -> torch.Tensor:
    offsets = torch.arange(knot_count)[:, None] - torch.linspace(0, knot_count - 1, size)
    kernel = torch.exp(-(offsets**2).clamp(max=16))
    return kernel / kernel.norm(dim=0)

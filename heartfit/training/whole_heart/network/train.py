"""Trains the network of `heartfit.whole_heart.labeling.network` on random augmented patches of examples."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from heartfit.image.filters import apply_gaussian_filter, apply_separable_filter, build_triangle_kernel
from heartfit.image.intensity import MAX_NORMALIZED_INTENSITY
from heartfit.image.interpolation import interpolate_linear_3xn, is_in_bounds_3xn, transform_points_3xn
from heartfit.learning.unet import BLOCK_SIZE, Weights
from heartfit.options import Modality, ProgressCallback
from heartfit.structures import LA, LV
from heartfit.training.optimization import TrainingSchedule, build_optimizers, run_training_loop
from heartfit.training.unet import UNet, split_tensor_into_blocks
from heartfit.training.whole_heart.network.examples import (
    ALL_CLASS_BITS,
    BACKGROUND_BIT,
    CLASS_COUNT,
    LA_BIT,
    Mixture,
    NetworkExample,
)
from heartfit.training.whole_heart.network.synthesis import generate_smooth_noise
from heartfit.whole_heart.atlas.model import STORED_STRIDE
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS, build_context_channels, scale_network_input
from heartfit.whole_heart.settings import WholeHeartSettings

LEVEL_WIDTHS = (32, 48, 64)
PATCH_SHAPE = (48, 48, 48)
BATCH_SIZE = 3
# The other patches are centered in the heart.
UNIFORM_CENTER_PROBABILITY = 0.08
CENTER_CANDIDATE_COUNT = 400
# The atrium's veins and appendage are thin, so omitting them would otherwise cost too little.
ATRIUM_LOSS_WEIGHT = 2.5
DICE_SMOOTHING_VOXELS = 300
INITIAL_SCHEDULE = TrainingSchedule(step_count=5500, final_rate_fraction=0.15)
# From this stage on, batch normalization is folded in, so a prediction no longer depends on the rest of its batch.
SETTLING_SCHEDULE = TrainingSchedule(step_count=2200, learning_rate=1.2e-3, final_rate_fraction=0.3)
FINE_TUNING_SCHEDULE = TrainingSchedule(step_count=600, learning_rate=6e-4, warmup_fraction=0.05)


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """The random changes of a patch. A sigma is a standard deviation, and `log` is the natural logarithm.

    Attributes:
        rotation_sigmas_degrees: One of these is drawn per patch.
        degradation_probability: Of blur and of thick slices. Doubled for noise, and for thick slices in CT.
        protrusion_removal_probability: Of removing the atrium's veins and appendage from the atlas's prediction.
    """

    rotation_sigmas_degrees: tuple[float, ...] = (11.0, 11.0, 16.0)
    mirror_probability: float = 0.05
    log_scale_sigma: float = 0.09
    log_stretch_sigma: float = 0.06
    max_warp_sigma_voxels: float = 1.8
    log_gamma_sigma: float = 0.2
    log_gain_sigma: float = 0.08
    max_log_bias_field_sigma: float = 0.1
    noise_sigma: float = 0.03
    degradation_probability: float = 0.2
    protrusion_removal_probability: float = 0.5
    max_slice_thickness_voxels: float = 3.0


DEFAULT_AUGMENTATION = AugmentationConfig()


def train_labeling_network(
    mixture: Mixture, schedule: TrainingSchedule, progress: ProgressCallback, initial_weights: Weights | None = None
) -> dict[str, np.ndarray]:
    """Train from scratch, or from `initial_weights`, and return the weights for numpy inference."""
    # The step count is the seed, so that no stage repeats the patches of the previous one.
    torch.manual_seed(schedule.step_count)
    rng = np.random.default_rng(schedule.step_count)
    if initial_weights:
        network = UNet.from_weights(initial_weights)
    else:
        # The context is the atlas's prediction of each structure, and the modality.
        network = UNet(LEVEL_WIDTHS, CLASS_COUNT, dimension_count=3, context_channel_count=CLASS_COUNT)
    groups = [examples for examples, _ in mixture if examples]
    cumulative_weights = np.cumsum([weight for examples, weight in mixture if examples])

    def compute_batch_loss() -> torch.Tensor:
        # Stratified sampling of the groups stabilizes the batch statistics of such a small batch.
        strata = cumulative_weights[-1] * (np.arange(BATCH_SIZE) + rng.random()) / BATCH_SIZE
        batch_groups = [groups[index] for index in np.searchsorted(cumulative_weights, strata)]
        examples = [group[rng.integers(len(group))] for group in batch_groups]
        patches = [sample_patch(example, DEFAULT_AUGMENTATION, rng) for example in examples]
        images, contexts, allowed_classes = (
            torch.from_numpy(np.stack(arrays)) for arrays in zip(*patches, strict=True)
        )
        return compute_partial_label_loss(network(images, contexts), split_tensor_into_blocks(allowed_classes, 3))

    run_training_loop(compute_batch_loss, build_optimizers(network), schedule, progress)
    return network.export_weights()


def sample_patch(
    example: NetworkExample, config: AugmentationConfig, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw one augmented patch.

    Returns:
        The float32 image of `PATCH_SHAPE`, the context channels of its blocks, and the int16 bit masks of the
        allowed classes, of `PATCH_SHAPE`.
    """
    points = _sample_patch_points(example, config, rng)
    # Interpolate only within the patch's bounding box.
    lower = np.clip(points.min(axis=(1, 2, 3)), 0, np.array(example.image.shape) - 2).astype(int)
    upper = np.maximum(points.max(axis=(1, 2, 3)).astype(int) + 2, lower + 2)
    box = tuple(map(slice, lower, upper))
    image = interpolate_linear_3xn(example.image[box], points - lower.astype(np.float32).reshape(3, 1, 1, 1))
    is_covered = is_in_bounds_3xn(example.image.shape, points)
    allowed_classes = np.where(is_covered, _sample_nearest(example.allowed_classes, points), ALL_CLASS_BITS)
    atlas_classes = _sample_atlas_classes(example, points, config, rng)
    image = _augment_intensities(image, example.modality, config, rng)
    return (
        scale_network_input(image).astype(np.float32),
        build_context_channels([atlas_classes], example.modality),
        allowed_classes.astype(np.int16),
    )


def _sample_patch_points(example: NetworkExample, config: AugmentationConfig, rng: np.random.Generator) -> np.ndarray:
    """Return the (3, *PATCH_SHAPE) voxel coordinates of a randomly deformed patch in the example."""
    stride = WholeHeartSettings.fusion_stride / STORED_STRIDE
    scales = stride * np.exp(rng.normal(0, config.log_scale_sigma) + rng.normal(0, config.log_stretch_sigma, 3))
    if rng.random() < config.mirror_probability:
        scales[0] *= -1
    angles_degrees = rng.normal(0, rng.choice(config.rotation_sigmas_degrees), 3)
    matrix = Rotation.from_rotvec(angles_degrees, degrees=True).as_matrix() * scales
    displacements = config.max_warp_sigma_voxels * rng.random() * generate_smooth_noise(PATCH_SHAPE, 20, rng, 3)
    translation = _sample_patch_center(example, rng) - matrix @ np.array(PATCH_SHAPE) / 2
    return transform_points_3xn(matrix, translation, np.indices(PATCH_SHAPE, np.float32) + displacements)


def _sample_patch_center(example: NetworkExample, rng: np.random.Generator) -> np.ndarray:
    """Return a voxel index: usually in the heart, preferably with a single allowed class."""
    candidate_count = 1 if rng.random() < UNIFORM_CENTER_PROBABILITY else CENTER_CANDIDATE_COUNT
    candidates = rng.integers(example.image.shape, size=(candidate_count, 3))
    class_bits = example.allowed_classes[tuple(candidates.T)]
    has_single_class = (class_bits & (class_bits - 1)) == 0
    scores = np.where(has_single_class, 1.3, 1.0)
    scores[(class_bits == BACKGROUND_BIT) | (class_bits == ALL_CLASS_BITS)] = 0
    return candidates[np.argmax(scores + rng.random(candidate_count))]


def _sample_atlas_classes(
    example: NetworkExample, points: np.ndarray, config: AugmentationConfig, rng: np.random.Generator
) -> np.ndarray:
    """Return the atlas's prediction at the center of each block, with a random registration error."""
    first_voxels = points[:, ::BLOCK_SIZE, ::BLOCK_SIZE, ::BLOCK_SIZE]
    last_voxels = points[:, 1::BLOCK_SIZE, 1::BLOCK_SIZE, 1::BLOCK_SIZE]
    centers = (first_voxels + last_voxels) / 2
    shape = centers.shape[1:]
    errors = 0.8 * generate_smooth_noise(shape, 7, rng, 3) + 0.6 * generate_smooth_noise(shape, 3.5, rng, 3)
    classes = _sample_nearest(example.atlas_classes, centers + example.max_atlas_error_voxels * rng.random() * errors)
    if rng.random() < config.protrusion_removal_probability:
        # An atlas does not predict where this patient's veins and appendage are.
        atrium = classes == LABEL_TO_CLASS[LA.label]
        left_heart_fractions = apply_gaussian_filter(atrium | (classes == LABEL_TO_CLASS[LV.label]), 2.0)
        classes[atrium & (left_heart_fractions < rng.uniform(0.3, 0.55))] = 0
    return classes


def _sample_nearest(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    return values.take(np.ravel_multi_index(tuple(np.rint(points).astype(np.intp)), values.shape, mode="clip"))


def _augment_intensities(
    image: np.ndarray, modality: Modality, config: AugmentationConfig, rng: np.random.Generator
) -> np.ndarray:
    """Apply a random gamma, gain and bias field, and sometimes blur, thick slices and noise."""
    is_ct = modality == Modality.CT
    strength = 0.4 if is_ct else 1.0
    gamma = np.float32(np.exp(strength * rng.normal(0, config.log_gamma_sigma)))
    image = np.maximum(image, 1e-3) ** gamma
    log_gain = rng.normal(0, config.log_gain_sigma)
    log_bias_field = config.max_log_bias_field_sigma * rng.random() * generate_smooth_noise(PATCH_SHAPE, 24, rng)
    image *= np.exp(strength * (log_gain + log_bias_field))
    if rng.random() < config.degradation_probability:
        image = apply_gaussian_filter(image, round(rng.uniform(0.4, 0.9), 1))
    if rng.random() < config.degradation_probability * (2 if is_ct else 1):
        filters = [np.eye(size, dtype=np.float32) for size in PATCH_SHAPE]
        slice_filter = _sample_thick_slice_filter(PATCH_SHAPE[0], config.max_slice_thickness_voxels, rng)
        slice_axis = 2 if is_ct else rng.integers(3)
        filters[slice_axis] = slice_filter
        image = apply_separable_filter(image, filters)
    if rng.random() < 2 * config.degradation_probability:
        image += abs(rng.normal(0, config.noise_sigma)) * rng.standard_normal(PATCH_SHAPE, np.float32)
    return np.clip(image, 0, MAX_NORMALIZED_INTENSITY)


def _sample_thick_slice_filter(size: int, max_thickness_voxels: float, rng: np.random.Generator) -> np.ndarray:
    """Return the (size, size) matrix that averages an axis into thick slices and interpolates it back."""
    thickness = rng.uniform(1.3, max_thickness_voxels)
    slice_centers = np.arange(-rng.random() * thickness, size + thickness, thickness).clip(0, size - 1)
    downsampling = build_triangle_kernel(slice_centers, size, 0.7 * thickness)
    upsampling = build_triangle_kernel(np.arange(size) / thickness + 0.5, len(slice_centers), 1.0)
    return upsampling @ (downsampling / downsampling.sum(axis=1, keepdims=True))


def compute_partial_label_loss(scores: torch.Tensor, allowed_classes: torch.Tensor) -> torch.Tensor:
    """Return the cross entropy of the allowed sets, plus the soft Dice loss of each class where it is certain."""
    class_indices = torch.arange(scores.shape[-2], dtype=torch.int16, device=scores.device)[:, None]
    # The tensors below are (blocks, classes, voxels per block).
    is_allowed = (allowed_classes.unsqueeze(-2) >> class_indices & 1).float().flatten(0, -3)
    probabilities = scores.flatten(0, -3).softmax(dim=1)
    allowed_probabilities = probabilities * is_allowed
    set_probabilities = allowed_probabilities.sum(dim=1, keepdim=True)
    has_single_class = (is_allowed.sum(dim=1, keepdim=True) == 1).float()
    true_positives = (allowed_probabilities * has_single_class).sum(dim=0).sum(dim=1)
    reference_sizes = (is_allowed * has_single_class).sum(dim=0).sum(dim=1)
    false_positives = (probabilities - allowed_probabilities).sum(dim=0).sum(dim=1)
    total_sizes = true_positives + false_positives + reference_sizes
    dice = (2 * true_positives + DICE_SMOOTHING_VOXELS) / (total_sizes + DICE_SMOOTHING_VOXELS)
    weights = torch.where(allowed_classes == int(LA_BIT), ATRIUM_LOSS_WEIGHT, 1.0).view_as(set_probabilities)
    cross_entropy = -(weights * (set_probabilities + 1e-6).log()).mean()
    return 2 * cross_entropy + 1 - dice[1:].mean()

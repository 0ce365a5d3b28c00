"""Synthetic CT and MRI with exact labels: one heart's blood pools, with a random wall, in another scan's background.

Lengths are in the voxels of an example, which measure about 1.3 mm in an adult.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.image.filters import apply_gaussian_filter, apply_separable_filter, build_triangle_kernel
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import AORTA, IVC, LA, LV, LV_WALL, RA, RV, SVC, TRUNK
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles
from heartfit.training.whole_heart.atlas.matching import register_to_labels
from heartfit.training.whole_heart.datasets import TO_HVSMR_LABELS
from heartfit.training.whole_heart.network.examples import (
    CLASS_COUNT,
    SIMULATED_ATLAS_ERROR_VOXELS,
    NetworkExample,
    build_example_grid,
    compute_distance_to_labels,
    encode_class_bits,
    resample_classes,
    simulate_atlas_classes,
)
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.atlas.propagation import AtlasRegistration
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS

# A background image is inpainted up to this distance from the heart.
INPAINTING_MARGIN_VOXELS = 3.0
SEPTUM_CLOSING_RADIUS_VOXELS = 7.0
IMAGES_PER_ANATOMY = 2

# A tissue map holds the network's class for blood, and these values elsewhere.
MUSCLE_TISSUE = CLASS_COUNT
FAT_TISSUE = CLASS_COUNT + 1
BACKGROUND_TISSUE = CLASS_COUNT + 2
_LV = LABEL_TO_CLASS[LV.label]
_RV = LABEL_TO_CLASS[RV.label]
_LA = LABEL_TO_CLASS[LA.label]
_RA = LABEL_TO_CLASS[RA.label]
_LV_WALL = LABEL_TO_CLASS[LV_WALL.label]
_AORTA = LABEL_TO_CLASS[AORTA.label]
_TRUNK = LABEL_TO_CLASS[TRUNK.label]
_SVC = LABEL_TO_CLASS[SVC.label]
_IVC = LABEL_TO_CLASS[IVC.label]


@dataclass(frozen=True, eq=False)
class BackgroundImages:
    """Real scans of one modality in the space of `atlas`, with their hearts inpainted."""

    atlas: Atlas
    images: Sequence[Volume]
    modality: Modality


def extract_background_images(fits: Sequence[tuple[Volume, AtlasRegistration]], modality: Modality) -> BackgroundImages:
    """Warp scans to their common atlas and inpaint the heart. `fits` are results of `fit_atlas_to_scan`."""
    atlas = fits[0][1].atlas
    grid = atlas.labels.grid
    heart_mask = ndimage.distance_transform_edt(atlas.labels.values == 0) <= INPAINTING_MARGIN_VOXELS
    nearest_outside = tuple(ndimage.distance_transform_edt(heart_mask, return_distances=False, return_indices=True))
    backgrounds = []
    for image, registration in fits:
        warped = image.interpolate_3xn(registration.warp.resample(grid).transform_voxels_3xn())
        inpainted = apply_gaussian_filter(warped[nearest_outside], 1.5)
        backgrounds.append(Volume(np.where(heart_mask, inpainted, warped), grid))
    return BackgroundImages(atlas, backgrounds, modality)


def synthesize_examples(
    lumen: Volume,
    backgrounds: Sequence[BackgroundImages],
    anatomy_count: int,
    rng: np.random.Generator,
    is_malformed: bool = False,
) -> list[NetworkExample]:
    """Synthesize `IMAGES_PER_ANATOMY` examples for each anatomy and each element of `backgrounds`.

    Args:
        lumen: One heart's labels in HVSMR's convention, which excludes papillary muscles and trabeculae.
        backgrounds: Typically one element per modality.
        anatomy_count: Number of random walls.
        rng: The source of all randomness.
        is_malformed: Whether smoothed labels replace the prediction of the atlas, which does not fit such a heart.
    """
    blood_pools = close_ventricles(lumen)
    grid = build_example_grid(blood_pools)
    sampler = AnatomySampler(resample_classes(blood_pools, grid), resample_classes(lumen, grid) > 0)
    anatomies = [sampler.sample_anatomy(rng) for _ in range(anatomy_count)]
    examples = []
    for background in backgrounds:
        modality = background.modality
        atlas_points = register_to_labels(background.atlas, blood_pools, TO_HVSMR_LABELS).invert_on_grid_3xn(grid)
        if is_malformed:
            atlas_classes = simulate_atlas_classes(sampler.pool_classes)
        else:
            atlas_classes = LABEL_TO_CLASS[background.atlas.labels.sample_nearest_3xn(atlas_points)]
        for allowed_classes, tissues in anatomies:
            for index in rng.choice(len(background.images), IMAGES_PER_ANATOMY):
                background_values = background.images[index].interpolate_3xn(atlas_points)
                image = _render_tissues(tissues, background_values, modality, rng).astype(np.float16)
                examples.append(
                    NetworkExample(image, allowed_classes, atlas_classes, modality, SIMULATED_ATLAS_ERROR_VOXELS)
                )
    return examples


def generate_smooth_noise(
    shape: Sequence[int], knot_spacing_voxels: float, rng: np.random.Generator, channel_count: int | None = None
) -> np.ndarray:
    """Return smooth float32 noise of unit variance, of `shape` or (channel_count, *shape)."""
    kernels = []
    for size in shape:
        centers = 1 + rng.random() + np.arange(size) / knot_spacing_voxels
        kernel = build_triangle_kernel(centers, int(size / knot_spacing_voxels) + 4, 1.5)
        kernels.append(kernel / np.linalg.norm(kernel, axis=1, keepdims=True))
    knot_shape = [kernel.shape[1] for kernel in kernels]
    if channel_count is not None:
        knot_shape.insert(0, channel_count)
    return apply_separable_filter(rng.standard_normal(knot_shape, np.float32), kernels)


class AnatomySampler:
    """Draws random walls and fat around one heart's blood pools, from distance maps that it computes once."""

    def __init__(self, pool_classes: np.ndarray, lumen_mask: np.ndarray) -> None:
        self.pool_classes = pool_classes
        self.lumen_mask = lumen_mask
        self.lv_mask = pool_classes == _LV
        self.rv_distances = compute_distance_to_labels(pool_classes, RV.label)
        self.pool_distances = ndimage.distance_transform_edt(pool_classes == 0).astype(np.float32)
        self.valve_distances = compute_distance_to_labels(pool_classes, LA.label, AORTA.label)
        lv_distances = compute_distance_to_labels(pool_classes, LV.label)
        # The depth is measured from the wall only, so that a contracting cavity keeps its valves.
        depths = ndimage.distance_transform_edt(np.isin(pool_classes, (_LV, _LA, _AORTA)))
        self.signed_lv_distances = apply_gaussian_filter(np.where(self.lv_mask, 0.5 - depths, lv_distances - 0.5), 0.7)
        self.smoothed_lv_distances = apply_gaussian_filter(self.signed_lv_distances, 2.5)
        radius = SEPTUM_CLOSING_RADIUS_VOXELS
        dilated_ventricles = np.minimum(lv_distances, self.rv_distances) <= radius
        closed_ventricles = ndimage.distance_transform_edt(dilated_ventricles) > radius
        self.septum_mask = closed_ventricles & (lv_distances + self.rv_distances < 2 * radius) & (self.rv_distances > 0)

    def sample_anatomy(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the allowed classes and the tissue map.

        The wall ranges from thin, as in dilation, to thick, as in hypertrophy and systole.
        """
        shape = self.pool_classes.shape
        taper = np.clip(self.valve_distances / rng.uniform(5, 10), 0.3, 1)
        thickness = rng.uniform(3.8, 7.5) * np.exp(0.22 * generate_smooth_noise(shape, 22, rng)) * taper
        # One anatomy in three is contracted.
        mean_contraction = rng.choice([0, 0, 1]) * rng.uniform(1.5, 5)
        contraction = mean_contraction * np.exp(0.25 * generate_smooth_noise(shape, 25, rng))
        classes = self.pool_classes.copy()
        outer_wall = (self.smoothed_lv_distances < thickness) | (self.signed_lv_distances < 1.5) | self.septum_mask
        classes[(self.pool_classes == 0) & outer_wall] = _LV_WALL
        if mean_contraction > 0:
            classes[self.lv_mask & (self.signed_lv_distances > -contraction * (taper - 0.3) / 0.7)] = _LV_WALL

        tissues = classes.copy()
        background = classes == 0
        tissues[background] = BACKGROUND_TISSUE
        fat_thickness = rng.uniform(0, 5) + 2.5 * generate_smooth_noise(shape, 14, rng)
        epicardial_distances = np.minimum(self.smoothed_lv_distances - thickness, self.pool_distances - 1)
        tissues[background & (epicardial_distances < fat_thickness)] = FAT_TISSUE
        thin_walls = (self.rv_distances < rng.uniform(1.2, 3)) | (self.pool_distances < rng.uniform(0.9, 1.8))
        tissues[background & thin_walls] = MUSCLE_TISSUE
        noisy_distances = self.signed_lv_distances + contraction + 1.5 * generate_smooth_noise(shape, 2.5, rng)
        trabeculae = (classes == _LV) & (noisy_distances > rng.uniform(0, 3))
        tissues[(classes == _LV_WALL) | (~self.lumen_mask & ~background) | trabeculae] = MUSCLE_TISSUE
        return encode_class_bits(classes), tissues


def sample_tissue_intensities(modality: Modality, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each tissue, on the normalized scale where blood is near 1."""
    if modality == Modality.CT:
        left_blood = rng.uniform(0.72, 1.05)
        right_blood = rng.uniform(0.62, 1.15)
        muscle = rng.uniform(0.54, min(0.74, left_blood - 0.12))
        fat = 0.27
    else:
        left_blood = rng.uniform(0.8, 1.0)
        right_blood = left_blood * rng.uniform(0.85, 1.1)
        muscle = left_blood * rng.uniform(0.28, 0.68)
        fat = rng.choice([rng.uniform(0.05, 0.7 * muscle), rng.uniform(muscle + 0.15, 0.9)], p=[0.75, 0.25])
    means = np.zeros(BACKGROUND_TISSUE + 1, np.float32)
    means[[_LV, _LA, _AORTA]] = left_blood
    means[[_RV, _RA, _TRUNK, _SVC, _IVC]] = right_blood
    means[[_RA, _TRUNK, _AORTA, _SVC, _IVC]] += rng.normal(0, 0.04, 5)
    means[MUSCLE_TISSUE] = muscle
    means[FAT_TISSUE] = fat
    sigmas = np.full_like(means, 0.03)
    sigmas[FAT_TISSUE] = 0.06
    if modality == Modality.CT:
        # Contrast arrives through the superior vena cava, and mixes unevenly with the blood of the inferior one.
        means[_IVC] = rng.uniform(0.58, right_blood)
        means[_SVC] = rng.uniform(right_blood, 1.25)
        sigmas[[_RA, _SVC, _IVC]] = rng.uniform(0.02, 0.16)
    return means, sigmas


def _render_tissues(
    tissues: np.ndarray, background: np.ndarray, modality: Modality, rng: np.random.Generator
) -> np.ndarray:
    """Return a normalized image of a tissue map, with blur and noise."""
    means, sigmas = sample_tissue_intensities(modality, rng)
    image = means[tissues]
    # Blur within the blood, since two pools that a valve joins have no edge between them.
    blood_weights = ((tissues > 0) & (tissues < MUSCLE_TISSUE)).astype(np.float32)
    mixed_blood = apply_gaussian_filter(image * blood_weights, 2.0) / (apply_gaussian_filter(blood_weights, 2.0) + 1e-4)
    image = np.where(blood_weights > 0, mixed_blood, image)
    image = image + sigmas[tissues] * generate_smooth_noise(tissues.shape, 5, rng)
    image = np.where(tissues == BACKGROUND_TISSUE, background, image)
    if modality == Modality.CT and _SVC in tissues and rng.random() < 0.4:
        image += _generate_streak_artifacts(tissues, rng)
    noise = apply_gaussian_filter(rng.standard_normal(tissues.shape, np.float32), rng.uniform(0.5, 0.9))
    return apply_gaussian_filter(image, rng.uniform(0.55, 1.1)) + rng.uniform(0.01, 0.05) / noise.std() * noise


def _generate_streak_artifacts(tissues: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rays in the axial plane that dense contrast in the superior vena cava causes."""
    source = np.argwhere(tissues == _SVC).mean(axis=0).astype(np.float32)
    x, y, z = (np.arange(size, dtype=np.float32) - center for size, center in zip(tissues.shape, source, strict=True))
    angles = np.arctan2(x[:, None], y)
    radii = np.hypot(x[:, None], y)
    rays = sum(np.sin(2 * order * angles + rng.uniform(0, 7)) for order in rng.integers(1, 9, 3))
    return (rng.uniform(0.03, 0.1) * rays * np.exp(-radii / 20))[..., None] * np.exp(-((z / 20) ** 2))

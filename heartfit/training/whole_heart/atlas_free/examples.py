"""Training examples of the atlas-free network: whole hearts with their surroundings, on LPS axes.

As in `heartfit.training.whole_heart.network.examples`, each voxel has a bit mask of the classes that count as correct.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, build_box_grid, compute_grid_corners
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import AORTA, APPENDAGE, IVC, LA, LV, LV_WALL, SVC, TRUNK, VEINS
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles
from heartfit.training.whole_heart.network.examples import (
    ALL_CLASS_BITS,
    BACKGROUND_BIT,
    LA_BIT,
    LV_WALL_BIT,
    allow_lv_wall,
    compute_distance_to_labels,
    encode_class_bits,
    resample_classes,
    resample_image,
)
from heartfit.training.whole_heart.network.synthesis import AnatomySampler
from heartfit.whole_heart.atlas.atlas import compute_label_bounds_mm
from heartfit.whole_heart.atlas_free.window import HeartPose
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS

# The resolution that the lengths of `allow_lv_wall` and `AnatomySampler` assume: about 1.3 mm in an adult.
EXPERT_VOXELS_PER_SIZE = 56
# That of the network whose labels are used: about 1.7 mm.
MODEL_LABELED_VOXELS_PER_SIZE = 44
# The half-width of the surroundings that an example keeps, in heart sizes.
SURROUNDINGS_SIZES = 2.1
SHAPE_MARGIN_SIZES = 0.22
# A model's vessels end early, so blood within this distance of one may belong to it.
MAX_VESSEL_EXTENSION_VOXELS = 14
EXPERT_BOUNDARY_VOXELS = 4
# Relative to the atrium. What is this bright may be an appendage that both the experts and the model omit.
MIN_PROTRUSION_INTENSITY_RATIO = 0.85
INPAINTING_MARGIN_VOXELS = 2
LV_BIT = encode_class_bits(LABEL_TO_CLASS[LV.label])


@dataclass(frozen=True, eq=False)
class ScanExample:
    """A real scan.

    Attributes:
        image: float16 normalized intensities.
        allowed_classes: uint16 bit masks. All bits are set outside the scan, and only there.
        center: (3,) voxel coordinates of the heart's center.
        voxels_per_size: The heart's size in voxels.
        modality: The scan's modality.
        background: `image` with the heart inpainted, if the scan shows enough of the chest to surround another heart.
    """

    image: np.ndarray
    allowed_classes: np.ndarray
    center: np.ndarray
    voxels_per_size: float
    modality: Modality
    background: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ShapeExample:
    """One heart's blood pools with several random walls, from which scans are synthesized.

    Attributes:
        allowed_classes: (anatomies, *shape) uint16 bit masks.
        tissues: (anatomies, *shape) uint8 tissue maps of `AnatomySampler`.
        center: (3,) voxel coordinates of the heart's center. Its size is `EXPERT_VOXELS_PER_SIZE` voxels.
    """

    allowed_classes: np.ndarray
    tissues: np.ndarray
    center: np.ndarray


def create_shape_example(lumen: Volume, anatomy_count: int, seed: int) -> ShapeExample:
    """Draw `anatomy_count` walls around a label map in HVSMR's convention."""
    blood_pools = close_ventricles(lumen)
    pose = _measure_pose(blood_pools)
    lower, upper = compute_label_bounds_mm(blood_pools, SHAPE_MARGIN_SIZES * pose.size_mm)
    grid = build_box_grid(lower, upper, pose.size_mm / EXPERT_VOXELS_PER_SIZE)
    sampler = AnatomySampler(resample_classes(blood_pools, grid), resample_classes(lumen, grid) > 0)
    rng = np.random.default_rng(seed)
    allowed_classes, tissues = zip(*(sampler.sample_anatomy(rng) for _ in range(anatomy_count)), strict=True)
    return ShapeExample(np.stack(allowed_classes), np.stack(tissues), grid.to_index(pose.center))


def create_hvsmr_example(image: Volume, lumen: Volume, model_labels: Volume | None = None) -> ScanExample:
    """Create an example from the experts' blood pools. `model_labels`, if given, delimit the LV wall."""
    blood_pools = close_ventricles(lumen)
    pose = _measure_pose(blood_pools)
    grid = _build_grid(image, pose, EXPERT_VOXELS_PER_SIZE)
    classes = resample_classes(blood_pools, grid)
    allowed_classes = encode_class_bits(classes)
    allow_lv_wall(allowed_classes, classes)
    if model_labels:
        wall_bits = _add_neighbor_classes(resample_classes(model_labels, grid)) & (BACKGROUND_BIT | LV_WALL_BIT)
        np.copyto(allowed_classes, allowed_classes & wall_bits, where=allowed_classes & wall_bits != 0)
    intensities, is_covered = resample_image(image, grid, Modality.MRI, classes)
    allowed_classes[~is_covered] = ALL_CLASS_BITS
    return ScanExample(intensities, allowed_classes, grid.to_index(pose.center), EXPERT_VOXELS_PER_SIZE, Modality.MRI)


def create_model_labeled_example(
    image: Volume, model_labels: Volume, modality: Modality, expert_atrium: Volume | None = None
) -> ScanExample:
    """Create an example from another model's labels, which are trusted to within one voxel.

    Args:
        expert_atrium: The left atrium without most of its veins and appendage. It overrides the model's.
    """
    pose = _measure_pose(model_labels)
    grid = _build_grid(image, pose, MODEL_LABELED_VOXELS_PER_SIZE)
    classes = resample_classes(model_labels, grid)
    intensities, is_covered = resample_image(image, grid, modality, classes)
    allowed_classes = _add_neighbor_classes(classes)
    levels = [np.median(intensities[classes == LABEL_TO_CLASS[structure.label]]) for structure in (LA, LV_WALL)]
    is_unlabeled_blood = (classes == 0) & (intensities > np.mean(levels))
    for vessel in (LA, AORTA, TRUNK, SVC, IVC):
        is_near = compute_distance_to_labels(classes, vessel.label) < MAX_VESSEL_EXTENSION_VOXELS
        allowed_classes[is_near & is_unlabeled_blood] |= encode_class_bits(LABEL_TO_CLASS[vessel.label])
    if expert_atrium:
        expert_classes = resample_classes(expert_atrium, grid)
        protrusion_labels = np.isin(model_labels.values, (VEINS.label, APPENDAGE.label)) * np.uint8(LA.label)
        is_protrusion = ndimage.binary_dilation(resample_classes(Volume(protrusion_labels, model_labels.grid), grid))
        is_near = compute_distance_to_labels(expert_classes, LA.label) < EXPERT_BOUNDARY_VOXELS
        is_excluded = is_near & ~is_protrusion & (allowed_classes & LA_BIT != 0)
        is_excluded &= ~is_unlabeled_blood | (intensities < MIN_PROTRUSION_INTENSITY_RATIO * levels[0])
        other_bits = allowed_classes[is_excluded] & ~LA_BIT
        allowed_classes[is_excluded] = np.where(other_bits, other_bits, BACKGROUND_BIT | LV_BIT)
        allowed_classes[expert_classes > 0] = LA_BIT
    allowed_classes[~is_covered] = ALL_CLASS_BITS
    center = grid.to_index(pose.center)
    background = _inpaint_heart(intensities, classes > 0)
    return ScanExample(intensities, allowed_classes, center, MODEL_LABELED_VOXELS_PER_SIZE, modality, background)


def _measure_pose(labels: Volume) -> HeartPose:
    return HeartPose.from_classes(Volume(LABEL_TO_CLASS[labels.values], labels.grid))


def _build_grid(image: Volume, pose: HeartPose, voxels_per_size: float) -> Grid:
    corners = compute_grid_corners(image.grid)
    bounds = pose.center + SURROUNDINGS_SIZES * pose.size_mm * np.array([[-1], [1]])
    lower, upper = np.clip(bounds, corners.min(axis=0), corners.max(axis=0))
    return build_box_grid(lower, upper, pose.size_mm / voxels_per_size)


def _add_neighbor_classes(classes: np.ndarray) -> np.ndarray:
    """Return the bit masks of the classes of each voxel and its six neighbors."""
    class_bits = encode_class_bits(classes)
    allowed_classes = class_bits.copy()
    for axis in range(3):
        source, target = np.moveaxis(class_bits, axis, 0), np.moveaxis(allowed_classes, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return allowed_classes


def _inpaint_heart(intensities: np.ndarray, heart_mask: np.ndarray) -> np.ndarray:
    heart_mask = ndimage.binary_dilation(heart_mask, iterations=INPAINTING_MARGIN_VOXELS)
    nearest_outside = tuple(ndimage.distance_transform_edt(heart_mask, return_distances=False, return_indices=True))
    inpainted = apply_gaussian_filter(intensities[nearest_outside], 1.2)
    return np.where(heart_mask, inpainted, intensities).astype(np.float16)

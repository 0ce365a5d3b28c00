"""Training examples of the whole-heart network: an image, each voxel's allowed classes, and an atlas's prediction.

Few label maps are complete. HVSMR has no wall, the Decathlon has only an atrium, and a model-labeled scan is reliable
only away from its boundaries. So each voxel has a set of classes, stored as a bit mask, and any of them is correct.

Lengths are in the voxels of an example, which measure about 1.3 mm in an adult.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, build_box_grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import AORTA, LA, LV, LV_WALL
from heartfit.whole_heart.atlas.atlas import (
    VOXELS_PER_HEART_SIZE,
    compute_heart_size_mm,
    compute_label_bounds_mm,
    resample_antialiased,
)
from heartfit.whole_heart.atlas.model import STORED_STRIDE
from heartfit.whole_heart.atlas.propagation import AtlasRegistration
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS, NETWORK_CLASSES
from heartfit.whole_heart.normalization import normalize_intensities

CLASS_COUNT = len(NETWORK_CLASSES) + 1
ALL_CLASS_BITS = np.uint16(2**CLASS_COUNT - 1)
BACKGROUND_BIT = np.uint16(1)
LV_WALL_BIT = np.uint16(1 << LABEL_TO_CLASS[LV_WALL.label].item())
LA_BIT = np.uint16(1 << LABEL_TO_CLASS[LA.label].item())

MARGIN_VOXELS = 12
# An atlas's classes are uncertain within this distance of its boundaries.
UNCERTAINTY_RADIUS_VOXELS = 3
MIN_WALL_VOXELS = 2.5
TYPICAL_WALL_VOXELS = 5.0
MAX_WALL_VOXELS = 14.0
VALVE_RADIUS_VOXELS = 5.0
ATLAS_SIMULATION_SIGMA_VOXELS = 2.5
MAX_ATRIAL_PROTRUSION_VOXELS = 20.0
MIN_BLOOD_INTENSITY = 0.6
# The size of a heart without its LV wall, relative to the size with it.
BLOOD_POOL_SIZE_FRACTION = 0.94
# Values of `NetworkExample.max_atlas_error_voxels`, by the source of the atlas's prediction.
REGISTERED_ATLAS_ERROR_VOXELS = 1.8
MODEL_LABELED_ATLAS_ERROR_VOXELS = 2.2
SIMULATED_ATLAS_ERROR_VOXELS = 2.8


@dataclass(frozen=True, eq=False)
class NetworkExample:
    """3D arrays on one grid, whose spacing scales with the heart.

    Attributes:
        image: float16 normalized intensities.
        allowed_classes: uint16 bit masks of the classes that count as correct.
        atlas_classes: uint8 classes that an atlas predicts; the network's second input.
        modality: The image's modality.
        max_atlas_error_voxels: Largest scale of the random displacement that is applied to `atlas_classes`, to
            imitate an atlas's error in a new scan.
    """

    image: np.ndarray
    allowed_classes: np.ndarray
    atlas_classes: np.ndarray
    modality: Modality
    max_atlas_error_voxels: float


# Groups of examples, each with its relative number of patches.
type Mixture = Sequence[tuple[Sequence[NetworkExample], float]]


def build_example_grid(blood_pools: Volume) -> Grid:
    """Return an example's grid around a label map that has no LV wall."""
    spacing_mm = STORED_STRIDE * compute_heart_size_mm(blood_pools) / BLOOD_POOL_SIZE_FRACTION / VOXELS_PER_HEART_SIZE
    lower, upper = compute_label_bounds_mm(blood_pools, MARGIN_VOXELS * spacing_mm)
    return build_box_grid(lower, upper, spacing_mm)


def create_labeled_example(
    image: Volume, labels: Volume, modality: Modality, registration: AtlasRegistration | None
) -> NetworkExample:
    """Create an example from a scan with reference labels, which may be partial.

    Args:
        image: The scan, with its stored intensities.
        labels: A class that these lack is allowed wherever the atlas predicts it nearby.
        modality: The scan's modality.
        registration: None if no atlas fits, as in a malformed heart. Smoothed labels then replace its prediction.
    """
    labeled_classes = np.unique(LABEL_TO_CLASS[labels.values])
    if registration:
        grid, atlas_classes = _predict_atlas_classes(registration)
        classes = resample_classes(labels, grid)
        unlabeled_bits = ALL_CLASS_BITS & ~np.bitwise_or.reduce(encode_class_bits(labeled_classes[1:]))
        background_bits = _dilate_class_bits(encode_class_bits(atlas_classes)) & unlabeled_bits
        # Where the atlas predicts only classes that the labels rule out, every unlabeled class is allowed.
        background_bits[background_bits == 0] = unlabeled_bits
        allowed_classes = np.where(classes == 0, background_bits, encode_class_bits(classes))
        atlas_error_voxels = REGISTERED_ATLAS_ERROR_VOXELS
    else:
        grid = build_example_grid(labels)
        classes = resample_classes(labels, grid)
        atlas_classes = simulate_atlas_classes(classes)
        allowed_classes = encode_class_bits(classes)
        atlas_error_voxels = SIMULATED_ATLAS_ERROR_VOXELS
    if LABEL_TO_CLASS[LV.label] in labeled_classes and LABEL_TO_CLASS[LV_WALL.label] not in labeled_classes:
        allow_lv_wall(allowed_classes, classes)
    intensities, is_covered = resample_image(image, grid, modality, atlas_classes)
    allowed_classes[~is_covered] = ALL_CLASS_BITS
    return NetworkExample(intensities, allowed_classes, atlas_classes, modality, atlas_error_voxels)


def create_model_labeled_example(image: Volume, modality: Modality, registration: AtlasRegistration) -> NetworkExample:
    """Create an example from an unlabeled scan. A voxel may have any class that the atlas predicts nearby."""
    grid, atlas_classes = _predict_atlas_classes(registration)
    intensities, is_covered = resample_image(image, grid, modality, atlas_classes)
    allowed_classes = _dilate_class_bits(encode_class_bits(atlas_classes))
    allowed_classes[~is_covered] = ALL_CLASS_BITS
    # The atlas does not predict this patient's veins and appendage, so blood near the atrium may belong to it.
    is_near_atrium = compute_distance_to_labels(atlas_classes, LA.label) < MAX_ATRIAL_PROTRUSION_VOXELS
    allowed_classes[is_near_atrium & (intensities > MIN_BLOOD_INTENSITY)] |= LA_BIT
    return NetworkExample(intensities, allowed_classes, atlas_classes, modality, MODEL_LABELED_ATLAS_ERROR_VOXELS)


def encode_class_bits(classes: np.ndarray) -> np.ndarray:
    """Convert class indices to uint16 masks with one bit set."""
    return np.left_shift(np.uint16(1), classes, dtype=np.uint16)


def resample_classes(labels: Volume, grid: Grid) -> np.ndarray:
    """Return the uint8 classes of a label map on `grid`. Interpolating each class's mask avoids a staircase."""
    classes = LABEL_TO_CLASS[labels.values]
    fractions = [
        resample_antialiased(Volume((classes == class_index).astype(np.float32), labels.grid), grid)
        for class_index in range(CLASS_COUNT)
    ]
    resampled = np.argmax(fractions, axis=0).astype(np.uint8)
    resampled[~labels.contains_points_3xn(compute_voxel_positions_3xn(grid))] = 0
    return resampled


def compute_distance_to_labels(classes: np.ndarray, *labels: int) -> np.ndarray:
    """Return the float32 distance in voxels to the classes that contain `labels`."""
    return ndimage.distance_transform_edt(~np.isin(classes, LABEL_TO_CLASS[list(labels)])).astype(np.float32)


def _predict_atlas_classes(registration: AtlasRegistration) -> tuple[Grid, np.ndarray]:
    heart_points = registration.compute_heart_points()
    spacing_mm = STORED_STRIDE * registration.size_mm / VOXELS_PER_HEART_SIZE
    margin_mm = MARGIN_VOXELS * spacing_mm
    grid = build_box_grid(heart_points.min(axis=1) - margin_mm, heart_points.max(axis=1) + margin_mm, spacing_mm)
    labels = registration.atlas.labels.sample_nearest_3xn(registration.warp.invert_on_grid_3xn(grid))
    return grid, LABEL_TO_CLASS[labels]


def simulate_atlas_classes(classes: np.ndarray) -> np.ndarray:
    """Add a typical LV wall, and smooth away the details and small vessels that an atlas cannot predict."""
    wall = (classes == 0) & (compute_distance_to_labels(classes, LV.label) < TYPICAL_WALL_VOXELS)
    classes = np.where(wall, LABEL_TO_CLASS[LV_WALL.label], classes)
    fractions = [apply_gaussian_filter(classes == index, ATLAS_SIMULATION_SIGMA_VOXELS) for index in range(CLASS_COUNT)]
    return np.argmax(fractions, axis=0).astype(np.uint8)


def resample_image(
    image: Volume, grid: Grid, modality: Modality, atlas_classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized float16 intensities on `grid`, and the mask of the voxels that the scan covers."""
    is_covered = image.contains_points_3xn(compute_voxel_positions_3xn(grid))
    values = resample_antialiased(image, grid)
    normalized = normalize_intensities(Volume(values, grid), modality, values[is_covered & (atlas_classes > 0)])
    return normalized.values.astype(np.float16), is_covered


def _dilate_class_bits(class_bits: np.ndarray) -> np.ndarray:
    """Return the union of the bit masks within `UNCERTAINTY_RADIUS_VOXELS` along each axis."""
    for axis in range(3):
        padding = [(0, 0)] * 3
        padding[axis] = (UNCERTAINTY_RADIUS_VOXELS, UNCERTAINTY_RADIUS_VOXELS)
        padded = np.pad(class_bits, padding, mode="edge")
        shifted_copies = np.lib.stride_tricks.sliding_window_view(padded, class_bits.shape[axis], axis)
        class_bits = np.moveaxis(np.bitwise_or.reduce(shifted_copies, axis), -1, axis)
    return np.ascontiguousarray(class_bits)


def allow_lv_wall(allowed_classes: np.ndarray, classes: np.ndarray) -> None:
    """Require a thin wall around the LV except at the valves, and allow a thick one. Modifies `allowed_classes`."""
    lv_distances = compute_distance_to_labels(classes, LV.label)
    valve_distances = compute_distance_to_labels(classes, LA.label, AORTA.label)
    background = classes == 0
    allowed_classes[background] = (allowed_classes[background] | BACKGROUND_BIT) & ~LV_WALL_BIT
    allowed_classes[background & (lv_distances < MAX_WALL_VOXELS)] |= LV_WALL_BIT
    is_certain_wall = background & (lv_distances <= MIN_WALL_VOXELS) & (valve_distances > VALVE_RADIUS_VOXELS)
    allowed_classes[is_certain_wall] = LV_WALL_BIT

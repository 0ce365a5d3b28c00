"""Splits the left atrium and the great arteries into their substructures, which no image edge separates."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import compute_bounding_box
from heartfit.geometry.morphology import dilate_mask, filter_cube
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.parallel import map_in_threads
from heartfit.structures import APPENDAGE, LA, LV, VEINS
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS, NETWORK_CLASSES
from heartfit.whole_heart.labeling.postprocessing import BOX_MARGIN_VOXELS

ATRIAL_OPENING_RADIUS_MM = 9.0
ATRIAL_RIM_MM = 2.5
MIN_PROTRUSION_ML = 0.25
# The voxels scale with the heart, so lengths that are converted with an adult's voxel size apply at any age.
ADULT_VOXEL_MM = 1.7
# The proximity to an atlas's structure is its mask, smoothed with this sigma.
PROXIMITY_SIGMA_VOXELS = 3.0
TRANSITION_SIGMA_VOXELS = 0.7
MIN_CLASS_PROBABILITY = 0.02
# A component's overlap with the atlas, relative to the largest overlap in its class.
MIN_OVERLAP_FRACTION = 0.05
# Proximities to the atlas's atrial body. A voxel above the first is body; a protrusion must reach below the second.
BODY_PROXIMITY_THRESHOLD = 0.5
PROTRUSION_PROXIMITY_THRESHOLD = 0.15
# The appendage lies within this distance of the LV cavity, whereas the adjacent left superior vein leads away from it.
MAX_APPENDAGE_DISTANCE_MM = 25.0
# A protrusion in which both vein and appendage exceed this fraction is a merger of the two, and is split.
MIXED_FRACTION = 0.25


def split_into_substructures(
    class_probabilities: Volume,
    atlas_labels: np.ndarray,
    label_values: Sequence[int],
    supporting_classes: np.ndarray | None = None,
) -> np.ndarray:
    """Convert the probabilities of the network's classes to those of structures.

    Args:
        class_probabilities: (1 + classes, *shape). Components that the atlas does not support are cleared in place.
        atlas_labels: (*shape) the registered atlas's label values, which locate the substructures.
        label_values: The structures of the output, which must include those of all classes.
        supporting_classes: Class indices on the same grid, which replace the atlas's in supporting a component.

    Returns:
        (1 + len(label_values), *shape) float32 probabilities, with the background first.
    """
    classes = class_probabilities.values
    _remove_unsupported_components(
        classes, LABEL_TO_CLASS[atlas_labels] if supporting_classes is None else supporting_classes
    )

    probabilities = np.zeros((len(label_values) + 1, *atlas_labels.shape), np.float32)
    probabilities[0] = classes[0]

    def split_class(class_index: int) -> None:
        class_probability, structures = classes[class_index], NETWORK_CLASSES[class_index - 1]
        main_channel, *other_channels = (label_values.index(structure.label) + 1 for structure in structures)
        probabilities[main_channel] = class_probability
        if not other_channels:
            return
        box = compute_bounding_box(class_probability > MIN_CLASS_PROBABILITY, BOX_MARGIN_VOXELS)
        if not box:
            return
        proximities = [
            apply_gaussian_filter(atlas_labels[box] == structure.label, PROXIMITY_SIGMA_VOXELS)
            for structure in structures
        ]
        if structures[0] is LA:
            ventricle_mask = classes[LABEL_TO_CLASS[LV.label]][box] > 0.5
            masks = _split_left_atrium(class_probability[box] > 0.5, ventricle_mask, *proximities)
        else:
            masks = [proximities[0] <= proximities[1]]
        for channel, mask in zip(other_channels, masks, strict=True):
            probabilities[channel][box] = class_probability[box] * apply_gaussian_filter(mask, TRANSITION_SIGMA_VOXELS)
            probabilities[main_channel][box] -= probabilities[channel][box]

    map_in_threads(split_class, range(1, len(classes)))
    return probabilities


def find_atrial_protrusions(
    atrium_mask: np.ndarray, ventricle_mask: np.ndarray, spacing_mm: np.ndarray
) -> list[np.ndarray]:
    """Return a mask of each connected part of the atrium outside its body, which is its morphological opening."""
    # The structuring ball may extend into the ventricle, so that the rim of the valve is not a protrusion.
    eroded = ~dilate_mask_mm(~(atrium_mask | ventricle_mask), ATRIAL_OPENING_RADIUS_MM, spacing_mm)
    body_mask = dilate_mask_mm(eroded, ATRIAL_OPENING_RADIUS_MM + ATRIAL_RIM_MM, spacing_mm)
    components, _ = ndimage.label(atrium_mask & ~body_mask)
    volumes_ml = np.bincount(components.ravel()) * spacing_mm.prod() / 1000
    return [components == index for index in range(1, len(volumes_ml)) if volumes_ml[index] > MIN_PROTRUSION_ML]


def dilate_mask_mm(mask: np.ndarray, distance_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the voxels within `distance_mm` of the mask."""
    if np.ptp(spacing_mm) == 0:
        return dilate_mask(mask, distance_mm / spacing_mm[0])
    return ndimage.distance_transform_edt(~mask, spacing_mm) <= distance_mm


def _remove_unsupported_components(probabilities: np.ndarray, atlas_classes: np.ndarray) -> None:
    """Clear, in place, the components that barely overlap their class in the atlas, such as a vessel in the lung."""
    max_probabilities = probabilities.max(axis=0)

    def remove_class_components(class_index: int) -> None:
        mask = probabilities[class_index] == max_probabilities
        if box := compute_bounding_box(mask, BOX_MARGIN_VOXELS):
            components, component_count = ndimage.label(mask[box], np.ones((3, 3, 3)))
            overlaps = np.bincount(components[atlas_classes[box] == class_index], minlength=component_count + 1)[1:]
            is_unsupported = np.append(False, overlaps <= MIN_OVERLAP_FRACTION * overlaps.max())
            if overlaps.any() and is_unsupported.any():
                probabilities[class_index][box][is_unsupported[components]] = 0

    map_in_threads(remove_class_components, range(1, len(probabilities)))


def _split_left_atrium(
    atrium_mask: np.ndarray,
    ventricle_mask: np.ndarray,
    body_proximity: np.ndarray,
    vein_proximity: np.ndarray,
    appendage_proximity: np.ndarray,
) -> list[np.ndarray]:
    """Return the masks of the veins and of the appendage, each extended by one voxel outside the atrium."""
    spacing_mm = np.full(3, ADULT_VOXEL_MM)
    labels = np.zeros(atrium_mask.shape, np.uint8)
    is_near_ventricle = dilate_mask_mm(ventricle_mask, MAX_APPENDAGE_DISTANCE_MM, spacing_mm)
    # Flow artifacts leave gaps, and the opening's ball does not fit in a flat atrium. Neither may make its rim a vein.
    filled_mask = ndimage.binary_closing(atrium_mask, iterations=2) | atrium_mask
    filled_mask |= body_proximity > BODY_PROXIMITY_THRESHOLD
    for protrusion in find_atrial_protrusions(filled_mask, ventricle_mask, spacing_mm):
        protrusion &= atrium_mask & (body_proximity < BODY_PROXIMITY_THRESHOLD)
        if not (body_proximity[protrusion] < PROTRUSION_PROXIMITY_THRESHOLD).any():
            continue
        is_appendage = (appendage_proximity[protrusion] > vein_proximity[protrusion]) & is_near_ventricle[protrusion]
        appendage_fraction = is_appendage.mean()
        if MIXED_FRACTION < appendage_fraction < 1 - MIXED_FRACTION:
            labels[protrusion] = np.where(is_appendage, APPENDAGE.label, VEINS.label)
        else:
            labels[protrusion] = APPENDAGE.label if appendage_fraction > 0.5 else VEINS.label
    labels = np.where(atrium_mask, labels, filter_cube(labels, 1))
    return [labels == VEINS.label, labels == APPENDAGE.label]

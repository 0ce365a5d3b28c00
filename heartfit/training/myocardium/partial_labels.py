"""Training slices from stacks in which only the LV is labeled, possibly by other conventions than HeartFit's.

A trained model completes the labels. Where it and the given labels differ, either class is allowed.
"""

import numpy as np
from scipy import ndimage

from heartfit.errors import InputError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D
from heartfit.image.scan import Scan
from heartfit.learning.unet import predict_slices
from heartfit.myocardium.fitting.postprocessing import (
    BACKGROUND_CLASS,
    LV_CLASS,
    RV_CLASS,
    WALL_CLASS,
    compute_shell_probabilities,
    threshold_shell_probabilities,
)
from heartfit.myocardium.landmarks.detection import detect_landmarks
from heartfit.myocardium.methods.normalization import normalize_stack_intensity
from heartfit.myocardium.model import MedialModel
from heartfit.structures import LV, LV_WALL
from heartfit.training.myocardium.slices import (
    UNKNOWN_CLASS,
    LabeledSlice,
    build_affine_matrix,
    convert_labels_to_classes,
)

PREDICTION_WINDOW = SamplingGrid2D(shape=(144, 160), pixel_mm=1.25, center_mm=(15.0, 0.0))
# Below this probability of the predicted class, a second class is allowed.
MIN_CERTAIN_PROBABILITY = 0.9
# From this Dice in a slice, the given cavity follows HeartFit's convention and overrules the predicted one.
MIN_CAVITY_DICE = 0.85
# The RV's outflow tract may reach this far beyond its most basal predicted slice.
OUTFLOW_LENGTH_MM = 25.0
WALL_PIXELS = 8


def extract_partially_labeled_slices(scan: Scan, labels: np.ndarray, model: MedialModel) -> list[LabeledSlice]:
    """Return all slices of a single frame, from base to apex.

    Args:
        scan: A short-axis stack.
        labels: HeartFit's label values on its grid: the LV cavity, and optionally the LV wall. Others are ignored.
        model: Finds the heart and predicts the classes.
    """
    if LV.label not in labels:
        raise InputError(f"The labels have no {LV.name}. Give it the value {LV.label}, and any wall {LV_WALL.label}.")
    volume = scan.voxels[0]
    landmarks = detect_landmarks(volume, scan.grid, model.locator, scan.missing_slices, scan.oriented)
    coordinate_system = HeartCoordinateSystem.from_landmarks(scan.grid, landmarks)
    volume = normalize_stack_intensity(volume, coordinate_system)
    images = coordinate_system.resample(volume, PREDICTION_WINDOW)
    mirrored_probabilities = predict_slices(model.labeler, images[:, ::-1])[:, ::-1]
    probabilities = (predict_slices(model.labeler, images) + mirrored_probabilities) / 2

    to_pixels = build_affine_matrix(coordinate_system.to_pixels)
    given_classes = convert_labels_to_classes(coordinate_system.get_slices(labels))
    given_classes[given_classes == RV_CLASS] = BACKGROUND_CLASS
    points = (np.moveaxis(np.indices(given_classes.shape[1:]), 0, -1) - to_pixels[2]) @ np.linalg.inv(to_pixels[:2])
    pixels = np.moveaxis(PREDICTION_WINDOW.to_pixels(points), -1, 0)
    resampled = np.zeros((*given_classes.shape, probabilities.shape[-1]), np.float32)
    for slice_index, class_index in np.ndindex(len(resampled), resampled.shape[-1]):
        resampled[slice_index, ..., class_index] = ndimage.map_coordinates(
            probabilities[slice_index, ..., class_index], pixels, order=1, cval=class_index == BACKGROUND_CLASS
        )

    predicted_classes = convert_labels_to_classes(threshold_shell_probabilities(compute_shell_probabilities(resampled)))
    rv_base = np.argmax((predicted_classes == RV_CLASS).any(axis=(1, 2)))
    depths_mm = coordinate_system.slice_positions_mm - coordinate_system.slice_positions_mm[rv_base]
    slices = []
    for index, image in enumerate(coordinate_system.get_slices(volume)):
        classes, alternatives = merge_classes(given_classes[index], predicted_classes[index], resampled[index])
        if -OUTFLOW_LENGTH_MM < depths_mm[index] <= 0:
            is_anterior_septal = (points > 0).all(axis=-1)
            alternatives[is_anterior_septal & (alternatives == BACKGROUND_CLASS)] = RV_CLASS
        slices.append(LabeledSlice(image, classes, to_pixels, alternative_classes=alternatives))
    return slices


def merge_classes(given: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two allowed classes of each pixel of a slice. They are equal where the class is known.

    Args:
        given: (rows, columns) classes of the partial labels, which have no RV and may have no wall.
        predicted: (rows, columns) predicted classes.
        probabilities: (rows, columns, classes) from which they were predicted.
    """
    is_predicted = predicted[..., None] == np.arange(probabilities.shape[-1])
    is_certain = np.sum(probabilities, axis=-1, where=is_predicted) >= MIN_CERTAIN_PROBABILITY
    runners_up = np.where(is_predicted, -1, probabilities).argmax(axis=-1)
    classes = predicted.copy()
    alternatives = np.where(is_certain, predicted, runners_up).astype(np.uint8)

    has_wall = WALL_CLASS in given
    given_cavity, predicted_cavity = given == LV_CLASS, predicted == LV_CLASS
    is_given = given != BACKGROUND_CLASS
    alternatives[is_given] = given[is_given]
    if has_wall:
        alternatives[~is_given & np.isin(predicted, (LV_CLASS, WALL_CLASS))] = BACKGROUND_CLASS
    elif given_cavity.any():
        alternatives[predicted_cavity & ~given_cavity] = WALL_CLASS
    else:
        alternatives[np.isin(predicted, (LV_CLASS, WALL_CLASS))] = BACKGROUND_CLASS

    overlap = 2 * np.count_nonzero(given_cavity & predicted_cavity)
    if has_wall and overlap >= MIN_CAVITY_DICE * (given_cavity.sum() + predicted_cavity.sum()):
        is_overruled = is_given & (given_cavity | predicted_cavity)
        classes[is_overruled] = given[is_overruled]
    elif given_cavity.any() and not has_wall and not predicted_cavity.any():
        # If the slice is ventricle, a wall surrounds the given cavity.
        is_ring = (
            ndimage.binary_dilation(given_cavity, iterations=WALL_PIXELS) & ~given_cavity & (predicted != RV_CLASS)
        )
        classes[is_ring] = alternatives[is_ring] = UNKNOWN_CLASS
    return classes, alternatives

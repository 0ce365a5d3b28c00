"""Trains the appearance model that checks whole-heart results."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from heartfit.errors import InputError, ModelError
from heartfit.geometry.shape_model import compute_principal_modes
from heartfit.whole_heart.atlas_method import PropagationResult, compute_labels
from heartfit.whole_heart.quality.appearance_model import (
    SHAPE_SLICE,
    TEXTURE_SLICE,
    AppearanceModel,
    compute_chamber_centroids,
    extract_appearance_vector,
)
from heartfit.whole_heart.settings import DEFAULT_SETTINGS

MIN_SCAN_COUNT = 5
EXPLAINED_VARIANCE_FRACTION = 0.99


def train_appearance_model(propagations: Iterable[PropagationResult]) -> AppearanceModel:
    """Learn the shape and texture of the chambers from at least `MIN_SCAN_COUNT` scans with a registered atlas."""
    centroids = None
    vectors = []
    for propagation in propagations:
        image = propagation.localization.moving_image.image
        _, labels = compute_labels(propagation, image.grid, DEFAULT_SETTINGS)
        if centroids is None:
            centroids = compute_chamber_centroids(propagation.registrations[0].atlas.labels)
        vector = None if centroids is None else extract_appearance_vector(image, labels, centroids)
        if vector is None:
            raise ModelError("The atlas does not label all four chambers. Omit `model` to use the shipped one.")
        vectors.append(vector)
    if centroids is None or len(vectors) < MIN_SCAN_COUNT:
        raise InputError(f"An appearance model needs at least {MIN_SCAN_COUNT} scans, got {len(vectors)}. Add scans.")
    if np.isnan(vectors).all(axis=0).any():
        raise InputError(
            "One part of the heart is outside the field of view of every scan. "
            "Add a scan that covers the whole heart with a margin."
        )
    return learn_appearance_model(np.array(vectors), centroids)


def learn_appearance_model(vectors: np.ndarray, centroids: np.ndarray) -> AppearanceModel:
    """Fit the model, and estimate its typical residuals by leave-one-out cross-validation.

    Args:
        vectors: (scans, chambers, features) from `extract_appearance_vector`; NaN outside the field of view.
        centroids: The atlas's chamber centroids, with which the vectors were extracted.
    """
    held_out_residuals = [
        _fit_principal_modes(np.delete(vectors, index, axis=0), centroids).compute_residuals(vector)
        for index, vector in enumerate(vectors)
    ]
    return replace(_fit_principal_modes(vectors, centroids), typical_residuals=np.mean(held_out_residuals, axis=0))


def _fit_principal_modes(vectors: np.ndarray, centroids: np.ndarray) -> AppearanceModel:
    """Run one PCA of shape and texture, each divided by its standard deviation. NaN counts as the mean."""
    mean = np.ma.masked_invalid(vectors).mean(axis=0).filled(np.nan)
    deviations = np.nan_to_num(vectors - mean)
    scales = np.empty(mean.shape[-1])
    for features in (SHAPE_SLICE, TEXTURE_SLICE):
        scales[features] = deviations[..., features].std() + 1e-6
    modes = compute_principal_modes((deviations / scales).reshape(len(vectors), -1), EXPLAINED_VARIANCE_FRACTION)
    return AppearanceModel(centroids, mean.astype(np.float32), scales, modes.astype(np.float16), np.ones(len(mean)))

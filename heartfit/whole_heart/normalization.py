"""Normalizes CT and MRI intensities to a scale on which air is near 0 and blood near 1."""

import numpy as np

from heartfit.image.intensity import MAX_NORMALIZED_INTENSITY
from heartfit.image.modality import SUBSAMPLE_SLICES
from heartfit.image.volume import Volume
from heartfit.options import Modality

FAT_HU = -60
TISSUE_HU = 40
BLOOD_HU = 200
# A piecewise linear map. It compresses the steps from lung to fat and from blood to bone, which would otherwise
# dominate the heart's own edges.
CT_KNOTS_HU = (-900, -200, -100, TISSUE_HU, BLOOD_HU, 400, 800)
CT_KNOT_INTENSITIES = (0.05, 0.17, 0.22, 0.55, 0.97, 1.17, 1.25)
SLICES_PER_CHUNK = 4
BLOOD_PERCENTILE = 70
# Limits of a scan's contrast enhancement, relative to BLOOD_HU - TISSUE_HU.
ENHANCEMENT_RANGE = (0.65, 4.0)
DARK_PERCENTILE = 0.5
BRIGHT_PERCENTILE = 97


def normalize_intensities(volume: Volume, modality: Modality, heart_values: np.ndarray | None = None) -> Volume:
    """Return the volume with normalized float32 intensities.

    Args:
        volume: Stored intensities; Hounsfield units for CT.
        modality: The volume's modality.
        heart_values: Stored intensities sampled inside the heart, once it is localized. They set the scale of MRI,
            and compensate for the strength of CT's contrast enhancement.
    """
    if heart_values is not None and not heart_values.size:
        heart_values = None
    normalize = _normalize_ct if modality == Modality.CT else _normalize_mri
    return Volume(normalize(volume.values, heart_values).astype(np.float32, copy=False), volume.grid)


def _normalize_ct(values: np.ndarray, heart_values: np.ndarray | None) -> np.ndarray:
    knots_hu = np.array(CT_KNOTS_HU, float)
    if heart_values is not None:
        enhancement = (np.percentile(heart_values, BLOOD_PERCENTILE) - TISSUE_HU) / (BLOOD_HU - TISSUE_HU)
        knots_hu += np.maximum(knots_hu - TISSUE_HU, 0) * (np.clip(enhancement, *ENHANCEMENT_RANGE) - 1)
    # A sum of float32 ramps, slice by slice, is several times faster than `np.interp`.
    slopes = np.diff(CT_KNOT_INTENSITIES) / np.diff(knots_hu)
    normalized = np.full(values.shape, CT_KNOT_INTENSITIES[0] - slopes @ knots_hu[:-1], np.float32)
    ramps = np.column_stack([knots_hu[:-1], knots_hu[1:], slopes]).astype(np.float32)
    for start in range(0, len(values), SLICES_PER_CHUNK):
        chunk = slice(start, start + SLICES_PER_CHUNK)
        for lower_hu, upper_hu, slope in ramps:
            normalized[chunk] += slope * np.clip(values[chunk], lower_hu, upper_hu)
    return normalized


def _normalize_mri(values: np.ndarray, heart_values: np.ndarray | None) -> np.ndarray:
    dark_level = values.min()
    if dark_level < 0:
        # A few negative outliers, such as resampling artifacts, must not set the scale.
        dark_level = min(np.percentile(values[SUBSAMPLE_SLICES], DARK_PERCENTILE), 0)
    sample = values if heart_values is None else heart_values
    bright_level = np.percentile(sample[sample >= sample.mean()], BRIGHT_PERCENTILE)
    intensity_range = (bright_level - dark_level) or 1
    return np.clip((values - dark_level) / intensity_range, 0, MAX_NORMALIZED_INTENSITY)

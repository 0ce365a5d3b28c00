"""Averages a network's predictions over translations of the image, in the slices where it is least certain.

Pooling makes a U-Net depend on the image's position modulo its coarsest stride. Near the valves, a translation by a
few pixels can decide whether a slice is ventricle. In a cine, the adjacent frames average this noise out instead.
"""

import numpy as np

from heartfit.learning.unet import Weights, predict_slices
from heartfit.myocardium.fitting.postprocessing import BACKGROUND_CLASS

# (rows, columns). With the untranslated image, they spread evenly over the 16 x 16 positions within one stride.
SHIFTS_PIXELS = ((3, 6), (6, -3), (-6, 3), (-3, -6))
REFINED_SLICE_COUNT = 3


def refine_uncertain_slices(weights: Weights, images: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return a copy of `probabilities` in which the least certain slices are the means over `SHIFTS_PIXELS`.

    Args:
        weights: The network.
        images: (slices, rows, columns) its input.
        probabilities: (slices, rows, columns, classes) its output.
    """
    background = probabilities[..., BACKGROUND_CLASS]
    slice_indices = np.argsort(np.sum(background * (1 - background), axis=(1, 2)))[-REFINED_SLICE_COUNT:]
    totals = probabilities[slice_indices]
    counts = np.ones((*images.shape[1:], 1), np.float32)
    margin = np.abs(SHIFTS_PIXELS).max()
    padded_images = np.pad(images[slice_indices], ((0, 0), (margin, margin), (margin, margin)), "edge")
    for shift in SHIFTS_PIXELS:
        offsets_and_sizes = list(zip(shift, images.shape[1:], strict=True))
        crop = (slice(margin + offset, margin + offset + size) for offset, size in offsets_and_sizes)
        source = (slice(max(-offset, 0), size - max(offset, 0)) for offset, size in offsets_and_sizes)
        target = [slice(max(offset, 0), size + min(offset, 0)) for offset, size in offsets_and_sizes]
        totals[:, *target] += predict_slices(weights, padded_images[:, *crop])[:, *source]
        counts[*target] += 1
    refined = probabilities.copy()
    refined[slice_indices] = totals / counts
    return refined

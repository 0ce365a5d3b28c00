"""Labels the short-axis slices around the valves, and locates a valve between them.

The short-axis network follows ACDC's experts, who leave a slice unlabeled once it shows the right atrium. The basal
network was trained on slices of 3D hearts, and distinguishes the atria and both arteries from the ventricles.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D
from heartfit.image.scan import Scan
from heartfit.learning.unet import Weights, predict_slices
from heartfit.myocardium.long_axis.labeling import build_periodic_kernel
from heartfit.myocardium.long_axis.window import (
    BASAL_DEPTH_RANGE,
    BASAL_HEART_REGION,
    build_basal_window,
    normalize_intensities,
)
from heartfit.parallel import map_in_threads

TEMPORAL_SIGMA_CYCLES = 0.03
# The scale of the logistic transition between a slice beyond a valve and one in its ventricle.
TRANSITION_MM = 3.0
# The probability that a slice is misclassified at any distance from the valve.
OUTLIER_PROBABILITY = 0.02
# The network repeats its errors in every frame, so a cine counts as at most this many independent frames.
MAX_INDEPENDENT_FRAME_COUNT = 6
DEPTH_OFFSETS_MM = np.linspace(-35, 35, 71)


@dataclass(frozen=True, eq=False)
class BasalSlices:
    """The basal network's output for S slices in each of F frames.

    Attributes:
        coordinate_system: The stack's heart coordinates.
        window: The sampling grid of each slice.
        slice_indices: (S,) ascending, indexed from the base.
        probabilities: (F, S, rows, columns, classes), where a class is a label value. They are 0 in a missing slice.
        mitral_centers: (F, 3) the center of the mitral valve in the long-axis views, in heart coordinates.
    """

    coordinate_system: HeartCoordinateSystem
    window: SamplingGrid2D
    slice_indices: np.ndarray
    probabilities: np.ndarray
    mitral_centers: np.ndarray

    @property
    def slice_positions_mm(self) -> np.ndarray:
        """(S,) z of each slice."""
        return self.coordinate_system.slice_positions_mm[self.slice_indices]


@dataclass(frozen=True)
class ValvePrior:
    """Where a valve lies along z, relative to the mitral valve of the long-axis views.

    Attributes:
        mean_mm: The mean of its offset toward the apex, averaged over the cycle.
        sigma_mm: The standard deviation of that offset.
        excursion_ratios: Equally likely ratios of its excursion to the mitral valve's.
        min_area_mm2: A slice in which a smaller area is labeled on either side of the valve has less weight.
    """

    mean_mm: float
    sigma_mm: float
    excursion_ratios: tuple[float, ...]
    min_area_mm2: float


def label_basal_slices(
    scan: Scan,
    frame_indices: list[int],
    coordinate_system: HeartCoordinateSystem,
    mitral_centers: np.ndarray,
    lv_length_mm: float,
    weights: Weights,
) -> BasalSlices:
    """Run the basal network on the slices near the valves.

    Args:
        scan: The short-axis cine.
        frame_indices: F of its frames, in temporal order.
        coordinate_system: Its heart coordinates.
        mitral_centers: (F, 3) in those coordinates.
        lv_length_mm: From the mitral valve to the apex, at end diastole.
        weights: The basal network.
    """
    window = build_basal_window(mitral_centers[:, :2].mean(axis=0), lv_length_mm)
    depth_range_mm = mitral_centers[:, 2].mean() + lv_length_mm * np.array(BASAL_DEPTH_RANGE)
    start, stop = np.searchsorted(coordinate_system.slice_positions_mm, depth_range_mm)
    slice_indices = np.arange(start, max(stop, start + 1))
    images = np.array(
        map_in_threads(
            lambda index: coordinate_system.resample(scan.voxels[index], window)[slice_indices], frame_indices
        )
    )
    # Some exports add an offset to magnitude images.
    images = np.maximum(images - scan.voxels[frame_indices[0]].min(), 0)
    # A slice's brightness differs from that of its neighbors, but not between its frames.
    images = np.stack([normalize_intensities(frames, BASAL_HEART_REGION) for frames in images.swapaxes(0, 1)], axis=1)
    probabilities = predict_slices(weights, images.reshape(-1, *window.shape)).reshape(*images.shape, -1)
    probabilities = np.tensordot(build_periodic_kernel(len(images), TEMPORAL_SIGMA_CYCLES), probabilities, 1)
    probabilities[:, np.isin(coordinate_system.slice_indices[slice_indices], scan.missing_slices)] = 0
    return BasalSlices(coordinate_system, window, slice_indices, probabilities, mitral_centers)


def estimate_valve_depths_mm(
    slices: BasalSlices, ventricle_areas_mm2: np.ndarray, neighbor_areas_mm2: np.ndarray, prior: ValvePrior
) -> tuple[np.ndarray, np.ndarray]:
    """Locate a valve that moves in phase with the mitral valve.

    Args:
        slices: The labeled slices.
        ventricle_areas_mm2: (F, S) the area around the valve that is labeled as its ventricle.
        neighbor_areas_mm2: (F, S) the area that is labeled as the atrium or artery beyond it.
        prior: The valve's position relative to the mitral valve.

    Returns:
        The (F,) posterior means of its z, and their (F,) standard deviations.
    """
    mitral_depths_mm = slices.mitral_centers[:, 2]
    descents_mm = np.outer(prior.excursion_ratios, mitral_depths_mm - mitral_depths_mm.mean())
    # (offsets, excursions, frames)
    depths_mm = mitral_depths_mm.mean() + DEPTH_OFFSETS_MM[:, None, None] + descents_mm
    fractions = expit((slices.slice_positions_mm - depths_mm[..., None]) / TRANSITION_MM)
    fractions = OUTLIER_PROBABILITY + (1 - 2 * OUTLIER_PROBABILITY) * fractions
    cross_entropies = ventricle_areas_mm2 * np.log(fractions) + neighbor_areas_mm2 * np.log(1 - fractions)
    total_areas_mm2 = np.maximum(ventricle_areas_mm2 + neighbor_areas_mm2, prior.min_area_mm2)
    frame_weight = min(MAX_INDEPENDENT_FRAME_COUNT / len(mitral_depths_mm), 1)
    log_priors = -(((DEPTH_OFFSETS_MM[:, None] - prior.mean_mm) / prior.sigma_mm) ** 2) / 2
    posterior = softmax(frame_weight * (cross_entropies / total_areas_mm2).sum(axis=(2, 3)) + log_priors)
    means_mm = np.tensordot(posterior, depths_mm)
    return means_mm, np.sqrt(np.tensordot(posterior, (depths_mm - means_mm) ** 2))

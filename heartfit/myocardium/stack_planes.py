"""Estimates the valve planes of a cine from its short-axis stack alone.

One frame locates a valve only to within a slice, but the cine shows when the valve passes each slice. The valve is
taken to descend in proportion to the contraction of the slices below it: `depth = diastolic depth + excursion *
contraction`. Both parameters are their posterior means, given the slices that the ventricle covers in each frame.
So the plane is as smooth and periodic as the contraction. It is parallel to the slices.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.special import expit, softmax

from heartfit.geometry.grid import Grid
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.frame import Frame
from heartfit.result.valve_plane import ValvePlane
from heartfit.structures import LV, RV

# The prior mean of the excursion, as `factor * length * change / (change + HALF_EXCURSION_AREA_CHANGE)`, from the LV's
# length and fractional area change. At 90 mm, the mitral valve of a normal heart (0.6) descends by 13.5 mm, and that
# of a failing one (0.2) by 7.5 mm.
EXCURSION_FACTORS = {LV.label: 0.25, RV.label: 0.33}
HALF_EXCURSION_AREA_CHANGE = 0.4
EXCURSION_RELATIVE_SIGMA = 0.3
# The scale of the logistic transition between a slice in the atrium and one in the ventricle.
TRANSITION_MM = 1.5
# The probability that a slice is misclassified at any distance from the valve.
OUTLIER_PROBABILITY = 0.02
# Adjacent frames have correlated errors, so a cine counts as at most this many independent frames.
MAX_INDEPENDENT_FRAME_COUNT = 10
# The contraction's Gaussian filter, as a fraction of the cycle.
SMOOTHING_SIGMA_CYCLES = 0.03
# The grid of the posterior: standard deviations of the excursion, and mm from the mean observed depth.
EXCURSION_SCORES = np.linspace(-3, 3, 25)
DEPTH_OFFSETS_MM = np.linspace(-20, 20, 81)


def estimate_stack_planes(frames: Sequence[Frame], grid: Grid) -> dict[int, dict[int, ValvePlane]]:
    """Estimate both ventricles' planes, by frame index and then by cavity label.

    Args:
        frames: Frames with a `MedialFitState` and labels of whole slices, in temporal order.
        grid: The grid of their labels.
    """
    states = [get_medial_state(frame) for frame in frames]
    coordinate_system = states[0].parameters.build_coordinate_system(grid)
    slice_indices = coordinate_system.slice_indices
    slice_positions_mm = coordinate_system.slice_positions_mm
    lv_areas = np.array(
        [np.count_nonzero(coordinate_system.get_slices(frame.labels) == LV.label, axis=(1, 2)) for frame in frames]
    )
    area_changes = compute_area_changes(lv_areas)
    lv_length_mm = np.count_nonzero(lv_areas, axis=1).max() * coordinate_system.slice_spacing_mm
    base_slices = slice_indices[[state.parameters.base_slices for state in states]]

    planes_by_frame: dict[int, dict[int, ValvePlane]] = {frame.index: {} for frame in frames}
    for label, factor in EXCURSION_FACTORS.items():
        depths_mm = estimate_valve_depths_mm(
            base_slices[:, SHELLS.index(label)],
            slice_positions_mm,
            factor * lv_length_mm * area_changes / (area_changes.max() + HALF_EXCURSION_AREA_CHANGE),
            slice_indices[states[0].missing_slices],
        )
        for frame, depth_mm in zip(frames, depths_mm, strict=True):
            point = coordinate_system.to_world(np.array([0, 0, depth_mm]))
            planes_by_frame[frame.index][label] = ValvePlane(point, coordinate_system.axes[2])
    return planes_by_frame


def compute_area_changes(areas: np.ndarray) -> np.ndarray:
    """Return the (frames,) fractional decrease from the largest of the (frames, slices) cavity areas.

    Only the slices that show the cavity in every frame are used, so the base has no effect.
    """
    totals = areas[:, areas.all(axis=0)].sum(axis=1, dtype=float)
    totals = ndimage.gaussian_filter1d(totals, SMOOTHING_SIGMA_CYCLES * len(totals), mode="wrap")
    return 1 - totals / totals.max() if totals.any() else totals


def estimate_valve_depths_mm(
    base_slices: np.ndarray,
    slice_positions_mm: np.ndarray,
    expected_descents_mm: np.ndarray,
    missing_slices: Sequence[int] | np.ndarray = (),
) -> np.ndarray:
    """Return the (frames,) z of one valve.

    Args:
        base_slices: (frames,) the ventricle's most basal slice, indexed from the base.
        slice_positions_mm: (slices,) ascending z.
        expected_descents_mm: (frames,) the prior mean of the valve's displacement from its diastolic position.
        missing_slices: The slices without an image, indexed from the base.
    """
    slice_spacing_mm = slice_positions_mm[1] - slice_positions_mm[0]
    # The slice beyond the stack, with index -1, counts as atrium. `stack_checks` tests that assumption.
    slice_indices = np.setdiff1d(np.arange(base_slices.min() - 1, base_slices.max() + 2), missing_slices)
    positions_mm = slice_positions_mm[0] + slice_spacing_mm * slice_indices
    signs = np.where(slice_indices >= base_slices[:, None], 1, -1)

    mean_depth_mm = slice_positions_mm[base_slices].mean() - slice_spacing_mm / 2
    centered_descents_mm = expected_descents_mm - expected_descents_mm.mean()
    descents_mm = np.outer(1 + EXCURSION_RELATIVE_SIGMA * EXCURSION_SCORES, centered_descents_mm)
    # (offsets, excursions, frames)
    depths_mm = mean_depth_mm + DEPTH_OFFSETS_MM[:, None, None] + descents_mm
    agreements = expit(signs * (positions_mm - depths_mm[..., None]) / TRANSITION_MM)
    log_likelihoods = np.log(OUTLIER_PROBABILITY + (1 - 2 * OUTLIER_PROBABILITY) * agreements).sum(axis=(2, 3))
    frame_weight = min(MAX_INDEPENDENT_FRAME_COUNT / len(base_slices), 1)
    return np.tensordot(softmax(frame_weight * log_likelihoods - EXCURSION_SCORES**2 / 2), depths_mm)

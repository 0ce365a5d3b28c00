"""The volume of a structure in one frame, and whether that volume is a measurement."""

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.result.basal_fractions import count_weighted_voxels
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import CHAMBERS, LV, LV_WALL, Structure

MIN_CURVE_FRAMES = 3
# A chamber or the LV wall, from a premature infant's at end systole to a giant atrium.
PLAUSIBLE_VOLUME_RANGE_ML = (0.1, 3000.0)


def compute_volume_ml(labels: np.ndarray, grid: Grid, structure: Structure) -> float:
    """Return the volume of a structure's voxels in a label map on `grid`."""
    return np.count_nonzero(labels == structure.label) * grid.voxel_volume_ml


def get_volume_ml(result: Result, frame: Frame, structure: Structure) -> float:
    """Return the labeled volume of a structure, whether or not it is a measurement.

    A voxel at a valve plane counts by its fraction.
    """
    return float(count_weighted_voxels(frame, result.grid)[structure.label]) * result.grid.voxel_volume_ml


def find_unmeasured_reason(result: Result, frame: Frame, structure: Structure) -> UnmeasuredReason | None:
    """Return why the labeled volume is not a measurement, or None if it is one."""
    reason = frame.unmeasured.get(structure.label)
    if reason and not (reason is UnmeasuredReason.BASE_NOT_COVERED and _is_base_confirmed(result, structure)):
        return reason
    if not frame.voxel_counts[structure.label]:
        return UnmeasuredReason.UNLABELED
    min_ml, max_ml = PLAUSIBLE_VOLUME_RANGE_ML
    if structure in (*CHAMBERS, LV_WALL) and not min_ml <= get_volume_ml(result, frame, structure) <= max_ml:
        return UnmeasuredReason.IMPLAUSIBLE_VOLUME
    return None


def is_measurable(result: Result, frame: Frame, structure: Structure) -> bool:
    """Return whether the result has the structure, and its volume in `frame` is a measurement."""
    return structure in result.structures and find_unmeasured_reason(result, frame, structure) is None


def compute_volume_curves(result: Result) -> dict[Structure, np.ndarray]:
    """Return the (frames,) volumes in mL of each chamber that is measurable in every frame.

    A result with fewer than `MIN_CURVE_FRAMES` frames, such as an ED and ES pair, has no curves.
    """
    if len(result.frames) < MIN_CURVE_FRAMES:
        return {}
    return {
        chamber: np.array([get_volume_ml(result, frame, chamber) for frame in result.frames])
        for chamber in CHAMBERS
        if all(is_measurable(result, frame, chamber) for frame in result.frames)
    }


def _is_base_confirmed(result: Result, structure: Structure) -> bool:
    """A base that the user has chosen in any frame confirms that the stack includes that ventricle's base."""
    cavity = LV if structure == LV_WALL else structure
    return any(
        isinstance(frame.state, MedialFitState) and cavity.label in frame.state.corrections.bases
        for frame in result.frames
    )

"""Withholds the volumes that a blank slice makes wrong."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.image.plausibility import find_blank_slices, get_slice_axis
from heartfit.image.scan import Scan
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.result import Result


def withhold_blank_frames(result: Result, scan: Scan) -> Result:
    """Mark each frame as unmeasured that has a blank slice in or beside its labels, unless it is left out.

    A medial fit state records its blank slices, so that a refit finds the reasons again without the image.
    """
    is_blank = find_blank_slices(scan)
    if not is_blank.any():
        return result
    frames = []
    for frame in result.frames:
        blank_slices = tuple(np.flatnonzero(is_blank[frame.index]).tolist())
        state = (
            replace(frame.state, blank_slices=blank_slices) if isinstance(frame.state, MedialFitState) else frame.state
        )
        # This reason replaces any other, since a correction that lifts the other leaves the slice blank.
        unmeasured = {**frame.unmeasured, **find_blank_slice_reasons(frame, result, blank_slices)}
        frames.append(replace(frame, state=state, unmeasured=unmeasured) if blank_slices else frame)
    return replace(result, frames=tuple(frames))


def find_blank_slice_reasons(frame: Frame, result: Result, blank_slices: Iterable[int]) -> dict[int, UnmeasuredReason]:
    """Return, by label, the reasons that the frame's `blank_slices` give. They are indexed as in the grid."""
    left_out = frame.state.corrections.left_out if isinstance(frame.state, MedialFitState) else ()
    labeled_range = frame.bounding_box[get_slice_axis(result.grid)]
    if not any(
        labeled_range.start - 1 <= index <= labeled_range.stop for index in blank_slices if index not in left_out
    ):
        return {}
    return {
        structure.label: UnmeasuredReason.BLANK_SLICE
        for structure in result.structures
        if frame.unmeasured.get(structure.label) is not UnmeasuredReason.ASSUMED_THICKNESS
    }

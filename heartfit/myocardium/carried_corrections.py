"""Carries the pins of one frame to its neighbors in a cine, and finds the frames that have yet to follow a correction.

Without this, a contour that is corrected at end diastole would only move end diastole to an uncorrected frame.
"""

import numpy as np

from heartfit.myocardium.carried_bases import MIN_CINE_FRAME_COUNT, compute_carried_bases, compute_model_radius_mm
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.fit_state import CarriedPin
from heartfit.result.frame import Frame
from heartfit.result.result import Result

# A pin's weight falls to 0 where the heart's size differs by this fraction of its range over the cycle.
PIN_CARRY_FRACTION = 0.35
# It also ends at this fraction of the cycle, since the heart's shape changes while its size stays.
MAX_PIN_CARRY_CYCLES = 0.2
# Rounding makes a stored weight equal to one that is computed on another machine.
WEIGHT_DECIMALS = 1


def compute_carried_pins(result: Result) -> dict[int, tuple[CarriedPin, ...]]:
    """Return, by frame index, the pins of other frames that apply to each frame of a short-axis result."""
    frames = result.frames
    carried_by_frame: dict[int, tuple[CarriedPin, ...]] = {frame.index: () for frame in frames}
    if len(frames) < MIN_CINE_FRAME_COUNT:
        return carried_by_frame
    radii_mm = np.array(list(map(compute_model_radius_mm, frames)))
    range_mm = max(PIN_CARRY_FRACTION * np.ptp(radii_mm), np.finfo(np.float32).eps)
    intervals = np.arange(1, 1 + int(MAX_PIN_CARRY_CYCLES * len(frames)))
    for position, frame in enumerate(frames):
        state = get_medial_state(frame)
        # Format 1 has no `source`, and its corrections stay in their frame.
        if not (state.source and state.corrections.pins):
            continue
        for positions in ((position + intervals) % len(frames), (position - intervals) % len(frames)):
            weights = np.minimum.accumulate(1 - np.abs(radii_mm[positions] - radii_mm[position]) / range_mm)
            for other_position, weight in zip(positions, weights.round(WEIGHT_DECIMALS).tolist(), strict=True):
                if weight > 0:
                    carried_pins = tuple(CarriedPin(pin, weight) for pin in state.corrections.pins)
                    carried_by_frame[frames[other_position].index] += carried_pins
    return carried_by_frame


def list_stale_frames(result: Result) -> list[Frame]:
    """Return the frames of a short-axis result that have yet to follow the bases or the pins of the others."""
    bases_by_frame, pins_by_frame = compute_carried_bases(result), compute_carried_pins(result)
    return [
        frame
        for frame in result.frames
        if (state := get_medial_state(frame)).carried_bases != bases_by_frame[frame.index]
        or state.carried_pins != pins_by_frame[frame.index]
    ]

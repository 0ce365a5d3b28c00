"""The frames of a chamber's largest and smallest volume, and whether the cine determines them.

Every value that compares phases depends on these two frames, and is withheld with the reason given here.
"""

from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.image.label_checks import count_slice_voxels
from heartfit.measurement.volumes import find_unmeasured_reason, get_volume_ml, is_measurable
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import LV, RV, Structure

# Below this, a change of the LV's volume is within the noise of segmenting one image twice.
MIN_EJECTION_FRACTION = 0.03
# A shorter series is taken to be selected phases, such as ED and ES, and not a sampled cycle.
MIN_CYCLE_FRAMES = 5
# From this many frames, the last is close enough to the first to be end diastole instead of it.
MIN_PERIODIC_FRAMES = 10
# In a whole beat, the change from the last frame to the first is at most this multiple of the largest other step.
MAX_CLOSING_STEP_RATIO = 1.5
# One beat traverses its volume range twice. This multiple of that path means several beats, or frames out of order.
MAX_PATH_LENGTH_RATIO = 2.5
# A partly labeled frame is the true extreme if, in its own slices, it exceeds the measured one by this fraction.
MIN_PARTIAL_EXCESS_FRACTION = 0.1

# A chamber that is withheld for one of these reasons is at least as large as its labels.
_TRUNCATION_REASONS = (
    UnmeasuredReason.CUT_BY_FIELD_OF_VIEW,
    UnmeasuredReason.BASE_NOT_COVERED,
    UnmeasuredReason.APEX_NOT_COVERED,
)


@dataclass(frozen=True)
class ChamberPhases:
    """The extremes of one chamber's volume: ED and ES for a ventricle.

    Attributes:
        largest: The frame of largest volume; None if the cine does not determine it.
        smallest: The frame of smallest volume; likewise.
        withheld_reason: Why either is None.
    """

    largest: Frame | None
    smallest: Frame | None
    withheld_reason: UnmeasuredReason | None = None


def find_chamber_phases(result: Result, chamber: Structure) -> ChamberPhases:
    """Find a chamber's own extremes. Frames that the user has chosen as ED or ES apply to both ventricles."""
    is_ventricle = chamber in (LV, RV)
    ed_index, es_index = (result.metadata.ed, result.metadata.es) if is_ventricle else (None, None)
    # A user who names both frames vouches for them.
    if None in (ed_index, es_index) and (defect := find_cycle_defect(result)):
        return ChamberPhases(None, None, defect)

    candidates = [
        frame
        for frame in result.frames
        if is_measurable(result, frame, chamber) and frame.index not in (ed_index, es_index)
    ]
    candidates.sort(key=lambda frame: get_volume_ml(result, frame, chamber), reverse=True)
    largest = _select_extreme(result, chamber, ed_index, candidates[:1], is_largest=True)
    smallest = _select_extreme(result, chamber, es_index, candidates[-1:], is_largest=False)
    if largest is smallest:
        return ChamberPhases(None, None, UnmeasuredReason.PHASE_UNMEASURED)
    if largest is None or smallest is None:
        return ChamberPhases(largest, smallest, UnmeasuredReason.PHASE_UNMEASURED)
    ejection_fraction = 1 - get_volume_ml(result, smallest, chamber) / get_volume_ml(result, largest, chamber)
    if is_ventricle and ejection_fraction < MIN_EJECTION_FRACTION:
        # An LV that contracts shows that the frames are different phases, so a failing RV keeps its values.
        is_failing_rv = chamber == RV and ejection_fraction > 0 and not find_chamber_phases(result, LV).withheld_reason
        if not is_failing_rv:
            return ChamberPhases(None, None, UnmeasuredReason.NO_CONTRACTION)
    return ChamberPhases(largest, smallest)


def find_ed_and_es(result: Result) -> tuple[Frame | None, Frame | None]:
    """Return the LV's end diastole and end systole. Each is None unless the user chose it or the cine determines it.

    In contrast, `Result.phases` always has two frames to display.
    """
    if not result.phases:
        return None, None
    phases = find_chamber_phases(result, LV)
    ed_index, es_index = result.metadata.ed, result.metadata.es
    return (
        phases.largest if ed_index is None else result.frame(ed_index),
        phases.smallest if es_index is None else result.frame(es_index),
    )


def find_cycle_defect(result: Result) -> UnmeasuredReason | None:
    """Return why the frames are not one whole heartbeat, according to the header or else to the LV's volumes."""
    return result.cycle_defect or _find_curve_defect(result)


def _select_extreme(
    result: Result, chamber: Structure, chosen_index: int | None, extremes: list[Frame], is_largest: bool
) -> Frame | None:
    """Return the chosen frame, or else the measured extreme unless an unmeasured frame could exceed it."""
    if chosen_index is not None:
        frame = result.frame(chosen_index)
        return frame if is_measurable(result, frame, chamber) else None
    if not extremes:
        return None
    (extreme,) = extremes
    unmeasured_frames = [frame for frame in result.frames if not is_measurable(result, frame, chamber)]
    if any(_could_exceed_extreme(result, chamber, frame, extreme, is_largest) for frame in unmeasured_frames):
        return None
    return extreme


def _could_exceed_extreme(result: Result, chamber: Structure, frame: Frame, extreme: Frame, is_largest: bool) -> bool:
    """Return whether the chamber's true volume in the unmeasured `frame` could lie beyond that in `extreme`."""
    reason = find_unmeasured_reason(result, frame, chamber)
    if result.pipeline is Pipeline.LABELS and reason is UnmeasuredReason.UNLABELED:
        return False  # A label map made elsewhere often has a chamber in its own ED and ES only.
    if reason is UnmeasuredReason.PARTLY_LABELED:
        counts, extreme_counts = (
            count_slice_voxels(other.labels == chamber.label, result.grid) for other in (frame, extreme)
        )
        excess = counts.sum() - extreme_counts[counts > 0].sum()
        return bool((excess if is_largest else -excess) > MIN_PARTIAL_EXCESS_FRACTION * counts.sum())
    is_larger = get_volume_ml(result, frame, chamber) > get_volume_ml(result, extreme, chamber)
    if reason in _TRUNCATION_REASONS and is_larger:
        return is_largest
    return frame in _list_neighbors(result, extreme, is_largest)


def _list_neighbors(result: Result, extreme: Frame, is_largest: bool) -> list[Frame]:
    """Return the adjacent frames in the cycle. A short series that starts with its largest volume starts at ED."""
    frames = result.frames
    position = frames.index(extreme)
    successor = frames[(position + 1) % len(frames)]
    if is_largest and position == 0 and len(frames) < MIN_PERIODIC_FRAMES:
        return [successor]
    return [frames[position - 1], successor]


def _find_curve_defect(result: Result) -> UnmeasuredReason | None:
    """Check that the LV's measured volumes change and, in consecutive frames, trace one whole beat."""
    frames = [frame for frame in result.frames if is_measurable(result, frame, LV)]
    is_sampled_cycle = len(frames) >= MIN_CYCLE_FRAMES
    is_complete = len(frames) == len(result.frames)
    if not (is_sampled_cycle or is_complete):
        return None
    volumes_ml = np.array([get_volume_ml(result, frame, LV) for frame in frames])
    if is_complete and len(frames) > 1 and np.ptp(volumes_ml) < MIN_EJECTION_FRACTION * volumes_ml.max():
        return UnmeasuredReason.NO_CONTRACTION
    is_consecutive = result.frames[-1].index - result.frames[0].index == len(result.frames) - 1
    if not (is_sampled_cycle and is_consecutive):
        return None
    steps_ml = np.abs(np.diff(volumes_ml))
    closing_step_ml = abs(volumes_ml[0] - volumes_ml[-1])
    if steps_ml.sum() + closing_step_ml > MAX_PATH_LENGTH_RATIO * 2 * np.ptp(volumes_ml):
        return UnmeasuredReason.NOT_GATED
    is_minimum_at_end = volumes_ml.argmin() in (0, len(frames) - 1)
    if is_complete and is_minimum_at_end and closing_step_ml > MAX_CLOSING_STEP_RATIO * steps_ml.max():
        return UnmeasuredReason.PARTIAL_CYCLE
    return None

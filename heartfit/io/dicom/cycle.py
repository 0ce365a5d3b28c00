"""Decides from the header whether a stack's frames are the phases of one beat, and include ED and ES."""

import statistics
from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.io.demographics import HEART_RATE_RANGE_BPM
from heartfit.io.dicom.stacks import DicomStack, SliceAcquisition, get_first_frames
from heartfit.io.dicom.timing import MS_PER_MINUTE

DEFAULT_INTERVAL_MS = MS_PER_MINUTE / 70
MIN_ESTIMATED_INTERVAL_MS = 400.0
MAX_ESTIMATED_INTERVAL_MS = 2000.0
# The ventricles have their end-diastolic volume from the end of atrial contraction until ejection starts.
ED_START_FRACTION = 0.895
ED_END_MS = 80.0
# Electromechanical systole lasts 546 - 2.1 * heart rate ms (Weissler et al., Circulation 37:149, 1968).
SYSTOLE_INTERCEPT_MS = 546.0
SYSTOLE_SLOPE_MS_PER_BPM = 2.1
MIN_SYSTOLE_MS = 200.0
ES_RANGE_SYSTOLE_FRACTIONS = (0.65, 1.2)
MAX_SYSTOLIC_GAP_FRACTION = 0.26
MAX_DIASTOLIC_GAP_FRACTION = 1 / 3  # Prospective gating omits late diastole.
MAX_SELECTED_PHASE_COUNT = 4  # More frames are a sampled cycle, and not a selection such as ED and ES.
MAX_BEAT_COUNT = 1.5

_NOT_GATED_WARNING = QualityWarning(
    WarningCode.UNMARKED_PHASES,
    "The DICOM headers do not mark the frames as phases of one heartbeat: they may follow contrast or breathing. "
    "Values that compare phases are withheld, unless the frames of end diastole and end systole are chosen.",
)


@dataclass(frozen=True, eq=False)
class CycleSampling:
    """The times at which a cine samples the cardiac cycle.

    Attributes:
        times_ms: (frames,) delays after the R wave.
        interval_ms: The RR interval: as stated, or else estimated.
    """

    times_ms: np.ndarray
    interval_ms: float

    @property
    def es_range_ms(self) -> tuple[float, float]:
        """The earliest and the latest plausible time of end systole."""
        rate_bpm = MS_PER_MINUTE / self.interval_ms
        systole_ms = max(SYSTOLE_INTERCEPT_MS - SYSTOLE_SLOPE_MS_PER_BPM * rate_bpm, MIN_SYSTOLE_MS)
        min_fraction, max_fraction = ES_RANGE_SYSTOLE_FRACTIONS
        return min_fraction * systole_ms, max_fraction * systole_ms

    @property
    def defect(self) -> UnmeasuredReason | None:
        """Why these times cannot give ED and ES, or None if they can."""
        if np.ptp(self.times_ms) > MAX_BEAT_COUNT * self.interval_ms:
            return UnmeasuredReason.NOT_GATED
        times_ms = np.sort(self.times_ms % self.interval_ms)
        has_ed = times_ms[0] <= ED_END_MS or times_ms[-1] >= ED_START_FRACTION * self.interval_ms
        es_start_ms, es_end_ms = self.es_range_ms
        gap_ends_ms = np.append(times_ms[1:], times_ms[0] + self.interval_ms)
        max_gap_fractions = np.where(times_ms < es_end_ms, MAX_SYSTOLIC_GAP_FRACTION, MAX_DIASTOLIC_GAP_FRACTION)
        is_sampled = (gap_ends_ms - times_ms <= max_gap_fractions * self.interval_ms).all()
        # Of three or more frames, a first or last one in this range is more likely the end of a truncated cine.
        es_candidates_ms = times_ms if len(times_ms) == 2 else times_ms[1:-1]
        has_es = any(es_start_ms <= time_ms <= es_end_ms for time_ms in es_candidates_ms)
        is_selected = len(times_ms) <= MAX_SELECTED_PHASE_COUNT and has_es
        return None if has_ed and (is_sampled or is_selected) else UnmeasuredReason.PARTIAL_CYCLE


def compute_heart_rate_bpm(acquisitions: list[SliceAcquisition]) -> float | None:
    """Return the median over the slices that state a plausible rate."""
    min_rate, max_rate = HEART_RATE_RANGE_BPM
    stated_rates = (frame.heart_rate_bpm for frame in get_first_frames(acquisitions))
    rates = [rate for rate in stated_rates if rate and min_rate <= rate <= max_rate]
    return statistics.median(rates) if rates else None


def compute_times_ms(acquisition: SliceAcquisition, heart_rate_bpm: float | None) -> np.ndarray:
    """Return each frame's delay after the R wave, from its percentage or trigger time; NaN if it has neither."""
    interval_ms = MS_PER_MINUTE / heart_rate_bpm if heart_rate_bpm else DEFAULT_INTERVAL_MS
    timings = (frame.timing for frame in acquisition)
    times_ms = [
        timing.trigger_ms if timing.percent is None else timing.percent / 100 * interval_ms for timing in timings
    ]
    return np.array(times_ms, float)


def compute_cycle_sampling(acquisitions: list[SliceAcquisition], heart_rate_bpm: float | None) -> CycleSampling | None:
    """Return the median times over acquisitions of equal length, or None if none of them states its times."""
    slice_times_ms = np.array([compute_times_ms(acquisition, heart_rate_bpm) for acquisition in acquisitions])
    is_timed = np.isfinite(slice_times_ms).all(axis=1)
    if slice_times_ms.shape[1] > 1:
        is_timed &= slice_times_ms.any(axis=1)  # Some exports write 0 for every trigger time.
    if not is_timed.any():
        return None
    times_ms = np.median(slice_times_ms[is_timed], axis=0)
    if heart_rate_bpm:
        return CycleSampling(times_ms, MS_PER_MINUTE / heart_rate_bpm)
    if acquisitions[0][0].timing.percent is not None or len(times_ms) <= 2:
        return CycleSampling(times_ms, DEFAULT_INTERVAL_MS)
    interval_ms = times_ms.max() + np.ptp(times_ms) / (len(times_ms) - 1)
    return CycleSampling(times_ms, float(np.clip(interval_ms, MIN_ESTIMATED_INTERVAL_MS, MAX_ESTIMATED_INTERVAL_MS)))


def is_gated(stack: DicomStack) -> bool:
    """A short-axis stack with frames is a cine unless its header contradicts that. A CT or volume must state it."""
    if stack.first_frame.timing.is_non_cardiac:
        return False
    if not stack.is_timed and (stack.first_frame.is_ct or stack.is_volume):
        return False
    return stack.is_cine


def assess_cycle(acquisitions: list[SliceAcquisition]) -> tuple[UnmeasuredReason | None, tuple[QualityWarning, ...]]:
    """Return the `Scan.cycle_defect` of acquisitions of equal length, and a warning that explains it."""
    if len(acquisitions[0]) == 1:
        return None, ()
    sampling = compute_cycle_sampling(acquisitions, compute_heart_rate_bpm(acquisitions))
    if not is_gated(DicomStack(acquisitions)) or (sampling and sampling.defect is UnmeasuredReason.NOT_GATED):
        return UnmeasuredReason.NOT_GATED, (_NOT_GATED_WARNING,)
    if sampling is None or sampling.defect is None:
        return None, ()
    first_ms, last_ms = sampling.times_ms.min(), sampling.times_ms.max()
    if acquisitions[0][0].timing.percent is None:
        span = f"{first_ms:.0f} to {last_ms:.0f} ms after the R wave"
    else:
        span = (
            f"{100 * first_ms / sampling.interval_ms:.0f} to {100 * last_ms / sampling.interval_ms:.0f} % of the beat"
        )
    text = (
        f"The {len(sampling.times_ms)} frames, from {span}, omit too much of the cardiac cycle to determine "
        "end diastole and end systole. Values that compare phases are withheld. Export all phases."
    )
    return sampling.defect, (QualityWarning(WarningCode.PARTIAL_CYCLE, text),)

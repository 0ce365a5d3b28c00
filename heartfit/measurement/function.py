"""Ventricular and atrial function: the values that compare the phases of a cine."""

from collections.abc import Iterator

import numpy as np

from heartfit.measurement.definitions import ATRIA, VENTRICLES, build_measurement
from heartfit.measurement.phases import find_chamber_phases, find_cycle_defect
from heartfit.measurement.volumes import compute_volume_curves, get_volume_ml
from heartfit.result.frame import Frame
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result
from heartfit.structures import Structure

# With fewer frames, finite differences underestimate a peak rate.
MIN_RATE_FRAMES = 10
# The peak filling rate needs a cine that continues until this fraction of the stroke volume has refilled.
MIN_REFILLED_FRACTION = 0.5


def measure_function(result: Result) -> Iterator[Measurement]:
    """Yield each chamber's extreme volumes and what follows from them, as far as `find_chamber_phases` allows."""
    for ventricle in VENTRICLES:
        yield from _measure_ventricle(result, ventricle)
    for atrium in ATRIA:
        yield from _measure_atrium(result, atrium)


def _measure_ventricle(result: Result, ventricle: Structure) -> Iterator[Measurement]:
    phases = find_chamber_phases(result, ventricle)
    key = ventricle.key
    for name, frame in (("edv", phases.largest), ("esv", phases.smallest)):
        if frame:
            yield build_measurement(f"{key}_{name}", get_volume_ml(result, frame, ventricle), frame)
    if not (phases.largest and phases.smallest):
        return
    edv_ml = get_volume_ml(result, phases.largest, ventricle)
    stroke_volume_ml = edv_ml - get_volume_ml(result, phases.smallest, ventricle)
    yield build_measurement(f"{key}_stroke_volume", stroke_volume_ml)
    yield build_measurement(f"{key}_ejection_fraction", 100 * stroke_volume_ml / edv_ml)
    if heart_rate_bpm := result.metadata.heart_rate_bpm:
        yield build_measurement(f"{key}_cardiac_output", stroke_volume_ml * heart_rate_bpm / 1000)
    yield from _measure_peak_rates(result, ventricle, phases.smallest, stroke_volume_ml)


def _measure_peak_rates(
    result: Result, ventricle: Structure, systole: Frame, stroke_volume_ml: float
) -> Iterator[Measurement]:
    volumes_ml = compute_volume_curves(result).get(ventricle)
    if not result.frame_times_ms or volumes_ml is None or len(result.frames) < MIN_RATE_FRAMES:
        return
    # Choosing ED and ES vouches for those two frames, not for the curve.
    if find_cycle_defect(result):
        return
    times_s = [result.frame_times_ms[frame.index] / 1000 for frame in result.frames]
    rates_ml_per_s = np.gradient(volumes_ml, times_s)[1:-1]
    yield build_measurement(f"{ventricle.key}_peak_ejection_rate", -rates_ml_per_s.min())
    filling_volumes_ml = volumes_ml[result.frames.index(systole) :]
    if filling_volumes_ml.max() - filling_volumes_ml[0] >= MIN_REFILLED_FRACTION * stroke_volume_ml:
        yield build_measurement(f"{ventricle.key}_peak_filling_rate", rates_ml_per_s.max())


def _measure_atrium(result: Result, atrium: Structure) -> Iterator[Measurement]:
    phases = find_chamber_phases(result, atrium)
    for name, frame in (("vmax", phases.largest), ("vmin", phases.smallest)):
        if frame:
            yield build_measurement(f"{atrium.key}_{name}", get_volume_ml(result, frame, atrium), frame)
    if phases.largest and phases.smallest:
        ratio = get_volume_ml(result, phases.smallest, atrium) / get_volume_ml(result, phases.largest, atrium)
        yield build_measurement(f"{atrium.key}_emptying_fraction", 100 * (1 - ratio))

"""Reads the cines of a DICOM study that cross its short-axis stack.

Which of them are standard views of the LV is decided after the stack has been fitted.
"""

from collections import defaultdict

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.image.scan import MAX_STACK_SLICES, Scan
from heartfit.io.dicom.contrast import ImageKind
from heartfit.io.dicom.headers import DicomFrame
from heartfit.io.dicom.layout import StackLayout
from heartfit.io.dicom.pixels import read_voxels
from heartfit.io.dicom.stacks import SliceAcquisition

MAX_LONG_AXIS_COSINE = np.cos(np.radians(60))  # Between the normals of a long-axis view and of the stack.
# A cine repeats another if their planes agree within these limits.
SAME_PLANE_COSINE = np.cos(np.radians(2))
SAME_PLANE_MM = 1.0
MIN_CYCLE_RATIO = 0.5  # Of a series' frame count and duration to the stack's. Below it, the series is no cine.
# A cine lacks frames if it covers less than this fraction of what the stack covers of the cycle, or if an interval
# between its frames is this multiple of the median.
MIN_COVERAGE_RATIO = 0.78
MAX_INTERVAL_RATIO = 1.6
DEFAULT_THICKNESS_MM = 8.0
# Bounds the time and memory for a study with long-axis stacks. The series with the fewest slices are kept.
MAX_CINE_COUNT = 12


def read_long_axis_cines(
    frames: list[DicomFrame], layout: StackLayout
) -> tuple[tuple[Scan, ...], list[QualityWarning]]:
    """Read the cines among a study's `frames` that cross the stack of `layout`.

    Returns:
        One single-slice scan for each plane, with its own frames, in acquisition order, and a warning for each
        series that is incomplete or damaged. Of several cines of one plane, the latest readable one is kept.
    """
    if layout.frame_count <= 1 or layout.grid.shape[0] > MAX_STACK_SLICES:
        return (), []
    reference = layout.acquisitions[0]
    acquisitions = _find_crossing_cines(frames, reference)
    series_uids = [acquisition[0].series_uid for acquisition in acquisitions]
    cines: dict[int, Scan] = {}
    causes_by_series: dict[int, str] = {}
    for index in sorted(range(len(acquisitions)), key=lambda index: (series_uids.count(series_uids[index]), -index)):
        acquisition = acquisitions[index]
        if len(cines) == MAX_CINE_COUNT or any(_is_in_plane(acquisition[0], cine.grid) for cine in cines.values()):
            continue
        if _lacks_frames(acquisition, reference):
            causes_by_series[acquisition[0].series_number] = "it lacks frames of the cardiac cycle"
            continue
        try:
            cines[index] = _read_cine(acquisition)
        except InputError:
            causes_by_series[acquisition[0].series_number] = "one of its files cannot be decoded"
    warnings = [
        QualityWarning(WarningCode.LONG_AXIS_VIEW_LEFT_OUT, f"The long-axis series {number} was left out: {cause}.")
        for number, cause in sorted(causes_by_series.items())
    ]
    return tuple(cines[index] for index in sorted(cines)), warnings


def _find_crossing_cines(frames: list[DicomFrame], reference: SliceAcquisition) -> list[SliceAcquisition]:
    """Return each cine's frames by trigger time, and the cines in acquisition order."""
    frames_by_slice: dict[tuple[object, ...], SliceAcquisition] = defaultdict(list)
    for frame in frames:
        crosses_stack = abs(frame.normal @ reference[0].normal) < MAX_LONG_AXIS_COSINE
        if crosses_stack and frame.study_key == reference[0].study_key and frame.kind is ImageKind.ANATOMICAL:
            key = (frame.series_uid, frame.contrast_key, *frame.origin.round(1), *frame.normal.round(2))
            frames_by_slice[key].append(frame)
    cines = [
        sorted(slice_frames, key=lambda frame: frame.timing.trigger_ms or 0)
        for slice_frames in frames_by_slice.values()
        if _spans_cycle(slice_frames, reference)
    ]
    return sorted(cines, key=lambda cine: (cine[0].acquisition_order, cine[0].series_number))


def _spans_cycle(frames: list[DicomFrame], reference: SliceAcquisition) -> bool:
    """Exclude perfusion and mapping, which also have several frames, but whose trigger times do not span a cycle."""
    if len({frame.timing.trigger_ms for frame in frames}) < max(len(frames), 2, MIN_CYCLE_RATIO * len(reference)):
        return False
    cycle_ms = _compute_duration_ms(reference)
    return MIN_CYCLE_RATIO * cycle_ms <= _compute_duration_ms(frames) <= cycle_ms / MIN_CYCLE_RATIO


def _lacks_frames(cine: SliceAcquisition, reference: SliceAcquisition) -> bool:
    intervals_ms = np.diff(_list_trigger_times_ms(cine))
    coverage_ratio = _compute_duration_ms(cine) / _compute_duration_ms(reference)
    if cine[0].heart_rate_bpm and reference[0].heart_rate_bpm:
        coverage_ratio *= cine[0].heart_rate_bpm / reference[0].heart_rate_bpm
    return coverage_ratio < MIN_COVERAGE_RATIO or intervals_ms.max() > MAX_INTERVAL_RATIO * np.median(intervals_ms)


def _list_trigger_times_ms(frames: list[DicomFrame]) -> tuple[float, ...]:
    return tuple(frame.timing.trigger_ms or 0 for frame in frames)


def _compute_duration_ms(frames: list[DicomFrame]) -> float:
    """Include the last frame's interval, so that the duration does not depend on the frame count."""
    return float(np.ptp(_list_trigger_times_ms(frames))) * len(frames) / max(len(frames) - 1, 1)


def _is_in_plane(frame: DicomFrame, grid: Grid) -> bool:
    normal = grid.steps[0] / grid.spacing[0]
    distance_mm = abs((frame.center - grid.origin) @ normal)
    return abs(frame.normal @ normal) > SAME_PLANE_COSINE and distance_mm < SAME_PLANE_MM


def _read_cine(cine: SliceAcquisition) -> Scan:
    first_frame = cine[0]
    slice_step = first_frame.normal * (first_frame.thickness_mm or DEFAULT_THICKNESS_MM)
    grid = Grid((1, *first_frame.shape), first_frame.origin, np.vstack([slice_step, first_frame.steps]))
    voxels = read_voxels(StackLayout(grid, [cine], slice_indices=np.zeros(1)))
    voxels[~np.isfinite(voxels)] = 0
    return Scan(voxels, grid, oriented=True, frame_times_ms=_list_trigger_times_ms(cine))

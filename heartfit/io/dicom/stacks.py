"""Groups DICOM frames into stacks of parallel slices."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heartfit.diagnostics import QualityWarning
from heartfit.image.scan import MAX_STACK_SLICES
from heartfit.io.dicom.contrast import ImageKind
from heartfit.io.dicom.headers import DicomFrame

PARALLEL_COSINE = np.cos(np.radians(0.5))
SAME_POSITION_MM = 0.05
# Slices overlap if they are closer than both this distance, which is below the step of an adult's stack, and this
# fraction of their thickness.
OVERLAP_MM = 4.5
OVERLAP_THICKNESS_FRACTION = 0.75
MIN_FRAME_RATIO = 0.75  # Slices whose frame counts differ more are not from one cine.
MIN_REPEATED_STACK_SLICES = 3
MIN_CINE_STACK_SLICES = 6  # Long-axis views and perfusion have fewer.
MAX_REPEAT_COUNT = 3
MAX_REPEAT_OFFSET_MS = 60.0  # Between the trigger times of repeats of a single-phase slice.
# Tagging, flow and perfusion use far smaller flip angles than a cine. An SAR limit changes the angle only slightly.
MIN_FLIP_RATIO = 0.5
# Mapping and perfusion acquire one frame per beat, and state a constant delay or a running time.
CINE_FRAME_INTERVAL_RANGE_MS = (5.0, 250.0)
MAX_SELECTED_PHASES_SPAN_MS = 1300.0  # A few phases of a cine, such as ED and ES, can be farther apart.
MIN_PHASE_SERIES = 4  # Fewer series are the best phases for the coronary arteries, or repeats, and not a cine.
MIN_SHARED_SLICE_FRACTION = 0.8

type SliceAcquisition = list[DicomFrame]
"""One acquisition of one slice: its frames in temporal order."""


@dataclass(frozen=True, eq=False)
class DicomStack:
    """Parallel slice acquisitions of one scan, the earliest first. Several may have the same position."""

    acquisitions: list[SliceAcquisition]
    warnings: tuple[QualityWarning, ...] = ()

    @property
    def first_frame(self) -> DicomFrame:
        """The frame whose attributes represent the stack."""
        return self.acquisitions[0][0]

    @cached_property
    def frame_count(self) -> int:
        """The most common number of frames per acquisition."""
        return compute_modal_count(len(acquisition) for acquisition in self.acquisitions)

    @cached_property
    def slice_count(self) -> int:
        """The number of distinct slice positions."""
        return len(group_by_position(get_first_frames(self.acquisitions)))

    @property
    def is_volume(self) -> bool:
        return self.slice_count > MAX_STACK_SLICES

    @cached_property
    def series_numbers(self) -> set[int]:
        return {frame.series_number for acquisition in self.acquisitions for frame in acquisition}

    @cached_property
    def phase(self) -> float | None:
        """The median cardiac phase of the slices' first frames, in percent or milliseconds."""
        phases = [frame.timing.phase for frame in get_first_frames(self.acquisitions) if frame.timing.phase is not None]
        return statistics.median(phases) if phases else None

    @cached_property
    def is_timed(self) -> bool:
        """Whether the frames of a slice are marked as different cardiac phases."""
        return _have_multiple_phases(self.acquisitions)

    @cached_property
    def is_cine(self) -> bool:
        """Whether a slice has several frames, and their trigger times, if any, are consistent with one beat."""
        if self.frame_count <= 1:
            return False
        longest = max(self.acquisitions, key=len)
        times_ms = [frame.timing.trigger_ms for frame in longest if frame.timing.trigger_ms is not None]
        if not any(times_ms) or len(times_ms) < 2:
            return True
        min_interval_ms, max_interval_ms = CINE_FRAME_INTERVAL_RANGE_MS
        span_ms = max(times_ms) - min(times_ms)
        interval_ms = span_ms / (len(times_ms) - 1)
        return interval_ms > min_interval_ms and (
            interval_ms < max_interval_ms or span_ms < MAX_SELECTED_PHASES_SPAN_MS
        )

    @property
    def unsuitable_content(self) -> str | None:
        """A noun phrase for the stack's images, if the header shows that no pipeline can measure them."""
        frame = self.first_frame
        # 3D angiography also uses inversion recovery, and has bright blood.
        if frame.kind is not ImageKind.ANATOMICAL and not (
            self.is_volume and frame.kind is ImageKind.INVERSION_RECOVERY
        ):
            return frame.kind.value
        return "late enhancement or mapping images" if frame.has_tissue_sequence_name and not self.is_cine else None


def find_stacks(frames: list[DicomFrame], force_merge: bool = False) -> list[DicomStack]:
    """Group frames into stacks. A view with one slice is also returned, since it may continue a stack.

    Args:
        frames: The frames of any number of series and studies.
        force_merge: Whether the user stated that the series belong together, so that matching volumes are merged
            as phases even if they are not marked as such.
    """
    frames_by_series: dict[tuple[object, ...], list[DicomFrame]] = defaultdict(list)
    for frame in sorted(frames, key=lambda frame: (frame.series_number, frame.acquisition_order)):
        frames_by_series[frame.study_key, frame.series_uid, frame.series_number, frame.contrast_key].append(frame)

    partial_stacks = []
    for series_frames in frames_by_series.values():
        for view_frames in _group_matching(series_frames, _are_parallel):
            for pass_frames in _split_ct_passes(view_frames):
                partial_stacks += _split_ct_repeats(DicomStack(_split_into_acquisitions(pass_frames)))

    groups = _group_matching(partial_stacks, _are_parts_of_one_stack)
    stacks = [stack for group in groups for stack in _merge_partial_stacks(group)]
    groups = _group_matching(stacks, _are_matching_volumes)
    return [stack for group in groups for stack in _merge_phases(group, force_merge)]


def get_first_frames(acquisitions: list[SliceAcquisition]) -> list[DicomFrame]:
    """Return each acquisition's first frame, which represents its geometry."""
    return [acquisition[0] for acquisition in acquisitions]


def compute_modal_count(counts: Iterable[int]) -> int:
    """Return the most common count; in a tie the larger, since files are lost more often than added."""
    return max(statistics.multimode(counts))


def compute_slice_positions(frames: list[DicomFrame], normal: np.ndarray) -> np.ndarray:
    """Return the (N,) positions of N frames along the unit vector `normal`, in mm.

    A tilted frame has the position of its center, which is nearer to the heart than its first pixel.
    """
    half_diagonals = (
        np.array([frame.shape for frame in frames])[:, None] / 2 @ np.array([frame.steps for frame in frames])
    )
    tilt_offsets_mm = half_diagonals[:, 0] @ normal
    tilt_offsets_mm[np.abs(tilt_offsets_mm) < SAME_POSITION_MM / 2] = 0
    return np.array([frame.origin for frame in frames]) @ normal + tilt_offsets_mm


def compute_gaps(positions_mm: np.ndarray) -> np.ndarray:
    """Return the distances between consecutive distinct positions, in mm."""
    gaps_mm = np.diff(np.sort(positions_mm))
    return gaps_mm[gaps_mm > SAME_POSITION_MM]


def cluster_positions(positions_mm: np.ndarray, tolerance_mm: float) -> list[np.ndarray]:
    """Split positions at each gap above `tolerance_mm`. Returns each cluster's indices, by ascending position."""
    order = np.argsort(positions_mm, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(positions_mm[order]) > tolerance_mm) + 1)


def group_by_position(frames: list[DicomFrame]) -> list[list[DicomFrame]]:
    """Group parallel frames by their slice position, ascending along the first frame's normal."""
    clusters = cluster_positions(compute_slice_positions(frames, frames[0].normal), SAME_POSITION_MM)
    return [[frames[index] for index in cluster] for cluster in clusters]


def have_same_contrast(first: DicomFrame, second: DicomFrame) -> bool:
    """Compare the image type, sequence, kernel, echo and flip angle."""
    min_angle, max_angle = sorted((first.flip_angle_degrees or 0, second.flip_angle_degrees or 0))
    return first.contrast_key == second.contrast_key and (not min_angle or min_angle >= MIN_FLIP_RATIO * max_angle)


def _group_matching[Item](items: list[Item], is_match: Callable[[Item, Item], bool]) -> list[list[Item]]:
    """Add each item to the first group whose first item it matches, or start a new group."""
    groups: list[list[Item]] = []
    for item in items:
        group = next((group for group in groups if is_match(group[0], item)), None)
        if group is None:
            groups.append([item])
        else:
            group.append(item)
    return groups


def _have_multiple_phases(slices: list[list[DicomFrame]]) -> bool:
    return compute_modal_count(len({frame.timing.phase for frame in frames}) for frames in slices) > 1


def _are_parallel(first: DicomFrame, second: DicomFrame) -> bool:
    return bool(abs(first.normal @ second.normal) > PARALLEL_COSINE)


def _have_same_protocol(first: DicomFrame, second: DicomFrame) -> bool:
    return first.study_key == second.study_key and have_same_contrast(first, second) and _are_parallel(first, second)


def _have_same_matrix(first: DicomFrame, second: DicomFrame) -> bool:
    return first.shape == second.shape and np.allclose(first.steps, second.steps, atol=SAME_POSITION_MM)


def _split_ct_passes(frames: list[DicomFrame]) -> list[list[DicomFrame]]:
    """Split a CT series that covers the chest twice, as before and after contrast. Its passes are not phases.

    Acquisitions that barely overlap are slabs of one pass and stay together. In the overlap, the earlier slab is kept.
    """
    if not frames[0].is_ct or _have_multiple_phases(group_by_position(frames)):
        return [frames]
    slabs: dict[float, list[DicomFrame]] = defaultdict(list)
    for frame in frames:
        slabs[frame.acquisition_order.acquisition_number].append(frame)
    passes: list[list[DicomFrame]] = []
    intervals_by_pass: list[np.ndarray] = []  # (slabs, 2) start and end positions in mm.
    for slab in slabs.values():
        positions_mm = compute_slice_positions(slab, frames[0].normal)
        start_mm = positions_mm.min() - SAME_POSITION_MM
        end_mm = positions_mm.max() + SAME_POSITION_MM
        for index, intervals in enumerate(intervals_by_pass):
            starts_mm, ends_mm = intervals.T
            overlap_mm = (np.minimum(ends_mm, end_mm) - np.maximum(starts_mm, start_mm)).clip(0).sum()
            if 2 * overlap_mm < min(np.ptp(intervals), end_mm - start_mm):
                is_new = ((positions_mm[:, None] < starts_mm) | (positions_mm[:, None] > ends_mm)).all(axis=1)
                passes[index] += [slab[frame_index] for frame_index in np.flatnonzero(is_new)]
                intervals_by_pass[index] = np.vstack([intervals, (start_mm, end_mm)])
                break
        else:
            passes.append(slab)
            intervals_by_pass.append(np.array([[start_mm, end_mm]]))
    return passes


def _split_ct_repeats(stack: DicomStack) -> list[DicomStack]:
    """Split a CT with two or three frames per slice, not marked as phases, into that many scans."""
    if not stack.first_frame.is_ct or stack.is_timed or not 1 < stack.frame_count < MIN_PHASE_SERIES:
        return [stack]
    return [
        DicomStack([[acquisition[index]] for acquisition in stack.acquisitions if index < len(acquisition)])
        for index in range(stack.frame_count)
    ]


def _split_into_acquisitions(frames: list[DicomFrame]) -> list[SliceAcquisition]:
    """Split one view of one series into slices, and each repeated slice into its acquisitions."""
    slices = [sorted(group, key=lambda frame: frame.acquisition_order) for group in group_by_position(frames)]
    cycles = [cycle for slice_frames in slices for cycle in _split_repeated_cycles(slice_frames)]
    frame_count = compute_modal_count(map(len, cycles))
    acquisitions = [acquisition for cycle in cycles for acquisition in _split_excess_frames(cycle, frame_count)]
    acquisitions.sort(key=lambda acquisition: acquisition[0].acquisition_order)
    return [sorted(acquisition, key=lambda frame: frame.timing.sort_key) for acquisition in acquisitions]


def _split_excess_frames(frames: list[DicomFrame], frame_count: int) -> list[list[DicomFrame]]:
    """Split a slice with more than the usual `frame_count` frames, in acquisition order, if it was acquired again.

    Otherwise the other slices lack phases, and it is returned whole.
    """
    if len(frames) <= frame_count:
        return [frames]
    phases = np.array([frame.timing.phase for frame in frames], float)
    if not np.ptp(phases) > (MAX_REPEAT_OFFSET_MS if frame_count == 1 else 0):  # Also true for NaN.
        repeat_count, remainder = divmod(len(frames), frame_count)
        is_repeated = not remainder and repeat_count <= MAX_REPEAT_COUNT
        return [list(batch) for batch in itertools.batched(frames, frame_count)] if is_repeated else [frames]
    # The trigger time restarts with each acquisition, of which one may have been aborted.
    runs = np.split(np.arange(len(frames)), np.flatnonzero(np.diff(phases) < 0) + 1)
    do_overlap = max(phases[run[0]] for run in runs) <= min(phases[run[-1]] for run in runs)
    is_repeated = do_overlap and max(map(len, runs)) >= MIN_FRAME_RATIO * frame_count
    return [[frames[index] for index in run] for run in runs] if is_repeated else [frames]


def _split_repeated_cycles(frames: list[DicomFrame]) -> list[list[DicomFrame]]:
    """Split a slice in which each of several times occurs N times into N cycles."""
    frames_by_time: dict[tuple[float, ...], list[DicomFrame]] = defaultdict(list)
    for frame in frames:
        frames_by_time[frame.timing.sort_key].append(frame)
    if len(frames_by_time) == 1 or len(set(map(len, frames_by_time.values()))) > 1:
        return [frames]
    return [list(cycle) for cycle in zip(*frames_by_time.values(), strict=True)]


def _are_parts_of_one_stack(first: DicomStack, second: DicomStack) -> bool:
    """Return whether two series can be parts of one stack, as when each breath-hold is a series."""
    if not _have_same_protocol(first.first_frame, second.first_frame):
        return False
    if first.is_cine != second.is_cine and first.frame_count != second.frame_count:
        return False
    is_same_matrix = _have_same_matrix(first.first_frame, second.first_frame)
    min_frame_count, max_frame_count = sorted((first.frame_count, second.frame_count))
    if min_frame_count == 1:
        # A single-phase series of several slices is a complete stack.
        return is_same_matrix and max_frame_count == 1 and len(first.acquisitions) == len(second.acquisitions) == 1
    if first.first_frame.is_ct:  # So is a multi-phase CT series.
        return False
    return is_same_matrix or min_frame_count >= MIN_FRAME_RATIO * max_frame_count


def _merge_partial_stacks(parts: list[DicomStack]) -> list[DicomStack]:
    """Merge series into one stack, or into one stack per pass if most slices were acquired again."""
    reference = parts[0].first_frame
    overlap_distance_mm = min(OVERLAP_MM, OVERLAP_THICKNESS_FRACTION * (reference.thickness_mm or np.inf))
    first_pass: list[SliceAcquisition] = []
    repeated_parts: list[DicomStack] = []
    covered_positions_mm = np.empty(0)
    for part in parts:
        positions_mm = compute_slice_positions(get_first_frames(part.acquisitions), reference.normal)
        if (np.abs(positions_mm[:, None] - covered_positions_mm) < overlap_distance_mm).any():
            repeated_parts.append(part)
        else:
            first_pass += part.acquisitions
            covered_positions_mm = np.append(covered_positions_mm, positions_mm)
    merged = DicomStack([acquisition for part in parts for acquisition in part.acquisitions])
    repeat_count = sum(len(part.acquisitions) for part in repeated_parts)
    if repeat_count >= MIN_REPEATED_STACK_SLICES and 2 * repeat_count > merged.slice_count:
        return [DicomStack(first_pass), *_merge_partial_stacks(repeated_parts)]
    return [merged]


def _are_matching_volumes(first: DicomStack, second: DicomStack) -> bool:
    """Return whether two single-phase stacks have the same protocol and mostly the same slices."""
    first_frame, second_frame = first.first_frame, second.first_frame
    if first.frame_count > 1 or second.frame_count > 1 or first_frame.thickness_mm != second_frame.thickness_mm:
        return False
    if first.slice_count == 1 or second.slice_count == 1:
        return False
    if not (_have_same_protocol(first_frame, second_frame) and _have_same_matrix(first_frame, second_frame)):
        return False
    shared_count = len(_collect_shared_slices([first, second]))
    return shared_count >= MIN_SHARED_SLICE_FRACTION * max(first.slice_count, second.slice_count)


def _merge_phases(volumes: list[DicomStack], force_merge: bool) -> list[DicomStack]:
    """Merge the volumes of a cine that has one series per phase. Other volumes are returned unchanged."""
    have_distinct_phases = len({volume.phase for volume in volumes} - {None}) == len(volumes)
    is_gated = (
        have_distinct_phases and len(volumes) >= MIN_PHASE_SERIES and not volumes[0].first_frame.timing.is_from_text
    )
    if len(volumes) == 1 or not (is_gated or force_merge):
        return volumes
    if have_distinct_phases:
        volumes = sorted(volumes, key=lambda volume: volume.phase or 0)
    return [DicomStack(_collect_shared_slices(volumes))]


def _collect_shared_slices(volumes: list[DicomStack]) -> list[SliceAcquisition]:
    """Return, for each position that all volumes have, one frame per volume."""
    frames: list[DicomFrame] = []
    volume_indices: list[int] = []
    for volume_index, volume in enumerate(volumes):
        frames += get_first_frames(volume.acquisitions)
        volume_indices += [volume_index] * len(volume.acquisitions)
    positions_mm = compute_slice_positions(frames, volumes[0].first_frame.normal)
    shared_slices = []
    for cluster in cluster_positions(positions_mm, SAME_POSITION_MM):
        frame_by_volume = {volume_indices[index]: frames[index] for index in sorted(cluster)}
        if len(frame_by_volume) == len(volumes):
            shared_slices.append(list(frame_by_volume.values()))
    return shared_slices

"""Gives every slice of a stack the same cardiac phases, and detects slices whose frames are out of step."""

import numpy as np

from heartfit.errors import InputError
from heartfit.io.dicom.cycle import (
    MAX_SYSTOLIC_GAP_FRACTION,
    compute_cycle_sampling,
    compute_heart_rate_bpm,
    compute_times_ms,
    is_gated,
)
from heartfit.io.dicom.file_names import describe_files
from heartfit.io.dicom.stacks import DicomStack, SliceAcquisition, compute_modal_count

# How far in time a substitute frame may be until end systole, where it determines the ejection fraction.
MAX_SYSTOLIC_OFFSET_MS = 55.0
MAX_SINGLE_PHASE_OFFSET_MS = 150.0  # ED or ES may have been chosen for each slice separately.
# A slice's RR interval, by which retrospective gating scales its trigger times, relative to the stack's.
INTERVAL_RATIO_RANGE = (0.6, 1.67)
MAX_INCOMPLETE_FRACTION = 1 / 3

# In eight real cines, these are at least 0.93, 0.62 and 0.54. With 20 or more shuffled frames, they are at most 0.3.
MIN_MEDIAN_GRAM_CORRELATION = 0.85
MIN_PAIR_GRAM_CORRELATION = 0.4
MIN_MOTION_CORRELATION = 0.35
MAX_SAMPLES_PER_AXIS = 128

_UNORDERED_REMEDY = (
    "A frame would mix cardiac phases. Export a gated cine with its trigger times (0018,1060), "
    "which an anonymizer may have removed."
)


def match_phases(acquisitions: list[SliceAcquisition]) -> list[SliceAcquisition | None]:
    """Select from each slice the frames of one common set of phases.

    Frame counts differ when files are lost, when only some slices were exported whole, and with prospective gating.
    The phases are those of a typical slice, or of the shortest, if all slices have them and they include ED and ES.

    Args:
        acquisitions: One per slice, by ascending position.

    Returns:
        Acquisitions of equal length, and None for each slice that lacks a phase.

    Raises:
        InputError: More than `MAX_INCOMPLETE_FRACTION` of the slices lack a phase.
    """
    heart_rate_bpm = compute_heart_rate_bpm(acquisitions)
    frame_count = compute_modal_count(map(len, acquisitions))
    typical = [acquisition for acquisition in acquisitions if len(acquisition) == frame_count]
    stack = DicomStack(acquisitions)
    has_comparable_times = not (stack.is_volume or stack.first_frame.is_ct) and (frame_count == 1 or is_gated(stack))
    if len(typical) == len(acquisitions) and not has_comparable_times:
        return [*acquisitions]
    typical.sort(key=lambda acquisition: sum(frame.timing.phase or 0 for frame in acquisition))
    matches = _match_to_reference(acquisitions, typical[len(typical) // 2], heart_rate_bpm)
    incomplete_indices = [index for index, match in enumerate(matches) if match is None]
    can_interpolate = len(incomplete_indices) == 1 and matches[0] is not None and matches[-1] is not None
    if not incomplete_indices or can_interpolate:
        return matches

    shortest = min(acquisitions, key=len)
    sampling = compute_cycle_sampling([shortest], heart_rate_bpm)
    if len(shortest) > 1 and sampling and sampling.defect is None:
        sparse_matches = _match_to_reference(acquisitions, shortest, heart_rate_bpm)
        if None not in sparse_matches:
            return sparse_matches
    if len(incomplete_indices) > MAX_INCOMPLETE_FRACTION * len(acquisitions):
        frames = acquisitions[incomplete_indices[0]]
        raise InputError(
            f"{len(incomplete_indices)} of the DICOM stack's {len(acquisitions)} slices lack cardiac phases of the "
            f"others. Slice {incomplete_indices[0]} ({describe_files(frames)}) has {len(frames)} frames and the others "
            f"have {frame_count}{', at other times' if len(frames) == frame_count else ''}. "
            "Export the series again with all its files."
        )
    return matches


def check_frame_order(acquisitions: list[SliceAcquisition]) -> None:
    """Raise `InputError` if a slice has two frames that no attribute orders."""
    for acquisition in acquisitions:
        frames = set(acquisition)  # A frame that substitutes for a lost one occurs twice.
        if len({(frame.timing.sort_key, frame.acquisition_order) for frame in frames}) < len(frames):
            raise InputError(
                "The DICOM stack has several frames per slice, but no trigger time, acquisition time or instance "
                f"number that orders them. {_UNORDERED_REMEDY}"
            )


def check_slice_synchrony(voxels: np.ndarray) -> None:
    """Raise `InputError` unless adjacent slices of (frames, slices, rows, columns) voxels move together.

    Two measures are taken of each slice's deviations from its temporal mean. Adjacent slices have similar Gram
    matrices (frames by frames), and their deviations correlate best in frames of equal index.
    """
    stride = -(-max(voxels.shape[2:]) // MAX_SAMPLES_PER_AXIS)
    samples = voxels[..., ::stride, ::stride].reshape(*voxels.shape[:2], -1).swapaxes(0, 1).astype(float)
    deviations = samples - samples.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(deviations, axis=(1, 2))
    deviations = deviations[norms > 0] / norms[norms > 0, None, None]
    if len(deviations) < 2:
        return
    grams = deviations @ deviations.swapaxes(1, 2)
    grams /= np.linalg.norm(grams, axis=(1, 2), keepdims=True)
    gram_correlations = (grams[1:] * grams[:-1]).sum(axis=(1, 2))
    covariances = deviations[1:] @ deviations[:-1].swapaxes(1, 2)
    # The sum of the singular values bounds the trace under any reordering of the frames.
    max_trace = np.linalg.svd(covariances, compute_uv=False).sum()
    trace = np.trace(covariances, axis1=1, axis2=2).sum()
    if (
        np.median(gram_correlations) < MIN_MEDIAN_GRAM_CORRELATION
        or gram_correlations.min() < MIN_PAIR_GRAM_CORRELATION
        or trace < MIN_MOTION_CORRELATION * max_trace
    ):
        raise InputError(
            "The DICOM stack lacks trigger times, and in the order of their instance numbers its slices do not move "
            f"together: the frames are out of order, or not gated. {_UNORDERED_REMEDY}"
        )


def _match_to_reference(
    acquisitions: list[SliceAcquisition], reference: SliceAcquisition, heart_rate_bpm: float | None
) -> list[SliceAcquisition | None]:
    sampling = compute_cycle_sampling([reference], heart_rate_bpm)
    if sampling is None:
        return [acquisition if len(acquisition) == len(reference) else None for acquisition in acquisitions]
    reference_ms = sampling.times_ms
    is_systolic = reference_ms <= sampling.es_range_ms[1]
    tolerances_ms = np.where(is_systolic, MAX_SYSTOLIC_OFFSET_MS, MAX_SYSTOLIC_GAP_FRACTION * sampling.interval_ms)

    def match_acquisition(acquisition: SliceAcquisition) -> SliceAcquisition | None:
        times_ms = compute_times_ms(acquisition, heart_rate_bpm)
        if len(acquisition) == len(reference):
            if not np.isfinite(times_ms).all():
                return acquisition
            if len(reference) == 1:
                offset_ms = (times_ms[0] - reference_ms[0]) % sampling.interval_ms
                is_same_phase = min(offset_ms, sampling.interval_ms - offset_ms) <= MAX_SINGLE_PHASE_OFFSET_MS
                return acquisition if is_same_phase or not (heart_rate_bpm and is_systolic[0]) else None
            ratio = np.clip(np.ptp(times_ms) / (np.ptp(reference_ms) or 1), *INTERVAL_RATIO_RANGE)
            if (np.abs(times_ms / ratio - reference_ms) <= tolerances_ms).all():
                return acquisition
        offsets_ms = np.abs(reference_ms[:, None] - times_ms)
        if not (offsets_ms.min(axis=1) <= tolerances_ms).all():
            return None
        return [acquisition[index] for index in offsets_ms.argmin(axis=1)]

    return [match_acquisition(acquisition) for acquisition in acquisitions]

"""Joins series that continue a stack although their plane or protocol differs, as replanned basal slices do."""

import statistics

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.io.dicom.file_names import format_ranges
from heartfit.io.dicom.stacks import (
    MIN_CINE_STACK_SLICES,
    PARALLEL_COSINE,
    DicomStack,
    SliceAcquisition,
    compute_gaps,
    compute_slice_positions,
    get_first_frames,
    have_same_contrast,
)

# A slice is placed by its center. At this tilt, a point 40 mm from the center is 3.6 mm off the slice's plane.
MAX_JOINED_TILT_DEGREES = 5.1
# Beyond this, a series is another view, such as the plane of the aortic valve.
MAX_CONTINUATION_TILT_DEGREES = 25.0
MIN_NEW_SLICE_DISTANCE_STEPS = 0.7
MAX_CONTINUATION_DISTANCE_STEPS = 3.25  # Two slices may be missing in between.
MAX_TILTED_DISTANCE_STEPS = 1.5
STEP_PER_THICKNESS = 1.25  # As in 8 mm slices that are 10 mm apart.
DEFAULT_STEP_MM = 10.0


def join_continuations(stacks: list[DicomStack]) -> list[DicomStack]:
    """Extend each stack by the slices that smaller stacks add to it, and drop the stacks that were absorbed."""
    by_size = sorted(stacks, key=lambda stack: stack.slice_count, reverse=True)
    absorbed: set[DicomStack] = set()
    extended_stacks = {}
    for index, stack in enumerate(by_size):
        if stack in absorbed:
            continue
        candidates = [
            other
            for other in by_size[index + 1 :]
            if _are_compatible(stack, other) and _compute_tilt_degrees(stack, other) <= MAX_JOINED_TILT_DEGREES
        ]
        # Of several copies of a slice, the one with the stack's image type is joined.
        candidates.sort(key=lambda other: other.first_frame.image_type != stack.first_frame.image_type)
        extended, joined_stacks = _extend_stack(stack, candidates)
        extended_stacks[stack] = DicomStack(extended.acquisitions, _create_join_warnings(stack, joined_stacks))
        absorbed.update(joined_stacks)
    return [extended_stacks[stack] for stack in stacks if stack in extended_stacks]


def check_no_continuation_omitted(stack: DicomStack, stacks: list[DicomStack]) -> None:
    """Raise `InputError` if one of `stacks` continues `stack`, but is tilted too much to be joined to it."""
    for other in stacks:
        tilt_degrees = _compute_tilt_degrees(stack, other)
        is_tilted = MAX_JOINED_TILT_DEGREES < tilt_degrees <= MAX_CONTINUATION_TILT_DEGREES
        if is_tilted and _are_compatible(stack, other) and _find_new_slices(stack, other, MAX_TILTED_DISTANCE_STEPS):
            selector = format_ranges(stack.series_numbers)
            raise InputError(
                f"DICOM series {format_ranges(other.series_numbers)} continues the stack of series {selector} at a "
                f"tilt of {tilt_degrees:.0f} degrees, and slices are joined only up to {MAX_JOINED_TILT_DEGREES:.0f}. "
                f"Without it, the volumes could be too small. If series {selector} covers both ventricles, "
                f"give `series='{selector}'`."
            )


def _extend_stack(stack: DicomStack, candidates: list[DicomStack]) -> tuple[DicomStack, list[DicomStack]]:
    """Return the extended stack, and the candidates that were joined. One can be adjacent only through another."""
    joined_stacks: list[DicomStack] = []
    while True:
        for other in candidates:
            if other not in joined_stacks and (
                added := _find_new_slices(stack, other, MAX_CONTINUATION_DISTANCE_STEPS)
            ):
                stack = DicomStack(stack.acquisitions + added)
                joined_stacks.append(other)
                break
        else:
            return stack, joined_stacks


def _create_join_warnings(stack: DicomStack, joined_stacks: list[DicomStack]) -> tuple[QualityWarning, ...]:
    frame = stack.first_frame
    differing_stacks = [
        other
        for other in joined_stacks
        if abs(frame.normal @ other.first_frame.normal) <= PARALLEL_COSINE
        or not have_same_contrast(frame, other.first_frame)
    ]
    if not differing_stacks:
        return ()
    series_numbers = {number for other in differing_stacks for number in other.series_numbers}
    tilt_degrees = max(_compute_tilt_degrees(stack, other) for other in differing_stacks)
    text = (
        f"Slices of DICOM series {format_ranges(series_numbers)} continue the stack and were joined to it, although "
        f"their protocol or plane differs (tilt {tilt_degrees:.1f} degrees). Check that they belong to the cine."
    )
    return (QualityWarning(WarningCode.SERIES_JOINED, text),)


def _compute_tilt_degrees(first: DicomStack, second: DicomStack) -> float:
    return float(np.degrees(np.arccos(min(abs(first.first_frame.normal @ second.first_frame.normal), 1))))


def _are_compatible(stack: DicomStack, other: DicomStack) -> bool:
    """Return whether `other` has the kind of image and timing that a part of the MR stack `stack` would have."""
    frame, other_frame = stack.first_frame, other.first_frame
    if frame.is_ct or stack.is_volume or frame.study_key != other_frame.study_key or frame.kind != other_frame.kind:
        return False
    if stack.is_cine and other.is_cine:
        return True
    # Scouts also have one frame, so a single phase must agree in more attributes.
    return (
        other.frame_count == 1
        and (stack.frame_count == 1 or have_same_contrast(frame, other_frame))
        and frame.thickness_mm == other_frame.thickness_mm
        and frame.shape == other_frame.shape
        and np.allclose(np.linalg.norm(frame.steps, axis=1), np.linalg.norm(other_frame.steps, axis=1))
    )


def _find_new_slices(stack: DicomStack, other: DicomStack, max_distance_steps: float) -> list[SliceAcquisition]:
    """Return the acquisitions of `other` at positions that `stack` lacks, if `other` is adjacent to it.

    A series that mostly overlaps the stack is another scan, such as tagging, unless it is a few repeated slices.
    """
    frame = stack.first_frame
    positions_mm = compute_slice_positions(get_first_frames(stack.acquisitions), frame.normal)
    other_positions_mm = compute_slice_positions(get_first_frames(other.acquisitions), frame.normal)
    nominal_step_mm = STEP_PER_THICKNESS * frame.thickness_mm if frame.thickness_mm else DEFAULT_STEP_MM
    step_mm = statistics.median_high(compute_gaps(positions_mm)) if stack.slice_count > 1 else nominal_step_mm
    distances_mm = np.abs(other_positions_mm[:, None] - positions_mm).min(axis=1)
    is_new = distances_mm > MIN_NEW_SLICE_DISTANCE_STEPS * min(step_mm, nominal_step_mm)
    is_repeat = other.slice_count < MIN_CINE_STACK_SLICES and have_same_contrast(frame, other.first_frame)
    if not is_new.any() or distances_mm[is_new].min() > max_distance_steps * step_mm:
        return []
    if is_new.mean() < 0.5 and not is_repeat:
        return []
    return [other.acquisitions[index] for index in np.flatnonzero(is_new)]

"""Selects the stack to read from a DICOM study."""

import re
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import AmbiguousSeriesError, InputError, SeriesSummary
from heartfit.io.dicom.continuation import check_no_continuation_omitted, join_continuations
from heartfit.io.dicom.file_names import SERIES_RANGE_PATTERN, format_ranges, is_in_ranges
from heartfit.io.dicom.headers import DicomFrame
from heartfit.io.dicom.stacks import MIN_CINE_STACK_SLICES, MIN_PHASE_SERIES, DicomStack, find_stacks
from heartfit.options import ScanType

ALIGNED_COSINE = np.cos(np.radians(10))
# From base to apex, a heart points left, anterior and inferior. No patient axis is within the angle below.
TYPICAL_LONG_AXIS = np.array([0.65, -0.6, -0.466])
SHORT_AXIS_COSINE = np.cos(np.radians(42))
NO_DISTORTION_CORRECTION = "ND"  # The image type of the uncorrected copy that Siemens can store of each image.


def select_stack(frames: list[DicomFrame], series: str | None, scan_type: ScanType | None) -> DicomStack:
    """Select the stack that `series` names or else the only one that is not a scout, a long-axis view or a copy.

    Args:
        frames: All frames of the input.
        series: A selector from a `SeriesSummary`, or a list of series numbers and selectors, such as "5-9,11.2".
        scan_type: The type to prefer if `series` is None.

    Returns:
        The stack, with a warning if other suitable stacks were passed over.

    Raises:
        AmbiguousSeriesError: Several stacks rank equally, the input holds several studies, or `series` does not
            select exactly one stack.
        InputError: The input holds no stack, the stack has images that cannot be measured, or it continues in
            slices that cannot be joined to it.
    """
    views = join_continuations(find_stacks(frames))
    stacks = _assign_selectors([view for view in views if view.slice_count > 1])
    if not stacks:
        raise InputError(
            "The DICOM images hold no stack: each view has only one slice, as a long-axis view has. "
            "Give the directory that holds all slices of the scan."
        )
    stack = (
        _select_best_stack(stacks, scan_type)
        if series is None
        else _select_by_series(str(series).strip(), frames, stacks)
    )
    if stack.unsuitable_content:
        raise InputError(
            f"DICOM series {format_ranges(stack.series_numbers)} holds {stack.unsuitable_content}, which cannot be "
            "measured. Give the magnitude images of the short-axis cine, or a 3D scan with bright blood."
        )
    if series is None:
        check_no_continuation_omitted(stack, views)
    return stack


def _select_best_stack(stacks: dict[str, DicomStack], scan_type: ScanType | None) -> DicomStack:
    if len({stack.first_frame.study_key for stack in stacks.values()}) > 1:
        raise _create_ambiguity_error("The DICOM directory holds several patients or studies.", stacks)

    suitable = _find_best_selectors({key: _rank_suitability(stack, scan_type) for key, stack in stacks.items()})
    preferred = _find_best_selectors({key: _rank_preference(stacks[key]) for key in suitable})
    if len(preferred) > 1 and not stacks[preferred[0]].unsuitable_content:
        raise _create_ambiguity_error("The DICOM directory holds several stacks.", stacks)
    selector = preferred[0]
    alternatives = [key for key in suitable if key != selector]
    if not alternatives:
        return stacks[selector]
    text = (
        f"DICOM series {selector} was read, and not {' or '.join(alternatives)}. To read another, give it as `series`."
    )
    return replace(
        stacks[selector],
        warnings=(*stacks[selector].warnings, QualityWarning(WarningCode.OTHER_SERIES_AVAILABLE, text)),
    )


def _find_best_selectors(ranks: dict[str, tuple[bool, ...]]) -> list[str]:
    best_rank = max(ranks.values())
    return [selector for selector, rank in ranks.items() if rank == best_rank]


def _rank_suitability(stack: DicomStack, scan_type: ScanType | None) -> tuple[bool, ...]:
    """Rank measurable images of the requested type first, then stacks that cover the heart, then those with frames.

    A stack that cannot be measured still outranks scouts, so that it is refused instead of a scout being measured.
    """
    if stack.unsuitable_content:
        return False, False, False, stack.slice_count >= MIN_CINE_STACK_SLICES, False
    is_cine_stack = stack.is_cine and stack.slice_count >= MIN_CINE_STACK_SLICES and not stack.is_volume
    covers_heart = is_cine_stack or stack.is_volume
    is_oblique_stack = (
        stack.slice_count >= MIN_CINE_STACK_SLICES and _classify_orientation(stack.first_frame) == "oblique"
    )
    has_type = {ScanType.STACK: is_cine_stack, ScanType.VOLUME: stack.is_volume, None: covers_heart}[scan_type]
    return has_type, covers_heart, covers_heart or stack.frame_count > 1, covers_heart or is_oblique_stack, True


def _rank_preference(stack: DicomStack) -> tuple[bool, ...]:
    """Rank equally suitable stacks: the short axis first, then original images, then distortion-corrected ones."""
    frame = stack.first_frame
    is_short_axis = bool(abs(frame.normal @ TYPICAL_LONG_AXIS) > SHORT_AXIS_COSINE)
    # A derived axial volume is often the motion-corrected reconstruction, and not a reformat.
    is_original = "DERIVED" not in frame.image_type or (stack.is_volume and _classify_orientation(frame) == "axial")
    is_corrected = NO_DISTORTION_CORRECTION not in frame.image_type
    return stack.is_volume or is_short_axis, is_original, stack.is_volume or is_corrected


def _assign_selectors(stacks: list[DicomStack]) -> dict[str, DicomStack]:
    """Key the stacks by their series numbers, with a counter for duplicates: 5-16, 20.1, 20.2."""
    names = [format_ranges(stack.series_numbers) for stack in stacks]
    stacks_by_selector = {}
    for index, (name, stack) in enumerate(zip(names, stacks, strict=True)):
        occurrence = names[: index + 1].count(name)
        stacks_by_selector[name if names.count(name) == 1 else f"{name}.{occurrence}"] = stack
    return stacks_by_selector


def _collect_named_frames(series: str, frames: list[DicomFrame], stacks: dict[str, DicomStack]) -> list[DicomFrame]:
    """Return the frames that a list such as "5-9,11.2,12.1-12.4" names; none if any part is malformed."""
    named_frames = [frame for frame in frames if is_in_ranges(frame.series_number, series)]
    for part in "".join(series.split()).split(","):
        if SERIES_RANGE_PATTERN.fullmatch(part):
            continue
        selectors = [part]
        if match := re.fullmatch(r"(\d+)\.(\d{1,3})-\1\.(\d{1,3})", part):
            selectors = [f"{match[1]}.{counter}" for counter in range(int(match[2]), int(match[3]) + 1)]
        if not all(selector in stacks for selector in selectors):
            return []
        named_frames += [
            frame for key in selectors for acquisition in stacks[key].acquisitions for frame in acquisition
        ]
    return list(dict.fromkeys(named_frames))


def _select_by_series(series: str, frames: list[DicomFrame], stacks: dict[str, DicomStack]) -> DicomStack:
    if series in stacks:
        return stacks[series]
    selected_frames = _collect_named_frames(series, frames, stacks)
    # A single number does not state that the passes within that series belong together.
    views = join_continuations(find_stacks(selected_frames, force_merge=not series.isdigit()))
    matches = [view for view in views if view.slice_count > 1]
    matches = [stack for stack in matches if not stack.unsuitable_content] or matches
    if len(matches) == 1 and len(matches[0].series_numbers) < len({frame.series_number for frame in selected_frames}):
        check_no_continuation_omitted(matches[0], views)
    if not matches:
        # The series number of a single slice selects the stack that contains it.
        series_numbers = {frame.series_number for frame in selected_frames}
        matches = [stack for stack in stacks.values() if stack.series_numbers & series_numbers]
    if len({stack.first_frame.study_key for stack in matches}) == 1 and series.isdigit():
        # Of the views within one series, only one may have enough slices to be a stack.
        matches = [stack for stack in matches if stack.slice_count >= MIN_CINE_STACK_SLICES] or matches
    if len(matches) != 1:
        count_text = "several stacks" if matches else "no stack of slices"
        raise _create_ambiguity_error(f"`series='{series}'` names {count_text} in the DICOM directory.", stacks)
    return matches[0]


def _create_ambiguity_error(cause: str, stacks: dict[str, DicomStack]) -> AmbiguousSeriesError:
    study_keys = list(dict.fromkeys(stack.first_frame.study_key for stack in stacks.values()))
    candidates = [SeriesSummary(selector, _describe_stack(stack, study_keys)) for selector, stack in stacks.items()]
    volumes = [stack for stack in stacks.values() if stack.frame_count == 1]
    if sum(volume.phase is not None for volume in volumes) > 1 or len(volumes) >= MIN_PHASE_SERIES:
        cause += " Phases of one heartbeat can be named together, as in 5-14 or 4.1-4.5."
    return AmbiguousSeriesError(cause, candidates)


def _describe_stack(stack: DicomStack, study_keys: list[tuple[str, str]]) -> str:
    """Summarize geometry and timing. The series description is omitted: free text can contain a patient's name."""
    frame = stack.first_frame
    row_count, column_count = frame.shape
    parts = [
        f"{stack.slice_count} {_classify_orientation(frame)} slices of {column_count} x {row_count}",
        "1 frame" if stack.frame_count == 1 else f"{stack.frame_count} frames",
    ]
    if frame.thickness_mm:
        parts.append(f"{frame.thickness_mm:g} mm thick")
    if stack.frame_count == 1 and frame.timing.percent is not None:
        parts.append(f"at {stack.phase:g} %")
    if "DERIVED" in frame.image_type:
        parts.append("derived")
    if stack.unsuitable_content:
        parts.append(stack.unsuitable_content)
    if len(study_keys) > 1:
        parts.append(f"study {study_keys.index(frame.study_key) + 1}")
    return ", ".join(parts)


def _classify_orientation(frame: DicomFrame) -> str:
    cosines = np.abs(frame.normal)
    return ("sagittal", "coronal", "axial")[cosines.argmax()] if cosines.max() > ALIGNED_COSINE else "oblique"

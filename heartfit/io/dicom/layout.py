"""Maps a DICOM stack to a regular grid of slices and frames, before any pixel is read."""

import itertools
import statistics
from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.image.scan import MAX_STACK_SLICES
from heartfit.io.dicom.cycle import compute_heart_rate_bpm
from heartfit.io.dicom.file_names import describe_files
from heartfit.io.dicom.headers import DicomFrame
from heartfit.io.dicom.phase_matching import check_frame_order, match_phases
from heartfit.io.dicom.stacks import (
    SAME_POSITION_MM,
    DicomStack,
    SliceAcquisition,
    cluster_positions,
    compute_gaps,
    compute_slice_positions,
    get_first_frames,
)

REPEAT_STEP_FRACTION = 0.25  # Acquisitions closer than this fraction of the slice step show the same slice.
STEP_TOLERANCE_FRACTION = 0.05
MAX_GAP_MM = 35.0  # Two missing slices in a typical cine stack.
MAX_VOLUME_GAP_MM = 15.5  # Two missing slices of 5 mm. Across more, valves and walls cannot be interpolated.
MIN_STEP_CHANGE_GAPS = 3  # This many equal wide gaps in a row are another step, and not lost slices.
MIN_THICK_STEP_MM = 4.5
SAME_NORMAL_COSINE = np.cos(np.radians(0.05))
MAX_MISSING_FRACTION = 1 / 3  # Above this, the series has changed its step and has not lost slices.
ALIGNMENT_TOLERANCE_PIXELS = 0.05
MAX_INTERPOLATION_DISTANCE_STEPS = 0.75  # Blending thick slices from farther away would give a double image.

_SLICE_WARNING_TEXTS = {
    WarningCode.REPEATED_SLICES: "acquired more than once; the latest acquisition that matches the stack is used",
    WarningCode.MISSING_SLICES: "missing from the DICOM series",
    WarningCode.OFFSET_SLICES: "offset in plane (gantry tilt or a moved field); resampled to the true position",
}


@dataclass(frozen=True, eq=False)
class StackLayout:
    """The location of each DICOM frame in a scan.

    Attributes:
        grid: The scan's grid. Its first axis runs across the slices.
        acquisitions: One per acquired slice, all with the same number of frames.
        slice_indices: The ascending continuous grid index of each acquisition.
        missing_slices: The grid slices for which there is no data.
        warnings: The stack's warnings, and those about its geometry.
    """

    grid: Grid
    acquisitions: list[SliceAcquisition]
    slice_indices: np.ndarray
    missing_slices: tuple[int, ...] = ()
    warnings: tuple[QualityWarning, ...] = ()

    @property
    def frame_count(self) -> int:
        return len(self.acquisitions[0])

    @property
    def frame_times_ms(self) -> tuple[float, ...] | None:
        """Each frame's median trigger time over the slices, whose heart rates differ. None unless they increase."""
        slice_times_ms = [[frame.timing.trigger_ms for frame in acquisition] for acquisition in self.acquisitions]
        times_ms = np.median(np.array(slice_times_ms, float), axis=0)
        return tuple(times_ms.tolist()) if len(times_ms) > 1 and (np.diff(times_ms) > 0).all() else None

    @property
    def is_volume(self) -> bool:
        return self.grid.shape[0] > MAX_STACK_SLICES

    @property
    def heart_rate_bpm(self) -> float | None:
        return compute_heart_rate_bpm(self.acquisitions)


def compute_layout(stack: DicomStack) -> StackLayout:
    """Choose one acquisition per slice, and fit a regular grid to them.

    Slice indices increase along the images' normal, so the grid is the one that ITK would give.

    Raises:
        InputError: The stack has a gap above `MAX_GAP_MM`, too many slices lack phases, or no attribute orders
            the frames.
    """
    all_frames = get_first_frames(stack.acquisitions)
    slice_shape = statistics.mode(frame.shape for frame in all_frames)
    normal = _select_normal([frame for frame in all_frames if frame.shape == slice_shape])
    acquisitions, is_repeated = _select_acquisition_per_slice(stack, slice_shape, normal)
    positions_mm = compute_slice_positions(get_first_frames(acquisitions), normal)

    kept_indices = _exclude_extra_slices(positions_mm)
    extra_count = len(acquisitions) - len(kept_indices)
    if stack.is_volume:
        # The phases of a CT can have different extents.
        complete_indices = [index for index in kept_indices if len(acquisitions[index]) == stack.frame_count]
        kept_indices = [index for index in kept_indices if complete_indices[0] <= index <= complete_indices[-1]]
    matches = dict(zip(kept_indices, match_phases([acquisitions[index] for index in kept_indices]), strict=True))
    incomplete_acquisitions = [acquisitions[index] for index, match in matches.items() if match is None]
    kept_indices = [index for index, match in matches.items() if match]
    matched_acquisitions = [match for match in matches.values() if match]
    check_frame_order(matched_acquisitions)
    first_frames = get_first_frames(matched_acquisitions)
    positions_mm = positions_mm[kept_indices]

    _check_gaps(positions_mm, MAX_VOLUME_GAP_MM if stack.is_volume else MAX_GAP_MM)
    # Blending the thick slices of an MR stack across a gap would give a double image.
    has_thick_slices = not (stack.is_volume or stack.first_frame.is_ct) and (
        _estimate_step_mm(positions_mm) >= MIN_THICK_STEP_MM
    )
    slice_indices, step_mm, is_evenly_spaced = _fit_slice_indices(positions_mm)
    if not has_thick_slices and _has_step_change(slice_indices):
        is_evenly_spaced = False
    grid = _build_grid(
        first_frames,
        slice_shape,
        start_position_mm=positions_mm[0] - slice_indices[0] * step_mm,
        slice_step=normal * step_mm,
        slice_count=round(slice_indices[-1]) + 1,
    )
    missing_slices = _find_missing_slices(slice_indices, grid.shape[0]) if is_evenly_spaced or has_thick_slices else ()

    nearest_indices = np.rint(slice_indices).astype(int)
    is_offset = [not is_aligned_with_grid(frame, grid) for frame in first_frames]
    warnings = list(stack.warnings)
    warnings += _create_slice_warnings(
        {
            WarningCode.REPEATED_SLICES: nearest_indices[is_repeated[kept_indices]],
            WarningCode.MISSING_SLICES: np.array(missing_slices),
            WarningCode.OFFSET_SLICES: nearest_indices[is_offset],
        }
    )
    rematched_acquisitions = {
        int(slice_index): acquisitions[index]
        for slice_index, index in zip(nearest_indices, kept_indices, strict=True)
        if matches[index] != acquisitions[index]
    }
    warnings += _create_phase_warnings(rematched_acquisitions, incomplete_acquisitions, len(matched_acquisitions[0]))
    if extra_count:
        text = f"Extra slices between those of the stack were left out: {extra_count}."
        warnings.append(QualityWarning(WarningCode.EXTRA_SLICES, text))
    if not is_evenly_spaced:
        warnings.append(_create_uneven_spacing_warning(positions_mm, step_mm))
    return StackLayout(grid, matched_acquisitions, slice_indices, missing_slices, tuple(warnings))


def compute_pixel_transform(frame: DicomFrame, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, 2) matrix and (2,) offset that map a (row, column) of `grid` to one of `frame`."""
    world_to_pixel = frame.steps / (frame.steps**2).sum(axis=1, keepdims=True)
    slice_origin = grid.to_world(grid.to_index(frame.center) * (1, 0, 0))
    return world_to_pixel @ grid.steps[1:].T, world_to_pixel @ (slice_origin - frame.origin)


def is_aligned_with_grid(frame: DicomFrame, grid: Grid) -> bool:
    """Return whether the frame's pixels coincide in plane with the grid's, up to the rounding in a header."""
    matrix, offset = compute_pixel_transform(frame, grid)
    drift_pixels = np.abs(matrix - np.eye(2)) @ frame.shape
    return frame.shape == grid.shape[1:] and max(*np.abs(offset), *drift_pixels) < ALIGNMENT_TOLERANCE_PIXELS


def _select_normal(frames: list[DicomFrame]) -> np.ndarray:
    """Return the normal of the first frame to which the most frames are parallel."""
    normals = np.array([frame.normal for frame in frames])
    return normals[(np.abs(normals @ normals.T) > SAME_NORMAL_COSINE).sum(axis=1).argmax()]


def _check_gaps(positions_mm: np.ndarray, max_gap_mm: float) -> None:
    gap_mm = np.diff(positions_mm).max()
    if gap_mm > max_gap_mm:
        raise InputError(
            f"The DICOM stack has a gap of {gap_mm:.0f} mm between two slices. "
            "Add the missing slices, or name the series that belong together with `series`."
        )


def _has_step_change(slice_indices: np.ndarray) -> bool:
    runs = itertools.groupby(np.diff(slice_indices))
    return any(gap > 1 and len(list(run)) >= MIN_STEP_CHANGE_GAPS for gap, run in runs)


def _estimate_step_mm(positions_mm: np.ndarray) -> float:
    return float(statistics.median_low(compute_gaps(positions_mm)))


def _select_acquisition_per_slice(
    stack: DicomStack, slice_shape: tuple[int, int], normal: np.ndarray
) -> tuple[list[SliceAcquisition], np.ndarray]:
    """Return the acquisitions by ascending position, and whether each slice was repeated.

    The latest that matches the stack is selected, since a slice is repeated when the first attempt was poor.
    """
    positions_mm = compute_slice_positions(get_first_frames(stack.acquisitions), normal)
    # The upper median, since the small gaps between repeats of a slice can be half of all gaps.
    step_mm = statistics.median_high(compute_gaps(positions_mm))
    tolerance_mm = REPEAT_STEP_FRACTION * step_mm if stack.frame_count > 1 else SAME_POSITION_MM
    clusters = cluster_positions(positions_mm, tolerance_mm)

    def rank_acquisition(index: int) -> tuple[bool, bool, int]:
        acquisition = stack.acquisitions[index]
        return len(acquisition) == stack.frame_count, acquisition[0].shape == slice_shape, index

    acquisitions = [stack.acquisitions[max(cluster, key=rank_acquisition)] for cluster in clusters]
    return acquisitions, np.array([len(cluster) > 1 for cluster in clusters])


def _exclude_extra_slices(positions_mm: np.ndarray) -> list[int]:
    """Return the indices to keep: all but a slice, such as a planning slice, whose neighbors are one step apart."""
    step_mm = _estimate_step_mm(positions_mm)
    neighbor_distances_mm = positions_mm[2:] - positions_mm[:-2]
    candidates = np.flatnonzero(np.abs(neighbor_distances_mm / step_mm - 1) < STEP_TOLERANCE_FRACTION) + 1
    # Consecutive candidates are a section with a finer step.
    extra_indices = {index for index in candidates if index - 1 not in candidates and index + 1 not in candidates}
    return [index for index in range(len(positions_mm)) if index not in extra_indices]


def _fit_slice_indices(positions_mm: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """Return the slices' continuous indices on a regular grid, its step in mm, and whether all are integers."""
    gaps_mm = np.diff(positions_mm)
    extent_mm = positions_mm[-1] - positions_mm[0]
    step_mm = _estimate_step_mm(positions_mm)
    integer_indices = np.append(0, np.cumsum(np.maximum(np.rint(gaps_mm / step_mm), 1)))
    last_index = integer_indices[-1]
    relative_positions = (positions_mm - positions_mm[0]) / extent_mm
    max_deviation_steps = np.abs(relative_positions * last_index - integer_indices).max()
    missing_fraction = 1 - len(positions_mm) / (last_index + 1)
    if max_deviation_steps < STEP_TOLERANCE_FRACTION and missing_fraction <= MAX_MISSING_FRACTION:
        return integer_indices, extent_mm / last_index, True

    # If most slices have the typical step, align the grid with them, so that interpolation blurs only the others.
    anchor_mm = positions_mm[np.abs(gaps_mm - step_mm).argmin()]
    indices = (positions_mm - anchor_mm) / step_mm - round((positions_mm[0] - anchor_mm) / step_mm)
    is_on_grid = np.abs(indices - np.rint(indices)) < STEP_TOLERANCE_FRACTION
    if is_on_grid.mean() > 0.5 and np.diff(indices).min() > 2 * STEP_TOLERANCE_FRACTION:
        return np.where(is_on_grid, np.rint(indices), indices), step_mm, False

    step_count = round(extent_mm / step_mm)
    return relative_positions * step_count, extent_mm / step_count, False


def _find_missing_slices(slice_indices: np.ndarray, slice_count: int) -> tuple[int, ...]:
    distances_steps = np.abs(np.arange(slice_count)[:, None] - slice_indices).min(axis=1)
    return tuple(np.flatnonzero(distances_steps > MAX_INTERPOLATION_DISTANCE_STEPS).tolist())


def _build_grid(
    frames: list[DicomFrame],
    slice_shape: tuple[int, int],
    *,
    start_position_mm: float,
    slice_step: np.ndarray,
    slice_count: int,
) -> Grid:
    """Take the in-plane grid from the frame nearest to the median, so that the fewest frames need resampling."""
    normal = slice_step / np.linalg.norm(slice_step)
    parallel_frames = [frame for frame in frames if frame.normal @ normal > SAME_NORMAL_COSINE]
    candidates = [frame for frame in parallel_frames if frame.shape == slice_shape] or parallel_frames or frames[:1]
    origins = np.array([frame.origin + (start_position_mm - frame.origin @ normal) * normal for frame in candidates])
    diagonals = np.array([frame.shape @ frame.steps for frame in candidates])
    corners = np.hstack([origins, origins + diagonals])
    median_index = np.abs(corners - np.median(corners, axis=0)).sum(axis=1).argmin()
    frame = candidates[median_index]
    orthogonal_step = frame.normal * (frame.normal @ slice_step)
    return Grid((slice_count, *frame.shape), origins[median_index], np.vstack([orthogonal_step, frame.steps]))


def _create_phase_warnings(
    rematched: dict[int, SliceAcquisition], incomplete: list[SliceAcquisition], frame_count: int
) -> list[QualityWarning]:
    """Name the files of the slices whose frames were matched by time, by slice index, and of those left out."""
    warnings = []
    if rematched:
        text = (
            f"{_format_slice_indices(np.array(list(rematched)))}: other cardiac phases than the {frame_count} of the "
            f"scan; the nearest in time are used ({describe_files(list(itertools.chain(*rematched.values())))})."
        )
        slice_index = next(iter(rematched)) if len(rematched) == 1 else None
        warnings.append(QualityWarning(WarningCode.UNEQUAL_FRAME_COUNTS, text, slice_index=slice_index))
    if incomplete:
        text = (
            f"Slices that lack some of the {frame_count} cardiac phases were left out: {len(incomplete)} "
            f"({describe_files(list(itertools.chain(*incomplete)))})."
        )
        warnings.append(QualityWarning(WarningCode.FILES_SKIPPED, text))
    return warnings


def _create_slice_warnings(indices_by_code: dict[WarningCode, np.ndarray]) -> list[QualityWarning]:
    """Create one warning per code that has slices. `slice_index` is set if it has exactly one."""
    warnings = []
    for code, indices in indices_by_code.items():
        if len(indices):
            text = f"{_format_slice_indices(indices)}: {_SLICE_WARNING_TEXTS[code]}."
            warnings.append(QualityWarning(code, text, slice_index=int(indices[0]) if len(indices) == 1 else None))
    return warnings


def _create_uneven_spacing_warning(positions_mm: np.ndarray, step_mm: float) -> QualityWarning:
    gaps_mm = np.diff(positions_mm)
    return QualityWarning(
        WarningCode.UNEVEN_SLICE_SPACING,
        f"The slices are unevenly spaced, {gaps_mm.min():.1f} to {gaps_mm.max():.1f} mm apart. "
        f"They were interpolated from their true positions to steps of {step_mm:.1f} mm.",
    )


def _format_slice_indices(indices: np.ndarray) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    ranges = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"Slices {ranges}" if len(indices) > 1 else f"Slice {ranges}"

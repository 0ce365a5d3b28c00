"""Checks that a scan's spacing and slices can be those of a heart, before anything is measured in it."""

import itertools

import numpy as np

from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.grid import Grid, compute_grid_corners
from heartfit.image.scan import Scan
from heartfit.options import ScanType

# The longest side of an image: from a crop around a newborn's heart to a whole body. A field of view that is given in
# centimeters lies below this range.
FIELD_OF_VIEW_RANGE_MM = (55.0, 2500.0)
MAX_SPACING_MM = 30.0
HEADER_TOLERANCE = 1e-3

THUMBNAIL_SIZE = 48
# Two phases of one slice correlate above this, since only the heart moves; slices that are far apart do not.
MIN_SAME_SLICE_CORRELATION = 0.65
MIN_CORRELATION_CONTRAST = 0.2
MIN_PHASE_COUNT = 5
MIN_SLICE_COUNT = 4

_EXPORT_REMEDY = "Give the DICOM directory, or export the cine as a 4D image with time as its last axis."


def check_scan_plausibility(scan: Scan, scan_type: ScanType, confirm_spacing: bool) -> None:
    """Raise `InputError` if the spacing or the order of the slices would make every volume wrong."""
    check_spacing(scan.grid, scan.oriented, confirm_spacing)
    check_extent(scan.grid.spacing * scan.grid.shape, FIELD_OF_VIEW_RANGE_MM, scan.grid, "The image")
    slices = np.moveaxis(scan.voxels[0], get_slice_axis(scan.grid), 0)
    correlations = _correlate_slices(slices)
    if _is_flattened_cine(correlations):
        raise InputError(f"The image's {len(slices)} slices are the phases of a few slices. {_EXPORT_REMEDY}")
    if scan_type is ScanType.STACK:
        # Copies of an end slice can be padding: see `check_padding_is_unlabeled`.
        _check_repeated_slices(slices, _find_unpadded_range(slices))
        if len(correlations) >= MIN_SLICE_COUNT and _is_same_slice(correlations, len(correlations) // 2):
            raise InputError(f"The image's slices all show one position, so that axis is time. {_EXPORT_REMEDY}")


def check_padding_is_unlabeled(scan: Scan, *labeled_boxes: tuple[slice, ...]) -> None:
    """Raise `InputError` if the bounding box of any frame's labels contains a slice twice."""
    axis = get_slice_axis(scan.grid)
    slices = np.moveaxis(scan.voxels[0], axis, 0)
    for indices in dict.fromkeys(range(box[axis].start, box[axis].stop) for box in labeled_boxes):
        _check_repeated_slices(slices, indices)


def check_spacing(grid: Grid, oriented: bool, confirm_spacing: bool) -> None:
    """Reject the spacing of 1 mm that programs write when they know none, unless the user confirms it.

    A header with a patient orientation or an origin was not written from defaults.
    """
    has_unit_pixels = np.count_nonzero(np.isclose(grid.spacing, 1, rtol=0, atol=1e-6)) >= 2
    has_origin = np.linalg.norm(compute_grid_corners(grid), axis=1).min() > HEADER_TOLERANCE
    if has_unit_pixels and not (oriented or has_origin or confirm_spacing):
        raise InvalidOptionError(
            f"The header has a spacing of {_format_spacing(grid)} mm and no origin, as when a program has lost the "
            "spacing. Restore it from the original scan or, if it is right, set `confirm_spacing`.",
            "confirm_spacing",
        )


def check_extent(sides_mm: np.ndarray, range_mm: tuple[float, float], grid: Grid, subject: str) -> None:
    """Reject a spacing in other units, by the longest of the (3,) `sides_mm` of what `subject` names."""
    if not range_mm[0] <= sides_mm.max() <= range_mm[1] or grid.spacing.max() > MAX_SPACING_MM:
        raise InputError(
            f"{subject} spans {sides_mm.max():.4g} mm at a spacing of {_format_spacing(grid)} mm, which no scan of a "
            "heart does. Correct the header's spacing to millimeters."
        )


def get_slice_axis(grid: Grid) -> int:
    """Return the array axis that is coarser than both others, or else the first axis."""
    _, median_spacing, max_spacing = np.sort(grid.spacing)
    return int(np.argmax(grid.spacing)) if max_spacing > 1.01 * median_spacing else 0


def find_blank_slices(scan: Scan) -> np.ndarray:
    """Return (frames, slices) booleans: the constant slices that should hold an image.

    Slices that are constant in all frames at either end are padding, and `missing_slices` are interpolated.
    """
    slices = np.moveaxis(scan.voxels, 1 + get_slice_axis(scan.grid), 1)
    # Few slices are constant on a sparse sample, and only these need the full test.
    is_blank = np.ptp(slices[:, :, ::8, ::8], axis=(2, 3)) == 0
    for index in zip(*np.nonzero(is_blank), strict=True):
        is_blank[index] = np.ptp(slices[index]) == 0
    has_image = ~is_blank.all(axis=0)
    is_inner = np.maximum.accumulate(has_image) & np.maximum.accumulate(has_image[::-1])[::-1]
    is_blank &= is_inner
    if get_slice_axis(scan.grid) == 0:
        is_blank[:, list(scan.missing_slices)] = False
    return is_blank


def _format_spacing(grid: Grid) -> str:
    return " x ".join(f"{spacing:.4g}" for spacing in grid.spacing[::-1])


def _find_unpadded_range(slices: np.ndarray) -> range:
    """Return the slice indices without the copies of the first and of the last slice."""
    start, stop = 0, len(slices)
    while start + 1 < stop and np.array_equal(slices[start], slices[start + 1]):
        start += 1
    while stop - 1 > start and np.array_equal(slices[stop - 1], slices[stop - 2]):
        stop -= 1
    return range(start, stop)


def _check_repeated_slices(slices: np.ndarray, indices: range) -> None:
    """Noise makes two acquired slices differ, so identical ones among `indices` are copies."""
    checksums = slices.sum(axis=(1, 2), dtype=float)
    for first, second in itertools.combinations(indices, 2):
        is_copy = checksums[first] == checksums[second] and np.array_equal(slices[first], slices[second])
        if is_copy and np.ptp(slices[first]) > 0:
            raise InputError(
                f"Slices {first} and {second} of the image are identical, so the volumes would count one twice. "
                "Give the DICOM directory, or export each slice once at its true spacing."
            )


def _correlate_slices(slices: np.ndarray) -> np.ndarray:
    """Return the correlations between the edges of all slices that are not constant, as a square matrix."""
    row_stride, column_stride = (max(size // THUMBNAIL_SIZE, 1) for size in slices.shape[1:])
    thumbnails = slices[:, ::row_stride, ::column_stride].astype(float)
    edges_by_axis = (np.diff(thumbnails, axis=axis).reshape(len(slices), -1) for axis in (1, 2))
    products = np.add(*(edges @ edges.T for edges in edges_by_axis))
    norms = np.sqrt(products.diagonal())
    has_edges = norms > 0
    return products[np.ix_(has_edges, has_edges)] / np.outer(norms[has_edges], norms[has_edges])


def _is_same_slice(correlations: np.ndarray, lag: int) -> bool:
    return bool(np.quantile(np.diagonal(correlations, lag), 0.1) > MIN_SAME_SLICE_CORRELATION)


def _is_flattened_cine(correlations: np.ndarray) -> bool:
    """Test each way to factor the slice count into slices and phases, in both storage orders."""
    count = len(correlations)
    for phase_count in range(MIN_PHASE_COUNT, count // MIN_SLICE_COUNT + 1):
        slice_count, remainder = divmod(count, phase_count)
        if remainder:
            continue
        indices = np.arange(count)
        for by_slice in (indices.reshape(slice_count, phase_count), indices.reshape(phase_count, slice_count).T):
            # The least similar phase of one slice, against the nearest phases of adjacent slices.
            within = np.median(correlations[by_slice[:, :1], by_slice[:, 1:]], axis=0).min()
            between = np.median(correlations[by_slice[:-1, -1], by_slice[1:, 0]])
            adjacent = np.median(correlations[by_slice[:-1, 0], by_slice[1:, 0]])
            if within > MIN_SAME_SLICE_CORRELATION and within > max(between, adjacent) + MIN_CORRELATION_CONTRAST:
                return True
    return False

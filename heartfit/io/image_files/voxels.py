"""Validates a scan's voxels: their count is limited, and their values are finite and not constant."""

import itertools
import math
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.image.scan import Scan

MAX_VOXEL_COUNT = 2**31  # Over all frames: 8 GiB as float32.


def check_voxel_count(
    size: tuple[int, ...], source_name: str, remedy: str = "Crop it to the heart, or keep fewer frames."
) -> None:
    """Raise `InputError` if an image of `size` (columns, rows, slices, frames) exceeds `MAX_VOXEL_COUNT`."""
    if math.prod(size) > MAX_VOXEL_COUNT:
        size_text = " x ".join(str(length) for length in size if length > 1)
        raise InputError(f"{source_name} has {size_text} voxels, more than the limit of {MAX_VOXEL_COUNT:,}. {remedy}")


def is_int16_representable(voxels: np.ndarray) -> bool:
    """Return whether (frames, slices, rows, columns) voxels convert to int16 without loss.

    The test runs slice by slice, which avoids a copy of the scan.
    """
    with np.errstate(invalid="ignore"):
        return all(np.array_equal(pixels.astype(np.int16), pixels) for frame in voxels for pixels in frame)


def sanitize_voxels(scan: Scan, source_name: str) -> Scan:
    """Fill NaN and infinite voxels in place, and return the scan with a warning if there were any.

    Raises:
        InputError: The finite voxels all have the same value.
    """
    voxels = scan.voxels
    minimum, maximum = voxels.min(), voxels.max()
    if not np.isfinite([minimum, maximum]).all():
        is_finite = np.isfinite(voxels)
        minimum = voxels.min(where=is_finite, initial=np.inf)
        maximum = voxels.max(where=is_finite, initial=-np.inf)
        in_plane_axes = np.argsort(scan.grid.spacing, kind="stable")[:2]
        for frame in voxels:
            _fill_non_finite_voxels(frame, in_plane_axes, minimum)
        filled_count = is_finite.size - np.count_nonzero(is_finite)
        warning = QualityWarning(
            WarningCode.NON_FINITE_VOXELS, f"{filled_count} voxels were NaN or infinite and were filled in."
        )
        scan = replace(scan, warnings=(*scan.warnings, warning))
    if not minimum < maximum:
        raise InputError(f"{source_name} is blank: all its voxels have the same value. Check the export.")
    return scan


def _fill_non_finite_voxels(frame: np.ndarray, axes: np.ndarray, background: float) -> None:
    """Assign the mean of the finite neighbors along `axes`, which creates no edge, or else `background`."""
    indices = np.nonzero(~np.isfinite(frame))
    neighbor_sums = np.zeros(len(indices[0]))
    neighbor_counts = np.zeros(len(indices[0]))
    for axis, offset in itertools.product(axes, (-1, 1)):
        neighbor_indices = list(indices)
        neighbor_indices[axis] = np.clip(indices[axis] + offset, 0, frame.shape[axis] - 1)
        values = frame[tuple(neighbor_indices)]
        is_finite = np.isfinite(values)
        neighbor_sums[is_finite] += values[is_finite]
        neighbor_counts[is_finite] += 1
    frame[indices] = np.where(neighbor_counts > 0, neighbor_sums / np.maximum(neighbor_counts, 1), background)

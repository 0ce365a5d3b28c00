"""Resampling of slices that are offset in plane, as after a gantry tilt, onto an orthogonal grid."""

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid

# The largest cosine between two axes that rounding in a header can explain.
MAX_SKEW_COSINE = 2e-3
MAX_SHEAR_DEGREES = 45.0
# A smaller offset is ignored: interpolation would blur more than it corrects.
MAX_IGNORED_OFFSET_VOXELS = 0.25

SHEAR_WARNING = QualityWarning(
    WarningCode.OFFSET_SLICES, "The slices are offset in plane, as after a gantry tilt, and were resampled."
)


def remove_shear(frames: np.ndarray, grid: Grid, order: int, source_name: str) -> tuple[np.ndarray, Grid]:
    """Return frames on an orthogonal grid. They are the same array unless slices had to be translated.

    Args:
        frames: (frames, *grid.shape) voxels.
        grid: Their grid, of which one axis may be oblique to the other two.
        order: 1 to interpolate an image linearly, or 0 for labels.
        source_name: The subject of the error message.
    """
    with np.errstate(invalid="ignore"):
        directions = grid.steps / grid.spacing[:, None]
    cosines = np.abs(directions @ directions.T - np.eye(3))
    if cosines.max() <= MAX_SKEW_COSINE:
        return frames, Grid(grid.shape, grid.origin, _orthogonalize_steps(grid.steps))

    plane_cosines = np.array([cosines[1, 2], cosines[0, 2], cosines[0, 1]])
    # A shear along one in-plane axis leaves two candidates, of which the coarser is the slice axis.
    slice_axis = int(np.argmax(np.round(grid.spacing, 3) * (plane_cosines <= MAX_SKEW_COSINE)))
    if not (plane_cosines[slice_axis] <= MAX_SKEW_COSINE and cosines.max() < np.sin(np.radians(MAX_SHEAR_DEGREES))):
        raise InputError(
            f"{source_name} has axes that are not at right angles, even within a slice. "
            "Resample it to an orthogonal grid, or give the DICOM directory."
        )
    # The in-plane part of the step between slices, in voxels along each axis.
    drift = directions @ grid.steps[slice_axis] / grid.spacing
    drift[slice_axis] = 0
    steps = grid.steps.copy()
    steps[slice_axis] -= drift @ grid.steps
    steps = _orthogonalize_steps(steps)
    center_index = (grid.shape[slice_axis] - 1) / 2
    origin = grid.origin + center_index * drift @ steps
    if np.abs(center_index * drift).max() <= MAX_IGNORED_OFFSET_VOXELS:
        return frames, Grid(grid.shape, origin, steps)

    from scipy import ndimage  # Deferred: most scans need no resampling, and the import is slow.

    padding = np.ceil(np.abs(center_index * drift)).astype(int)
    background = np.nanmin(frames)
    frames = np.pad(frames, [(0, 0), *zip(padding, padding, strict=True)], constant_values=background)
    for frame in frames:
        for index, pixels in enumerate(np.moveaxis(frame, slice_axis, 0)):
            offset = (index - center_index) * np.delete(drift, slice_axis)
            pixels[:] = ndimage.shift(pixels, offset, order=order, mode="grid-constant", cval=background)
    return frames, Grid(frames.shape[1:], origin - padding @ steps, steps)


def _orthogonalize_steps(steps: np.ndarray) -> np.ndarray:
    """Return the nearest orthogonal rows with the same lengths."""
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    # This is `scipy.linalg.polar`, whose import takes longer than reading a typical scan.
    left, _, right = np.linalg.svd(steps / lengths)
    return left @ right * lengths

"""Reads scans and label maps from files, DICOM directories and SimpleITK images."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from heartfit.errors import InputError, InvalidOptionError
from heartfit.geometry.grid import Grid
from heartfit.image.scan import MAX_STACK_SLICES, Scan
from heartfit.image.shear import SHEAR_WARNING, remove_shear
from heartfit.io.image_files.reader import (
    ImageSource,
    configure_itk_reading,
    create_single_slice_error,
    describe_source,
    read_frames,
)
from heartfit.io.image_files.suffixes import is_image_file
from heartfit.io.image_files.voxels import check_voxel_count, sanitize_voxels
from heartfit.io.label_maps import read_single_label_frame
from heartfit.options import ScanType, parse_choice

logger = logging.getLogger(__name__)

AXIS_ALIGNMENT_TOLERANCE = 1e-6
ORIGIN_TOLERANCE_MM = 1e-3


def read_scan(source: ImageSource | Scan, series: str | None = None, wanted: ScanType | str | None = None) -> Scan:
    """Read a 3D image or a cine.

    Args:
        source: A NIfTI, NRRD or MetaImage file, a DICOM directory or multi-frame file, or a SimpleITK image.
            A `Scan` is returned unchanged.
        series: Selects a stack of a DICOM study: a listed selector, or series numbers such as "5-9,11".
            "7:3" reads only frame 3 of series 7.
        wanted: "stack" or "volume", for a DICOM study that holds both a short-axis cine and a 3D scan.

    Returns:
        A scan with float32 voxels of shape (frames, *grid.shape), in the index order of `sitk.GetArrayFromImage`.

    Raises:
        AmbiguousSeriesError: `series` does not select exactly one DICOM stack.
        InputError: The source cannot be read, or holds no usable scan.
    """
    scan_type = None if wanted is None else parse_choice("wanted", wanted, ScanType)
    if isinstance(source, Scan):
        return source
    source_name = describe_source(source)
    with configure_itk_reading(source_name):
        if isinstance(source, sitk.Image) or is_image_file(Path(source)):
            if series is not None:
                message = f"{source_name} is not DICOM and has no series to choose. Omit `series='{series}'`."
                raise InvalidOptionError(message, "series")
            scan = _build_scan(*read_frames(source, np.float32), source_name)
        else:
            from heartfit.io.dicom.reader import read_dicom  # Deferred: pydicom is slow to import.

            scan = sanitize_voxels(read_dicom(Path(source), series, scan_type), source_name)
    # Standard error is muted within the context, so the readers themselves log nothing.
    logger.info(
        "Read a scan of shape %s, spacing %s mm, oriented=%s",
        scan.voxels.shape,
        scan.grid.spacing.round(3).tolist(),
        scan.oriented,
    )
    return scan


def create_scan(frames: Sequence[np.ndarray], grid: Grid, source_name: str = "The image") -> Scan:
    """Copy frames of shape `grid.shape` into a scan, with the same checks as for a file.

    `source_name` is the subject of any error message.
    """
    if min(grid.shape) < 2:
        raise create_single_slice_error(source_name)
    check_voxel_count((*grid.shape[::-1], len(frames)), source_name)
    with np.errstate(over="ignore"):
        voxels = np.array(frames, np.float32, order="C")
    scan = _build_scan(voxels, grid, source_name)
    # The caller displays the labels on its own voxels, so a resampled scan would misplace them.
    if scan.grid.shape != grid.shape:
        raise InputError(
            f"{source_name} has axes that are not at right angles, as after a gantry tilt. "
            "Load its file or DICOM directory with HeartFit, which resamples it."
        )
    return scan


def read_phases(
    sources: Sequence[ImageSource], series: str | None = None, wanted: ScanType | str | None = None
) -> Scan:
    """Read 3D images of one heart on one grid, such as ED and ES, as the frames of one scan.

    A single source may be a cine. `series` and `wanted` apply to each source, as in `read_scan`.
    """
    scans = [read_scan(source, series, wanted) for source in sources]
    if len(scans) == 1:
        return scans[0]
    if not scans:
        raise InvalidOptionError("`sources` is empty. Give at least one image.", "sources")
    for source, scan in zip(sources, scans, strict=True):
        if len(scan.voxels) > 1 or not scan.grid.matches(scans[0].grid):
            raise InputError(
                f"{describe_source(source)} is not one frame on the same grid as the other phases. "
                "Export each phase from the same cine, or give the whole cine."
            )
    return replace(
        scans[0],
        voxels=np.concatenate([scan.voxels for scan in scans]),
        missing_slices=tuple(sorted({index for scan in scans for index in scan.missing_slices})),
        warnings=tuple(dict.fromkeys(warning for scan in scans for warning in scan.warnings)),
    )


def read_labels(source: ImageSource, mapping: Mapping[int, int] | None = None) -> tuple[np.ndarray, Grid]:
    """Read a 3D label map.

    Args:
        source: A NIfTI, NRRD or MetaImage file, or a SimpleITK image.
        mapping: Stored values to labels; all other values become 0. If None, the stored values are the labels.

    Returns:
        The uint8 labels of shape `grid.shape`, and their grid.
    """
    return read_single_label_frame(source, mapping)


def to_sitk(array: np.ndarray, grid: Grid) -> sitk.Image:
    """Copy an array of shape `grid.shape` into a SimpleITK image on `grid`. Booleans become uint8."""
    if array.shape != tuple(grid.shape):
        raise ValueError(f"`array` has the shape {array.shape}, but `grid` has the shape {grid.shape}.")
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=False)
    image.SetOrigin(grid.origin.tolist())
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.SetDirection((grid.steps / grid.spacing[:, None])[::-1].T.ravel().tolist())
    return image


def is_oriented(grid: Grid) -> bool:
    """Return whether a grid from a non-DICOM header has a real patient orientation.

    Writers store the patient's axes when they know none, and format conversions do not record that, so only the
    geometry can decide. Oblique axes come from a scanner. Aligned axes are real for a CT or a 3D MRI, but not for a
    stack, since the heart lies obliquely, nor for a grid with a corner at the default origin.
    """
    directions = np.abs(grid.steps) / grid.spacing[:, None]
    if np.abs(directions - directions.round()).max() > AXIS_ALIGNMENT_TOLERANCE:
        return True
    corner_indices = np.array(list(itertools.product(*((0, length - 1) for length in grid.shape))))
    has_corner_at_origin = np.linalg.norm(grid.to_world(corner_indices), axis=1).min() < ORIGIN_TOLERANCE_MM
    return min(grid.shape) > MAX_STACK_SLICES and not has_corner_at_origin


def _build_scan(voxels: np.ndarray, grid: Grid, source_name: str) -> Scan:
    """Fill non-finite voxels first, since interpolation would spread them."""
    scan = sanitize_voxels(Scan(voxels, grid, oriented=False), source_name)
    orthogonal_voxels, orthogonal_grid = remove_shear(scan.voxels, grid, 1, source_name)
    is_resampled = orthogonal_voxels is not scan.voxels
    warnings = (*scan.warnings, SHEAR_WARNING) if is_resampled else scan.warnings
    oriented = is_resampled or is_oriented(orthogonal_grid)
    return replace(scan, voxels=orthogonal_voxels, grid=orthogonal_grid, oriented=oriented, warnings=warnings)

"""Decodes the pixels of a DICOM stack into the voxels of its layout."""

import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.io.dicom.headers import DicomFrame
from heartfit.io.dicom.layout import StackLayout, compute_pixel_transform, is_aligned_with_grid
from heartfit.io.dicom.native_pixels import read_native_pixels
from heartfit.io.itk_paths import provide_readable_name

MAX_THREAD_COUNT = 4
FILES_PER_BATCH = 32  # ITK reads a list of files in half the time that it needs to read them individually.

_PIXEL_KEYWORDS = (
    "SOPClassUID",
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
    "PixelData",
)


def read_voxels(layout: StackLayout) -> np.ndarray:
    """Return rescaled float32 voxels of shape (frames, *grid.shape), with zeros in missing slices.

    Raises:
        InputError: A file is truncated or cannot be decoded.
    """
    grid = layout.grid
    has_integer_indices = np.array_equal(layout.slice_indices, np.rint(layout.slice_indices))
    is_on_grid = has_integer_indices and len(layout.acquisitions) + len(layout.missing_slices) == grid.shape[0]
    # Slices that are not on the grid are first stored consecutively, and then interpolated.
    storage_indices = layout.slice_indices.astype(int) if is_on_grid else np.arange(len(layout.acquisitions))
    voxels = np.zeros((layout.frame_count, storage_indices[-1] + 1, *grid.shape[1:]), np.float32)
    destinations: dict[DicomFrame, list[np.ndarray]] = defaultdict(list)
    for storage_index, acquisition in zip(storage_indices, layout.acquisitions, strict=True):
        for frame_index, frame in enumerate(acquisition):
            destinations[frame].append(voxels[frame_index, storage_index])

    def store_pixels(frame: DicomFrame, pixels: np.ndarray) -> None:
        aligned_pixels = pixels if is_aligned_with_grid(frame, grid) else _resample_in_plane(pixels, frame, grid)
        for destination in destinations[frame]:
            destination[:] = aligned_pixels

    def load_batch(batch: list[DicomFrame]) -> None:
        for frame, pixels in zip(batch, _decode_batch(batch), strict=True):
            store_pixels(frame, pixels)

    for frame in destinations:
        if frame.native_pixels:
            try:
                store_pixels(frame, _rescale(read_native_pixels(frame.path, frame.native_pixels), frame))
            except (OSError, EOFError):
                raise _create_decoding_error(frame.path) from None
    if batches := _split_into_batches([frame for frame in destinations if not frame.native_pixels]):
        with warnings.catch_warnings(), ThreadPoolExecutor(min(MAX_THREAD_COUNT, os.cpu_count() or 1)) as pool:
            warnings.simplefilter("ignore")  # pydicom's warnings quote the header.
            # ITK and GDCM create their singletons on first use, without a lock: two threads can then deadlock or abort.
            load_batch(batches[0])
            list(pool.map(load_batch, batches[1:]))
    if not is_on_grid:
        voxels = _interpolate_slices(voxels, layout.slice_indices, grid.shape[0])
        voxels[:, list(layout.missing_slices)] = 0
    return voxels


def _split_into_batches(frames: list[DicomFrame]) -> list[list[DicomFrame]]:
    """Group the frames that one call decodes: those of one multi-frame file, or single-frame files of one shape.

    The first single-frame file is a batch of its own, because the first batch is decoded before the others start.
    """
    batches: dict[object, list[DicomFrame]] = defaultdict(list)
    for index, frame in enumerate(frames):
        key = frame.path if frame.is_multi_frame else (frame.shape, (index - 1) // FILES_PER_BATCH)
        batches[key].append(frame)
    return list(batches.values())


def _decode_batch(batch: list[DicomFrame]) -> Iterable[np.ndarray]:
    """Return the rescaled pixels of each frame."""
    for frame in batch:
        if frame.is_truncated:
            raise _create_decoding_error(frame.path)
    if batch[0].is_multi_frame:
        return _decode_stripped_copy(batch)
    with suppress(RuntimeError, ValueError):
        return list(_read_with_gdcm([frame.path for frame in batch]).reshape(len(batch), *batch[0].shape))
    # Decoding the files individually either succeeds or identifies the damaged one.
    return [pixels for frame in batch for pixels in _decode_stripped_copy([frame])]


def _decode_stripped_copy(frames: list[DicomFrame]) -> Iterable[np.ndarray]:
    """Decode frames of one file from a temporary copy that has only the pixel attributes.

    ITK treats the frames of a file as slices: it rejects a single-slice cine for its zero spacing, and applies the
    first frame's rescaling to all.
    """
    path = frames[0].path
    with tempfile.TemporaryDirectory() as directory:
        stripped_path = Path(directory, "pixels.dcm")
        try:
            pydicom.dcmread(path, force=True, specific_tags=list(_PIXEL_KEYWORDS)).save_as(stripped_path)
            file_pixels = _read_with_gdcm(stripped_path, sitk.sitkUnknown).reshape(-1, *frames[0].shape)
            frame_pixels = [file_pixels[frame.index] for frame in frames]
        except (RuntimeError, ValueError, IndexError, EOFError):
            raise _create_decoding_error(path) from None  # The libraries' messages can quote the header.
    return map(_rescale, frame_pixels, frames)


def _rescale(pixels: np.ndarray, frame: DicomFrame) -> np.ndarray:
    slope, intercept = frame.rescale
    return pixels if (slope, intercept) == (1, 0) else pixels * slope + intercept


def _read_with_gdcm(paths: Path | list[Path], pixel_type: int = sitk.sitkFloat32) -> np.ndarray:
    with ExitStack() as cleanup:
        if isinstance(paths, Path):
            filenames: str | list[str] = cleanup.enter_context(provide_readable_name(paths))
        else:
            filenames = [cleanup.enter_context(provide_readable_name(path)) for path in paths]
        return sitk.GetArrayFromImage(sitk.ReadImage(filenames, pixel_type, "GDCMImageIO"))


def _create_decoding_error(path: Path) -> InputError:
    return InputError(
        f"The DICOM file '{path}' is truncated, damaged or compressed in a way that cannot be decoded. "
        "Copy it again, or export the series uncompressed."
    )


def _resample_in_plane(pixels: np.ndarray, frame: DicomFrame, grid: Grid) -> np.ndarray:
    from scipy import ndimage  # Deferred: slow to import, and few stacks need it.

    matrix, offset = compute_pixel_transform(frame, grid)
    return ndimage.affine_transform(
        pixels,
        matrix,
        offset,
        output_shape=grid.shape[1:],
        output=np.float32,
        order=1,
        mode="grid-constant",
        cval=pixels.min(),
    )


def _interpolate_slices(voxels: np.ndarray, slice_indices: np.ndarray, slice_count: int) -> np.ndarray:
    """Linearly interpolate slices at the continuous `slice_indices` to the indices 0 to `slice_count - 1`."""
    interpolated = np.empty((len(voxels), slice_count, *voxels.shape[2:]), np.float32)
    source_indices = np.interp(np.arange(slice_count), slice_indices, np.arange(len(slice_indices)))
    for index, source_index in enumerate(source_indices):
        lower_index = min(int(source_index), len(slice_indices) - 2)
        weight = float(source_index - lower_index)
        interpolated[:, index] = (1 - weight) * voxels[:, lower_index] + weight * voxels[:, lower_index + 1]
    return interpolated

"""Reads voxels and their grid from NIfTI, NRRD and MetaImage files and from SimpleITK images."""

import gzip
import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.io.image_files.nifti import NiftiCorrections, check_nifti_version, read_nifti
from heartfit.io.image_files.suffixes import DETACHED_HEADER_SUFFIXES, NIFTI_IMAGE_IO, get_image_io
from heartfit.io.image_files.voxels import check_voxel_count
from heartfit.io.itk_paths import provide_readable_name

_COLOR_CHANNEL_COUNTS = (3, 4)
_PERMISSIVE_SFORM_VARIABLE = "ITK_NIFTI_SFORM_PERMISSIVE"
_STDERR_DESCRIPTOR = 2
_ITK_SETTINGS_LOCK = threading.Lock()

type ImageSource = str | os.PathLike[str] | sitk.Image


def describe_source(source: ImageSource) -> str:
    """Return the subject of an error message about `source`: its quoted path, or "The image"."""
    return "The image" if isinstance(source, sitk.Image) else f"'{os.fspath(source)}'"


@contextmanager
def configure_itk_reading(source_name: str) -> Iterator[None]:
    """Configure ITK for reading, and convert `OSError` and `MemoryError` to `InputError`.

    The settings are global and standard error is muted, so the context holds a lock. It is not reentrant.
    """
    try:
        with _ITK_SETTINGS_LOCK, ExitStack() as cleanup:
            cleanup.callback(sitk.ProcessObject.SetGlobalWarningDisplay, sitk.ProcessObject.GetGlobalWarningDisplay())
            sitk.ProcessObject.SetGlobalWarningDisplay(False)
            # Otherwise ITK rejects NIfTI axes that are skewed by rounding. SimpleITK has no other switch.
            if _PERMISSIVE_SFORM_VARIABLE not in os.environ:
                os.environ[_PERMISSIVE_SFORM_VARIABLE] = "1"
                cleanup.callback(os.environ.pop, _PERMISSIVE_SFORM_VARIABLE)
            # MetaIO and the JPEG decoders ignore ITK's warning switch. A GUI process may have no standard error.
            with suppress(OSError), Path(os.devnull).open("wb") as null_device:
                saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
                cleanup.callback(os.close, saved_descriptor)
                cleanup.callback(os.dup2, saved_descriptor, _STDERR_DESCRIPTOR)
                os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
            yield
    except FileNotFoundError:
        raise InputError(f"{source_name} does not exist. Check the path.") from None
    except OSError as error:
        message = f"{source_name} cannot be read: {error.strerror}. Check the path and its permissions."
        raise InputError(message) from None
    except MemoryError:
        raise InputError(f"{source_name} does not fit in the free memory. Crop it to the heart.") from None


def read_frames(source: ImageSource, dtype: type | None) -> tuple[np.ndarray, Grid]:
    """Read all frames of an image. Call it within `configure_itk_reading`.

    Args:
        source: A file or an image. Frames are its fourth axis, or the components of each voxel.
        dtype: The floating-point type of the result. If None, the stored type, for a label map.

    Returns:
        A (frames, *grid.shape) copy of the voxels, and their grid, which may be sheared: see `remove_shear`.
    """
    source_name = describe_source(source)
    if isinstance(source, sitk.Image):
        _check_header(source, source.GetNumberOfComponentsPerPixel(), source_name)
        image, corrections = source, NiftiCorrections()
    else:
        image, corrections = _read_file(Path(source), source_name)
    grid = _build_grid(image, corrections.steps, source_name)
    view = sitk.GetArrayViewFromImage(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        view = np.moveaxis(view, -1, 0)
    with np.errstate(over="ignore"):
        frames = np.array(view, dtype, order="C").reshape(-1, *grid.shape)
    # In a label map, ITK's 0 is the background.
    if dtype is not None and corrections.non_finite_indices is not None:
        frames.flat[corrections.non_finite_indices] = np.nan
    return frames, grid


def create_single_slice_error(source_name: str) -> InputError:
    """Create the error for an image that has fewer than two voxels along a spatial axis."""
    return InputError(f"{source_name} has only one slice. Give the whole stack of slices, or a 3D scan.")


def _read_file(path: Path, source_name: str) -> tuple[sitk.Image, NiftiCorrections]:
    path.open("rb").close()  # Unlike ITK, the operating system reports why a file cannot be opened.
    image_io = get_image_io(path)
    if image_io is None:
        raise InputError(f"{source_name} is not a NIfTI, NRRD or MetaImage file. Save it in one of these formats.")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    try:
        if image_io == NIFTI_IMAGE_IO:
            check_nifti_version(path, source_name)
        with provide_readable_name(path) as filename:
            reader.SetFileName(filename)
            reader.ReadImageInformation()
            _check_header(reader, reader.GetNumberOfComponents(), source_name)
            return read_nifti(reader, path) if image_io == NIFTI_IMAGE_IO else (reader.Execute(), NiftiCorrections())
    except UnicodeDecodeError:
        raise InputError(f"The path {source_name} is not valid UTF-8. Rename the file or its directory.") from None
    except (RuntimeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        # SimpleITK raises RuntimeError for every ITK exception, so only the text identifies this one.
        if "Failed to allocate memory" in str(error):
            raise MemoryError from error
        data_file_hint = ", with its data file" if path.suffix.lower() in DETACHED_HEADER_SUFFIXES else ""
        raise InputError(
            f"{source_name} is truncated, damaged or not in the format of its suffix. "
            f"Copy or export it again{data_file_hint}."
        ) from error


def _check_header(header: sitk.Image | sitk.ImageFileReader, component_count: int, source_name: str) -> None:
    size = header.GetSize()
    if "complex" in sitk.GetPixelIDValueAsString(header.GetPixelID()):
        raise InputError(f"{source_name} holds complex numbers. Export the magnitude image.")
    if _is_color_image(header, component_count):
        raise InputError(f"{source_name} is a color image. Give the scan's original gray values.")
    if len(size) < 3 or min(size[:3]) < 2:
        raise create_single_slice_error(source_name)
    if sum(length > 1 for length in (*size[3:], component_count)) > 1:
        raise InputError(f"{source_name} has more axes than space and time. Export a 3D image or a single cine.")
    check_voxel_count((*size, component_count), source_name)


def _is_color_image(header: sitk.Image | sitk.ImageFileReader, component_count: int) -> bool:
    """Distinguish color channels from frames. ITK represents both as the components of a voxel."""
    keys = header.GetMetaDataKeys()
    axis_kind = header.GetMetaData("NRRD_kinds[pixel]") if "NRRD_kinds[pixel]" in keys else ""
    is_slicer_sequence = axis_kind == "list" or any(key.endswith(" index values") for key in keys)
    if is_slicer_sequence:
        return False
    is_uint8 = header.GetPixelID() == sitk.sitkVectorUInt8
    return axis_kind.endswith("color") or (is_uint8 and component_count in _COLOR_CHANNEL_COUNTS)


def _build_grid(image: sitk.Image, steps: np.ndarray | None, source_name: str) -> Grid:
    if steps is None:
        direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3]
        steps = (direction / np.linalg.norm(direction, axis=0) * image.GetSpacing()[:3]).T
    origin = np.array(image.GetOrigin()[:3])
    if not np.isfinite([*steps, origin]).all():
        raise InputError(f"{source_name} has no valid spacing or origin in its header. Export it again.")
    return Grid(image.GetSize()[:3][::-1], origin, steps[::-1].copy())

"""Reads NIfTI files, and restores what ITK silently changes: shear, the sform's spacing, NaN and truncation."""

import gzip
import io
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from heartfit.errors import InputError

NIFTI_1_HEADER_BYTES = 348
NIFTI_2_HEADER_BYTES = 540
CHUNK_BYTES = 2**24

_FLOAT_TYPE_BY_DATATYPE = {16: "f4", 64: "f8"}
_RAS_TO_LPS = (-1, -1, 1)


@dataclass(frozen=True, eq=False)
class NiftiCorrections:
    """What differs between a file and ITK's image of it.

    Attributes:
        steps: (3, 3) LPS mm per voxel along x, y and z, if the sform overrides ITK's axes. They may be sheared.
        non_finite_indices: Flat indices of the NaN and infinite voxels, which ITK reads as 0.
    """

    steps: np.ndarray | None = None
    non_finite_indices: np.ndarray | None = None


def check_nifti_version(path: Path, source_name: str) -> None:
    """Raise `InputError` for NIfTI-2, which ITK reports as damaged."""
    if NIFTI_2_HEADER_BYTES in _read_header_sizes(path).values():
        raise InputError(f"{source_name} is a NIfTI-2 file, which cannot be read. Save it as NIfTI-1 or NRRD.")


def read_nifti(reader: sitk.ImageFileReader, path: Path) -> tuple[sitk.Image, NiftiCorrections]:
    """Read the file whose header `reader` has read. Raises `EOFError` if it is truncated."""
    data_offset = int(float(reader.GetMetaData("vox_offset")))
    voxel_count = math.prod(reader.GetSize())
    expected_size_bytes = data_offset + voxel_count * int(reader.GetMetaData("bitpix")) // 8
    float_type = _FLOAT_TYPE_BY_DATATYPE.get(int(reader.GetMetaData("datatype")))
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(_inspect_voxels, path, data_offset, float_type)
        image = reader.Execute()
        size_bytes, non_finite_indices = future.result()
    if size_bytes < expected_size_bytes:
        raise EOFError
    is_voxel = non_finite_indices < voxel_count * image.GetNumberOfComponentsPerPixel()
    return image, NiftiCorrections(_get_sform_steps(image), non_finite_indices[is_voxel])


def _open_decompressed(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_header_sizes(path: Path) -> dict[str, int]:
    """Return the first field of the header in each byte order, by numpy's symbol for that order."""
    with _open_decompressed(path) as file:
        field = file.read(4)
    return {"<": int.from_bytes(field, "little"), ">": int.from_bytes(field, "big")}


def _inspect_voxels(path: Path, data_offset: int, float_type: str | None) -> tuple[int, np.ndarray]:
    """Return the uncompressed size of the file, and the flat indices of its non-finite voxels."""
    indices = [np.zeros(0, int)]
    with _open_decompressed(path) as file:
        if float_type:
            dtype = np.dtype(("<" if _read_header_sizes(path)["<"] == NIFTI_1_HEADER_BYTES else ">") + float_type)
            file.seek(data_offset)
            first_index = 0
            while chunk := file.read(CHUNK_BYTES):
                values = np.frombuffer(chunk, dtype, len(chunk) // dtype.itemsize)
                indices.append(first_index + np.flatnonzero(~np.isfinite(values)))
                first_index += len(values)
        # For a compressed file, this also verifies the checksum.
        return file.seek(0, io.SEEK_END), np.concatenate(indices)


def _get_sform_steps(image: sitk.Image) -> np.ndarray | None:
    """Return the sform's axes, where ITK has removed their shear or has taken its spacing from `pixdim`."""
    sform = np.array([image.GetMetaData(f"srow_{axis}").split()[:-1] for axis in "xyz"], float)
    lengths = np.linalg.norm(sform, axis=0)
    if int(image.GetMetaData("sform_code")) <= 0 or not lengths.all():
        return None
    pixdim = np.abs([float(image.GetMetaData(f"pixdim[{axis}]")) for axis in (1, 2, 3)])
    spacing = np.array(image.GetSpacing()[:3])
    # A unit sform gives directions only, as in ACDC. With a qform, `pixdim` is the spacing unless it is the default.
    is_pixdim_trusted = int(image.GetMetaData("qform_code")) > 0 and not np.allclose(pixdim, 1)
    is_spacing_known = np.allclose(lengths, 1) or np.allclose(lengths, pixdim, rtol=1e-3)
    is_corrected = image.GetMetaData("ITK_sform_corrected") == "YES"
    if not np.allclose(lengths, 1) and (is_corrected or not (is_pixdim_trusted or is_spacing_known)):
        # ITK has converted `pixdim` from the header's unit to millimeters.
        spacing = lengths * np.divide(spacing, pixdim, out=np.ones(3), where=pixdim > 0)
    elif not is_corrected:
        return None
    return sform.T * _RAS_TO_LPS * (spacing / lengths)[:, None]

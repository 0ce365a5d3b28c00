"""Writes images, scans and label maps."""

import itertools
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.io.image_files.voxels import is_int16_representable
from heartfit.io.itk_paths import provide_writable_name

FASTEST_COMPRESSION_LEVEL = 1
GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS

_NRRD_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": " "})


def write_image(path: Path, image: sitk.Image) -> None:
    """Write a compressed image in the format of the suffix. Raises `OSError` if it cannot be read back."""
    try:
        with provide_writable_name(path) as filename:
            sitk.WriteImage(image, filename, useCompression=True, compressionLevel=FASTEST_COMPRESSION_LEVEL)
            sitk.ReadImage(filename)  # ITK does not report a full disk.
    except RuntimeError as error:
        raise OSError(f"{path.name} was not written completely") from error


def write_scan(path: Path, scan: Scan) -> None:
    """Write a scan's voxels and grid as lossless raw NRRD. Scans are noisy, so compression would gain little.

    The voxels are streamed slice by slice: ITK would need three more copies of a cine, and not report a full disk.
    """
    nrrd_type, dtype = ("short", "<i2") if is_int16_representable(scan.voxels) else ("float", "<f4")
    with path.open("wb") as file:
        file.write(_format_nrrd_header(scan.grid, len(scan.voxels), nrrd_type, "raw", {}))
        for pixels in itertools.chain.from_iterable(scan.voxels):
            file.write(pixels.astype(dtype).tobytes())


def write_label_nrrd(path: Path, labels: np.ndarray, grid: Grid, metadata: Mapping[str, object]) -> None:
    """Write uint8 labels of shape `grid.shape` as compressed NRRD, with `metadata` as key-value pairs.

    They are streamed as in `write_scan`. Run-length matching compresses labels best, and fastest.
    """
    if labels.shape != tuple(grid.shape):
        raise ValueError(f"`labels` has the shape {labels.shape}, but `grid` has the shape {grid.shape}.")
    compressor = zlib.compressobj(wbits=GZIP_WINDOW_BITS, strategy=zlib.Z_RLE)
    with path.open("wb") as file:
        file.write(_format_nrrd_header(grid, 1, "unsigned char", "gzip", metadata))
        for pixels in labels:
            file.write(compressor.compress(pixels.astype(np.uint8).tobytes()))
        file.write(compressor.flush())


def _format_nrrd_header(
    grid: Grid, frame_count: int, nrrd_type: str, encoding: str, metadata: Mapping[str, object]
) -> bytes:
    origin, directions = grid.origin, grid.steps[::-1]
    if frame_count > 1:
        dimension = 4
        space_field = "space dimension: 4"
        origin = np.append(origin, 0)
        directions = np.vstack([np.pad(directions, ((0, 0), (0, 1))), (0, 0, 0, 1)])
    else:
        dimension = 3
        space_field = "space: left-posterior-superior"
    lines = [
        "NRRD0004",
        f"type: {nrrd_type}",
        f"dimension: {dimension}",
        space_field,
        f"sizes: {' '.join(map(str, (*grid.shape[::-1], frame_count)[:dimension]))}",
        f"space directions: {' '.join(map(_format_nrrd_vector, directions))}",
        f"kinds: {' '.join(['domain'] * dimension)}",
        "endian: little",
        f"encoding: {encoding}",
        f"space origin: {_format_nrrd_vector(origin)}",
        *(f"{key}:={value}".translate(_NRRD_ESCAPES) for key, value in metadata.items()),
    ]
    return ("\n".join(lines) + "\n\n").encode(errors="replace")


def _format_nrrd_vector(vector: np.ndarray) -> str:
    return f"({','.join(map(repr, vector.tolist()))})"

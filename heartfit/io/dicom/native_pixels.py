"""Reads the most common pixel encoding without ITK, which parses each header twice more and is ten times slower.

That encoding is one uncompressed, little-endian MONOCHROME2 frame with 16 bits allocated.
"""

import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pydicom

from heartfit.io.dicom.attributes import get_number, get_value

_BITS_ALLOCATED = 16
_REQUIRED_VALUES = {"BitsAllocated": _BITS_ALLOCATED, "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
# What precedes the length in the PixelData element, by transfer syntax.
_ELEMENT_PREFIXES = {
    pydicom.uid.ImplicitVRLittleEndian: b"\xe0\x7f\x10\x00",
    pydicom.uid.ExplicitVRLittleEndian: b"\xe0\x7f\x10\x00OW\x00\x00",
}


class NativePixels(NamedTuple):
    """Where and how a file stores its pixels. `offset` is in bytes."""

    offset: int
    shape: tuple[int, int]
    is_signed: bool
    bits_stored: int


def locate_native_pixels(header: pydicom.Dataset, file: BinaryIO) -> NativePixels | None:
    """Describe the pixels of `file`, whose position is the end of `header`. None for any other encoding."""
    prefix = _ELEMENT_PREFIXES.get(get_value([header.file_meta], "TransferSyntaxUID"))
    if prefix is None or any(get_value([header], keyword) != value for keyword, value in _REQUIRED_VALUES.items()):
        return None
    row_count, column_count, bits_stored, high_bit, representation = (
        int(get_number([header], keyword) or 0)
        for keyword in ("Rows", "Columns", "BitsStored", "HighBit", "PixelRepresentation")
    )
    element_header = prefix + struct.pack("<I", 2 * row_count * column_count)
    is_single_frame = (get_number([header], "NumberOfFrames") or 1) == 1
    has_low_bits = high_bit + 1 == bits_stored <= _BITS_ALLOCATED
    if not (is_single_frame and has_low_bits and file.read(len(element_header)) == element_header):
        return None
    return NativePixels(file.tell(), (row_count, column_count), representation == 1, bits_stored)


def read_native_pixels(path: Path, pixels: NativePixels) -> np.ndarray:
    """Return the (rows, columns) stored values. Raises `EOFError` if the file is too short."""
    row_count, column_count = pixels.shape
    values = np.fromfile(path, "<i2" if pixels.is_signed else "<u2", row_count * column_count, offset=pixels.offset)
    if len(values) < row_count * column_count:
        raise EOFError
    # The shifts clear the unused bits, which can hold an overlay, and extend the sign.
    unused_bit_count = _BITS_ALLOCATED - pixels.bits_stored
    return (values << unused_bit_count >> unused_bit_count).reshape(pixels.shape)

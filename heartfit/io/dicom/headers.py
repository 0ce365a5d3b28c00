"""Lists the 2D frames of a DICOM study from its headers, without decoding pixels."""

import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom

from heartfit.errors import InputError
from heartfit.io.dicom.attributes import (
    FrameDatasets,
    get_number,
    get_numbers,
    get_strings,
    get_value,
    list_frame_datasets,
)
from heartfit.io.dicom.contrast import ImageKind, classify_image, has_tissue_sequence_name
from heartfit.io.dicom.native_pixels import NativePixels, locate_native_pixels
from heartfit.io.dicom.patient import get_age_years, get_sex
from heartfit.io.dicom.timing import CardiacTiming, get_cardiac_timing, get_heart_rate_bpm
from heartfit.options import Sex

_PREAMBLE_BYTES = 128
_MAGIC = b"DICM"
# A file without the preamble starts with an element of the meta group, or with group 0008.
_START_WITHOUT_PREAMBLE_PATTERN = re.compile(rb"(?:DICM)?\x02\x00[\x00-\x16]\x00(?:UL|OB|UI|\x04\x00)|\x08\x00")
_DICOM_SUFFIXES = (".dcm", ".ima")
_ITEM_HEADER = struct.Struct("<4sI")  # Tag and length.
_EXPLICIT_VR_HEADER_BYTES = 12
_FRAGMENT_TAG = b"\xfe\xff\x00\xe0"
_NON_SCAN_MODALITIES = ("SEG", "RTDOSE")
_GRAYSCALE_INTERPRETATIONS = ("MONOCHROME1", "MONOCHROME2")
_MIN_NORMAL_LENGTH = 0.98  # The cross product of two valid direction cosines has length 1.
_GEOMETRY_KEYWORDS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_CONTRAST_KEYWORDS = ("ComplexImageComponent", "ScanningSequence", "ConvolutionKernel")
_CONTRAST_IMAGE_TYPE_COUNT = 3  # Later values of ImageType name filters, which can change within a stack.


class AcquisitionOrder(NamedTuple):
    """A key that sorts frames in the order of their acquisition."""

    time: str
    acquisition_number: float
    instance_number: float
    frame_index: int


@dataclass(frozen=True, eq=False, repr=False)
class DicomImage:
    """One 2D grayscale image: a file, or one frame of a multi-frame file. It has no repr, because it holds patient IDs.

    Attributes:
        index: The frame's index in its file.
        uid: The file's SOP instance UID.
        is_truncated: Whether the file ends within its pixel data.
        native_pixels: None unless the pixels can be read without a decoder.
        study_key: The patient ID and the study UID.
        contrast_key: Equal for frames of one image type, kind, sequence, kernel and echo.
        has_tissue_sequence_name: Whether free text names late enhancement or mapping.
        shape: Rows and columns.
        rescale: Slope and intercept.
        body_size: Height (nominally in m) and weight in kg, as stored.
    """

    path: Path
    index: int
    uid: str
    is_multi_frame: bool
    is_truncated: bool
    native_pixels: NativePixels | None
    study_key: tuple[str, str]
    series_uid: str
    series_number: int
    contrast_key: tuple[str, ...]
    acquisition_order: AcquisitionOrder
    timing: CardiacTiming
    is_ct: bool
    image_type: tuple[str, ...]
    kind: ImageKind
    has_tissue_sequence_name: bool
    flip_angle_degrees: float | None
    shape: tuple[int, int]
    thickness_mm: float | None
    rescale: tuple[float, float]
    heart_rate_bpm: float | None
    body_size: tuple[float | None, float | None]
    age_years: float | None
    sex: Sex | None


@dataclass(frozen=True, eq=False, repr=False)
class DicomFrame(DicomImage):
    """An image with a position in the patient.

    Attributes:
        origin: (3,) center of the first pixel, in LPS mm.
        steps: (2, 3) displacements to the next row and the next column, in LPS mm.
        normal: (3,) unit normal.
    """

    origin: np.ndarray
    steps: np.ndarray
    normal: np.ndarray

    @property
    def center(self) -> np.ndarray:
        """The (3,) center of the image, in LPS mm."""
        return self.origin + (np.array(self.shape) - 1) / 2 @ self.steps


@dataclass(frozen=True, repr=False)
class SkippedFiles:
    """The parts of a study that may be slices of a scan, but give no frame.

    Reports, color images, segmentations and files in other formats cannot be slices, and are not listed.

    Attributes:
        unlocated: Images without a valid position, orientation or pixel spacing.
        damaged: Files whose header cannot be parsed, each with its series UID if that is readable.
    """

    unlocated: list[DicomImage] = field(default_factory=list)
    damaged: dict[Path, str | None] = field(default_factory=dict)


def read_frame_headers(path: Path) -> tuple[list[DicomFrame], SkippedFiles]:
    """List the grayscale frames that have a patient position, in a file or at any depth below a directory.

    Returns:
        The frames, without duplicates, and the files that give none.

    Raises:
        InputError: There is no such frame.
    """
    frames_by_identity: dict[tuple[object, ...], DicomFrame] = {}
    skipped = SkippedFiles()
    dicom_file_count = 0
    with warnings.catch_warnings():
        # pydicom warns about harmless violations of the standard, and quotes the values.
        warnings.simplefilter("ignore")
        for file_path in _iterate_files(path):
            if not is_dicom(file_path):
                # An interrupted copy leaves empty or zero-filled files. macOS stores attributes in "._" files.
                if file_path.suffix.lower() in _DICOM_SUFFIXES and not file_path.name.startswith("."):
                    skipped.damaged[file_path] = None
                continue
            dicom_file_count += 1
            try:
                images = _read_file_images(file_path)
            except Exception:  # pydicom's parser raises arbitrary exception types for a damaged file.
                skipped.damaged[file_path] = _read_series_uid(file_path)
                continue
            for image in images:
                if isinstance(image, DicomFrame):
                    frames_by_identity.setdefault(_get_identity_key(image), image)
                else:
                    skipped.unlocated.append(image)
    if frames_by_identity:
        return list(frames_by_identity.values()), skipped
    if skipped.damaged and dicom_file_count:
        raise InputError(f"'{path}' holds only truncated or damaged DICOM images. Copy or export it again.")
    if dicom_file_count:
        raise InputError(
            f"'{path}' holds no grayscale DICOM image with a position in the patient. "
            "Export the scan's original images, not screenshots or reports."
        )
    if path.is_dir():
        raise InputError(
            f"'{path}' holds no DICOM files. Give an unpacked DICOM directory, "
            "or the path of a NIfTI, NRRD or MetaImage file."
        )
    raise InputError(f"'{path}' is not a NIfTI, NRRD, MetaImage or DICOM file. Save the scan as one.")


def is_dicom(path: Path) -> bool:
    """Return whether a file starts like a DICOM file, with or without the preamble."""
    with path.open("rb") as file:
        prefix = file.read(_PREAMBLE_BYTES + len(_MAGIC))
    return prefix[_PREAMBLE_BYTES:] == _MAGIC or bool(_START_WITHOUT_PREAMBLE_PATTERN.match(prefix))


def _iterate_files(path: Path) -> Iterator[Path]:
    if path.name.upper() == "DICOMDIR" and path.is_file():
        path = path.parent
    if not path.is_dir():
        yield path
        return
    for directory, subdirectories, filenames in os.walk(path):
        subdirectories.sort()
        yield from filter(Path.is_file, (Path(directory, filename) for filename in sorted(filenames)))


def _get_identity_key(frame: DicomFrame) -> tuple[object, ...]:
    """Return a key that is equal for copies of a frame, but not for a repeated acquisition.

    Anonymizers give all files one UID, or a copy a new one, so the UID is used only without an instance number.
    """
    return (
        frame.acquisition_order.instance_number or frame.uid,
        frame.study_key,
        frame.series_uid,
        frame.contrast_key,
        frame.origin.tobytes(),
        frame.steps.tobytes(),
        frame.timing,
        frame.acquisition_order,
    )


def _read_series_uid(path: Path) -> str | None:
    """Return the series UID of a damaged file, if the element after it is present, so that it is not truncated."""
    with suppress(Exception):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if max(header.keys()) > header["SeriesInstanceUID"].tag:
            return str(header.SeriesInstanceUID)
    return None


def _read_file_images(path: Path) -> list[DicomImage]:
    with path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        pixel_data_offset = file.tell()
        native_pixels = locate_native_pixels(header, file)
    if "BitsAllocated" not in header:
        sop_class = header.file_meta.get("MediaStorageSOPClassUID")
        if not header or (sop_class and "Image Storage" in sop_class.name):
            raise EOFError  # pydicom silently stops at the end of a truncated header.
        return []
    is_grayscale = get_value([header], "PhotometricInterpretation") in _GRAYSCALE_INTERPRETATIONS
    if get_value([header], "Modality") in _NON_SCAN_MODALITIES or not is_grayscale:
        return []
    frame_datasets = list_frame_datasets(header)
    shape = (int(get_value([header], "Rows")), int(get_value([header], "Columns")))
    is_truncated = _is_pixel_data_truncated(path, pixel_data_offset, header, len(frame_datasets) * shape[0] * shape[1])

    images = []
    for index, datasets in enumerate(frame_datasets):
        image_type = get_strings(datasets, "FrameType", "ImageType")
        kind = classify_image(datasets, image_type)
        is_ct = get_value([header], "Modality") == "CT"
        image = DicomImage(
            path=path,
            index=index,
            uid=str(get_value([header], "SOPInstanceUID")),
            is_multi_frame=len(frame_datasets) > 1,
            is_truncated=is_truncated,
            native_pixels=native_pixels,
            study_key=(str(get_value([header], "PatientID")), str(get_value([header], "StudyInstanceUID"))),
            series_uid=str(get_value([header], "SeriesInstanceUID")),
            series_number=int(get_number(datasets, "SeriesNumber") or 0),
            contrast_key=(
                *image_type[:_CONTRAST_IMAGE_TYPE_COUNT],
                kind,
                *(str(get_value(datasets, keyword)) for keyword in _CONTRAST_KEYWORDS),
                str(get_number(datasets, "EchoNumbers") or 1.0),
            ),
            acquisition_order=_get_acquisition_order(datasets, index),
            timing=get_cardiac_timing(datasets),
            is_ct=is_ct,
            image_type=image_type,
            kind=kind,
            has_tissue_sequence_name=not is_ct and has_tissue_sequence_name(datasets),
            flip_angle_degrees=get_number(datasets, "FlipAngle"),
            shape=shape,
            thickness_mm=get_number(datasets, "SliceThickness"),
            rescale=(get_number(datasets, "RescaleSlope") or 1.0, get_number(datasets, "RescaleIntercept") or 0.0),
            heart_rate_bpm=get_heart_rate_bpm(datasets),
            body_size=(get_number(datasets, "PatientSize"), get_number(datasets, "PatientWeight")),
            age_years=get_age_years(datasets),
            sex=get_sex(datasets),
        )
        try:
            origin, steps, normal = _compute_geometry(*(get_numbers(datasets, name) for name in _GEOMETRY_KEYWORDS))
        except (ValueError, TypeError):
            images.append(image)
        else:
            images.append(DicomFrame(**vars(image), origin=origin, steps=steps, normal=normal))
    return images


def _get_acquisition_order(datasets: FrameDatasets, frame_index: int) -> AcquisitionOrder:
    header = datasets[-1]
    if get_value([header], "Modality") == "CT":
        # CT phases are reconstructed from whichever beats covered the slice, so their times have no order.
        time = ""
    else:
        file_time = "".join(
            str(get_value([header], keyword) or "") for keyword in ("AcquisitionDate", "AcquisitionTime")
        )
        time = str(get_value(datasets, "FrameAcquisitionDateTime") or file_time)
    return AcquisitionOrder(
        time=time,
        acquisition_number=get_number(datasets, "AcquisitionNumber") or 0,
        instance_number=get_number(datasets, "InstanceNumber") or 0,
        frame_index=frame_index,
    )


def _is_pixel_data_truncated(path: Path, element_offset: int, header: pydicom.Dataset, pixel_count: int) -> bool:
    """Compare the pixel data's length with the file's, since GDCM silently pads a truncated file."""
    syntax = get_value([header.file_meta], "TransferSyntaxUID") or pydicom.uid.ImplicitVRLittleEndian
    if not syntax.is_transfer_syntax or syntax.is_deflated:
        return False
    value_offset = element_offset + (_ITEM_HEADER.size if syntax.is_implicit_VR else _EXPLICIT_VR_HEADER_BYTES)
    if not syntax.is_compressed:
        return path.stat().st_size < value_offset + pixel_count * get_value([header], "BitsAllocated") // 8
    with path.open("rb") as file:
        file.seek(value_offset)
        while len(item_header := file.read(_ITEM_HEADER.size)) == _ITEM_HEADER.size:
            tag, length = _ITEM_HEADER.unpack(item_header)
            if tag != _FRAGMENT_TAG:
                return False
            file.seek(length, os.SEEK_CUR)
    return True


def _compute_geometry(
    origin: np.ndarray, cosines: np.ndarray, spacing_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a frame's origin, steps and normal, from the values of `_GEOMETRY_KEYWORDS`."""
    row_direction, column_direction = cosines.reshape(2, 3)
    normal = _compute_cross_product(row_direction, column_direction)
    normal_length = np.linalg.norm(normal)
    if not (normal_length > _MIN_NORMAL_LENGTH and spacing_mm.min() > 0 and np.isfinite(origin.reshape(3)).all()):
        raise ValueError("The frame's position, orientation or pixel spacing is invalid.")
    # The cosines are rounded decimals, but a grid's axes are exactly orthogonal.
    normal /= normal_length
    row_direction = row_direction / np.linalg.norm(row_direction)
    steps = np.array([_compute_cross_product(normal, row_direction), row_direction]) * spacing_mm.reshape(2, 1)
    return origin, steps, normal


def _compute_cross_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For one pair of (3,) vectors, this is ten times faster than `np.cross`."""
    (x1, y1, z1), (x2, y2, z2) = first.tolist(), second.tolist()
    return np.array([y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2])

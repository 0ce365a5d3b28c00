"""Writes DICOM Segmentation objects with highdicom. They carry the source's patient and study."""

import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from heartfit import __version__
from heartfit.errors import InputError
from heartfit.io.dicom.headers import DicomFrame
from heartfit.io.dicom.layout import MAX_INTERPOLATION_DISTANCE_STEPS, StackLayout, is_aligned_with_grid
from heartfit.io.dicom.source import UTF8_CHARACTER_SET, find_source_layout, read_source_headers
from heartfit.io.label_maps import apply_label_mapping
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import Structure

FIRST_SERIES_NUMBER = 9000
MIN_HIGHDICOM_VERSION = (0, 28)  # Earlier versions write question marks for letters outside Latin-1.
ANATOMICAL_STRUCTURE = ("123037004", "Anatomical Structure")
ALGORITHM_FAMILY = ("123110", "Artificial Intelligence")
SEGMENTATION_DERIVATION = ("113076", "Segmentation")
SOURCE_IMAGE_PURPOSE = ("121322", "Source image for image processing operation")


def check_highdicom() -> None:
    """Raise `InputError` unless the optional highdicom package is installed, in `MIN_HIGHDICOM_VERSION` or later."""
    try:
        version = tuple(map(int, metadata.version("highdicom").split(".")[:2]))
    except metadata.PackageNotFoundError:
        version = ()
    if version < MIN_HIGHDICOM_VERSION:
        raise InputError(
            f"DICOM SEG needs highdicom {'.'.join(map(str, MIN_HIGHDICOM_VERSION))} or later. "
            "Install it with: pip install 'heartfit[dicom]'"
        )


def write_dicom_seg(paths: Sequence[Path], result: Result, dicom_path: Path, series: str | None) -> None:
    """Write one file, in a series of its own, for each frame of `result`.

    Args:
        paths: One output path per frame.
        result: The segmentation.
        dicom_path: The DICOM images that were segmented.
        series: The selector with which they were read.
    """
    check_highdicom()
    layout = find_source_layout(result, dicom_path, series)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The libraries' warnings can quote the header.
        for path, frame in zip(paths, result.frames, strict=True):
            headers = read_source_headers([acquisition[frame.index] for acquisition in layout.acquisitions])
            try:
                segmentation = _build_segmentation(result, frame, list(headers.values()))
                _add_source_references(segmentation, layout, frame.index, headers)
                segmentation.save_as(path)
            except (AttributeError, ValueError):
                raise InputError(
                    f"The headers in '{dicom_path}' are incomplete or not valid, so a DICOM SEG cannot refer to them. "
                    "Export the study from its archive again, or choose another format."
                ) from None


def _split_source_headers(headers: list[pydicom.Dataset]) -> tuple[list[pydicom.Dataset], list[pydicom.Dataset]]:
    """Return the primary sources and the further sources.

    highdicom requires one series and size, or one enhanced file, but a stack may have a series per slice.
    """
    if "PerFrameFunctionalGroupsSequence" in headers[0]:
        return headers[:1], headers[1:]
    keys = [(header.SeriesInstanceUID, header.Rows, header.Columns) for header in headers]
    primary = [header for header, key in zip(headers, keys, strict=True) if key == keys[0]]
    further = [header for header, key in zip(headers, keys, strict=True) if key != keys[0]]
    return primary, further


def _build_segmentation(result: Result, frame: Frame, headers: list[pydicom.Dataset]) -> Any:
    import highdicom  # Deferred: optional, and slow to import.

    present_structures = [structure for structure in result.structures if frame.voxel_counts[structure.label]]
    segments = dict(enumerate(present_structures, start=1))
    segment_map = apply_label_mapping(frame.labels, {structure.label: number for number, structure in segments.items()})
    affine = np.vstack([np.column_stack([*result.grid.steps, result.grid.origin]), [0, 0, 0, 1]])
    primary_sources, further_sources = _split_source_headers(headers)
    return highdicom.seg.Segmentation(
        source_images=primary_sources,
        further_source_images=further_sources or None,
        pixel_array=highdicom.Volume(segment_map, affine, "PATIENT", headers[0].FrameOfReferenceUID),
        segmentation_type="BINARY",
        segment_descriptions=[_describe_segment(number, structure, result) for number, structure in segments.items()],
        series_instance_uid=highdicom.UID(),
        series_number=FIRST_SERIES_NUMBER + frame.index,
        series_description=f"HeartFit, frame {frame.index}, {result.status}",
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="HeartFit",
        manufacturer_model_name="HeartFit",
        software_versions=__version__,
        device_serial_number="0",
        specific_character_set=UTF8_CHARACTER_SET,
    )


def _add_source_references(
    segmentation: pydicom.Dataset, layout: StackLayout, frame_index: int, headers: dict[Path, pydicom.Dataset]
) -> None:
    """Give each frame of `segmentation` its source frame and cardiac phase.

    highdicom matches sources by position alone, which fails for several series, and for a cine in one file.
    """
    for groups in segmentation.PerFrameFunctionalGroupsSequence:
        slice_index = layout.grid.to_index(np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float))[0]
        distances = np.abs(layout.slice_indices - round(slice_index))
        source = layout.acquisitions[int(distances.argmin())][frame_index]
        groups.DerivationImageSequence = []
        if distances.min() <= MAX_INTERPOLATION_DISTANCE_STEPS:
            is_resampled = distances.min() > 0 or not is_aligned_with_grid(source, layout.grid)
            groups.DerivationImageSequence = [_describe_derivation(source, headers[source.path], is_resampled)]
        if layout.frame_count > 1:
            groups.FrameContentSequence[0].TemporalPositionIndex = frame_index + 1
        if source.timing.phase is not None and not source.timing.is_non_cardiac:
            synchronization = pydicom.Dataset()
            if source.timing.trigger_ms is not None:
                synchronization.NominalCardiacTriggerDelayTime = source.timing.trigger_ms
            if source.timing.percent is not None:
                synchronization.NominalPercentageOfCardiacPhase = source.timing.percent
            groups.CardiacSynchronizationSequence = [synchronization]


def _describe_derivation(source: DicomFrame, header: pydicom.Dataset, is_resampled: bool) -> pydicom.Dataset:
    reference = pydicom.Dataset()
    reference.ReferencedSOPClassUID = header.SOPClassUID
    reference.ReferencedSOPInstanceUID = header.SOPInstanceUID
    if source.is_multi_frame:
        reference.ReferencedFrameNumber = source.index + 1
    reference.SpatialLocationsPreserved = "NO" if is_resampled else "YES"
    reference.PurposeOfReferenceCodeSequence = [_create_concept(SOURCE_IMAGE_PURPOSE, "DCM")]
    derivation = pydicom.Dataset()
    derivation.SourceImageSequence = [reference]
    derivation.DerivationCodeSequence = [_create_concept(SEGMENTATION_DERIVATION, "DCM")]
    return derivation


def _create_concept(value_and_meaning: tuple[str, str], scheme: str = "SCT") -> Any:
    import highdicom

    value, meaning = value_and_meaning
    return highdicom.sr.CodedConcept(value, scheme, meaning)


def _describe_segment(segment_number: int, structure: Structure, result: Result) -> Any:
    import highdicom

    is_semiautomatic = result.corrected or result.pipeline is Pipeline.LABELS
    return highdicom.seg.SegmentDescription(
        segment_number=segment_number,
        segment_label=structure.name,
        segmented_property_category=_create_concept(ANATOMICAL_STRUCTURE),
        segmented_property_type=_create_concept(structure.code),
        algorithm_type="SEMIAUTOMATIC" if is_semiautomatic else "AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "HeartFit", _create_concept(ALGORITHM_FAMILY, "DCM"), __version__
        ),
        anatomic_regions=[_create_concept(structure.region)] if structure.region else None,
        display_color=highdicom.color.CIELabColor.from_rgb(*structure.color),
    )

"""Looks up a frame's DICOM attributes, in single-frame, enhanced and older multi-frame files."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag

from heartfit.io.decimals import parse_decimal

_MAX_CACHED_VALUE_COUNT = 256
_FUNCTIONAL_GROUP_KEYWORDS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "CardiacSynchronizationSequence",
    "FrameContentSequence",
    "MRImageFrameTypeSequence",
    "MRModifierSequence",
    "MRTimingAndRelatedParametersSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    # An archive that merges single images into one file puts their other attributes here.
    "UnassignedPerFrameConvertedAttributesSequence",
    "UnassignedSharedConvertedAttributesSequence",
)

type FrameDatasets = list[pydicom.Dataset]
"""The datasets that describe one frame: the most specific first, and the file's header last."""


def list_frame_datasets(header: pydicom.Dataset) -> list[FrameDatasets]:
    """Return the datasets of each frame of a file."""
    if "PerFrameFunctionalGroupsSequence" not in header:
        frame_count = int(header.get("NumberOfFrames") or 1)
        if frame_count == 1:
            return [[header]]
        return [[dataset, header] for dataset in _derive_frame_datasets(header, frame_count)]
    shared_groups = header.get("SharedFunctionalGroupsSequence") or ()
    shared_items = [item for groups in shared_groups for item in _list_group_items(groups)]
    return [[*_list_group_items(groups), *shared_items, header] for groups in header.PerFrameFunctionalGroupsSequence]


def get_value(datasets: FrameDatasets, *keywords: str) -> Any:
    """Return the first non-empty value of any of `keywords`, from the most specific dataset, or None.

    Text is decoded in the default character set, which suffices to compare it and to search it for ASCII patterns.
    """
    for dataset in datasets:
        for tag in map(_get_tag, keywords):
            if tag not in dataset.keys():  # noqa: SIM118 (`Dataset.__contains__` and `get` are several times slower.)
                continue
            element = dataset.get_item(tag)
            value = (
                _parse_value(element._replace(value_tell=0)) if isinstance(element, RawDataElement) else element.value
            )
            if value is not None and value != "":
                return value
    return None


def get_strings(datasets: FrameDatasets, *keywords: str) -> tuple[str, ...]:
    """Return the values of a text attribute with any multiplicity; empty if it is absent."""
    value = get_value(datasets, *keywords) or ()
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def get_number(datasets: FrameDatasets, *keywords: str) -> float | None:
    """Return an optional number, or None if it is absent or malformed, which must not invalidate the image."""
    try:
        value = get_value(datasets, *keywords)
        number = math.nan if value is None else parse_decimal(str(value))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def get_numbers(datasets: FrameDatasets, keyword: str) -> np.ndarray:
    """Return the numbers of a multi-valued attribute; empty if it is absent. Raises `ValueError` if malformed."""
    return np.array([parse_decimal(str(value)) for value in get_value(datasets, keyword) or ()])


@cache
def _get_tag(keyword: str) -> BaseTag:
    return Tag(keyword)


@lru_cache(_MAX_CACHED_VALUE_COUNT)
def _parse_value(element: RawDataElement) -> Any:
    """Most elements are equal in all files of a series, and parsing them would take half of the time for a header."""
    return pydicom.Dataset({element.tag: element})[element.tag].value


def _list_group_items(groups: pydicom.Dataset) -> list[pydicom.Dataset]:
    return [item for keyword in _FUNCTIONAL_GROUP_KEYWORDS for item in groups.get(keyword) or ()]


def _derive_frame_datasets(header: pydicom.Dataset, frame_count: int) -> list[pydicom.Dataset]:
    """Derive each frame's position and time in an older multi-frame file, which positions only its first frame.

    The frames follow in time, unless the file lists slice offsets or is a CT with a slice spacing.
    """
    origin = get_numbers([header], "ImagePositionPatient")
    cosines = get_numbers([header], "ImageOrientationPatient")
    if not (origin.size and cosines.size):
        return [pydicom.Dataset() for _ in range(frame_count)]
    offsets_mm = max(
        get_numbers([header], "GridFrameOffsetVector"), get_numbers([header], "SliceLocationVector"), key=len
    )
    intervals_ms = get_numbers([header], "FrameTimeVector")
    if not intervals_ms.size and (interval_ms := get_number([header], "FrameTime")):
        intervals_ms = np.full(frame_count, interval_ms)
    if not offsets_mm.size and not intervals_ms.size and header.get("Modality") == "CT":
        offsets_mm = np.arange(frame_count) * (get_number([header], "SpacingBetweenSlices") or 0)
    offsets_mm = offsets_mm - offsets_mm[0] if offsets_mm.size else np.zeros(frame_count)
    times_ms = np.cumsum(intervals_ms) - intervals_ms[0] if intervals_ms.size else [None] * frame_count
    normal = np.cross(cosines[:3], cosines[3:])
    datasets = [pydicom.Dataset() for _ in range(frame_count)]
    for dataset, offset_mm, time_ms in zip(datasets, offsets_mm, times_ms, strict=True):
        dataset.ImagePositionPatient = (origin + offset_mm * normal).round(4).tolist()
        dataset.NominalCardiacTriggerDelayTime = None if time_ms is None or offsets_mm.any() else float(time_ms)
    return datasets

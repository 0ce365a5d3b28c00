"""Classifies an MR image by its header, so that phase images, maps and late enhancement are not taken for a cine."""

import re
from enum import StrEnum

from heartfit.io.dicom.attributes import FrameDatasets, get_number, get_strings, get_value

# Spectral fat suppression also states an inversion time, but a shorter one.
MIN_INVERSION_TIME_MS = 50.0

_NON_MAGNITUDE_TYPES = {"P", "R", "I", "PHASE", "REAL", "IMAGINARY", "PHASE MAP", "VELOCITY", "VELOCITY MAP"}
_GE_COMPONENT_TAG = 0x0043102F  # 0 is magnitude, 1 phase, 2 real and 3 imaginary.
_GE_NON_MAGNITUDE_VALUES = (1, 2, 3, b"\x01\x00", b"\x02\x00", b"\x03\x00")  # Bytes if the VR is implicit.
_MAP_TYPE_PATTERN = re.compile(r"(?:[TR][12](?:[ _]?STAR|\*)?|ECV|ADC)[ _]?MAP")
_NAME_KEYWORDS = ("SequenceName", "PulseSequenceName", "SeriesDescription")
_TISSUE_SEQUENCE_PATTERN = re.compile(
    r"(?<![a-z])(?:lge|mde|psmde|psir|(?:sh)?molli|sasha|t[12](?:\*|star)?[ _-]?map|(?:late|delayed)[ _-]?(?:gad|enh))",
    re.IGNORECASE,
)


class ImageKind(StrEnum):
    """What an image shows. The values are plural noun phrases for messages."""

    ANATOMICAL = "magnitude images"
    INVERSION_RECOVERY = "inversion recovery images, as for late enhancement or T1 mapping"
    PARAMETER_MAP = "parameter maps"
    NON_MAGNITUDE = "phase, real or imaginary images"


def classify_image(datasets: FrameDatasets, image_type: tuple[str, ...]) -> ImageKind:
    """Classify a frame by its coded attributes. `image_type` is its FrameType or ImageType."""
    header = datasets[-1]
    if get_value([header], "Modality") == "CT":
        return ImageKind.ANATOMICAL
    if any(_MAP_TYPE_PATTERN.fullmatch(value) for value in image_type):
        return ImageKind.PARAMETER_MAP
    has_ge_component = _GE_COMPONENT_TAG in header and header[_GE_COMPONENT_TAG].value in _GE_NON_MAGNITUDE_VALUES
    if has_ge_component or _NON_MAGNITUDE_TYPES & {*image_type, *get_strings(datasets, "ComplexImageComponent")}:
        return ImageKind.NON_MAGNITUDE
    is_inverted = (
        "IR" in get_strings(datasets, "ScanningSequence")
        or "PSIR" in image_type
        or get_value(datasets, "InversionRecovery") == "YES"
        or (get_number(datasets, "InversionTime", "InversionTimes") or 0) >= MIN_INVERSION_TIME_MS
    )
    return ImageKind.INVERSION_RECOVERY if is_inverted else ImageKind.ANATOMICAL


def has_tissue_sequence_name(datasets: FrameDatasets) -> bool:
    """Return whether free text names late enhancement or mapping, and no cine."""
    names = " ".join(str(get_value(datasets, keyword)) for keyword in _NAME_KEYWORDS)
    return bool(_TISSUE_SEQUENCE_PATTERN.search(names)) and "cine" not in names.lower()

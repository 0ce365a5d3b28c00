"""Reads a DICOM frame's cardiac phase. Each CT vendor stores it in a different attribute."""

import re
from dataclasses import dataclass

from heartfit.io.dicom.attributes import FrameDatasets, get_number, get_value

MS_PER_MINUTE = 60_000

_TRIGGER_KEYWORDS = ("TriggerTime", "NominalCardiacTriggerDelayTime", "ActualCardiacTriggerDelayTime")
_TEMPORAL_POSITION_KEYWORDS = ("TemporalPositionIndex", "TemporalPositionIdentifier")
_RR_INTERVAL_KEYWORDS = ("RRIntervalTimeNominal", "NominalInterval", "CardiacRRIntervalSpecified")
# In Siemens's scan options, TP70PC0649 is a phase of 70 %, and TP300MS a delay.
_SIEMENS_PERCENT_PATTERN = re.compile(r"\b(?:TP|PHSP)(\d+)PC")
_SIEMENS_DELAY_PATTERN = re.compile(r"\bTP(-?\d+)MS")
_PHILIPS_PHASE_TAG = 0x01F11041
_CANON_PHASE_TAG = 0x70051004
_PRIVATE_PERCENT_PATTERN = re.compile(r"(\d+(?:\.\d+)?)(?![\d.]|\s*ms)", re.IGNORECASE)
_FREE_TEXT_PERCENT_PATTERN = re.compile(r"(\d+(?:\.\d+)?)\s*%")
_CARDIAC_TEXT_PATTERN = re.compile(r"bpm|card|heart|coron|cor ?cta|ccta|e[ck]g|diast|syst|func|r-r", re.IGNORECASE)
_RESPIRATORY_TEXT_PATTERN = re.compile(r"(?<![a-z])(?:resp|inhal|exhal)|%\s*(?:in|ex)\b", re.IGNORECASE)
_UNGATED_TECHNIQUES = ("NONE", "REALTIME")


@dataclass(frozen=True)
class CardiacTiming:
    """A frame's time in the cardiac cycle.

    Attributes:
        percent: The phase in percent of the RR interval, if stated.
        trigger_ms: The delay after the R wave, if stated.
        temporal_position: The temporal position index, or 0.
        is_from_text: Whether `percent` comes from free text, where it may be a respiratory phase instead.
        is_non_cardiac: Whether the header states no gating, or a percentage that nothing relates to the heart.
    """

    percent: float | None = None
    trigger_ms: float | None = None
    temporal_position: float = 0
    is_from_text: bool = False
    is_non_cardiac: bool = False

    @property
    def sort_key(self) -> tuple[float, float, float]:
        return self.percent or 0, self.trigger_ms or 0, self.temporal_position

    @property
    def phase(self) -> float | None:
        """In percent or milliseconds, whichever the series states."""
        return self.trigger_ms if self.percent is None else self.percent


def get_cardiac_timing(datasets: FrameDatasets) -> CardiacTiming:
    """Read the standard attributes or, for a CT without them, the vendor's attributes and then free text."""
    percent = get_number(datasets, "NominalPercentageOfCardiacPhase")
    trigger_ms = get_number(datasets, *_TRIGGER_KEYWORDS)
    temporal_position = get_number(datasets, *_TEMPORAL_POSITION_KEYWORDS) or 0
    if percent is not None or trigger_ms:
        return CardiacTiming(percent, trigger_ms, temporal_position)
    if trigger_ms is not None or get_value(datasets, "Modality") != "CT":
        is_ungated = get_value(datasets, "CardiacSynchronizationTechnique") in _UNGATED_TECHNIQUES
        return CardiacTiming(None, trigger_ms, temporal_position, is_non_cardiac=is_ungated)

    header = datasets[-1]
    scan_options = get_value(datasets, "ScanOptions")
    private_value = next((header[tag].value for tag in (_PHILIPS_PHASE_TAG, _CANON_PHASE_TAG) if tag in header), "")
    percent = _search_number(_SIEMENS_PERCENT_PATTERN, scan_options)
    if percent is None:
        percent = _search_number(_PRIVATE_PERCENT_PATTERN, private_value)
    trigger_ms = _search_number(_SIEMENS_DELAY_PATTERN, scan_options)
    free_texts = (get_value(datasets, "ImageComments"), get_value(datasets, "SeriesDescription"))
    description = str((*free_texts, scan_options, get_value(datasets, "ProtocolName")))
    is_respiratory = bool(_RESPIRATORY_TEXT_PATTERN.search(description))
    if percent is not None or trigger_ms is not None:
        return CardiacTiming(percent, trigger_ms, temporal_position, is_non_cardiac=is_respiratory)

    percent = _search_number(_FREE_TEXT_PERCENT_PATTERN, free_texts)
    is_cardiac = not is_respiratory and (_CARDIAC_TEXT_PATTERN.search(description) or get_heart_rate_bpm(datasets))
    return CardiacTiming(percent, None, temporal_position, is_from_text=True, is_non_cardiac=not is_cardiac)


def get_heart_rate_bpm(datasets: FrameDatasets) -> float | None:
    """Return the rate from the slice's RR interval or else the rate that the scanner displayed, if either is stated."""
    interval_ms = get_number(datasets, *_RR_INTERVAL_KEYWORDS)
    return MS_PER_MINUTE / interval_ms if interval_ms else get_number(datasets, "HeartRate")


def _search_number(pattern: re.Pattern[str], value: object) -> float | None:
    match = pattern.search(value.decode("ascii", "replace") if isinstance(value, bytes) else str(value))
    return float(match[1]) if match else None

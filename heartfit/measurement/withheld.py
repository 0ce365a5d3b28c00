"""Which volumes and functions a result withholds, and why, as data for other programs."""

from collections.abc import Iterator

from heartfit.measurement.definitions import VENTRICLES
from heartfit.measurement.phases import find_chamber_phases
from heartfit.measurement.volumes import find_unmeasured_reason
from heartfit.result.measurement import WithheldValue
from heartfit.result.result import Result
from heartfit.structures import CHAMBERS, RV_WALL


def list_withheld_values(result: Result) -> Iterator[WithheldValue]:
    """Yield each withheld volume of each frame and, in a cine, each withheld ejection or emptying fraction."""
    for structure in result.structures:
        if structure == RV_WALL:  # It is never measured.
            continue
        reasons = [find_unmeasured_reason(result, frame, structure) for frame in result.frames]
        for frame, reason in zip(result.frames, reasons, strict=True):
            if reason:
                yield WithheldValue(f"{structure.key}_volume", frame.index, reason)
        if result.phases and structure in CHAMBERS:
            name = "ejection_fraction" if structure in VENTRICLES else "emptying_fraction"
            if reason := reasons[0] if all(reasons) else find_chamber_phases(result, structure).withheld_reason:
                yield WithheldValue(f"{structure.key}_{name}", None, reason)

"""The layout of the ACDC data set: one directory per patient, with the images and a metadata file."""

import re
from collections.abc import Mapping
from pathlib import Path

from heartfit.structures import LV, LV_WALL, RV

INFO_FILENAME = "Info.cfg"
PHASES = ("ED", "ES")
ACDC_MAPPING = {1: RV.label, 2: LV_WALL.label, 3: LV.label}


def is_acdc_patient(directory: Path) -> bool:
    """Return whether `directory` holds a patient's metadata file."""
    return (directory / INFO_FILENAME).is_file()


def read_info(directory: Path) -> dict[str, str]:
    """Read a patient's metadata, whose keys include `ED`, `ES`, `Group`, `Height` and `Weight`."""
    text = (directory / INFO_FILENAME).read_text(encoding="utf-8", errors="replace")
    return dict(re.findall(r"(\w+):[ \t]*(\S+)", text))


def get_frame_suffix(info: Mapping[str, str], phase: str) -> str:
    """Return the end of the file stem of the image of `phase` ("ED" or "ES"), such as "frame01"."""
    return f"frame{info.get(phase, 'unknown').zfill(2)}"

"""The layout of the HVSMR-2.0 data set, whose label values differ from HeartFit's."""

from pathlib import Path

from heartfit.structures import AORTA, IVC, LA, LV, RA, RV, SVC, TRUNK

HVSMR_TABLE_FILENAME = "clinical.csv"
HVSMR_CASE_PREFIX = "pat"  # The table lists the case "pat7" as 7.
HVSMR_MAPPING = {
    value: structure.label for value, structure in enumerate((LV, RV, LA, RA, AORTA, TRUNK, SVC, IVC), start=1)
}


def is_hvsmr(directory: Path) -> bool:
    """Recognize the data set by the header of its clinical table."""
    table_path = directory / HVSMR_TABLE_FILENAME
    return table_path.is_file() and b"Pat,Age,Category" in table_path.read_bytes()

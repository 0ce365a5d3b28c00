"""Reads and writes the six landmarks in Slicer's markups formats."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from heartfit.errors import LandmarkError
from heartfit.geometry.landmarks import LANDMARK_NAMES
from heartfit.io.formats import write_json
from heartfit.options import PathName

_SCHEMA_URL = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
# Older .fcsv files state the coordinate system as a number.
_SIGNS_TO_LPS = {"LPS": (1, 1, 1), "1": (1, 1, 1), "RAS": (-1, -1, 1), "0": (-1, -1, 1)}
_FCSV_DELIMITERS = ",;\t"
_FCSV_DEFAULT_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_FCSV_STATUS_DEFINED = "2"


@dataclass(frozen=True)
class _ControlPoint:
    label: str
    position: Sequence[object]
    is_placed: bool
    coordinate_system: str


def read_landmarks(path: PathName) -> np.ndarray:
    """Read a `.mrk.json` or `.fcsv` file. Labels are matched ignoring case and punctuation.

    Returns:
        (6, 3) points in LPS millimeters, in the order of `LANDMARK_NAMES`.

    Raises:
        LandmarkError: The file cannot be read, or a landmark is missing, duplicated, unplaced or invalid.
    """
    points = _read_control_points(Path(path))
    matches_by_name = {
        name: [point for point in points if _normalize_name(point.label) == _normalize_name(name)]
        for name in LANDMARK_NAMES
    }
    if missing_names := [f"'{name}'" for name, matches in matches_by_name.items() if not matches]:
        raise LandmarkError(
            f"'{path}' has no landmark {', '.join(missing_names)}. Label the six points {', '.join(LANDMARK_NAMES)}."
        )
    return np.array(
        [_get_lps_position(matches, f"Landmark '{name}' in '{path}'") for name, matches in matches_by_name.items()]
    )


def write_landmarks(path: PathName, points: np.ndarray, names: Sequence[str] = LANDMARK_NAMES) -> None:
    """Write (N, 3) points in LPS millimeters, labeled with the N `names`, as a `.mrk.json` file."""
    positions = np.asarray(points, float).tolist()
    control_points = [
        {"id": str(point_id), "label": name, "position": position, "positionStatus": "defined"}
        for point_id, (name, position) in enumerate(zip(names, positions, strict=True), start=1)
    ]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "fixedNumberOfControlPoints": True,
        "controlPoints": control_points,
    }
    write_json(Path(path), {"@schema": _SCHEMA_URL, "markups": [markup]})


def _read_control_points(path: Path) -> list[_ControlPoint]:
    parse = {".json": _parse_json, ".fcsv": _parse_fcsv}.get(path.suffix.lower())
    if parse is None:
        raise LandmarkError(f"'{path}' is not a .mrk.json or .fcsv file. Save the landmarks from Slicer as one.")
    try:
        return parse(path.read_bytes().decode("utf-8-sig", errors="replace"))
    except OSError as error:
        raise LandmarkError(f"'{path}' cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error) as error:
        detail = f" ({error})" if isinstance(error, ValueError) else ""
        raise LandmarkError(
            f"'{path}' is not a Slicer markups file{detail}. Save the landmarks from Slicer again."
        ) from error


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _get_lps_position(matches: list[_ControlPoint], description: str) -> np.ndarray:
    """Validate the points that have one landmark's label. `description` is the subject of any error message."""
    if len(matches) > 1:
        raise LandmarkError(f"{description} occurs {len(matches)} times. Keep one of them.")
    point = matches[0]
    if not point.is_placed:
        raise LandmarkError(f"{description} has not been placed. Place it and save again.")
    signs = _SIGNS_TO_LPS.get(point.coordinate_system.strip().upper())
    if signs is None:
        raise LandmarkError(
            f"{description} is in the coordinate system '{point.coordinate_system}'. Save it in LPS or RAS."
        )
    try:
        position = np.array(point.position, float)
    except (ValueError, TypeError):
        position = np.empty(0)
    if position.shape != (3,) or not np.isfinite(position).all():
        raise LandmarkError(
            f"{description} has the position {point.position}, which is not three finite numbers. "
            "Place it and save again."
        )
    return position * signs


def _parse_json(text: str) -> list[_ControlPoint]:
    points = []
    for markup in json.loads(text)["markups"]:
        units = markup.get("coordinateUnits", "mm")
        # Units are a name, or a code as [value, scheme, meaning].
        if units != "mm" and units[0] != "mm":
            raise ValueError(f"its units are {units}, not mm")
        coordinate_system = str(markup.get("coordinateSystem", "LPS"))
        for point in markup.get("controlPoints", []):
            position = point.get("position")
            is_placed = bool(position) and point.get("positionStatus", "defined").strip().lower() == "defined"
            points.append(_ControlPoint(str(point.get("label")), position, is_placed, coordinate_system))
    return points


def _parse_fcsv(text: str) -> list[_ControlPoint]:
    # The defaults are those of the Slicer versions that wrote no header lines.
    header = {"coordinatesystem": "RAS", "columns": _FCSV_DEFAULT_COLUMNS}
    rows = []
    # A Windows file that Slicer has saved again can have a carriage return before its last fields.
    # A spreadsheet may have saved it with another delimiter. Decimal commas are fewer than the delimiters of a row.
    delimiter = max(_FCSV_DELIMITERS, key="".join(line for line in text.splitlines() if "#" not in line[:2]).count)
    for row in csv.reader(text.replace("\r,", ",").splitlines(), delimiter=delimiter, skipinitialspace=True):
        if row and row[0].startswith("#"):
            key, _, value = ",".join(row).partition("=")
            header[_normalize_name(key)] = value.strip(", ")
        elif any(row):
            rows.append(row)
    columns = [_normalize_name(column) for column in header["columns"].split(",")]
    if not {"x", "y", "z", "label"} <= set(columns):
        raise ValueError("its columns x, y, z and label must be separated by commas")
    points = []
    for row in rows:
        fields = dict(zip(columns, row, strict=False))
        # Slicer appends the placement status without naming it among the columns.
        status = row[len(columns)].strip() if len(row) > len(columns) else ""
        position = [fields.get(axis, "").replace(",", ".") for axis in "xyz"]
        is_placed = any(position) and status in ("", _FCSV_STATUS_DEFINED)
        points.append(_ControlPoint(fields.get("label", ""), position, is_placed, header["coordinatesystem"]))
    return points

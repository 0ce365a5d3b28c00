"""A frame's fit state as named arrays, as `fit.npz` and saved scenes store it."""

from collections.abc import Mapping
from enum import StrEnum

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.options import ThicknessPriorType
from heartfit.result.corrections import Corrections, Pin
from heartfit.result.fit_state import (
    AtlasMatch,
    CarriedBase,
    CarriedPin,
    FitState,
    MedialFitState,
    MedialParameters,
    PaintedEdits,
    WallFit,
    WholeHeartFitState,
)

type Arrays = Mapping[str, np.ndarray]

WALL_PREFIX = "wall_"
SOURCE_PREFIX = "source_"
CARRIED_PINS_PREFIX = "carried_pins_"


class StateType(StrEnum):
    """The stored name of the type of a frame's fit state."""

    MEDIAL = "medial"
    WHOLE_HEART = "whole_heart"


def get_state_type(state: FitState | None) -> StateType | None:
    """Return the stored name of the state's type."""
    if state is None:
        return None
    return StateType.MEDIAL if isinstance(state, MedialFitState) else StateType.WHOLE_HEART


def encode_fit_state(state: FitState | None) -> dict[str, np.ndarray]:
    """Return the state's arrays by their stored keys. Optional parts that are None have no keys."""
    if state is None:
        return {}
    return _encode_medial_state(state) if isinstance(state, MedialFitState) else _encode_whole_heart_state(state)


def decode_fit_state(state_type: str | None, arrays: Arrays) -> FitState | None:
    """Invert `encode_fit_state`."""
    if state_type is None:
        return None
    is_medial = StateType(state_type) is StateType.MEDIAL
    return _decode_medial_state(arrays) if is_medial else _decode_whole_heart_state(arrays)


def _encode_parameters(parameters: MedialParameters) -> dict[str, np.ndarray]:
    return {
        "control_points": parameters.control_points,
        "origin": parameters.origin,
        "axes": parameters.axes,
        "slice_axis": np.array(parameters.slice_axis),
        "slice_shifts": parameters.slice_shifts_mm,
        "base_slices": parameters.base_slices,
        "apex_slices": parameters.apex_slices,
    }


def _decode_parameters(arrays: Arrays) -> MedialParameters:
    return MedialParameters(
        control_points=arrays["control_points"],
        origin=arrays["origin"],
        axes=arrays["axes"],
        slice_axis=int(arrays["slice_axis"]),
        slice_shifts_mm=arrays["slice_shifts"],
        base_slices=arrays["base_slices"],
        apex_slices=arrays["apex_slices"],
    )


def _encode_corrections(corrections: Corrections) -> dict[str, np.ndarray]:
    pins = corrections.pins
    arrays = {
        "pin_labels": np.array([pin.label for pin in pins], int),
        "pin_points": np.array([pin.point for pin in pins], float).reshape(-1, 3),
        "chosen_bases": np.array(list(corrections.bases.items()), int).reshape(-1, 2),
        "left_out_slices": np.array(corrections.left_out, int),
    }
    if corrections.apexes:
        arrays["chosen_apexes"] = np.array(list(corrections.apexes.items()), int)
    # Each row starts with the index of its pin.
    if origins := [(index, *pin.origin) for index, pin in enumerate(pins) if pin.origin]:
        arrays["pin_origins"] = np.array(origins)
    if path_points := [(index, *point) for index, pin in enumerate(pins) for point in pin.path]:
        arrays["pin_paths"] = np.array(path_points)
    return arrays


def _decode_corrections(arrays: Arrays) -> Corrections:
    origins = {int(index): point for index, *point in arrays.get("pin_origins", ())}
    path_rows = arrays.get("pin_paths", np.zeros((0, 4)))
    pins = [
        Pin(int(label), point, origins.get(index), path_rows[path_rows[:, 0] == index, 1:].tolist())
        for index, (label, point) in enumerate(zip(arrays["pin_labels"], arrays["pin_points"], strict=True))
    ]
    return Corrections(
        pins=tuple(pins),
        bases=dict(arrays["chosen_bases"].tolist()),
        left_out=tuple(arrays["left_out_slices"].tolist()),
        apexes={int(label): int(slice_index) for label, slice_index in arrays.get("chosen_apexes", ())},
    )


def _encode_carried_bases(carried_bases: Mapping[int, CarriedBase]) -> np.ndarray:
    """One row per ventricle. A limit that is None becomes NaN."""
    rows = [(label, base.offset_mm, base.weight, base.min_rank, base.max_rank) for label, base in carried_bases.items()]
    return np.array(rows, float)


def _decode_carried_bases(arrays: Arrays) -> dict[int, CarriedBase]:
    return {
        int(label): CarriedBase(
            float(offset_mm), float(weight), *(None if np.isnan(rank) else int(rank) for rank in ranks)
        )
        for label, offset_mm, weight, *ranks in arrays.get("carried_bases", ())
    }


def _encode_carried_pins(carried_pins: tuple[CarriedPin, ...]) -> dict[str, np.ndarray]:
    arrays = _encode_corrections(Corrections(tuple(carried.pin for carried in carried_pins)))
    arrays["weights"] = np.array([carried.weight for carried in carried_pins])
    return {CARRIED_PINS_PREFIX + key: values for key, values in arrays.items()}


def _decode_carried_pins(arrays: Arrays) -> tuple[CarriedPin, ...]:
    if not (pin_arrays := _select_prefixed_arrays(arrays, CARRIED_PINS_PREFIX)):
        return ()
    return tuple(map(CarriedPin, _decode_corrections(pin_arrays).pins, pin_arrays["weights"].tolist()))


def _select_prefixed_arrays(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _encode_medial_state(state: MedialFitState) -> dict[str, np.ndarray]:
    arrays = {
        **_encode_parameters(state.parameters),
        **_encode_corrections(state.corrections),
        "thickness_prior": np.array(state.thickness_prior.value),
        "doubt_ml": state.uncertain_volumes_ml,
        "unseen_slices": state.missing_slices,
        "pin_gaps_mm": state.pin_distances_mm,
    }
    if state.painted:
        arrays |= {"painted": state.painted.mask, "last_labels": state.painted.labels}
    if state.outflow_sectors is not None:
        arrays["outflow_sectors"] = state.outflow_sectors
    if state.trabecular_mask is not None:
        arrays["trabeculae"] = state.trabecular_mask
    if state.carried_bases:
        arrays["carried_bases"] = _encode_carried_bases(state.carried_bases)
    if state.carried_pins:
        arrays |= _encode_carried_pins(state.carried_pins)
    if state.blank_slices:
        arrays["blank_slices"] = np.array(state.blank_slices)
    if state.source:
        arrays |= {SOURCE_PREFIX + key: values for key, values in _encode_medial_state(state.source).items()}
    return arrays


def _decode_medial_state(arrays: Arrays) -> MedialFitState:
    source_arrays = _select_prefixed_arrays(arrays, SOURCE_PREFIX)
    return MedialFitState(
        parameters=_decode_parameters(arrays),
        corrections=_decode_corrections(arrays),
        thickness_prior=ThicknessPriorType(str(arrays["thickness_prior"])),
        uncertain_volumes_ml=arrays["doubt_ml"],
        missing_slices=arrays["unseen_slices"],
        pin_distances_mm=arrays["pin_gaps_mm"],
        painted=PaintedEdits(arrays["painted"], arrays["last_labels"]) if "painted" in arrays else None,
        outflow_sectors=arrays.get("outflow_sectors"),
        trabecular_mask=arrays.get("trabeculae"),
        carried_bases=_decode_carried_bases(arrays),
        carried_pins=_decode_carried_pins(arrays),
        blank_slices=tuple(map(int, arrays.get("blank_slices", ()))),
        source=_decode_medial_state(source_arrays) if source_arrays else None,
    )


def _encode_whole_heart_state(state: WholeHeartFitState) -> dict[str, np.ndarray]:
    arrays = {}
    if match := state.match:
        arrays["match"] = np.array(match.similarity)
        arrays["appearance_residual"] = np.array(match.appearance_residual)
        arrays["centre"] = match.center
        arrays["size_mm"] = np.array(match.size_mm)
    if state.pose is not None:
        arrays["pose"] = state.pose
    if wall := state.wall:
        wall_arrays = {
            **_encode_parameters(wall.parameters),
            "model_sha256": np.array(wall.model_sha256),
            "labels": wall.labels,
            "grid_origin": wall.grid.origin,
            "grid_steps": wall.grid.steps,
        }
        arrays |= {WALL_PREFIX + key: values for key, values in wall_arrays.items()}
    return arrays


def _decode_whole_heart_state(arrays: Arrays) -> WholeHeartFitState:
    match = None
    if "match" in arrays:
        match = AtlasMatch(
            similarity=float(arrays["match"]),
            appearance_residual=float(arrays["appearance_residual"]),
            center=arrays["centre"],
            size_mm=float(arrays["size_mm"]),
        )
    wall_arrays = _select_prefixed_arrays(arrays, WALL_PREFIX)
    wall = None
    if wall_arrays:
        wall = WallFit(
            parameters=_decode_parameters(wall_arrays),
            labels=wall_arrays["labels"],
            grid=Grid(wall_arrays["labels"].shape, wall_arrays["grid_origin"], wall_arrays["grid_steps"]),
            model_sha256=str(wall_arrays["model_sha256"]),
        )
    return WholeHeartFitState(match=match, pose=arrays.get("pose"), wall=wall)

"""The JSON fields of a result and of its frames, which result directories and saved scenes share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.io.label_maps import MAX_LABEL
from heartfit.io.records import from_record, to_record
from heartfit.io.results.fit_state import decode_fit_state, get_state_type
from heartfit.options import MyocardiumMethod, Pipeline, WholeHeartMethod
from heartfit.result.adjustments import Adjustment, Site
from heartfit.result.frame import Frame
from heartfit.result.metadata import Acceptance, CaseMetadata, ModelIdentity, ModelRole
from heartfit.result.result import Result
from heartfit.result.valve_plane import OutflowTract, PlaneSource, ValvePlane
from heartfit.structures import get_structure

METHOD_ENUMS: dict[Pipeline, type[MyocardiumMethod | WholeHeartMethod]] = {
    Pipeline.MYOCARDIUM: MyocardiumMethod,
    Pipeline.WHOLE_HEART: WholeHeartMethod,
}


def encode_provenance(result: Result) -> dict[str, Any]:
    """Return what made a result and who reviewed it. `model` is the primary one, with the licenses of all."""
    return {
        "pipeline": result.pipeline.value,
        "method": result.method_name,
        "model": {**to_record(result.primary_model), "licence": result.license_text},
        "models": {role.value: to_record(identity) for role, identity in result.models.items()},
        "case": to_record(result.metadata),
        "status": result.status.value,
        "accepted": result.acceptance and to_record(result.acceptance),
        "corrected": result.corrected,
        "automatic_values": dict(result.automatic_values),
    }


def encode_result_fields(result: Result) -> dict[str, Any]:
    """Return all of a result but its frames, landmarks and scan, as JSON values."""
    grid = result.grid
    return {
        **encode_provenance(result),
        "answered_questions": result.answered_questions,
        "adjustments": [_encode_adjustment(adjustment) for adjustment in result.adjustments],
        "grid": {"shape": [*map(int, grid.shape)], "origin": grid.origin.tolist(), "steps": grid.steps.tolist()},
        "structures": [structure.key for structure in result.structures],
        "frame_times_ms": result.frame_times_ms,
        "cycle_defect": result.cycle_defect,
        "scan_warnings": [to_record(warning) for warning in result.scan_warnings],
    }


def decode_grid(record: Mapping[str, Any]) -> Grid:
    """Build the grid from the field "grid" of a result."""
    return Grid(tuple(record["shape"]), np.array(record["origin"], float), np.array(record["steps"], float))


def decode_result_fields(record: Mapping[str, Any]) -> Result:
    """Invert `encode_result_fields`. The returned result has no frames."""
    pipeline = Pipeline(record["pipeline"])
    structure_by_key = {structure.key: structure for structure in map(get_structure, range(1, MAX_LABEL + 1))}
    return Result(
        grid=decode_grid(record["grid"]),
        frames=(),
        structures=tuple(structure_by_key[key] for key in record["structures"]),
        pipeline=pipeline,
        method=METHOD_ENUMS[pipeline](record["method"]) if pipeline in METHOD_ENUMS else None,
        models={ModelRole(role): from_record(ModelIdentity, model) for role, model in record["models"].items()},
        scan_warnings=tuple(from_record(QualityWarning, warning) for warning in record["scan_warnings"]),
        frame_times_ms=tuple(record["frame_times_ms"] or ()) or None,
        cycle_defect=UnmeasuredReason(record["cycle_defect"]) if record["cycle_defect"] else None,
        adjustments=tuple(map(_decode_adjustment, record.get("adjustments", ()))),
        metadata=from_record(CaseMetadata, record["case"]),
        corrected=record["corrected"],
        automatic_values=dict(record.get("automatic_values", {})),
        answered_questions=tuple(record.get("answered_questions", ())),
        acceptance=from_record(Acceptance, record["accepted"]) if record["accepted"] else None,
    )


def encode_frame_fields(frame: Frame) -> dict[str, Any]:
    """Return all of a frame but its labels, meshes and state arrays, as JSON values."""
    return {
        "index": frame.index,
        "outdated": frame.outdated,
        "state_type": get_state_type(frame.state),
        "warnings": [to_record(warning) for warning in frame.warnings],
        "unmeasured": {str(label): reason.value for label, reason in frame.unmeasured.items()},
        "valve_planes": {str(label): _encode_valve_plane(plane) for label, plane in frame.valve_planes.items()},
    }


def decode_frame_fields(record: Mapping[str, Any], labels: np.ndarray, state_arrays: Mapping[str, np.ndarray]) -> Frame:
    """Invert `encode_frame_fields`. The returned frame has no meshes."""
    return Frame(
        record["index"],
        labels,
        state=decode_fit_state(record["state_type"], state_arrays),
        warnings=tuple(from_record(QualityWarning, warning) for warning in record["warnings"]),
        unmeasured={int(label): UnmeasuredReason(reason) for label, reason in record["unmeasured"].items()},
        outdated=record["outdated"],
        valve_planes={
            int(label): _decode_valve_plane(plane) for label, plane in record.get("valve_planes", {}).items()
        },
    )


def _encode_adjustment(adjustment: Adjustment) -> dict[str, Any]:
    return {"site": str(adjustment.site), "frame": adjustment.frame_index, "points": adjustment.points.tolist()}


def _decode_adjustment(record: Mapping[str, Any]) -> Adjustment:
    return Adjustment(Site(record["site"]), record["frame"], np.array(record["points"], float))


def _encode_valve_plane(plane: ValvePlane) -> dict[str, Any]:
    return {
        "point": plane.point.tolist(),
        "normal": plane.normal.tolist(),
        "source": str(plane.source),
        "outflow_tract": plane.outflow_tract and _encode_outflow_tract(plane.outflow_tract),
    }


def _encode_outflow_tract(tract: OutflowTract) -> dict[str, Any]:
    return {
        "edge_offset": tract.edge_offset.tolist(),
        "valve_point": tract.valve_point.tolist(),
        "voxel_runs": tract.voxel_runs.ravel().tolist(),
        "uncertain_volume_ml": tract.uncertain_volume_ml,
    }


def _decode_outflow_tract(record: Mapping[str, Any]) -> OutflowTract:
    return OutflowTract(
        edge_offset=np.array(record["edge_offset"], float),
        valve_point=np.array(record["valve_point"], float),
        voxel_runs=np.array(record["voxel_runs"], int).reshape(-1, 2),
        uncertain_volume_ml=float(record["uncertain_volume_ml"]),
    )


def _decode_valve_plane(record: Mapping[str, Any]) -> ValvePlane:
    return ValvePlane(
        np.array(record["point"], float),
        np.array(record["normal"], float),
        PlaneSource(record["source"]),
        _decode_outflow_tract(record["outflow_tract"]) if record.get("outflow_tract") else None,
    )

"""Migration of format 1 results and scenes.

Format 1 stored warnings, reasons and licenses as English texts, a fit state without its type, and, in scenes, Python
class names. The texts and names in this module are those of that format, and must not be reworded.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.io.records import from_record, to_record
from heartfit.io.results.fit_state import StateType
from heartfit.options import Pipeline
from heartfit.result.metadata import ModelRole

type Record = dict[str, Any]

# Only the warnings that a later operation replaces or acts on need their own code.
_CODE_BY_TEXT_PATTERN = {
    "^Wall thickness is doubtful": WarningCode.WALL_THICKNESS_UNCERTAIN,
    "^Wall thickness is not measured": WarningCode.WALL_THICKNESS_NOT_MEASURED,
    "^The mesh departs from the labels of": WarningCode.MESH_MISMATCH,
    "^No volume is given for what is": WarningCode.VOLUME_WITHHELD,
}
_REASON_BY_TEXT = {
    "its thickness is assumed": UnmeasuredReason.ASSUMED_THICKNESS,
    "it has no labels in this frame": UnmeasuredReason.UNLABELED,
    "cut by the field of view": UnmeasuredReason.CUT_BY_FIELD_OF_VIEW,
    "not enhanced by contrast": UnmeasuredReason.NO_CONTRAST,
    "not found": UnmeasuredReason.NOT_FOUND,
    "found only in part": UnmeasuredReason.PARTLY_FOUND,
}
# In the reverse of the order in which they were appended to the primary model's license.
_LICENSE_SEPARATORS = {ModelRole.WALL_THICKNESS: "; for wall thickness, ", ModelRole.MESH: "; for the mesh, "}
_SCENE_TYPE_KEYS = {
    "Frame": "frame",
    "Grid": "grid",
    "HeartMesh": "heart_mesh",
    "MedialSurface": "medial_surface",
    "Mesh": "mesh",
    "Result": "result",
    "Scan": "scan",
    "_Cropped": "cropped_array",
}


def migrate_result_fields(record: Mapping[str, Any], has_landmarks: bool) -> Record:
    """Upgrade a result's fields to those that `decode_result_fields` takes."""
    if record["method"] == "labels":
        pipeline = Pipeline.LABELS
    else:
        pipeline = Pipeline.MYOCARDIUM if has_landmarks else Pipeline.WHOLE_HEART
    return {
        **record,
        "pipeline": pipeline,
        "cycle_defect": None,
        "models": _split_models(record["model"]),
        "scan_warnings": [_add_warning_code({"text": text}) for text in record["scan_warnings"]],
    }


def migrate_frame_fields(record: Mapping[str, Any], state_keys: Collection[str]) -> Record:
    """Upgrade a frame's fields to those that `decode_frame_fields` takes. The state's arrays need no change."""
    state_type = StateType.MEDIAL if "slice_axis" in state_keys else StateType.WHOLE_HEART
    return {
        **record,
        "state_type": state_type if state_keys else None,
        "warnings": [_add_warning_code(warning) for warning in record["warnings"]],
        "unmeasured": {label: _REASON_BY_TEXT[text] for label, text in record["unmeasured"].items()},
    }


def migrate_scene_object(class_name: str, fields: Record) -> tuple[str | None, Record]:
    """Upgrade one object of a serialized scene, whose nested objects are already decoded.

    Returns:
        Its type key and record. The key is None for a class that is now a plain record within its parent.
    """
    if class_name == "Frame":
        fields = migrate_frame_fields(fields, fields["state"])
    elif class_name == "Scan":
        warnings = (_add_warning_code({"text": text}) for text in fields["warnings"])
        fields = {**fields, "warnings": tuple(from_record(QualityWarning, warning) for warning in warnings)}
    elif class_name == "Result":
        renamed_fields = {
            "grid": to_record(fields["grid"]),
            "structures": [structure["key"] for structure in fields["structures"]],
            "case": fields["details"],
            "accepted": fields["acceptance"],
        }
        fields = migrate_result_fields(fields | renamed_fields, has_landmarks=fields["landmarks"] is not None)
    return _SCENE_TYPE_KEYS.get(class_name), fields


def _add_warning_code(warning: Mapping[str, Any]) -> Record:
    codes = (code for pattern, code in _CODE_BY_TEXT_PATTERN.items() if re.search(pattern, warning["text"]))
    return {"code": next(codes, WarningCode.UNCLASSIFIED), **warning}


def _split_models(model: Mapping[str, str]) -> dict[str, Record]:
    """Recover each model from the one license text. The hashes of the secondary models were not stored."""
    models: dict[str, Record] = {}
    license_text = model["licence"]
    for role, separator in _LICENSE_SEPARATORS.items():
        license_text, _, description = license_text.partition(separator)
        if description:
            name, _, model_license = description.partition(": ")
            models[role] = {"name": name, "sha256": "", "licence": model_license}
    if model["name"] or license_text:
        models[ModelRole.PRIMARY] = {**model, "licence": license_text}
    return models

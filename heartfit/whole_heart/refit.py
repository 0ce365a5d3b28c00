"""Updates a whole heart's surfaces and mesh from labels that were edited, or made elsewhere."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from heartfit.diagnostics import WALL_THICKNESS_CODES, UnmeasuredReason
from heartfit.errors import ModelError
from heartfit.options import WholeHeartMethod
from heartfit.result.frame import Frame
from heartfit.result.metadata import ModelRole
from heartfit.result.result import Result
from heartfit.result.surfaces import extract_frame_surfaces
from heartfit.structures import SHORT_AXIS_STRUCTURES
from heartfit.whole_heart.mesh.label_fit import attach_heart_mesh
from heartfit.whole_heart.mesh.model import MeshModel, load_mesh_model, load_shipped_mesh_model
from heartfit.whole_heart.quality.checks import get_missing_reason, update_withheld_reasons
from heartfit.whole_heart.quality.connections import check_connections, has_unusual_connections

# The reasons that painting can resolve.
_MISSING_REASONS = (UnmeasuredReason.NOT_FOUND, UnmeasuredReason.PARTLY_FOUND)


def select_refit_mesh_model(result: Result, directory: Path | None) -> MeshModel:
    """Load the mesh model in `directory`, or the shipped one if it is None.

    Raises:
        ModelError: `result` was made with another mesh model.
    """
    model = load_mesh_model(directory) if directory else load_shipped_mesh_model()
    expected = result.models.get(ModelRole.PRIMARY if result.method is WholeHeartMethod.MESH else ModelRole.MESH)
    if expected and expected.sha256:
        is_same_model = expected.sha256 == model.identity.sha256
    else:
        # Format 1 has no hash of the mesh model, and has its name only if its license differs from the atlas's.
        has_same_triangles = all(
            np.array_equal(frame.heart.mesh.triangles, model.template.core.triangles)
            for frame in result.frames
            if frame.heart
        )
        is_same_model = has_same_triangles and (not expected or expected.name == model.identity.name)
    if not is_same_model:
        description = f"the mesh model '{expected.name}'" if expected else "another mesh model"
        raise ModelError(
            f"This result was made with {description}. Give that model's directory as `mesh_model` to "
            "heartfit.refit_to_labels."
        )
    return model


def refit_whole_heart_frame(result: Result, frame: Frame, mesh_model: MeshModel) -> Frame:
    """Recompute the surfaces, the missing structures and the mesh of an edited frame of `result`.

    Returns:
        The frame with the same labels and state, no longer outdated, and without a medial surface or its warnings.
    """
    surfaces = extract_frame_surfaces(frame, result)
    warnings = tuple(warning for warning in frame.warnings if warning.code not in WALL_THICKNESS_CODES)
    frame = replace(frame, surfaces=surfaces, warnings=warnings, medial=None, outdated=False)
    frame = _update_missing_structures(frame, result)
    if has_unusual_connections(frame):
        frame = check_connections(frame, result.grid)
    has_no_mesh = _is_short_axis_only(result) or has_unusual_connections(frame)
    return frame if has_no_mesh else attach_heart_mesh(frame, result.grid, mesh_model)


def fit_mesh_to_result(result: Result) -> Result:
    """Fit the shipped mesh to every frame of labels that were made elsewhere.

    Returns:
        The result, with the mesh model as its primary model if any frame has a mesh. A result that has only
        short-axis structures is returned unchanged.
    """
    if _is_short_axis_only(result):
        return result
    model = load_shipped_mesh_model()
    result = replace(result, frames=tuple(attach_heart_mesh(frame, result.grid, model) for frame in result.frames))
    if any(frame.heart for frame in result.frames):
        return result.with_model(ModelRole.PRIMARY, model.identity)
    return result


def _is_short_axis_only(result: Result) -> bool:
    return set(result.structures) <= set(SHORT_AXIS_STRUCTURES)


def _update_missing_structures(frame: Frame, result: Result) -> Frame:
    """Check again the structures that were not found, or only in part, so that a painted one is measured."""
    missing_labels = [label for label, reason in frame.unmeasured.items() if reason in _MISSING_REASONS]
    other_reasons = {label: reason for label, reason in frame.unmeasured.items() if label not in missing_labels}
    remaining_reasons = {
        label: reason for label in missing_labels if (reason := get_missing_reason(label, frame.voxel_counts))
    }
    return update_withheld_reasons(frame, other_reasons | remaining_reasons, result.structures)

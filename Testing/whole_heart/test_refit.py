from dataclasses import replace

import numpy as np
import pytest

from heartfit.api.editing import refit_to_labels
from heartfit.api.results import load, save, with_labels
from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.errors import ModelError
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.io.models import write_model
from heartfit.io.seg_nrrd import write_segmentation
from heartfit.io.serialization import deserialize, serialize
from heartfit.options import Pipeline, WholeHeartMethod
from heartfit.result.fit_state import WholeHeartFitState
from heartfit.result.frame import Frame
from heartfit.result.metadata import ModelRole, Status
from heartfit.result.result import Result
from heartfit.structures import APPENDAGE, LV, LV_WALL, RV, STRUCTURES, SVC, TRUNK, VEINS
from heartfit.whole_heart.mesh.model import MESH_MODEL_KIND, load_mesh_model, load_shipped_mesh_model
from heartfit.whole_heart.quality.checks import build_withheld_volume_warnings
from heartfit.whole_heart.refit import fit_mesh_to_result
from Testing.helpers import get_values
from Testing.whole_heart.helpers import assert_valid_mesh, compute_max_landmark_distance_mm, fit_frame

MAIN_STRUCTURES = STRUCTURES[:7]


def build_result(frame, grid, structures=None):
    structures = structures or tuple(structure for structure in STRUCTURES if frame.voxel_counts[structure.label])
    return Result(
        grid=grid, frames=(frame,), structures=structures, pipeline=Pipeline.WHOLE_HEART, method=WholeHeartMethod.SAPS
    )


def test_refit_follows_edit_and_survives_saving(meshed_frame, fine_phantom, tmp_path):
    apex = meshed_frame.heart.landmarks["Apex"]
    points = np.moveaxis(compute_voxel_positions_3xn(fine_phantom.grid), 0, -1)
    labels = fine_phantom.labels.copy()
    labels[(labels == 0) & (np.linalg.norm(points - apex, axis=-1) < 9)] = LV_WALL.label
    painted = with_labels(build_result(meshed_frame, fine_phantom.grid), 0, labels)
    assert painted.frames[0].outdated

    corrected = refit_to_labels(painted, 0, labels)
    (frame,) = corrected.frames
    assert not frame.outdated
    assert corrected.status is Status.CORRECTED
    assert np.array_equal(frame.labels, labels)
    assert np.linalg.norm(frame.heart.landmarks["Apex"] - apex) > 4
    expected_ml = frame.voxel_counts[LV_WALL.label] * fine_phantom.grid.voxel_volume_ml
    assert frame.surfaces[LV_WALL.key].compute_volume() / 1000 == pytest.approx(expected_ml, rel=0.03)

    save(corrected, tmp_path / "result")
    for restored in (load(tmp_path / "result"), deserialize(serialize(corrected))):
        heart = restored.frames[0].heart
        assert np.allclose(heart.mesh.points, frame.heart.mesh.points, atol=1e-3)
        assert np.array_equal(heart.face_labels, frame.heart.face_labels)
        assert compute_max_landmark_distance_mm(heart, frame.heart) < 1e-6


@pytest.mark.parametrize("other_reasons", [{}, {RV.label: UnmeasuredReason.NO_CONTRAST}])
def test_refit_measures_painted_structure_and_keeps_other_reasons(fine_phantom, other_reasons):
    labels = np.where(fine_phantom.labels <= TRUNK.label, fine_phantom.labels, 0)
    reasons = {TRUNK.label: UnmeasuredReason.NOT_FOUND, **other_reasons}
    warnings = tuple(build_withheld_volume_warnings(reasons, MAIN_STRUCTURES))
    frame = Frame(0, np.where(labels == TRUNK.label, 0, labels), warnings=warnings, unmeasured=reasons)
    (refitted,) = refit_to_labels(build_result(frame, fine_phantom.grid, MAIN_STRUCTURES), 0, labels).frames
    assert refitted.unmeasured == other_reasons
    assert [warning.label for warning in refitted.warnings] == list(other_reasons)


@pytest.mark.slow
def test_refit_measures_partly_found_appendage_only_after_painting(ct_phantom):
    partial_labels = ct_phantom.labels.copy()
    partial_labels.flat[np.flatnonzero(partial_labels == APPENDAGE.label)[5:]] = 0
    frame = Frame(0, partial_labels, unmeasured={APPENDAGE.label: UnmeasuredReason.PARTLY_FOUND})
    result = build_result(frame, ct_phantom.grid)
    assert "laa_volume" not in get_values(refit_to_labels(result, 0, partial_labels))
    assert "laa_volume" in get_values(refit_to_labels(result, 0, ct_phantom.labels))


def test_refit_drops_wall_thickness_warning(meshed_frame, fine_phantom):
    frame = replace(meshed_frame, warnings=(QualityWarning(WarningCode.WALL_THICKNESS_NOT_MEASURED, "No wall."),))
    assert not refit_to_labels(build_result(frame, fine_phantom.grid), 0, frame.labels).warnings


def test_refit_keeps_pose(fine_phantom):
    pose = np.array([[-1, 0, 0], [0, 0, 1], [0, -1, 0]])
    # Without the trunk, the labels alone do not show that they are mirrored.
    labels = np.where(fine_phantom.labels == TRUNK.label, 0, fine_phantom.labels)
    frame = Frame(0, labels, state=WholeHeartFitState(pose=pose))
    result = build_result(frame, fine_phantom.grid.transform(pose.T), MAIN_STRUCTURES)
    heart = refit_to_labels(result, 0, labels).frames[0].heart
    assert_valid_mesh(heart)
    assert compute_max_landmark_distance_mm(heart.transform(pose), fit_frame(labels, fine_phantom.grid).heart) < 1


def test_fit_mesh_to_result_records_mesh_model(ct_phantom):
    result = fit_mesh_to_result(build_result(Frame(0, ct_phantom.labels), ct_phantom.grid))
    assert_valid_mesh(result.frames[0].heart)
    assert result.primary_model.name == "whole-heart-mesh"


def test_fit_mesh_to_result_skips_short_axis_structures(ct_phantom):
    labels = np.where(np.isin(ct_phantom.labels, [LV.label, RV.label, LV_WALL.label]), ct_phantom.labels, 0)
    result = fit_mesh_to_result(build_result(Frame(0, labels), ct_phantom.grid))
    assert result.frames[0].heart is None
    assert not result.models


def test_refit_requires_and_records_own_mesh_model(meshed_frame, fine_phantom, tmp_path):
    arrays = dict(load_shipped_mesh_model().arrays)
    (tmp_path / "own").mkdir()
    write_model(
        MESH_MODEL_KIND, tmp_path / "own", {**arrays, "mean": 1.01 * arrays["mean"]}, {"name": "own", "licence": "CC0"}
    )
    identity = load_mesh_model(tmp_path / "own").identity
    result = build_result(meshed_frame, fine_phantom.grid)
    format_1_identity = replace(identity, sha256="")
    for own_result in (
        result.with_model(ModelRole.MESH, identity),
        result.with_model(ModelRole.MESH, format_1_identity),
        replace(result, method=WholeHeartMethod.MESH).with_model(ModelRole.PRIMARY, identity),
    ):
        with pytest.raises(ModelError, match=r"'own'.*`mesh_model`"):
            refit_to_labels(own_result, 0, meshed_frame.labels)
    refitted = refit_to_labels(
        result.with_model(ModelRole.MESH, format_1_identity), 0, meshed_frame.labels, mesh_model=tmp_path / "own"
    )
    assert refitted.models[ModelRole.MESH] == identity


@pytest.mark.parametrize("is_edited_on_disk", [False, True])
def test_edit_measures_only_painted_structures(ct_phantom, tmp_path, is_edited_on_disk):
    reasons = dict.fromkeys((LV.label, RV.label), UnmeasuredReason.POOR_ATLAS_MATCH)
    reasons |= dict.fromkeys((SVC.label, VEINS.label), UnmeasuredReason.EXTENT_FROM_PRIOR)
    result = build_result(Frame(0, ct_phantom.labels, unmeasured=reasons), ct_phantom.grid)
    labels = ct_phantom.labels.copy()
    for old_label, new_label in ((LV.label, LV_WALL.label), (VEINS.label, 0), (0, SVC.label)):
        labels.flat[np.flatnonzero(labels == old_label)[:20]] = new_label
    if is_edited_on_disk:
        save(result, tmp_path / "result")
        write_segmentation(tmp_path / "result" / "labels.seg.nrrd", labels, result.grid, result.structures)
        edited = load(tmp_path / "result")
    else:
        edited = with_labels(result, 0, labels)
    assert edited.frames[0].unmeasured.keys() == {RV.label, VEINS.label}

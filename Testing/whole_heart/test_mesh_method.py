import numpy as np
import pytest

from heartfit.api.segmentation import segment_whole_heart
from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.errors import InvalidOptionError, NoHeartError
from heartfit.geometry.heart_mesh import MESH_STRUCTURES
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.io.images import read_labels, read_scan
from heartfit.options import WholeHeartMethod
from heartfit.result.metadata import ModelRole
from heartfit.structures import AORTA, APPENDAGE, LA, LV, TRUNK
from heartfit.training.whole_heart.datasets import read_hvsmr_shape
from heartfit.training.whole_heart.evaluation import score_labels
from heartfit.whole_heart.mesh.untangling import find_self_intersections
from Testing.helpers import compute_dice, get_warning_codes
from Testing.whole_heart.helpers import MAIN_LABELS, compute_mean_dice, flip_first_axis, generate_image_without_heart


@pytest.fixture(scope="module")
def result(ct_phantom):
    return segment_voxels(ct_phantom.voxels, ct_phantom.grid)


def segment_voxels(voxels, grid, method="mesh", **options):
    return segment_whole_heart(Scan(voxels[None].astype(np.float32), grid, oriented=True), method=method, **options)


def test_mesh_method_labels_synthetic_ct(ct_phantom, result):
    labels = result.frames[0].labels
    assert compute_mean_dice(labels, ct_phantom.labels) > 0.905
    assert min(compute_dice(labels, ct_phantom.labels, label) for label in MAIN_LABELS) > 0.82
    assert get_warning_codes(result) == {WarningCode.CT_NOT_VALIDATED}
    assert result.method is WholeHeartMethod.MESH
    assert {role: model.name for role, model in result.models.items()} == {ModelRole.PRIMARY: "whole-heart-mesh"}


def test_mesh_method_labels_surfaces_and_mesh_agree(result):
    (frame,) = result.frames
    assert not len(find_self_intersections(frame.heart.mesh, frame.heart.face_labels))
    main_labels = np.where(np.isin(frame.labels, MAIN_LABELS), frame.labels, 0)
    mesh_labels = frame.heart.labels_on(result.grid)
    # The label of the ascending aorta continues beyond the mesh, to the arch.
    is_tubular_aorta = (main_labels == AORTA.label) & (mesh_labels == 0)
    assert np.array_equal(mesh_labels, np.where(is_tubular_aorta, 0, main_labels))
    assert set(np.flatnonzero(frame.voxel_counts)) == {structure.label for structure in result.structures}
    assert all(surface.is_closed() for surface in frame.surfaces.values())
    for structure in MESH_STRUCTURES:
        expected_ml = frame.voxel_counts[structure.label] * result.grid.voxel_volume_ml
        assert frame.surfaces[structure.key].compute_volume() / 1000 == pytest.approx(expected_ml, rel=0.02)


def test_mesh_method_withholds_template_appendage(result):
    assert result.frames[0].unmeasured[APPENDAGE.label] is UnmeasuredReason.EXTENT_FROM_PRIOR


def test_mesh_method_ignores_storage_order(ct_phantom, result):
    grid = flip_first_axis(ct_phantom.grid.transpose((2, 0, 1)))
    labels = segment_voxels(ct_phantom.voxels.transpose(2, 0, 1)[::-1], grid).frames[0].labels
    assert np.array_equal(labels[::-1].transpose(1, 2, 0), result.frames[0].labels)


def test_mesh_method_withholds_labels_and_volume_in_padding(ct_phantom):
    cut_index = int(np.median(np.nonzero(ct_phantom.labels == TRUNK.label)[0]))
    voxels = ct_phantom.voxels.copy()
    voxels[cut_index:] = -3024
    (frame,) = segment_voxels(voxels, ct_phantom.grid).frames
    assert not frame.labels[cut_index:].any()
    assert frame.unmeasured[TRUNK.label] is UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
    assert LV.label not in frame.unmeasured


@pytest.mark.parametrize("kind", ["smooth_noise", "ball"])
def test_mesh_method_rejects_image_without_heart(kind):
    with pytest.raises(NoHeartError):
        segment_voxels(*generate_image_without_heart(kind))


@pytest.mark.parametrize(
    "options",
    [
        {"shape_prior": "sparse"},
        {"detector": "simulated-search"},
        {"shape_prior": "sparse", "detector": "simulated-search"},
    ],
)
def test_mesh_method_uses_selected_prior_and_detector(ct_phantom, result, options):
    labels = segment_voxels(ct_phantom.voxels, ct_phantom.grid, **options).frames[0].labels
    assert compute_mean_dice(labels, ct_phantom.labels) > 0.89
    assert not np.array_equal(labels, result.frames[0].labels)


@pytest.mark.parametrize(
    ("method", "parameter", "value"), [("mesh", "shape_prior", "unknown"), (None, "detector", "boosted")]
)
def test_mesh_method_rejects_invalid_option(ct_phantom, method, parameter, value):
    with pytest.raises(InvalidOptionError) as error:
        segment_voxels(ct_phantom.voxels, ct_phantom.grid, method=method, **{parameter: value})
    assert error.value.parameter == parameter


@pytest.mark.slow
def test_mesh_method_labels_held_out_left_atrium_without_warning(data):
    # la_005 is a validation scan: neither the atlas nor the mesh model was trained on it.
    result = segment_whole_heart(data / "decathlon" / "la_005_image.nii.gz", method="mesh")
    reference = Volume(*read_labels(data / "decathlon" / "la_005_label.nii.gz", {1: LA.label}))
    prediction = Volume(result.frames[0].labels, result.grid)
    assert score_labels(prediction, reference, is_hvsmr=False, with_surface_errors=False)["la"]["dice"] > 0.86
    assert WarningCode.POOR_ATLAS_MATCH not in get_warning_codes(result)


@pytest.mark.slow
def test_mesh_method_fits_all_structures_of_real_heart(data):
    # The mesh model was not trained on pat7, but the atlas that initializes and scores it was. So this checks only the
    # boundaries: the similarity and its warning say nothing about a new scan.
    scan = read_scan(data / "hvsmr" / "pat7_image.nii.gz")
    reference = read_hvsmr_shape(data, 7)
    prediction = Volume(segment_voxels(scan.voxels[0], scan.grid).frames[0].labels, reference.grid)
    scores = score_labels(prediction, reference, is_hvsmr=True, with_surface_errors=False)
    assert np.mean([score["dice"] for score in scores.values()]) > 0.89

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.api.segmentation import segment_whole_heart
from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.errors import InputError, InvalidOptionError, ModelError, NoHeartError
from heartfit.geometry.grid import Grid, build_aligned_grid, crop_grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.io.datasets.labeled_cases import find_labeled_cases
from heartfit.io.images import read_labels, read_scan, to_sitk
from heartfit.options import CaseSelection, Pipeline, WholeHeartMethod
from heartfit.result.metadata import ModelRole
from heartfit.structures import APPENDAGE, LA, LV, LV_WALL, RA, RV, TRUNK, VEINS
from heartfit.training.whole_heart.evaluation import score_labels
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.helpers import compute_dice, get_values, get_warning_codes
from Testing.whole_heart.helpers import MAIN_LABELS, compute_mean_dice, generate_image_without_heart

RESEARCH_MODULES = {
    "heartfit.whole_heart.localization.marginal_space",
    "heartfit.whole_heart.localization.control_points",
    "heartfit.whole_heart.localization.detectors",
    "heartfit.whole_heart.mesh.priors.sparse",
    "heartfit.whole_heart.mesh.detectors.simulated_search",
}


@pytest.fixture(scope="module")
def result(ct_phantom):
    return segment_voxels(ct_phantom.voxels, ct_phantom.grid)


def segment_voxels(voxels, grid, **options):
    return segment_whole_heart(to_sitk(voxels, grid), **options)


def add_accessory_vein(phantom):
    """Return the voxels with a right posterior pulmonary vein that the atlas lacks, and the vein's mask."""
    points = np.moveaxis(compute_voxel_positions_3xn(phantom.grid), 0, -1)
    offsets = points - points[phantom.labels == LA.label].mean(axis=0)
    direction = np.array([-0.8, 0.6, 0])
    axial_mm = offsets @ direction
    radial_mm = np.linalg.norm(offsets - axial_mm[..., None] * direction, axis=-1)
    vein_mask = (radial_mm < 7) & (axial_mm > 0) & (axial_mm < 55) & (phantom.labels == 0)
    blood_hu = np.median(phantom.voxels[phantom.labels == LA.label])
    return phantom.voxels + apply_gaussian_filter(vein_mask, 0.5) * (blood_hu - phantom.voxels), vein_mask


def test_pipeline_labels_and_measures_ct_with_anatomy_outside_atlas(ct_phantom):
    voxels, vein_mask = add_accessory_vein(ct_phantom)
    result = segment_voxels(voxels, ct_phantom.grid)
    labels = result.frames[0].labels
    assert compute_mean_dice(labels, ct_phantom.labels) > 0.91
    # The phantom is a warped atlas, so only the vein depends on the network: 0.47 with it, and 0.09 without.
    assert np.isin(labels[vein_mask], [LA.label, VEINS.label]).mean() > 0.35
    assert get_warning_codes(result) == {WarningCode.CT_NOT_VALIDATED}
    measured_labels = {
        structure.label for structure in result.structures if f"{structure.key}_volume" in get_values(result)
    }
    assert measured_labels == {*MAIN_LABELS, APPENDAGE.label}


def test_pipeline_records_method_and_models(result):
    assert result.pipeline is Pipeline.WHOLE_HEART
    assert result.method is WholeHeartMethod.NETWORK
    model_names = {role: model.name for role, model in result.models.items()}
    assert model_names == {ModelRole.PRIMARY: "whole-heart-ct", ModelRole.MESH: "whole-heart-mesh"}


def test_pipeline_surfaces_are_closed_and_match_labels(result):
    (frame,) = result.frames
    assert len(frame.surfaces) == 13
    for structure in result.structures:
        expected_ml = np.sum(frame.labels == structure.label) * result.grid.voxel_volume_ml
        assert frame.surfaces[structure.key].is_closed()
        assert frame.surfaces[structure.key].compute_volume() / 1000 == pytest.approx(expected_ml, rel=0.05)


def test_pipeline_ignores_storage_order_origin_and_pixel_type(ct_phantom, result):
    image = sitk.DICOMOrient(to_sitk(ct_phantom.voxels.astype(np.int16), ct_phantom.grid), "AIR")
    image.SetOrigin(np.add(image.GetOrigin(), [100, -33.3, 7]).tolist())
    reordered = segment_whole_heart(image)
    labels = sitk.GetArrayFromImage(sitk.DICOMOrient(to_sitk(reordered.frames[0].labels, reordered.grid), "LPS"))
    assert compute_dice(labels > 0, result.frames[0].labels > 0) > 0.9999


@pytest.mark.slow
def test_pipeline_defaults_do_not_import_research_options():
    script = """
import sys
import heartfit
from heartfit.io.images import to_sitk
from heartfit.whole_heart.phantom import generate_heart_phantom

phantom = generate_heart_phantom(step_mm=3.0)
for method in (None, "mesh"):
    heartfit.segment_whole_heart(to_sitk(phantom.voxels, phantom.grid), method=method)
print(*sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    module_names = set(process.stdout.split())
    assert "heartfit.whole_heart.pipeline" in module_names
    assert not module_names & RESEARCH_MODULES


@pytest.mark.slow
def test_pipeline_labels_angiogram_with_saline_flushed_right_heart(ct_phantom):
    right_heart = apply_gaussian_filter(np.isin(ct_phantom.labels, (RV.label, RA.label, TRUNK.label)), 0.7)
    voxels = ct_phantom.voxels + np.maximum(ct_phantom.voxels - 40, 0) * (1.8 - 2.2 * right_heart)
    assert compute_mean_dice(segment_voxels(voxels, ct_phantom.grid).frames[0].labels, ct_phantom.labels) > 0.85


@pytest.mark.slow
def test_pipeline_labels_infant_in_oblique_mri():
    phantom = generate_heart_phantom("mri", seed=1, step_mm=1.0, scale=0.45)
    rotation = np.array([[0.8, 0.6, 0], [-0.48, 0.64, 0.6], [0.36, -0.48, 0.8]])
    center = phantom.grid.to_world(np.array(phantom.grid.shape) / 2)
    grid = Grid((130, 130, 130), center - 65 * 1.1 * rotation.sum(axis=0), 1.1 * rotation)
    points = compute_voxel_positions_3xn(grid)
    voxels = Volume(phantom.voxels, phantom.grid).interpolate_3xn(points)
    expected = Volume(phantom.labels, phantom.grid).sample_nearest_3xn(points)
    result = segment_voxels(voxels, grid, method="mupps", fusion="patch")
    assert result.method is WholeHeartMethod.MUPPS
    assert result.primary_model.name == "whole-heart-mri"
    assert compute_mean_dice(result.frames[0].labels, expected) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("parameter", ["point", "box"])
def test_pipeline_hint_selects_one_of_two_hearts(ct_phantom, parameter):
    voxels = np.concatenate([ct_phantom.voxels, ct_phantom.voxels])
    grid = replace(ct_phantom.grid, shape=voxels.shape)
    background = np.zeros_like(ct_phantom.labels)
    if parameter == "point":
        expected = np.concatenate([ct_phantom.labels, background])
        hint = grid.to_world(np.argwhere(expected == LV.label)).mean(axis=0)
    else:
        expected = np.concatenate([background, ct_phantom.labels])
        heart_points = grid.to_world(np.argwhere(np.isin(expected, MAIN_LABELS)))
        hint = [heart_points.max(axis=0), heart_points.min(axis=0)]
    assert compute_mean_dice(segment_voxels(voxels, grid, **{parameter: hint}).frames[0].labels, expected) > 0.88


@pytest.mark.slow
@pytest.mark.parametrize("is_padded", [False, True])
def test_pipeline_withholds_volume_cut_by_field_of_view(ct_phantom, is_padded):
    cut_index = int(np.median(np.nonzero(ct_phantom.labels == TRUNK.label)[0]))
    voxels = ct_phantom.voxels[:cut_index]
    if is_padded:
        voxels = np.concatenate([voxels, np.full_like(ct_phantom.voxels[cut_index:], -3024)])
    result = segment_voxels(voxels, replace(ct_phantom.grid, shape=voxels.shape))
    (frame,) = result.frames
    assert frame.unmeasured[TRUNK.label] is UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
    assert get_values(result).keys() & {"lv_volume", "trunk_volume"} == {"lv_volume"}
    assert any(warning.code is WarningCode.VOLUME_WITHHELD and TRUNK.name in warning.text for warning in frame.warnings)
    assert not frame.labels[cut_index + 1 :].any()


def test_pipeline_rejects_windowed_ct(ct_phantom):
    with pytest.raises(InputError, match="display window"):
        segment_voxels(ct_phantom.voxels.clip(-160, 240), ct_phantom.grid)


@pytest.mark.slow
def test_pipeline_ignores_negative_outliers_in_mri():
    phantom = generate_heart_phantom("mri", seed=1)
    voxels = phantom.voxels.copy()
    voxels[40:43, 40:43, 40:43] = -20 * voxels.max()
    assert compute_mean_dice(segment_voxels(voxels, phantom.grid).frames[0].labels, phantom.labels) > 0.85


@pytest.mark.parametrize("kind", ["noise", "smooth_noise", "ball", "air"])
def test_pipeline_rejects_image_without_heart(kind):
    with pytest.raises(NoHeartError):
        segment_voxels(*generate_image_without_heart(kind), method="saps")


@pytest.mark.parametrize(
    ("options", "parameter", "message"),
    [
        ({"point": (0, 0, 0)}, "point", "outside the image.*LPS"),
        ({"point": (1, 2)}, "point", "three finite"),
        ({"point": (np.nan, 0, 0)}, "point", "three finite"),
        ({"box": [(20, -150, 300), (21, -149, 301)]}, "box", "too small"),
        ({"box": [(0, 0, 0), (50, 50, 50)]}, "box", "outside the image"),
        ({"point": (0, 0, 0), "box": range(6)}, "box", "both"),
        ({"method": "maps"}, "method", "several atlases"),
        ({"method": "best"}, "method", "best"),
        ({"fusion": "staple"}, "fusion", "staple"),
        ({"fusion": "vote"}, "fusion", "mupps"),
        ({"localiser": "haar"}, "localiser", "`localiser='haar'`.*hough, msl"),
        ({"frame": 1}, "frame", "frame=1"),
        ({"cases": CaseSelection(only="a")}, "cases", "`model`"),
    ],
)
def test_pipeline_rejects_invalid_option(ct_phantom, options, parameter, message):
    with pytest.raises(InvalidOptionError, match=message) as error:
        segment_voxels(ct_phantom.voxels, ct_phantom.grid, **options)
    assert error.value.parameter == parameter


def test_pipeline_rejects_missing_model(ct_phantom, tmp_path):
    with pytest.raises(ModelError):
        segment_voxels(ct_phantom.voxels, ct_phantom.grid, model=tmp_path / "missing")


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_pipeline_rejects_spacing_in_wrong_unit(ct_phantom, factor):
    with pytest.raises(InputError, match="spacing to millimeters"):
        segment_voxels(ct_phantom.voxels, replace(ct_phantom.grid, steps=ct_phantom.grid.steps * factor))


def test_pipeline_interpolates_and_reports_missing_slices(ct_phantom):
    voxels = ct_phantom.voxels.copy()
    voxels[[40, 41]] = 0
    result = segment_whole_heart(Scan(voxels[None], ct_phantom.grid, oriented=True, missing_slices=(40, 41)))
    actual, expected = result.frames[0].labels[40:42], ct_phantom.labels[40:42]
    assert compute_dice(np.isin(actual, MAIN_LABELS), np.isin(expected, MAIN_LABELS)) > 0.88
    (warning,) = (warning for warning in result.scan_warnings if warning.code is WarningCode.MISSING_SLICES)
    assert "40, 41" in warning.text


@pytest.mark.slow
def test_pipeline_labels_every_frame_and_gives_ejection_fraction(ct_phantom, result):
    points = compute_voxel_positions_3xn(ct_phantom.grid)
    center = points[:, ct_phantom.labels == LV.label].mean(axis=1).reshape(3, 1, 1, 1)
    points += 0.3 * (points - center) * np.exp(-((points - center) ** 2).sum(axis=0) / 60**2)
    systole_voxels = Volume(ct_phantom.voxels, ct_phantom.grid).interpolate_3xn(points)
    systole_labels = Volume(ct_phantom.labels, ct_phantom.grid).sample_nearest_3xn(points)
    cine_result = segment_whole_heart(
        Scan(np.stack([systole_voxels, ct_phantom.voxels]), ct_phantom.grid, oriented=True)
    )
    assert [frame.index for frame in cine_result.phases] == [1, 0]
    assert np.array_equal(cine_result.frames[1].labels, result.frames[0].labels)
    expected = 100 * (1 - np.sum(systole_labels == LV.label) / np.sum(ct_phantom.labels == LV.label))
    assert get_values(cine_result)["lv_ejection_fraction"] == pytest.approx(expected, abs=5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["QIN-LSC-0055", "QIN-LSC-0009"])
def test_pipeline_withholds_chamber_volumes_of_real_ct_without_contrast(data, name):
    result = segment_whole_heart(data / "ct" / f"{name}.nii.gz")
    reasons = {result.frames[0].unmeasured[structure.label] for structure in (LV, RV, LA, RA, LV_WALL, TRUNK)}
    assert reasons == {UnmeasuredReason.NO_CONTRAST}
    assert not {"lv_volume", "lv_mass"} & get_values(result).keys()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fraction"), [("ct/Pancreas-CT-CB_001", 0.6), ("decathlon/la_003_image", 0.33)])
def test_pipeline_rejects_real_abdomen(data, name, fraction):
    scan = read_scan(data / f"{name}.nii.gz")
    grid = build_aligned_grid(scan.grid, 2.0)
    grid = crop_grid(grid, (slice(0, grid.shape[0]), slice(0, grid.shape[1]), slice(0, int(fraction * grid.shape[2]))))
    with pytest.raises(NoHeartError):
        segment_voxels(Volume(scan.voxels[0], scan.grid).resample(grid).values, grid)


@pytest.mark.slow
def test_pipeline_withholds_atlas_volumes_of_real_malformed_heart(data):
    result = segment_whole_heart(data / "hvsmr" / "pat20_image.nii.gz", method="mupps")
    assert WarningCode.POOR_ATLAS_MATCH in get_warning_codes(result)
    assert not get_values(result)


@pytest.mark.slow
def test_pipeline_labels_held_out_left_atrium(data):
    result = segment_whole_heart(data / "decathlon" / "la_005_image.nii.gz")
    reference = Volume(*read_labels(data / "decathlon" / "la_005_label.nii.gz", {1: LA.label}))
    prediction = Volume(result.frames[0].labels, result.grid)
    assert score_labels(prediction, reference, is_hvsmr=False, with_surface_errors=False)["la"]["dice"] > 0.89
    assert WarningCode.POOR_ATLAS_MATCH not in get_warning_codes(result)


@pytest.mark.slow
def test_pipeline_labels_held_out_heart_with_pool_selected_by_diagnosis(data):
    # pat7's category is "moderate", so it is not in the pool.
    (case,) = find_labeled_cases(data / "hvsmr", CaseSelection(only="^pat7$"))
    result = segment_whole_heart(case.image_path, model=data / "hvsmr", cases=CaseSelection(where=("category=mild",)))
    assert result.method is WholeHeartMethod.MAPS
    assert result.primary_model.name == "pool of 4 cases"
    assert WarningCode.MODEL_NOTE in get_warning_codes(result)
    assert np.isfinite(result.frames[0].state.match.appearance_residual)
    prediction = Volume(result.frames[0].labels, result.grid)
    reference = Volume(*read_labels(case.labels_path, case.mapping))
    scores = score_labels(prediction, reference, is_hvsmr=True, with_surface_errors=False)
    assert np.mean([score["dice"] for score in scores.values()]) > 0.88

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import heartfit
from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import crop_grid
from heartfit.geometry.reorientation import reorient_array
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement.cross_sections import compute_cross_sections, measure_cross_sections
from heartfit.measurement.notes import build_notes
from heartfit.options import Pipeline, WholeHeartMethod
from heartfit.result.adjustments import Site
from heartfit.result.fit_state import WholeHeartFitState
from heartfit.result.frame import Frame
from heartfit.structures import AORTA, APPENDAGE, ARCH, LA, LV, RV, TRUNK, VEINS
from Testing.measurement.vessel_phantom import VesselPhantom

OBLIQUE_ROTATION = Rotation.from_euler("xyz", (20, -25, 15), degrees=True).as_matrix()
UPRIGHT = VesselPhantom()
OBLIQUE = VesselPhantom((3, 1.5, 1.5), OBLIQUE_ROTATION)
ROOT_SITES = {Site.AORTA_SINUS, Site.AORTA_JUNCTION, Site.AORTIC_ANNULUS}


def measure_values(result):
    return {measurement.key: measurement.value for measurement in measure_cross_sections(result)}


def replace_labels(result, labels, grid=None):
    return replace(result, frames=(Frame(0, labels),), grid=grid or result.grid)


def replace_reasons(result, reasons, **changes):
    unmeasured = {structure.label: reason for structure, reason in reasons.items()}
    return replace(result, frames=(replace(result.frames[0], unmeasured=unmeasured),), **changes)


def crop_above(result, height_mm):
    """Return the result as a scan that ends at that height would give it."""
    slice_count = int(result.grid.to_index(np.array([0, 0, height_mm]))[0]) + 1
    box = (slice(0, slice_count), *(slice(0, size) for size in result.grid.shape[1:]))
    cropped = replace_labels(result, result.frames[0].labels[box], crop_grid(result.grid, box))
    return replace_reasons(cropped, dict.fromkeys((AORTA, ARCH), UnmeasuredReason.CUT_BY_FIELD_OF_VIEW))


def compute_positions(result):
    return result.grid.to_world(np.moveaxis(np.indices(result.grid.shape), 0, -1))


def build_circle(radius_mm, point_count=12):
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    return radius_mm * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(point_count)]) @ OBLIQUE_ROTATION


@pytest.mark.parametrize(
    "phantom", [UPRIGHT, OBLIQUE, VesselPhantom((0.6, 0.6, 0.6), scale=0.4)], ids=["upright", "oblique", "infant"]
)
def test_measure_cross_sections_matches_phantom(phantom):
    values = measure_values(phantom.result)
    for key, expected in phantom.expected_values.items():
        if "annulus" in key:
            assert values[key] == pytest.approx(expected, rel=0.05), key
        elif key.endswith("area"):
            actual_mm, expected_mm = 2 * np.sqrt(np.array([values[key], expected]) / np.pi)
            assert actual_mm == pytest.approx(expected_mm, abs=phantom.scale), key
        else:
            tolerance_mm = 4 if key == "aorta_max_position" else 1
            assert values[key] == pytest.approx(expected, abs=tolerance_mm * phantom.scale), key


def test_largest_diameter_is_found_in_descending_aorta():
    result = VesselPhantom(
        (3, 1.5, 1.5), aneurysm_diameter_mm=36.5, aneurysm_position_mm=195, sinus_diameter_mm=31
    ).result
    values = measure_values(result)
    assert values["aorta_max_diameter"] == pytest.approx(36.5, abs=1)
    assert values["aorta_max_position"] == pytest.approx(195, abs=6)
    assert any("in the arch or descending aorta" in note for note in build_notes(result))


def test_largest_diameter_is_withheld_if_field_of_view_cuts_aneurysm():
    sections = compute_cross_sections(VesselPhantom((3, 1.5, 1.5), aneurysm_position_mm=195).result)
    assert sections.withheld[Site.AORTA_MAX] is UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
    assert Site.AORTA_ASCENDING in sections.measured


def test_largest_diameter_includes_saccular_aneurysm():
    result = VesselPhantom(aneurysm_diameter_mm=0).result
    labels = result.frames[0].labels.copy()
    labels[(np.linalg.norm(compute_positions(result) - (16, 84, 10), axis=-1) < 13) & (labels == 0)] = ARCH.label
    assert measure_values(replace_labels(result, labels))["aorta_max_diameter"] == pytest.approx(41, abs=1)


def test_values_do_not_depend_on_storage_order():
    result = OBLIQUE.result
    labels, grid = reorient_array(result.frames[0].labels, result.grid, np.array([[0, -1, 0], [1, 0, 0], [0, 0, -1]]))
    assert measure_values(replace_labels(result, labels, grid)) == pytest.approx(measure_values(result), abs=0.02)


def test_fine_scan_is_subsampled_alike_in_any_storage_order():
    result = VesselPhantom((1.5, 0.35, 1.5)).result
    labels, grid = reorient_array(result.frames[0].labels, result.grid, -result.grid.steps)
    values = measure_values(result)
    assert values["aorta_max_diameter"] == pytest.approx(50, abs=1)
    assert measure_values(replace_labels(result, labels, grid)) == pytest.approx(values, abs=0.02)


def test_levels_and_veins_follow_the_pose():
    result = UPRIGHT.result
    rotation = Rotation.from_euler("yz", (180, 90), degrees=True).as_matrix()
    frame = replace(result.frames[0], state=WholeHeartFitState(pose=rotation.T))
    rotated = replace(result, frames=(frame,), grid=result.grid.transform(rotation))
    assert measure_values(rotated) == pytest.approx(measure_values(result), rel=0.02)


def test_scan_that_ends_below_arch_keeps_visible_levels():
    result = crop_above(UPRIGHT.result, 68)
    values = measure_values(result)
    for key in ("aorta_sinus_diameter", "aorta_junction_diameter", "aorta_descending_diameter"):
        assert values[key] == pytest.approx(UPRIGHT.expected_values[key], abs=1)
    assert any("may be wider beyond" in note for note in build_notes(crop_above(UPRIGHT.result, 60)))
    normal_result = crop_above(VesselPhantom(aneurysm_diameter_mm=0).result, 64)
    normal_values = measure_values(normal_result)
    assert normal_values["aorta_ascending_diameter"] == pytest.approx(31, abs=1)
    assert normal_values["aorta_diameter"] == pytest.approx(31, abs=1)
    assert any("typical height" in note for note in build_notes(normal_result))


@pytest.mark.parametrize(
    ("height_mm", "withheld_sites"),
    [
        (40, {Site.AORTA_ASCENDING}),
        (18, {Site.AORTA_ASCENDING, Site.AORTA_JUNCTION}),
        (7, {Site.AORTA_ASCENDING, Site.AORTA_JUNCTION, Site.AORTA_SINUS}),
    ],
)
def test_levels_beyond_field_of_view_are_withheld(height_mm, withheld_sites):
    sections = compute_cross_sections(crop_above(UPRIGHT.result, height_mm))
    levels = {Site.AORTA_SINUS, Site.AORTA_JUNCTION, Site.AORTA_ASCENDING, Site.AORTA_DESCENDING}
    assert {site: reason for site, reason in sections.withheld.items() if site in levels} == dict.fromkeys(
        withheld_sites, UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
    )


def test_orifice_cut_by_field_of_view_is_withheld():
    sections = compute_cross_sections(crop_above(UPRIGHT.result, 8))
    assert sections.withheld[Site.LEFT_SUPERIOR_VEIN] is UnmeasuredReason.CUT_BY_FIELD_OF_VIEW
    assert Site.LEFT_INFERIOR_VEIN in sections.measured


def test_short_ascending_label_does_not_lower_middle_level():
    result = UPRIGHT.result
    labels = result.frames[0].labels.copy()
    labels[(labels == AORTA.label) & (compute_positions(result)[..., 2] > 32)] = ARCH.label
    expected = UPRIGHT.expected_values["aorta_ascending_diameter"]
    assert measure_values(replace_labels(result, labels))["aorta_ascending_diameter"] == pytest.approx(expected, abs=1)


def test_root_without_waist_has_no_junction():
    sections = compute_cross_sections(VesselPhantom((3, 1.5, 1.5), sinus_diameter_mm=27).result)
    assert sections.withheld == {Site.AORTA_JUNCTION: UnmeasuredReason.EFFACED_JUNCTION}


def test_aorta_without_lv_has_only_its_largest_diameter():
    labels = UPRIGHT.result.frames[0].labels
    result = replace_labels(UPRIGHT.result, np.where(labels == LV.label, 0, labels).astype(np.uint8))
    values = measure_values(result)
    assert values["aorta_max_diameter"] == pytest.approx(50, abs=1)
    assert not {"aorta_max_position", "aorta_ascending_diameter", "aortic_annulus_area"} & set(values)


def test_aorta_that_leaves_rv_has_its_levels():
    labels = UPRIGHT.result.frames[0].labels.copy()
    labels[(labels == LV.label) & (compute_positions(UPRIGHT.result)[..., 1] < 20)] = RV.label
    assert measure_values(replace_labels(UPRIGHT.result, labels)) == pytest.approx(measure_values(UPRIGHT.result))


def test_ventricle_beside_aorta_is_not_its_valve():
    labels = UPRIGHT.result.frames[0].labels.copy()
    x, y, z = np.moveaxis(compute_positions(UPRIGHT.result), -1, 0)
    labels[(labels == LV.label) & (y < 20)] = 0
    labels[(labels == 0) & (x > 10) & (np.abs(y) < 8) & (z > 15) & (z < 35)] = RV.label
    sections = compute_cross_sections(replace_labels(UPRIGHT.result, labels))
    assert sections.withheld[Site.AORTA_SINUS] is UnmeasuredReason.NO_AORTIC_VALVE


def test_centerline_is_stable_in_giant_aneurysm():
    phantom = VesselPhantom((3, 1.5, 1.5), aneurysm_diameter_mm=74, aneurysm_position_mm=75)
    assert measure_values(phantom.result)["aorta_max_diameter"] == pytest.approx(74, abs=1)


def test_values_follow_painting():
    result = UPRIGHT.result
    labels = result.frames[0].labels.copy()
    x, y, z = np.moveaxis(compute_positions(result), -1, 0)
    labels[(np.hypot(x, y - 84) < 15) & (np.abs(z) < 15) & (labels == 0)] = ARCH.label
    assert measure_values(result.with_labels(0, labels))["aorta_descending_diameter"] == pytest.approx(30, abs=1)


def test_single_ostium_is_not_named_superior_or_inferior():
    result = UPRIGHT.result
    labels = result.frames[0].labels.copy()
    x, _, z = np.moveaxis(compute_positions(result), -1, 0)
    labels[(labels == VEINS.label) & (x > 0) & (z < -1)] = 0
    values = measure_values(replace_labels(result, labels))
    assert values["left_vein_ostium_diameter"] == pytest.approx(18, abs=1)
    assert "left_superior_vein_ostium_diameter" not in values


def test_ostia_that_touch_are_split_and_smallest_is_accessory():
    grid = UPRIGHT.result.grid
    x, y, z = np.moveaxis(compute_positions(UPRIGHT.result), -1, 0)
    labels = np.where((np.abs(x) < 15) & (np.abs(y) < 25) & (np.abs(z) < 50), LA.label, 0).astype(np.uint8)
    for height_mm, radius_mm in ((30, 5), (10, 10), (-7, 7.5)):
        labels[(x > 15) & (x < 30) & (np.hypot(y, z - height_mm) < radius_mm)] = VEINS.label
        labels[(x > 15) & (x < 20) & (labels == VEINS.label)] = LA.label
    values = measure_values(replace_labels(UPRIGHT.result, labels, grid))
    diameters_mm = [values[f"left_{name}_vein_ostium_diameter"] for name in ("accessory", "superior", "inferior")]
    assert diameters_mm == pytest.approx([10, 20, 15], abs=1.5)


def test_ostium_that_is_not_flat_is_withheld():
    result = UPRIGHT.result
    labels = result.frames[0].labels.copy()
    x, y, z = np.moveaxis(compute_positions(result), -1, 0)
    labels[(np.hypot(x, y - 45) < 6) & (z > -5) & (labels == LA.label)] = APPENDAGE.label
    withheld = compute_cross_sections(replace_labels(result, labels)).withheld
    assert withheld == {Site.LAA_OSTIUM: UnmeasuredReason.IRREGULAR_OUTLINE}


def test_root_without_contrast_is_withheld_and_not_the_largest():
    result = VesselPhantom((3, 1.5, 1.5), sinus_diameter_mm=40, aneurysm_diameter_mm=0).result
    result = replace_reasons(result, {LV: UnmeasuredReason.NO_CONTRAST})
    withheld = compute_cross_sections(result).withheld
    assert withheld == dict.fromkeys({*ROOT_SITES, Site.MITRAL_ANNULUS}, UnmeasuredReason.NO_CONTRAST)
    assert measure_values(result)["aorta_max_diameter"] == pytest.approx(31, abs=1)


def test_reason_for_extent_does_not_hide_poor_match():
    reasons = dict.fromkeys((LV, LA, TRUNK), UnmeasuredReason.POOR_ATLAS_MATCH)
    reasons |= {AORTA: UnmeasuredReason.CUT_BY_FIELD_OF_VIEW, ARCH: UnmeasuredReason.EXTENT_FROM_PRIOR}
    assert not measure_values(replace_reasons(UPRIGHT.result, reasons))


@pytest.mark.parametrize("reason", [UnmeasuredReason.NO_CONTRAST, UnmeasuredReason.UNCERTAIN_LABELS])
def test_descending_aorta_shares_reason_of_ascending(reason):
    result = replace_reasons(UPRIGHT.result, {AORTA: reason, ARCH: UnmeasuredReason.EXTENT_FROM_PRIOR})
    assert not [key for key in measure_values(result) if key.startswith("aort")]


@pytest.mark.parametrize(("method", "has_ostia"), [(WholeHeartMethod.NETWORK, True), (WholeHeartMethod.MESH, False)])
def test_ostia_from_a_template_are_withheld(method, has_ostia):
    reasons = dict.fromkeys((VEINS, APPENDAGE), UnmeasuredReason.EXTENT_FROM_PRIOR)
    result = replace_reasons(UPRIGHT.result, reasons, pipeline=Pipeline.WHOLE_HEART, method=method)
    assert any("ostium" in key for key in measure_values(result)) is has_ostia


def test_thick_slices_keep_diameters_only():
    assert all("aorta_" in key or "trunk" in key for key in measure_values(VesselPhantom((5, 1.5, 1.5)).result))
    assert set(measure_values(VesselPhantom((6, 1.5, 1.5)).result)) == {"aorta_diameter", "trunk_diameter"}


def test_empty_labels_have_no_values():
    assert not measure_values(replace_labels(UPRIGHT.result, np.zeros(UPRIGHT.result.grid.shape, np.uint8)))


def test_adjusted_curve_is_measured_marked_and_stored(tmp_path):
    accepted = heartfit.accept(OBLIQUE.result, "AB")
    adjusted = heartfit.with_cross_section(accepted, "aortic_annulus", build_circle(13))
    assert adjusted.status == "corrected"
    heartfit.save(adjusted, tmp_path / "result")
    for result in (adjusted, deserialize(serialize(adjusted)), heartfit.load(tmp_path / "result")):
        measurements = {measurement.key: measurement for measurement in heartfit.measure(result)}
        assert measurements["aortic_annulus_area"].value == pytest.approx(np.pi * 13**2, rel=0.002)
        assert measurements["aortic_annulus_perimeter"].value == pytest.approx(np.pi * 26, rel=0.002)
        assert measurements["aortic_annulus_area"].name == "Aortic annulus area (adjusted)"
        assert measurements["mitral_annulus_area"].name == "Mitral annulus area"
    restored = heartfit.with_cross_section(adjusted, "aortic_annulus", None)
    assert measure_values(restored) == measure_values(OBLIQUE.result)


def test_adjustment_gives_value_to_withheld_site():
    result = replace_reasons(UPRIGHT.result, {LV: UnmeasuredReason.NO_CONTRAST})
    adjusted = heartfit.with_cross_section(result, "aorta_sinus", [[-16, 0, 10], [17, 0, 10]])
    assert measure_values(adjusted)["aorta_sinus_diameter"] == 33
    assert abs(compute_cross_sections(adjusted).measured[Site.AORTA_SINUS].normal[2]) > 0.99


def test_largest_diameter_follows_adjusted_levels():
    result = VesselPhantom((3, 1.5, 1.5), sinus_diameter_mm=40, aneurysm_diameter_mm=35).result
    for length_mm, expected_mm in ((45, 45), (33, 35)):
        adjusted = heartfit.with_cross_section(result, "aorta_sinus", [[-length_mm / 2, 0, 10], [length_mm / 2, 0, 10]])
        assert measure_values(adjusted)["aorta_max_diameter"] == pytest.approx(expected_mm, abs=1)


@pytest.mark.parametrize(
    ("site", "points"),
    [
        ("arch", None),
        ("aorta_sinus", build_circle(10)),
        ("aorta_sinus", [[0, 0, 0], [0, 0, 0]]),
        ("aorta_sinus", [[0, 0, 0], [np.nan, 0, 9]]),
        ("aorta_sinus", "line"),
        ("trunk", [[0, 0, 0], [9, 0, 0]]),
        ("trunk", [[0, 0, 0], [5, 0, 0], [9, 0, 0]]),
    ],
)
def test_with_cross_section_rejects_invalid_input(site, points):
    with pytest.raises(heartfit.InvalidOptionError):
        heartfit.with_cross_section(UPRIGHT.result, site, points)

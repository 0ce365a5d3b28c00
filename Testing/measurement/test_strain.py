from dataclasses import replace

import numpy as np
import pytest

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.measurement.notes import build_notes
from heartfit.measurement.strain import DIAMETER_LEVEL
from heartfit.myocardium.phantom import HEART_AXES
from heartfit.myocardium.trabeculae import assign_trabeculae
from heartfit.report.curves import render_strain_curves
from heartfit.structures import LV, LV_WALL
from Testing import phantoms
from Testing.helpers import get_values
from Testing.myocardium.beating_phantom import GRID, Contraction

STRAIN_KEYS = ("lv_global_circumferential_strain", "lv_global_radial_strain")
DIAMETER_KEYS = ("lv_end_diastolic_diameter", "lv_end_systolic_diameter")
APEX_FIRST_GRID = Grid(GRID.shape, GRID.to_world(np.array([GRID.shape[0] - 1, 0, 0])), GRID.steps * [[-1], [1], [1]])


def build_beating_result(contractions, grid=GRID):
    result = phantoms.build_result()
    (frame,) = result.frames
    state = replace(frame.state, parameters=replace(frame.state.parameters, axes=HEART_AXES))
    frames = tuple(
        replace(frame, index=index, labels=contraction.generate_labels(grid), state=state, medial=None)
        for index, contraction in enumerate(contractions)
    )
    return replace(result, grid=grid, frames=frames, scan=None)


def select_values(result, keys):
    values = get_values(result)
    return [values.get(key) for key in keys]


@pytest.mark.parametrize("grid", [GRID, APEX_FIRST_GRID])
@pytest.mark.parametrize("systole", [Contraction(0.6, 10 / 88), Contraction(0.7, 20 / 88), Contraction(0.3, 0)])
def test_strain_and_diameters_match_phantom_whose_tissue_crosses_slices(systole, grid):
    result = build_beating_result([Contraction(), systole], grid)
    circumferential, radial = select_values(result, STRAIN_KEYS)
    expected_circumferential, expected_radial = systole.compute_strains()
    assert circumferential == pytest.approx(expected_circumferential, abs=0.7)
    assert radial == pytest.approx(expected_radial, abs=2)
    expected_mm = [2 * phase.compute_radii_mm(DIAMETER_LEVEL)[0] for phase in (Contraction(), systole)]
    assert select_values(result, DIAMETER_KEYS) == pytest.approx(expected_mm, abs=0.5)


def test_circumferential_strain_is_that_of_perimeter_when_cavity_flattens():
    frames = [phantoms.build_frame(index) for index in range(2)]
    labels = np.zeros_like(frames[1].labels)
    labels[..., 30:90] = frames[1].labels[..., ::2]
    result = phantoms.build_result(frames[0], replace(frames[1], labels=labels))
    # An ellipse with the half axes 1 and 0.5 has the perimeter 4.844. The area alone would give -29.3 %.
    assert get_values(result)[STRAIN_KEYS[0]] == pytest.approx(100 * (4.844 / (2 * np.pi) - 1), abs=0.5)


def test_strain_curves_start_at_end_diastole_and_appear_in_report():
    result = phantoms.build_cine_result()
    expected = [50 * (22 / 25 + 31 / 33) - 100, 0, 50 * (17 / 25 + 29 / 33) - 100]
    actual = [get_values(result, index)["lv_circumferential_strain"] for index in range(3)]
    assert actual == pytest.approx(expected, abs=0.3)
    assert [get_values(result, index)["lv_radial_strain"] for index in range(3)] == pytest.approx([12.5, 0, 50], abs=1)
    assert render_strain_curves(result).count("<polyline") == 2


def test_strain_and_diameters_are_withheld_with_function():
    result = phantoms.build_cine_result(cycle_defect=UnmeasuredReason.PARTIAL_CYCLE)
    assert select_values(result, (*STRAIN_KEYS, *DIAMETER_KEYS, "lv_radial_strain")) == [None] * 5
    assert not render_strain_curves(result)


def test_single_frame_has_no_strain_or_diameters():
    assert select_values(phantoms.build_result(), (*STRAIN_KEYS, *DIAMETER_KEYS)) == [None] * 4


@pytest.mark.parametrize(("erased_label", "expected_diameter_mm"), [(LV_WALL.label, 34), (LV.label, None)])
def test_strain_is_withheld_if_inner_slice_is_erased(erased_label, expected_diameter_mm):
    systole = phantoms.build_frame(1, 17, 12)
    systole.labels[4][systole.labels[4] == erased_label] = 0
    result = phantoms.build_result(phantoms.build_frame(), systole)
    assert select_values(result, STRAIN_KEYS) == [None, None]
    assert get_values(result).get(DIAMETER_KEYS[1]) == pytest.approx(expected_diameter_mm, abs=0.3)
    assert any("radial strain are not measured" in note for note in build_notes(result))


def test_strain_and_diameters_do_not_depend_on_papillary_convention():
    result = phantoms.build_cine_result()
    mask = np.zeros(result.grid.shape, bool)
    mask[1:-1, 45:55, 45:55] = True
    frames = tuple(
        replace(frame, labels=assign_trabeculae(frame.labels, mask), state=replace(frame.state, trabecular_mask=mask))
        for frame in result.frames
    )
    keys = (*STRAIN_KEYS, *DIAMETER_KEYS)
    assert select_values(replace(result, frames=frames), keys) == select_values(result, keys)

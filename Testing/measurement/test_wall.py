from dataclasses import replace

import numpy as np
import pytest

from heartfit.diagnostics import UnmeasuredReason
from heartfit.measurement.wall import SEGMENT_NAMES, compute_point_arrays, compute_segment_maps, compute_wall_geometry
from heartfit.result.corrections import Corrections
from heartfit.structures import LV, LV_WALL
from Testing import phantoms

SECTOR_DEGREES = {
    "anterior": 90,
    "anteroseptal": 30,
    "inferoseptal": -30,
    "inferior": -90,
    "inferolateral": -150,
    "anterolateral": 150,
}
# A point within each segment, as (angle in degrees, z in mm).
SEGMENT_POSITIONS = {
    **{f"basal {sector}": (degrees, 10) for sector, degrees in SECTOR_DEGREES.items()},
    **{f"mid {sector}": (degrees, 40) for sector, degrees in SECTOR_DEGREES.items()},
    "apical anterior": (90, 70),
    "apical septal": (0, 70),
    "apical inferior": (-90, 70),
    "apical lateral": (160, 70),
}


def test_compute_segment_maps_matches_tube():
    for segment_map, expected in zip(compute_segment_maps(phantoms.build_cine_result()), (8, 12, 50, 8), strict=True):
        assert segment_map.values == pytest.approx(np.full(16, expected), rel=0.005)


def test_compute_point_arrays_matches_tube():
    arrays = compute_point_arrays(phantoms.build_cine_result())[2]
    is_measured = arrays["segment"] > 0
    assert arrays["thickening"][is_measured] == pytest.approx(50)
    assert arrays["motion"][is_measured] == pytest.approx(8, rel=0.01)
    assert np.isnan(arrays["motion"][~is_measured]).all()


@pytest.mark.parametrize("segment_name", SEGMENT_POSITIONS)
def test_wall_geometry_locates_focal_thickening(segment_name):
    peak_degrees, peak_z = SEGMENT_POSITIONS[segment_name]

    def compute_thickness_mm(degrees, z):
        return 8 + 6 * np.exp(-(((degrees - peak_degrees) / 25) ** 2) - ((z - peak_z) / 15) ** 2)

    frame = phantoms.build_frame(wall=compute_thickness_mm)
    thickness_map = compute_segment_maps(phantoms.build_result(frame))[0]
    assert SEGMENT_NAMES[thickness_map.values.argmax()] == segment_name
    caliper = compute_wall_geometry(frame, phantoms.GRID).caliper
    assert caliper.slice_index == 1 + peak_z // 10
    direction = np.array([np.cos(np.radians(peak_degrees)), np.sin(np.radians(peak_degrees))])
    assert caliper.endpoints[:, :2] == pytest.approx(np.outer([25, 39], direction), abs=0.5)


def test_caliper_excludes_seam_and_rim():
    frame = phantoms.build_frame(wall=lambda degrees, z: np.where((np.abs(degrees - 60) < 7) | (z < -1), 11.0, 8.0))
    assert compute_wall_geometry(frame, phantoms.GRID).caliper.thickness_mm == 8


def test_base_chosen_in_one_frame_gives_thickness_in_all():
    result = phantoms.build_cine_result()
    unmeasured = dict.fromkeys((LV.label, LV_WALL.label), UnmeasuredReason.BASE_NOT_COVERED)
    result = replace(result, frames=tuple(replace(frame, unmeasured=unmeasured) for frame in result.frames))
    assert not compute_segment_maps(result)
    diastole = result.frame(1)
    state = replace(diastole.state, corrections=Corrections(bases={LV.label: 1}))
    maps = compute_segment_maps(result.with_frame(replace(diastole, state=state, unmeasured={})))
    assert [segment_map.quantity.key for segment_map in maps] == ["thickness", "thickness", "thickening", "motion"]

"""The smoothness of volume curves, and the dependence of EDV on slice position, for both conventions of the base.

    python benchmarks/short_axis_base.py DATA smoothness
    python benchmarks/short_axis_base.py DATA shifts [--hearts NAME...] [--shifts-mm MM...]

`smoothness` prints, for the five Sunnybrook cines, a frame's largest departure from the mean of its two neighbors in
the cycle, in % of EDV. `shifts` simulates cines from HVSMR's 3D MRIs, whose slices the networks were trained on.
Each heart is scaled to an adult's length, contracted analytically, and cut into 10 mm slices at several offsets.
"""

from pathlib import Path

import numpy as np
from common import create_parser
from scipy import ndimage

import heartfit
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.io.images import read_labels, read_scan
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium.base import apply_valve_planes
from heartfit.myocardium.stack_planes import estimate_stack_planes
from heartfit.myocardium.wall_fit import build_short_axis_directions
from heartfit.structures import LA, LV, RV

NORMAL_HEARTS = ("pat1", "pat2", "pat5", "pat6", "pat7")
LV_LENGTH_MM = 85.0
FRAME_COUNT = 20
# At end systole, as fractions of the LV's length and of its cavity's area.
LONGITUDINAL_SHORTENING = 0.15
AREA_CHANGE = 0.45
STACK_SHAPE = (13, 128, 128)
STACK_SPACING_MM = np.array([10.0, 1.5, 1.5])
FIRST_DEPTH_MM = -25.0
# The samples across a slice that is 8 mm thick.
SLAB_OFFSETS_MM = (-3, -1, 1, 3)


def compute_volume_curves_ml(scan):
    """Return (2, 2, frames) volumes from one fit: for whole slices and for planes, of the LV and the RV."""
    slices_result = heartfit.segment_myocardium(scan, base="slices")
    plane_result = apply_valve_planes(slices_result, estimate_stack_planes(slices_result.frames, scan.grid))
    return np.array(
        [
            [[get_volume_ml(result, frame, ventricle) for frame in result.frames] for ventricle in (LV, RV)]
            for result in (slices_result, plane_result)
        ]
    )


def print_smoothness(data_directory):
    print("Largest departure in % of EDV: LV and RV with slices, then with planes")
    rows = []
    for path in sorted(data_directory.glob("sunnybrook/cines/*.nii.gz")):
        volumes_ml = compute_volume_curves_ml(read_scan(path))
        departures_ml = volumes_ml - (np.roll(volumes_ml, 1, axis=-1) + np.roll(volumes_ml, -1, axis=-1)) / 2
        rows.append((100 * np.abs(departures_ml).max(axis=-1) / volumes_ml.max(axis=-1)).ravel())
        print(path.name, rows[-1].round(1), flush=True)
    print("mean", np.mean(rows, axis=0).round(1), "worst", np.max(rows, axis=0).round(1))


def simulate_cine(scan, labels, shift_mm):
    """Return a short-axis cine of a 3D scan whose `labels` have HVSMR's values. Frame 0 is the undeformed heart."""
    grid = scan.grid
    lv_points = grid.to_world(np.argwhere(labels == LV.label))
    is_valve = (labels == LV.label) & ndimage.binary_dilation(labels == LA.label, iterations=2)
    base = grid.to_world(np.argwhere(is_valve).mean(axis=0))
    distances_mm = np.linalg.norm(lv_points - base, axis=1)
    base_to_apex = lv_points[distances_mm > np.quantile(distances_mm, 0.99)].mean(axis=0) - base
    axes = build_short_axis_directions(base_to_apex, grid.to_world(np.argwhere(labels == RV.label).mean(axis=0)) - base)
    scale = np.linalg.norm(base_to_apex) / LV_LENGTH_MM
    counts, edges_mm = np.histogram((lv_points - base) @ axes[0] / scale, np.arange(-20, LV_LENGTH_MM + 20, 5))
    cavity_areas_mm2 = ndimage.gaussian_filter1d(1000 * counts * grid.voxel_volume_ml / scale**3 / 5, 1)

    corner_mm = np.array([FIRST_DEPTH_MM + shift_mm, -95, -80])
    pixels_mm = np.moveaxis(np.indices(STACK_SHAPE[1:]), 0, -1) * STACK_SPACING_MM[1:] + corner_mm[1:]
    disk_areas_mm2 = np.pi * (pixels_mm**2).sum(axis=-1)
    voxels = np.zeros((FRAME_COUNT, *STACK_SHAPE), np.float32)
    for frame_index, slice_index in np.ndindex(FRAME_COUNT, STACK_SHAPE[0]):
        contraction = np.sin(np.pi * frame_index / FRAME_COUNT) ** 2
        descent_mm = LONGITUDINAL_SHORTENING * LV_LENGTH_MM * contraction
        for offset_mm in SLAB_OFFSETS_MM:
            depth_mm = corner_mm[0] + slice_index * STACK_SPACING_MM[0] + offset_mm
            depth_mm -= np.interp(depth_mm, [-60, descent_mm, LV_LENGTH_MM], [0, descent_mm, 0])
            # The cavity shrinks uniformly, and the tissue around it keeps its area.
            cavity_area_mm2 = np.interp(depth_mm, edges_mm[:-1] + 2.5, cavity_areas_mm2)
            lost_area_mm2 = AREA_CHANGE * contraction * cavity_area_mm2
            stretch = np.sqrt(1 + lost_area_mm2 / np.maximum(disk_areas_mm2, cavity_area_mm2 - lost_area_mm2))
            points = base + scale * (depth_mm * axes[0] + (stretch[..., None] * pixels_mm) @ axes[1:])
            indices = np.moveaxis(grid.to_index(points), -1, 0)
            voxels[frame_index, slice_index] += ndimage.map_coordinates(scan.voxels[0], indices, order=1)
    return Scan(voxels, Grid(STACK_SHAPE, base + corner_mm @ axes, axes * STACK_SPACING_MM[:, None]), oriented=True)


def print_shift_ranges(data_directory, heart_names, shifts_mm):
    print("LV EDV in mL at each shift, and its range in % of the mean")
    for name in heart_names:
        scan = read_scan(data_directory / f"hvsmr/{name}_image.nii.gz")
        labels, _ = read_labels(data_directory / f"hvsmr/{name}_label.nii.gz")
        curves_ml = np.array([compute_volume_curves_ml(simulate_cine(scan, labels, shift)) for shift in shifts_mm])
        for convention, edvs_ml in zip(("slices", "plane"), curves_ml[:, :, 0].max(axis=-1).T, strict=True):
            print(name, convention, edvs_ml.round(1), f"{100 * np.ptp(edvs_ml) / edvs_ml.mean():.1f} %", flush=True)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("experiment", choices=["smoothness", "shifts"])
    parser.add_argument("--hearts", nargs="+", default=NORMAL_HEARTS, metavar="NAME")
    parser.add_argument("--shifts-mm", nargs="+", type=float, default=range(10), metavar="MM")
    arguments = parser.parse_args()
    if arguments.experiment == "smoothness":
        print_smoothness(arguments.data)
    else:
        print_shift_ranges(arguments.data, arguments.hearts, arguments.shifts_mm)


if __name__ == "__main__":
    main()

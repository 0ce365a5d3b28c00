"""Accuracy and cost of the long-axis views.

    python benchmarks/long_axis.py real DATA       # the bivme study, against its model-labeled points and meshes
    python benchmarks/long_axis.py simulated DATA  # studies cut from the Decathlon's four validation hearts
    python benchmarks/long_axis.py shifts DATA     # the range of their LV EDV when the slices are cut elsewhere
    python benchmarks/long_axis.py time DATA       # CPU seconds that bivme's long-axis cines add

The simulated hearts are model-labeled, and no network was trained on them. Their motion and shifts are known exactly.
"""

import csv
import shutil
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import create_parser, get_measurement, print_markdown_row, print_markdown_table
from scipy import ndimage

import heartfit
from heartfit.diagnostics import WarningCode
from heartfit.image.volume import Volume
from heartfit.measurement.long_axis import measure_long_axis_function
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium.long_axis.apex import find_apex
from heartfit.result.basal_fractions import compute_voxel_weights
from heartfit.result.long_axis import Valve, ViewType
from heartfit.structures import LA, LV, LV_WALL, RA, RV, RV_WALL
from heartfit.training.myocardium.long_axis.hearts import SourceHeart
from heartfit.training.myocardium.long_axis.simulation import END_SYSTOLIC_PHASE, BeatingHeart, ViewPlan
from heartfit.training.whole_heart.datasets import read_volume

VIEW_TYPE_BY_SERIES = {"Se6": ViewType.FOUR_CHAMBER, "Se7": ViewType.THREE_CHAMBER, "Se8": ViewType.TWO_CHAMBER}
RV_SERIES = ("Se9", "Se10")
MESH_VALUES = {
    "lv_edv": 179,
    "lv_esv": 72,
    "lv_ejection_fraction": 60,
    "rv_edv": 211,
    "rv_esv": 99,
    "rv_ejection_fraction": 53,
}
VALIDATION_CASES = ("la_003", "la_005", "la_007", "la_009")
SIMULATED_FRAME_COUNT = 10
SLICE_SHIFTS_MM = (0, 3, 6, 9)
PLANE_ERROR = "Mitral plane (mm)"
VIEW_ANGLES_DEGREES = {ViewType.TWO_CHAMBER: 100, ViewType.THREE_CHAMBER: 48, ViewType.FOUR_CHAMBER: -12}
# The views of each simulated study of one heart.
STUDY_VIEWS = (
    tuple(ViewType),
    (ViewType.TWO_CHAMBER, ViewType.FOUR_CHAMBER),
    (ViewType.FOUR_CHAMBER,),
)


def read_reference_points(path):
    """Return the (N, 3) LPS points by frame index, view type and landmark."""
    points = {}
    with path.open(newline="") as file:
        for frame, series, landmark, *coordinates in list(csv.reader(file))[1:]:
            key = (int(frame), VIEW_TYPE_BY_SERIES.get(series), landmark)
            points.setdefault(key, []).append([float(value) for value in coordinates])
    return {key: np.array(values) for key, values in points.items()}


def print_errors(name, errors_mm):
    cells = (np.abs(errors_mm).mean(), np.mean(errors_mm), np.abs(errors_mm).max())
    print_markdown_row([name, len(errors_mm), *(f"{value:.1f}" for value in cells)])


def evaluate_real_study(data_directory):
    result = heartfit.segment_myocardium(data_directory / "bivme" / "dicom")
    print_markdown_table(
        ["bivme", "HeartFit", "Its meshes"],
        [(key, get_measurement(result, key), value) for key, value in MESH_VALUES.items()],
    )
    print(*(f"{value.key} {value.value}" for value in measure_long_axis_function(result)), *result.warnings, sep="\n")

    points = read_reference_points(data_directory / "bivme" / "valve_points.csv")
    frame_indices = sorted({frame_index for frame_index, _, _ in points})
    axis = result.frames[0].state.parameters.axes[2]
    print_markdown_table(["Level along the axis (mm, positive toward the apex)", "Count", "Mean", "Bias", "Worst"])
    for valve, ventricle in ((Valve.MITRAL, LV), (Valve.TRICUSPID, RV)):
        views = [view for view in result.long_axis_views if valve in view.hinges]
        hinge_errors, plane_errors = [], []
        for frame_index in frame_indices:
            expected = np.array([points[frame_index, view.view_type, f"{valve}_valve"].mean(axis=0) for view in views])
            actual = np.array([view.hinges[valve][frame_index].mean(axis=0) for view in views])
            hinge_errors += list((actual - expected) @ axis)
            plane = result.frame(frame_index).valve_planes[ventricle.label]
            plane_errors.append((plane.point - expected.mean(axis=0)) @ plane.normal / (axis @ plane.normal))
        print_errors(f"{valve} hinges, in each view", hinge_errors)
        print_errors(f"{valve} plane, after the shift correction", plane_errors)
    pulmonary_errors = [
        (
            result.frame(index).valve_planes[RV.label].outflow_tract.valve_point
            - points[index, None, "pulmonary_valve"].mean(axis=0)
        )
        @ axis
        for index in frame_indices
    ]
    print_errors("pulmonary valve", pulmonary_errors)
    apex_errors = [
        (find_apex(result.long_axis_views, index)[1] - points[index, ViewType.FOUR_CHAMBER, "apex"][0]) @ axis
        for index in frame_indices
    ]
    print_errors("epicardial apex", apex_errors)
    for view_type, valve in ((ViewType.TWO_CHAMBER, "mitral"), *((ViewType.FOUR_CHAMBER, valve) for valve in Valve)):
        hinges = np.array([points[index, view_type, f"{valve}_valve"] for index in frame_indices])
        levels_mm = hinges.mean(axis=1) @ axis
        highest, lowest = hinges[levels_mm.argmin()], hinges[levels_mm.argmax()]
        # The two points of a frame are in no fixed order.
        travels_mm = min(
            (np.linalg.norm(highest - ends, axis=1) for ends in (lowest, lowest[::-1])), key=np.linalg.norm
        )
        print(f"The reference's {valve} hinges in the {view_type.display_name} travel {travels_mm.round(1)} mm.")
    compare_with_mesh_volumes(result)
    compare_with_rv_epicardium(result, data_directory / "bivme" / "rv_epicardium.csv")


def compute_contour_distances_mm(mask, grid):
    """Return each voxel's distance from the border of `mask` within its slice; infinite in an empty slice."""
    pixel_mm = grid.spacing[1]
    return np.array(
        [
            pixel_mm * (ndimage.distance_transform_edt(~slice_mask) - 0.5)
            if slice_mask.any()
            else np.full(slice_mask.shape, np.inf)
            for slice_mask in mask
        ]
    )


def compare_with_mesh_volumes(result):
    """Widen the end-systolic contours until they hold the mesh's volume, and print how much blood that adds.

    Only slices that count almost whole are widened, because in the others the adjacent blood is the atrium's.
    """
    print_markdown_table(["At end systole", "Widened by (mm)", "Bright inside (%)", "Bright among the added (%)"])
    for ventricle in (LV, RV):
        frame = min(result.frames, key=lambda frame: get_volume_ml(result, frame, ventricle))
        weights = np.zeros(result.grid.shape)
        weights[frame.bounding_box] = compute_voxel_weights(frame, result.grid)
        mask = frame.labels == ventricle.label
        mask &= (np.sum(weights * mask, axis=(1, 2)) > 0.95 * mask.sum(axis=(1, 2)))[:, None, None]
        deficit_ml = MESH_VALUES[f"{ventricle.key}_esv"] - get_volume_ml(result, frame, ventricle)
        distances_mm = np.where(mask, np.inf, compute_contour_distances_mm(mask, result.grid))
        added_indices = distances_mm.argsort(axis=None, kind="stable")[
            : round(deficit_ml / result.grid.voxel_volume_ml)
        ]
        image = result.scan.voxels[frame.index]
        is_bright = image > (np.median(image[mask]) + np.median(image[frame.labels == LV_WALL.label])) / 2
        print_markdown_row(
            [
                ventricle.name,
                f"{2 * distances_mm.flat[added_indices].mean():.1f}",
                f"{100 * is_bright[mask].mean():.0f}",
                f"{100 * is_bright.flat[added_indices].mean():.0f}",
            ]
        )
    print("The LV wall at ED and ES:", *(f"{get_volume_ml(result, frame, LV_WALL):.0f} mL" for frame in result.phases))


def compare_with_rv_epicardium(result, path):
    """Print where the reference's outer contours of frame 0 lie, relative to the RV."""
    frame, grid = result.frames[0], result.grid
    axis_names = np.loadtxt(path, str, delimiter=",", skiprows=1, usecols=0)
    points = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3))
    indices = np.rint(grid.to_index(points[axis_names == "short"])).astype(int)
    distances_mm = compute_contour_distances_mm(frame.labels == RV.label, grid)[*indices.T]
    print(f"The reference's RV epicardium in the slices is {np.median(distances_mm):.1f} mm outside the cavity.")
    cavity_ml, wall_ml = (get_volume_ml(result, frame, structure) for structure in (RV, RV_WALL))
    print(f"In that frame, the RV holds {cavity_ml:.0f} mL, and {cavity_ml + wall_ml:.0f} mL with its assumed wall.")
    heights_mm = (frame.valve_planes[RV.label].outflow_tract.valve_point - points) @ frame.state.parameters.axes[2]
    print(f"In the long-axis cines, it reaches {heights_mm.max():.0f} mm beyond the level of the pulmonary valve.")


def read_validation_heart(data_directory, name):
    path = data_directory / "decathlon" / f"{name}_image.nii.gz"
    image = read_volume(path)
    return SourceHeart(Volume(heartfit.segment_whole_heart(path).frames[0].labels, image.grid), image)


def sample_view_plan(view_type, rng):
    return ViewPlan(
        angle_degrees=VIEW_ANGLES_DEGREES[view_type] + rng.uniform(-10, 10),
        frame_count=int(rng.choice([10, 15, 20])),
        shift_mm=tuple(rng.normal(0, 3.5, 2)),
        offset_mm=rng.normal(0, 2),
    )


def evaluate_simulated_study(heart, stack_result, view_types, rng, errors):
    """Append one study's errors to the lists in `errors`, and return the number of correctly recognized views."""
    plans = {view_type: sample_view_plan(view_type, rng) for view_type in view_types}
    scan = replace(stack_result.scan, long_axis_cines=tuple(map(heart.simulate_view, plans.values())))
    result = heartfit.segment_myocardium(scan, stack_result.landmarks)
    views = [view for view in result.long_axis_views if view.view_type in plans]
    if not views:
        return 0
    axis = heart.heart.axes[2]
    values = {measurement.key: measurement.value for measurement in heartfit.measure(result)}
    edv_ml, esv_ml = (heart.compute_volume_ml(LV.label, phase) for phase in (0, END_SYSTOLIC_PHASE))
    rv_edv_ml, rv_esv_ml = (heart.compute_volume_ml(RV.label, phase) for phase in (0, END_SYSTOLIC_PHASE))
    tract = result.frames[0].valve_planes[RV.label].outflow_tract
    # The slices that lie 15 mm or more below the mitral valve, where no plane has an effect.
    is_inner = (
        result.grid.to_world(np.outer(range(result.grid.shape[0]), [1, 0, 0])) - heart.heart.mitral_center
    ) @ axis > 15
    inner_counts = [
        np.sum(labels[is_inner] == LV.label)
        for labels in (result.frames[0].labels, heart.sample_labels(result.grid, 0))
    ]
    warning_count = sum(warning.code is WarningCode.INDISTINCT_VALVE for warning in result.scan_warnings)
    print(f"{len(views)} views, {warning_count} with an indistinct valve", flush=True)
    new_errors = {
        "View's shift, before (mm)": [np.hypot(*plans[view.view_type].shift_mm) for view in views],
        "View's shift, after (mm)": [
            np.linalg.norm(view.translation_mm + heart.compute_view_shift(plans[view.view_type])) for view in views
        ],
        PLANE_ERROR: [
            (frame.valve_planes[LV.label].point - heart.find_mitral_center(frame.index / SIMULATED_FRAME_COUNT)) @ axis
            for frame in result.frames
        ],
        "Endocardial apex (mm)": [(find_apex(views, 0)[0] - heart.heart.apex) @ axis],
        "LV EDV (%)": [100 * (values["lv_edv"] / edv_ml - 1)],
        "LV EDV, inner slices only (%)": [100 * (inner_counts[0] / inner_counts[1] - 1)],
        "Pulmonary valve (mm)": [(tract.valve_point - heart.heart.pulmonary_center) @ axis] if tract else [],
        "RV EDV (%)": [100 * (values["rv_edv"] / rv_edv_ml - 1)],
        "RV EF (points)": [values["rv_ejection_fraction"] - 100 * (1 - rv_esv_ml / rv_edv_ml)],
        "LV EF (points)": [values["lv_ejection_fraction"] - 100 * (1 - esv_ml / edv_ml)],
        "LV EDV without views (%)": [100 * (get_measurement(stack_result, "lv_edv") / edv_ml - 1)],
        **{
            f"{atrium.name}, largest volume (%)": [
                100 * (values[key] / heart.compute_volume_ml(atrium.label, END_SYSTOLIC_PHASE) - 1)
            ]
            for atrium in (LA, RA)
            if (key := f"{atrium.key}_vmax") in values
        },
        "MAPSE (mm)": [values["mapse"] - heart.mitral_descent_mm] if "mapse" in values else [],
        "TAPSE (mm)": [values["tapse"] - heart.tricuspid_descent_mm] if "tapse" in values else [],
    }
    for name, study_errors in new_errors.items():
        errors.setdefault(name, []).extend(study_errors)
    return len(views)


def evaluate_simulated_studies(data_directory):
    rng = np.random.default_rng(0)
    errors = {}
    recognized_count = 0
    for name in VALIDATION_CASES:
        first_index = len(errors.get(PLANE_ERROR, ()))
        source = read_validation_heart(data_directory, name)
        mitral_descent_mm = rng.uniform(7, 16)
        heart = BeatingHeart(source, mitral_descent_mm, tricuspid_descent_mm=1.4 * mitral_descent_mm)
        stack = heart.simulate_study([], SIMULATED_FRAME_COUNT, first_slice_mm=rng.uniform(-20, -10))
        stack_result = heartfit.segment_myocardium(stack)
        for view_types in STUDY_VIEWS:
            recognized_count += evaluate_simulated_study(heart, stack_result, view_types, rng, errors)
        print(f"{name}: mean error of the mitral plane {np.abs(errors[PLANE_ERROR][first_index:]).mean():.1f} mm")
    print(f"Recognized and kept {recognized_count} of {len(VALIDATION_CASES) * sum(map(len, STUDY_VIEWS))} views.")
    print_markdown_table(["Error", "Count", "Mean", "Bias", "Worst"])
    for name, values in errors.items():
        print_errors(name, values)


def evaluate_slice_shifts(data_directory):
    """Cut the stack at each of `SLICE_SHIFTS_MM`, and print the range of LV EDV with each source of the base."""
    print_markdown_table(["Heart", "Base", "LV EDV (mL)", "Range (%)"])
    for name in VALIDATION_CASES:
        heart = BeatingHeart(read_validation_heart(data_directory, name))
        cines = tuple(
            heart.simulate_view(ViewPlan(angle, SIMULATED_FRAME_COUNT)) for angle in VIEW_ANGLES_DEGREES.values()
        )
        rows = []
        for shift_mm in SLICE_SHIFTS_MM:
            stack = heart.simulate_study([], SIMULATED_FRAME_COUNT, first_slice_mm=shift_mm - 20)
            result = heartfit.segment_myocardium(stack)
            view_result = heartfit.segment_myocardium(replace(stack, long_axis_cines=cines), result.landmarks, frame=0)
            rows.append(
                [
                    max(get_volume_ml(version, frame, LV) for frame in version.frames)
                    for version in (result, view_result)
                ]
            )
        for base, volumes_ml in zip(("stack", "three views"), np.transpose(rows), strict=True):
            print_markdown_row([name, base, volumes_ml.round(1), f"{100 * np.ptp(volumes_ml) / volumes_ml.mean():.1f}"])


def measure_added_time(data_directory):
    """Time DICOM to report in this process, with the three views of the LV and without any: the best of three."""

    def measure_cpu_seconds(omitted_series):
        with TemporaryDirectory() as name:
            directory = Path(name)
            ignore = shutil.ignore_patterns(*omitted_series)
            shutil.copytree(data_directory / "bivme" / "dicom", directory / "dicom", ignore=ignore)
            start = time.process_time()
            heartfit.save(heartfit.segment_myocardium(directory / "dicom"), directory / "result")
            return time.process_time() - start

    omissions = [RV_SERIES, (*RV_SERIES, *VIEW_TYPE_BY_SERIES)]
    with_views, without_views = np.min([list(map(measure_cpu_seconds, omissions)) for _ in range(3)], axis=0)
    print_markdown_table(
        ["CPU seconds without long-axis cines", "With three", "Added"],
        [[f"{seconds:.2f}" for seconds in (without_views, with_views, with_views - without_views)]],
    )


def main():
    experiments = {
        "real": evaluate_real_study,
        "simulated": evaluate_simulated_studies,
        "shifts": evaluate_slice_shifts,
        "time": measure_added_time,
    }
    parser = create_parser(__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    arguments = parser.parse_args()
    experiments[arguments.experiment](arguments.data_directory)


if __name__ == "__main__":
    main()

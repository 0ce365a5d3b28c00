"""The short-axis figures that `heartfit evaluate` does not give: function, thickness, and the fit's effect on Dice.

python benchmarks/short_axis_accuracy.py DATA/acdc
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from short_axis_common import LANDMARK_NOISE_MM, compute_structure_dice, create_acdc_parser, find_middle_slice

from heartfit.api.editing import correct, refit_to_labels
from heartfit.api.segmentation import segment_myocardium
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.image.scan import Scan
from heartfit.learning.unet import predict_slices
from heartfit.measurement.measurements import MYOCARDIUM_G_PER_ML, measure
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.validity import find_violations
from heartfit.myocardium.methods.network import compute_network_window
from heartfit.myocardium.methods.normalization import normalize_stack_intensity
from heartfit.myocardium.model import MedialModel
from heartfit.parallel import create_process_pool
from heartfit.result.corrections import Corrections
from heartfit.structures import LV, LV_WALL, SHORT_AXIS_MEASURED_STRUCTURES
from heartfit.training.myocardium.cases import find_cases, load_case
from heartfit.training.myocardium.evaluation import perturb_landmarks

MEASURED_LABELS = [structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES]
# The raw network, and the fit with given and with detected landmarks.
DICE_COLUMNS = ("network", "given", "detected")


def compute_volumes_ml(labels, grid):
    """Return the volumes of the LV, the RV and the LV wall."""
    return np.array([np.sum(labels == label) for label in MEASURED_LABELS]) * grid.voxel_volume_ml


def predict_network_labels(case, landmarks):
    """Return the most probable label of each voxel, without the medial model or any postprocessing."""
    coordinates = HeartCoordinateSystem.from_landmarks(case.grid, landmarks)
    window = compute_network_window(landmarks)
    images = coordinates.resample(normalize_stack_intensity(case.voxels, coordinates), window)
    probabilities = np.moveaxis(predict_slices(MedialModel.load().labeler, images), -1, 0)
    positions = case.grid.to_world(np.moveaxis(np.indices(case.grid.shape), 0, -1))
    indices = np.moveaxis(coordinates.build_resampled_grid(window).to_index(positions).round(6), -1, 0)
    classes = np.argmax([ndimage.map_coordinates(channel, indices, order=1) for channel in probabilities], axis=0)
    return np.array([0, *MEASURED_LABELS])[classes]


def measure_inscribed_circle_mm(labels, pixel_spacing_mm):
    """Return the diameter of the largest circle in the wall, in the basal two thirds of the cavity's slices.

    This measure of thickness needs no model.
    """
    slice_indices = np.flatnonzero((labels == LV.label).any(axis=(1, 2)))
    diameters_mm = []
    for index in slice_indices[: len(slice_indices) - len(slice_indices) // 3]:
        wall = (labels[index] == LV_WALL.label).astype(float)
        upsampled_wall = ndimage.zoom(wall, 4, order=1, grid_mode=True, mode="nearest") > 0.5
        diameters_mm.append(2 * ndimage.distance_transform_edt(upsampled_wall, pixel_spacing_mm / 4).max())
    return max(diameters_mm) - pixel_spacing_mm.mean() / 4


def measure_max_thickness_mm(result):
    """Return the LV wall's largest thickness; NaN if it is withheld."""
    return next((item.value for item in measure(result) if item.key == "lv_wall_thickness_max"), np.nan)


def has_valid_model(result):
    """Whether the medial model of a result's first frame satisfies all validity constraints."""
    control_points = result.frames[0].state.parameters.control_points
    return not find_violations(Atoms(MedialModel.load().priors.skeleton, control_points))


def score_frame(case):
    """Return one frame's row. At ED it also has the thickness, and the effect of a missing slice on the EDVs."""
    loaded_case = load_case(case)
    reference = loaded_case.labels
    grid = loaded_case.grid
    scan = Scan(loaded_case.voxels[None], grid, loaded_case.oriented)
    landmarks = perturb_landmarks(loaded_case, case.name, LANDMARK_NOISE_MM, 0)
    given_result = segment_myocardium(scan, landmarks)
    detected_result = segment_myocardium(scan)
    row = {
        "name": case.name,
        "cohort": case.cohort,
        "given": compute_structure_dice(given_result.frames[0].labels, reference),
        "detected": compute_structure_dice(detected_result.frames[0].labels, reference),
        "network": compute_structure_dice(predict_network_labels(loaded_case, landmarks), reference),
        "volumes": compute_volumes_ml(detected_result.frames[0].labels, grid),
        "reference_volumes": compute_volumes_ml(reference, grid),
        "is_valid": [has_valid_model(given_result), has_valid_model(detected_result)],
    }
    if case.phase == "ED":
        middle_index = find_middle_slice(reference == LV.label)
        excluded_result = correct(given_result, scan, 0, Corrections(left_out=(middle_index,)))
        missing_result = segment_myocardium(replace(scan, missing_slices=(middle_index,)), landmarks)
        complete_edvs, *incomplete_edvs = (
            compute_volumes_ml(result.frames[0].labels, grid)[:2]
            for result in (given_result, excluded_result, missing_result)
        )
        row |= {
            "edv_changes_percent": 100 * (np.array(incomplete_edvs) / complete_edvs - 1),
            "thickness": measure_max_thickness_mm(detected_result),
            "expert_model": measure_max_thickness_mm(refit_to_labels(given_result, 0, reference)),
            "expert_circle": measure_inscribed_circle_mm(reference, grid.spacing[1:]),
        }
    return row


def convert_to_columns(rows):
    """Return one array per key of the rows."""
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def print_summary(ed, es):
    """Print the figures from the columns of the ED frames and of the ES frames."""
    for column in DICE_COLUMNS:
        patient_dice = (ed[column] + es[column]).mean(axis=1) / 2
        print(
            f"Dice, {column}: mean {patient_dice.mean():.4f}, ED {ed[column].mean(axis=0)}, "
            f"ES {es[column].mean(axis=0)}, "
            f"worst patient {patient_dice.min():.3f} ({ed['name'][patient_dice.argmin()]})"
        )
    fractions, reference_fractions = (
        100 * (1 - es[key][:, :2] / ed[key][:, :2]) for key in ("volumes", "reference_volumes")
    )
    print("Mean absolute error of LV and RV ejection fraction:", np.abs(fractions - reference_fractions).mean(axis=0))
    mass_errors_g = MYOCARDIUM_G_PER_ML * (ed["volumes"] - ed["reference_volumes"])[:, 2]
    print(f"Mean absolute error of LV mass: {np.abs(mass_errors_g).mean():.1f} g")
    is_hypertrophic = ed["cohort"] == "HCM"
    for column in ("expert_model", "expert_circle"):
        errors_mm = ed["thickness"] - ed[column]
        groups = {"all": errors_mm, "hypertrophic": errors_mm[is_hypertrophic], "others": errors_mm[~is_hypertrophic]}
        for name, errors in groups.items():
            print(
                f"Largest thickness against {column}, {name}: "
                f"error {np.nanmean(np.abs(errors)):.2f} mm, bias {np.nanmean(errors):.2f}, "
                f"withheld {np.isnan(errors).sum()}"
            )
    for name, changes in zip(
        ("excluded", "never acquired"), np.abs(ed["edv_changes_percent"]).swapaxes(0, 1), strict=True
    ):
        print(f"Middle slice {name}, % of LV and RV EDV: mean {changes.mean(axis=0)}, largest {changes.max(axis=0)}")
    is_valid = np.concatenate([ed["is_valid"], es["is_valid"]])
    print(f"Valid models: {is_valid.sum()} of {is_valid.size}")


def main():
    arguments = create_acdc_parser(__doc__).parse_args()
    with create_process_pool(arguments.jobs) as pool:
        rows = list(pool.map(score_frame, find_cases(arguments.acdc, only=arguments.only)))
    np.set_printoptions(precision=3, suppress=True)
    # Each patient's ED frame precedes its ES frame.
    print_summary(convert_to_columns(rows[0::2]), convert_to_columns(rows[1::2]))


if __name__ == "__main__":
    main()

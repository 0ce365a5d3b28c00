"""Bias and 95 % limits of agreement with the experts' values, on the ACDC validation patients, without landmarks.

python benchmarks/agreement.py DATA/acdc
"""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import create_parser, print_markdown_row, print_markdown_table

from heartfit.cli.main import main as run_heartfit
from heartfit.io.images import read_labels

# By column of cohort.csv.
VALUE_NAMES = {
    "lv_edv_ml": "LV EDV (mL)",
    "lv_esv_ml": "LV ESV (mL)",
    "lv_stroke_volume_ml": "LV stroke volume (mL)",
    "lv_ejection_fraction_percent": "LV ejection fraction (points)",
    "rv_edv_ml": "RV EDV (mL)",
    "rv_esv_ml": "RV ESV (mL)",
    "rv_stroke_volume_ml": "RV stroke volume (mL)",
    "rv_ejection_fraction_percent": "RV ejection fraction (points)",
    "lv_mass_g": "LV mass (g)",
}
ACDC_RV_LABEL = 1
ACDC_WALL_LABEL = 2
ACDC_LV_LABEL = 3


def compute_reference_values(patient_directory):
    """Return the experts' values by column, computed independently of HeartFit's. ED is the earlier frame."""
    ed_volumes_ml, es_volumes_ml = (
        np.bincount(labels.ravel()) * grid.voxel_volume_ml
        for labels, grid in map(read_labels, sorted(patient_directory.glob("*_gt.nii.gz")))
    )
    values = {"lv_mass_g": 1.05 * ed_volumes_ml[ACDC_WALL_LABEL]}
    for ventricle, label in (("lv", ACDC_LV_LABEL), ("rv", ACDC_RV_LABEL)):
        values[f"{ventricle}_edv_ml"] = ed_volumes_ml[label]
        values[f"{ventricle}_esv_ml"] = es_volumes_ml[label]
        values[f"{ventricle}_stroke_volume_ml"] = ed_volumes_ml[label] - es_volumes_ml[label]
        values[f"{ventricle}_ejection_fraction_percent"] = 100 * (1 - es_volumes_ml[label] / ed_volumes_ml[label])
    return values


def measure_cohort(patient_directories, process_count):
    """Run `heartfit batch`, and return the rows of its cohort.csv."""
    with TemporaryDirectory() as directory:
        study_list = Path(directory, "list.csv")
        output_directory = Path(directory, "out")
        study_list.write_text("path\n" + "".join(f'"{path}"\n' for path in patient_directories), encoding="utf-8")
        run_heartfit(["batch", str(study_list), "--out", str(output_directory), "--jobs", str(process_count)])
        with (output_directory / "cohort.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("acdc", type=Path)
    parser.add_argument("--only", default="patient??[05]", metavar="GLOB")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    patient_directories = sorted(arguments.acdc.resolve().glob(arguments.only))
    rows = measure_cohort(patient_directories, arguments.jobs)
    if failed_ids := [row["id"] for row in rows if row["error"]]:
        raise SystemExit(f"Failed: {', '.join(failed_ids)}")
    reference_rows = [compute_reference_values(directory) for directory in patient_directories]
    print_markdown_table(["Value", "Bias", "Limits of agreement", "Mean absolute error", "Correlation"])
    for column, name in VALUE_NAMES.items():
        prediction = np.array([float(row[column]) for row in rows])
        reference = np.array([row[column] for row in reference_rows])
        errors = prediction - reference
        bias = errors.mean()
        half_width = 1.96 * errors.std(ddof=1)
        limits = f"{bias - half_width:+.1f} to {bias + half_width:+.1f}"
        correlation = np.corrcoef(prediction, reference)[0, 1]
        print_markdown_row([name, f"{bias:+.1f}", limits, f"{np.abs(errors).mean():.1f}", f"{correlation:.3f}"])


if __name__ == "__main__":
    main()

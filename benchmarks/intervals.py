"""Calibrates the 90 % intervals on the held-out ACDC patients, and scores the intervals and the questions.

python benchmarks/intervals.py DATA/acdc

Each patient is fitted once, without landmarks. Its interval uses the scales of the other patients. The last lines are
the constants for heartfit/measurement/intervals.py, from all patients.
"""

import re

import numpy as np
from agreement import VALUE_NAMES, compute_reference_values
from common import print_markdown_row, print_markdown_table
from short_axis_common import create_acdc_parser

from heartfit.api.questions import answer_question
from heartfit.api.segmentation import segment_myocardium
from heartfit.io.images import read_phases
from heartfit.measurement.intervals import COVERAGE, compute_bounds
from heartfit.measurement.measurements import measure_volumetry
from heartfit.measurement.questions import find_questions
from heartfit.myocardium.base import apply_valve_planes
from heartfit.myocardium.stack_planes import estimate_stack_planes
from heartfit.parallel import create_process_pool
from heartfit.structures import LV, LV_WALL, RV

SCALES = np.round(np.arange(0.1, 1.01, 0.02), 2)
VENTRICLE_VALUES = ("edv", "esv", "stroke_volume", "ejection_fraction")
KEYS_BY_STRUCTURE = {
    LV: [f"lv_{name}" for name in VENTRICLE_VALUES],
    RV: [f"rv_{name}" for name in VENTRICLE_VALUES],
    LV_WALL: ["lv_mass"],
}
KEYS = [key for keys in KEYS_BY_STRUCTURE.values() for key in keys]
NAME_BY_KEY = {column.rpartition("_")[0]: name for column, name in VALUE_NAMES.items()}


def compute_bounds_by_scale(result):
    """Return (scales, 2) bounds for each key that the result measures."""
    measurements = measure_volumetry(result)
    rows = [compute_bounds(result, measurements, dict.fromkeys(KEYS_BY_STRUCTURE, scale)) for scale in SCALES]
    return {key: np.array([row[key] for row in rows]) for key in KEYS if key in rows[0]}


def measure_values(result):
    """Return the volumes, ejection fractions and mass by key."""
    return {measurement.key: measurement.value for measurement in measure_volumetry(result)}


def analyze_patient(directory):
    """Fit ED and ES together, and return the expert's values, the bounds by base convention, and the questions."""
    result = segment_myocardium(read_phases(sorted(directory.glob("*_frame??.nii.gz"))))
    with_planes = apply_valve_planes(result, estimate_stack_planes(result.frames, result.grid))
    questions = find_questions(result)
    return {
        "reference": {
            column.rpartition("_")[0]: value for column, value in compute_reference_values(directory).items()
        },
        "values": measure_values(result),
        "slices": compute_bounds_by_scale(result),
        "plane": compute_bounds_by_scale(with_planes),
        "questions": questions,
        "answered_values": {
            question: measure_values(answer_question(result, question, use_alternative=True))[question.key]
            for question in questions
            if question.base_slice is not None
        },
        "model": result.primary_model.sha256,
    }


def is_covered(patient, base, key):
    """Return, for each scale, whether the interval contains the expert's value."""
    lower, upper = patient[base][key].T
    return (lower <= patient["reference"][key]) & (patient["reference"][key] <= upper)


def select_scale_index(patients, structure):
    """Select the smallest scale at which the structure's whole-slice intervals together reach the nominal coverage."""
    keys = KEYS_BY_STRUCTURE[structure]
    rows = [is_covered(patient, "slices", key) for patient in patients for key in keys if key in patient["slices"]]
    return int(np.argmax(np.mean(rows, axis=0) >= COVERAGE))


def print_coverage(patients):
    print_markdown_table(["Value", "Whole slices: covered", "Median width", "`--base plane`: covered", "Median width"])
    for structure, keys in KEYS_BY_STRUCTURE.items():
        indices = [select_scale_index([*patients[:i], *patients[i + 1 :]], structure) for i in range(len(patients))]
        for key in keys:
            cells = [NAME_BY_KEY[key]]
            for base in ("slices", "plane"):
                cases = [
                    (patient, index) for patient, index in zip(patients, indices, strict=True) if key in patient[base]
                ]
                covered_count = sum(is_covered(patient, base, key)[index] for patient, index in cases)
                widths = [np.ptp(patient[base][key][index]) for patient, index in cases]
                cells += [f"{covered_count} of {len(cases)}", f"{np.median(widths):.1f}"]
            print_markdown_row(cells)


def print_questions(patients):
    """An answer is taken to be the closest to the expert's value, of the value itself and its base alternatives."""
    counts = [len(patient["questions"]) for patient in patients]
    print(f"\nPatients with 0 to 3 questions: {np.bincount(counts, minlength=4).tolist()}")
    residuals = [
        abs(value - question.alternative_value)
        for patient in patients
        for question, value in patient["answered_values"].items()
    ]
    print(f"Error of the predicted alternative: mean {np.mean(residuals):.1f}, largest {max(residuals):.1f}\n")
    print_markdown_table(["Value", "Errors over 5 points", "With a question", "Mean absolute error", "After answers"])
    for key in ("lv_ejection_fraction", "rv_ejection_fraction"):
        rows = []
        for patient in (patient for patient in patients if key in patient["values"]):
            questions = [question for question in patient["questions"] if question.key == key]
            alternatives = [value for question, value in patient["answered_values"].items() if question.key == key]
            errors = np.abs(np.array([patient["values"][key], *alternatives]) - patient["reference"][key])
            rows.append((errors[0], errors.min(), len(questions)))
        errors, answered_errors, question_counts = np.transpose(rows)
        large_counts = [np.sum(errors > 5), np.sum((errors > 5) & (question_counts > 0))]
        print_markdown_row([NAME_BY_KEY[key], *large_counts, f"{errors.mean():.1f}", f"{answered_errors.mean():.1f}"])


def main():
    arguments = create_acdc_parser(__doc__).parse_args()
    directories = sorted(path for path in arguments.acdc.iterdir() if re.search(arguments.only, path.name))
    with create_process_pool(arguments.jobs) as pool:
        patients = list(pool.map(analyze_patient, directories))
    print_coverage(patients)
    print_questions(patients)
    print(f"\nCALIBRATED_MODEL_SHA256: {patients[0]['model']}")
    for structure in KEYS_BY_STRUCTURE:
        print(f"ERROR_SCALES, {structure.key}: {SCALES[select_scale_index(patients, structure)]}")


if __name__ == "__main__":
    main()

"""How often the short-axis checks withhold values: on complete stacks, and on stacks whose basal slices are removed.

    python benchmarks/short_axis_coverage.py DATA [--only REGEX] [--fit]

Each patient's ED and ES are segmented as one scan of two frames, without landmarks. The default patients are the
validation sets of ACDC and Sunnybrook. `--fit` prints `MISSING_BASE_COEFFICIENTS`, from their other patients.
"""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import create_parser
from scipy import optimize
from short_axis_common import SUNNYBROOK_VALIDATION_CASES, VALIDATION_CASES

import heartfit
from heartfit.geometry.grid import crop_grid
from heartfit.io.images import read_scan
from heartfit.myocardium.stack_checks import compute_basal_features
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES

VALIDATION_PATIENTS = rf"{VALIDATION_CASES}|{SUNNYBROOK_VALIDATION_CASES}"
# Patient 76 is the same scan as 74.
TRAINING_PATIENTS = rf"^(?!patient076|{VALIDATION_PATIENTS})"
REMOVED_MM = 20


def read_pairs(data_directory, pattern):
    """Yield each matching patient's name and scan. The first slice of each scan is its most basal."""
    paths = [*data_directory.glob("acdc/*/*_frame??.nii.gz"), *data_directory.glob("sunnybrook/pairs/*_E[DS].nii.gz")]
    paths.sort()
    for diastole_path, systole_path in zip(paths[::2], paths[1::2], strict=True):
        name = diastole_path.name.partition("_")[0]
        if re.search(pattern, name):
            diastole, systole = read_scan(diastole_path), read_scan(systole_path)
            yield name, replace(diastole, voxels=np.concatenate([diastole.voxels, systole.voxels]))


def count_removed_slices(result):
    """Return the number of slices down to `REMOVED_MM` below the LV's base at ED."""
    return result.frames[0].bounding_box[0].start + round(REMOVED_MM / result.grid.spacing[0])


def remove_basal_slices(scan, slice_count):
    box = (slice(slice_count, scan.grid.shape[0]), *(slice(0, size) for size in scan.grid.shape[1:]))
    return replace(scan, voxels=scan.voxels[:, slice_count:], grid=crop_grid(scan.grid, box))


def list_reasons(result):
    labels = [structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES]
    reasons = {frame.unmeasured.get(label) for frame in result.frames for label in labels}
    return sorted(map(str, reasons - {None}))


def fit_coefficients(results):
    """Fit a logistic regression with a ridge penalty on standardized features. The intercept is last."""
    rows, signs = [], []
    for result in results:
        coordinate_system = result.frames[0].state.parameters.build_coordinate_system(result.grid)
        for frame in result.frames:
            for first_slice in (0, count_removed_slices(result)):
                volume = result.scan.voxels[frame.index]
                features = compute_basal_features(frame.labels, volume, coordinate_system, first_slice)
                if features is not None:
                    rows.append(features)
                    signs.append(1 if first_slice else -1)
    means, deviations = np.mean(rows, axis=0), np.std(rows, axis=0)
    design_matrix = np.column_stack([(rows - means) / deviations, np.ones(len(rows))])

    def compute_loss(weights):
        return np.logaddexp(0, -(design_matrix @ weights) * signs).sum() + weights @ weights / 2

    *weights, intercept = optimize.minimize(compute_loss, np.zeros(design_matrix.shape[1])).x
    return np.append(weights / deviations, intercept - (weights / deviations) @ means)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default=VALIDATION_PATIENTS, metavar="REGEX")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    if arguments.fit:
        results = (heartfit.segment_myocardium(scan) for _, scan in read_pairs(arguments.data, TRAINING_PATIENTS))
        print(fit_coefficients(results).round(2).tolist())
        return
    counts = Counter()
    for name, scan in read_pairs(arguments.data, arguments.only):
        result = heartfit.segment_myocardium(scan)
        try:
            reasons = list_reasons(heartfit.segment_myocardium(remove_basal_slices(scan, count_removed_slices(result))))
        except heartfit.InputError:
            reasons = ["refused"]
        print(f"{name}: complete {list_reasons(result)}, without {REMOVED_MM} mm {reasons}", flush=True)
        counts.update(patients=1, complete_withheld=bool(list_reasons(result)), truncated_withheld=bool(reasons))
    print({key: int(count) for key, count in counts.items()})


if __name__ == "__main__":
    main()

"""How often a short-axis result has a warning, by its mean Dice, on real frames and on degraded copies.

python benchmarks/short_axis_warnings.py DATA/acdc
"""

import itertools
from functools import partial

import numpy as np
from scipy import ndimage
from short_axis_common import LANDMARK_NOISE_MM, compute_structure_dice, create_acdc_parser, find_middle_slice

from heartfit.api.segmentation import segment_myocardium
from heartfit.errors import InputError
from heartfit.image.scan import Scan
from heartfit.parallel import create_process_pool
from heartfit.structures import LV
from heartfit.training.myocardium.cases import find_cases, load_case
from heartfit.training.myocardium.evaluation import perturb_landmarks

DICE_BINS = list(itertools.pairwise((0, 0.8, 0.85, 0.9, 1)))


def degrade_voxels(case):
    """Return the case's voxels and degraded copies of them, by name."""
    voxels = case.voxels
    rng = np.random.default_rng(0)
    blood_intensity = np.median(voxels[case.labels == LV.label])
    pixel_mm = case.grid.spacing[1]
    middle_index = find_middle_slice(case.labels)
    shifted_slices = [np.roll(voxels[middle_index], round(shift_mm / pixel_mm), 0) for shift_mm in (-25, -12, 15, 30)]
    with_corrupted_slice = voxels.copy()
    with_corrupted_slice[middle_index] = np.mean(shifted_slices, axis=0)
    return {
        "original": voxels,
        "noise": np.abs(voxels + rng.normal(0, 0.3 * blood_intensity, voxels.shape)),
        "blur": ndimage.gaussian_filter(voxels, 4.5 / pixel_mm, axes=(1, 2)),
        "ghosts": voxels + 0.6 * np.roll(voxels, round(35 / pixel_mm), axis=2),
        "corrupted slice": with_corrupted_slice,
    }


def score_degradations(method, case):
    """Return the name, the mean Dice and the warning flag of each copy. A refusal has Dice 0 and counts as flagged."""
    loaded_case = load_case(case)
    landmarks = perturb_landmarks(loaded_case, case.name, LANDMARK_NOISE_MM, 0)
    rows = []
    for name, voxels in degrade_voxels(loaded_case).items():
        scan = Scan(voxels[None].astype(np.float32), loaded_case.grid, loaded_case.oriented)
        try:
            (frame,) = segment_myocardium(scan, landmarks, method=method).frames
        except InputError:
            rows.append((name, 0.0, True))
        else:
            rows.append((name, compute_structure_dice(frame.labels, loaded_case.labels).mean(), bool(frame.warnings)))
    return rows


def main():
    parser = create_acdc_parser(__doc__)
    parser.add_argument("--method")
    arguments = parser.parse_args()
    cases = find_cases(arguments.acdc, only=arguments.only)
    with create_process_pool(arguments.jobs) as pool:
        rows = list(itertools.chain.from_iterable(pool.map(partial(score_degradations, arguments.method), cases)))
    names, dice, is_flagged = map(np.array, zip(*rows, strict=True))
    print("Flagged, of all with a mean Dice in", *DICE_BINS)
    selections = {name: names == name for name in names} | {"all": np.ones(len(names), bool)}
    for name, is_selected in selections.items():
        bins = [is_flagged[is_selected & (dice >= lower) & (dice < upper)] for lower, upper in DICE_BINS]
        print(f"{name:15} Dice {dice[is_selected].mean():.3f}", *(f"{flags.sum():4}/{len(flags):<4}" for flags in bins))


if __name__ == "__main__":
    main()

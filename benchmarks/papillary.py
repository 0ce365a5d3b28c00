"""Scores `papillary='mass'`, without landmarks, against the experts' papillary outlines in Sunnybrook.

python benchmarks/papillary.py DATA/sunnybrook

The experts outlined papillary muscles in some slices, and no trabeculae. Dice and area ratio are therefore taken in
their LV cavity within 3 mm of an outline. Blood pool Dice covers the outlined slices, and counts trabeculae as errors.
"""

import re
from pathlib import Path

import numpy as np
from common import create_parser, print_markdown_row, print_markdown_table
from scipy import ndimage

from heartfit.api.segmentation import segment_myocardium
from heartfit.geometry.metrics import compute_overlap
from heartfit.io.images import read_labels
from heartfit.myocardium.trabeculae import restore_cavities
from heartfit.structures import LV, LV_WALL, RV

VALIDATION_CASES = "SCD000(07|21|29|37|41|45)01"
NEIGHBORHOOD_MM = 3.0
COLUMN_TITLES = (
    "Outlined area labeled as mass",
    "Dice near the outlines",
    "Area ratio near the outlines",
    "Blood pool Dice, mass",
    "Blood pool Dice, cavity",
    "Fraction of the LV moved",
    "Fraction of the RV moved",
)


def compute_dice(prediction, reference):
    return compute_overlap(prediction, reference, [1])["dice"]


def score_case(directory, name):
    """Return the values of `COLUMN_TITLES` for one frame."""
    result = segment_myocardium(directory / f"{name}.nii.gz", papillary="mass")
    (frame,) = result.frames
    compact_labels = restore_cavities(frame.labels, frame.state.trabecular_mask)
    cavity_mask = read_labels(directory / f"{name}_label.nii.gz")[0] == LV.label
    papillary_mask = read_labels(directory / f"{name}_papillary.nii.gz")[0] > 0
    is_outlined = papillary_mask.any(axis=(1, 2))
    is_near = np.zeros_like(papillary_mask)
    for index in np.flatnonzero(is_outlined):
        distances_mm = ndimage.distance_transform_edt(~papillary_mask[index], result.grid.spacing[1:])
        is_near[index] = (distances_mm <= NEIGHBORHOOD_MM) & cavity_mask[index]
    is_mass = frame.labels == LV_WALL.label
    blood_mask = (cavity_mask & ~papillary_mask)[is_outlined]
    return [
        is_mass[papillary_mask].mean(),
        compute_dice(is_mass & is_near, papillary_mask & is_near),
        is_mass[is_near].sum() / papillary_mask[is_near].sum(),
        *(compute_dice(labels[is_outlined] == LV.label, blood_mask) for labels in (frame.labels, compact_labels)),
        *(frame.state.trabecular_mask[compact_labels == cavity.label].mean() for cavity in (LV, RV)),
    ]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("sunnybrook", type=Path)
    parser.add_argument("--only", default=VALIDATION_CASES, metavar="REGEX")
    arguments = parser.parse_args()
    directory = arguments.sunnybrook / "pairs"
    print_markdown_table(["Case", *COLUMN_TITLES])
    scores = []
    for path in sorted(directory.glob("*_papillary.nii.gz")):
        name = path.name.removesuffix("_papillary.nii.gz")
        if re.search(arguments.only, name):
            scores.append(score_case(directory, name))
            print_markdown_row([name, *(f"{value:.3f}" for value in scores[-1])])
    print_markdown_row(["Mean", *(f"{value:.3f}" for value in np.mean(scores, axis=0))])


if __name__ == "__main__":
    main()

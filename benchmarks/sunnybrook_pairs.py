"""Scores the held-out Sunnybrook patients at ED, without landmarks, against the experts' LV labels.

python benchmarks/sunnybrook_pairs.py DATA/sunnybrook
"""

from pathlib import Path

import numpy as np
from common import create_parser, print_markdown_row, print_markdown_table
from short_axis_common import SUNNYBROOK_VALIDATION_CASES, compute_structure_dice

from heartfit.api.segmentation import segment_myocardium
from heartfit.geometry.landmarks import APEX, SEPTUM
from heartfit.io.datasets.labeled_cases import read_labeled_scan
from heartfit.training.myocardium.cases import find_cases


def main():
    parser = create_parser(__doc__)
    parser.add_argument("sunnybrook", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    print_markdown_table(["Case", "Dice: LV", "LV wall", "Upside down"])
    scores = []
    for case in find_cases(arguments.sunnybrook / "pairs", only=f"{SUNNYBROOK_VALIDATION_CASES}_ED"):
        scan, reference = read_labeled_scan(case)
        result = segment_myocardium(scan, model=arguments.model)
        lv_dice, _, wall_dice = compute_structure_dice(result.frames[0].labels, reference)
        scores.append((lv_dice, wall_dice))
        # The stacks are stored with the base first.
        base_index, apex_index = result.grid.to_index(result.landmarks[[SEPTUM, APEX]])[:, 0]
        print_markdown_row([case.name, f"{lv_dice:.3f}", f"{wall_dice:.3f}", apex_index < base_index])
    print_markdown_row(["Mean", *(f"{dice:.4f}" for dice in np.mean(scores, axis=0)), ""])


if __name__ == "__main__":
    main()

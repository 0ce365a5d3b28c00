"""Helpers that the short-axis benchmarks share."""

from pathlib import Path

import numpy as np
from common import create_parser

from heartfit.geometry.metrics import compute_overlap
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES

VALIDATION_CASES = r"patient\d\d[05]"
SUNNYBROOK_VALIDATION_CASES = "SCD000(07|21|29|37|41|45)01"
LANDMARK_NOISE_MM = 2.0


def create_acdc_parser(description):
    """Return a parser with the ACDC directory, a selection of its cases, and a number of processes."""
    parser = create_parser(description)
    parser.add_argument("acdc", type=Path)
    parser.add_argument("--only", default=VALIDATION_CASES, metavar="REGEX")
    parser.add_argument("--jobs", type=int)
    return parser


def compute_structure_dice(prediction, reference):
    """Return the Dice of the LV, the RV and the LV wall."""
    labels = [structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES]
    return np.array([compute_overlap(prediction, reference, [label])["dice"] for label in labels])


def find_middle_slice(mask):
    """Return the median index of the slices that contain part of `mask`."""
    return int(np.median(np.flatnonzero(mask.any(axis=(1, 2)))))

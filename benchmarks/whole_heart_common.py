"""Helpers that the whole-heart benchmarks share. HEARTFIT_DATA must name the directory of the public data."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np
from common import DEFAULT_CACHE_DIRECTORY, create_parser

from heartfit.cli.console import print_progress, print_table
from heartfit.errors import InputError
from heartfit.geometry.metrics import compute_overlap
from heartfit.image.volume import Volume
from heartfit.io.datasets.labeled_cases import find_labeled_cases
from heartfit.io.images import read_labels
from heartfit.options import CaseSelection, Modality, WholeHeartMethod, WholeHeartOptions, ignore_progress
from heartfit.structures import LV, LV_WALL, RV
from heartfit.training.whole_heart.atlas.matching import remap_labels
from heartfit.training.whole_heart.datasets import (
    CT_SCORED_CASES,
    HVSMR_SCORED_CASES,
    TO_HVSMR_LABELS,
    read_case_labels,
)
from heartfit.training.whole_heart.evaluation import score_labels
from heartfit.training.whole_heart.shipped_models import TrainingPipeline
from heartfit.whole_heart.labeling.substructures import dilate_mask_mm
from heartfit.whole_heart.pipeline import run_whole_heart_pipeline
from heartfit.whole_heart.settings import DEFAULT_SETTINGS

DATA_DIRECTORY = Path(os.environ["HEARTFIT_DATA"])
# No shipped model was trained on these.
DECATHLON_SCORED_CASES = ("la_003", "la_005", "la_007", "la_009")
# Check points distinguish HVSMR's structures and the LV wall.
TO_CHECK_POINT_LABELS = {**TO_HVSMR_LABELS, LV_WALL.label: LV_WALL.label}


def build_name_pattern(names):
    """Return the regular expression that matches exactly these case names."""
    return f"^({'|'.join(names)})$"


def create_training_pipeline(cache_directory):
    """Return the pipeline that rebuilds the shipped models without scored scans."""
    return TrainingPipeline(DATA_DIRECTORY, cache_directory, print_progress)


def build_unscored_atlas_models(cache_directory):
    """Return, by modality, the atlas models that exclude all scored scans."""
    pipeline = create_training_pipeline(cache_directory)
    return {
        Modality.MRI: pipeline.build_atlas_model(Modality.MRI, HVSMR_SCORED_CASES),
        Modality.CT: pipeline.build_atlas_model(Modality.CT, CT_SCORED_CASES),
    }


def run_mesh_method(scan, model, **options):
    """Run `method='mesh'` with an atlas model, or the shipped one if None. Return the labels and the similarity."""
    mesh_options = WholeHeartOptions.parse(method=WholeHeartMethod.MESH, **options)
    (frame,) = run_whole_heart_pipeline(scan, mesh_options, ignore_progress, model).frames
    match = frame.whole_heart_state.match
    assert match is not None
    return Volume(frame.labels, scan.grid), match.similarity


def average_structures(scores, column="dice"):
    """Return the mean over the structures of one column of `score_labels`."""
    return float(np.mean([values[column] for values in scores.values()]))


def compute_mean_dice(prediction, reference, is_hvsmr=True):
    """Return the mean Dice of the structures that `score_labels` scores."""
    return average_structures(score_labels(prediction, reference, is_hvsmr, with_surface_errors=False))


def compute_wall_dice(prediction, reference, case_name):
    """Compare the LV wall with HVSMR's myocardium of both ventricles, within 15 mm of the LV and 3 mm off the RV."""
    myocardium, _ = read_labels(DATA_DIRECTORY / "hvsmr" / f"{case_name}_myocardium.nii.gz")
    is_near_lv = dilate_mask_mm(reference.values == LV.label, 15, reference.grid.spacing)
    is_near_rv = dilate_mask_mm(reference.values == RV.label, 3, reference.grid.spacing)
    region = is_near_lv & ~is_near_rv
    return compute_overlap((prediction.values == LV_WALL.label) & region, (myocardium > 0) & region, [1])["dice"]


def check_ct_points(prediction, case_name):
    """Return for each of a CT's model-labeled check points whether the prediction has its label."""
    with Path(__file__).with_name("ct_check_points.csv").open(encoding="utf-8") as file:
        table = np.array([row[1:] for row in csv.reader(file) if row[0] == case_name], np.float32)
    return remap_labels(prediction, TO_CHECK_POINT_LABELS).sample_nearest_3xn(table[:, :3].T) == table[:, 3]


def print_malformed_heart_outcomes(segment):
    """Print whether each unscored HVSMR scan, all of malformed hearts, is passed, warned about or refused.

    `segment` takes an image's path, and returns its labels and the atlas's similarity.
    """
    min_similarity = DEFAULT_SETTINGS.good_similarity[Modality.MRI]
    rows: list[dict[str, Any]] = []
    for case in find_labeled_cases(
        DATA_DIRECTORY / "hvsmr", CaseSelection(skip=build_name_pattern(HVSMR_SCORED_CASES))
    ):
        if case.image_path is None:
            continue
        try:
            labels, similarity = segment(case.image_path)
        except InputError:
            rows.append({"case": case.name, "dice": 0.0, "match": 0.0, "outcome": "refused"})
            continue
        dice = compute_mean_dice(labels, read_case_labels(case))
        outcome = "warned" if similarity < min_similarity else "passed"
        rows.append({"case": case.name, "dice": dice, "match": similarity, "outcome": outcome})
    print_table(sorted(rows, key=lambda row: -row["match"]))


def run_parts(description, functions_by_name):
    """Parse the command line, and call the function of each part that it names with the parsed arguments."""
    parser = create_parser(description)
    parser.add_argument("parts", nargs="+", choices=functions_by_name)
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE_DIRECTORY)
    arguments = parser.parse_args()
    for name in arguments.parts:
        functions_by_name[name](arguments)

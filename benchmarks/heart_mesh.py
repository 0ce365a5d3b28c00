"""Scores the whole-heart mesh: `python benchmarks/heart_mesh.py PART...`, with HEARTFIT_DATA set.

The mesh model was trained on no scored scan. In `images`, neither were the atlases that localize the heart. Those are
built once and kept in --cache.
"""

import time

import numpy as np
from whole_heart_common import (
    DATA_DIRECTORY,
    DECATHLON_SCORED_CASES,
    average_structures,
    build_unscored_atlas_models,
    check_ct_points,
    compute_wall_dice,
    print_malformed_heart_outcomes,
    run_mesh_method,
    run_parts,
)

from heartfit.api.segmentation import segment_whole_heart
from heartfit.cli.console import print_table
from heartfit.geometry.heart_mesh import MESH_STRUCTURES
from heartfit.geometry.metrics import compute_mesh_distances, compute_overlap
from heartfit.io.images import read_scan
from heartfit.options import Modality
from heartfit.structures import LA
from heartfit.training.whole_heart.datasets import (
    CT_SCORED_CASES,
    HVSMR_SCORED_CASES,
    get_ct_path,
    get_decathlon_case,
    get_hvsmr_case,
    read_case_labels,
)
from heartfit.training.whole_heart.evaluation import score_labels
from heartfit.whole_heart.mesh.label_fit import attach_heart_mesh


def segment_file(path, model=None):
    """Return the labels, the similarity, and the CPU seconds from voxels to the result."""
    scan = read_scan(path)
    start_time = time.process_time()
    labels, similarity = run_mesh_method(scan, model)
    return labels, similarity, time.process_time() - start_time


def print_table_with_means(rows):
    """Print rows whose first column is "case", followed by the mean of each other column."""
    means = {column: np.mean([row[column] for row in rows]) for column in rows[0] if column != "case"}
    print_table([*rows, {"case": "mean", **means}])


def score_images(arguments):
    """Score `method='mesh'` on HVSMR, on the Decathlon, and at the CT check points."""
    models = build_unscored_atlas_models(arguments.cache)
    rows = []
    for name in HVSMR_SCORED_CASES:
        case = get_hvsmr_case(DATA_DIRECTORY, name)
        labels, similarity, cpu_seconds = segment_file(case.image_path, models[Modality.MRI])
        reference = read_case_labels(case)
        scores = score_labels(labels, reference, is_hvsmr=True)
        rows.append(
            {
                "case": name,
                "dice": average_structures(scores),
                "mm": average_structures(scores, "mean_mm"),
                "wall": compute_wall_dice(labels, reference, name),
                **{key: values["dice"] for key, values in scores.items()},
                "match": similarity,
                "cpu_s": cpu_seconds,
            }
        )
    print_table_with_means(rows)

    rows = []
    for name in DECATHLON_SCORED_CASES:
        case = get_decathlon_case(DATA_DIRECTORY, name)
        labels, similarity, cpu_seconds = segment_file(case.image_path, models[Modality.MRI])
        atrium_scores = score_labels(labels, read_case_labels(case), is_hvsmr=False)[LA.key]
        rows.append({"case": name, **atrium_scores, "match": similarity, "cpu_s": cpu_seconds})
    print_table_with_means(rows)

    rows = []
    for name in CT_SCORED_CASES:
        labels, similarity, cpu_seconds = segment_file(get_ct_path(DATA_DIRECTORY, name), models[Modality.CT])
        is_correct = check_ct_points(labels, name)
        counts = {"points": len(is_correct), "correct": is_correct.sum()}
        rows.append({"case": name, **counts, "match": similarity, "cpu_s": cpu_seconds})
    print_table_with_means(rows)


def score_label_fit(arguments):
    """Measure how closely the mesh follows the labels of the default method."""
    paths = [get_hvsmr_case(DATA_DIRECTORY, name).image_path for name in HVSMR_SCORED_CASES[:2]]
    paths += [get_decathlon_case(DATA_DIRECTORY, name).image_path for name in DECATHLON_SCORED_CASES[:2]]
    paths += [get_ct_path(DATA_DIRECTORY, name) for name in CT_SCORED_CASES[:2]]
    rows = []
    for path in filter(None, paths):
        result = segment_whole_heart(path)
        (frame,) = result.frames
        start_time = time.process_time()
        heart = attach_heart_mesh(frame, result.grid).heart
        cpu_seconds = time.process_time() - start_time
        assert heart is not None
        mesh_labels = heart.labels_on(result.grid)
        dice = {}
        distances_mm = []
        for structure in MESH_STRUCTURES:
            dice[structure.key] = compute_overlap(mesh_labels, frame.labels, [structure.label])["dice"]
            distances = compute_mesh_distances(heart.surface([structure.label]), frame.surfaces[structure.key])
            distances_mm.append(distances["mean_mm"])
        rows.append({"case": path.name.partition(".")[0], **dice, "mm": np.mean(distances_mm), "cpu_s": cpu_seconds})
    print_table_with_means(rows)


def score_warnings(arguments):
    """Run `method='mesh'` on HVSMR's malformed hearts. The MRI detectors were trained on one of them, pat0."""
    print_malformed_heart_outcomes(lambda path: run_mesh_method(read_scan(path), None))


PARTS = {"images": score_images, "labels": score_label_fit, "warnings": score_warnings}


if __name__ == "__main__":
    run_parts(__doc__, PARTS)

"""How well the scores of `heartfit shapes` separate ACDC's five diagnoses, by cross-validation.

    heartfit batch DATA/acdc --out COHORT
    python benchmarks/shape_diagnosis.py COHORT

The classifier is linear discriminant analysis on the first modes, which are found again without each test patient. A
patient without a shape counts as misclassified. Patient 76 is left out, since it repeats patient 74's scan.
"""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import create_parser

from heartfit.api.cohort import cases
from heartfit.api.shapes import analyze_shapes

# Fixed in advance: two for each diagnosis.
MODE_COUNT = 10
REPEATED_CASE = "patient076"


def compute_scores(gram, is_training):
    """Return all cases' coordinates on the training cases' first principal components, from their inner products."""
    centering = np.eye(len(gram)) - is_training / is_training.sum()
    centered_gram = centering @ gram @ centering.T
    variances, vectors = np.linalg.eigh(centered_gram[np.ix_(is_training, is_training)])
    return centered_gram[:, is_training] @ vectors[:, -MODE_COUNT:] / variances[-MODE_COUNT:]


def classify_by_lda(training_scores, training_groups, test_scores):
    names, indices = np.unique(training_groups, return_inverse=True)
    means = np.array([training_scores[indices == index].mean(axis=0) for index in range(len(names))])
    precision = np.linalg.inv(np.cov((training_scores - means[indices]).T))
    offsets = test_scores - means
    return names[np.einsum("gi,ij,gj->g", offsets, precision, offsets).argmin()]


def predict_left_out(points, groups):
    features = points.reshape(len(points), -1)
    gram = features @ features.T
    predictions = []
    for test_index in range(len(groups)):
        is_training = np.arange(len(groups)) != test_index
        scores = compute_scores(gram, is_training)
        predictions.append(classify_by_lda(scores[is_training], groups[is_training], scores[test_index]))
    return predictions


def main():
    parser = create_parser(__doc__)
    parser.add_argument("cohort", type=Path)
    cohort = parser.parse_args().cohort
    group_by_id = {entry.id: entry.list_columns["group"] for entry in cases(cohort) if entry.id != REPEATED_CASE}
    with TemporaryDirectory() as directory:
        outcome = analyze_shapes(cohort, directory)
    print("Without a shape:", outcome.excluded_causes)
    print("Variance of the first modes, %:", (100 * outcome.analysis.variance_fractions[:MODE_COUNT]).round(1))
    case_ids = [case_id for case_id in outcome.case_ids if case_id in group_by_id]
    points = outcome.analysis.aligned_points[np.isin(outcome.case_ids, case_ids)]
    groups = np.array([group_by_id[case_id] for case_id in case_ids])
    for title, phase_points in (("ED and ES", points), ("ED", points[:, :1])):
        prediction_by_id = dict(zip(case_ids, predict_left_out(phase_points, groups), strict=True))
        correct_ids = [case_id for case_id, group in group_by_id.items() if prediction_by_id.get(case_id) == group]
        held_out_count = sum(case_id[-1] in "05" for case_id in correct_ids)
        print(
            f"{title}: {len(correct_ids)} of {len(group_by_id)}; {held_out_count} of the 20 held out from the networks"
        )
        print("  Correct by diagnosis:", dict(Counter(group_by_id[case_id] for case_id in correct_ids)))


if __name__ == "__main__":
    main()

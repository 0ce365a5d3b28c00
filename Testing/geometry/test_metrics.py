import numpy as np
import pytest

from heartfit.geometry.metrics import compute_overlap, compute_surface_errors

SPACING_MM = np.array([8.0, 1.0, 1.0])


def build_cylinder(radius, slices=slice(0, 6)):
    mask = np.zeros((6, 70, 70), bool)
    mask[slices] = np.hypot(*np.indices((70, 70)) - 34.3) < radius
    return mask


def test_compute_overlap_weights_structures_by_size():
    reference = np.array([1, 1, 1, 1, 1, 1, 2, 2, 0])
    prediction = np.array([1, 1, 1, 1, 1, 1, 1, 2, 2])
    assert compute_overlap(prediction, reference, [2]) == {"dice": 1 / 2, "jaccard": 1 / 3}
    assert compute_overlap(prediction, reference, [1, 2]) == {"dice": 14 / 17, "jaccard": 7 / 10}


def test_compute_surface_errors_gives_radius_difference_of_cylinders():
    errors = compute_surface_errors(build_cylinder(20), build_cylinder(23), SPACING_MM)
    assert errors["mean_mm"] == pytest.approx(3, abs=0.15)
    assert errors["mean_mm"] <= errors["p95_mm"] <= errors["max_mm"] < 4


def test_compute_surface_errors_counts_end_slices_separately():
    errors = compute_surface_errors(build_cylinder(20), build_cylinder(20, slice(2, 6)), SPACING_MM)
    assert errors["max_mm"] == pytest.approx(0, abs=1e-4)
    assert errors["end_slices"] == 2

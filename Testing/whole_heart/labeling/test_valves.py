import numpy as np
import pytest
from scipy import ndimage

from heartfit.geometry.heart_mesh import VALVES
from heartfit.whole_heart.labeling.valves import smooth_valves
from Testing.whole_heart.helpers import fit_frame


def measure_roughness_mm(labels, grid, label_pair):
    """Return the RMS distance of the voxels at an interface from the quadric that fits them."""
    first, second = label_pair
    points = grid.to_world(np.argwhere((labels == first) & ndimage.binary_dilation(labels == second)))
    points -= points.mean(axis=0)
    x, y, heights = np.linalg.svd(points, full_matrices=False)[2] @ points.T
    terms = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    return np.std(heights - terms @ np.linalg.lstsq(terms, heights, rcond=None)[0])


def test_smooth_valves_removes_waves_and_keeps_volumes(ct_phantom):
    grid, labels = ct_phantom.grid, ct_phantom.labels.copy()
    heart = fit_frame(labels, grid).heart
    waves = 2 * np.prod(np.sin(np.indices(labels.shape) / 1.7), axis=0)
    for first, second in VALVES.values():
        distances = [ndimage.distance_transform_cdt(ct_phantom.labels != label) for label in (first, second)]
        contact_mask = (distances[0] == 0) & ndimage.binary_dilation(distances[1] == 0)
        is_pair = np.isin(ct_phantom.labels, (first, second)) & ndimage.binary_dilation(contact_mask, iterations=2)
        labels[is_pair] = np.where(distances[0] - distances[1] < 2 * waves, first, second)[is_pair]
    ragged = labels.copy()
    smooth_valves(labels, grid, heart)
    assert np.array_equal(labels > 0, ragged > 0)
    for label_pair in VALVES.values():
        assert measure_roughness_mm(ragged, grid, label_pair) > 1.0
        assert measure_roughness_mm(labels, grid, label_pair) < 0.7
        for label in label_pair:
            assert np.sum(labels == label) == pytest.approx(np.sum(ct_phantom.labels == label), rel=0.03)

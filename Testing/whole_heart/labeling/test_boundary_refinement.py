import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import LV
from heartfit.whole_heart.labeling.boundary_refinement import compute_tissue_odds
from heartfit.whole_heart.labeling.postprocessing import resample_to_labels


def test_compute_tissue_odds_recovers_detail_only_from_finer_scan():
    grid = Grid((60, 60, 60), np.zeros(3), 0.8 * np.eye(3))
    x, y, z = compute_voxel_positions_3xn(grid) - 23.6
    expected = np.sqrt(x**2 + y**2 + z**2) < 14 + 1.2 * np.sin(8 * np.arctan2(x, y))
    scan = Volume(np.where(expected, np.float32(100), np.float32(50)), grid)
    coarse = scan.downsample(2.0)
    blood_probability = apply_gaussian_filter(coarse.values / 50 - 1, 0.6)
    probabilities = Volume(np.array([1 - blood_probability, blood_probability]), coarse.grid)
    boxes = [tuple(slice(0, size) for size in coarse.grid.shape)]

    def count_errors(tissue_odds):
        return np.sum(resample_to_labels(grid, probabilities, boxes, [LV.label], tissue_odds) != expected)

    odds = compute_tissue_odds(scan, coarse, blood_probability > 0.5, Modality.MRI, 5.0)
    assert count_errors(odds) < 0.7 * count_errors(None)
    assert compute_tissue_odds(coarse, coarse, blood_probability > 0.5, Modality.MRI, 5.0) is None

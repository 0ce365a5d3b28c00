import numpy as np
import pytest

from heartfit.image.scan import Scan
from heartfit.io.image_files.writer import write_scan
from heartfit.io.images import read_scan
from Testing.io.sample_images import CINE, GRID, assert_is_sample_grid


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize(("scale", "nrrd_type"), [(1, b"short"), (0.3, b"float"), (100, b"float")])
def test_write_scan_round_trips_in_smallest_lossless_type(tmp_path, frame_count, scale, nrrd_type):
    voxels = CINE[:frame_count].astype(np.float32) * scale
    path = tmp_path / "scan.nrrd"
    write_scan(path, Scan(voxels, GRID, oriented=True))
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.voxels, voxels)
    assert_is_sample_grid(scan.grid, atol=1e-9)
    assert b"type: " + nrrd_type in path.read_bytes()

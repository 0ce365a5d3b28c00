import numpy as np
import SimpleITK as sitk

from heartfit.geometry.grid import Grid
from heartfit.io.image_files.reader import read_frames
from heartfit.io.seg_nrrd import SegmentHeader, write_segments


def test_write_segments_is_read_by_itk_with_any_name(tmp_path):
    labels = np.random.default_rng(0).integers(0, 2, (6, 5, 4), np.uint8).T
    grid = Grid(labels.shape, np.array([1.5, -2, 3]), np.array([[0, 0, 3.0], [0.6, 0.8, 0], [-1.6, 1.2, 0]]))
    name = "Außen\\nwand: a:=b\n\nc"
    path = tmp_path / "labels.seg.nrrd"
    write_segments(path, labels, grid, [SegmentHeader("key", name, (255, 0, 0), 1, "")])

    (actual_labels,), actual_grid = read_frames(path, None)
    np.testing.assert_array_equal(actual_labels, labels)
    assert actual_grid.matches(grid)
    image = sitk.ReadImage(path)
    assert image.GetMetaData("Segment0_Name") == name
    assert image.GetMetaData("Segment0_Extent") == "0 5 0 4 0 3"

import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.errors import InputError
from heartfit.io.image_files import voxels
from heartfit.io.images import read_scan, to_sitk
from Testing.io.sample_images import GRID


def test_sanitize_voxels_fills_non_finite_values_in_a_copy():
    ramp = np.indices(GRID.shape, np.float32).sum(axis=0) + 5
    with_gaps = ramp.copy()
    with_gaps[2, 4, 4], with_gaps[3, 7, 2], with_gaps[4] = np.nan, np.inf, np.nan
    image = to_sitk(with_gaps, GRID)
    scan = read_scan(image)
    np.testing.assert_array_equal(scan.voxels[0, :4], ramp[:4])
    assert (scan.voxels[0, 4] == 5).all()
    assert [warning.code for warning in scan.warnings] == [WarningCode.NON_FINITE_VOXELS]
    assert "110 voxels" in scan.warnings[0].text
    assert np.isnan(image[4, 4, 2])


@pytest.mark.parametrize("size", ["2048 2048 2048 1", "4 4 4 99999999"])
def test_check_voxel_count_rejects_huge_image_from_header(tmp_path, size):
    path = tmp_path / "a.mha"
    path.write_text(f"NDims = 4\nDimSize = {size}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n")
    with pytest.raises(InputError, match="more than the limit"):
        read_scan(path)


def test_max_voxel_count_allows_whole_body_ct_and_long_cine():
    assert 512 * 512 * max(2000, 30 * 100) <= voxels.MAX_VOXEL_COUNT

import numpy as np
import pytest

from heartfit.api.segmentation import segment_whole_heart
from heartfit.diagnostics import WarningCode
from heartfit.io.images import to_sitk
from heartfit.structures import LV
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.whole_heart.helpers import compute_mean_dice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("modality", "transform", "description"),
    [
        ("mri", np.diag([-1, 1, 1]), "situs inversus"),
        ("ct", np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]), "back is the patient's feet"),
    ],
)
def test_retry_with_reorientation_labels_heart_despite_wrong_header(modality, transform, description):
    phantom = generate_heart_phantom(modality, step_mm=2.5)
    grid = phantom.grid.transform(transform)
    (frame,) = segment_whole_heart(to_sitk(phantom.voxels, grid)).frames
    assert frame.warnings[0].code is WarningCode.UNEXPECTED_ORIENTATION
    assert description in frame.warnings[0].text
    assert np.array_equal(frame.state.pose, transform.T)
    assert compute_mean_dice(frame.labels, phantom.labels) > 0.85
    heart_center = grid.to_world(np.argwhere(frame.labels).mean(axis=0))
    assert np.linalg.norm(frame.state.match.center - heart_center) < 12
    cavity_points = grid.to_world(np.argwhere(frame.labels == LV.label))
    for surface in (frame.surfaces[LV.key], frame.heart.surface([LV.label])):
        assert surface.compute_volume() / 1000 == pytest.approx(len(cavity_points) * grid.voxel_volume_ml, rel=0.15)
        assert np.linalg.norm(surface.points.mean(axis=0) - cavity_points.mean(axis=0)) < 12

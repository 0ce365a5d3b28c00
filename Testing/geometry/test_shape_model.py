import numpy as np
from scipy.spatial.transform import Rotation

from heartfit.geometry.shape_model import fit_shape_model


def test_fit_shape_model_ignores_pose_and_finds_single_mode():
    rng = np.random.default_rng(0)
    mean, mode = rng.normal(size=(2, 40, 3))
    rotations = Rotation.from_rotvec(rng.normal(0, 0.2, (12, 3))).as_matrix()
    shapes = np.array([(mean + rng.normal(0, 0.05) * mode) @ rotation + rng.normal(size=3) for rotation in rotations])
    assert len(fit_shape_model(shapes, variance_fraction=0.99).modes) == 1

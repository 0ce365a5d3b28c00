from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import heartfit
from heartfit.cli.main import main
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.geometry.mesh import Mesh
from heartfit.image.scan import Scan
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import AORTA, LA, LV, RA, RV, STRUCTURES, TRUNK

# Balls in the heart's own coordinates: lateral, anterior and apical. The trunk marks the anterior wall.
BALLS = {
    LV: (0, 0, 30),
    LA: (0, 0, -15),
    RV: (-30, 0, 30),
    RA: (-30, 0, -15),
    AORTA: (-20, 20, -10),
    TRUNK: (0, 28, 30),
}
LANDMARKS = {
    "Mitral valve": (0, 0, 0),
    "Apex": (0, 0, 60),
    "Tricuspid valve": (-30, 0, 5),
    "Aortic valve": (-15, 15, 0),
    "Anterior insertion": (-15, 20, 30),
    "Inferior insertion": (-15, -20, 32),
}


def build_heart_result(handedness=1, frame_count=1):
    rotation = handedness * Rotation.from_rotvec([0.9, -0.4, 0.3]).as_matrix()
    grid = Grid((52, 60, 60), np.array([-60.0, -60, -62]), np.array([[0, 0, 2.5], [0, 2, 0], [2, 0, 0]]))
    positions = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) @ rotation.T
    labels = np.zeros(grid.shape, np.uint8)
    for structure, center in BALLS.items():
        labels[np.linalg.norm(positions - center, axis=-1) < 11] = structure.label
    landmarks = {name: np.array(position) @ rotation for name, position in LANDMARKS.items()}
    points = np.vstack([(np.array([*BALLS.values()]) + side) @ rotation for side in (-11, 11)])
    mesh = HeartMesh(Mesh(points, np.array([[0, 1, 2]])), np.array([[1, 0]]), landmarks)
    result_frames = tuple(Frame(index, labels, heart=mesh) for index in range(frame_count))
    scan = Scan(np.array([100 * (labels > 0) + index for index in range(frame_count)], np.float32), grid, oriented=True)
    return Result(grid=grid, frames=result_frames, structures=STRUCTURES[:7], pipeline=Pipeline.LABELS, scan=scan)


def compute_centroids(labels):
    """Return each structure's centroid as (right, up) in pixels."""
    return {
        structure: np.argwhere(labels == structure.label).mean(axis=0)[::-1] * [1, -1]
        for structure in BALLS
        if structure.label in labels
    }


@pytest.mark.parametrize("handedness", [1, -1])
def test_reslice_uses_standard_view_orientation(handedness):
    result = build_heart_result(handedness)
    two, three, four = (
        compute_centroids(heartfit.reslice(result, f"{n}-chamber").labels[0, 0]) for n in ("two", "three", "four")
    )
    assert {*four} == {LV, RV, LA, RA} and four[RV][0] < four[LV][0] and four[LV][1] > four[LA][1]
    assert {*two} == {LV, LA, TRUNK} and two[LV][0] > two[LA][0] and two[TRUNK][1] > two[LV][1]
    assert {*three} == {LV, LA, AORTA} and three[LV][0] < three[LA][0] and three[AORTA][1] > three[LA][1]
    stack, plane = heartfit.reslice(result, "short-axis"), heartfit.planes(result)["short-axis"]
    short = compute_centroids(stack.labels[0, round(stack.grid.to_index(plane.centre)[0])])
    assert {*short} == {LV, RV, TRUNK} and short[RV][0] < short[LV][0] and short[TRUNK][1] > short[LV][1]


def test_reslice_stack_preserves_volumes_and_positions():
    result = build_heart_result()
    stack = heartfit.reslice(result, "short-axis", step_mm=2)
    for structure in BALLS:
        actual, expected = (
            np.argwhere(labels == structure.label) for labels in (stack.labels[0], result.frames[0].labels)
        )
        assert len(actual) * stack.grid.voxel_volume_ml == pytest.approx(5.6, rel=0.06)
        np.testing.assert_allclose(
            stack.grid.to_world(actual.mean(0)), result.grid.to_world(expected.mean(0)), atol=0.4
        )
    assert np.mean((stack.voxels > 50) == (stack.labels > 0)) > 0.99


def test_export_planes_writes_every_frame_and_does_not_overwrite(tmp_path):
    result = build_heart_result(frame_count=2)
    heartfit.save(result, tmp_path / "result")
    command = ["export", "planes", str(tmp_path / "result"), "--out", str(tmp_path / "planes")]
    assert main(command) == 0 and main(command) == 2
    assert len(list((tmp_path / "planes").iterdir())) == 4 * 3
    expected = heartfit.reslice(result, "four-chamber")
    image, labels = (sitk.ReadImage(tmp_path / f"planes/four-chamber{suffix}.nrrd") for suffix in ("", "_001.seg"))
    np.testing.assert_allclose(sitk.GetArrayFromImage(image), expected.voxels, atol=0.01)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(labels), expected.labels[1])
    np.testing.assert_allclose(labels.GetOrigin(), expected.grid.origin, atol=1e-3)


def test_save_planes_writes_nothing_for_invalid_input(tmp_path):
    result = build_heart_result()
    without_mesh = replace(result, frames=(replace(result.frames[0], heart=None),))
    for invalid_result, step, message in (
        (without_mesh, 5, "mesh"),
        (replace(result, scan=None), 5, "image"),
        (result, 0, "step_mm=0"),
    ):
        with pytest.raises(InputError, match=message):
            heartfit.save_planes(invalid_result, tmp_path / "planes", step_mm=step)
    assert not list(tmp_path.iterdir())

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from vtkmodules.vtkFiltersCore import vtkImplicitPolyDataDistance
from vtkmodules.vtkIOGeometry import vtkOBJReader, vtkSTLReader
from vtkmodules.vtkIOPLY import vtkPLYReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

import heartfit
from heartfit.cli.main import main
from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError
from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.mesh import find_unique_edges
from heartfit.geometry.polydata import convert_from_polydata, convert_to_polydata
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import AORTA, LA, LV, LV_WALL, RA, RV, STRUCTURES, VEINS

ROTATION = Rotation.from_rotvec([0.3, -0.5, 0.8]).as_matrix()
GRIDS = {"fine": 0.7 * np.eye(3), "stack": np.diag([6, 1.4, 1.4]), "oblique and left-handed": -1.5 * ROTATION}
OFFSET_MM = np.array([900.0, -2000.0, 1500.0])
BALLS = {LV: ((0, 0, 0), 14), LA: ((0, 0, 17), 9), RV: ((0, 25, 0), 8), RA: ((0, 0, 30), 7), LV_WALL: ((0, -15, 0), 6)}


def build_ball_result(steps=GRIDS["oblique and left-handed"]):
    shape = tuple(np.ceil(80 / np.linalg.norm(steps, axis=1)).astype(int))
    grid = Grid(shape, OFFSET_MM - np.array(shape) / 2 @ steps, steps)
    positions, labels = grid.to_world(np.moveaxis(np.indices(shape), 0, -1)) - OFFSET_MM, np.zeros(shape, np.uint8)
    for structure, (center, radius) in reversed(BALLS.items()):
        labels[np.linalg.norm(positions - center, axis=-1) < radius] = structure.label
    return Result(grid=grid, frames=(Frame(0, labels),), structures=STRUCTURES[:6], pipeline=Pipeline.LABELS)


def build_shape_result(select_labels, spacing_mm=(1.0, 1.0, 1.0)):
    """`select_labels` maps the coordinates x, y and z, within 40 mm of 0, to a mask by structure."""
    steps = np.diag(spacing_mm)
    shape = tuple(np.ceil(80 / steps.diagonal()).astype(int))
    grid = Grid(shape, 0.2 - np.array(shape) / 2 @ steps, steps)
    masks = select_labels(*np.moveaxis(grid.to_world(np.moveaxis(np.indices(shape), 0, -1)), -1, 0))
    labels = np.select(list(masks.values()), [structure.label for structure in masks]).astype(np.uint8)
    return Result(grid=grid, frames=(Frame(0, labels),), structures=STRUCTURES, pipeline=Pipeline.LABELS)


def count_spheres(mesh):
    """Return half the Euler characteristic. A non-manifold vertex makes it a fraction."""
    return (len(mesh.points) - len(find_unique_edges(mesh.triangles)[0]) + len(mesh.triangles)) / 2


@pytest.mark.parametrize("steps", GRIDS.values(), ids=GRIDS)
def test_cast_pool_has_volume_of_labels(steps):
    result = build_ball_result(steps)
    model = heartfit.cast(result, ["lv", "LA"])
    voxel_count = result.frames[0].voxel_counts[[LV.label, LA.label]].sum()
    assert model.mesh.is_closed() and count_spheres(model.mesh) == 1 and not model.warnings
    assert model.mesh.compute_volume() / 1000 == pytest.approx(voxel_count * result.grid.voxel_volume_ml, rel=0.02)
    center = np.average(heartfit.cast(result, "lv").mesh.points, axis=0)
    np.testing.assert_allclose(center, OFFSET_MM, atol=0.4)


@pytest.mark.parametrize(("steps", "thickness"), [*zip(GRIDS.values(), (3, 2, 0.5), strict=True)], ids=GRIDS)
def test_cast_shell_has_requested_thickness(steps, thickness):
    result = build_ball_result(steps)
    pool, shell = (heartfit.cast(result, "lv,la", shell_mm=wall).mesh for wall in (None, thickness))
    assert shell.is_closed() and count_spheres(shell) == 2
    distance = vtkImplicitPolyDataDistance()
    distance.SetInput(convert_to_polydata(pool))
    distances_mm = np.array([distance.EvaluateFunction(point) for point in shell.points[::20]])
    is_outer = distances_mm > thickness / 2
    assert 0.5 < is_outer.mean() < 0.75
    # The wall is at its thickest in the crease between the two balls.
    np.testing.assert_allclose(distances_mm, thickness * is_outer, atol=0.3)
    assert distances_mm[is_outer].mean() == pytest.approx(thickness, abs=0.05)
    area = shell.compute_vertex_areas().sum() / 2
    assert shell.compute_volume() == pytest.approx(area * thickness, rel=0.06)


def test_cast_warns_of_separate_and_absent_structures():
    result = build_ball_result()
    pool = heartfit.cast(result)
    assert count_spheres(pool.mesh) == 2
    assert "2 pieces that do not touch: LV cavity + Left atrium + Right atrium; RV cavity" in pool.warnings[0]
    assert "Ascending aorta" in heartfit.cast(result, ["lv", "aorta"]).warnings[0]


@pytest.mark.parametrize(("steps", "thickness"), [*zip(GRIDS.values(), (3, 0.5, 1), strict=True)], ids=GRIDS)
def test_cast_shell_separates_atria(steps, thickness):
    partitioned, unpartitioned = (
        heartfit.cast(build_ball_result(steps), "lv,la,ra", shell_mm=thickness, partitions=partitions)
        for partitions in (True, False)
    )
    assert partitioned.mesh.is_closed() and (count_spheres(partitioned.mesh), count_spheres(unpartitioned.mesh)) == (
        3,
        2,
    )
    assert "Left atrium and Right atrium. They hide" in partitioned.warnings[0] and not unpartitioned.warnings


@pytest.mark.parametrize("smoothing_mm", [0, 5])
@pytest.mark.parametrize("pair", [(LV, RV), (LA, RA)], ids=["ventricular", "atrial"])
def test_cast_keeps_small_septal_defect_open(pair, smoothing_mm):
    def select_labels(x, y, z):
        blood_mask = (np.sqrt(x**2 + y**2 + z**2) < 18) & ((np.abs(z) > 2.5) | (np.hypot(x, y) < 2))
        return {pair[0]: blood_mask & (z < 0), pair[1]: blood_mask}

    result = build_shape_result(select_labels, (3.0, 1.0, 1.0))
    shell = heartfit.cast(result, shell_mm=4, smoothing_mm=smoothing_mm)
    distance = vtkImplicitPolyDataDistance()
    distance.SetInput(convert_to_polydata(shell.mesh))
    assert all(distance.EvaluateFunction(-0.3, 0, z) > 0.8 for z in range(-4, 5))
    assert f"Left open, as a septal defect would be: {pair[0].name} and {pair[1].name}" in shell.warnings[0]


def test_cast_shell_separates_aorta_from_atrium_unless_heart_is_malformed():
    def select_labels(x, y, z):
        return {LA: np.sqrt(x**2 + y**2 + (z - 8) ** 2) < 10, AORTA: np.sqrt(x**2 + y**2 + (z + 8) ** 2) < 10}

    result = build_shape_result(select_labels)
    assert count_spheres(heartfit.cast(result, shell_mm=2).mesh) == 3
    frame = replace(result.frames[0], warnings=(QualityWarning(WarningCode.UNUSUAL_CONNECTION, ""),))
    assert count_spheres(heartfit.cast(replace(result, frames=(frame,)), shell_mm=2).mesh) == 2


@pytest.mark.parametrize(("smoothing_mm", "max_error_degrees"), [(0, 7), (1.5, 4.5), (4, 2.5)])
def test_cast_has_no_terraces_and_keeps_volume(smoothing_mm, max_error_degrees):
    result = build_shape_result(lambda x, y, z: {LA: np.sqrt(x**2 + y**2 + z**2) < 25}, (3.0, 1.5, 1.5))
    mesh = heartfit.cast(result, smoothing_mm=smoothing_mm).mesh
    angles = np.arccos(np.minimum(dot(mesh.compute_vertex_normals(), normalize_vectors(mesh.points)), 1))
    assert np.degrees(np.sqrt(np.mean(angles**2))) < max_error_degrees
    expected_ml = result.frames[0].voxel_counts[LA.label] * result.grid.voxel_volume_ml
    assert mesh.compute_volume() / 1000 == pytest.approx(expected_ml, rel=0.005)


def test_cast_opens_each_free_end_of_a_vessel():
    def select_labels(x, y, z):
        vein_mask = ((np.hypot(x, y) < 5) & (np.abs(z) < 30)) | ((np.hypot(x + y, z) < 6) & (x > 0) & (x < 22))
        return {LA: np.sqrt(x**2 + y**2 + z**2) < 15, VEINS: vein_mask, AORTA: np.hypot(x + 30, y) < 6}

    result = build_shape_result(select_labels)
    # A wall with N openings has N - 1 handles.
    for structures, opening_count in (("la,veins", 3), ("aorta", 2)):
        shell = heartfit.cast(result, structures, shell_mm=1.5, open_ends=True).mesh
        assert shell.is_closed() and count_spheres(shell) == 2 - opening_count
    assert shell.compute_volume() == pytest.approx(np.pi * (7.5**2 - 6**2) * np.ptp(shell.points[:, 2]), rel=0.1)


def test_cast_follows_edited_labels_at_scan_edge():
    result = build_ball_result()
    labels = np.zeros_like(result.frames[0].labels)
    labels[:12, :12, -12:] = labels[30, 30, 30] = LV.label
    model = heartfit.cast(heartfit.with_labels(result, 0, labels))
    assert model.mesh.is_closed() and count_spheres(model.mesh) == 1
    assert model.mesh.compute_volume() == pytest.approx(18**3, rel=0.04)
    labels[:12] = 0
    with pytest.raises(InputError, match="too small"):
        heartfit.cast(heartfit.with_labels(result, 0, labels), shell_mm=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structures": ["heart"]}, "no structure 'heart'"),
        ({"structures": ["aorta"]}, "any labels"),
        ({"structures": []}, "any labels"),
        ({"shell_mm": 0}, "shell_mm=0"),
        ({"shell_mm": float("nan")}, "shell_mm=nan"),
        ({"smoothing_mm": 6}, "smoothing_mm=6"),
        ({"open_ends": True}, "requires a shell"),
        ({"open_ends": True, "shell_mm": 1}, "at least 1.5"),
        ({"frame": 3}, "no frame 3"),
    ],
)
def test_cast_rejects_invalid_request(options, message):
    with pytest.raises(InputError, match=message):
        heartfit.cast(build_ball_result(), **options)


def test_cast_save_is_watertight_in_every_format(tmp_path):
    model = heartfit.cast(build_ball_result(), shell_mm=1.5)
    readers = {"STL": vtkSTLReader(), "obj": vtkOBJReader(), "ply": vtkPLYReader(), "vtp": vtkXMLPolyDataReader()}
    for suffix, reader in readers.items():
        model.save(tmp_path / f"heart.{suffix}")
        reader.SetFileName(str(tmp_path / f"heart.{suffix}"))
        reader.Update()
        mesh = convert_from_polydata(reader.GetOutput())
        assert mesh.is_closed() and len(mesh.points) == len(model.mesh.points)
        assert mesh.compute_volume() == pytest.approx(model.mesh.compute_volume(), rel=1e-3)


def test_export_command_warns_and_does_not_overwrite(tmp_path, capsys):
    heartfit.save(build_ball_result(), tmp_path / "result")
    output_path = tmp_path / "Herz ü.stl"
    assert main(["export", "pool", str(tmp_path / "result"), "--out", str(output_path)]) == 0
    content = output_path.read_bytes()
    assert "do not touch" in capsys.readouterr().err
    shell = ["export", "shell", str(tmp_path / "result"), "--structures", "lv", "--thickness", "1.5", "--out"]
    assert main([*shell, str(output_path)]) == main([*shell, str(tmp_path / "heart.txt")]) == 2
    assert output_path.read_bytes() == content and "already exists" in capsys.readouterr().err
    assert main([*shell, str(tmp_path / "lv.ply")]) == 0
    assert float(capsys.readouterr().out.split(": ")[1].split()[0]) == pytest.approx(4.1, abs=0.2)


def test_export_command_writes_preview_and_names_flag_that_closes_septa(tmp_path, capsys):
    heartfit.save(build_ball_result(), tmp_path / "result")
    shell = ["export", "shell", str(tmp_path / "result"), "--structures", "la,ra", "--out", str(tmp_path / "heart.stl")]
    assert main([*shell, "--preview", str(tmp_path / "heart.txt")]) == 2
    assert not (tmp_path / "heart.stl").exists()
    assert main([*shell, "--smoothing", "1", "--open-ends", "--preview", str(tmp_path / "heart.png")]) == 0
    assert "(--close-septa)" in capsys.readouterr().err
    with Image.open(tmp_path / "heart.png") as image:
        views = np.split(np.array(image.convert("L")), 4, axis=1)
    assert all(view[200, 200] < 250 and view[0, 0] == 255 for view in views)

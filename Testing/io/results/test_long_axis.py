from dataclasses import replace

import numpy as np
import pytest

from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.io.results.reader import read_result
from heartfit.io.results.writer import write_result
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement.notes import describe_withheld_values
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView, UserHinges, Valve, ViewType
from heartfit.result.metadata import ModelIdentity, ModelRole
from heartfit.result.result import Result
from heartfit.structures import LV


@pytest.fixture
def result():
    rng = np.random.default_rng(0)
    stack_grid = Grid((3, 4, 5), np.zeros(3), np.eye(3))
    view_grid = Grid((1, 6, 7), np.ones(3), np.eye(3)[::-1])
    cine = Scan(rng.integers(0, 900, (4, 1, 6, 7)).astype(np.float32), view_grid, oriented=True)
    view = LongAxisView(
        view_type=ViewType.FOUR_CHAMBER,
        grid=view_grid,
        images=rng.integers(0, 255, (4, 6, 7), np.uint8),
        labels=rng.integers(0, 6, (4, 6, 7), np.uint8),
        hinges={Valve.MITRAL: rng.random((4, 2, 3))},
        detected_hinges={Valve.MITRAL: rng.random((4, 2, 3))},
        translation_mm=rng.random(3),
        frame_positions=np.zeros(1),
        user_hinges=(UserHinges(Valve.MITRAL, 2, rng.random((2, 3))),),
    )
    return Result(
        grid=stack_grid,
        frames=(Frame(0, np.ones(stack_grid.shape, np.uint8)),),
        structures=(LV,),
        pipeline=Pipeline.LABELS,
        scan=Scan(rng.random((1, 3, 4, 5), np.float32), stack_grid, oriented=True, long_axis_cines=(cine,)),
        long_axis_views=(view,),
    )


def assert_same_long_axis(actual, expected):
    (actual_view,), (expected_view,) = actual.long_axis_views, expected.long_axis_views
    assert actual_view.view_type is expected_view.view_type
    assert actual_view.grid.matches(expected_view.grid)
    for name in ("images", "labels", "hinges", "detected_hinges", "translation_mm", "frame_positions"):
        np.testing.assert_equal(getattr(actual_view, name), getattr(expected_view, name))
    np.testing.assert_equal(vars(actual_view.user_hinges[0]), vars(expected_view.user_hinges[0]))
    (actual_cine,), (expected_cine,) = actual.scan.long_axis_cines, expected.scan.long_axis_cines
    np.testing.assert_array_equal(actual_cine.voxels, expected_cine.voxels, strict=True)


def test_result_directory_keeps_views_and_cines(result, tmp_path):
    write_result(tmp_path, result, {}, lambda: None)
    assert_same_long_axis(read_result(tmp_path), result)


def test_serialization_keeps_views_and_cines(result):
    assert_same_long_axis(deserialize(serialize(result)), result)


def test_result_directory_has_no_archive_without_cines(result, tmp_path):
    result = replace(result, scan=replace(result.scan, long_axis_cines=()), long_axis_views=())
    write_result(tmp_path, result, {}, lambda: None)
    assert not list(tmp_path.glob("long_axis*"))


def test_result_opens_after_its_images_are_deleted(result, tmp_path):
    write_result(tmp_path, result.with_model(ModelRole.LONG_AXIS, ModelIdentity("views", "", "")), {}, lambda: None)
    for name in ("image.nrrd", "long_axis.packed"):
        (tmp_path / name).unlink()
    loaded = read_result(tmp_path)
    assert (loaded.scan, loaded.long_axis_views) == (None, ())
    assert any("views were deleted" in note for note in describe_withheld_values(loaded))

from dataclasses import replace

import numpy as np
import pytest
import slicer

from heartfit.measurement.volumes import compute_volume_curves
from heartfit.result.valve_plane import ValvePlane
from heartfit.slicer_ui.scene import function, layouts, points, space, views
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.scene.surfaces import SLICE_LINE_COLOR, THICKNESS_ROLE
from heartfit.slicer_ui.scene.valve_planes import FRACTIONS_ROLE, VALVE_PLANES_ROLE
from heartfit.structures import LV, RV


def test_views_draw_heart_and_thickness(user, phantom_scan, phantom_result):
    def compute_red_fraction(name):
        red, green, blue = np.moveaxis(user.host.layout.render_view(name).astype(int), -1, 0)
        return np.mean((red > green + 25) & (red > blue + 25))

    user.load_scan(phantom_scan, phantom_result)
    assert 0 < compute_red_fraction("Red") < 0.01
    user.click("labelsBox")
    assert min(compute_red_fraction(name) for name in ("Red", "Green", "Yellow")) > 0.02
    before = user.host.layout.render_view("1")
    user.click("thicknessBox")
    assert slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(user.case.get_node(THICKNESS_ROLE)).GetVisibility()
    max_thickness_mm = user.read_measurements()["Largest LV wall thickness at the scanned phase"]
    assert user.case.get_node(function.CALIPER_ROLE).GetLineLengthWorld() == pytest.approx(max_thickness_mm, abs=0.1)
    assert (user.host.layout.render_view("1") != before).any(axis=-1).mean() > 0.1
    user.click("thicknessBox")
    user.click("labelsBox")
    user.click("outlinesBox")
    assert compute_red_fraction("Red") == 0
    user.click("outlinesBox")


@pytest.mark.usefixtures("phantom_case")
def test_labels_outline_slices_and_surfaces_outline_cross_views(user):
    def is_displayed(role, view_name):
        return user.case.get_node(role).GetDisplayNode().IsDisplayableInView(views.get_slice_node(view_name).GetID())

    assert [is_displayed(LABELS_ROLE, name) for name in ("Red", "Green")] == [True, False]
    assert [is_displayed(LV.key, name) for name in ("Red", "Green")] == [False, True]
    user.host.select_module(None)
    assert is_displayed(LABELS_ROLE, "Green")


@pytest.mark.usefixtures("phantom_case")
def test_slice_line_follows_main_view(user):
    grid = user.case.grid
    for slice_index in (3, 6):
        user.scroll_to(grid.to_world(np.array([slice_index, 0, 0])))
        pixels = user.host.layout.render_view("Green")[::-1]
        line_color = np.rint(255 * np.array(SLICE_LINE_COLOR))
        row = (np.abs(pixels - line_color) < 3).all(axis=-1).sum(axis=1).argmax()
        point_ras = views.get_slice_node("Green").GetXYToRAS().MultiplyPoint([0, row, 0, 1])[:3]
        assert grid.to_index(point_ras * space.LPS_TO_RAS)[0] == pytest.approx(slice_index, abs=0.1)


def test_all_slices_layout_runs_from_base_to_apex_without_blank_views(user, phantom_scan, phantom_result):
    voxels = phantom_scan.voxels.copy()
    voxels[:, 4] = 0
    slice_indices = np.delete(np.arange(voxels.shape[1]), 4)
    volume = user.load_scan(replace(phantom_scan, voxels=voxels), phantom_result)
    user.select_item("layoutBox", 2)
    view_names = [name for name, view in user.host.layout.views.items() if view.get_view_node().IsMappedInLayout()]
    assert set(view_names) == set(layouts.get_grid_view_names(len(slice_indices)))
    for view_index, index in enumerate(slice_indices):
        node = views.get_slice_node(f"HeartFit{view_index}")
        center = np.array([node.GetSliceToRAS().GetElement(row, 3) for row in range(3)]) * [-1, -1, 1]
        assert phantom_scan.grid.to_index(center)[0] == pytest.approx(index, abs=1e-6)
        assert node.GetLayoutLabel() == str(index + 1)
        assert slicer.app.applicationLogic().GetSliceLogic(node).GetBackgroundLayer().GetVolumeNode() is volume
    user.select_item("layoutBox", 0)


def test_bullseyes_and_curves_follow_edit(user, cine_scan, cine_result):
    def read_curve():
        chart = slicer.mrmlScene.GetSingletonNode(layouts.PLOT_VIEW, "vtkMRMLPlotViewNode").GetPlotChartNode()
        series = chart.GetNthPlotSeriesNode(0)
        return [
            slicer.util.arrayFromTableColumn(series.GetTableNode(), name)
            for name in (series.GetXColumnName(), series.GetYColumnName())
        ]

    def compute_colored_fraction():
        return np.mean(np.ptp(user.host.layout.render_view(layouts.BULLSEYE_VIEW), axis=-1) > 30)

    user.load_scan(cine_scan, cine_result)
    user.select_item("layoutBox", 1)
    np.testing.assert_allclose(read_curve(), [cine_scan.frame_times_ms, compute_volume_curves(cine_result)[LV]])
    volume = user.case.volume
    user.load_scan(cine_scan)
    user.select_volume(volume)
    initial_fraction = compute_colored_fraction()
    user.erase_slice(LV)
    assert read_curve()[1][0] < compute_volume_curves(cine_result)[LV][0] - 5
    assert initial_fraction > 0.2
    assert compute_colored_fraction() != initial_fraction
    user.select_item("layoutBox", 0)


def test_surface_is_hidden_with_its_segment(user, phantom_scan, phantom_result):
    user.load_scan(phantom_scan, phantom_result)
    user.case.get_node(LABELS_ROLE).GetDisplayNode().SetSegmentVisibility(RV.key, False)
    user.wait_until_idle()
    assert user.case.get_node(LV.key).GetDisplayVisibility()
    assert not user.case.get_node(RV.key).GetDisplayVisibility()


@pytest.mark.usefixtures("phantom_case")
def test_layout_replaces_maximized_view_and_zooms_after_resize(user):
    layout_node = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    user.select_item("layoutBox", 1)
    bullseye_node = views.get_slice_node(layouts.BULLSEYE_VIEW)
    layout_node.AddMaximizedViewNode(bullseye_node)
    user.wait_until_idle()
    user.select_item("layoutBox", 1)
    assert layout_node.GetNumberOfMaximizedViewNodes() == 0
    image_size = user.case.get_node(function.BULLSEYES_ROLE).GetImageData().GetDimensions()
    assert np.divide(image_size, bullseye_node.GetFieldOfView())[:2].max() == pytest.approx(1)
    user.select_item("layoutBox", 0)


def test_valve_plane_and_basal_fraction_follow_frame_and_chosen_base(user, cine_scan, cine_result):
    grid = cine_result.grid
    normal = grid.steps[0] / grid.spacing[0]
    frames = []
    for frame, fraction in zip(cine_result.frames, (0.75, 0.5, 0.25), strict=True):
        indices = np.argwhere(frame.labels == LV.label)
        center_index = np.array([indices[0, 0] + 0.5 - fraction, *indices[:, 1:].mean(axis=0)])
        plane = ValvePlane(grid.to_world(center_index), normal)
        frames.append(replace(frame, valve_planes={LV.label: plane}))
    user.load_scan(cine_scan, replace(cine_result, frames=tuple(frames)))
    for frame_index, text in ((0, "LV counts\n75 %"), (2, "LV counts\n25 %")):
        user.get_widget("frameSlider").setValue(frame_index)
        user.wait_until_idle()
        assert user.case.get_node(FRACTIONS_ROLE).GetNthControlPointLabel(0) == text
        polygon_points = slicer.util.arrayFromModelPoints(user.case.get_node(VALVE_PLANES_ROLE)) * space.LPS_TO_RAS
        plane = frames[frame_index].valve_planes[LV.label]
        np.testing.assert_allclose((polygon_points - plane.point) @ normal, 0, atol=1e-3)
    user.scroll_to(points.read_points(user.case.get_node(FRACTIONS_ROLE))[0])
    user.click("inLvBox")
    assert not user.case.get_node(FRACTIONS_ROLE).GetDisplayVisibility()
    assert not user.case.get_node(VALVE_PLANES_ROLE).GetPolyData().GetNumberOfPoints()

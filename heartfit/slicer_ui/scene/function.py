"""Displays cardiac function: the bullseyes, the volume curves, and the caliper at the thickest wall."""

import numpy as np
import slicer
from PIL import Image, ImageDraw
from slicer.i18n import tr as _

from heartfit.geometry.grid import Grid
from heartfit.measurement.volumes import compute_volume_curves
from heartfit.measurement.wall import measure_wall
from heartfit.report.bullseye import draw_bullseyes
from heartfit.report.style import load_font
from heartfit.result.result import Result
from heartfit.slicer_ui.scene import layouts, space, tables, views, volumes
from heartfit.slicer_ui.scene.case import Case
from heartfit.slicer_ui.scene.nodes import Node

BULLSEYES_ROLE = "bullseyes"
CHART_ROLE = "chart"
CURVES_ROLE = "curves"
CALIPER_ROLE = "caliper"

FONT_SIZE_PIXELS = 28
PLACEHOLDER_SIZE_PIXELS = (900, 400)
# The bullseyes are a volume 10 m from the patient, so that no outline or markup intersects them.
IMAGE_ORIGIN_MM = np.array([0.0, 0.0, 10_000.0])


def show_cardiac_function(case: Case, result: Result) -> None:
    """Fill the bullseye view and the plot view of `layouts.FUNCTION_LAYOUT`."""
    _show_in_bullseye_view(case, _draw_bullseye_row(result))
    if plot_view := slicer.mrmlScene.GetSingletonNode(layouts.PLOT_VIEW, "vtkMRMLPlotViewNode"):
        chart = _update_volume_chart(case, result)
        plot_view.SetPlotChartNodeID(chart.GetID() if chart else None)


def show_caliper(case: Case, visible: bool) -> np.ndarray | None:
    """Show or hide the line across the displayed frame's thickest wall.

    Returns:
        The line's (3,) midpoint in LPS mm, or None if no line is shown.
    """
    wall = measure_wall(case.result, case.frame) if visible and case.result and case.frame else None
    if wall is None or wall.caliper is None:
        case.set_visible(CALIPER_ROLE, False)
        return None
    line = case.ensure_node(CALIPER_ROLE, "vtkMRMLMarkupsLineNode", _("thickest wall"), _style_caliper)
    slicer.util.updateMarkupsControlPointsFromArray(line, wall.caliper.endpoints * space.LPS_TO_RAS)
    case.set_visible(CALIPER_ROLE, True)
    return wall.caliper.endpoints.mean(axis=0)


def _style_caliper(line: Node) -> None:
    line.SetName(_("Thickest"))
    line.SetLocked(True)
    line.SetSaveWithScene(False)
    line.CreateDefaultDisplayNodes()
    display = line.GetDisplayNode()
    display.SetSaveWithScene(False)
    display.SetSelectedColor(1, 1, 1)
    display.SetGlyphScale(1.5)
    display.SetPropertiesLabelVisibility(True)


def _draw_bullseye_row(result: Result) -> Image.Image:
    """Return the bullseyes in one row or, if there are none, a placeholder that says how to get them."""
    if bullseyes := draw_bullseyes(result):
        return Image.fromarray(np.hstack([np.asarray(image.convert("RGB")) for image in bullseyes.values()]))
    if any(frame.outdated for frame in result.frames):
        text = _("Refit to corrections to see the bullseye.")
    else:
        text = _("Tick Thickness to see the bullseye.")
    placeholder = Image.new("RGB", PLACEHOLDER_SIZE_PIXELS, "white")
    center = (placeholder.width / 2, placeholder.height / 2)
    ImageDraw.Draw(placeholder).text(center, text, fill="black", font=load_font(FONT_SIZE_PIXELS), anchor="mm")
    return placeholder


def _show_in_bullseye_view(case: Case, image: Image.Image) -> None:
    pixels = np.asarray(image)
    grid = Grid((1, *pixels.shape[:2]), IMAGE_ORIGIN_MM, np.eye(3)[::-1])
    volume = case.ensure_node(BULLSEYES_ROLE, "vtkMRMLVectorVolumeNode", _("bullseyes"))
    volumes.set_voxels(volume, pixels[None], grid)
    volume.CreateDefaultDisplayNodes()
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevelMinMax(0, 255)
    center = grid.to_world((np.array(grid.shape) - 1) / 2)
    screen_axes = views.compute_screen_axes(grid, 0)
    views.set_slice_view(layouts.BULLSEYE_VIEW, volume, center, screen_axes, np.array(image.size))
    if composite := views.get_composite_node(layouts.BULLSEYE_VIEW):
        # Otherwise Slicer would show the next loaded scan in this view.
        composite.SetDoPropagateVolumeSelection(False)


def _update_volume_chart(case: Case, result: Result) -> Node | None:
    """Return the chart node of the volume curves, or None if the result has no curves."""
    curves_ml = compute_volume_curves(result)
    if not curves_ml:
        return None
    frame_indices = [frame.index for frame in result.frames]
    if result.frame_times_ms:
        x_title = _("Time (ms)")
        x_values = np.take(result.frame_times_ms, frame_indices)
    else:
        x_title = _("Frame")
        x_values = np.array(frame_indices)
    columns = {x_title: x_values} | {structure.name: curve for structure, curve in curves_ml.items()}
    table = case.ensure_node(CURVES_ROLE, "vtkMRMLTableNode", _("volumes"))
    tables.write_numeric_columns(table, columns)

    chart = case.ensure_node(CHART_ROLE, "vtkMRMLPlotChartNode", _("volume curves"))
    chart.RemoveAllPlotSeriesNodeIDs()
    chart.SetXAxisTitle(x_title)
    chart.SetYAxisTitle(_("Volume (mL)"))
    for structure in curves_ml:
        series = case.ensure_node(f"{structure.key}Curve", "vtkMRMLPlotSeriesNode", structure.name)
        series.SetName(structure.name)
        series.SetPlotType(series.PlotTypeScatter)
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetXColumnName(x_title)
        series.SetYColumnName(structure.name)
        series.SetColor(*(channel / 255 for channel in structure.color))
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart

"""Converts meshes to polydata, and styles the model nodes that display them."""

from collections.abc import Mapping

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkAppendPolyData, vtkPolyDataNormals

from heartfit.geometry.mesh import Mesh
from heartfit.geometry.polydata import convert_to_polydata
from heartfit.report.style import COLORMAP_RANGES, apply_colormap
from heartfit.result.frame import MedialSurface
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.scene.space import LPS_TO_RAS
from heartfit.structures import LV_WALL, RV_WALL, Structure

# The two parts of a medial surface: where its thickness is measured, and where it is assumed.
THICKNESS_ROLE = "thickness"
ASSUMED_THICKNESS_ROLE = "assumed"
MEDIAL_ROLES = (THICKNESS_ROLE, ASSUMED_THICKNESS_ROLE)
THICKNESS_ARRAY_NAME = "thickness"

COLOR_COUNT = 64
WALL_OPACITY = 0.25
OUTLINE_PIXELS = 2
FEATURE_ANGLE_DEGREES = 60
WHITE = (1.0, 1.0, 1.0)
GRAY = (0.75, 0.75, 0.75)
INITIAL_MODEL_COLOR = (0.3, 0.9, 1.0)
SLICE_LINE_COLOR = (0.3, 0.9, 1.0)


def build_ras_polydata(mesh: Mesh, thickness_mm: np.ndarray | None = None) -> vtkPolyData:
    """Convert an LPS mesh to RAS polydata with normals. `thickness_mm` (N,) becomes its point scalars."""
    if not len(mesh.triangles):
        return vtkPolyData()
    polydata = convert_to_polydata(Mesh((mesh.points * LPS_TO_RAS).astype(np.float32), mesh.triangles))
    if thickness_mm is not None:
        scalars = numpy_to_vtk(thickness_mm, deep=True)
        scalars.SetName(THICKNESS_ARRAY_NAME)
        polydata.GetPointData().SetScalars(scalars)
    normals_filter = vtkPolyDataNormals()
    normals_filter.SetInputData(polydata)
    normals_filter.SetFeatureAngle(FEATURE_ANGLE_DEGREES)
    normals_filter.ConsistencyOff()
    normals_filter.Update()
    return normals_filter.GetOutput()


def build_medial_polydata(medial: MedialSurface, role: str) -> vtkPolyData:
    """Return the part of a medial surface for one of `MEDIAL_ROLES`. Only the measured part has scalars."""
    mesh = medial.mesh
    is_measured = np.isfinite(medial.thickness[mesh.triangles]).all(axis=1)
    if role == THICKNESS_ROLE:
        return build_ras_polydata(Mesh(mesh.points, mesh.triangles[is_measured]), np.nan_to_num(medial.thickness))
    return build_ras_polydata(Mesh(mesh.points, mesh.triangles[~is_measured]))


def build_merged_polydata(meshes: Mapping[str, Mesh]) -> vtkPolyData:
    """Convert LPS meshes to one RAS polydata, which is empty if there are none."""
    append_filter = vtkAppendPolyData()
    append_filter.AddInputData(vtkPolyData())
    for mesh in meshes.values():
        append_filter.AddInputData(build_ras_polydata(mesh))
    append_filter.Update()
    return append_filter.GetOutput()


def style_structure(model: Node, structure: Structure) -> None:
    """Display a structure in its color, in 3D and slice views. Walls are translucent."""
    display = _create_display_node(model, tuple(channel / 255 for channel in structure.color))
    display.SetOpacity(WALL_OPACITY if structure in (LV_WALL, RV_WALL) else 1)
    display.SetVisibility2D(True)


def style_initial_model(model: Node) -> None:
    """Display a model as a thin outline, in slice views only."""
    display = _create_display_node(model, INITIAL_MODEL_COLOR)
    display.SetSliceIntersectionThickness(1)
    display.SetVisibility3D(False)
    display.SetVisibility2D(True)


def style_valve_planes(model: Node) -> None:
    """Display a model as a white line, in slice views only."""
    display = _create_display_node(model, WHITE)
    display.SetVisibility3D(False)
    display.SetVisibility2D(True)


def style_slice_line(model: Node) -> None:
    """Display a model as a thin line in slice views, and exclude it from saved scenes."""
    model.SetSaveWithScene(False)
    display = _create_display_node(model, SLICE_LINE_COLOR)
    display.SetSaveWithScene(False)
    display.SetSliceIntersectionThickness(1)
    display.SetVisibility3D(False)
    display.SetVisibility2D(True)


def style_assumed_thickness(model: Node) -> None:
    """Display a model in translucent gray."""
    _create_display_node(model, GRAY).SetOpacity(WALL_OPACITY)


def style_color_table(color_table: Node) -> None:
    """Fill a color table node with the bullseyes' colormap."""
    color_table.SetTypeToUser()
    color_table.SetNumberOfColors(COLOR_COUNT)
    for index, color in enumerate(apply_colormap(np.linspace(0, 1, COLOR_COUNT))):
        color_table.SetColor(index, str(index), *(color / 255), 1)


def style_thickness(model: Node, color_table: Node, title: str) -> None:
    """Color a model by its thickness scalars, on the bullseye's range, with a legend in 3D views."""
    display = _create_display_node(model, GRAY)
    display.SetActiveScalarName(THICKNESS_ARRAY_NAME)
    display.SetAndObserveColorNodeID(color_table.GetID())
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(*COLORMAP_RANGES["thickness"])
    display.SetScalarVisibility(True)
    # Otherwise back faces have a different hue from the legend's.
    display.SetBackfaceColorHSVOffset(0, 0, 0)
    display.SetAmbient(0.3)
    display.SetDiffuse(0.7)
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(model)
    legend.SetTitleText(title)
    legend.SetLabelFormat("%.0f")
    legend.SetNumberOfLabels(5)
    legend.SetVisibility2D(False)


def _create_display_node(model: Node, color: tuple[float, ...]) -> Node:
    model.CreateDefaultDisplayNodes()
    # Otherwise a control point that is dragged in a slice view would snap to the model in 3D.
    model.SetSelectable(False)
    display = model.GetDisplayNode()
    display.SetColor(*color)
    display.SetSliceIntersectionThickness(OUTLINE_PIXELS)
    return display

"""Displays a whole heart's mesh as a wireframe in 3D views, with the rings of its valves and its landmarks."""

import numpy as np
from slicer.i18n import tr as _
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkAssignAttribute, vtkTubeFilter

from heartfit.geometry.heart_mesh import VALVES, HeartMesh
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.polydata import convert_to_polydata
from heartfit.slicer_ui.scene import points, space
from heartfit.slicer_ui.scene.drawing import MODEL_CLASS
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.scene.outputs import OutputNodes
from heartfit.structures import get_structure

MESH_ROLE = "heartMesh"
RINGS_ROLE = "valveRings"
LANDMARKS_ROLE = "meshLandmarks"
ROLES = (MESH_ROLE, RINGS_ROLE, LANDMARKS_ROLE)

COLOR_ARRAY_NAME = "colors"
MESH_OPACITY = 0.4
RING_RADIUS_MM = 0.9
RING_SIDE_COUNT = 10


def show_heart_mesh(outputs: OutputNodes, heart: HeartMesh | None) -> None:
    """Display `heart`, or hide the nodes if it is None."""
    if heart is not None:
        mesh_model = outputs.ensure_node(MESH_ROLE, MODEL_CLASS, _("mesh"), _style_mesh)
        mesh_model.SetAndObservePolyData(_build_mesh_polydata(heart))
        ring_model = outputs.ensure_node(RINGS_ROLE, MODEL_CLASS, _("valve rings"), _style_model)
        ring_model.SetAndObservePolyData(_build_ring_polydata(heart))
        point_list = outputs.ensure_node(LANDMARKS_ROLE, points.POINT_LIST_CLASS, _("mesh landmarks"), _style_landmarks)
        points.write_points(point_list, list(heart.landmarks.items()))
    for role in ROLES:
        outputs.set_visible(role, heart is not None)


def _build_mesh_polydata(heart: HeartMesh) -> vtkPolyData:
    """Return the mesh in RAS mm. Each triangle has the color of the structure that it encloses."""
    polydata = convert_to_polydata(Mesh(heart.mesh.points * space.LPS_TO_RAS, heart.mesh.triangles))
    inside_labels, outside_labels = heart.face_labels.T
    label_values, indices = np.unique(np.where(inside_labels, inside_labels, outside_labels), return_inverse=True)
    palette = np.array([get_structure(int(label)).color for label in label_values], np.uint8)
    colors = numpy_to_vtk(palette[indices], deep=True)
    colors.SetName(COLOR_ARRAY_NAME)
    polydata.GetCellData().SetScalars(colors)
    return polydata


def _build_ring_polydata(heart: HeartMesh) -> vtkPolyData:
    """Return a tube in RAS mm along the ring of each valve."""
    vertices = vtkPoints()
    vertices.SetData(numpy_to_vtk(heart.mesh.points * space.LPS_TO_RAS, deep=True))
    lines = vtkCellArray()
    for valve in VALVES:
        if ring := heart.ring(valve).tolist():
            lines.InsertNextCell(len(ring) + 1, [*ring, ring[0]])
    polydata = vtkPolyData()
    polydata.SetPoints(vertices)
    polydata.SetLines(lines)
    tube_filter = vtkTubeFilter()
    tube_filter.SetInputData(polydata)
    tube_filter.SetRadius(RING_RADIUS_MM)
    tube_filter.SetNumberOfSides(RING_SIDE_COUNT)
    tube_filter.Update()
    return tube_filter.GetOutput()


def _style_model(model: Node) -> None:
    """The result stores the mesh, so the node is not saved with the scene."""
    model.SetSaveWithScene(False)
    model.SetSelectable(False)
    model.CreateDefaultDisplayNodes()
    model.GetDisplayNode().SetSaveWithScene(False)
    model.GetDisplayNode().SetColor(1, 1, 1)


def _style_mesh(model: Node) -> None:
    _style_model(model)
    display = model.GetDisplayNode()
    display.SetRepresentation(display.WireframeRepresentation)
    display.SetOpacity(MESH_OPACITY)
    display.SetLighting(False)
    display.SetBackfaceColorHSVOffset(0, 0, 0)
    display.SetActiveScalar(COLOR_ARRAY_NAME, vtkAssignAttribute.CELL_DATA)
    display.SetScalarRangeFlag(display.UseDirectMapping)
    display.SetScalarVisibility(True)


def _style_landmarks(node: Node) -> None:
    points.style_annotations(node, points.LANDMARK_COLOR)
    display = node.GetDisplayNode()
    display.SetVisibility2D(False)
    display.SetVisibility3D(True)
    display.SetOccludedVisibility(True)
    display.SetOccludedOpacity(1)

"""The view layout: a real Slicer view for each view node, rendered off screen and only on request."""

from xml.etree import ElementTree

import numpy as np
import slicer
from PIL import Image, ImageDraw, ImageFont
from PySide6 import QtCore
from trame_slicer.views import SliceView, ThreeDView
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkRenderingCore import vtkWindowToImageFilter

LAYOUT_SIZE_PIXELS = (920, 800)
LABEL_FONT_PIXELS = 14


class _ExistingNodeMixin:
    """Uses the node that the layout logic created, as Slicer does. trame-slicer would create and reset its own."""

    def set_scene(self, scene):
        self.set_render_blocked(True)
        self._scene = scene
        self._logic.SetMRMLScene(scene)
        self.set_view_node(self._attach_node(scene))

    def _reset_node_view_properties(self):
        pass


class _SliceView(_ExistingNodeMixin, SliceView):
    def _attach_node(self, scene):
        # The image actor is added first, so that it is drawn below all others.
        self._render_manager.SetImageDataConnection(None)
        self._logic.SetSliceNode(scene.GetSingletonNode(self.name, "vtkMRMLSliceNode"))
        return self._logic.GetSliceNode()


class _ThreeDView(_ExistingNodeMixin, ThreeDView):
    def _attach_node(self, scene):
        self._logic.SetName(self.name)
        return scene.GetSingletonNode(self.name, "vtkMRMLViewNode")


_VIEW_CLASSES = {"vtkMRMLSliceNode": _SliceView, "vtkMRMLViewNode": _ThreeDView}


class Layout(QtCore.QObject):
    """Creates the views of the current layout description. `views` holds them by layout name.

    As in Qt, they are resized by a posted event, after control has returned to the event loop.
    """

    def __init__(self, app):
        super().__init__()
        self._pending_sizes = {}
        self._app = app
        self.views = {}
        self._positions = {}
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(app.scene)
        self._node = self._logic.GetLayoutNode()
        self._node.AddObserver("ModifiedEvent", self._arrange_views, -1.0)
        self._node.SetViewArrangement(self._node.SlicerLayoutFourUpView)

    def customEvent(self, _event):
        while self._pending_sizes:
            name, size = self._pending_sizes.popitem()
            self.views[name].update_size(*size)
            self.views[name].interactor().InvokeEvent("WindowResizeEvent")

    def render_view(self, name):
        """Render a view, and return its (height, width, 3) RGB pixels."""
        view = self.views[name]
        view.render_window().Render()
        capture = vtkWindowToImageFilter()
        capture.SetInput(view.render_window())
        capture.ReadFrontBufferOff()
        capture.Update()
        width, height, _ = capture.GetOutput().GetDimensions()
        return vtk_to_numpy(capture.GetOutput().GetPointData().GetScalars()).reshape(height, width, 3)[::-1].copy()

    def take_screenshot(self):
        """Return an image of all views, with the labels of their title bars. Plot views need Qt, and are blank."""
        image = Image.new("RGB", LAYOUT_SIZE_PIXELS, "white")
        for name, position in self._positions.items():
            image.paste(Image.fromarray(self.render_view(name)), position)
            if label := self.views[name].get_view_node().GetLayoutLabel().strip():
                draw, font = ImageDraw.Draw(image), ImageFont.load_default(LABEL_FONT_PIXELS)
                size = (font.getlength(f" {label} "), LABEL_FONT_PIXELS + 4)
                draw.rectangle([*position, *np.add(position, size)], "#d9d9d9")
                draw.text(position, f" {label} ", "black", font)
        return image

    def send_mouse_events(self, name, point_ras, *events):
        """Move the mouse to a point in a slice view, then invoke the VTK interactor `events`."""
        view = self.views[name]
        ras_to_pixels = np.linalg.inv(slicer.util.arrayFromVTKMatrix(view.get_view_node().GetXYToRAS()))
        view.interactor().SetEventPosition(*np.rint(ras_to_pixels @ [*point_ras, 1])[:2].astype(int).tolist())
        for event in ("MouseMoveEvent", *events):
            view.interactor().InvokeEvent(event)

    def _arrange_views(self, *_event):
        self._positions = {}
        if description := self._node.GetCurrentLayoutDescription():
            root = ElementTree.fromstring(description)
            if self._node.GetNumberOfMaximizedViewNodes():
                view_node = self._node.GetMaximizedViewNode(0)
                attributes = {"class": view_node.GetClassName(), "singletontag": view_node.GetSingletonTag()}
                root = ElementTree.Element("view", attributes)
            self._position_element(root, np.zeros(2), np.array(LAYOUT_SIZE_PIXELS, float))
        QtCore.QCoreApplication.postEvent(self, QtCore.QEvent(QtCore.QEvent.Type.User))
        for name, view in self.views.items():
            view.set_mapped_in_layout(name in self._positions)

    def _position_element(self, element, corner, size):
        if element.tag == "layout":
            is_split_axis = np.array([element.get("type") == "horizontal", element.get("type") != "horizontal"])
            item_size = np.where(is_split_axis, size / len(element), size)
            step = np.where(is_split_axis, item_size, 0)
            for index, item in enumerate(element):
                self._position_element(item[0], corner + index * step, item_size)
        elif view_class := _VIEW_CLASSES.get(element.get("class")):
            name = element.get("singletontag")
            if name not in self.views:
                self.views[name] = view_class(self._app.scene, self._app.app_logic, name)
                self.views[name].render_window().SetMultiSamples(0)
            self._pending_sizes[name] = size - 2
            self._positions[name] = tuple(corner.astype(int) + 1)

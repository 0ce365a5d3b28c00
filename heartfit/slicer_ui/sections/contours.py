"""Dragging and redrawing the contours of a short-axis frame. Each edit becomes a pin."""

from typing import override

import numpy as np
import slicer
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkCommand

from heartfit.myocardium.pins import build_redrawn_pin, sample_contour_handles
from heartfit.result.corrections import Pin
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene import points
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer

HANDLES_ROLE = "contourHandles"
CURVE_ROLE = "redrawnContour"
CURVE_CLASS = "vtkMRMLMarkupsCurveNode"
HANDLE_GLYPH_PERCENT = 1.7


class ContourSection(Section):
    """Drag shows handles on all contours of the frame. Redraw collects one curve after another."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._handles: list[Pin] = []
        self._handles_frame: Frame | None = None
        self._is_dragging = False
        self._is_redrawing = False
        self._drag_button = widgets.claim("dragButton")
        self._redraw_button = widgets.claim("redrawButton")
        # Points cannot be changed while Slicer is still handling the mouse event.
        self._drag_timer = create_single_shot_timer(lambda: controller.run_action(self._apply_drag))
        self._curve_timer = create_single_shot_timer(lambda: controller.run_action(self._apply_curve))
        self.connect_click(self._drag_button, self._toggle_dragging)
        self.connect_click(self._redraw_button, self._toggle_redrawing)

    @override
    def refresh(self) -> None:
        self.observe_node(points.get_interaction_node(), (vtkCommand.ModifiedEvent,), self._on_interaction_modified)
        self._redraw_button.checked = self._is_redrawing
        if points.is_any_placing():
            self._drag_button.checked = False
        if self.result is None:
            return
        case = self.case
        is_shown = self._drag_button.checked and not (case.cine and case.cine.is_playing)
        frame = case.frame if is_shown and case.frame and isinstance(case.frame.state, MedialFitState) else None
        if frame is not None and frame is not self._handles_frame and not self._is_dragging:
            self._show_handles(frame)
        case.set_visible(HANDLES_ROLE, frame is not None)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._drag_timer.stop()
        self._curve_timer.stop()
        self._handles_frame = None
        self._is_dragging = False
        self._drag_button.checked = False
        if (case := self.controller.case) is not None:
            self._stop_redrawing()
            case.set_visible(HANDLES_ROLE, False)

    def _show_handles(self, frame: Frame) -> None:
        markups = slicer.vtkMRMLMarkupsNode
        node = self.case.ensure_node(HANDLES_ROLE, points.POINT_LIST_CLASS, _("contour handles"), _style_points)
        self.observe_node(node, (markups.PointStartInteractionEvent,), self._on_drag_started)
        self.observe_node(node, (markups.PointEndInteractionEvent,), self._on_drag_ended)
        self._handles_frame = frame
        self._handles = sample_contour_handles(frame, self.case.grid)
        points.write_points(node, [("", np.array(handle.point)) for handle in self._handles])

    def _toggle_dragging(self) -> None:
        self.jobs.clear_message()
        if self._drag_button.checked:
            points.get_interaction_node().SwitchToViewTransformMode()
            self._stop_playing()
            self.jobs.show_message(_("Drag a dot to where its contour should pass."))

    def _apply_drag(self) -> None:
        frame, self._handles_frame = self._handles_frame, None
        self._is_dragging = False
        positions = points.read_points(self.case.get_node(HANDLES_ROLE))
        if frame is None or frame.index != self.case.frame_index or len(positions) != len(self._handles):
            return
        distances_mm = np.linalg.norm(positions - [handle.point for handle in self._handles], axis=1)
        index = distances_mm.argmax()
        if distances_mm[index] >= points.MIN_DRAG_MM:
            # The handle stays where it was dropped until the frame has followed.
            handle = self._handles[index]
            self.controller.pin_added.emit(Pin(handle.label, tuple(positions[index]), origin=handle.point))
            self._handles[index] = Pin(handle.label, tuple(positions[index]))
            self._handles_frame = frame

    def _toggle_redrawing(self) -> None:
        self.jobs.clear_message()
        if self._is_redrawing:
            self._apply_curve(restart=False)
            return
        self._stop_playing()
        self._start_redrawing()
        self.jobs.show_message(_("Click along the boundary, from the contour back to it. Right-click to finish."))

    def _start_redrawing(self) -> None:
        node = self.case.ensure_node(CURVE_ROLE, CURVE_CLASS, _("redrawn contour"), _style_points)
        self.case.set_visible(CURVE_ROLE, True)
        points.start_placing(node, persistent=True)
        self._is_redrawing = True

    def _stop_redrawing(self) -> None:
        self._is_redrawing = False
        if (node := self.case.get_node(CURVE_ROLE)) is not None:
            points.stop_placing(node)
            node.RemoveAllControlPoints()

    def _apply_curve(self, restart: bool = True) -> None:
        """Apply a curve whose placement has ended. An empty curve, or another tool, switches this tool off."""
        if not self._is_redrawing or self.result is None:
            return
        node = self.case.get_node(CURVE_ROLE)
        if restart and points.is_placing(node):
            return
        positions = np.zeros((0, 3)) if node is None else points.read_points(node)
        self._stop_redrawing()
        if len(positions) and restart and not points.is_any_placing():
            self._start_redrawing()
        if len(positions) > 1 and self.case.frame is not None:
            self.controller.pin_added.emit(build_redrawn_pin(self.case.frame, self.case.grid, positions))

    def _stop_playing(self) -> None:
        if self.case.cine:
            self.case.cine.set_playing(False)

    def _on_drag_started(self, *_event: object) -> None:
        self._is_dragging = True

    def _on_drag_ended(self, *_event: object) -> None:
        self._drag_timer.start(0)

    def _on_interaction_modified(self, *_event: object) -> None:
        self._curve_timer.start(0)


def _style_points(node: Node) -> None:
    points.style_annotations(node, points.PIN_COLOR)
    node.SetLocked(False)
    node.GetDisplayNode().SetPointLabelsVisibility(False)
    node.GetDisplayNode().SetPropertiesLabelVisibility(False)
    node.GetDisplayNode().SetGlyphScale(HANDLE_GLYPH_PERCENT)

"""Correction of a valve's hinges in a long-axis view, by dragging one or by clicking both."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import override

import numpy as np
import slicer
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkCommand

from heartfit.errors import InputError
from heartfit.result.frame import Frame
from heartfit.result.history import update_correction_status
from heartfit.result.long_axis import LongAxisView, Valve, ViewType
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.job_controller import Action
from heartfit.slicer_ui.scene import long_axis, points
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer
from heartfit.worker.protocol import Task

CLICKS_ROLE = "clickedHinges"
HINGE_COUNT = 2


class HingeSection(Section):
    """Collects a valve's hinges in one frame of one view. That frame follows first, and then the others."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._valve = Valve.MITRAL
        self._frame_index = 0
        self._group = widgets.claim("hingeBox")
        self._reset_button = widgets.claim("resetHingesButton")
        self._buttons = {Valve.MITRAL: widgets.claim("mitralButton"), Valve.TRICUSPID: widgets.claim("tricuspidButton")}
        # The points cannot be removed while Slicer is still handling the click.
        self._click_timer = create_single_shot_timer(lambda: controller.run_action(self._apply_clicks))
        self._drag_timer = create_single_shot_timer(lambda: controller.run_action(self._apply_drag))
        self._preview_timer = create_single_shot_timer(lambda: controller.run_action(self._discard_preview))
        self._previewed_frames: tuple[Frame, Frame] | None = None
        self._drag_observers = {view_type: partial(self._on_hinge_dragged, view_type) for view_type in ViewType}
        self._dragged_view_type = ViewType.TWO_CHAMBER
        controller.job_canceled.connect(lambda: self._preview_timer.start(0))
        for valve, button in self._buttons.items():
            self.connect_click(button, partial(self._toggle_placement, valve))
        self.connect_click(self._reset_button, self._reset_next_valve)

    @override
    def refresh(self) -> None:
        node = self._clicks_node
        self._group.visible = bool(self._views)
        self._group.enabled = self.jobs.is_idle
        self._reset_button.enabled = any(view.user_hinges for view in self._views)
        self._buttons[Valve.TRICUSPID].enabled = any(view.view_type is ViewType.FOUR_CHAMBER for view in self._views)
        self.observe_node(node, points.CHANGE_EVENTS, self._on_clicks_modified)
        self.observe_node(points.get_interaction_node(), (vtkCommand.ModifiedEvent,), self.on_node_modified)
        for view in self._views:
            hinges_node = self.case.get_node(long_axis.HINGES_ROLE_PREFIX + view.view_type)
            events = (slicer.vtkMRMLMarkupsNode.PointEndInteractionEvent,)
            self.observe_node(hinges_node, events, self._drag_observers[view.view_type])
            if hinges_node is not None:
                hinges_node.SetLocked(not self.jobs.is_idle)
        if node is not None:
            if not self.jobs.is_idle:
                points.stop_placing(node)
            # A single hinge is discarded when placement ends, or the frame changes.
            if not points.is_placing(node) or self.case.frame_index != self._frame_index:
                self._clear_clicks()
            self._frame_index = self.case.frame_index
        for valve, button in self._buttons.items():
            button.checked = points.is_placing(node) and valve is self._valve

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._click_timer.stop()
        self._drag_timer.stop()
        points.stop_placing(self._clicks_node)
        self._clear_clicks()

    @property
    def _views(self) -> Sequence[LongAxisView]:
        return self.result.long_axis_views if self.result else ()

    @property
    def _clicks_node(self) -> Node | None:
        return self.case.get_node(CLICKS_ROLE) if self.controller.case else None

    def _clear_clicks(self) -> None:
        if (node := self._clicks_node) is not None and node.GetNumberOfDefinedControlPoints():
            node.RemoveAllControlPoints()

    def _toggle_placement(self, valve: Valve) -> None:
        is_checked = self._buttons[valve].checked
        points.stop_placing(self._clicks_node)
        self._clear_clicks()
        self.jobs.clear_message()
        if not is_checked:
            return
        case = self.case
        self._valve = valve
        if case.cine:
            case.cine.set_playing(False)
        self.controller.long_axis_requested.emit()
        node = case.ensure_node(CLICKS_ROLE, points.POINT_LIST_CLASS, _("new hinges"), long_axis.style_clicked_hinges)
        case.set_visible(CLICKS_ROLE, True)
        points.start_placing(node, persistent=True)
        self.jobs.show_message(_("Click the valve's two hinges in one long-axis view."))

    def _on_clicks_modified(self, *_event: object) -> None:
        self._click_timer.start(0)

    def _apply_clicks(self) -> None:
        node = self._clicks_node
        if node is None or not self._views or node.GetNumberOfDefinedControlPoints() < HINGE_COUNT:
            return
        positions = points.read_points(node)[:HINGE_COUNT]
        points.stop_placing(node)
        self._clear_clicks()
        view = long_axis.find_clicked_view(self._views, positions)
        if self._valve is Valve.TRICUSPID and view.view_type is not ViewType.FOUR_CHAMBER:
            raise InputError(_("Click the tricuspid hinges in the 4-chamber view."))
        self._submit_hinges(view, self._valve, positions - view.translation_mm)

    def _on_hinge_dragged(self, view_type: ViewType, *_event: object) -> None:
        self._dragged_view_type = view_type
        self._drag_timer.start(0)

    def _apply_drag(self) -> None:
        view = next((view for view in self._views if view.view_type is self._dragged_view_type), None)
        if view is None:
            return
        positions = points.read_points(self.case.get_node(long_axis.HINGES_ROLE_PREFIX + view.view_type))
        view_frame_index = view.find_view_frame(self.case.frame_index)
        old_positions = np.array([hinges[view_frame_index] for hinges in view.hinges.values()])
        if positions.size == old_positions.size:
            new_positions = positions.reshape(old_positions.shape) - view.translation_mm
            distances_mm = np.linalg.norm(new_positions - old_positions, axis=-1).max(axis=1)
            if distances_mm.max() >= points.MIN_DRAG_MM and self.jobs.is_idle:
                index = distances_mm.argmax()
                self._submit_hinges(view, Valve(list(view.hinges)[index]), new_positions[index])
                return
        self._discard_preview()

    def _discard_preview(self) -> None:
        """Restore the previewed frame and the displayed hinges, after a correction that was not completed."""
        previewed_frames, self._previewed_frames = self._previewed_frames, None
        if (result := self.result) is None:
            return
        if previewed_frames and previewed_frames[1] in result.frames:
            self.case.update_result(update_correction_status(result.with_frame(previewed_frames[0])), amend=True)
        hinges_node = self._views and self.case.get_node(long_axis.HINGES_ROLE_PREFIX + self._views[0].view_type)
        if hinges_node and hinges_node.GetDisplayVisibility():
            long_axis.show_hinges(self.case, self._views, visible=True)

    def _reset_next_valve(self, amend: bool = False) -> None:
        """Each job restores one valve in one view, and then calls this again."""
        view = next((view for view in self._views if view.user_hinges), None)
        if view is not None and (result := self.controller.commit_edits()) is not None:
            arguments = self._build_arguments(result, view, view.user_hinges[0].valve, None)
            self._submit_all_frames(arguments, result, amend, then=partial(self._reset_next_valve, amend=True))

    def _submit_hinges(self, view: LongAxisView, valve: Valve, positions: np.ndarray) -> None:
        """`positions` are (2, 3) LPS mm on the view as it was scanned."""

        def on_success(preview: Result) -> None:
            if not self.controller.apply_refitted_frames(result, preview.frames):
                self._on_failure(InputError(_("The labels were edited meanwhile. Correct the hinges again.")))
            elif (previewed_result := self.result) is not None:
                self._previewed_frames = (frame, previewed_result.frame(frame.index))
                self._submit_all_frames(arguments, previewed_result, amend=True)

        result = self.controller.commit_edits()
        if result is None:
            return
        arguments = self._build_arguments(result, view, valve, positions)
        frame = self.case.frame or result.frames[0]
        preview_arguments = {**arguments, "result": replace(result, frames=(frame,))}
        self.controller.submit_result_job(
            _("Refitting"), Task.APPLY_HINGES, preview_arguments, on_success, self._on_failure
        )

    def _submit_all_frames(
        self, arguments: Mapping[str, object], displayed_result: Result, amend: bool, then: Action | None = None
    ) -> None:
        def on_success(corrected_result: Result) -> None:
            if not self.controller.apply_refitted_frames(displayed_result, corrected_result.frames, amend):
                self._on_failure(InputError(_("The labels were edited meanwhile. Correct the hinges again.")))
                return
            self._previewed_frames = None
            if (result := self.result) is not None:
                # The views also decide whether the stack covers the base, which is a warning about the scan.
                views, warnings = corrected_result.long_axis_views, corrected_result.scan_warnings
                result = replace(result, long_axis_views=views, scan_warnings=warnings)
                self.case.update_result(update_correction_status(result), amend=True)
            if then is not None:
                then()

        description = _("Tracking the hinges")
        self.controller.submit_result_job(description, Task.APPLY_HINGES, arguments, on_success, self._on_failure)

    def _build_arguments(
        self, result: Result, view: LongAxisView, valve: Valve, positions: np.ndarray | None
    ) -> dict[str, object]:
        return {
            "result": result,
            "view": view.view_type,
            "points": positions,
            "frame": 0 if positions is None else view.find_view_frame(self.case.frame_index),
            "valve": valve,
            "model_directory": self.controller.options.model,
        }

    def _on_failure(self, error: Exception) -> None:
        self._discard_preview()
        self.jobs.show_error(error)

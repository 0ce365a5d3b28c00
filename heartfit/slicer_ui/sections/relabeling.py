"""Renames a chamber or a great artery of a whole heart by one click."""

from typing import override

import numpy as np
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkCommand

from heartfit.errors import InputError
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.mesh_models import submit_mesh_job
from heartfit.slicer_ui.scene import points
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer
from heartfit.whole_heart.relabeling import RELABELED_STRUCTURES
from heartfit.worker.protocol import Task

CLICK_ROLE = "relabelingClick"


class RelabelingSection(Section):
    """Collects one click, and has the worker give the cavity there the selected name in the displayed frame."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._root = widgets.root
        self._structure_box = widgets.claim("relabelBox")
        self._structure_box.addItems([structure.name for structure in RELABELED_STRUCTURES])
        self._button = widgets.claim("relabelButton")
        # The point cannot be removed while Slicer is still handling the click.
        self._click_timer = create_single_shot_timer(lambda: controller.run_action(self._apply_click))
        self.connect_click(self._button, self._toggle_placement)

    @override
    def refresh(self) -> None:
        node = self._click_node
        is_available = self.jobs.is_idle and self.result is not None and self.case.frame is not None
        self.observe_node(node, points.CHANGE_EVENTS, self._on_click_modified)
        self.observe_node(points.get_interaction_node(), (vtkCommand.ModifiedEvent,), self.on_node_modified)
        if not is_available:
            points.stop_placing(node)
        self._button.enabled = is_available
        self._button.checked = points.is_placing(node)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._click_timer.stop()
        points.stop_placing(self._click_node)

    @property
    def _click_node(self) -> Node | None:
        return self.case.get_node(CLICK_ROLE) if self.controller.case else None

    def _toggle_placement(self) -> None:
        self.jobs.clear_message()
        if not self._button.checked:
            points.stop_placing(self._click_node)
            return
        case = self.case
        if case.cine:
            case.cine.set_playing(False)
        node = case.ensure_node(CLICK_ROLE, points.POINT_LIST_CLASS, _("clicked cavity"), _style_click)
        node.RemoveAllControlPoints()
        case.set_visible(CLICK_ROLE, True)
        points.start_placing(node)
        self.jobs.show_message(_("Click inside the cavity in a slice view."))

    def _on_click_modified(self, *_event: object) -> None:
        self._click_timer.start(0)

    def _apply_click(self) -> None:
        def on_success(result: Result) -> None:
            frame = result.frame(frame_index)
            if submitted_result and np.array_equal(frame.labels, submitted_result.frame(frame_index).labels):
                self.jobs.show_message(_("That cavity already has this name."))
            elif not self.controller.apply_refitted_frames(submitted_result, [frame]):
                raise InputError(_("The labels were edited meanwhile. Click the cavity again."))

        node = self._click_node
        if node is None or not node.GetNumberOfDefinedControlPoints():
            return
        point = points.read_points(node)[0]
        node.RemoveAllControlPoints()
        structure = RELABELED_STRUCTURES[self._structure_box.currentIndex]
        submitted_result = self.controller.commit_edits()
        frame_index = self.case.frame_index
        arguments = {
            "result": submitted_result,
            "point": point,
            "structure_key": structure.key,
            "frame_index": frame_index,
        }
        submit_mesh_job(self.controller, self._root, _("Relabeling"), Task.RELABEL_CHAMBER, arguments, on_success)


def _style_click(node: Node) -> None:
    points.style_annotations(node, points.PIN_COLOR)
    node.SetLocked(False)

"""Slicer's Segment Editor, with measurements that follow each stroke; the refit to painted labels; undo and redo."""

from collections.abc import Sequence
from functools import partial
from typing import override

import slicer
from slicer.i18n import tr as _

from heartfit.options import ScanType
from heartfit.result.frame import Frame
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.mesh_models import submit_mesh_job
from heartfit.slicer_ui.scene import segments
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import Widget, WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer
from heartfit.worker.protocol import Task

EDITOR_EFFECTS = ["Paint", "Erase", "Draw", "Scissors", "Smoothing", "Islands"]


class EditingSection(Section):
    """Attaches a Segment Editor to the result's labels while the Paint group is expanded."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._edited_node: Node | None = None
        self._paint_group = widgets.claim("paintGroup")
        self._refit_button = widgets.claim("refitButton")
        self._undo_button = widgets.claim("undoButton")
        self._redo_button = widgets.claim("redoButton")
        self._root = widgets.root
        self.editor = _create_segment_editor(segments.ensure_editor_node(controller.logic.case_kind))
        self._paint_group.layout().addWidget(self.editor)
        # A stroke changes several segments in turn, so the edit is read after the editor has returned.
        self._edit_timer = create_single_shot_timer(self._collect_edits)
        self.connect_signal(self._paint_group, "contentsCollapsed(bool)", controller.refresh)
        self.connect_click(self._refit_button, self._refit_outdated_frames)
        for button, key, redo in ((self._undo_button, "Ctrl+Z", False), (self._redo_button, "Ctrl+Y", True)):
            self.connect_click(button, partial(self._restore_step, redo))
            self.connect_key(self._root, key, partial(self._restore_step, redo))

    @override
    def refresh(self) -> None:
        result = self.result
        labels_node = self.case.get_node(LABELS_ROLE) if result else None
        is_new_node = self.observe_node(labels_node, segments.EDIT_EVENTS, self._on_labels_modified)
        if is_new_node and labels_node is not None:
            # It may have been edited in another module.
            self._on_labels_modified()
        is_outdated = result is not None and any(frame.outdated for frame in result.frames)
        self._refit_button.enabled = is_outdated and self.jobs.is_idle
        is_available = result is not None and self.jobs.is_idle
        self._undo_button.enabled = is_available and self.case.history.can_undo
        self._redo_button.enabled = is_available and self.case.history.can_redo
        self.editor.enabled = self.jobs.is_idle
        if not self.jobs.is_idle:
            self.editor.setActiveEffect(None)
        is_editable = result is not None and self.case.frame is not None and not self._paint_group.collapsed
        self._set_edited_node(labels_node if is_editable else None)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._set_edited_node(None)
        self._edit_timer.stop()

    def _refit_outdated_frames(self) -> None:
        def on_success(frames: Sequence[Frame]) -> None:
            if not self.controller.apply_refitted_frames(submitted_result, frames):
                self._refit_outdated_frames()

        self.case.collect_edits()
        submitted_result = self.result
        arguments: dict[str, object] = {"result": submitted_result}
        if self.controller.scan_type is ScanType.STACK:
            arguments["model_directory"] = self.controller.options.model
            self.jobs.submit(_("Refitting"), Task.REFIT_OUTDATED_FRAMES, arguments, on_success)
        else:
            submit_mesh_job(
                self.controller, self._root, _("Refitting"), Task.REFIT_OUTDATED_FRAMES, arguments, on_success
            )

    def _restore_step(self, redo: bool) -> None:
        if self.result is not None:
            self.jobs.check_idle()
            self.jobs.clear_message()
            self.case.restore_step(redo)

    def _set_edited_node(self, labels_node: Node | None) -> None:
        if labels_node is self._edited_node:
            return
        self._edited_node = labels_node
        if labels_node is None:
            self.editor.setActiveEffect(None)
            self.editor.removeViewObservations()
            self.editor.setSegmentationNode(None)
        else:
            self.editor.setMRMLSegmentEditorNode(segments.ensure_editor_node(self.controller.logic.case_kind))
            self.editor.setSegmentationNode(labels_node)
            self.editor.setSourceVolumeNode(self.case.volume)

    def _on_labels_modified(self, *_event: object) -> None:
        self._edit_timer.start(0)

    def _collect_edits(self) -> None:
        if self.controller.case is not None:
            self.controller.run_action(self.case.collect_edits)


def _create_segment_editor(editor_node: Node) -> Widget:
    """Create an editor that offers only `EDITOR_EFFECTS`, on the nodes that the section selects."""
    editor = slicer.qMRMLSegmentEditorWidget()
    editor.segmentationNodeSelectorVisible = False
    editor.sourceVolumeNodeSelectorVisible = False
    editor.switchToSegmentationsButtonVisible = False
    editor.addRemoveSegmentButtonsVisible = False
    editor.specifyGeometryButtonVisible = False
    editor.show3DButtonVisible = False
    editor.autoShowSourceVolumeNode = False
    editor.unorderedEffectsVisible = False
    editor.maximumNumberOfUndoStates = 1
    # The case has one history for painting and all other corrections.
    editor.setUndoEnabled(False)
    editor.setEffectNameOrder(EDITOR_EFFECTS)
    editor.setMRMLSegmentEditorNode(editor_node)
    editor.setMRMLScene(slicer.mrmlScene)
    return editor

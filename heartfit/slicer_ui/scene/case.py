"""One scan and its result, stored in the scene so that they are saved and reopened with it.

The `Result` is authoritative and is serialized into a text node; the other output nodes display it.
`Case.collect_edits` copies edits of the segmentation back into it.
"""

from collections import defaultdict
from dataclasses import replace

from slicer.i18n import tr as _

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.geometry.grid import Grid
from heartfit.result.frame import Frame
from heartfit.result.history import EditHistory
from heartfit.result.result import Result
from heartfit.slicer_ui.scene import drawing, nodes, points, segments, space, staging, volumes
from heartfit.slicer_ui.scene.drawing import INITIAL_MODEL_ROLE, LABELS_ROLE, DisplayOptions
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.scene.outputs import MARKER_ROLE, OutputNodes

LANDMARKS_ROLE = "landmarks"
PINS_ROLE = "pins"
RESULT_ROLE = "result"

# A result, and the serialized text of each of its frames.
type StoredResult = tuple[Result, dict[Frame, str]]


def deserialize_result(text: str) -> StoredResult:
    """Parse `Case.serialized_result`. Accesses no node, so it can run in the background thread."""
    header_text, *frame_texts = text.split() or [""]
    texts_by_frame = {nodes.deserialize_from_text(frame_text): frame_text for frame_text in frame_texts}
    result = replace(nodes.deserialize_from_text(header_text), frames=tuple(texts_by_frame))
    staging.prefetch_measurements(result)
    return result, texts_by_frame


class Case(OutputNodes):
    """A volume's result, and the nodes that display it.

    Attributes:
        history: Every correction since the result was made or opened. It is not saved with the scene.
    """

    def __init__(self, kind: str, volume: Node) -> None:
        super().__init__(kind, volume)
        self.history = EditHistory()
        self._result: Result | None = None
        self._texts_by_frame: dict[Frame, str] = {}
        # By frame index: the segmentation version that the result reflects, and the checksums of earlier labels.
        self._synced_versions: dict[int, object] = {}
        self._label_history: dict[int, set[int]] = defaultdict(set)

    @property
    def serialized_result(self) -> str | None:
        """The result as the scene stores it; None if there is none, or its segmentation was deleted."""
        text_node = self.get_node(RESULT_ROLE)
        return text_node.GetText() if text_node and self.get_node(LABELS_ROLE) else None

    @property
    def result(self) -> Result | None:
        """The result, without its scan; None if there is none, or its segmentation was deleted."""
        return self._result if self.get_node(LABELS_ROLE) is not None else None

    @property
    def has_user_segments(self) -> bool:
        """Whether the user added segments, even empty ones."""
        if self.result is None:
            return False
        segment_ids = set(self.get_node(LABELS_ROLE).GetSegmentation().GetSegmentIDs())
        return bool(self.result.user_segments or segment_ids - {structure.key for structure in self.result.structures})

    @property
    def grid(self) -> Grid:
        """The result's grid, or the volume's if there is no result."""
        return self.result.grid if self.result else volumes.get_volume_grid(self.volume)

    @property
    def frame_index(self) -> int:
        """The index of the displayed frame."""
        return self.cine.frame_index if self.cine else 0

    @property
    def frame(self) -> Frame | None:
        """The displayed frame of the result; None if that frame was not segmented."""
        if self.result is None:
            return None
        frame_index = self.frame_index
        return next((frame for frame in self.result.frames if frame.index == frame_index), None)

    @property
    def marker(self) -> Node | None:
        """The user's point or box that locates the heart. It is not an output, so is never hidden or removed."""
        return self.get_node(MARKER_ROLE)

    @marker.setter
    def marker(self, node: Node | None) -> None:
        self.node.SetNodeReferenceID(MARKER_ROLE, node.GetID() if node else None)

    def ensure_landmarks_node(self) -> Node:
        """Return the point list of the six landmarks, creating it if needed."""
        return self.ensure_node(LANDMARKS_ROLE, points.POINT_LIST_CLASS, _("landmarks"), points.style_landmarks)

    def ensure_pins_node(self) -> Node:
        """Return the point list of the pins, creating it if needed."""
        return self.ensure_node(PINS_ROLE, points.POINT_LIST_CLASS, _("pins"), points.style_pins)

    def restore_result(self, stored: StoredResult) -> None:
        """Adopt the value of `deserialize_result`, and any edits that were made after it was stored."""
        self._result, self._texts_by_frame = stored
        self.collect_edits(fill_wall=False)

    def replace_result(self, result: Result) -> None:
        """Store and display the result of a new run, which may have other frames and structures."""
        self.remove_outputs(LANDMARKS_ROLE, INITIAL_MODEL_ROLE)
        self._result = None
        self._label_history.clear()
        self.history = EditHistory()
        self.update_result(result)
        drawing.show_initial_model(self, {})
        self.apply_display_options(DisplayOptions())
        if result.landmarks is not None:
            points.write_landmarks(self.ensure_landmarks_node(), result.landmarks)

    def update_result(self, result: Result, amend: bool = False) -> None:
        """Store a modified result, and redraw only the frames that differ from the current result's.

        With `amend`, the change completes the last correction, and is no step of its own in `history`.
        """
        if self._result is not None and not amend:
            self.history.record(self._result, result)
        current_frames = self._result.frames if self._result else ()
        changed_frames = [frame for frame in result.frames if frame not in current_frames]
        self._store_result(replace(result, scan=None))
        if not changed_frames:
            return
        drawing.show_frames(self, result, changed_frames)
        for frame in changed_frames:
            segmentation_node = self.get_frame_node(LABELS_ROLE, frame.index)
            self._synced_versions[frame.index] = segments.get_segmentation_version(segmentation_node)
        if self.cine:
            self.cine.update_proxies()

    def restore_step(self, redo: bool) -> None:
        """Undo or redo one step of `history`, and display a frame that it changes."""
        self.collect_edits()
        old_result = self.result
        if old_result is None or not (self.history.can_redo if redo else self.history.can_undo):
            return
        result = self.history.redo(old_result) if redo else self.history.undo(old_result)
        for frame in result.frames:
            old_segments, new_segments = (each.get_user_segments(frame.index) for each in (old_result, result))
            if list(map(id, old_segments)) != list(map(id, new_segments)):
                node = self.get_frame_node(LABELS_ROLE, frame.index)
                segments.replace_user_segments(node, old_segments, new_segments, result.grid)
        self.update_result(result, amend=True)
        changed_indices = [frame.index for frame in result.frames if frame not in old_result.frames]
        if self.cine:
            self.cine.update_proxies()
            if changed_indices and self.frame_index not in changed_indices:
                self.cine.select_frame(changed_indices[0])

    def collect_edits(self, fill_wall: bool = True) -> None:
        """Copy the segmentation's edits into the result.

        Args:
            fill_wall: Whether voxels that were erased from the LV cavity become LV wall.
        """
        original = self.result
        if original is None:
            return
        result = original
        for frame in original.frames:
            node = self.get_frame_node(LABELS_ROLE, frame.index)
            if node is not None and segments.get_segmentation_version(node) != self._synced_versions.get(frame.index):
                result = self._apply_edit(result, frame, node, fill_wall)
                # Read again, because `_apply_edit` may write to the node.
                self._synced_versions[frame.index] = segments.get_segmentation_version(node)
        if result is not original:
            self.history.record(original, result)
            self._store_result(result)

    def ensure_result_node(self) -> None:
        """Store the result again if the user has deleted its text node, without which it could not be reopened."""
        if self.result is not None and self.get_node(RESULT_ROLE) is None:
            self._store_result(self.result)

    def apply_display_options(self, options: DisplayOptions) -> None:
        """Show or hide the labels, the outlines and the thickness map of the displayed frame."""
        if self.result is not None:
            is_outdated = bool(self.frame and self.frame.outdated)
            drawing.apply_display_options(self, self.result.structures, options, is_outdated)

    def sync_parent_transform(self) -> None:
        """Put the outputs under the volume's transform, unless a transform was hardened into the volume."""
        if self.result is None or self._volume_matches(self.result.grid):
            self.set_parent_transform()

    def _volume_matches(self, grid: Grid) -> bool:
        return space.have_same_voxels(grid, volumes.get_volume_grid(self.volume))

    def _apply_edit(self, result: Result, frame: Frame, segmentation_node: Node, fill_wall: bool) -> Result:
        if segments.is_moved(segmentation_node, result.grid) or not self._volume_matches(result.grid):
            return _add_moved_warning(result)
        labels = segments.read_labels(segmentation_node, result.grid, result.structures)
        user_segments = segments.read_user_segments(segmentation_node, result.grid, result.structures, frame.index)
        # A stroke within a segment does not change it, but still erases the structures under the brush.
        selected_ids = segments.get_selected_segment_ids(self.get_node(LABELS_ROLE))
        painted_segments = [
            segment
            for segment in user_segments
            if segment.key in selected_ids or not any(map(segment.matches, result.user_segments))
        ]
        is_relabeled = segments.restore_overwritten_labels(labels, frame, painted_segments)
        history = self._label_history[frame.index]
        history.add(segments.compute_label_checksum(frame))
        # An undo can also remove voxels from the cavity, but it restores labels that are in the history.
        is_undo = segments.compute_label_checksum(replace(frame, labels=labels)) in history
        if fill_wall and not is_undo:
            is_relabeled |= segments.relabel_erased_cavity_as_wall(labels, frame)
        if is_relabeled:
            segments.write_labels(segmentation_node, replace(frame, labels=labels), result.grid, result.structures)
        return result.with_user_segments(frame.index, user_segments).with_labels(frame.index, labels)

    def _store_result(self, result: Result) -> None:
        """Write one line for the header and one per frame, so that an edit serializes only its own frame."""
        self._result = result
        self._texts_by_frame = {
            frame: self._texts_by_frame.get(frame) or staging.serialize_frame(frame) for frame in result.frames
        }
        header_text = nodes.serialize_to_text(replace(result, frames=()))
        text_node = self.ensure_node(RESULT_ROLE, "vtkMRMLTextNode", _("fit"))
        text_node.SetText("\n".join([header_text, *self._texts_by_frame.values()]))


def _add_moved_warning(result: Result) -> Result:
    text = _("The scan or its labels were moved, so the values no longer follow edits. Segment it again.")
    other_warnings = [warning for warning in result.scan_warnings if warning.code is not WarningCode.SCAN_MOVED]
    return replace(result, scan_warnings=(QualityWarning(WarningCode.SCAN_MOVED, text), *other_warnings))

"""Quick corrections of one short-axis frame: pins, the basal and the apical slice, and excluded slices."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import override

import numpy as np
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkCommand

from heartfit.diagnostics import UnmeasuredReason
from heartfit.errors import InputError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.measurement.wall import get_heart_coordinates
from heartfit.myocardium.carried_corrections import list_stale_frames
from heartfit.myocardium.pins import find_pin_slice
from heartfit.options import MyocardiumMethod
from heartfit.result.corrections import Corrections, Pin
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.history import update_correction_status
from heartfit.result.result import Result
from heartfit.result.valve_plane import CUT_LABELS_BY_VENTRICLE
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene import points, views
from heartfit.slicer_ui.scene.case import PINS_ROLE
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer
from heartfit.structures import LV, LV_WALL, RV
from heartfit.worker.protocol import Task


class CorrectionSection(Section):
    """Refits a frame after each correction. Corrections that are made during a refit are queued by frame index.

    When the queue is empty, the other frames follow the bases and pins. That is decided from the result alone, so it
    also completes a correction that was interrupted.
    """

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._pending_corrections: dict[int, Corrections] = {}
        self._displayed_pins: tuple[Node, tuple[Pin, ...]] | None = None
        self._checked_result: Result | None = None
        self._is_carrying = False
        self._pin_label = LV.label
        self._slice_index: int | None = None
        self._group = widgets.claim("quickBox")
        self._slice_group = widgets.claim("sliceBox")
        self._slice_label = widgets.claim("sliceLabel")
        self._excluded_box = widgets.claim("leftOutBox")
        self._reset_button = widgets.claim("resetButton")
        self._pin_buttons = {
            LV.label: widgets.claim("pinLvButton"),
            LV_WALL.label: widgets.claim("pinWallButton"),
            RV.label: widgets.claim("pinRvButton"),
        }
        self._base_boxes = {LV.label: widgets.claim("inLvBox"), RV.label: widgets.claim("inRvBox")}
        for label, button in self._pin_buttons.items():
            self.connect_click(button, partial(self._toggle_pin_placement, label))
        for label, box in self._base_boxes.items():
            self.connect_click(box, partial(self._toggle_slice_membership, label))
        self.connect_click(self._excluded_box, self._toggle_slice_exclusion)
        self.connect_click(self._reset_button, lambda: self._request_corrections(Corrections()))
        self._carry_timer = create_single_shot_timer(lambda: controller.run_action(self._carry_corrections))
        controller.base_chosen.connect(self._choose_base)
        controller.pin_added.connect(self._add_pin)
        controller.job_canceled.connect(self._clear_queue)
        controller.presentation_requested.connect(self._clear_queue)

    @override
    def refresh(self) -> None:
        coordinates = self._get_heart_coordinates()
        self._group.enabled = coordinates is not None and self._accepts_corrections
        self.observe_node(views.get_slice_node(), (vtkCommand.ModifiedEvent,), self.on_node_modified)
        if self.result is None:
            return
        if self.jobs.is_idle and coordinates is not None and self.result is not self._checked_result:
            self._carry_timer.start(0)
        corrections = self._get_corrections()
        self._show_pins(corrections.pins)
        self._reset_button.enabled = corrections != Corrections()
        for label, button in self._pin_buttons.items():
            button.checked = points.is_placing(self.case.get_node(PINS_ROLE)) and label == self._pin_label
        self._refresh_slice_widgets(coordinates, corrections)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._carry_timer.stop()
        self._displayed_pins = None
        if (case := self.controller.case) is not None:
            # Without this section, the pins would not follow the cine's frame.
            points.stop_placing(case.get_node(PINS_ROLE))
            case.set_visible(PINS_ROLE, False)

    @property
    def _accepts_corrections(self) -> bool:
        """False while another section's job is running."""
        return self.jobs.is_idle or bool(self._pending_corrections) or self._is_carrying

    def _refresh_slice_widgets(self, coordinates: HeartCoordinateSystem | None, corrections: Corrections) -> None:
        frame = self.case.frame
        self._slice_index = views.get_displayed_slice_index(self.case.volume, coordinates) if coordinates else None
        self._slice_group.enabled = self._slice_index is not None
        if frame is None or coordinates is None or self._slice_index is None:
            self._slice_label.text = _("Slice:")
            return
        self._excluded_box.checked = self._slice_index in corrections.left_out
        # A rank counts slices from the base. `slice_indices` maps ranks to grid indices, and back.
        rank = coordinates.slice_indices[self._slice_index]
        self._slice_label.text = _("Slice {number}:").format(number=rank + 1)
        for label, box in self._base_boxes.items():
            first_rank, last_rank = _find_labeled_rank_range(frame, coordinates, label)
            base_index = corrections.bases.get(label)
            base_rank = first_rank if base_index is None else coordinates.slice_indices[base_index]
            # While the base is in doubt, checking the most basal slice confirms it.
            is_in_doubt = base_index is None and frame.unmeasured.get(label) is UnmeasuredReason.BASE_NOT_COVERED
            apex_index = corrections.apexes.get(label)
            is_pending = apex_index is not None and frame.index in self._pending_corrections
            apex_rank = coordinates.slice_indices[apex_index] if is_pending else last_rank
            box.checked = bool(base_rank <= rank <= apex_rank) and not (is_in_doubt and rank == base_rank)
            # Beyond the apex there is no contour to include, unless it was removed. A pin adds one.
            box.enabled = bool(rank <= last_rank) or apex_index is not None

    def _get_heart_coordinates(self) -> HeartCoordinateSystem | None:
        frame = self.case.frame if self.result else None
        return get_heart_coordinates(frame, self.case.grid) if frame else None

    def _get_corrections(self, frame: Frame | None = None) -> Corrections:
        """Return the pending corrections of `frame` or the displayed frame, or else those that it was fitted with."""
        frame = frame or self.case.frame
        if frame is None or not isinstance(frame.state, MedialFitState):
            return Corrections()
        return self._pending_corrections.get(frame.index, frame.state.corrections)

    def _show_pins(self, pins: tuple[Pin, ...]) -> None:
        node = self.case.ensure_pins_node() if pins else self.case.get_node(PINS_ROLE)
        self.observe_node(node, points.CHANGE_EVENTS, self._on_pins_modified)
        if node is not None and (node, pins) != self._displayed_pins:
            self._displayed_pins = (node, pins)
            points.write_pins(node, pins)
        self.case.set_visible(PINS_ROLE, True)

    def _toggle_pin_placement(self, label: int) -> None:
        self._pin_label = label
        if self.case.cine:
            self.case.cine.set_playing(False)
        if self._pin_buttons[label].checked:
            points.place_pin(self.case.ensure_pins_node(), label)
        else:
            points.stop_placing(self.case.get_node(PINS_ROLE))

    def _toggle_slice_membership(self, label: int) -> None:
        """End the ventricle in the displayed slice if its box is checked, and otherwise in the next one inward."""
        coordinates, frame = self._get_heart_coordinates(), self.case.frame
        if coordinates is None or frame is None or self._slice_index is None:
            return
        rank = coordinates.slice_indices[self._slice_index]
        step = 0 if self._base_boxes[label].checked else 1
        if rank < np.mean(_find_labeled_rank_range(frame, coordinates, label)):
            self._choose_base(frame.index, label, int(coordinates.slice_indices[rank + step]))
            return
        corrections = _remove_pins(self._get_corrections(), coordinates, label, lambda other: other > rank - step)
        apexes = {**corrections.apexes, label: int(coordinates.slice_indices[max(rank - step, 0)])}
        self._request_corrections(replace(corrections, apexes=apexes))

    def _choose_base(self, frame_index: int, label: int, slice_index: int) -> None:
        frame = self.result.frame(frame_index) if self.result else None
        if frame is not None and (coordinates := get_heart_coordinates(frame, self.case.grid)):
            base_rank = coordinates.slice_indices[slice_index]
            corrections = _remove_pins(self._get_corrections(frame), coordinates, label, lambda rank: rank < base_rank)
            self._request_corrections(replace(corrections, bases={**corrections.bases, label: slice_index}), frame)

    def _add_pin(self, pin: Pin) -> None:
        corrections = self._get_corrections()
        self._request_corrections(replace(corrections, pins=(*corrections.pins, pin)))

    def _toggle_slice_exclusion(self) -> None:
        if self._slice_index is not None:
            corrections = self._get_corrections()
            excluded_slices = set(corrections.left_out) ^ {self._slice_index}
            self._request_corrections(replace(corrections, left_out=tuple(sorted(excluded_slices))))

    def _request_corrections(self, corrections: Corrections, frame: Frame | None = None) -> None:
        """Queue the corrections of `frame`, or of the displayed frame."""
        frame = frame or self.case.frame
        if frame is None or corrections == self._get_corrections(frame):
            return
        if not self._accepts_corrections:
            # Refuse, and have the next refresh restore the pins.
            self._displayed_pins = None
            self.jobs.check_idle()
        self._pending_corrections[frame.index] = corrections
        if self.jobs.is_idle:
            self._refit_next_frame()

    def _refit_next_frame(self) -> None:
        if not self._pending_corrections:
            return
        frame_index, corrections = next(iter(self._pending_corrections.items()))

        def on_success(frame: Frame) -> None:
            is_applied = self._apply_frames(submitted_result, [frame], amend=False)
            if is_applied and self._pending_corrections.get(frame_index) is corrections:
                del self._pending_corrections[frame_index]
            self._refit_next_frame()

        def on_failure(error: Exception) -> None:
            self._pending_corrections.clear()
            self.jobs.show_error(error)

        try:
            submitted_result = self.controller.commit_edits()
            arguments = {
                "result": submitted_result and _remove_other_meshes(submitted_result, frame_index),
                "frame_index": frame_index,
                "corrections": corrections,
                "model_directory": self.controller.options.model,
            }
            self.controller.submit_result_job(_("Refitting"), Task.APPLY_CORRECTIONS, arguments, on_success, on_failure)
        except InputError as error:
            on_failure(error)

    def _carry_corrections(self) -> None:
        """Have the worker update the frames that have yet to follow a correction. Each result is tried once."""

        def on_success(frames: Sequence[Frame]) -> None:
            self._is_carrying = False
            self._apply_frames(result, frames, amend=True)
            self._refit_next_frame()

        def on_failure(error: Exception) -> None:
            self._is_carrying = False
            self._pending_corrections.clear()
            self.jobs.show_error(error)

        result = self.result
        if result is None or not self.jobs.is_idle or result is self._checked_result:
            return
        self._checked_result = result
        if isinstance(result.method, MyocardiumMethod) and list_stale_frames(result):
            self._is_carrying = True
            arguments = {"result": result, "model_directory": self.controller.options.model}
            self.jobs.submit(
                _("Updating the other frames"), Task.CARRY_CORRECTIONS, arguments, on_success, on_failure=on_failure
            )

    def _apply_frames(self, submitted_result: Result | None, frames: Sequence[Frame], amend: bool) -> bool:
        is_applied = self.controller.apply_refitted_frames(submitted_result, frames, amend)
        if (result := self.result) is not None and (updated_result := update_correction_status(result)) is not result:
            self.case.update_result(updated_result)
        return is_applied

    def _clear_queue(self) -> None:
        self._pending_corrections.clear()
        self._is_carrying = False
        self._checked_result = None

    def _on_pins_modified(self, node: Node, _event: object) -> None:
        if not self.controller.is_refreshing and self.result is not None:
            pins = _restore_pin_details(points.read_pins(node), self._get_corrections().pins)
            self._displayed_pins = (node, pins)
            self.controller.run_action(lambda: self._request_corrections(replace(self._get_corrections(), pins=pins)))


def _remove_other_meshes(result: Result, frame_index: int) -> Result:
    """Correcting one frame needs no mesh of the others, and sending them would take longer than many corrections."""
    frames = (
        frame if frame.index == frame_index else replace(frame, surfaces={}, medial=None) for frame in result.frames
    )
    return replace(result, frames=tuple(frames))


def _restore_pin_details(placed_pins: Sequence[Pin], known_pins: Sequence[Pin]) -> tuple[Pin, ...]:
    """Give the pins of a point list the origins and paths that it does not hold. One was added, removed or moved."""
    if len(placed_pins) == len(known_pins):
        pairs = zip(placed_pins, known_pins, strict=True)
        return tuple(replace(known, label=placed.label, point=placed.point) for placed, known in pairs)
    known_by_position = {(pin.label, pin.point): pin for pin in known_pins}
    return tuple(known_by_position.get((pin.label, pin.point), pin) for pin in placed_pins)


def _remove_pins(
    corrections: Corrections, coordinates: HeartCoordinateSystem, ventricle: int, is_removed: Callable[[int], bool]
) -> Corrections:
    """Remove a ventricle's pins from the slices whose rank `is_removed`, since they would extend it there again."""
    pins = tuple(
        pin
        for pin in corrections.pins
        if not (pin.label in CUT_LABELS_BY_VENTRICLE[ventricle] and is_removed(find_pin_slice(coordinates, pin)))
    )
    return replace(corrections, pins=pins)


def _find_labeled_rank_range(frame: Frame, coordinates: HeartCoordinateSystem, label: int) -> tuple[int, int]:
    """Return the first and last slice, counted from the base, that contain `label`; the whole stack if none does."""
    ranks = np.flatnonzero((coordinates.get_slices(frame.labels) == label).any(axis=(1, 2)))
    if len(ranks) == 0:
        return 0, len(coordinates.slice_indices) - 1
    return int(ranks[0]), int(ranks[-1])

"""Guided placement of the six landmarks, with an outline of the initial model that follows them."""

from collections.abc import Callable
from functools import partial
from typing import override

import numpy as np
import qt
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkCommand

from heartfit.errors import InputError
from heartfit.geometry.grid import GRID_TOLERANCE_MM
from heartfit.geometry.landmarks import LANDMARK_NAMES
from heartfit.io.landmarks import read_landmarks, write_landmarks
from heartfit.slicer_ui import dialogs
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.messages import format_for_panel
from heartfit.slicer_ui.scene import drawing, points, views
from heartfit.slicer_ui.scene.case import LANDMARKS_ROLE, Case
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import ERROR_STYLE, WidgetRegistry
from heartfit.slicer_ui.worker_client.process import ImageSource
from heartfit.worker.protocol import Task

FILE_FILTER = "Markups (*.mrk.json *.fcsv)"


class LandmarkSection(Section):
    """Places, proposes, loads and saves the landmarks, and sets the controller's `has_valid_markups`.

    Args:
        get_resource_path: Resolves a path within the module's Resources directory.
    """

    def __init__(
        self, controller: CaseController, widgets: WidgetRegistry, get_resource_path: Callable[[str], str]
    ) -> None:
        super().__init__(controller)
        self._diagrams = [
            qt.QPixmap(get_resource_path(f"Icons/MedialLandmark{index}.svg")) for index in range(len(LANDMARK_NAMES))
        ]
        self._outline_cache_key: object = None
        self._error_message = ""
        self._dialog_parent = widgets.root
        self._group = widgets.claim("landmarksGroup")
        self._landmark_list = widgets.claim("landmarkList")
        self._diagram_label = widgets.claim("diagramLabel")
        self._hint_label = widgets.claim("hintLabel")
        self._place_button = widgets.claim("placeButton")
        self._clear_button = widgets.claim("clearButton")
        self._save_button = widgets.claim("saveLandmarksButton")
        self._landmark_list.addItems(list(LANDMARK_NAMES))
        self._landmark_list.currentRow = 0
        self.connect_signal(self._landmark_list, "itemClicked(QListWidgetItem*)", self._on_landmark_clicked)
        self.connect_signal(self._group, "contentsCollapsed(bool)", controller.refresh)
        self.connect_click(self._place_button, self._toggle_placement)
        self.connect_click(self._clear_button, lambda: self._write_landmarks(points.read_landmarks(None), self.case))
        self.connect_click(self._save_button, self._save_landmarks)
        self.connect_click(widgets.claim("loadLandmarksButton"), self._load_landmarks)
        self.connect_click(widgets.claim("proposeButton"), self._propose_landmarks)
        controller.scan_loaded.connect(self._propose_landmarks)
        controller.presentation_requested.connect(self._collapse_if_segmented)

    @override
    def refresh(self) -> None:
        node = self._landmarks_node
        self._group.enabled = self.controller.case is not None and self.jobs.is_idle
        self.observe_node(node, points.POINT_EVENTS, self.on_node_modified)
        self.observe_node(points.get_interaction_node(), (vtkCommand.ModifiedEvent,), self._on_interaction_modified)
        positions = points.read_landmarks(node)
        is_placed = np.isfinite(positions[:, 0])
        if is_placed.all() or self._group.collapsed:
            points.stop_placing(node)
        is_placing = points.is_placing(node)
        if is_placing:
            self._landmark_list.currentRow = points.get_next_landmark_index(node)
        self._refresh_controls(is_placed, is_placing)
        if self.controller.case is not None:
            self.case.set_visible(LANDMARKS_ROLE, not self._group.collapsed)
            self._update_outline(positions)
        self._hint_label.styleSheet = ERROR_STYLE if self._error_message else ""
        self._hint_label.text = self._error_message or self._get_hint(is_placed, is_placing)
        self.controller.has_valid_markups = not self._error_message and bool(is_placed.all() or not is_placed.any())

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        points.stop_placing(self._landmarks_node)
        self._outline_cache_key = None
        self._error_message = ""

    @property
    def _landmarks_node(self) -> Node | None:
        return self.controller.case.get_node(LANDMARKS_ROLE) if self.controller.case else None

    def _refresh_controls(self, is_placed: np.ndarray, is_placing: bool) -> None:
        selected_index = self._landmark_list.currentRow
        for index, name in enumerate(LANDMARK_NAMES):
            self._landmark_list.item(index).setText(f"{'✓' if is_placed[index] else '○'}  {name}")
        self._diagram_label.setPixmap(self._diagrams[selected_index])
        self._place_button.checked = is_placing
        if is_placing:
            self._place_button.text = _("Stop placing")
        else:
            self._place_button.text = _("Place again") if is_placed[selected_index] else _("Place")
        self._clear_button.enabled = bool(is_placed.any())
        self._save_button.enabled = bool(is_placed.all())

    def _get_hint(self, is_placed: np.ndarray, is_placing: bool) -> str:
        if is_placing:
            index = self._landmark_list.currentRow
            return f"{LANDMARK_NAMES[index]}: {_get_placement_instructions()[index]}"
        if is_placed.all():
            return _("Drag a point to move it. The outline only starts the fit.")
        if is_placed.any():
            return _("Place the remaining landmarks, or clear them all.")
        return _("Optional: without landmarks, Segment finds them itself.")

    def _update_outline(self, positions: np.ndarray) -> None:
        """Show the initial model, unless the displayed result was fitted from these (6, 3) positions."""
        fitted_positions = self.result.landmarks if self.result else None
        is_fitted = fitted_positions is not None and np.allclose(
            fitted_positions, positions, rtol=0, atol=GRID_TOLERANCE_MM
        )
        model_directory = self.controller.options.model
        cache_key = (positions.tobytes(), is_fitted, self._group.collapsed, model_directory)
        if cache_key == self._outline_cache_key:
            return
        self._outline_cache_key = cache_key
        self._error_message = ""
        surfaces = {}
        if np.isfinite(positions).all() and not is_fitted:
            # Deferred, so that the panel opens quickly. The panel preloads it.
            from heartfit.myocardium.pipeline import build_initial_surfaces

            try:
                surfaces = build_initial_surfaces(self.case.grid, positions, model_directory)
            except InputError as error:
                self._error_message = format_for_panel(str(error))
        drawing.show_initial_model(self.case, {} if self._group.collapsed else surfaces)

    def _collapse_if_segmented(self) -> None:
        self._group.collapsed = self.result is not None

    def _propose_landmarks(self) -> None:
        self.controller.run_on_segmentable_case(self._submit_proposal)

    def _submit_proposal(self, case: Case) -> None:
        def on_success(positions: np.ndarray) -> None:
            self._write_landmarks(positions, case)
            self.jobs.show_message(_("Check the proposed landmarks, drag any that is off, and press Segment."))

        arguments = {"frame_index": case.frame_index, "model_directory": self.controller.options.model}
        image = ImageSource.from_volume(case.volume)
        self.jobs.submit(_("Finding landmarks"), Task.PROPOSE_LANDMARKS, arguments, on_success, image=image)

    def _toggle_placement(self) -> None:
        if points.is_placing(self._landmarks_node):
            points.stop_placing(self._landmarks_node)
            return
        index = self._landmark_list.currentRow
        self.jobs.clear_message()
        self.controller.run_on_segmentable_case(lambda case: points.place_landmark(case.ensure_landmarks_node(), index))

    def _on_landmark_clicked(self) -> None:
        """Jump to a placed landmark. During placement, make an unplaced one the next."""
        node = self._landmarks_node
        index = self._landmark_list.currentRow
        position = points.read_landmarks(node)[index]
        if np.isfinite(position).all():
            points.stop_placing(node)
            views.jump_to_point(self.case.volume, position)
        elif points.is_placing(node):
            points.place_landmark(node, index)

    def _write_landmarks(self, positions: np.ndarray, case: Case) -> None:
        """Write (6, 3) positions in LPS mm; NaN unsets a landmark."""
        points.stop_placing(self._landmarks_node)
        points.write_landmarks(case.ensure_landmarks_node(), positions)
        self._group.collapsed = False
        self._landmark_list.currentRow = 0
        self.jobs.clear_message()
        if np.isfinite(positions).all():
            views.show_landmarks(case.volume, case.grid, positions)

    def _save_landmarks(self) -> None:
        path = dialogs.ask_output_file(self._dialog_parent, _("Save landmarks"), "landmarks.mrk.json", FILE_FILTER)
        if path is None:
            return
        try:
            write_landmarks(path, points.read_landmarks(self._landmarks_node))
        except OSError as error:
            message = _("'{path}' cannot be written: {cause}.").format(path=path, cause=error.strerror)
            raise InputError(message) from error

    def _load_landmarks(self) -> None:
        if path := dialogs.ask_input_file(self._dialog_parent, _("Load landmarks"), FILE_FILTER):
            self.controller.run_on_segmentable_case(partial(self._write_landmarks, read_landmarks(path)))

    def _on_interaction_modified(self, *_event: object) -> None:
        """Separate from `on_node_modified`, since each method observes one node."""
        self.controller.schedule_refresh()


def _get_placement_instructions() -> tuple[str, ...]:
    """Return the translated instruction for each of `LANDMARK_NAMES`."""
    return (
        _(
            "Scroll the red view to the most basal slice with a closed LV ring and the RV against it. "
            "Click in the LV wall where the RV meets it on the anterior side."
        ),
        _("In the same slice, click in the LV wall where the RV meets it on the inferior side."),
        _("Click in the middle of the septum, halfway between the two insertions."),
        _("Click in the middle of the LV wall, opposite the septum."),
        _("Click in the RV wall, on the line from the LV free wall through the septum."),
        _("Scroll to the last slice that shows the LV wall, and click in the centre of the LV."),
    )

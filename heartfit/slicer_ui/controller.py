"""The state and the operations that a panel's sections share.

A section calls the controller and listens to its signals. It never refers to another section or to the panel.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

import slicer
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin
from vtkmodules.vtkCommonCore import vtkCommand

import heartfit
from heartfit.errors import InputError, InvalidOptionError
from heartfit.image.cine import select_display_cines
from heartfit.image.scan import Scan
from heartfit.io.filenames import IMAGE_FILENAME
from heartfit.options import ScanType, SegmentationOptions
from heartfit.result.corrections import Pin
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.slicer_ui.dicom_sources import DicomSourceRegistry
from heartfit.slicer_ui.job_controller import Action, FailureCallback, JobController, SuccessCallback
from heartfit.slicer_ui.logic import SegmentationLogic
from heartfit.slicer_ui.scene import space, staging, views, volumes
from heartfit.slicer_ui.scene.case import Case, deserialize_result
from heartfit.slicer_ui.scene.copies import VolumeCopy, needs_copy
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.signals import Signal
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer, get_background_executor
from heartfit.slicer_ui.worker_client.process import ImageSource
from heartfit.worker.protocol import Task


class CaseController(VTKObservationMixin):
    """Opens the case of the selected volume, and runs the operations on it.

    Args:
        logic: The module's logic.
        volume_selector: The qMRMLNodeComboBox whose current node is followed.

    Attributes:
        jobs: Runs the panel's jobs, and displays messages.
        dicom_sources: Where the scans that were loaded in this session came from.
        options: The selected method, conventions and model.
        typed_series: The selector for the next DICOM directory that the user chooses, if any.
        has_valid_markups: False while the placed markups cannot start a segmentation.
        cohort_volume: The volume of the case that was opened from a cohort, if any.
        is_entered: Whether the module is Slicer's current one.
        is_refreshing: True while the sections update their widgets, whose signals are then not user input.
        is_refresh_deferred: True while a refresh waits for the background thread.
        refresh_requested: Sections must update their widgets.
        release_requested: Sections must stop observing and editing the case's nodes.
        presentation_requested: Sections must adapt the views and the widgets to a new case or result.
        commit_requested: Sections must apply unfinished input, since the result is about to be used.
        options_restored: `options` was read from the case.
        scan_loaded: A scan was read from a file or a DICOM directory, and selected.
        long_axis_requested: The user needs to see the long-axis views.
        standard_views_requested: The user needs to see the red view, which some layouts lack.
        base_chosen: The user has chosen a base: the frame index, the cavity's label, and the slice's grid index.
        pin_added: The user has dragged or redrawn a contour of the displayed frame.
        result_accepted: The user has accepted the result.
        job_canceled: The current job, if any, was canceled.
        case_closed: The case was closed.
    """

    def __init__(self, logic: SegmentationLogic, volume_selector: Any) -> None:
        super().__init__()
        self.logic = logic
        self.jobs = JobController(self.run_action)
        self.dicom_sources = DicomSourceRegistry()
        self.options: SegmentationOptions = logic.options_class()
        self.typed_series: str | None = None
        self.has_valid_markups = True
        self.cohort_volume: Node | None = None
        self.is_entered = False
        self.is_refreshing = False
        self.is_refresh_deferred = False

        self.refresh_requested: Signal[[]] = Signal()
        self.release_requested: Signal[[]] = Signal()
        self.presentation_requested: Signal[[]] = Signal()
        self.commit_requested: Signal[[]] = Signal()
        self.options_restored: Signal[[]] = Signal()
        self.scan_loaded: Signal[[]] = Signal()
        self.long_axis_requested: Signal[[]] = Signal()
        self.standard_views_requested: Signal[[]] = Signal()
        self.base_chosen: Signal[[int, int, int]] = Signal()
        self.pin_added: Signal[[Pin]] = Signal()
        self.result_accepted: Signal[[]] = Signal()
        self.job_canceled: Signal[[]] = Signal()
        self.case_closed: Signal[[]] = Signal()

        self._default_options = self.options
        self._is_presentation_pending = False
        self._measured_frames: WeakSet[Frame] = WeakSet()
        self._refresh_timer = create_single_shot_timer(self._open_selected_volume)
        self._volume_selector = volume_selector
        volume_selector.setMRMLScene(slicer.mrmlScene)
        volume_selector.connect("currentNodeChanged(vtkMRMLNode*)", self.schedule_refresh)
        logic.result_replacing.connect(self._on_result_replacing)
        logic.result_replaced.connect(self._on_result_replaced)
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self._on_scene_closing)
        self.addObserver(scene, scene.NodeAddedEvent, self._on_scene_modified)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._on_scene_modified)
        self.addObserver(scene, scene.NodeRemovedEvent, self._on_node_removed)

    # State

    @property
    def case(self) -> Case | None:
        return self.logic.active_case

    @property
    def result(self) -> Result | None:
        return self.case.result if self.case else None

    @property
    def scan_type(self) -> ScanType:
        return self.logic.options_class.scan_type

    @property
    def is_cohort_case(self) -> bool:
        """Whether the displayed result was opened from a cohort."""
        return self.result is not None and self.require_case().volume is self.cohort_volume

    def require_case(self) -> Case:
        """Return the open case, or raise `InputError` if there is none."""
        if self.case is None:
            raise InputError(_("Choose a scan first."))
        return self.case

    def set_options(self, options: SegmentationOptions) -> None:
        """Apply the user's choices, and store them with the open case. Those that changed become the defaults."""
        changes = {name: value for name, value in vars(options).items() if value != getattr(self.options, name)}
        self._default_options = replace(self._default_options, **changes)
        self.options = options
        if self.case is not None:
            self.logic.store_options(self.case, options)

    # Life cycle

    def enter(self) -> None:
        self.is_entered = True
        if self.case is not None:
            self.case.hide_other_cases()
            if self._is_presentation_pending:
                self.run_action(self.presentation_requested.emit)
        self._is_presentation_pending = False
        self._open_selected_volume()

    def exit(self) -> None:
        """Release the case's nodes. A running job continues."""
        self.is_entered = False
        self.release_requested.emit()

    def cleanup(self) -> None:
        self.exit()
        self._close_case()
        self.removeObservers()
        self.logic.result_replacing.disconnect(self._on_result_replacing)
        self.logic.result_replaced.disconnect(self._on_result_replaced)
        self._refresh_timer.stop()

    def run_action(self, action: Action) -> None:
        """Run `action`, display any error that the user can remedy, and refresh the panel."""
        try:
            action()
        except (InputError, OSError, MemoryError) as error:
            self.jobs.show_error(error)
        finally:
            self.refresh()

    def refresh(self) -> None:
        """Update the widgets now, if the module is entered. An edited whole heart is measured first."""
        if self.is_refreshing or not self.is_entered or self._defer_refresh_for_measurement():
            return
        self.is_refreshing = True
        try:
            self._volume_selector.enabled = self.jobs.is_idle
            self.refresh_requested.emit()
        finally:
            self.is_refreshing = False

    def schedule_refresh(self) -> None:
        """Refresh once when control returns to the event loop, however often this is called until then."""
        if not self.is_refreshing:
            self._refresh_timer.start(0)

    # Cases

    def select_volume(self, volume: Node) -> Case:
        """Select `volume`, and return its case."""
        self._volume_selector.setCurrentNode(volume)
        self._open_case(volume)
        return self.require_case()

    def run_on_segmentable_case(self, action: Callable[[Case], object]) -> None:
        """Call `action` with the open case. If its volume cannot be segmented as it is, first select a copy of it."""
        case = self.require_case()
        if not needs_copy(case.volume):
            action(case)
            return
        copy = VolumeCopy(case.volume)

        def on_success(scan: Scan) -> None:
            volume = copy.add_to_scene(scan)
            self.logic.store_options(self.logic.get_case(volume), self.options)
            action(self.select_volume(volume))

        self.jobs.submit_in_thread(_("Copying the scan"), copy.build_scan, on_success, copy.cancel)

    def remove_case(self) -> None:
        """Remove the open case and its scan from the scene."""
        case = self.require_case()
        self._close_case()
        case.remove_from_scene()

    def open_result(self, directory: Path, on_opened: Action | None = None) -> None:
        """Start loading a result directory. A result without an image is put on the selected volume, if it fits.

        The scan, the result's nodes and the widgets each get their own event, so that a long cine blocks none for long.
        """

        def on_success(result: Result) -> None:
            if result.scan is not None:
                volume = volumes.add_scan(result.scan, result.metadata.label or directory.name)
                for cine in () if result.long_axis_views else select_display_cines(result.scan):
                    volumes.add_long_axis(volume, cine)
                self.select_volume(volume)
            elif not self._can_attach_result(result):
                message = _("This result has no {file}. Load its scan, choose it above, and open the result again.")
                raise InputError(message.format(file=IMAGE_FILENAME))
            self.jobs.submit_in_thread(_("Opening"), lambda: result, show_result)

        def show_result(result: Result) -> None:
            self._defer_refresh()
            case = self.require_case()
            self.logic.store_options(case, replace(self.options, **self.logic.get_conventions(result)))
            self.logic.replace_result(case, result)
            if on_opened is not None:
                on_opened()

        self.jobs.submit(_("Opening"), Task.LOAD_RESULT, {"directory": directory}, on_success)

    def show_location(self, frame_index: int, label: int | None, slice_index: int | None) -> None:
        """Display a frame of the result and, in it, the structure `label` or the slice `slice_index` if given."""
        case = self.require_case()
        if case.cine:
            case.cine.select_frame(frame_index)
        if case.frame is not None and (label is not None or slice_index is not None):
            self.standard_views_requested.emit()
            views.jump_to_structure(case.volume, case.grid, case.frame, label, slice_index)

    # Jobs

    def build_options(self, frame_index: int | None = None) -> SegmentationOptions:
        """Return the options of a run: the selected method and model, and the case's markups."""
        return replace(self.options, frame=frame_index, **self.logic.read_markups(self.require_case()))

    def start_segmentation(self, all_frames: bool) -> None:
        """Start segmenting every frame, or the displayed one. Asks before it discards the user's work."""
        self.run_on_segmentable_case(lambda case: self._segment_case(case, all_frames))

    def _segment_case(self, case: Case, all_frames: bool) -> None:
        case.collect_edits()
        confirmed_result = case.result
        if not self._confirm_replacement(case):
            return
        options = self.build_options(None if all_frames else case.frame_index)

        def on_success(result: Result) -> None:
            case.collect_edits()
            if case.result is confirmed_result or self._confirm_replacement(case):
                self.logic.store_segmentation(case, result, options)

        def on_failure(error: Exception) -> None:
            if not isinstance(error, InvalidOptionError) or error.parameter != "confirm_spacing":
                self.jobs.show_error(error)
            elif _confirm_spacing(case):
                submit_job(replace(options, confirm_spacing=True))
            else:
                raise InputError(_("Enter the scan's true spacing in the Volumes module, or load the original scan."))

        def submit_job(job_options: SegmentationOptions) -> None:
            image = ImageSource.from_volume(case.volume)
            arguments = {"options": job_options}
            self.jobs.submit(
                _("Segmenting"), Task.SEGMENT_SCAN, arguments, on_success, on_failure=on_failure, image=image
            )

        self.logic.store_options(case, options)
        submit_job(options)

    def submit_result_job(
        self,
        description: str,
        task: Task,
        arguments: Mapping[str, object],
        on_success: SuccessCallback,
        on_failure: FailureCallback | None = None,
    ) -> Result | None:
        """Start a task that takes the displayed result and its image, as `JobController.submit` does.

        Returns:
            The result that was submitted.
        """
        result = self.commit_edits()
        case = self.require_case()
        image = ImageSource.from_volume(case.volume, case.grid)
        arguments = {"result": result, **arguments}
        self.jobs.submit(description, task, arguments, on_success, on_failure=on_failure, image=image)
        return result

    def save_result(self, output_directory: Path, overwrite: bool, **export_arguments: object) -> None:
        """Start exporting the displayed result. `export_arguments` are further keywords of `Task.SAVE_RESULT`."""

        def on_success(_value: None) -> None:
            self.jobs.show_message(_("Saved to {path}").format(path=output_directory))

        arguments = {"directory": output_directory, "overwrite": overwrite, **export_arguments}
        self.submit_result_job(_("Saving"), Task.SAVE_RESULT, arguments, on_success)

    def cancel_job(self) -> None:
        self.job_canceled.emit()
        self.jobs.cancel()

    # Edits

    def commit_edits(self) -> Result | None:
        """Apply unfinished typing and painting to the result, and return it."""
        self.commit_requested.emit()
        self.require_case().collect_edits()
        return self.result

    def update_metadata(self, **changes: Any) -> None:
        """Change the result's metadata. The keywords are those of `heartfit.with_details`."""
        if self.result is None:
            return
        result = heartfit.with_details(self.result, **changes)
        if result is not self.result:
            self.require_case().update_result(result)
            self.jobs.clear_message()

    def accept_result(self, reviewer: str) -> None:
        if (result := self.commit_edits()) is not None:
            self.require_case().update_result(heartfit.accept(result, reviewer))
            self.jobs.clear_message()
            self.result_accepted.emit()

    def apply_refitted_frames(
        self, submitted_result: Result | None, frames: Sequence[Frame], amend: bool = False
    ) -> bool:
        """Put the refitted `frames` of `submitted_result` into the displayed result.

        With `amend`, they complete the last correction, and are undone with it.

        Returns:
            False, without any change, if one of the frames was painted during the refit.
        """
        case = self.require_case()
        case.collect_edits()
        result = case.result
        if result is None or submitted_result is None:
            raise InputError(_("The segmentation has been deleted. Segment the scan again."))
        if any(result.frame(frame.index) is not submitted_result.frame(frame.index) for frame in frames):
            return False
        for frame in frames:
            result = result.with_frame(frame)
        case.update_result(result, amend)
        return True

    def _defer_refresh_for_measurement(self) -> bool:
        """Fill the caches of an edited whole heart's slow measurements in the background. Returns whether to wait."""
        result = self.result
        frames = result.frames if result and self.scan_type is ScanType.VOLUME else ()
        edited_frames = [frame for frame in frames if frame.outdated and frame not in self._measured_frames]
        if result and edited_frames and not self.is_refresh_deferred:
            self._measured_frames.update(edited_frames)
            self._defer_refresh(lambda: staging.prefetch_measurements(result))
        return self.is_refresh_deferred

    def _defer_refresh(self, function: Action = lambda: None) -> None:
        """Suppress refreshes until `function` has run in the background thread, and then refresh in a new event."""

        def on_done(_future: object) -> None:
            self.is_refresh_deferred = False
            self.refresh()

        self.is_refresh_deferred = True
        get_background_executor().submit(function, on_done)

    def _confirm_replacement(self, case: Case) -> bool:
        question = _("This result has been corrected or accepted. Replace it with a new, automatic one?")
        if case.has_user_segments:
            question = _("Replace this result with a new, automatic one? The segments that you added will be removed.")
        return not self.logic.has_user_changes(case) or slicer.util.confirmYesNoDisplay(question)

    def _can_attach_result(self, result: Result) -> bool:
        """Return whether the open case has no labels yet, and has the frames and the voxels of `result`."""
        case = self.case
        if case is None or case.get_node(LABELS_ROLE) is not None:
            return False
        has_frames = result.frames[-1].index < len(volumes.get_frame_volumes(case.volume))
        return has_frames and space.have_same_voxels(result.grid, case.grid)

    def _open_selected_volume(self) -> None:
        """Never call this from the selector's signal, which precedes a new volume's voxels and its sequence."""
        if self.case is not None and not slicer.mrmlScene.IsBatchProcessing():
            self.case.ensure_result_node()
        if not self.jobs.is_idle and self.case is None:
            # A file is being loaded. Opening the node that the selector has fallen back to would cancel that.
            self.refresh()
        elif self.is_entered and not slicer.mrmlScene.IsBatchProcessing():
            self.run_action(lambda: self._open_case(self._volume_selector.currentNode()))

    def _open_case(self, volume: Node | None) -> None:
        if self.case is not None and self.case.volume is volume and self.case.is_current:
            return
        self._close_case()
        self.jobs.clear_message()
        if volume is None or volume.GetImageData() is None:
            return
        case = self.logic.get_case(volume)
        self.logic.active_case = case
        self._restore_options(case)
        case.hide_other_cases()
        case.sync_parent_transform()
        self.addObserver(volume, volume.TransformModifiedEvent, self._on_transform_modified)
        if case.cine:
            self.addObserver(case.cine.browser, vtkCommand.ModifiedEvent, self._on_browser_modified)
        self.presentation_requested.emit()

        def on_deserialized(stored_result: Any) -> None:
            case.restore_result(stored_result)
            self._request_presentation()

        if (text := case.serialized_result) is not None:
            self.jobs.submit_in_thread(_("Opening"), lambda: deserialize_result(text), on_deserialized)

    def _close_case(self) -> None:
        self.cancel_job()
        self.release_requested.emit()
        self.case_closed.emit()
        self.removeObservers(self._on_transform_modified)
        self.removeObservers(self._on_browser_modified)
        self.logic.active_case = None

    def _restore_options(self, case: Case) -> None:
        """A case without stored options gets the user's last choices, and never those of another case's result."""
        self.options = self.logic.read_options(case) or self._default_options
        self.options_restored.emit()

    def _request_presentation(self) -> None:
        """Present the case now, or when the module is next entered: the views belong to the current module."""
        self._is_presentation_pending = not self.is_entered
        if self.is_entered:
            self.presentation_requested.emit()

    def _on_result_replacing(self, case: Case) -> None:
        if case is self.case:
            self.release_requested.emit()

    def _on_result_replaced(self, case: Case) -> None:
        if case is self.case:
            self._restore_options(case)
            self._request_presentation()
        elif self.case is not None and self.is_entered:
            # The outputs of another scan must not be drawn over the displayed one.
            self.case.hide_other_cases()
        self.schedule_refresh()

    def _on_scene_closing(self, *_event: object) -> None:
        self._close_case()

    def _on_scene_modified(self, *_event: object) -> None:
        self.schedule_refresh()

    def _on_node_removed(self, *_event: object) -> None:
        if self.case is not None and not slicer.mrmlScene.IsNodePresent(self.case.volume):
            self._close_case()
        self.schedule_refresh()

    def _on_transform_modified(self, *_event: object) -> None:
        if self.case is not None:
            self.case.sync_parent_transform()

    def _on_browser_modified(self, *_event: object) -> None:
        """Separate from `_on_scene_modified`, since observers are removed by method."""
        self.schedule_refresh()


def _confirm_spacing(case: Case) -> bool:
    question = _(
        "This scan has a spacing of {spacing} mm and no origin, as when a program has lost the spacing. "
        "Every volume would then be wrong. Is this the true spacing?"
    )
    spacing = " x ".join(f"{value:.4g}" for value in case.volume.GetSpacing())
    return slicer.util.confirmYesNoDisplay(question.format(spacing=spacing))

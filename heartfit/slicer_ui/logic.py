"""The base of both modules' logic classes, which segment volume nodes without any widget.

From Slicer's Python console:

    import heartfit
    from heartfit.options import WholeHeartOptions
    from WholeHeartSeg import WholeHeartSegLogic

    output = WholeHeartSegLogic().segment(getNode("CT"), WholeHeartOptions(method="mesh"))
    print(heartfit.measure(output.result))

Slicer imports this module at every start, so the modules that need scipy or SimpleITK are imported on first use.
"""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from heartfit.errors import InputError, InvalidOptionError, OutputExistsError
from heartfit.options import PathName, ProgressCallback, SegmentationOptions, ignore_progress
from heartfit.slicer_ui.signals import Signal

if TYPE_CHECKING:
    from heartfit.result.result import Result
    from heartfit.slicer_ui.scene.case import Case
    from heartfit.slicer_ui.scene.nodes import Node

logger = logging.getLogger(__name__)

# A parameter of a case's node. Saved scenes hold this name, and those in `choice_parameters`.
MODEL_PARAMETER = "model"


@dataclass(frozen=True)
class SegmentationOutput:
    """A segmentation in the scene.

    Attributes:
        result: The result, without its `scan`. It does not follow later edits; `SegmentationLogic.get_result` does.
        volume_node: The volume that was segmented. It is a new node if the input is a multi-volume, or lies under a
            transform that is not rigid.
        segmentation_node: The labels. For a sequence, this is the proxy node.
    """

    result: Result
    volume_node: Node
    segmentation_node: Node


class SegmentationLogic(ScriptedLoadableModuleLogic):
    """Runs one pipeline on volume nodes, and stores its results in the scene.

    Scripts call `segment`, `get_result` and `export_result`. The other methods are the steps that these share with
    the panels, which run them without blocking.

    Attributes:
        case_kind: Marks the module's cases in the scene. Saved scenes hold it.
        options_class: The class of the pipeline's options.
        choice_parameters: The options with enum values that the panel offers, and that are stored with a case.
        result_replacing: Emitted with a case before it receives a new result, from any instance.
        result_replaced: Emitted with that case afterward.
    """

    case_kind: ClassVar[str]
    options_class: ClassVar[type[SegmentationOptions]]
    choice_parameters: ClassVar[tuple[str, ...]] = ("method",)
    result_replacing: ClassVar[Signal[[Case]]] = Signal()
    result_replaced: ClassVar[Signal[[Case]]] = Signal()

    # A `Case` caches its result, so a script must use the instance that a panel has open. The key is `case_kind`.
    _active_cases: ClassVar[dict[str, Case | None]] = {}

    def segment(
        self,
        volume_node: Node,
        options: SegmentationOptions | None = None,
        *,
        overwrite: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> SegmentationOutput:
        """Segment a volume into the scene. Blocks until the worker process has finished, but processes Qt events.

        Args:
            volume_node: A scalar volume, a sequence's proxy volume or a multi-volume.
            options: An instance of `options_class`; if None, the defaults. Its points are LPS mm, in the volume's
                own coordinates under a rigid transform and in world coordinates under any other.
            overwrite: Whether to replace a result that has been corrected or accepted.
            progress: Receives a message at each stage.

        Returns:
            The result and its nodes.

        Raises:
            OutputExistsError: The volume's result has been corrected or accepted, and `overwrite` is False.
            InputError: The volume cannot be segmented with these options.
        """
        from heartfit.slicer_ui.scene.copies import VolumeCopy, needs_copy
        from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
        from heartfit.slicer_ui.worker_client.background import get_background_executor
        from heartfit.slicer_ui.worker_client.jobs import get_worker_client
        from heartfit.slicer_ui.worker_client.process import ImageSource
        from heartfit.worker.protocol import Task

        options = self._validate_options(options)
        _check_volume(volume_node)
        if needs_copy(volume_node):
            copy = VolumeCopy(volume_node)
            volume_node = copy.add_to_scene(get_background_executor().run(copy.build_scan))
        self._load_replaceable_case(volume_node, overwrite)
        logger.debug("Running the %s pipeline on node %s", options.pipeline, volume_node.GetID())
        image = ImageSource.from_volume(volume_node)
        result = get_worker_client().run_task(Task.SEGMENT_SCAN, {"options": options}, image, progress)

        # The user may have removed the volume or edited its labels while events were processed.
        _check_volume(volume_node)
        case = self._load_replaceable_case(volume_node, overwrite)
        case.hide_other_cases()
        self.store_segmentation(case, result, options)
        return SegmentationOutput(case.result or result, volume_node, case.get_node(LABELS_ROLE))

    def get_result(self, volume_node: Node) -> Result | None:
        """Return the volume's result with every edit of its segmentation, or None if it has no result."""
        _check_volume(volume_node)
        case = self.get_case(volume_node)
        _synchronize_result(case)
        return case.result

    def export_result(self, volume_node: Node, output_directory: PathName, *, overwrite: bool = False) -> None:
        """Write the volume's result and image as the command line does. `overwrite` replaces an earlier result."""
        from heartfit.slicer_ui.worker_client.jobs import get_worker_client
        from heartfit.slicer_ui.worker_client.process import ImageSource
        from heartfit.worker.protocol import Task

        result = self.get_result(volume_node)
        if result is None:
            raise InputError(f"The volume '{volume_node.GetName()}' has no result. Call `segment` first.")
        arguments = {"result": result, "directory": Path(output_directory).absolute(), "overwrite": overwrite}
        get_worker_client().run_task(Task.SAVE_RESULT, arguments, ImageSource.from_volume(volume_node, result.grid))

    @property
    def active_case(self) -> Case | None:
        """The case that the module's panel has open."""
        return self._active_cases.get(self.case_kind)

    @active_case.setter
    def active_case(self, case: Case | None) -> None:
        self._active_cases[self.case_kind] = case

    def get_case(self, volume_node: Node) -> Case:
        """Return the volume's case. Unless it is the active case, its stored result has not been read yet."""
        from heartfit.slicer_ui.scene.case import Case

        case = self.active_case
        if case is not None and case.volume is volume_node and case.is_current:
            return case
        return Case(self.case_kind, volume_node)

    def read_markups(self, case: Case) -> dict[str, Any]:
        """Return the options that the user has placed in the views, as keywords of `options_class`."""
        raise NotImplementedError

    def get_conventions(self, result: Result) -> dict[str, Any]:
        """Return the options with which a new run would count as `result` does, as keywords of `options_class`."""
        return {}

    def read_options(self, case: Case) -> SegmentationOptions | None:
        """Return the choices and the model that are stored with the case, or None if there are none."""
        if not case.node.HasParameter(MODEL_PARAMETER):
            return None
        model = case.node.GetParameter(MODEL_PARAMETER)
        choices = {name: case.node.GetParameter(name) for name in self.choice_parameters}
        try:
            return self.options_class.parse(model=model, **choices)
        except InvalidOptionError:
            logger.info("A stored choice is unknown to this version; using the defaults")
            return self.options_class.parse(model=model)

    def store_options(self, case: Case, options: SegmentationOptions) -> None:
        """Store the choices and the model with the case, since a refit needs the same model."""
        for name in self.choice_parameters:
            case.node.SetParameter(name, str(getattr(options, name) or ""))
        case.node.SetParameter(MODEL_PARAMETER, str(options.model or ""))

    def has_user_changes(self, case: Case) -> bool:
        """Return whether a new segmentation of the case would discard the user's work."""
        from heartfit.result.metadata import Status
        from heartfit.slicer_ui.scene.drawing import LABELS_ROLE

        result = case.result
        if result is None:
            # Labels whose fit could not be read may have been corrected too.
            return case.get_node(LABELS_ROLE) is not None
        has_chosen_phases = result.metadata.ed is not None or result.metadata.es is not None
        return result.status is not Status.AUTOMATIC or has_chosen_phases or case.has_user_segments

    def store_segmentation(self, case: Case, result: Result, options: SegmentationOptions) -> None:
        """Store the result of a run. The case keeps its label and demographics, but not its chosen ED and ES."""
        if case.result is not None:
            result = replace(result, metadata=replace(case.result.metadata, ed=None, es=None))
        self.store_options(case, options)
        self.replace_result(case, result)

    def replace_result(self, case: Case, result: Result) -> None:
        """Replace the case's outputs with those of `result`, and select its ED frame."""
        self.result_replacing.emit(case)
        case.replace_result(result)
        if case.cine:
            case.cine.select_frame(result.get_frame_or_ed().index)
        self.result_replaced.emit(case)

    def _validate_options(self, options: SegmentationOptions | None) -> SegmentationOptions:
        """Check the class of `options`, and make its paths absolute: the worker has another working directory."""
        if options is None:
            return self.options_class()
        if not isinstance(options, self.options_class):
            message = f"`options` must be a {self.options_class.__name__}, got {type(options).__name__}."
            raise InvalidOptionError(message, "options")
        paths: dict[str, Any] = {
            name: value.absolute() for name, value in vars(options).items() if isinstance(value, Path)
        }
        return replace(options, **paths)

    def _load_replaceable_case(self, volume_node: Node, overwrite: bool) -> Case:
        case = self.get_case(volume_node)
        # `has_user_changes` treats a damaged fit as a corrected one.
        with suppress(InputError):
            _synchronize_result(case)
        if not overwrite and self.has_user_changes(case):
            raise OutputExistsError(
                f"The result of the volume '{volume_node.GetName()}' has been corrected or accepted. "
                "Pass `overwrite=True` to replace it."
            )
        return case


def _synchronize_result(case: Case) -> None:
    """Read the stored result if that has not been done, and apply the edits of the segmentation to it."""
    from heartfit.slicer_ui.scene.case import deserialize_result

    if case.result is None and (text := case.serialized_result) is not None:
        case.restore_result(deserialize_result(text))
    case.collect_edits()


def _check_volume(volume_node: Node) -> None:
    if not isinstance(volume_node, slicer.vtkMRMLScalarVolumeNode):
        raise InputError(f"`volume_node` must be a scalar volume node, got {type(volume_node).__name__}.")
    if not slicer.mrmlScene.IsNodePresent(volume_node):
        raise InputError(f"The volume '{volume_node.GetName()}' is not in the scene. Add it, or load it again.")
    if volume_node.GetImageData() is None:
        raise InputError(f"The volume '{volume_node.GetName()}' has no voxels. Load a scan into it.")

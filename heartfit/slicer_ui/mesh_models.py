"""Runs the jobs that refit a whole heart's mesh, with the mesh model that made the result."""

from collections.abc import Mapping
from pathlib import Path

from slicer.i18n import tr as _

from heartfit.errors import ModelError
from heartfit.slicer_ui import dialogs
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.job_controller import SuccessCallback
from heartfit.slicer_ui.widgets import Widget
from heartfit.worker.protocol import Task

# A parameter of a case's node. Saved scenes hold this name.
MESH_MODEL_PARAMETER = "meshModel"


def submit_mesh_job(
    controller: CaseController,
    parent: Widget,
    description: str,
    task: Task,
    arguments: Mapping[str, object],
    on_success: SuccessCallback,
) -> None:
    """Start a task that takes `mesh_model_directory`, as `JobController.submit` does.

    A result names its mesh model but not its directory. If the model does not match, the user is asked for the
    directory in a dialog under `parent`, and the case remembers it.
    """
    case_node = controller.require_case().node

    def on_failure(error: Exception) -> None:
        if not isinstance(error, ModelError):
            controller.jobs.show_error(error)
            return
        case_node.UnsetParameter(MESH_MODEL_PARAMETER)
        directory = dialogs.ask_directory(parent, _("Choose the mesh model with which this result was made"))
        if directory is None:
            raise ModelError(_("A refit needs the mesh model with which this result was made. Choose its folder."))
        case_node.SetParameter(MESH_MODEL_PARAMETER, str(directory))
        submit(directory)

    def submit(directory: Path | None) -> None:
        job_arguments = {**arguments, "mesh_model_directory": directory}
        controller.jobs.submit(description, task, job_arguments, on_success, on_failure=on_failure)

    stored_directory = case_node.GetParameter(MESH_MODEL_PARAMETER)
    submit(Path(stored_directory) if stored_directory else None)

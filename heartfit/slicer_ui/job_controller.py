"""Runs a panel's jobs, one at a time, and reports their progress and errors."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from slicer.i18n import tr as _

from heartfit.errors import InputError
from heartfit.slicer_ui.messages import format_for_panel
from heartfit.slicer_ui.signals import Signal
from heartfit.slicer_ui.worker_client.background import get_background_executor
from heartfit.slicer_ui.worker_client.jobs import WorkerJob, get_worker_client
from heartfit.slicer_ui.worker_client.process import ImageSource
from heartfit.worker.protocol import Task, format_error_message

type Action = Callable[[], object]
type SuccessCallback = Callable[[Any], object]
type FailureCallback = Callable[[Exception], object]


class JobController:
    """Tracks the one job that a panel may have.

    Args:
        run_action: Runs an action, reports its error, and refreshes the panel.

    Attributes:
        message_changed: Emitted with the text to display, and whether it describes an error.
    """

    def __init__(self, run_action: Callable[[Action], None]) -> None:
        self.message_changed: Signal[[str, bool]] = Signal()
        self._run_action = run_action
        self._job: WorkerJob | Action | None = None
        self._cancel_thread: Action | None = None

    @property
    def is_idle(self) -> bool:
        return self._job is None

    @property
    def is_cancelable(self) -> bool:
        return isinstance(self._job, WorkerJob) or self._cancel_thread is not None

    def check_idle(self) -> None:
        """Raise `InputError` if a job is running."""
        if not self.is_idle:
            raise InputError(_("HeartFit is still working. Wait, or press Cancel."))

    def submit(
        self,
        description: str,
        task: Task,
        arguments: Mapping[str, object],
        on_success: SuccessCallback,
        *,
        on_failure: FailureCallback | None = None,
        image: ImageSource | None = None,
    ) -> None:
        """Start a task in the worker process.

        Args:
            description: Displayed until the task reports progress.
            task: What to run.
            arguments: The task's keywords.
            on_success: Receives the task's value.
            on_failure: Receives the task's error. If None, the error is displayed.
            image: The scan, for a task that needs it.
        """
        self.check_idle()
        self._job = WorkerJob(
            task,
            arguments,
            on_success=partial(self._finish_job, on_success),
            on_failure=partial(self._finish_job, on_failure or self.show_error),
            on_progress=self.show_message,
            image=image,
        )
        self.show_message(f"{description}…")
        self._run_action(partial(get_worker_client().submit, self._job))

    def submit_in_thread(
        self, description: str, function: Action, on_success: SuccessCallback, cancel: Action | None = None
    ) -> None:
        """Start a job in the background thread. `function` must not access nodes.

        `cancel` makes `function` stop early. Without it the job must be short, since the user cannot cancel it.
        """

        def on_done(future: Future[Any]) -> None:
            if self._job is function:
                self._finish_job(lambda finished: on_success(finished.result()), future)

        self.check_idle()
        self._job = function
        self._cancel_thread = cancel
        self.show_message(f"{description}…")
        get_background_executor().submit(function, on_done)

    def cancel(self) -> None:
        """Drop the current job, if any. Its callbacks are not called."""
        job = self._job
        cancel = partial(get_worker_client().cancel, job) if isinstance(job, WorkerJob) else self._cancel_thread
        self._job = self._cancel_thread = None
        if cancel is not None:
            cancel()
            self.show_message(_("Cancelled."))

    def show_message(self, text: str) -> None:
        self.message_changed.emit(text, False)

    def show_error(self, error: Exception) -> None:
        self.message_changed.emit(format_for_panel(format_error_message(error)), True)

    def clear_message(self) -> None:
        self.show_message("")

    def _finish_job(self, callback: Callable[[Any], object], outcome: object) -> None:
        self._job = self._cancel_thread = None
        self.clear_message()
        self._run_action(partial(callback, outcome))

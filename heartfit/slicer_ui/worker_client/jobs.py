"""The queue of worker jobs, and the lifetime of the process that runs them."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from slicer.i18n import tr as _

from heartfit.errors import InputError
from heartfit.options import ProgressCallback, ignore_progress
from heartfit.slicer_ui.worker_client.background import get_background_executor, process_events_until_done
from heartfit.slicer_ui.worker_client.process import ImageSource, WorkerProcess
from heartfit.worker.protocol import ReplyType, Task, WorkerError, normalize_error


@dataclass(frozen=True, eq=False)
class WorkerJob:
    """One request. Exactly one of `on_success` and `on_failure` is called, unless the job is canceled.

    Attributes:
        task: What to run.
        arguments: The keywords of the task's function, without `scan` and `progress`.
        on_success: Receives the return value, in which sequences are tuples.
        on_failure: Receives an `InputError` with its class and data, or a `WorkerError`.
        on_progress: Receives each progress message.
        image: The source of `scan`, for a task that takes one.
    """

    task: Task
    arguments: Mapping[str, object]
    on_success: Callable[[Any], object]
    on_failure: Callable[[Exception], object]
    on_progress: ProgressCallback = ignore_progress
    image: ImageSource | None = None


class WorkerClient:
    """Runs jobs one at a time in a worker process, which it starts and replaces as needed.

    Attributes:
        process: The current process, or None if the next job will start one.
    """

    def __init__(self) -> None:
        self.process: WorkerProcess | None = None
        self._queued_jobs: deque[WorkerJob] = deque()
        self._running_job: WorkerJob | None = None
        self._exiting_processes: list[WorkerProcess] = []

    def prestart_process(self) -> None:
        """Start the process before it is needed. If that fails, the first job reports the error."""
        with suppress(InputError, OSError):
            self._ensure_process()

    def submit(self, job: WorkerJob) -> None:
        """Queue a job, and return at once. Its callbacks run in the main thread."""
        self._queued_jobs.append(job)
        self._send_next_job()

    def run_task(
        self,
        task: Task,
        arguments: Mapping[str, object],
        image: ImageSource | None = None,
        on_progress: ProgressCallback = ignore_progress,
    ) -> Any:
        """Run a task, and process Qt's events until it ends. The parameters are those of `WorkerJob`.

        Returns:
            The task's return value.

        Raises:
            InputError: The task rejected its input.
            WorkerError: It failed for another reason.
        """
        future: Future[Any] = Future()
        job = WorkerJob(task, arguments, future.set_result, future.set_exception, on_progress, image)
        try:
            self.submit(job)
            return process_events_until_done(future)
        finally:
            self.cancel(job)

    def cancel(self, job: WorkerJob) -> None:
        """Remove a queued job, or replace the process that is running it. Does nothing if the job has ended."""
        if job in self._queued_jobs:
            self._queued_jobs.remove(job)
        elif job is self._running_job:
            self._close_process()
            self.prestart_process()
            self._send_next_job()

    def stop_if_idle(self) -> None:
        """End the process and wait for its exit, unless a job is running. The next job starts another."""
        if self._running_job is None:
            self._close_process()
            for process in self._exiting_processes:
                process.wait_for_exit()
            get_background_executor().wait_until_idle()

    def _ensure_process(self) -> None:
        """A failure to start may be signaled during this call, which resets `process` to None."""
        if self.process is None:
            self.process = WorkerProcess(self._handle_reply, self._handle_crash)
            self.process.start()

    def _send_next_job(self) -> None:
        while self._queued_jobs and self._running_job is None:
            job = self._queued_jobs.popleft()
            self._running_job = job
            try:
                self._ensure_process()
                if self.process is not None:
                    self.process.send_request(job.task, job.arguments, job.image)
            except (InputError, OSError) as error:
                self._running_job = None
                job.on_failure(normalize_error(error))

    def _handle_reply(self, reply_type: ReplyType, content: Any) -> None:
        job = self._running_job
        if job is None:
            return
        if reply_type is ReplyType.PROGRESS:
            job.on_progress(content)
            return
        self._running_job = None
        self._send_next_job()
        if reply_type is ReplyType.VALUE:
            job.on_success(content)
        else:
            job.on_failure(content)

    def _handle_crash(self) -> None:
        job = self._running_job
        self._close_process()
        if job is not None:
            message = _("The computation stopped, perhaps for lack of memory. Slicer's log has the details. Try again.")
            job.on_failure(WorkerError(message))
        self._send_next_job()

    def _close_process(self) -> None:
        """Tell the process to exit, and drop its job. It stays referenced until it has exited."""
        self._exiting_processes = [process for process in self._exiting_processes if process.is_running]
        if self.process is not None:
            self.process.close()
            self._exiting_processes.append(self.process)
        self.process = None
        self._running_job = None


@cache
def get_worker_client() -> WorkerClient:
    """Return the client that both modules share."""
    return WorkerClient()

"""The `JobRunner` for processes on this machine."""

import faulthandler
import logging
import multiprocessing
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from heartfit.api.batch import BatchJob, JobOutcomes, run_job
from heartfit.cli.console import enable_debug_logging
from heartfit.parallel import create_process_pool, limit_process_count

logger = logging.getLogger(__name__)

KILLED_MESSAGE = (
    "Its process was killed or crashed, as when memory runs out. Run again with fewer jobs, or crop the scan."
)


def run_locally(process_count: int | None, timeout_seconds: float, jobs: Sequence[BatchJob]) -> JobOutcomes:
    """Run jobs in `process_count` processes (None: one per core), and yield each with its error message.

    A process that dies, or that exceeds `timeout_seconds` on one job, breaks the whole pool. Each job that was
    running is then retried once, in its own pool.
    """
    queued_jobs = deque(jobs)
    while queued_jobs:
        pool_size = min(limit_process_count(process_count), len(queued_jobs))
        interrupted_jobs = yield from _run_until_pool_breaks(queued_jobs, pool_size, timeout_seconds)
        for job in interrupted_jobs:
            logger.info("Retrying study %s in its own process", job.study.id)
            start_time = time.monotonic()
            interrupted_again = yield from _run_until_pool_breaks(deque([job]), 1, timeout_seconds)
            if interrupted_again:
                has_timed_out = time.monotonic() - start_time >= timeout_seconds
                yield job, format_timeout_message(timeout_seconds) if has_timed_out else KILLED_MESSAGE


def format_timeout_message(timeout_seconds: float) -> str:
    """Return the error message of a study that ran for too long."""
    return f"It did not finish within {timeout_seconds:g} s. If it needs longer, raise --timeout."


def _run_until_pool_breaks(
    queued_jobs: deque[BatchJob], process_count: int, timeout_seconds: float
) -> Generator[tuple[BatchJob, str], None, list[BatchJob]]:
    """Consume `queued_jobs`, and return those that a broken pool interrupted.

    At most `process_count` jobs are submitted at a time, which limits how many need a retry.
    """
    verbose = logger.isEnabledFor(logging.DEBUG)
    running_jobs: dict[Future[str], BatchJob] = {}
    with create_process_pool(process_count) as pool:
        try:
            while queued_jobs or running_jobs:
                while queued_jobs and len(running_jobs) < process_count:
                    # The job stays queued if `submit` raises.
                    future = pool.submit(_run_job_in_subprocess, queued_jobs[0], timeout_seconds, verbose)
                    running_jobs[future] = queued_jobs.popleft()
                for future in wait(running_jobs, return_when=FIRST_COMPLETED).done:
                    error_message = future.result()
                    yield running_jobs.pop(future), error_message
        except BrokenProcessPool:
            logger.info("The process pool broke with %d running jobs", len(running_jobs))
    return list(running_jobs.values())


def _run_job_in_subprocess(job: BatchJob, timeout_seconds: float, verbose: bool) -> str:
    _start_parent_watchdog()
    with Path(os.devnull).open("w") as null_file, enable_debug_logging() if verbose else nullcontext():
        # This watchdog ends the process even if the hanging code holds the GIL.
        faulthandler.dump_traceback_later(timeout_seconds, exit=True, file=sys.stderr if verbose else null_file)
        try:
            return run_job(job)
        finally:
            faulthandler.cancel_dump_traceback_later()


@cache
def _start_parent_watchdog() -> None:
    """End this process when its parent ends. A pool's process would wait forever for a parent that was killed."""

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()

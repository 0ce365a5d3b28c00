"""The `JobRunner` for a Dask cluster."""

import logging
import queue
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TYPE_CHECKING

from heartfit.api.batch import BatchJob, JobOutcomes, run_job
from heartfit.cli.console import print_progress
from heartfit.cli.local_runner import KILLED_MESSAGE, format_timeout_message
from heartfit.errors import InputError, InvalidOptionError

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

DASK_LOGGER_NAMES = ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio")


def run_on_cluster(address: str, timeout_seconds: float, jobs: Sequence[BatchJob]) -> JobOutcomes:
    """Run jobs on the Dask scheduler at `address`, and yield each with its error message.

    Dask blames every job that was assigned to a worker that dies, so each such job is retried once, alone.
    """
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'heartfit[cluster]'") from None
    with _silence_dask_logging():
        try:
            client = Client(address)
        except (OSError, ValueError) as error:
            message = f"No Dask scheduler answers at '{address}' ({error}). Check the address in --scheduler."
            raise InvalidOptionError(message, "scheduler") from None
        try:
            with client:
                if not client.nthreads():
                    print_progress("Waiting for the scheduler to get workers.")
                for job in (yield from _run_jobs(client, jobs, timeout_seconds)):
                    logger.info("Retrying study %s alone", job.study.id)
                    if (yield from _run_jobs(client, [job], timeout_seconds)):
                        yield job, KILLED_MESSAGE
        except (CancelledError, OSError):
            raise InputError("The Dask scheduler was lost. Run the same command again to resume.") from None


def _run_jobs(
    client: "Client", jobs: Sequence[BatchJob], timeout_seconds: float
) -> Generator[tuple[BatchJob, str], None, list[BatchJob]]:
    """Yield the jobs that end, and return those that Dask gave up on because their workers died."""
    from distributed import KilledWorker, as_completed

    jobs_by_future = {client.submit(_run_job_with_timeout, job, timeout_seconds, pure=False): job for job in jobs}
    killed_jobs = []
    for future in as_completed(list(jobs_by_future)):
        job = jobs_by_future.pop(future)
        try:
            error_message = future.result()
        except KilledWorker:
            killed_jobs.append(job)
            continue
        finally:
            # Dask recomputes a future that the client still holds when its worker is lost.
            future.release()
        yield job, error_message
    return killed_jobs


def _run_job_with_timeout(job: BatchJob, timeout_seconds: float) -> str:
    """A worker belongs to the user and cannot start processes, so a job that hangs is abandoned in its thread."""
    outcome: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=lambda: outcome.put(run_job(job)), daemon=True).start()
    try:
        return outcome.get(timeout=timeout_seconds)
    except queue.Empty:
        return format_timeout_message(timeout_seconds)


@contextmanager
def _silence_dask_logging() -> Iterator[None]:
    """Dask logs tracebacks for a lost connection, which is reported as one message. `--verbose` shows them."""
    dask_loggers = [] if logger.isEnabledFor(logging.DEBUG) else list(map(logging.getLogger, DASK_LOGGER_NAMES))
    levels = [dask_logger.level for dask_logger in dask_loggers]
    for dask_logger in dask_loggers:
        dask_logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for dask_logger, level in zip(dask_loggers, levels, strict=True):
            dask_logger.setLevel(level)

"""Threads and processes for independent work, each with one BLAS thread.

BLAS threads synchronize by spinning, which makes a fit many times slower when another program occupies a core.
"""

import ctypes
import operator
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
OPENBLAS_SYMBOL_PATTERNS = [
    f"{prefix}openblas_%s_num_threads{suffix}" for prefix in ("scipy_", "") for suffix in ("64_", "")
]
# The limit of ProcessPoolExecutor on Windows.
MAX_WINDOWS_PROCESS_COUNT = 61

# One entry per active `limit_blas_threads` context: the thread counts before it was entered.
_saved_thread_counts: list[list[int]] = []
_lock = threading.Lock()


class OpenBlasControl(NamedTuple):
    """The thread-count functions of one OpenBLAS library."""

    get_thread_count: Callable[[], int]
    set_thread_count: Callable[[int], object]


def get_cpu_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """Apply `function` to each item, with one thread per core. For numpy and scipy code, which releases the GIL."""
    items = list(items)
    if len(items) == 1:
        return [function(items[0])]
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        return list(pool.map(function, items))


def call_in_threads(*functions: Callable[[], Any]) -> list[Any]:
    """Call independent functions as `map_in_threads` does, and return their values in order. List the slowest first."""
    return map_in_threads(operator.call, functions)


def cache_across_threads[*Arguments, Output](
    function: Callable[[*Arguments], Output],
) -> Callable[[*Arguments], Output]:
    """Cache `function` by its hashable arguments. Unlike with `functools.cache`, concurrent calls compute it once."""
    cached_function = cache(function)
    locks: dict[Hashable, threading.Lock] = {}

    def call_function(*arguments: *Arguments) -> Output:
        with locks.setdefault(arguments, threading.Lock()):
            return cached_function(*arguments)

    return call_function


def limit_process_count(process_count: int | None) -> int:
    """Return the size of a process pool: `process_count`, or one per core if None, within the platform's limit."""
    process_count = process_count or get_cpu_count()
    return min(process_count, MAX_WINDOWS_PROCESS_COUNT) if sys.platform == "win32" else process_count


@contextmanager
def create_process_pool(process_count: int | None) -> Iterator[Executor]:
    """Yield a pool of spawned processes with one BLAS thread each. If `process_count` is None, one per core."""
    # Deferred: most commands start no process.
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    with use_single_thread_environment():
        pool = ProcessPoolExecutor(limit_process_count(process_count), multiprocessing.get_context("spawn"))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def use_single_thread_environment() -> Iterator[None]:
    """Set the environment variables that give a process started meanwhile one BLAS and OpenMP thread."""
    saved_values = {name: os.environ[name] for name in SINGLE_THREAD_ENVIRONMENT if name in os.environ}
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    try:
        yield
    finally:
        for name in SINGLE_THREAD_ENVIRONMENT:
            os.environ.pop(name, None)
        os.environ.update(saved_values)


def set_default_blas_threads() -> None:
    """Default to one BLAS thread in this process. Call it before numpy is imported. Does not affect PyTorch."""
    for name in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(name, "1")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Hold OpenBLAS to one thread. The earlier count is restored when the last concurrent context exits."""
    controls = find_openblas_controls()
    with _lock:
        _saved_thread_counts.append([control.get_thread_count() for control in controls])
        for control in controls:
            control.set_thread_count(1)
    try:
        yield
    finally:
        with _lock:
            for control, thread_count in zip(controls, _saved_thread_counts.pop(), strict=True):
                control.set_thread_count(thread_count)


@cache
def find_openblas_controls() -> list[OpenBlasControl]:
    """Return the controls of each OpenBLAS in the wheels of numpy and scipy. Slicer does not bundle threadpoolctl."""
    package_directories = [Path(import_module(name).__path__[0]) for name in ("numpy", "scipy")]
    library_directories = [
        directory
        for package in package_directories
        for directory in (package.with_suffix(".libs"), package / ".dylibs")
    ]
    libraries = [ctypes.CDLL(str(path)) for directory in library_directories for path in directory.glob("*openblas*")]
    return [
        OpenBlasControl(library[pattern % "get"], library[pattern % "set"])
        for library in libraries
        for pattern in OPENBLAS_SYMBOL_PATTERNS
        if hasattr(library, pattern % "get")
    ]

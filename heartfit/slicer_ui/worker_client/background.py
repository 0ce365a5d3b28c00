"""One thread for slow work that accesses no MRML node: file I/O, serialization and array copies."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import qt
import slicer

EVENT_POLL_INTERVAL_SECONDS = 0.005
POLL_TIMEOUT_SECONDS = 0.02

type DoneCallback = Callable[[Future[Any]], object]


def create_single_shot_timer(callback: Callable[[], object]) -> Any:
    """Return a QTimer that calls `callback` once per timeout, however often it was restarted before then."""
    timer = qt.QTimer()
    timer.setSingleShot(True)
    timer.connect("timeout()", callback)
    return timer


def process_events_until_done[Value](future: Future[Value]) -> Value:
    """Keep Slicer's window responsive until `future` is done. Returns its value, or raises its exception."""
    while not future.done():
        slicer.app.processEvents()
        time.sleep(EVENT_POLL_INTERVAL_SECONDS)
    return future.result()


class BackgroundExecutor:
    """Runs functions in order in one thread, and their callbacks in the main thread.

    An idle Slicer holds the GIL, which would stall the thread. While work is pending, a timer therefore blocks on it
    for `POLL_TIMEOUT_SECONDS` at a time, which releases the GIL.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="HeartFit")
        self._pending: deque[tuple[Future[Any], DoneCallback]] = deque()
        self._timer = create_single_shot_timer(self._poll_oldest_future)

    def submit(self, function: Callable[[], object], on_done: DoneCallback = Future.result) -> None:
        """Queue `function`. `on_done` receives its completed future in the main thread."""
        self._pending.append((self._executor.submit(function), on_done))
        self._timer.start(0)

    def run[Value](self, function: Callable[[], Value]) -> Value:
        """Return the value of `function`, and process Qt's events while it runs."""
        return process_events_until_done(self._executor.submit(function))

    def wait_until_idle(self) -> None:
        """Block until all queued functions have returned. Their callbacks run later."""
        wait([future for future, _ in self._pending])

    def _poll_oldest_future(self) -> None:
        if not self._pending:
            return
        self._timer.start(0)
        future, on_done = self._pending[0]
        if wait([future], POLL_TIMEOUT_SECONDS).done:
            self._pending.popleft()
            on_done(future)


@cache
def get_background_executor() -> BackgroundExecutor:
    """Return the executor that both modules share."""
    return BackgroundExecutor()

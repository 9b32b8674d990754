"""Hands blocking work from event loops to one thread.

An executor is not used: its two futures and its bookkeeping add a tenth of a millisecond to each trip, and a save
makes two. docs/performance.md has the budget.
"""

import asyncio
import atexit
import contextlib
import queue
import threading
import weakref
from collections.abc import Callable

from ._fork import watch_forks

# A job is queued with its lane, which must not be collected while the exit has something to wait for.
_Jobs = queue.SimpleQueue[tuple["Lane", Callable[[], None]] | None]

_lanes: "weakref.WeakSet[Lane]" = weakref.WeakSet()


class Lane:
    """Runs jobs in order. Its thread starts with the first, and ends when the lane is drained or collected."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.after_fork()
        watch_forks(self)
        _lanes.add(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[threading.Thread, _Jobs] | None = None

    def submit(self, job: Callable[[], None]) -> None:
        """`job` must raise nothing. It is not queued if the thread cannot start."""
        with self._lock:
            if self._running is None:
                jobs = _Jobs()
                thread = threading.Thread(target=_work, args=(jobs,), name=self._name, daemon=True)
                thread.start()
                self._running = thread, jobs
                weakref.finalize(self, jobs.put, None).atexit = False
            self._running[1].put((self, job))

    def run(self, call: Callable[[], None]) -> asyncio.Future[None]:
        """Return a future of the running loop that ends as `call` does. Cancelling it does not stop the call."""
        future = asyncio.get_running_loop().create_future()

        def job() -> None:
            try:
                call()
            except BaseException as error:
                finish(future, error)
            else:
                finish(future)

        self.submit(job)
        return future

    def drain(self) -> None:
        """Wait for the jobs so far, and end the thread. A later job starts another."""
        with self._lock:
            if self._running is not None:
                (thread, jobs), self._running = self._running, None
                jobs.put(None)
                thread.join()


def finish(future: asyncio.Future[None], error: BaseException | None = None) -> None:
    """End `future` from another thread, unless it has been cancelled."""
    with contextlib.suppress(RuntimeError):  # its loop is closed, so nobody waits
        future.get_loop().call_soon_threadsafe(_settle, future, error)


def _settle(future: asyncio.Future[None], error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(None)
    else:
        future.set_exception(error)


def _work(jobs: _Jobs) -> None:
    while queued := jobs.get():
        queued[1]()
        del queued  # or it would keep its lane, and so this thread, alive


@atexit.register
def _drain_all() -> None:
    """The interpreter would stop a daemon thread wherever it is, with its jobs undone and its locks held."""
    for lane in list(_lanes):
        lane.drain()

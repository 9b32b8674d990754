"""Hands blocking work from event loops to one thread.

An executor is not used: its two futures and its bookkeeping add a tenth of a millisecond to each trip, and a save
makes two. docs/performance.md has the budget.
"""

import asyncio
import contextlib
import queue
import threading
import weakref
from collections.abc import Callable

from ._fork import watch_forks

_Jobs = queue.SimpleQueue[Callable[[], None] | None]


class Lane:
    """Runs jobs in order. Its thread starts with the first, and ends when the lane is closed or collected."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._jobs = _Jobs()
        self._thread: threading.Thread | None = None

    def submit(self, job: Callable[[], None]) -> None:
        """`job` must raise nothing."""
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=_work, args=(self._jobs,), name=self._name, daemon=True)
                thread.start()
                self._thread = thread
                weakref.finalize(self, self._jobs.put, None).atexit = False
        self._jobs.put(job)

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

    def close(self) -> None:
        """Wait for the jobs so far. No more may be submitted."""
        if self._thread is not None:
            self._jobs.put(None)
            self._thread.join()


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
    while job := jobs.get():
        job()
        del job  # or it would keep its owner, and so this thread, alive

"""Background threads that the whole process shares, so that an idle vault needs no thread of its own."""

import contextlib
import heapq
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from ._fork import watch_forks

T = TypeVar("T")

_Inbox = queue.SimpleQueue[Callable[[], None]]
_KEPT, _SURPLUS_SECONDS = 16, 30


class KeptThreads:
    """A thread pool that starts each job at once and keeps finished threads for later jobs.

    Threads are kept because one that ends takes a lock in OpenSSL after Python has stopped tracking it. A child that is
    forked at that moment inherits the lock, and hangs in its first TLS call. So a thread ends only after it has been
    idle for a while and more than `_KEPT` are idle. `ThreadPoolExecutor` is not used because Python waits for its
    threads at exit.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: list[_Inbox] = []
        watch_forks(self)

    def after_fork(self) -> None:
        self._idle.clear()

    def start(self, job: Callable[[], None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = _Inbox()
            threading.Thread(target=self._serve, args=[inbox], name=self._name, daemon=True).start()
        inbox.put(job)

    def _serve(self, inbox: _Inbox) -> None:
        inbox.get()()  # not kept in a variable, because a job may hold keys
        while True:
            self._idle.append(inbox)
            if (job := self._next(inbox)) is None:
                return
            job()
            del job

    def _next(self, inbox: _Inbox) -> Callable[[], None] | None:
        """Wait for this idle thread's next job. Return `None` if the thread is surplus and should end."""
        while True:
            with contextlib.suppress(queue.Empty):
                return inbox.get(timeout=_SURPLUS_SECONDS)
            if len(self._idle) > _KEPT:
                with contextlib.suppress(ValueError):  # `start` has just taken it
                    self._idle.remove(inbox)
                    return None


THREADS = KeptThreads("checkpoint-vault-worker")


class Lane:
    """Runs jobs in the order given, at most `width` at once, on threads that it borrows only while it has work."""

    def __init__(self, width: int) -> None:
        self._width, self._running = width, 0
        self._jobs: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()

    def submit(self, job: Callable[[], None]) -> None:
        """Queue a job, which must not raise."""
        with self._changed:
            self._jobs.append(job)
            if self._running == self._width:
                return
            self._running += 1
        start_or_run(self._drain)

    def finish(self) -> None:
        """Wait until every job that was submitted has ended."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    def _drain(self) -> None:
        while True:
            with self._changed:
                if not self._jobs:
                    self._running -= 1
                    self._changed.notify_all()
                    return
                job = self._jobs.popleft()
            job()


class Timer:
    """Starts jobs in threads after a delay. One thread waits for all of them, and only while a job is pending."""

    def __init__(self) -> None:
        self._order = itertools.count()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._pending: list[tuple[float, int, Callable[[], None]]] = []
        self._changed = threading.Condition()

    def start_in(self, seconds: float, job: Callable[[], None]) -> None:
        """Start a job, which must not raise, in `seconds`. A forked child does not inherit it."""
        with self._changed:
            if not self._pending:
                THREADS.start(self._wait)
            heapq.heappush(self._pending, (time.monotonic() + seconds, next(self._order), job))
            self._changed.notify()

    def _wait(self) -> None:
        with self._changed:
            while self._pending:
                if (left := self._pending[0][0] - time.monotonic()) > 0:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
                else:
                    start_or_run(heapq.heappop(self._pending)[2])


TIMER = Timer()


def start_or_run(job: Callable[[], None]) -> None:
    """Run the job in a thread. If none can start, as when the interpreter is exiting, run it in this one."""
    try:
        THREADS.start(job)
    except RuntimeError:
        job()


def settle(future: "Future[T]", call: Callable[[], T]) -> None:
    """Run `call`, and set its result or its exception on `future`."""
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


def in_background(call: Callable[[], T]) -> "Future[T]":
    """Start `call` in a thread. Its future cannot be cancelled, so that many callers can wait for it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    start_or_run(partial(settle, future, call))
    return future

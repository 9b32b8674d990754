"""Threads for calls that may have to be abandoned."""

import queue
import threading
from collections.abc import Callable

from ._fork import watch_forks

_Inbox = queue.SimpleQueue[Callable[[], None]]


class KeptThreads:
    """Runs each job at once in a thread, which then waits for another job instead of ending.

    A thread that ends takes a lock in OpenSSL, after Python has lost sight of it. A child that is forked just then
    inherits the lock, and hangs in its first TLS call. An executor will not do: Python waits for its threads at exit.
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
        while True:
            inbox.get()()  # in no variable, as a job holds keys
            self._idle.append(inbox)

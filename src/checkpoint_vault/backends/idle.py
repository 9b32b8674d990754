"""Keeps idle connections for reuse, under one limit for the whole process however many vaults it has open."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from .._fork import watch_forks
from .._threads import THREADS

T = TypeVar("T")


class Idle(Generic[T]):
    """Keeps the `most` connections that were returned last, each under a key, and closes the others.

    With `seconds`, a connection is also closed once it has been idle for that long.
    """

    def __init__(self, close: Callable[[T], object], most: int, seconds: float | None = None) -> None:
        self._close, self._most, self._seconds = close, most, seconds
        self._kept: list[tuple[object, T, float]] = []
        self._inherited: list[object] = []
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._inherited += self._kept  # kept open, because closing them would end the parent's sessions
        self._kept, self._lock, self._is_watched = [], threading.Lock(), False

    def take(self, key: object) -> T | None:
        """Remove and return the connection that was last put under `key`, or `None` if there is none."""
        with self._lock:
            for at in reversed(range(len(self._kept))):
                if self._kept[at][0] is key:
                    return self._kept.pop(at)[1]
        return None

    def put(self, key: object, connection: T, at_least: int = 0) -> None:
        """Keep a connection under `key`, and close the oldest if more than `max(most, at_least)` are kept."""
        with self._lock:
            self._kept.append((key, connection, time.monotonic()))
            oldest = self._kept.pop(0) if len(self._kept) > max(self._most, at_least) else None
            if self._seconds and not self._is_watched:
                with contextlib.suppress(RuntimeError):  # no thread can start
                    THREADS.start(self._watch)
                    self._is_watched = True
        if oldest:
            self._close(oldest[1])

    def drop(self, key: object) -> None:
        while (connection := self.take(key)) is not None:
            self._close(connection)

    def _watch(self) -> None:
        """Close each connection once it has been idle for `seconds`. Return when no idle connection is left."""
        while True:
            with self._lock:
                if not self._kept:
                    self._is_watched = False
                    return
                left = self._kept[0][2] + (self._seconds or 0) - time.monotonic()
                expired = self._kept.pop(0) if left <= 0 else None
            if expired:
                self._close(expired[1])
            else:
                time.sleep(left)

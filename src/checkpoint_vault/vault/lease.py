"""Limits how long a vault may use its data keys before it must ask the key provider again."""

import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from .._fork import watch_forks
from .._threads import in_background
from ..errors import SetupError


class Lease:
    """Permission to use the data keys for `seconds` after each answer of the key provider (for ever if `None`).

    Only `renewal` asks the provider, so an idle vault makes no requests. In the second half of the lease, the request
    runs in the background. Once the lease is over, the caller must wait for the answer.
    """

    def __init__(self, seconds: float | None, ask: Callable[[], None]) -> None:
        if seconds is not None and (type(seconds) not in (int, float) or not 0 < seconds < math.inf):
            raise SetupError("`recheck` is a number of seconds above 0, or None.")
        self._seconds, self._ask = seconds or math.inf, ask
        self._confirmed = self._asked = clock()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._answer: Future[None] | None = None

    def confirm(self) -> None:
        self._confirmed = clock()

    def end(self) -> None:
        self._confirmed = -math.inf

    def renewal(self) -> Future[None] | None:
        """Ask the key provider in the background if renewal is due.

        Return a future that the caller must wait for, or `None` if the data keys may be used now.
        """
        if (age := clock() - self._confirmed) < self._seconds / 2:
            return None
        is_over = age >= self._seconds
        with self._lock:
            # While the lease lasts, a provider that is failing is not asked at every call.
            may_ask = is_over or clock() - self._asked >= self._seconds / 10
            if may_ask and (self._answer is None or self._answer.done()):
                self._asked, self._answer = clock(), in_background(self._ask)
            return self._answer if is_over else None


def clock() -> float:
    """Return the seconds on a clock that never goes back, and that also counts while the machine is suspended."""
    if sys.platform == "win32":
        return time.monotonic()
    # `time.monotonic` stops during sleep on Linux and macOS. macOS has no boot clock, and counts sleep in the other.
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

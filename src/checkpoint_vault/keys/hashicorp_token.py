"""Keeps a HashiCorp Vault token alive between the rare calls that use it."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial

from .._fork import watch_forks
from .._threads import TIMER

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_ADVICE = (
    "After it expires, saves keep working until the next rotation or recheck, and then fail. Use a periodic token "
    "with the default policy, or a token_file that is kept fresh."
)


class TokenRenewer:
    """Renews a token in the background, each time half of its remaining life has passed.

    `renew` and `examine` are bound methods, and renewal stops when their object is garbage-collected. `renew` returns
    the seconds that the token then has left, or 0 for a token that does not expire. `examine` looks the token up, and
    calls `watch` or `decline`.
    """

    def __init__(self, name: str, renew: Callable[[], float], examine: Callable[[], None]) -> None:
        self._name = name
        self._renew, self._examine = weakref.WeakMethod(renew), weakref.WeakMethod(examine)
        self._expires = self._latest_expiry = 0.0
        self._warned = False
        self.examined: int | None = None  # the hash of the token that was last watched or declined
        self.after_fork()
        watch_forks(self)

    def watch(self, seconds_left: float) -> None:
        """Note how long the token in use has left, and start renewing it unless that is under way."""
        self._expires = time.monotonic() + seconds_left
        if seconds_left > 0 and self._running.acquire(blocking=False):
            self._latest_expiry, self._warned = self._expires, False
            self._schedule()

    def decline(self, reason: str) -> None:
        """Warn that the token in use will not be renewed."""
        logger.warning("The HashiCorp Vault token for %s will not be renewed: %s. %s", self._name, reason, _ADVICE)

    def examine_later(self) -> None:
        """Repeat a failed lookup in the background until it works, since the token may expire before its next use."""
        if self._postponed.acquire(blocking=False):
            TIMER.start_in(_FIRST_PAUSE, partial(self._examine_again, _FIRST_PAUSE))

    def is_watching(self) -> bool:
        return self._running.locked()

    def after_fork(self) -> None:
        self._running, self._postponed = threading.Lock(), threading.Lock()
        self.watch(self._expires - time.monotonic())

    def _examine_again(self, last_pause: float) -> None:
        try:
            if (examine := self._examine()) is not None:
                examine()
        except Exception:
            pause = min(2 * last_pause, _LONGEST_PAUSE)
            TIMER.start_in(pause, partial(self._examine_again, pause))
        else:
            self._postponed.release()

    def _schedule(self) -> None:
        """Arrange the next renewal, or stop watching if the token has expired or never will."""
        if (left := self._expires - time.monotonic()) > 0:
            TIMER.start_in(max(left / 2, 1), self._renew_once)
        else:
            self._running.release()

    def _renew_once(self) -> None:
        if (renew := self._renew()) is None:
            return
        with contextlib.suppress(Exception):  # an error's text could hold the token; a failure is logged below
            # Subtract a second. The server counts in whole seconds, so a token that was not extended could otherwise
            # seem to have gained time.
            asked, left = time.monotonic(), renew()
            self._expires = asked + left - 1 if left else 0
        if self._expires > self._latest_expiry:
            self._latest_expiry, self._warned = self._expires, False
        elif self._expires and not self._warned:
            self._warned = True
            logger.warning(
                "The HashiCorp Vault token for %s could not be renewed, and expires in %d s. %s",
                self._name,
                max(0, self._expires - time.monotonic()),
                _ADVICE,
            )
        self._schedule()
